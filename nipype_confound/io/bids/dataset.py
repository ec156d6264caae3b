"""Reading a BIDS dataset: each subject's files by their entities, and one table of participants.

The tables are ``participants.tsv``, ``phenotype/*.tsv`` and ``sub-*_sessions.tsv``, whose values replace the
subject's. They come from ``--raw``, or the derivative, or else the raw dataset. That is a relative ``raw``
path under ``DatasetLinks``, ``sourcedata/raw``, or the dataset that holds ``derivatives/``. An absolute
``raw`` path comes last, because it may be a container's.
"""

import json
import os
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote, urlparse

import pandas as pd

from nipype_confound.errors import InputError, listing
from nipype_confound.io.files import text_of
from nipype_confound.io.tables.cells import fold
from nipype_confound.io.tables.expressions import columns_of, names_in
from nipype_confound.io.tables.formats import Request
from nipype_confound.io.tables.reading import read_table
from nipype_confound.options.base import RoleKind, flag
from nipype_confound.options.table import BidsOptions, ParticipantOptions

_NAME = r"sub-((?:[^\W_]|\+)+)(?:_ses-((?:[^\W_]|\+)+))?_([^.]+)\."
_IMAGES = r"nii|nii\.gz|mg[hz]|shape\.gii|func\.gii|[dp]scalar\.nii"
_PRODUCT = ("space", "res", "desc", "label", "suffix")
"""The entities in which all subjects' files must agree."""
_SELECTORS = (*_PRODUCT, "task", "seg")
_NOT_MEASURES = ("mask", "dseg", "xfm")

Kind = frozenset[tuple[str, str]]


class BidsFile(NamedTuple):
    """A file of a BIDS derivative, with the entities in its name."""

    path: str
    subject: str
    session: str
    """Empty if the file belongs to no session."""
    kind: Kind
    """The other entities, and the suffix."""


def find_images(derivatives: str, selection: BidsOptions) -> list[BidsFile]:
    """Find the one kind of image that the selection leaves. Several kinds are refused, and listed."""
    if not (files := find_files(derivatives, selection, _IMAGES)):
        raise InputError(f"{derivatives} has no images in sub-*/ or sub-*/{selection.datatype}/.")
    return one_kind(files, selection, derivatives)


def find_files(derivatives: str, selection: BidsOptions, extensions: str) -> list[BidsFile]:
    """Find the selected subjects' files whose extension matches a regular expression."""
    name, folders = (
        re.compile(f"{_NAME}(?:{extensions})"),
        _subject_folders(derivatives, selection.participant_label),
    )
    return [file for folder in folders for file in _files_in(folder, selection.datatype, name)]


def one_kind(
    files: list[BidsFile],
    selection: BidsOptions,
    derivatives: str,
    *,
    noun: str = "image",
    of_runs: Sequence[str] = ("run",),
    alike: Sequence[str] = (),
) -> list[BidsFile]:
    """Keep the files that the selection names, and refuse a subject who then has two kinds.

    Subjects may differ in an entity such as acq, unless it must be `alike`. Those `of_runs` make no kind.
    """
    files = _in_sessions(files, [session.removeprefix("ses-") for session in selection.session])
    chosen = _selected_kinds({file.kind for file in files}, selection, f"{derivatives} has no {noun}")
    files = [file for file in files if file.kind in chosen]
    files = [file for file in files if not file.path.endswith("scalar.nii")] or files  # CIFTI is on request
    kinds = {file.kind: frozenset(pair for pair in file.kind if pair[0] not in of_runs) for file in files}
    held = defaultdict(set)
    for file in files:
        held[file.subject].add(kinds[file.kind])
    products = {frozenset(pair for pair in kind if pair[0] in (*_PRODUCT, *alike)) for kind in kinds}
    if len(products) > 1 or any(len(own) > 1 for own in held.values()):
        raise InputError(
            f"{derivatives} has several kinds of {noun}. Choose one:{_choices(set(kinds.values()))}"
        )
    return sorted(files)


def _subject_folders(derivatives: str, labels: Sequence[str]) -> list[str]:
    if not os.path.isdir(derivatives):
        raise InputError(f"{derivatives}: no such folder.")
    found = {entry.name: entry.path for entry in os.scandir(derivatives) if _is_folder(entry, "sub-")}
    if not found:
        raise InputError(
            f"{derivatives} has no sub-* folders. Give one pipeline's folder, such as derivatives/smriprep."
        )
    wanted = dict.fromkeys(f"sub-{label.removeprefix('sub-')}" for label in labels)
    if absent := [name for name in wanted if name not in found]:
        raise InputError(f"--participant-label: {derivatives} has no {listing(absent)}.")
    return [found[name] for name in wanted or found]


def _is_folder(entry: os.DirEntry[str], prefix: str) -> bool:
    return entry.name.startswith(prefix) and entry.is_dir()


def _files_in(folder: str, datatype: str, name: re.Pattern[str]) -> Iterator[BidsFile]:
    for entry in os.scandir(folder):
        if named := name.fullmatch(entry.name):
            yield BidsFile(entry.path, named[1], named[2] or "", _kind(named[3]))
        elif entry.name == datatype or _is_folder(entry, "ses-"):
            yield from _files_in(entry.path, datatype, name)


@cache
def _kind(name: str) -> Kind:
    pairs = (part.rpartition("-")[::2] for part in name.split("_"))
    return frozenset((_key(key), value) for key, value in pairs if key != "hemi")


def _key(entity: str) -> str:
    """XCP-D has called its parcellation both ``atlas`` and ``seg``."""
    return {"": "suffix", "atlas": "seg"}.get(entity, entity)


def _in_sessions(files: list[BidsFile], sessions: Sequence[str]) -> list[BidsFile]:
    """Files outside any session stay, since a pipeline may make one anatomical image for all of them."""
    held = sorted({file.session for file in files} - {""})
    if held and (absent := set(sessions) - set(held)):
        raise InputError(
            f"--session: no image is of {listing(sorted(absent))}. The sessions are {listing(held)}."
        )
    return [file for file in files if file.session in ("", *sessions)] if sessions else files


def _selected_kinds(kinds: set[Kind], selection: BidsOptions, lack: str) -> set[Kind]:
    wanted = {key: value for key in _SELECTORS if (value := getattr(selection, key))}
    wanted |= {_key(key): value for key, _, value in (entity.partition("-") for entity in selection.entities)}
    chosen = {
        kind
        for kind in kinds
        if all(dict(kind).get(k, "none").casefold() == v.casefold() for k, v in wanted.items())
    }
    if not chosen:
        raise InputError(f"{lack} with {_spelled(wanted)}. It has:{_choices(kinds)}")
    measures = {kind for kind in chosen if dict(kind).get("suffix") not in _NOT_MEASURES}
    return {kind for kind in chosen if ("label", "GM") in kind} or measures or chosen


def _choices(kinds: set[Kind]) -> str:
    """For each kind, the options that tell it from the others."""
    keys = {key for kind in kinds for key, _ in kind}
    telling = [key for key in keys if len({dict(kind).get(key) for kind in kinds}) > 1] or list(keys)
    lines = sorted(_spelled({key: dict(kind).get(key, "none") for key in telling}) for kind in kinds)
    return "".join(f"\n  {line}" for line in lines[:30])


def _spelled(entities: dict[str, str]) -> str:
    options = [f"{flag(key)} {entities[key]}" for key in _SELECTORS if key in entities]
    others = [f"{key}-{value}" for key, value in sorted(entities.items()) if key not in _SELECTORS]
    return " ".join([*options, "--entities", *others] if others else options)


_SUBJECT, _SESSION = "participant_id", "session_id"


def participants_table(
    derivatives: Path, files: Sequence[BidsFile], selection: BidsOptions, options: ParticipantOptions
) -> Path | pd.DataFrame:
    """Return the participants file, or a DataFrame if the options name a column of another file."""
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
    named = [options.target, *options.confounds, *options.categorical, *options.continuous]
    named += [options.groups, options.id_column, options.session_column]
    named += options.named_as(RoleKind.COVARIATES, RoleKind.SPLIT)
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
            cells = column.numbers if column.is_numeric and not column.bounds else column.text
            frame[name] = pd.Series(cells).mask(column.missing)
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
