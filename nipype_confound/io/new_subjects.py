"""New subjects' features, read exactly as those of a saved model were."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pandas as pd

from nipype_confound.data.cohort import Array, is_among
from nipype_confound.data.spaces import FeatureSpace, ImageSpace, MatrixSpace, TableSpace
from nipype_confound.errors import InputError, listing
from nipype_confound.io.files import expand_all
from nipype_confound.io.inputs import Inputs
from nipype_confound.io.sources.archives import is_archive
from nipype_confound.io.sources.edges import edges_like
from nipype_confound.io.sources.freesurfer import current_name
from nipype_confound.io.tables.cells import count, fold, quoted
from nipype_confound.options.table import FeatureOptions


def options_like(space: FeatureSpace, options: FeatureOptions) -> FeatureOptions:
    """Return the options with which new matrices or time series are read as a model's own were."""
    trained = [part.geometry for part in space.parts().values() if isinstance(part, MatrixSpace)]
    measure = next(filter(None, (geometry["connectivity"] for geometry in trained)), None)
    if measure and options.timeseries:
        options = replace(options, connectivity=measure)
    if not options.feature_sheets and any(
        map(is_archive, expand_all([options.matrices, options.timeseries]))
    ):
        chosen = tuple(geometry["variable"] for geometry in trained if "variable" in geometry)
        options = replace(options, feature_sheets=chosen)
    is_untransformed = trained and not any(geometry["fisher_z"] for geometry in trained)
    return replace(options, no_fisher_z=True) if is_untransformed and options.matrices else options


def rows_like(space: FeatureSpace, inputs: Inputs, threads: int = 1) -> Iterator[tuple[int, Array]]:
    """Yield new subjects' features in a model's space.

    Parameters
    ----------
    space : FeatureSpace
        That of the model.
    inputs : Inputs
        From `gather`, without a target.
    threads : int, default=1
        For reading images.

    Yields
    ------
    row : int
        The subject's place in the cohort. The frames of a stack come in the file's order.
    values : ndarray of shape (n_features,)
        With NaN for those that are missing.
    """
    parts = space.parts()
    given = {name: _given_for(name, part, inputs) for name, part in parts.items()}
    held = {name: _like(parts[name], *own, inputs.cohort.subjects) for name, own in given.items() if own}
    streams = {name: _image_rows(part, inputs, threads) for name, part in parts.items() if name not in held}
    nothing = (((row, np.empty(0)),) for row in range(len(inputs.cohort)))
    for sampled in zip(*streams.values(), strict=True) if streams else nothing:
        row, own = sampled[0][0], dict(zip(streams, (values for _, values in sampled), strict=False))
        features = [held[name][row] if name in held else own[name] for name in parts]
        joined: Array = np.concatenate(features, dtype=space.dtype)
        yield row, np.where(np.isinf(joined), np.nan, joined)


def _given_for(name: str, part: FeatureSpace, inputs: Inputs) -> tuple[FeatureSpace, Array] | None:
    """The likeliest of the blocks in memory to hold a model's block; None if the images are."""
    if inputs.table is None:
        return None
    space, values = inputs.table

    def likeness(own_name: str, own: FeatureSpace) -> tuple[bool, ...]:
        has_all = bool(pd.Index(part.labels).isin(own.labels).all())
        is_table = isinstance(own, TableSpace)
        measure = own.geometry.get("connectivity") == part.geometry.get("connectivity")
        return (
            own.kind == part.kind,
            is_table,
            own_name == name,
            measure,
            has_all,
            _is_laid_out_alike(own, part),
        )

    _, best, columns = max(space.placed_parts(), key=lambda placed: likeness(*placed[:2]))
    if isinstance(part, ImageSpace) and inputs.streamed and not _is_laid_out_alike(best, part):
        return None
    return best, values[:, columns]


def _is_laid_out_alike(one: FeatureSpace, other: FeatureSpace) -> bool:
    """What the files' names call their template makes no difference to where their values lie."""
    return {**one.geometry, "template": ""} == {**other.geometry, "template": ""}


def _like(space: FeatureSpace, given: FeatureSpace, values: Array, subjects: Array) -> Array:
    if isinstance(space, MatrixSpace):
        return edges_like(space, given, values)
    return _columns_like(space, (given, values), subjects)


def _image_rows(space: FeatureSpace, inputs: Inputs, threads: int) -> Iterator[tuple[int, Array]]:
    if not isinstance(space, ImageSpace):
        option = (
            "--matrices or --timeseries" if isinstance(space, MatrixSpace) else "--features or --freesurfer"
        )
        raise InputError(f"The model was trained on {space.description()}. Give the same with {option}.")
    if inputs.streamed is None:
        raise InputError(f"The model was trained on {space.kind} images. Give the new ones with --images.")
    for row, values in inputs.streamed.sampled_like(space, threads):
        yield row, space.features_of(values)


def _columns_like(space: FeatureSpace, table: tuple[FeatureSpace, Array], subjects: Array) -> Array:
    if not len(space.names):
        if _is_laid_out_alike(table[0], space) and is_among(space.labels, table[0].labels).all():
            return table[1][:, pd.Index(table[0].labels).get_indexer(pd.Index(space.labels))]
        raise InputError(f"The model was trained on {space.kind} images. Give the new ones with --images.")
    given, values = table
    if given.bounds_test_values:
        raise InputError(
            f"The model needs {space.description()}, and these are {given.noun}. Give them with --features."
        )
    exact = {name: i for i, name in enumerate(given.labels)}
    folded = {fold(current_name(name)): i for name, i in exact.items()}
    columns = pd.Series(
        {name: exact.get(name, folded.get(fold(current_name(name)))) for name in space.labels}
    )
    if len(absent := columns.index[columns.isna()]):
        raise InputError(
            f"The features lack {count(len(absent), 'column')} of the model: {listing(quoted(absent))}."
        )
    chosen = values[:, columns.to_numpy(int)]
    rows, gaps = np.nonzero(np.isinf(chosen))
    if len(rows):
        cells = [f"'{space.labels[gap]}' of '{subjects[row]}'" for row, gap in zip(rows, gaps, strict=True)]
        raise InputError(
            "The model needs features that are not numbers, look like codes for a missing value, or differ "
            f"between the tables: {listing(cells, 4)}. Correct them, or name the codes with --na-values to "
            "have them filled in."
        )
    return chosen
