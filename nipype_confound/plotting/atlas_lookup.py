"""Which feature lies at each vertex or voxel of a brain that can be drawn, and why some lie nowhere."""

import re
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import singledispatch
from typing import Any

import nibabel as nib
import numpy as np

from nipype_confound.errors import InputError, listing
from nipype_confound.methods.sample.cohort import Array
from nipype_confound.plotting import atlases, fsaverage
from nipype_confound.plotting.atlases import Parcellation, read_name, side_of
from nipype_confound.spaces import (
    FeatureSpace,
    MatrixSpace,
    SurfaceAtlasSpace,
    SurfaceSpace,
    VolumeSpace,
)

_FEWEST_REGIONS = 3
_MOST_NAMES = 20_000
"""More columns than this are edges or vertices, and reading their names would take seconds."""
_NOT_IN_DKT = {"bankssts", "frontalpole", "temporalpole"}
_FAMILIES = {
    "Destrieux": (r"(?i)(^|[\W_])[GS][\W_]+(front|temp|oc|cingul|pariet)", "lh.aparc.a2009s.annot"),
    "Schaefer": (
        r"(?i)[LR]H[\W_]+(Vis|SomMot|DorsAttn|Default)",
        "the lh.Schaefer2018_*.annot of as many parcels",
    ),
}
"""How to know an atlas by its names, and the file that it needs."""

Region = tuple[str, str]
Matches = dict[str, dict[Region, int]]
"""For each measure, the feature of each side and region."""


@dataclass(frozen=True, eq=False)
class OnCortex:
    measure: str
    description: str
    features: Mapping[str, Array]
    """For each side, the feature at each vertex of fsaverage5, or -1."""
    regions: Mapping[str, Array] | None
    """Likewise a label, where there are borders to draw."""

    @property
    def shown(self) -> Array:
        return np.setdiff1d(np.concatenate(list(self.features.values())), [-1])


@dataclass(frozen=True, eq=False)
class InVolume:
    measure: str
    description: str
    images: Callable[[], tuple[Any, Any]]
    """Reads an image of each voxel's feature, counted from 1, and one of the anatomy, 0 outside it."""
    shown: Array
    cuts: tuple[int, ...] = ()
    """Coronal slices, where the anatomy and not the map decides them."""


Placement = OnCortex | InVolume


@dataclass(frozen=True)
class Sources:
    """Where to look for labels, beside FreeSurfer's and the installed packages."""

    annot: Sequence[str] = ()
    subjects_dir: str | None = None


@dataclass(frozen=True, eq=False)
class Anatomy:
    placements: Sequence[Placement] = ()
    notes: Sequence[str] = field(default_factory=list)


@singledispatch
def anatomy_of(space: FeatureSpace, sources: Sources) -> Anatomy:
    """For one block of features. Those with names are placed by their names."""
    names = [str(name) for name in space.names]
    if not 0 < len(names) <= _MOST_NAMES:
        return Anatomy()
    given, notes = [], []
    for path in sources.annot:
        try:
            given.append(atlases.read_annot(path))
        except InputError as error:  # results may be drawn long after the run, and on another machine
            notes.append(str(error))
    folders = atlases.fsaverage_folders(sources.subjects_dir)
    deep = _matches(names, atlases.ASEG)
    is_deep = {feature for own in deep.values() for feature in own.values()}
    left = {n: name for n, name in enumerate(names) if n not in is_deep}

    placements: list[Placement] = []
    candidates = [*given, *atlases.installed(folders)]
    while placed := _on_best_atlas(left, candidates, notes):
        placements += placed
        drawn = {feature for each in placed for feature in each.shown.tolist()}
        left = {n: name for n, name in left.items() if n not in drawn}
    notes += _missing_atlases(list(left.values()), has_cortex=bool(placements), given=given)
    placements += _in_subcortex(deep, atlases.segmentation(folders), names)
    return Anatomy(placements, notes)


@anatomy_of.register
def _of_edges(space: MatrixSpace, sources: Sources) -> Anatomy:
    return Anatomy()


@anatomy_of.register
def _of_voxels(space: VolumeSpace, sources: Sources) -> Anatomy:
    def images() -> tuple[Any, Any]:
        mean = space.arrays["mean"]
        above_zero = 1 + (mean - mean.min()) / (np.ptp(mean) or 1)
        return space.to_volume(1 + np.arange(len(mean))), space.to_volume(above_zero)

    return Anatomy([InVolume("", "slices of the cohort's mean image", images, np.arange(len(space.labels)))])


@anatomy_of.register
def _of_vertices(space: SurfaceSpace, sources: Sources) -> Anatomy:
    if features := on_fsaverage(space):
        return Anatomy([OnCortex("", "fsaverage, which has as many vertices as the files", features, None)])
    note = (
        "The maps are not drawn on the cortex: that needs a file for each hemisphere on fsaverage, "
        f"fsaverage6 or fsaverage5. These have {space.layout}, on another mesh or of no known side."
    )
    return Anatomy(notes=[note])


@anatomy_of.register
def _of_surface_regions(space: SurfaceAtlasSpace, sources: Sources) -> Anatomy:
    if features := on_fsaverage(space):
        return Anatomy([OnCortex("", "the regions of --atlas on fsaverage", features, features)])
    return anatomy_of.dispatch(FeatureSpace)(space, sources)


def on_fsaverage(space: SurfaceSpace | SurfaceAtlasSpace) -> dict[str, Array]:
    """For each side, the feature at each vertex of fsaverage5, or -1. Empty for any other mesh."""
    features = fsaverage.by_side(space.layout, space.points, space.at_points(np.arange(len(space.labels))))
    mean = np.append(space.arrays["mean"], np.nan)
    return (
        {} if any(fsaverage.is_another_mesh(mean[own], side) for side, own in features.items()) else features
    )


def _matches(names: Mapping[int, str] | Sequence[str], regions: Mapping[Region, int]) -> Matches:
    """A measure that few regions have is more likely part of another name, as in Left-Hippocampus-tail."""
    keys, found = {key for _, key in regions}, defaultdict[str, dict[Region, int]](dict)
    for feature, name in names.items() if isinstance(names, Mapping) else enumerate(names):
        if (reading := read_name(name, keys)) and (reading.side, reading.region) in regions:
            found[reading.measure].setdefault((reading.side, reading.region), feature)
    fewest = max([_FEWEST_REGIONS, *(len(own) / 4 for own in found.values())])
    return {measure: own for measure, own in found.items() if len(own) >= fewest}


def _on_best_atlas(
    names: Mapping[int, str], candidates: list[Parcellation], notes: list[str]
) -> list[OnCortex]:
    """The atlas that has most of the names, and then the fewest regions to spare. It leaves `candidates`."""
    fitting = {atlas: matches for atlas in candidates if (matches := _fitting(names, atlas))}
    if not fitting:
        return []
    atlas = max(fitting, key=lambda each: (sum(map(len, fitting[each].values())), -len(each.regions)))
    candidates.remove(atlas)
    if {key for _, key in atlas.regions} - {
        key for own in fitting[atlas].values() for _, key in own
    } == _NOT_IN_DKT:
        notes.append(
            "These look like the regions of the DKT atlas, whose labels were not found. They are drawn "
            "within Desikan-Killiany's borders, which differ a little. For DKT's own, give --annot "
            "lh.aparc.DKTatlas.annot."
        )
    placed = []
    for measure, own in fitting[atlas].items():
        features = {side: np.full(fsaverage.N_VERTICES, -1) for side in atlas.labels}
        for (side, key), feature in own.items():
            features[side][atlas.labels[side] == atlas.regions[side, key]] = feature
        placed.append(
            OnCortex(measure, f"{len(own)} regions of the {atlas.title} atlas", features, atlas.labels)
        )
    return placed


def _fitting(names: Mapping[int, str], atlas: Parcellation) -> Matches:
    """The matches, unless they are the few names that this atlas happens to share with another.

    Numbered parcels must match almost exactly: every size of Schaefer's has a Vis_1, each in another place.
    """
    matches, n_sided = _matches(names, atlas.regions), sum(bool(side_of(name)) for name in names.values())
    matched = {feature for own in matches.values() for feature in own.values()}
    covered = len({region for own in matches.values() for region in own}) / max(len(atlas.regions), 1)
    stems = {key.rstrip("0123456789") for _, key in atlas.regions if key[-1].isdigit()}
    if sum(key[-1].isdigit() for _, key in atlas.regions) > len(atlas.regions) / 2:
        has_more = any(read_name(name, stems) for feature, name in names.items() if feature not in matched)
        return matches if covered > 0.9 and not has_more else {}
    return matches if covered >= 0.5 or len(matched) >= n_sided / 2 else {}


def _missing_atlases(names: Sequence[str], has_cortex: bool, given: Sequence[Parcellation]) -> list[str]:
    notes = [
        f"The {family} regions are not drawn on the cortex, because no labels that match them were found. "
        f"Give --annot with {file}, from fsaverage/label."
        for family, (pattern, file) in _FAMILIES.items()
        if sum(bool(re.search(pattern, name)) for name in names) >= _FEWEST_REGIONS
    ]
    if notes or has_cortex or not (given or sum(bool(side_of(name)) for name in names) >= 30):
        return notes
    known = [atlas.title for atlas in (*given, atlases.desikan_killiany())]
    return [
        f"The regions are not drawn on the cortex, because their names ({listing(names, 2)}) are not those "
        f"of {' or '.join(known)}. "
        "Give their labels on fsaverage with --annot."
    ]


def _in_subcortex(matches: Matches, atlas: atlases.Segmentation, names: Sequence[str]) -> list[InVolume]:
    def placed(measure: str, own: Mapping[Region, int]) -> InVolume:
        features = {
            atlas.regions[region]: feature for region, feature in own.items() if region in atlas.regions
        }

        def images() -> tuple[Any, Any]:
            labels: Any = nib.load(atlas.labels_file)
            lookup = np.zeros(2**16, np.float32)
            lookup[list(features)] = 1 + np.array(list(features.values()))
            image = nib.Nifti1Image(lookup[np.asarray(labels.dataobj, np.uint16)], labels.affine)
            return image, nib.load(atlas.anatomy_file)

        description = f"{len(features)} structures in coronal slices of {atlas.title}"
        if absent := [names[feature] for region, feature in own.items() if region not in atlas.regions]:
            description += f" (an installed FreeSurfer would add {listing(absent, 2)})"
        shown = np.array(list(features.values()), int)
        name = f"subcortex {measure}".strip() if len(matches) > 1 else "subcortex"
        return InVolume(name, description, images, shown, atlas.cuts)

    return [each for measure, own in matches.items() if len((each := placed(measure, own)).shown)]
