"""New subjects' features, read exactly as those of a saved model were."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from nipype_confound.errors import InputError, listing
from nipype_confound.io.files import refuse_files
from nipype_confound.io.images.masking import Sampler
from nipype_confound.io.images.reader import Layout, common_layout
from nipype_confound.io.images.shards import sample_scans
from nipype_confound.io.inputs import Inputs
from nipype_confound.io.tables.cells import count, fold, quoted
from nipype_confound.io.tables.freesurfer import current_name
from nipype_confound.methods.sample.cohort import Array
from nipype_confound.spaces import FeatureSpace, ImageSpace


def read_like(space: FeatureSpace, inputs: Inputs, threads: int = 1) -> Array:
    """The subject x feature values, in a model's space, of subjects gathered without a target."""
    if inputs.table is not None:
        return _columns_like(space, inputs.table, inputs.cohort.subjects)
    values: Array = np.empty((len(inputs.cohort), len(space.labels)), space.dtype)
    for row, features in rows_like(space, inputs, threads):
        values[row] = features
    return values


def rows_like(space: FeatureSpace, inputs: Inputs, threads: int = 1) -> Iterator[tuple[int, Array]]:
    """As `read_like`, but one subject at a time, each with its row in the cohort."""
    if inputs.table is not None:
        yield from enumerate(read_like(space, inputs))
        return
    if not isinstance(space, ImageSpace):
        raise InputError("The model was trained on a table. Give the same columns with --features.")
    sampler = Sampler(space.layout, space.geometry.get("fwhm"), space.layout.positions(space.points))
    incomplete = []
    for row, values in _samples(inputs, sampler, threads):
        if not np.isfinite(values).all():
            incomplete.append(f"'{inputs.cohort.subjects[row]}' ({(~np.isfinite(values)).sum():,})")
        yield row, space.features_of(values)
    if incomplete:
        raise InputError(
            f"The model needs values where these subjects' images are NaN: {listing(incomplete)}."
        )


def _samples(inputs: Inputs, sampler: Sampler, threads: int) -> Iterator[tuple[int, Array]]:
    if inputs.stack is not None:
        _refuse_other_layout(sampler.layout, inputs.stack.files.layout, inputs.stack.files.path)
        yield from inputs.stack.samples(sampler)
        return
    scans = inputs.images or []
    _refuse_other_layout(sampler.layout, common_layout(scans[:1]), scans[0][0])
    problems: dict[str, str] = {}
    for row, values in enumerate(sample_scans(scans, sampler, problems, threads)):
        if not problems:
            yield row, values
    refuse_files(problems)


def _refuse_other_layout(trained: Layout, given: Layout, path: str) -> None:
    if difference := trained.difference(given):
        raise InputError(
            f"{path} does not match the model's images: {difference}. Preprocess it as they were."
        )


def _columns_like(space: FeatureSpace, table: tuple[FeatureSpace, Array], subjects: Array) -> Array:
    if not len(space.names):
        if table[0].geometry == space.geometry and np.isin(space.labels, table[0].labels).all():
            return table[1][:, pd.Index(table[0].labels).get_indexer(pd.Index(space.labels))]
        raise InputError(f"The model was trained on {space.kind} images. Give the new ones with --images.")
    given, values = table
    if not len(given.names):
        raise InputError(f"The model was trained on named features, and these are {given.noun}.")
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
    rows, gaps = np.nonzero(np.isnan(chosen))
    if len(rows):
        cells = [f"'{space.labels[gap]}' of '{subjects[row]}'" for row, gap in zip(rows, gaps, strict=True)]
        raise InputError(
            f"The model needs features that are missing or not numbers: {listing(cells, 4)}. "
            "Correct them, or leave those subjects out."
        )
    return chosen
