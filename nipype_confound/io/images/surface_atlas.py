"""An atlas for surface maps or CIFTI files: ``.annot``, ``.label.gii`` or ``.dlabel.nii``."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import nibabel as nib
import numpy as np

from nipype_confound.data.cohort import Array
from nipype_confound.data.layouts import Brainordinates, Mesh
from nipype_confound.errors import InputError
from nipype_confound.io.files import expand, refuse_unreadable
from nipype_confound.io.images.atlas import NO_REGION
from nipype_confound.io.images.scans import hemisphere, other_hemisphere

SURFACE_ATLASES = (".annot", ".label.gii", ".dlabel.nii")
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
    """A file of one hemisphere stands for both, if the other lies beside it."""
    paths = expand(path) if path else []
    others = [other_hemisphere(own) for own in paths if own.endswith(SURFACE_ATLASES[:2])]
    return sorted({*paths, *filter(os.path.lexists, others)}, key=hemisphere)


def read_surface_atlas(
    path: str, layout: Mesh | Brainordinates, notes: list[str]
) -> tuple[Array, dict[int, str]]:
    """The region of each vertex or grayordinate, and the regions' names."""
    if not path.endswith(SURFACE_ATLASES):
        raise InputError(
            f"{path}: an atlas for surface maps or CIFTI must be one of {', '.join(SURFACE_ATLASES)}."
        )
    refuse_unreadable(paths := atlas_files(path))
    if len(set(map(hemisphere, paths))) < len(paths) or (path.endswith(".nii") and len(paths) > 1):
        raise InputError(f"--atlas {path} matches {len(paths)} files. Give one, or one for each hemisphere.")
    try:
        atlas = _read_dlabel(paths[0], notes) if path.endswith(".nii") else _read_hemispheres(paths)
    except Exception as error:  # each format and each kind of damage raises its own type
        raise InputError(f"{path}: truncated, damaged, or not an atlas of labels.") from error
    regions = np.concatenate(list(_on_layout(atlas, layout, path, notes)))
    names = {
        index: name
        for index in np.unique(regions[regions > 0]).tolist()
        if not NO_REGION.fullmatch(name := atlas.names.get(index, f"region-{index}"))
    }
    every = list(names.values())
    distinct = {index: name if every.count(name) == 1 else f"{name}-{index}" for index, name in names.items()}
    return np.where(np.isin(regions, list(names)), regions, 0), distinct


def _read_hemispheres(paths: list[str]) -> _Atlas:
    atlas = _Atlas()
    for path in paths:
        if path.endswith(".annot"):
            keys, _, encoded = nib.freesurfer.read_annot(path)
            names = {key: name.decode() for key, name in enumerate(encoded)}
        else:
            image: Any = nib.load(path)
            keys, names = image.darrays[0].data.astype(int), image.labeltable.get_labels_as_dict()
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
        notes.append(
            f"{os.path.basename(path)} has {len(maps)} parcellations; the first is used: '{maps.name[0]}'."
        )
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
