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

from nipype_confound.anatomy import fsaverage
from nipype_confound.anatomy.fsaverage import nilearn_file
from nipype_confound.data.cohort import Array
from nipype_confound.errors import InputError
from nipype_confound.io.files import refuse_unreadable
from nipype_confound.io.sources.scans import hemisphere, other_hemisphere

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
_NEAR_MM = 5


@dataclass(frozen=True)
class RegionName:
    """What a column's name says.

    Attributes
    ----------
    side : str
        ``"L"``, ``"R"``, or empty for a structure on the midline.
    region : str
        The region's name in lower case, without its side or punctuation.
    measure : str
        What else the name says, such as ``"thickness"``.
    """

    side: str
    region: str
    measure: str


def _region_key(name: str) -> str:
    """An atlas's name for a region, without its side or punctuation.

    >>> _region_key("7Networks_LH_Vis_1"), _region_key("G&S_subcentral") == _region_key("G_and_S_subcentral")
    ('vis1', True)
    """
    joined = "".join(_split_sides(name)[1])
    return _ABBREVIATIONS.get(joined, joined)


def hemisphere_of(name: str) -> str:
    """Find the hemisphere that a name speaks of.

    Parameters
    ----------
    name : str
        A region's or a column's name.

    Returns
    -------
    str
        ``"L"`` or ``"R"``, or empty if it names neither or both.
    """
    sides = _split_sides(name)[0]
    return sides.pop() if len(sides) == 1 else ""


def parse_region_name(name: str, regions: Collection[str]) -> RegionName | None:
    """Find a region in a column's name, as FreeSurfer, ENIGMA, ANTs or CAT12 spell it.

    Parameters
    ----------
    name : str
        A region's or a column's name.
    regions : collection of str
        The atlas's regions, spelt as in `RegionName`.

    Returns
    -------
    RegionName or None
        For the longest run of whole words that is one of the `regions`, if any is.

    Examples
    --------
    >>> parse_region_name("L_precuneus_thickavg", {"cuneus", "precuneus"})
    RegionName(side='L', region='precuneus', measure='thickness')
    >>> parse_region_name("Rhippo", {"hippocampus"})
    RegionName(side='R', region='hippocampus', measure='')
    """
    sides, words = _split_sides(name)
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
                    return RegionName(side, region, " ".join(_MEASURES.get(word, word) for word in rest))
    return None


def _split_sides(name: str) -> tuple[set[str], list[str]]:
    words = [word for word in re.findall(r"[^\W_]+", name.casefold()) if word not in _FILLERS]
    return {_SIDES[word] for word in words if word in _SIDES}, [word for word in words if word not in _SIDES]


@dataclass(frozen=True, eq=False)
class Parcellation:
    """An atlas of the cortex on fsaverage5.

    Attributes
    ----------
    title : str
        Its name, for a caption.
    labels : mapping
        From each side to the label of each vertex, with -1 outside the cortex.
    regions : mapping
        From each side and region's name to its label.
    """

    title: str
    labels: Mapping[str, Array]
    regions: Mapping[tuple[str, str], int]

    @classmethod
    def of(cls, title: str, sides: Mapping[str, tuple[Array, Mapping[int, str]]]) -> "Parcellation":
        """Make an atlas from the content of its files. A name that no vertex has is no region.

        Parameters
        ----------
        title : str
            The atlas's name.
        sides : mapping
            From each side to its vertices' labels on any fsaverage, and the name of each label.

        Returns
        -------
        Parcellation
            The atlas on fsaverage5.
        """
        labels, regions = {}, dict[tuple[str, str], int]()
        for side, (every, names) in sides.items():
            keys = {label: _region_key(names.get(label, "")) for label in np.unique(every).tolist()}
            own = {(side, key): n for n, key in keys.items() if key and not any(map(key.count, _NOT_CORTEX))}
            coarse = every[: fsaverage.N_VERTICES]
            labels[side] = np.where(np.isin(coarse, list(own.values())), coarse, -1)
            regions |= own
        return cls(title, labels, regions)


def check_annot(paths: Sequence[str]) -> None:
    """Refuse, before the work, labels that could not be drawn.

    Parameters
    ----------
    paths : sequence of str
        The files of ``--annot``.

    Raises
    ------
    InputError
        If `read_annot` refuses one.
    """
    for path in paths:
        read_annot(path)


def read_annot(path: str) -> Parcellation:
    """Read an atlas of the cortex from one hemisphere's file and the other's beside it.

    Parameters
    ----------
    path : str
        An ``.annot`` or ``.label.gii`` file whose name says its hemisphere.

    Returns
    -------
    Parcellation
        The atlas.

    Raises
    ------
    InputError
        If a file is missing or damaged, or is not on fsaverage.
    """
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


def installed_parcellations(folders: Sequence[Path]) -> Iterator[Parcellation]:
    """Find the atlases of the cortex that need no ``--annot``.

    Parameters
    ----------
    folders : sequence of Path
        From `fsaverage_folders`.

    Yields
    ------
    Parcellation
        Desikan-Killiany, and then whatever the folders and nilearn's downloads hold.
    """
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
    """Find FreeSurfer's ``fsaverage5`` and ``fsaverage`` folders.

    Parameters
    ----------
    subjects_dir : str, optional
        The analysis's own ``SUBJECTS_DIR``.

    Returns
    -------
    list of Path
        Those in it, in the environment's ``SUBJECTS_DIR`` and in ``FREESURFER_HOME``, in that order.
    """
    home = os.environ.get("FREESURFER_HOME")
    parents = filter(
        None, [subjects_dir, os.environ.get("SUBJECTS_DIR"), home and os.path.join(home, "subjects")]
    )
    folders = [Path(parent, name) for parent in parents for name in ("fsaverage5", "fsaverage")]
    return [folder for folder in folders if os.path.isdir(folder)]


@cache
def desikan_killiany() -> Parcellation:
    """Load the Desikan-Killiany atlas that comes with this package.

    Returns
    -------
    Parcellation
        Its 34 regions in each hemisphere.

    References
    ----------
    Desikan et al. (2006). An automated labeling system for subdividing the human cerebral cortex on MRI scans
    into gyral based regions of interest. NeuroImage, 31(3), 968-980.
    """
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
    """The structures of FreeSurfer's aseg in a template.

    Attributes
    ----------
    title : str
        The template's name, for a caption.
    labels_file, anatomy_file : Path
        The image of labels, and the anatomy to draw it on.
    regions : mapping
        From each side and structure's name to its label.
    cuts : tuple of int
        Coronal slices, in mm, that between them pass through all the structures.
    """

    title: str
    labels_file: Path
    anatomy_file: Path
    regions: Mapping[tuple[str, str], int]
    cuts: tuple[int, ...]


def find_segmentation(folders: Sequence[Path]) -> Segmentation:
    """Find an atlas of the subcortex.

    Parameters
    ----------
    folders : sequence of Path
        From `fsaverage_folders`.

    Returns
    -------
    Segmentation
        That of the first folder which has one, or else this package's 15 grey structures in MNI space.
    """
    for folder in folders:
        labels, anatomy = folder / "mri" / "aseg.mgz", folder / "mri" / "brain.mgz"
        if labels.is_file() and anatomy.is_file():
            return Segmentation("fsaverage", labels, anatomy, ASEG, (*_CORONAL_CUTS, _THROUGH_CEREBELLUM))
    return _bundled()


def region_names(millimetres: Array) -> list[str]:
    """Name the Desikan-Killiany region or the subcortical structure at some places.

    Parameters
    ----------
    millimetres : ndarray of shape (n_places, 3)
        Coordinates in MNI space.

    Returns
    -------
    list of str
        The names. A place that is outside the atlas, as in white matter, is "near" the closest region within
        5 mm, and otherwise has an empty name.
    """
    image, table = _volume(_bundled().labels_file), _bundled_table()
    steps = np.indices([2 * _NEAR_MM + 1] * 3).reshape(3, -1).T - _NEAR_MM
    lengths = np.linalg.norm(steps, axis=1)
    steps = steps[np.argsort(lengths, kind="stable")[: (lengths <= _NEAR_MM).sum()]]
    voxels = nib.affines.apply_affine(np.linalg.inv(image.affine), millimetres[:, None] + steps)
    voxels = np.clip(voxels.round().astype(int), 0, np.array(image.shape) - 1)
    around = np.asarray(image.dataobj)[tuple(np.moveaxis(voxels, -1, 0))]
    names = dict(
        zip(
            table["id"],
            table["hemisphere"].map({"L": "lh_", "R": "rh_", "B": ""}) + table["label"],
            strict=True,
        )
    )
    closest = [names.get(labels[(labels > 0).argmax()], "") for labels in around]
    return [
        f"near {name}" if name and not own else name for name, own in zip(closest, around[:, 0], strict=True)
    ]


@cache
def _bundled() -> Segmentation:
    labels = _DATA / "atlas-desikankilliany.nii.gz"
    anatomy = nilearn_file("mni_icbm152_t1_tal_nlin_sym_09a_converted.nii.gz")
    deep = _bundled_table().query("structure != 'cortex'")
    regions = {
        (side.replace("B", ""), _region_key(name)): label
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
