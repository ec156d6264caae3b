"""Regions of a label image: their names and their means."""

import re
from pathlib import Path

import numpy as np

from nipype_confound.errors import InputError, listing
from nipype_confound.io.files import refuse_unreadable, text_of
from nipype_confound.io.tables.sources import read_table
from nipype_confound.methods.sample.cohort import Array

NO_REGION = re.compile(r"(?i)([lr]h?_?|left_|right_)?(\?+|unknown|background.*|corpuscallosum|medial.?wall)")
"""What atlases of the cortex call the places that are not cortex."""
_INDEX_COLUMNS = ("index", "id", "roiid", "roi label", "value", "number", "label")
_NAME_COLUMNS = ("name", "roiname", "roi name", "region", "label_name", "structure", "label")
_LOOKUP_LINE = re.compile(r"^[ \t]*(\d+)[ \t,;]+([^#\r\n]*[^#\s])", re.MULTILINE)


def region_names(indices: Array, labels: str | None) -> dict[int, str]:
    """Name each of an atlas's indices from its label table, or else by its number."""
    if labels is None:
        return {index: f"region-{index}" for index in indices}
    known = read_labels(labels)
    if unnamed := [index for index in indices if not known.get(index)]:
        raise InputError(f"{labels} has no name for the atlas's values {listing(unnamed)}.")
    names = [known[index] for index in indices]
    return {
        i: name if names.count(name) == 1 else f"{name}-{i}" for i, name in zip(indices, names, strict=True)
    }


def _read_lookup(text: str) -> dict[int, str]:
    """Lines of an index and a name, which may hold spaces and be followed by a colour or a code."""
    lines = {int(index): rest for index, rest in _LOOKUP_LINE.findall(text.replace("\r", "\n"))}
    in_quotes = {index: found[1] for index, rest in lines.items() if (found := re.search(r'"([^"]+)"', rest))}
    if len(in_quotes) == len(lines):
        return in_quotes
    fields = {
        index: re.split(r"\t|[,;](?=\s*[\d.]+\s*([,;]|$))", rest)[0].split() for index, rest in lines.items()
    }
    n_numbers = min(map(_n_last_numbers, fields.values()))
    names = {index: " ".join(words[: len(words) - n_numbers]) for index, words in fields.items()}
    if n_numbers == 1 and len(set(names.values())) < len(names):  # 'Network 1', 'Network 2'
        return {index: " ".join(words) for index, words in fields.items()}
    return names


def _n_last_numbers(words: list[str]) -> int:
    return next(
        (n for n, word in enumerate(words[:0:-1]) if not word.replace(".", "").isdigit()), len(words) - 1
    )


def read_labels(path: str) -> dict[int, str]:
    """Read a table with a header, or a lookup table in FreeSurfer's form."""
    if path.lower().endswith((".txt", ".lut", ".ctab")):
        refuse_unreadable([path])
        return _read_lookup(text_of(Path(path)))
    table = read_table(path, "atlas labels")
    indices = [
        column for name in _INDEX_COLUMNS if table.find(name) and (column := table.column(name)).is_numeric
    ]
    names = [
        column for name in _NAME_COLUMNS if table.find(name) and not (column := table.column(name)).is_numeric
    ]
    if not indices or not names:
        raise InputError(
            f"{table.name} needs the columns 'index' and 'name'; it has {listing(table.frame.columns)}."
        )
    return {int(i): name for i, name in zip(indices[0].numbers, names[0].text, strict=True) if np.isfinite(i)}
