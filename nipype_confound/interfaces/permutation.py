"""The interface that refits a strategy to restricted shuffles of the targets."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from nipype.interfaces.base import File, TraitedSpec

from nipype_confound.errors import InputError
from nipype_confound.interfaces.base import labelled
from nipype_confound.interfaces.design import ShufflesInputSpec, shuffles_into, shuffles_mark
from nipype_confound.interfaces.modelling import ModelInputSpec, ModelStep, StrategyFitter
from nipype_confound.interfaces.study import PartInputSpec, share
from nipype_confound.io.tables.table import write_tsv
from nipype_confound.methods.evidence.evaluation import p_value_table
from nipype_confound.methods.evidence.scorer import Scorer
from nipype_confound.methods.numerics.regression import batches
from nipype_confound.methods.sample.splits import Split
from nipype_confound.options.analysis import ComparisonOptions
from nipype_confound.store.lineage import Lineage
from nipype_confound.store.null import NullPiece, write_null
from nipype_confound.store.plan import read_shuffles
from nipype_confound.store.predictions import read_nulls

_SLOW_BATCH = 125


class _RestrictedPermutationInputSpec(ModelInputSpec, ShufflesInputSpec, PartInputSpec):
    shuffles_file = File(exists=True, desc="from DrawShuffles; drawn here if not given")


class _RestrictedPermutationOutputSpec(TraitedSpec):
    null_file = File(exists=True, desc="predictions under each shuffle, for StratifiedEvaluation")
    p_values_table = File(desc="TSV of each metric and its p-value, where the node draws its own shuffles")


class RestrictedPermutation(ModelStep):
    """Test whether the features predict more than the confounds would (Rao 4.3.4).

    One shuffle serves all splits, and weights and hyperparameters are fitted afresh for each. Density
    weights depend on the target, so a `weights_file` lends only its recipe.

    Examples
    --------
    >>> import xarray as xr
    >>> from nipype_confound.interfaces.example import ExampleStudy
    >>> study = ExampleStudy()
    >>> test = RestrictedPermutation(**study.files("features", "cohort", "splits"), permutations=20)
    >>> outputs = test.run(cwd=study.folder).outputs
    >>> dict(xr.load_dataset(outputs.null_file).predicted.sizes)
    {'permutation': 19, 'subject': 60}
    """

    input_spec = _RestrictedPermutationInputSpec
    output_spec = _RestrictedPermutationOutputSpec

    def _handed_on(self, lineage: Lineage) -> Lineage:
        """The parts of one test must share their shuffles."""
        drawn = shuffles_mark(self.inputs.permutations, self._seed)
        return drawn | lineage | {"permutations": str(self.inputs.permutations)}

    def _outputs_in(self, folder: Path) -> dict[str, Any]:
        fitter, inputs = self._fitter(), self.inputs
        study, n_shuffles = fitter.study, ComparisonOptions(permutations=inputs.permutations).n_shuffles
        if fitter.weights and not fitter.weights.recipe:
            raise InputError(
                f"{fitter.weights.path} has no recipe by which to weigh shuffled targets: its weights were "
                "changed, or made by an earlier release. Give the file as DensityWeights writes it."
            )
        given = self._given("shuffles_file")
        shuffles_file = given or shuffles_into(folder, study.cohort, study.plan, n_shuffles, self._seed)
        # The batches do not depend on the number of parts, so neither do the results.
        is_slow = fitter.strategy.refits_features or fitter.estimator is not None
        sizes = (1, _SLOW_BATCH) if is_slow else (len(study.cohort), 2**23)
        work = [(split, batch) for split in study.plan.splits for batch in batches(n_shuffles, *sizes)]
        # Slow batches differ in cost from split to split, so they are dealt out in turn.
        ours = share(work, inputs.part, inputs.n_parts, in_turn=is_slow)
        fitter = fitter.with_kernels(list(dict.fromkeys(split for split, _ in ours)), folder)
        pieces = _pieces(fitter, ours, shuffles_file)
        write_null(folder / "null.nc", pieces, fitter.name, n_shuffles, study.plan.splits, study.cohort)
        if given or inputs.n_parts > 1:
            return {"null_file": str(folder / "null.nc")}
        write_tsv(_p_values(fitter, [folder / "null.nc"]), folder / "p_values.tsv")
        return {"null_file": str(folder / "null.nc"), "p_values_table": str(folder / "p_values.tsv")}


def _pieces(
    fitter: StrategyFitter, work: Sequence[tuple[Split, slice]], shuffles_file: str
) -> Iterator[NullPiece]:
    target, quickly = fitter.study.cohort.target.values, fitter.permutes_quickly
    for split in dict.fromkeys(split for split, _ in work):
        on_split = fitter.on(split)
        for batch in (batch for owner, batch in work if owner is split):
            shuffles = read_shuffles(shuffles_file, split.condition, batch)
            if shuffles.shape != (batch.stop - batch.start, len(target)):
                raise InputError(f"{shuffles_file} was drawn for other subjects or fewer permutations.")
            predicted = on_split.predict(target[shuffles], quickly=quickly)
            reference = (
                on_split.predict(target[None], quickly=True)[0] if quickly and not batch.start else None
            )
            yield NullPiece(split.key, batch.start, shuffles[:, split.test], predicted, reference)


def _p_values(fitter: StrategyFitter, null_files: Sequence[Path]) -> pd.DataFrame:
    study, tables = fitter.study, []
    nulls = read_nulls(null_files, fitter.name, study.plan)
    for condition, splits in study.plan.conditions.items():
        predicted = np.concatenate([fitter.fit(split, fitter.on(split)).predicted for split in splits])
        table = p_value_table(Scorer(study.cohort, study.plan, condition), predicted, nulls[condition])
        tables.append(labelled(table, condition=condition))
    return pd.concat(tables)
