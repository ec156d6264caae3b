"""Reading a file, a DataFrame or an xarray object as a `Table`."""

import json
import os
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from nipype_confound.data.spaces import TableSpace
from nipype_confound.errors import InputError
from nipype_confound.io.files import flatten, refuse_unreadable
from nipype_confound.io.tables import formats
from nipype_confound.io.tables.cells import Notation, texts, tidy
from nipype_confound.io.tables.formats import Request
from nipype_confound.io.tables.table import (
    CUSTOMARY_IDS,
    ROW_NUMBER,
    Table,
    is_unnamed,
    named,
    subjects_only,
    without_padding,
)
from nipype_confound.options.table import FeatureOptions
from nipype_confound.store import netcdf
from nipype_confound.store.features import FeatureFile

BLOCK = "nipype_confound_block"
"""The attribute that names the block of a variable that was taken from its Dataset."""


def split_datasets(options: FeatureOptions) -> tuple[FeatureOptions, list[tuple[str, xr.DataArray]]]:
    """Return the options with each xarray variable as a table of its own, and the named matrices.

    Variables of one value for each subject stay together, as the columns of a table.
    """
    tables: list[Any] = []
    matrices: list[tuple[str, xr.DataArray]] = []
    for source in flatten(options.features):
        dataset = _as_dataset(source)
        wide = {} if dataset is None else _by_subject(dataset)
        if dataset is None or (len(wide) < 2 and all(array.ndim == 2 for array in wide.values())):
            tables.append(source)
            continue
        matrices += [(name, array) for name, array in wide.items() if array.ndim > 2]
        tables += _told_apart({name: array for name, array in wide.items() if array.ndim == 2})
        if narrow := [name for name, array in dataset.items() if array.dims == (_subject(dataset),)]:
            tables.append(dataset[narrow])
    return replace(options, features=tuple(tables)), matrices


def _as_dataset(source: Any) -> xr.Dataset | None:
    if isinstance(source, xr.DataArray) and source.ndim == 3:
        return source.to_dataset(name=source.name or "matrices")
    is_netcdf = (
        isinstance(source, str) and source.lower().endswith((".nc", ".nc4")) and os.path.isfile(source)
    )
    if is_netcdf and not netcdf.is_as_written(source):
        with netcdf.open_with_xarray(source) as dataset:
            wide = _by_subject(dataset)
            is_bundle = "features" not in wide and sum(array.ndim - 1 for array in wide.values()) > 1
            return dataset.load() if is_bundle else None
    return source if isinstance(source, xr.Dataset) else None


def _subject(dataset: xr.Dataset) -> str:
    dims = [str(dim) for dim in dataset.dims]
    return next(iter(named(dims, CUSTOMARY_IDS) or dims), "")


def _by_subject(dataset: xr.Dataset) -> dict[str, xr.DataArray]:
    """The variables of several numbers for each subject."""
    return {
        str(name): array
        for name, array in dataset.items()
        if array.ndim > 1 and _subject(dataset) in array.dims and array.dtype.kind in "biuf"
    }


def _told_apart(arrays: dict[str, xr.DataArray]) -> list[xr.DataArray]:
    """Thickness and area may share their regions. Then each feature is named by its variable too."""
    dims = {
        name: next(dim for dim in array.dims if dim != _subject(array.to_dataset()))
        for name, array in arrays.items()
    }
    labels = {name: [str(label) for label in arrays[name][dim].values] for name, dim in dims.items()}
    n_uses = Counter(label for own in labels.values() for label in set(own))
    return [
        (
            array.assign_coords({dims[name]: [f"{name}_{label}" for label in labels[name]]})
            if any(n_uses[label] > 1 for label in labels[name])
            else array
        ).assign_attrs({BLOCK: name})
        for name, array in arrays.items()
    ]


def read_table(source: Any, role: str, request: Request | None = None) -> Table:
    """Read a file, a DataFrame or an xarray object as a table with a row for each subject.

    Parameters
    ----------
    source : path-like, DataFrame, Series, DataArray or Dataset
    role : str
        Such as 'participants' or 'features'. It names a source that has no file name.
    request : Request, optional
        The sheet, the missing-value codes, and the columns that must stay text.

    Returns
    -------
    Table
        Without blank rows, descriptions under the header, and rows named as summaries.
    """
    request = request or Request()
    if not isinstance(source, str | os.PathLike):
        return subjects_only(_from_memory(source, role, Notation(na_values=request.na_values)))
    path = Path(source)
    refuse_unreadable([str(path)])
    if path.suffix.lower() in (".nc", ".nc4") and role == "features":
        return _from_features_file(FeatureFile(path), path.name, request)
    cells = formats.reader_for(path)(path, request)
    name = f"{path.name} [{request.sheet}]" if request.sheet and formats.is_workbook(path) else path.name
    frame = without_padding(cells.frame)
    if frame.empty:
        raise InputError(f"{name} has no rows below its header.")
    first = next((i for i, own in enumerate(frame.columns) if not _counts_rows(own, frame.iloc[:, i])), 0)
    frame.columns = [own or ("ID column" if i == first else "") for i, own in enumerate(frame.columns)]
    id_columns = named(frame.columns, CUSTOMARY_IDS)
    leading = frame.columns[first]
    if leading not in id_columns and (not id_columns or _holds_text(frame.iloc[:, first])):
        id_columns.append(leading)
    notation = replace(cells.notation, na_values=request.na_values)
    table = subjects_only(Table(name, frame, tuple(id_columns), notation, form=cells.form, notes=cells.notes))
    return replace(table, with_levels=_with_levels(path, table))


def names_a_workbook(source: Any) -> bool:
    """Return whether a source is the path of a workbook, which has sheets."""
    return isinstance(source, str) and formats.is_workbook(Path(source))


def refuse_unused_sheet(sheet: object, sources: Sequence[Any], option: str) -> None:
    """Refuse an option that names a sheet, if none of the sources is a workbook."""
    if sheet and not any(map(names_a_workbook, sources)):
        raise InputError(
            f"{option} chooses from a workbook, such as an .xlsx file, and none is given for it."
        )


def _from_features_file(features: FeatureFile, name: str, request: Request) -> Table:
    """A netCDF file of subject x feature. One that came from images stays on disk, and keeps its space."""
    labels = pd.DataFrame({"subject": features.subjects, **features.subject_coordinates})
    table = Table(
        name,
        labels,
        ("subject",),
        Notation(na_values=request.na_values),
        extras=frozenset(labels.columns),
        form="netCDF",
        notes=tuple(features.notes),
        subject_coordinates=tuple(features.subject_coordinates),
        stored=features,
    )
    return with_named_features(table) if isinstance(features.space, TableSpace) else table


def with_named_features(table: Table) -> Table:
    """Return the table with its stored features as columns, to be chosen among and joined to others.

    Voxels, vertices, edges and blocks stay as they are.
    """
    if table.stored is None:
        return table
    space = table.stored.space
    if space.bounds_test_values or len(space.parts()) > 1:
        return table
    names = [tidy(name) for name in space.names]
    frame = pd.concat([table.frame, pd.DataFrame(table.stored.read(), columns=names)], axis=1)
    own = {name: dict(zip(names, values, strict=True)) for name, values in space.own_coordinates.items()}
    return replace(table, frame=frame, stored=None, feature_coordinates=own)


def _with_levels(path: Path, table: Table) -> frozenset[str]:
    """The columns whose every value is among the Levels of a BIDS sidecar."""
    sidecar = path.with_suffix(".json")
    if path.name.endswith("_sessions.tsv") and not sidecar.is_file():
        sidecar = path.parent.parent / "sessions.json"
    try:
        described = json.loads(sidecar.read_bytes()) if path.suffix == ".tsv" else {}
        levels = {name: set(entry["Levels"]) for name, entry in described.items() if "Levels" in entry}
    except (OSError, ValueError, TypeError, AttributeError):  # a sidecar is optional, and may be anything
        return frozenset()
    return frozenset(
        name
        for name in levels.keys() & set(table.frame.columns)
        if set(table.column(name).levels()) <= {"", *(re.sub(r"\.0+$", "", str(key)) for key in levels[name])}
    )


def _counts_rows(name: str, cells: pd.Series) -> bool:
    """Whether a column is blank or holds the row numbers that pandas and R save, which identify nobody."""
    return is_unnamed(name) and all(re.fullmatch(r"(0|[1-9]\d*)?", cell) for cell in texts(cells))


def _holds_text(cells: pd.Series) -> bool:
    return bool(np.isinf(Notation().numbers(cells)).all())


def _from_memory(source: Any, role: str, notation: Notation) -> Table:
    form, block = f"a {type(source).__name__}", getattr(source, "attrs", {}).get(BLOCK)
    by_subject: tuple[str, ...] = ()
    by_feature: dict[str, dict[str, Any]] = {}
    if isinstance(source, xr.DataArray | xr.Dataset):
        source, by_subject, by_feature = _flattened(source, role)
    if isinstance(source, pd.Series):
        source = source.to_frame()
    if not isinstance(source, pd.DataFrame):
        kind = type(source).__name__
        raise InputError(
            f"The {role} must be a file, or a DataFrame or xarray object indexed by subject, not {kind}."
        )
    if source.empty:
        raise InputError(f"The table of {role} is empty.")
    names = [_column_name(name) for name in source.columns]
    frame = source.set_axis(names, axis=1).reset_index(drop=True)
    id_columns = named(names, CUSTOMARY_IDS)
    index = source.index.to_frame(index=False)
    is_unlabelled = source.index.names == [None] and pd.api.types.is_integer_dtype(source.index)
    unnamed = ROW_NUMBER if is_unlabelled and 0 in source.index else "index"
    index.columns = [tidy(name or f"{unnamed} {i or ''}") for i, name in enumerate(source.index.names)]
    if not is_unlabelled:
        id_columns.insert(0, index.columns[0])
    elif not id_columns:
        leads = _holds_text(frame.iloc[:, 0]) and frame.iloc[:, 0].is_unique
        id_columns = [names[0] if leads else index.columns[0]]
    added = index.drop(columns=names, errors="ignore")
    return Table(
        f"the variable '{block}'" if block else f"the {role}",
        pd.concat([added, frame], axis=1),
        tuple(dict.fromkeys(id_columns)),
        notation,
        extras=frozenset((*by_subject, *added.columns)),
        form=form,
        with_levels=frozenset(source.attrs.get("with_levels", ())),
        subject_coordinates=by_subject,
        feature_coordinates=by_feature,
        block=block or Table.block,
    )


def _column_name(label: Any) -> str:
    return tidy("_".join(map(str, label)) if isinstance(label, tuple) else label)


def _flattened(
    source: xr.DataArray | xr.Dataset, role: str
) -> tuple[pd.DataFrame, tuple[str, ...], dict[str, dict[str, Any]]]:
    """One column for each variable or feature, then the further coordinates by subject and by feature."""
    dataset = source.to_dataset(name=source.name or "value") if isinstance(source, xr.DataArray) else source
    dims = [str(dim) for dim in source.dims]
    subject = next(iter(named(dims, CUSTOMARY_IDS) or dims), None)
    if subject not in dataset.indexes or any(array.ndim > 2 for array in dataset.data_vars.values()):
        raise InputError(
            f"The {role} must have a 'subject' coordinate of IDs, and at most one other dimension."
        )
    names = [str(name) for name in dataset.variables if name != subject and subject in dataset[name].dims]
    parts = [dataset[name].transpose(subject, ...).to_pandas() for name in names]
    columns = [part.rename(name) if part.ndim == 1 else part for name, part in zip(names, parts, strict=True)]
    further = {
        str(name): each for name, each in dataset.coords.items() if each.ndim == 1 and name not in dims
    }
    by_feature = {
        name: dict(zip(map(_column_name, dataset[each.dims[0]].values), each.values, strict=True))
        for name, each in further.items()
        if subject not in each.dims
    }
    return pd.concat(columns, axis=1), tuple(tidy(name) for name in further if name in names), by_feature
