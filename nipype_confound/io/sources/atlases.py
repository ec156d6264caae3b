"""Atlases for volumes, surfaces and CIFTI files, and the names of their regions.

A label file's form is told by its content. It may be a table with ``index`` and ``name``, such as BIDS's
``dseg.tsv``; a lookup table of FreeSurfer, MRtrix, FSLeyes, ITK-SNAP, Workbench or AAL; BrainNet's ``.node``;
the XML of FSL, SPM, AAL or Neuromorphometrics; an ``.annot``, ``.label.gii`` or ``.dlabel.nii``; or a list of
names in text, JSON, ``.mat`` or ``.npy``.

A surface atlas is checked only by its number of vertices. Regions such as ``unknown`` and ``Medial_wall`` are
left out. A CIFTI label that both hemispheres use is one region.
"""

import json
import os
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import nibabel as nib
import numpy as np
import pandas as pd

from nipype_confound.data.cohort import Array
from nipype_confound.data.layouts import Brainordinates, Mesh
from nipype_confound.errors import InputError, listing
from nipype_confound.io.files import expand, refuse_unreadable, text_of
from nipype_confound.io.sources.archives import read_variables
from nipype_confound.io.sources.scans import hemisphere, other_hemisphere
from nipype_confound.io.tables import formats
from nipype_confound.io.tables.cells import fold, quoted, tidy
from nipype_confound.io.tables.formats import read_text
from nipype_confound.io.tables.reading import read_table
from nipype_confound.io.tables.table import Table, is_unnamed, squeezed

NO_REGION = re.compile(r"(?i)([lr]h?_?|left_|right_)?(\?+|unknown|background.*|corpuscallosum|medial.?wall)")
"""What atlases of the cortex call the places that are not cortex."""
INDICES = ("index", "code")
"""The columns of a table of labels that may hold the atlas's values. AAL has both 1 and 2001."""
_SPELLINGS = {
    "name": ("name", "roiname", "roi name", "region", "label_name", "structure", "node", "label", "labels"),
    "network": ("network", "networks", "network_label", "community_yeo", "community"),
    "index": ("index", "id", "roiid", "roi label", "value", "number", "label", "code"),
    **{
        axis: (axis, f"mni_{axis}", f"{axis}_mni", f"{axis}.mni", own)
        for axis, own in zip("xyz", "ras", strict=True)
    },
}
_PLACE = r"(roi|region|parcel|label|node|struct(ure)?|seg|component)"
_OTHER_SPELLINGS = {
    "name": rf".*names?|{_PLACE}(labels?)?",
    "network": r"(yeo)?\d*networks?\d*|net(work)?name",
    "index": rf"{_PLACE}(id|index|number|no|value)?",
}
"""Patterns for a heading's letters and digits."""
_HEADINGS = {name for names in _SPELLINGS.values() for name in names}
_NUMBER = r"[+-]?(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d+)?"
_WHOLE = r"\d+(?:\.0*)?"
_GAP = r"[\s,;|:=]+"
_INDEX_FIRST = re.compile(rf"({_WHOLE}){_GAP}(.+)")
_INDEX_LAST = re.compile(rf"(.+?){_GAP}({_WHOLE})")
_KEY_AND_COLOUR = re.compile(r"\d+(\s+\d+){4}")
_ADVICE = "Give a table with the columns 'index' and 'name'."


def region_names(indices: Array, labels: str | None) -> dict[int, str]:
    """Name each of an atlas's values.

    Parameters
    ----------
    indices : ndarray of int
        The values, in rising order and without the background.
    labels : str or None
        A label file. Without one, a region is named by its number.

    Returns
    -------
    dict of int to str
        Regions of one name also get their number.
    """
    if labels is None:
        return {index: f"region-{index}" for index in indices}
    table = read_labels(labels)
    if "name" not in table:
        raise InputError(f"{labels} has no column of names. {_ADVICE}")
    names = list(rows_of(table, indices, labels)["name"])
    if unnamed := [index for index, name in zip(indices, names, strict=True) if not name]:
        raise InputError(f"{labels} has no name for the atlas's values {listing(unnamed)}.")
    return {
        i: name if names.count(name) == 1 else f"{name}-{i}" for i, name in zip(indices, names, strict=True)
    }


def rows_of(table: pd.DataFrame, indices: Array, where: str) -> pd.DataFrame:
    """Find the row of each of an atlas's values in a table of labels.

    Parameters
    ----------
    table : DataFrame
        From `read_labels`. Without an index, it needs a row for each value, or for each number up to the
        highest. A first row for the background is skipped.
    indices : ndarray of int
        The values, in rising order and without the background.
    where : str
        What a refusal calls the table.

    Returns
    -------
    DataFrame
        One row for each value, which is its 'index'.
    """
    if "index" not in table:
        first = table["name"].iloc[0] if "name" in table else ""
        lists = [] if fold(first).startswith("background") else [table]
        lists += [table[1:]] if NO_REGION.fullmatch(first) else []
        fitting = [own for own in lists if len(own) == len(indices)]
        fitting += [own.iloc[np.asarray(indices) - 1] for own in lists if len(own) == max(indices)]
        if not fitting:
            raise InputError(
                f"{where} has {len(table):,} rows and no 'index', and the atlas has {len(indices):,} regions "
                f"with values up to {max(indices):,}. {_ADVICE}"
            )
        return fitting[0].assign(index=indices)
    key = max((own for own in INDICES if own in table), key=lambda own: np.isin(indices, table[own]).sum())
    if unnamed := np.setdiff1d(indices, table[key]).tolist():
        raise InputError(f"{where} has no name for the atlas's values {listing(unnamed)}.")
    rows = table[table[key].isin(indices)].drop_duplicates([key, *table.columns.intersection(["name"])])
    if (twice := rows[key].duplicated()).any():
        value = rows[key][twice].iloc[0]
        names = listing(quoted(rows["name"][rows[key] == value]))
        raise InputError(f"{where} gives the value {value:.0f} several names: {names}. Keep one.")
    return rows.set_axis(rows[key].to_numpy()).loc[indices].assign(index=indices)


def read_labels(source: Any) -> pd.DataFrame:
    """Read what a label file says of an atlas's regions. Its content tells its form.

    Parameters
    ----------
    source : str or DataFrame
        A table with a header, such as a BIDS ``dseg.tsv``; the lookup table of FreeSurfer, FSLeyes,
        ITK-SNAP, MRtrix or AAL; Workbench's list; the XML of FSL, SPM or Neuromorphometrics; BrainNet's
        ``.node``; a surface atlas; or a list of names as text, JSON, ``.mat`` or ``.npy``.

    Returns
    -------
    DataFrame
        Those of 'index', 'code', 'name', 'network', 'x', 'y' and 'z' that the file has.
    """
    if isinstance(source, str):
        refuse_unreadable([source])
        path = Path(source)
        for endings, reader in _LABEL_READERS.items():
            if source.lower().endswith(endings):
                return reader(path)
        if formats.reader_for(path) is read_text:
            lines = [
                re.sub(r"(^|\s)#[^\"]*$|^\s*#.*", "", line).strip() for line in text_of(path).splitlines()
            ]
            lines = list(filter(None, lines))
            if not lines or any("\0" in line for line in lines):
                raise InputError(f"{source} holds no labels as text. {_ADVICE}")
            if len(lines) == 1 and not _INDEX_FIRST.fullmatch(lines[0]):  # the names side by side
                lines = re.split(r"\s*[\t,;]\s*", lines[0])
            if not _is_header(lines, path):
                return _read_lines(lines, source)
    table = read_table(source, "regions")
    known = known_columns(table)
    if known.empty and len(listed := [name for name in table.frame.columns if not is_unnamed(name)]) == 1:
        return _read_lines(list(table.column(listed[0]).text), table.name)  # as pandas and R save a list
    if "name" not in known and "network" not in known and not set("xyz") <= set(known):
        raise InputError(
            f"{table.name} needs a column 'name' or 'network', or the columns 'x', 'y' and 'z'; "
            f"it has {listing(table.frame.columns)}."
        )
    return known


def known_columns(table: Table) -> pd.DataFrame:
    """Take the columns that describe regions from a table.

    Parameters
    ----------
    table : Table

    Returns
    -------
    DataFrame
        As `read_labels` gives it. Of several columns of names, the one that tells most regions apart.
    """
    known = {}
    for role, spellings in _SPELLINGS.items():
        pattern = _OTHER_SPELLINGS.get(role, role)
        others = [name for name in table.frame.columns if re.fullmatch(pattern, squeezed(name))]
        names = [name for name in map(table.find, spellings) if name] or others
        names += [name for name in others if role == "name" and name not in names and "net" not in fold(name)]
        columns = [table.column(name) for name in names]
        if role in ("name", "network"):
            texts = [own.text for own in columns if role == "network" or not own.is_numeric]
            if texts:
                known[role] = max(texts, key=lambda own: len(set(own))) if role == "name" else texts[0]
        else:
            numbers = [own.numbers for own in columns if own.is_numeric]
            known |= dict(zip(INDICES if role == "index" else [role], numbers, strict=False))
    return pd.DataFrame(known, index=range(len(table)))


def _is_header(lines: Sequence[str], path: Path) -> bool:
    """A name in a list may hold one of the headings as a word, as 'Frontal region' does."""
    if _INDEX_FIRST.fullmatch(lines[0]):
        return False
    cells, words = (
        [fold(own.strip('"')) for own in re.split(mark, lines[0])] for mark in ("[\t,;|]", r"\s+")
    )
    is_sheet = path.suffix.lower() in (".csv", ".tsv") and len(cells) > 1
    is_known = bool(_HEADINGS.intersection(cells)) or len(_HEADINGS.intersection(words)) > 1
    return is_known or (is_sheet and not _INDEX_LAST.fullmatch(lines[0]))


def _read_xml(path: Path) -> pd.DataFrame:
    """In FSL's probabilistic atlases an index counts volumes from 0, and the label image holds one more."""
    try:
        root = ElementTree.parse(path).getroot()
        is_stack = root.findtext("header/type", "").strip().casefold().startswith(("probab", "statistic"))
        rows = [
            (int(label.attrib["index"]) + is_stack, tidy(label.text or ""))
            if "index" in label.attrib
            else (int(_field(label, "index", "number", "id")), tidy(_field(label, "name")))
            for label in root.iter()
            if label.tag.casefold() == "label"
        ]
    except (ElementTree.ParseError, ValueError):
        rows = []
    if not rows:
        raise InputError(f"{path} is cut short, or not the XML of an atlas of FSL or SPM. {_ADVICE}")
    return pd.DataFrame(rows, columns=["index", "name"])


def _field(element: ElementTree.Element, *tags: str) -> str:
    return next((child.text or "" for child in element if child.tag.casefold() in tags), "")


def _read_nodes(path: Path) -> pd.DataFrame:
    """Each line of BrainNet Viewer's file has x, y, z, a colour, a size and a name, which may be a dash."""
    rows = [line.split(maxsplit=5) for line in text_of(path).splitlines() if line.strip() and line[0] != "#"]
    if not rows or any(len(row) != 6 or _n_numbers(row[:3]) != 3 for row in rows):
        raise InputError(f"{path} needs x, y, z, a colour, a size and a name on each line. {_ADVICE}")
    table, names = (
        pd.DataFrame([row[:3] for row in rows], columns=list("xyz")),
        [tidy(row[5]) for row in rows],
    )
    return table.astype(float) if "-" in names else table.astype(float).assign(name=names)


def _read_json(path: Path) -> pd.DataFrame:
    """A list of names, the names by their values, or the values by their names."""
    with suppress(ValueError, TypeError):
        content = json.loads(text_of(path))
        if isinstance(content, list) and all(isinstance(name, str) for name in content):
            return _read_lines(content, str(path))
        pairs = [pair if isinstance(pair[1], str) else pair[::-1] for pair in dict(content).items()]
        return pd.DataFrame([(int(index), name) for index, name in pairs], columns=["index", "name"])
    raise InputError(f"{path} is no list of names, and no mapping between values and names. {_ADVICE}")


def _read_list(path: Path) -> pd.DataFrame:
    lists = [own for own in read_variables(str(path)).values() if own.ndim == 1 and own.dtype.kind == "U"]
    if len(lists) != 1:
        raise InputError(f"{path} holds {len(lists)} lists of names, and needs one. {_ADVICE}")
    return pd.DataFrame({"name": list(map(tidy, lists[0]))})


def _read_label_table(path: Path) -> pd.DataFrame:
    """The regions that a surface atlas has, with the left hemisphere's first."""
    atlas = _read_surfaces(str(path), [])
    held = np.concatenate([*atlas.vertices.values(), [] if atlas.volume is None else atlas.volume.ravel()])
    names = [atlas.names.get(int(key), f"region-{key:.0f}") for key in np.unique(held[held > 0])]
    return pd.DataFrame({"name": [name for name in names if not NO_REGION.fullmatch(name)]})


SURFACE_ATLASES = (".annot", ".label.gii", ".dlabel.nii")
_LABEL_READERS: dict[tuple[str, ...], Callable[[Path], pd.DataFrame]] = {
    (".xml",): _read_xml,
    (".node",): _read_nodes,
    (".json",): _read_json,
    (".mat", ".npy", ".npz"): _read_list,
    SURFACE_ATLASES: _read_label_table,
}
"""By a file's endings. Any other is a table, or text whose content tells its form."""


def _read_lines(lines: list[str], where: str) -> pd.DataFrame:
    if [bool(_KEY_AND_COLOUR.fullmatch(line)) for line in lines] == [False, True] * (len(lines) // 2):
        keys = [int(line.split()[0]) for line in lines[1::2]]  # Workbench puts each below its name
        return pd.DataFrame({"index": keys, "name": lines[::2]})
    leading = [_INDEX_FIRST.fullmatch(line) for line in lines]
    if all(leading[1:]) and any(leading):  # the first line may be a title
        entries = [(found[1], found[2]) for found in leading if found]
        if 2 * sum(rest.endswith(f" {index}") for index, rest in entries) > len(entries):
            bare = [
                (index, rest.removesuffix(f" {index}")) for index, rest in entries
            ]  # AAL3 mostly repeats it
            entries = bare if len({rest for _, rest in bare}) == len(bare) else entries
        table = _lookup([rest for _, rest in entries]).assign(index=[float(index) for index, _ in entries])
    else:
        table = _without_leading_index(lines)
    # What is left of a line in another form still has its colours or coordinates.
    unread = [name for name in table["name"] if "\t" in name or _n_numbers(re.split(_GAP, name)) > 2]
    if unread or not any(re.search(r"[^\W\d_]", name) or name.isdecimal() for name in table["name"]):
        example = f", such as '{tidy(unread[0])}'" if unread else ""
        raise InputError(f"{where} has lines that give no region's name in a known form{example}. {_ADVICE}")
    if "index" not in table and all(re.search(r"[,;|]\S", line) for line in lines):
        raise InputError(f"{where} has several cells on each line, and no header. {_ADVICE}")
    if "index" not in table and 2 * sum(map(bool, leading)) > len(lines):
        odd = lines[leading.index(None, 1)]
        raise InputError(f"{where} has no index at the start of the line '{odd}'. Mend or remove it.")
    return table


def _n_numbers(words: Sequence[str]) -> int:
    return sum(bool(re.fullmatch(_NUMBER, word)) for word in words)


def _without_leading_index(lines: list[str]) -> pd.DataFrame:
    """A list of names. Each may have a code after it, and in AAL's file an abbreviation before it."""
    coded = [found for found in map(_INDEX_LAST.fullmatch, lines) if found]
    names = [found[1].rpartition("\t")[2] for found in coded]
    codes = [float(found[2]) for found in coded]
    is_whole = len(set(names)) == len(set(codes)) == len(lines)
    if is_whole and not any(re.search(rf"{_GAP}{_NUMBER}{_GAP}{_NUMBER}$", name) for name in names):
        return pd.DataFrame({"index": codes, "name": names})
    return pd.DataFrame({"name": [line.strip('"') for line in lines]})


def _lookup(rests: list[str]) -> pd.DataFrame:
    """The names in what follows each index: a name, with a colour or a code before or after it."""
    in_quotes = [found[1] for rest in rests if (found := re.search(r'"([^"]*)"', rest))]
    if len(in_quotes) == len(rests):
        return pd.DataFrame({"name": in_quotes})

    def n_on_all(pattern: str) -> int:
        return min(len(re.findall(_NUMBER, "".join(re.findall(pattern, rest)))) for rest in rests)

    n_before, n_after = n_on_all(rf"^(?:{_NUMBER}{_GAP})+"), n_on_all(rf"(?:{_GAP}{_NUMBER})+$")
    if not any(re.search(r"[^\W\d_]", rest) for rest in rests) and n_before:
        return pd.DataFrame({"name": [""] * len(rests)})

    def split(n_last: int) -> list[re.Match[str]]:
        form = re.compile(rf"((?:{_NUMBER}{_GAP}){{{n_before}}})(.*?)((?:{_GAP}{_NUMBER}){{{n_last}}})")
        return [found for found in map(form.fullmatch, rests) if found]

    parts = split(0 if n_before > 2 else n_after)
    is_repeated = len({part[2] for part in parts}) < len(parts)
    if n_after in (1, 5) and is_repeated and all(part[3].startswith(" ") for part in parts):
        parts = split(n_after - 1)  # 'Network 1', 'Network 2'
    table = pd.DataFrame({"name": _most_telling([part[2] for part in parts])})
    codes = [re.findall(_NUMBER, part[1] + part[3]) for part in parts]
    return table.assign(code=[float(code) for (code,) in codes]) if set(map(len, codes)) == {1} else table


def _most_telling(texts: list[str]) -> list[str]:
    """Where every line has several fields, such as a side and a name, the one that tells most apart."""
    for mark in (r"\s*\t\s*", r"\s{2,}|\t", "[,;]"):
        fields = [re.split(mark, text) for text in texts]
        if min(map(len, fields)) > 1 and (mark != "[,;]" or not any(", " in text for text in texts)):
            texts = list(max(zip(*fields, strict=False), key=lambda own: len(set(own))))
            break
    return [tidy(text.partition("\t")[0]).strip('"') for text in texts]


_CORTEX = {"L": "CORTEX_LEFT", "R": "CORTEX_RIGHT", "": "CORTEX"}


@dataclass(eq=False)
class _Atlas:
    """Zero is no region."""

    names: dict[int, str] = field(default_factory=dict)
    vertices: dict[str, Array] = field(default_factory=dict)
    """For each surface, such as ``CORTEX_LEFT``, the region of each of its vertices."""
    volume: Array | None = None
    affine: Array | None = None


def atlas_files(path: str | None) -> list[str]:
    """List an atlas's files. That of one hemisphere stands for both, if the other lies beside it."""
    paths = expand(path) if path else []
    others = [other_hemisphere(own) for own in paths if own.endswith(SURFACE_ATLASES[:2])]
    return sorted({*paths, *filter(os.path.lexists, others)}, key=hemisphere)


def read_surface_atlas(
    path: str, layout: Mesh | Brainordinates, notes: list[str]
) -> tuple[Array, dict[int, str]]:
    """Read an ``.annot``, ``.label.gii`` or ``.dlabel.nii`` atlas.

    Parameters
    ----------
    path : str
        Of a file with several maps, the first is used.
    layout : Mesh or Brainordinates
        That of the images.
    notes : list of str
        Receives what the user should know.

    Returns
    -------
    regions : ndarray of int
        The region of each vertex or grayordinate, or 0.
    names : dict of int to str
    """
    if not path.endswith(SURFACE_ATLASES):
        raise InputError(
            f"{path}: an atlas for surface maps or CIFTI must be one of {', '.join(SURFACE_ATLASES)}."
        )
    atlas = _read_surfaces(path, notes)
    regions = np.concatenate(list(_on_layout(atlas, layout, path, notes)))
    names = {
        index: name
        for index in np.unique(regions[regions > 0]).tolist()
        if not NO_REGION.fullmatch(name := atlas.names.get(index, f"region-{index}"))
    }
    every = list(names.values())
    distinct = {index: name if every.count(name) == 1 else f"{name}-{index}" for index, name in names.items()}
    return np.where(np.isin(regions, list(names)), regions, 0), distinct


def _read_surfaces(path: str, notes: list[str]) -> _Atlas:
    refuse_unreadable(paths := atlas_files(path))
    if len(set(map(hemisphere, paths))) < len(paths) or (path.endswith(".nii") and len(paths) > 1):
        raise InputError(f"--atlas {path} matches {len(paths)} files. Give one, or one for each hemisphere.")
    try:
        return _read_dlabel(paths[0], notes) if path.endswith(".nii") else _read_hemispheres(paths, notes)
    except Exception as error:  # each format and each kind of damage raises its own type
        raise InputError(f"{path}: truncated, damaged, or not an atlas of labels.") from error


def _read_hemispheres(paths: list[str], notes: list[str]) -> _Atlas:
    atlas = _Atlas()
    for path in paths:
        if path.endswith(".annot"):
            keys, _, encoded = nib.freesurfer.read_annot(path)
            names = {key: name.decode() for key, name in enumerate(encoded)}
        else:
            image: Any = nib.load(path)
            keys, names = image.darrays[0].data.astype(int), image.labeltable.get_labels_as_dict()
            if len(image.darrays) > 1:
                notes.append(_on_first_map(path, [array.meta.get("Name", "") for array in image.darrays]))
        side, offset = hemisphere(path), max(atlas.names, default=0) + 1
        for key, name in names.items():
            says_side = not side or re.search(rf"(?i)(^|[\W_])({side}h?|left|right)[\W_]", name)
            atlas.names[offset + key] = name if says_side else f"{side.lower()}h_{name}"
        atlas.vertices[_CORTEX[side]] = np.where(np.isin(keys, list(names)), offset + keys, 0)
    return atlas


def _read_dlabel(path: str, notes: list[str]) -> _Atlas:
    image: Any = nib.load(path)
    maps, places = image.header.get_axis(0), image.header.get_axis(1)
    if len(maps) > 1:
        notes.append(_on_first_map(path, list(maps.name)))
    keys = np.asarray(image.dataobj[0]).round().astype(int)
    atlas = _Atlas({int(key): name for key, (name, _) in maps.label[0].items()})
    for name, size in places.nvertices.items():
        own, regions = (places.name == name) & places.surface_mask, np.zeros(size, int)
        regions[places.vertex[own]] = keys[own]
        atlas.vertices[name.removeprefix("CIFTI_STRUCTURE_")] = regions
    if places.volume_shape:
        atlas.volume, atlas.affine = np.zeros(places.volume_shape, int), places.affine
        atlas.volume[tuple(places.voxel[places.volume_mask].T)] = keys[places.volume_mask]
    return atlas


def _on_first_map(path: str, names: Sequence[str]) -> str:
    which = f": '{names[0]}'" if names[0] else ""
    return f"{os.path.basename(path)} has {len(names)} parcellations; the first is used{which}."


def _on_layout(atlas: _Atlas, layout: Mesh | Brainordinates, path: str, notes: list[str]) -> Iterator[Array]:
    """The regions of each of the layout's structures in turn."""

    def surface(name: str, size: int) -> Array:
        regions = atlas.vertices.get(name, atlas.vertices.get("CORTEX"))
        if regions is None or (name not in atlas.vertices and len(layout.structures()) > 1):
            raise InputError(
                f"{path} has no labels for the images' {name}. Name the files of the maps and the atlas by "
                "hemisphere, as in lh.aparc.annot and rh.aparc.annot, and keep each pair in one folder."
            )
        if len(regions) != size:
            raise InputError(
                f"{path} is for a surface of {len(regions):,} vertices, and the images' has {size:,}."
            )
        return regions

    if isinstance(layout, Mesh):
        yield from (surface(name, size) for name, size in layout.structures())
        return
    if layout.axis.volume_shape and atlas.volume is None:
        notes.append(
            f"{os.path.basename(path)} has no subcortical regions, so the images' voxels are not used."
        )
    for name, _, part in layout.axis.iter_structures():
        if part.surface_mask.all():
            yield surface(name.removeprefix("CIFTI_STRUCTURE_"), part.nvertices[name])[part.vertex]
        elif atlas.volume is None or atlas.affine is None:
            yield np.zeros(len(part), int)
        elif atlas.volume.shape != tuple(part.volume_shape) or not np.allclose(
            atlas.affine, part.affine, atol=0.01
        ):
            raise InputError(f"{path} has its voxels on another grid than the images.")
        else:
            yield atlas.volume[tuple(part.voxel.T)]
