"""The way back from features to volumes, surface maps and tables of regions."""

import re
from pathlib import Path
from typing import Any

import nibabel as nib
import numpy as np
import pandas as pd

from nipype_confound.errors import InputError
from nipype_confound.io.images.grids import Grid
from nipype_confound.io.images.masking import layout_of
from nipype_confound.io.images.surfaces import Mesh
from nipype_confound.io.tables.table import write_tsv
from nipype_confound.methods.sample.cohort import Array
from nipype_confound.store import netcdf
from nipype_confound.store.features import FeatureFile, FeatureSpace


def to_volume(values: Array, space: FeatureSpace) -> nib.Nifti1Image:
    """A float image of one value for each voxel or atlas region, and zero elsewhere."""
    grid = layout_of(space)
    if not isinstance(grid, Grid):
        raise InputError("These features did not come from volumes, so they cannot be put into one.")
    if space.kind == "volume":
        return grid.image(values, space.labels)
    return grid.image(np.asarray(values)[space.arrays["regions"]], space.arrays["voxels"])


def write_map(values: Array, space: FeatureSpace, stem: Path) -> list[Path]:
    """Write one value for each feature in the form that the features came in.

    `stem` is a path with no extension. Regions of an atlas give both a table and a volume.
    """
    layout, written = layout_of(space), []
    if space.kind == "table":
        written.append(Path(f"{stem}.tsv"))
        write_tsv(pd.DataFrame({"name": space.labels, "value": values}), written[0])
    if isinstance(layout, Grid):
        written.append(_save(to_volume(values, space), Path(f"{stem}.nii.gz")))
    if isinstance(layout, Mesh):
        for side, image in layout.images(values, space.labels).items():
            written.append(_save(image, stem.with_name(_with_hemisphere(stem.name, side) + layout.extension)))
    return written


def write_mask(space: FeatureSpace, stem: Path) -> list[Path]:
    """Write the images that are one at the voxels or vertices in use."""
    paths = write_map(np.ones(len(space.labels)), space, stem)
    return [path for path in paths if path.suffix != ".tsv"]


def write_subject_maps(features: FeatureFile, folder: Path) -> list[Path]:
    """Write each subject's features under its ID, made safe as a file name."""
    names = [re.sub(r"[^\w-]+", "_", subject) for subject in features.subjects]
    if len({name.casefold() for name in names}) < len(names):
        names = [f"{name}_{number}" for number, name in enumerate(names, start=1)]
    rows = zip(names, features.rows(), strict=True)
    return [
        path
        for name, values in rows
        for path in write_map(values, features.space, folder / f"{name}_features")
    ]


def _with_hemisphere(name: str, side: str) -> str:
    """Put the hemisphere before a BIDS name's desc entity or its suffix."""
    if not side:
        return name
    *entities, suffix = name.split("_")
    if "-" in suffix or not entities:
        return f"{name}_hemi-{side}"
    at = next((i for i, entity in enumerate(entities) if entity.startswith("desc-")), len(entities))
    return "_".join([*entities[:at], f"hemi-{side}", *entities[at:], suffix])


def _save(image: Any, path: Path) -> Path:
    with netcdf.replacing(path) as partial:
        image.to_filename(partial)
    return path
