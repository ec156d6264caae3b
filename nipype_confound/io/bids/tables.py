"""One table of participants from a BIDS dataset's ``participants.tsv``, ``phenotype/`` and sessions files."""

import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from urllib.parse import unquote, urlparse

import pandas as pd

from nipype_confound.errors import InputError, listing
from nipype_confound.io.bids.files import BidsFile
from nipype_confound.io.files import text_of
from nipype_confound.io.tables.cells import fold
from nipype_confound.io.tables.delimited import Request
from nipype_confound.io.tables.expressions import columns_of, names_in
from nipype_confound.io.tables.sources import read_table
from nipype_confound.options.table import BidsOptions, ParticipantOptions

_SUBJECT, _SESSION = "participant_id", "session_id"


def participants_table(
    derivatives: Path, files: Sequence[BidsFile], selection: BidsOptions, options: ParticipantOptions
) -> Path | pd.DataFrame:
    """The participants file itself, or a DataFrame if a column that the options name is in another file."""
    if selection.raw and not Path(selection.raw).is_dir():
        raise InputError(f"--raw {selection.raw}: no such folder.")
    roots = (
        [Path(selection.raw), derivatives] if selection.raw else [derivatives, *_raw_datasets(derivatives)]
    )
    asked = _asked_for(options)
    main = _first(roots, "participants.tsv")
    if not main:
        raise InputError(
            f"No participants.tsv in {listing(roots)}. Give the dataset with --raw, or --participants."
        )
    others = [[path] for path in _first(roots, "phenotype/*.tsv")] + [
        _first(roots, "sub-*/sub-*_sessions.tsv")
    ]
    others = [paths for paths in others if any(_holds_any(path, asked) for path in paths)]
    if not others:
        return main[0]
    scans = pd.DataFrame(
        {(f"sub-{file.subject}", file.session) for file in files}, columns=[_SUBJECT, _SESSION]
    )
    table = scans if scans[_SESSION].any() else scans.drop(columns=_SESSION)
    with_levels: set[str] = set()
    for paths in (main, *others):
        part = pd.concat(
            [_read(path, asked, selection.session, with_levels) for path in paths], ignore_index=True
        )
        table = _merged(table, part, paths[0], may_update=_SESSION in part)
    if _SESSION in table:
        table[_SESSION] = "ses-" + table[_SESSION].mask(table[_SESSION] == "")
    table.attrs["sources"] = [str(path) for paths in (main, *others) for path in paths]
    table.attrs["with_levels"] = sorted(with_levels)
    return table


def _raw_datasets(derivatives: Path) -> Iterator[Path]:
    """Where the raw data may be: as the derivative declares, inside it, or around it.

    An absolute link comes last, since it is often a container's path, which here may be any other study.
    """
    try:
        link = json.loads((derivatives / "dataset_description.json").read_bytes())["DatasetLinks"]["raw"]
        declared = [Path(path) for path in (link, unquote(urlparse(link).path))]
    except (OSError, ValueError, KeyError, TypeError, AttributeError):
        declared = []
    around = [folder.parent for folder in (derivatives, *derivatives.parents) if folder.name == "derivatives"]
    relative = [derivatives / path for path in declared if not path.is_absolute()]
    absolute = [path for path in declared if path.is_absolute()]
    places = [*relative, derivatives / "sourcedata" / "raw", *around[:1], *absolute]
    yield from filter(Path.is_dir, dict.fromkeys(places))


def _first(roots: Sequence[Path], pattern: str) -> list[Path]:
    return next(filter(None, (sorted(root.glob(pattern)) for root in roots)), [])


def _asked_for(options: ParticipantOptions) -> set[str]:
    """The folded names of the columns that the options may refer to."""
    words = names_in(options.selections)
    named = [options.target, *options.confounds, *options.categorical, *options.continuous, *options.preserve]
    named += [options.groups, options.split_column, options.id_column, options.session_column]
    words += [own for name in named for own in columns_of(name or "")]
    return {fold(name) for name in (*named, *words) if name} - {_SUBJECT}


def _holds_any(path: Path, asked: set[str]) -> bool:
    """Whether a file's header names a wanted column. One whose content is absent is passed over."""
    if not path.is_file():
        return False
    header = text_of(path).splitlines()[:1]
    return any(fold(name).strip('"') in asked for line in header for name in line.split("\t"))


def _read(path: Path, asked: set[str], sessions: Sequence[str], with_levels: set[str]) -> pd.DataFrame:
    """A file's keys and its wanted columns. Those for which it has Levels are added to `with_levels`."""
    table = read_table(path, "participants", Request(as_text=tuple(asked)))
    with_levels |= table.with_levels
    is_sessions_file = path.name.endswith("_sessions.tsv")
    subjects = [path.parent.name] * len(table) if is_sessions_file else table.column(_SUBJECT).text
    frame = pd.DataFrame({_SUBJECT: [f"sub-{subject.removeprefix('sub-')}" for subject in subjects]})
    for name in table.frame.columns:
        if fold(name) in asked - {_SESSION}:
            column = table.column(name)
            frame[name] = pd.Series(column.numbers if column.is_numeric else column.text).mask(column.missing)
    if table.find(_SESSION) is None:
        return frame
    frame[_SESSION] = [session.removeprefix("ses-") for session in table.column(_SESSION).text]
    wanted = [session.removeprefix("ses-") for session in sessions]
    return frame[frame[_SESSION].isin(wanted)] if wanted else frame


def _merged(table: pd.DataFrame, part: pd.DataFrame, path: Path, may_update: bool) -> pd.DataFrame:
    """Add a file's columns. A value for one session replaces the subject's own; other clashes are refused."""
    keys = [key for key in (_SUBJECT, _SESSION) if key in table and key in part]
    part = part.drop(columns=[] if _SESSION in keys else _SESSION, errors="ignore").drop_duplicates()
    if (repeated := part.duplicated(keys)).any():
        subjects = listing(part.loc[repeated, _SUBJECT].unique(), 3)
        raise InputError(f"{path}: {subjects} have several rows for one image. Choose one with --session.")
    own = {fold(name): name for name in table.columns if name not in keys}
    clashes = {name: own[fold(name)] for name in part.columns if fold(name) in own}
    how = "outer" if path.name == "participants.tsv" else "left"
    table = table.merge(part.rename(columns={name: f"later {name}" for name in clashes}), how, keys)
    for name, earlier in clashes.items():
        later = table.pop(f"later {name}")
        if not may_update and (later.notna() & table[earlier].notna() & (later != table[earlier])).any():
            raise InputError(
                f"{path}: column '{name}' disagrees with the same column in another of the dataset's tables."
            )
        table[earlier] = later.astype(object).where(later.notna(), table[earlier])
    return table
