"""The way back from features to volumes, surface maps, matrices and tables of regions."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from nipype_confound.io.tables.table import write_tsv
from nipype_confound.methods.sample.cohort import Array
from nipype_confound.spaces import FeatureSpace
from nipype_confound.store import netcdf
from nipype_confound.store.features import FeatureFile


def write_map(values: Array, space: FeatureSpace, stem: Path) -> list[Path]:
    """Write one value for each feature in the form that the features came in.

    `stem` is a path with no extension. Regions of an atlas give both a table and a volume.
    """
    written = []
    for ending, table in space.map_tables(values).items():
        written.append(Path(f"{stem}{ending}"))
        write_tsv(table, written[-1])
    return written + write_images(space.map_images(values), stem)


def write_images(images: Mapping[tuple[str, str], Any], stem: Path) -> list[Path]:
    """Write what `FeatureSpace.map_images` gives."""
    return [
        _save(image, stem.with_name(_with_hemisphere(stem.name, side) + extension))
        for (side, extension), image in images.items()
    ]


def write_mask(space: FeatureSpace, stem: Path) -> list[Path]:
    """Write the images that are one at the voxels or vertices in use."""
    return write_images(space.map_images(np.ones(len(space.labels))), stem)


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
