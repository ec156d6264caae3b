"""Atlases of the cortex and the subcortex, and their regions' names as a table's header spells them."""

import os
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import nibabel as nib
import numpy as np
import pandas as pd

from nipype_confound.errors import InputError
from nipype_confound.io.files import refuse_unreadable
from nipype_confound.io.images.scans import hemisphere, other_hemisphere
from nipype_confound.methods.sample.cohort import Array
from nipype_confound.plotting import fsaverage
from nipype_confound.plotting.fsaverage import nilearn_file

_SIDES = {"l": "L", "lh": "L", "left": "L", "r": "R", "rh": "R", "right": "R"}
_FILLERS = {"and", "ctx", "proper", "7networks", "17networks"}
_ABBREVIATIONS = {
    **{"thal": "thalamus", "caud": "caudate", "put": "putamen", "pal": "pallidum", "hippo": "hippocampus"},
    **{"amyg": "amygdala", "accumb": "accumbensarea", "latvent": "lateralventricle"},
    **{"accumbens": "accumbensarea", "thalamusproper": "thalamus", "entorhil": "entorhinal"},
    **{"supramargil": "supramarginal"},
}
"""ENIGMA's, and two misspellings that circulate in its tables."""
_MEASURES = {
    **{"thickavg": "thickness", "thick": "thickness", "surfavg": "area", "surfarea": "area"},
    **{"grayvol": "volume", "vol": "volume"},
}

_DATA = Path(__file__).with_name("data")
"""The Desikan-Killiany atlas. NOTICE.txt there has its source and its licences."""
DESIKAN_KILLIANY = "Desikan-Killiany"
_FREESURFERS = {"aparc": DESIKAN_KILLIANY, "aparc.DKTatlas": "DKT", "aparc.DKTatlas40": "DKT"}
_FREESURFERS |= {"aparc.a2009s": "Destrieux"}
_NOT_CORTEX = ("unknown", "corpuscallosum", "medialwall", "background")

_PAIRED = {
    **{"lateralventricle": (4, 43), "inflatvent": (5, 44), "cerebellumwhitematter": (7, 46)},
    **{"cerebellumcortex": (8, 47), "thalamus": (10, 49), "caudate": (11, 50), "putamen": (12, 51)},
    **{"pallidum": (13, 52), "hippocampus": (17, 53), "amygdala": (18, 54), "accumbensarea": (26, 58)},
    **{"ventraldc": (28, 60)},
}
ASEG = {(side, name): label for name, pair in _PAIRED.items() for side, label in zip("LR", pair, strict=True)}
ASEG |= {("", "3rdventricle"): 14, ("", "4thventricle"): 15, ("", "brainstem"): 16}
"""FreeSurfer's numbers, by side and region's key."""
_CORONAL_CUTS = (10, -5, -22)
_THROUGH_CEREBELLUM = -48


@dataclass(frozen=True)
class Reading:
    side: str
    """L, R, or nothing for a structure on the midline."""
    region: str
    measure: str
    """What else the name says, such as ``thickness``."""


def region_key(name: str) -> str:
    """An atlas's name for a region, without its side or punctuation.

    >>> region_key("7Networks_LH_Vis_1"), region_key("G&S_subcentral") == region_key("G_and_S_subcentral")
    ('vis1', True)
    """
    joined = "".join(_parted(name)[1])
    return _ABBREVIATIONS.get(joined, joined)


def side_of(name: str) -> str:
    sides = _parted(name)[0]
    return sides.pop() if len(sides) == 1 else ""


def read_name(name: str, regions: Collection[str]) -> Reading | None:
    """The longest run of whole words that is the key of one of the `regions`.

    >>> read_name("L_precuneus_thickavg", {"cuneus", "precuneus"})
    Reading(side='L', region='precuneus', measure='thickness')
    >>> read_name("Rhippo", {"hippocampus"})
    Reading(side='R', region='hippocampus', measure='')
    """
    sides, words = _parted(name)
    if len(sides) > 1:  # an edge, or a difference between the sides
        return None
    for length in range(min(len(words), 8), 0, -1):
        for start in range(len(words) - length + 1):
            joined, rest = "".join(words[start : start + length]), words[:start] + words[start + length :]
            spellings = [("".join(sides), joined)]
            if not sides and joined[0] in "lr":  # ENIGMA's Lhippo, and CAT12's lbankssts
                spellings.append((joined[0].upper(), joined[1:]))
            for side, spelling in spellings:
                if (region := _ABBREVIATIONS.get(spelling, spelling)) in regions:
                    return Reading(side, region, " ".join(_MEASURES.get(word, word) for word in rest))
    return None


def _parted(name: str) -> tuple[set[str], list[str]]:
    words = [word for word in re.findall(r"[^\W_]+", name.casefold()) if word not in _FILLERS]
    return {_SIDES[word] for word in words if word in _SIDES}, [word for word in words if word not in _SIDES]


@dataclass(frozen=True, eq=False)
class Parcellation:
    title: str
    labels: Mapping[str, Array]
    """For each side, the label of each vertex of fsaverage5; -1 outside the cortex."""
    regions: Mapping[tuple[str, str], int]
    """The label of each side and region's key."""

    @classmethod
    def of(cls, title: str, sides: Mapping[str, tuple[Array, Mapping[int, str]]]) -> "Parcellation":
        """From each side's labels and their names. A name that no vertex has is no region."""
        labels, regions = {}, dict[tuple[str, str], int]()
        for side, (every, names) in sides.items():
            keys = {label: region_key(names.get(label, "")) for label in np.unique(every).tolist()}
            own = {(side, key): n for n, key in keys.items() if key and not any(map(key.count, _NOT_CORTEX))}
            coarse = every[: fsaverage.N_VERTICES]
            labels[side] = np.where(np.isin(coarse, list(own.values())), coarse, -1)
            regions |= own
        return cls(title, labels, regions)


def check_annot(paths: Sequence[str]) -> None:
    """Refuse, before the work, labels that could not be drawn."""
    for path in paths:
        read_annot(path)


def read_annot(path: str) -> Parcellation:
    """A file of one hemisphere stands for both."""
    if not isinstance(path, str) or not path.endswith((".annot", ".label.gii")) or not hemisphere(path):
        raise InputError(
            f"--annot {path}: give an .annot or .label.gii file whose name says its hemisphere, "
            "such as lh.aparc.a2009s.annot."
        )
    refuse_unreadable([path])
    if not os.path.isfile(other := other_hemisphere(path)):
        raise InputError(f"--annot {path}: put the other hemisphere's file, {Path(other).name}, beside it.")
    sides = {hemisphere(own): _read_labels(own) for own in (path, other)}
    for labels, _ in sides.values():
        if len(labels) not in fsaverage.SIZES:
            raise InputError(
                f"--annot {path} labels {len(labels):,} vertices, so it is not on fsaverage. Give the file "
                "in fsaverage/label or fsaverage5/label, and not one subject's."
            )
        if fsaverage.is_another_mesh(labels[: fsaverage.N_VERTICES].astype(float), "L"):
            raise InputError(f"--annot {path} has as many vertices as fsaverage, but is for another mesh.")
    name = Path(path).name.removesuffix(".annot").removeprefix("lh.").removeprefix("rh.")
    return Parcellation.of(_FREESURFERS.get(name, name), sides)


def installed(folders: Sequence[Path]) -> Iterator[Parcellation]:
    """Desikan-Killiany, and whatever the given fsaverage folders and nilearn's downloads hold."""
    yield desikan_killiany()
    patterns = [*(f"lh.{name}.annot" for name in _FREESURFERS), "lh.*[Ss]chaefer*.annot"]
    paths = {
        path.name: path for home in folders[::-1] for each in patterns for path in home.glob(f"label/{each}")
    }
    downloads = Path(os.environ.get("NILEARN_DATA", "~/nilearn_data")).expanduser()
    for path in sorted(paths.values()):
        with suppress(InputError):  # the user did not ask for it, and a note says what is then missing
            yield read_annot(str(path))
    with suppress(InputError):
        files = {
            side: downloads / f"destrieux_surface/{word}.aparc.a2009s.annot"
            for side, word in fsaverage.SIDES.items()
        }
        yield Parcellation.of("Destrieux", {side: _read_labels(str(path)) for side, path in files.items()})


def fsaverage_folders(subjects_dir: str | None = None) -> list[Path]:
    """Those in the analysis's own SUBJECTS_DIR, in the environment's, and in FreeSurfer's."""
    home = os.environ.get("FREESURFER_HOME")
    parents = filter(
        None, [subjects_dir, os.environ.get("SUBJECTS_DIR"), home and os.path.join(home, "subjects")]
    )
    folders = [Path(parent, name) for parent in parents for name in ("fsaverage5", "fsaverage")]
    return [folder for folder in folders if os.path.isdir(folder)]


@cache
def desikan_killiany() -> Parcellation:
    sides = {}
    for side in fsaverage.SIDES:
        path = _DATA / f"atlas-desikankilliany-{side.lower()}h.label.gii.gz"
        sides[side] = _gifti_labels(fsaverage.read_gifti(path))
    return Parcellation.of(DESIKAN_KILLIANY, sides)


def _read_labels(path: str) -> tuple[Array, dict[int, str]]:
    try:
        if path.endswith(".gii"):
            return _gifti_labels(nib.load(path))
        labels, _, names = nib.freesurfer.read_annot(path)
        return labels, {label: name.decode() for label, name in enumerate(names)}
    except Exception as error:  # each format and each kind of damage raises its own type
        raise InputError(f"{path}: truncated, damaged, or not an atlas of labels.") from error


def _gifti_labels(image: Any) -> tuple[Array, dict[int, str]]:
    return image.darrays[0].data.astype(int), image.labeltable.get_labels_as_dict()


@dataclass(frozen=True, eq=False)
class Segmentation:
    title: str
    labels_file: Path
    anatomy_file: Path
    regions: Mapping[tuple[str, str], int]
    cuts: tuple[int, ...]
    """Coronal slices, in mm, that pass through all the structures between them."""


def segmentation(folders: Sequence[Path]) -> Segmentation:
    """From the first of some fsaverage folders that has its volumes."""
    for folder in folders:
        labels, anatomy = folder / "mri" / "aseg.mgz", folder / "mri" / "brain.mgz"
        if labels.is_file() and anatomy.is_file():
            return Segmentation("fsaverage", labels, anatomy, ASEG, (*_CORONAL_CUTS, _THROUGH_CEREBELLUM))
    return _bundled()


def region_names(millimetres: Array) -> list[str]:
    """The Desikan-Killiany region or the structure at each place in MNI space; nothing outside them."""
    image, table = _volume(_bundled().labels_file), _bundled_table()
    voxels = nib.affines.apply_affine(np.linalg.inv(image.affine), millimetres).round().astype(int)
    labels = np.asarray(image.dataobj)[tuple(np.clip(voxels, 0, np.array(image.shape) - 1).T)]
    names = dict(
        zip(
            table["id"],
            table["hemisphere"].map({"L": "lh_", "R": "rh_", "B": ""}) + table["label"],
            strict=True,
        )
    )
    return [names.get(label, "") for label in labels]


@cache
def _bundled() -> Segmentation:
    labels = _DATA / "atlas-desikankilliany.nii.gz"
    anatomy = nilearn_file("mni_icbm152_t1_tal_nlin_sym_09a_converted.nii.gz")
    deep = _bundled_table().query("structure != 'cortex'")
    regions = {
        (side.replace("B", ""), region_key(name)): label
        for label, name, side in zip(deep["id"], deep["label"], deep["hemisphere"], strict=True)
    }
    return Segmentation("the MNI152 template", labels, anatomy, regions, _CORONAL_CUTS)


@cache
def _bundled_table() -> pd.DataFrame:
    return pd.read_csv(_DATA / "atlas-desikankilliany.csv")


@cache
def _volume(path: Path) -> Any:
    image: Any = nib.load(path)
    return nib.Nifti1Image(np.asarray(image.dataobj), image.affine)
