"""Choosing each subject's files in a BIDS derivative by its entities."""

import os
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cache
from typing import NamedTuple

from nipype_confound.errors import InputError, listing
from nipype_confound.options.base import flag
from nipype_confound.options.table import BidsOptions

_NAME = r"sub-((?:[^\W_]|\+)+)(?:_ses-((?:[^\W_]|\+)+))?_([^.]+)\."
_IMAGES = r"nii|nii\.gz|mg[hz]|shape\.gii|func\.gii|[dp]scalar\.nii"
_PRODUCT = ("space", "res", "desc", "label", "suffix")
"""The entities in which all subjects' files must agree."""
_SELECTORS = (*_PRODUCT, "task", "seg")
_NOT_MEASURES = ("mask", "dseg", "xfm")

Kind = frozenset[tuple[str, str]]


class BidsFile(NamedTuple):
    path: str
    subject: str
    session: str
    """Empty if the file belongs to no session."""
    kind: Kind
    """The other entities, and the suffix."""


def find_images(derivatives: str, selection: BidsOptions) -> list[BidsFile]:
    """The files of the one kind of image that the selection leaves, or an error that lists the choices."""
    if not (files := find_files(derivatives, selection, _IMAGES)):
        raise InputError(f"{derivatives} has no images in sub-*/ or sub-*/{selection.datatype}/.")
    return one_kind(files, selection, derivatives)


def find_files(derivatives: str, selection: BidsOptions, extensions: str) -> list[BidsFile]:
    """The selected subjects' files whose extension matches a regular expression."""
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
    """Subjects may differ in an entity such as acq, unless it must be `alike`, but nobody may have two kinds.

    The entities `of_runs` make no kind.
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
