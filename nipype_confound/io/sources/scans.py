"""From the user's paths, or an upstream node's nested lists, to one labelled scan after another."""

import os
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import PurePath
from typing import Any
from xml.sax.saxutils import unescape

import nibabel as nib
from nibabel.filename_parser import splitext_addext

from nipype_confound.errors import InputError, listing
from nipype_confound.io.files import expand, flatten, refuse_files, why_unreadable
from nipype_confound.io.participants.ids import match_subjects
from nipype_confound.io.sources.freesurfer import one_stream_of_files
from nipype_confound.io.tables.cells import count

_EXTENSION = re.compile(
    r"(\.(shape|func|[dp]scalar|pconn|ptseries))?\.(nii|img|hdr|mgh|mgz|gii|[ct]sv|txt|1D|np[yz]|mat|xml)(\.gz)?$",
    re.IGNORECASE,
)
_HEMISPHERE = re.compile(r"(?<![^._-])(?:([lr])h|hemi-([LR]))(?![^._-])|(?<=\.)([LR])(?=\.)")
_EXTERNAL_FILE = re.compile(rb"""ExternalFileName\s*=\s*(["'])(?!\1)(.+?)\1""")
_GIFTI_HEAD = 2**18
"""In bytes. A file that keeps its values elsewhere is far shorter."""
_SPM_TISSUE = re.compile(r"(?:s\d*)?(?:mw)?(?:m0?)?w?r?[cp]([1-6])")
_ATROPOS_TISSUE = re.compile(r"posteriors?_?(\d+)", re.IGNORECASE)
_BIDS_NAME = re.compile(
    r"(sub-LABEL(?:_ses-LABEL)?)(?:_(?:(run-\d+)|[a-z]+-LABEL))*(?:_[^\W_]+)?$".replace(
        "LABEL", r"(?:[^\W_]|\+)+"
    )
)


@dataclass(frozen=True)
class Scan:
    """One volume, or the surface maps of one or both hemispheres."""

    files: tuple[str, ...]
    label: str
    """The text in which to look for a subject's ID."""
    name: str
    """A shorter label, which serves as the ID where no table gives one."""


def stem(path: str) -> str:
    """Return a file's name without its folder and its extensions."""
    return _EXTENSION.sub("", os.path.basename(path))


def hemisphere(path: str) -> str:
    """Return 'L' or 'R', or '' if a file's name does not say."""
    mark = _HEMISPHERE.search(os.path.basename(path))
    return "".join(filter(None, mark.groups())).upper() if mark else ""


def other_hemisphere(path: str) -> str:
    """Return the path that the other hemisphere's file would have."""
    folder, name = os.path.split(path)
    swap = str.maketrans("lrLR", "rlRL")
    return os.path.join(folder, _HEMISPHERE.sub(lambda mark: mark[0].translate(swap), name, count=1))


def companions(path: str) -> list[str]:
    """List the other files that hold an image's values or its header.

    Parameters
    ----------
    path : str
        One file of an Analyze or AFNI pair, a GIFTI file that may keep its values outside, or any other.

    Returns
    -------
    list of str
        Those that exist.
    """
    extension = splitext_addext(path)[1].lower()
    formats = [kind for kind in nib.all_image_classes if extension in kind.valid_exts]
    found = [
        str(holder.filename)
        for kind in formats
        if len(kind.files_types) > 1
        for holder in kind.filespec_to_file_map(path).values()
    ]
    if path.lower().endswith(".gii") and not why_unreadable(path):
        with open(path, "rb") as stream:
            names = [
                unescape(os.fsdecode(name)) for _, name in _EXTERNAL_FILE.findall(stream.read(_GIFTI_HEAD))
            ]
        found += [os.path.normpath(os.path.join(os.path.dirname(path), name)) for name in names]
    return [other for other in dict.fromkeys(found) if other != path and os.path.isfile(other)]


def without_sidecars(files: Sequence[str]) -> list[str]:
    """Leave out the files that only belong to another in the list, as a glob finds them.

    Parameters
    ----------
    files : sequence of str

    Returns
    -------
    list of str
        Without the companions and the JSON sidecars of the others. A JSON file of no other is refused.
    """
    belonging: set[str] = set()
    for path in sorted(files, key=lambda own: not own.lower().endswith((".img", ".img.gz", ".head"))):
        if path not in belonging and not path.endswith(".json"):
            belonging.update(companions(path))
            for base in (os.path.join(os.path.dirname(path), stem(path)), splitext_addext(path)[0]):
                belonging.update({f"{base}.json", f"{base}.mat"} - {path})
    kept = [path for path in files if path not in belonging]
    refuse_files(
        {
            path: "is the sidecar of none of the other files. Narrow the pattern"
            for path in kept
            if path.endswith(".json")
        }
    )
    return kept


def image_files(images: Any, tissue: int | None = None) -> list[str]:
    """List the images to read: one class of a segmentation, and one of FreeSurfer's streams."""
    return one_stream_of_files(listed_files(images, tissue))[0]


def listed_files(images: Any, tissue: int | None = None) -> list[str]:
    """List the files in order. Of a segmentation's classes, keep grey matter or the `tissue` asked for."""
    files = without_sidecars([path for item in flatten(images) for path in expand(item)])
    refuse_files(
        {path: "is MATLAB's, and no image. Narrow the pattern" for path in files if path.endswith(".mat")}
    )
    if not files:
        raise InputError("The list of images is empty.")
    is_nested = isinstance(images, list | tuple) and all(isinstance(item, list | tuple) for item in images)
    if tissue is None and not is_nested:
        return files
    for pattern, grey in ((_ATROPOS_TISSUE.search, 2), (_SPM_TISSUE.match, 1)):
        marks = [pattern(os.path.basename(path)) for path in files]
        classes = [int(mark[1]) for mark in marks if mark]
        if len(classes) == len(files):
            return _of_class(files, classes, tissue, grey)
    if tissue is None:
        return files
    if not is_nested or any(len(item) < tissue for item in images):
        raise InputError(f"--tissue {tissue}: the images' names give no such class, as 'mwc{tissue}' would.")
    return listed_files([item[tissue - 1] for item in images])


def _of_class(files: list[str], classes: list[int], tissue: int | None, grey: int) -> list[str]:
    # Names such as c1.nii and c2.nii may be subjects; classes come in equal numbers, more than one each.
    sizes = {classes.count(number) for number in set(classes)}
    if tissue is None and (len(set(classes)) == 1 or sizes == {1} or len(sizes) > 1):
        return files
    chosen = [path for path, number in zip(files, classes, strict=True) if number == (tissue or grey)]
    if not chosen:
        raise InputError(
            f"The images are of the classes {listing(sorted(set(classes)))}. Choose with --tissue."
        )
    return chosen


def find_scans(files: Sequence[str], subject_ids: Sequence[str] = (), *, may_pair: bool = True) -> list[Scan]:
    """Make scans of files, pairing the hemispheres.

    Parameters
    ----------
    files : sequence of str
    subject_ids : sequence of str, optional
        One for each scan, in order. By default a scan is labelled by what is distinctive in its path.
    may_pair : bool, default=True
        Whether files that are named for the two hemispheres are one scan.

    Returns
    -------
    list of Scan
    """
    files = files if subject_ids else list(dict.fromkeys(files))
    sides = by_hemisphere(files) if may_pair else [list(files)]
    if not subject_ids:
        return _labelled_by_path(sides)
    if any(len(side) != len(subject_ids) for side in sides):
        raise InputError(
            f"There are {count(len(subject_ids), 'subject ID')} for {count(max(map(len, sides)), 'image')}. "
            "Give one for each image, in the same order."
        )
    for side in sides:
        _refuse_other_order(side, subject_ids)
    return [Scan(tuple(paths), subject, subject) for subject, *paths in zip(subject_ids, *sides, strict=True)]


def by_hemisphere(files: Sequence[str]) -> list[list[str]]:
    """Return the files of each side, left first, or a single list unless every name gives a side."""
    sides = [hemisphere(path) for path in files]
    if not all(sides):
        return [list(files)]
    return [
        [path for path, own in zip(files, sides, strict=True) if own == side] for side in sorted(set(sides))
    ]


def _refuse_other_order(files: Sequence[str], subject_ids: Sequence[str]) -> None:
    try:
        named = match_subjects(subject_ids, [stem(path) for path in files], "the images")
    except InputError:
        return
    if set(named) == set(subject_ids):
        for path, own, given in zip(files, named, subject_ids, strict=True):
            if own != given:
                raise InputError(
                    f"{path} is named after '{own}', but the subject ID in its place is '{given}'."
                )


def _labelled_by_path(sides: Sequence[Sequence[str]]) -> list[Scan]:
    paired = defaultdict(list)
    for side in sides:
        for path in side:
            name = (
                _HEMISPHERE.sub("", os.path.basename(path), count=1)
                if len(sides) > 1
                else os.path.basename(path)
            )
            paired[(*PurePath(path).parts[1:-1], name)].append(path)
    everywhere = set.intersection(*map(set, paired)) if len(paired) > 1 else set()
    scans = []
    for parts, paths in paired.items():
        own = [part for part in parts if part not in everywhere] if len(paired) > 1 else parts[-3:]
        label = _EXTENSION.sub("", "/".join(own or parts[-1:])).strip("._-")
        name = _bids_name(stem(paths[0])) or (label if len(paired) > 1 else stem(paths[0]))
        name = re.sub(r"\.long\.[^/]+", "", name)
        scans.append(Scan(tuple(paths), _from_last_subject(label), name))
    return scans


def _from_last_subject(label: str) -> str:
    """In ``sub-01/anat/sub-01_ses-2_T1w`` the file's own name says most."""
    name = label.rpartition("/")[2]
    return name if "sub-" in name and ("ses-" in name or "ses-" not in label) else label


def _bids_name(name: str) -> str | None:
    found = _BIDS_NAME.search(name)
    return "_".join(filter(None, found.groups())) if found else None


def scan_names(scans: Sequence[Scan]) -> list[str]:
    """Return the scans' IDs, where there is no table of participants. A repeated one is refused."""
    files = defaultdict(list)
    for scan in scans:
        files[scan.name].append(scan.files[0] if scan.files else scan.label)
    for name, paths in files.items():
        if len(paths) > 1:
            raise InputError(
                f"'{name}' has {len(paths)} images or matrices. Select one kind:\n  " + "\n  ".join(paths[:8])
            )
    return list(files)
