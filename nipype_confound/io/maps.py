"""The way back from features to volumes, surface maps, matrices and tables of regions."""

import re
from collections.abc import Iterator, Mapping
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from isal import igzip

from nipype_confound.data.cohort import Array
from nipype_confound.data.spaces import FeatureSpace
from nipype_confound.io.tables.table import write_tsv
from nipype_confound.models.mapping import MAP_KINDS
from nipype_confound.models.predictions import Predictions
from nipype_confound.store import netcdf
from nipype_confound.store.features import FeatureFile
from nipype_confound.store.results import PATTERN_COLUMNS


def write_map(values: Array, space: FeatureSpace, stem: Path) -> list[Path]:
    """Write one value for each feature in the form that the features came in.

    Parameters
    ----------
    values : ndarray of shape (n_features,)
    space : FeatureSpace
    stem : Path
        A path with no extension.

    Returns
    -------
    list of Path
        The files written. Regions of an atlas give both a table and a volume.
    """
    return _write_tables(space.map_tables({"value": values}), stem) + _write_alone(values, space, stem)


def write_fit_maps(fit: Predictions, folder: Path) -> list[str]:
    """Write a strategy's weight map and activation pattern for each condition, and return the files."""
    written = []
    for kind, (place, condition), (label, own) in product(
        [kind for kind in MAP_KINDS if kind in fit.maps],
        enumerate(fit.plan.conditions),
        _each_class(fit.maps),
    ):
        if not np.isnan(values := own[kind].values[place]).all():  # a user's estimator may have no weights
            assert fit.space is not None
            name = f"{fit.strategy}_{condition}_{label}{kind.removesuffix('_map')}"
            written += write_map(values, fit.space, folder / name)
    return list(map(str, written))


def write_inference(maps: xr.Dataset, space: FeatureSpace, folder: Path) -> None:
    """Write what is known about each pattern: as columns of its table, or as maps beside its image or matrix.

    ``partial`` and ``p_fwe`` are the same for every strategy, so their maps are written once.
    """
    write_partials(maps, space, folder)
    if "pattern_map" not in maps:
        return
    for condition, strategy in product(maps["condition"].values, maps["strategy"].values):
        for label, own in _each_class(maps.sel(condition=condition, strategy=strategy)):
            columns = {column: own[name].values for column, name in PATTERN_COLUMNS.items() if name in own}
            if np.isnan(columns["value"]).all():
                continue
            stem = f"{strategy}_{condition}_{label}pattern"
            _write_tables(space.map_tables(columns), folder / stem)
            for end in ("low", "high"):
                if end in columns:
                    _write_alone(columns[end], space, folder / f"{stem}_{end}")


def write_partials(
    maps: xr.Dataset, space: FeatureSpace, folder: Path, with_tables: bool = False
) -> list[Path]:
    """Write the maps of partial association and of their p-values, and return the files.

    Outside the mask a p-value is 1, since a threshold would take a 0 for a finding.
    """
    if "partial_map" not in maps:
        return []
    written = []
    for label, own in _each_class(maps):
        partial, p_fwe = own["partial_map"].values, own["p_fwe_map"].values
        if with_tables:
            tables = space.map_tables({"partial": partial, "p_fwe": p_fwe})
            written += _write_tables(tables, folder / f"{label}partial")
        written += _write_alone(partial, space, folder / f"{label}partial")
        if not np.isnan(p_fwe).all():
            written += _write_alone(p_fwe, space, folder / f"{label}p_fwe", elsewhere=1)
    return written


def _each_class(maps: xr.Dataset) -> Iterator[tuple[str, xr.Dataset]]:
    """Each class's maps, with its number and name for their files; or else the only maps."""
    if "level" not in maps.dims:
        yield "", maps
        return
    for code, level in enumerate(maps["level"].values):
        yield f"class-{code}-{re.sub(r'[^A-Za-z0-9]', '', level)[:30]}_", maps.isel(level=code)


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


def _write_tables(tables: Mapping[str, pd.DataFrame], stem: Path) -> list[Path]:
    for ending, table in tables.items():
        write_tsv(table, f"{stem}{ending}")
    return [Path(f"{stem}{ending}") for ending in tables]


def _write_alone(values: Array, space: FeatureSpace, stem: Path, elsewhere: float = 0) -> list[Path]:
    """The files that have room for only one map."""
    return _write_tables(space.map_matrices(values), stem) + write_images(
        space.map_images(values, elsewhere), stem
    )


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
        if path.name.endswith(".nii.gz"):  # five times as fast as nibabel's own compression
            partial.write_bytes(igzip.compress(image.to_bytes(), 1, mtime=0))
        else:
            image.to_filename(partial)
    return path
