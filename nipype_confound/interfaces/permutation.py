"""The interface that refits a strategy to restricted shuffles of the targets."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from nipype.interfaces.base import File, TraitedSpec

from nipype_confound.errors import InputError
from nipype_confound.interfaces.design import ShufflesInputSpec, shuffles_into, shuffles_mark
from nipype_confound.interfaces.modelling import ModelInputSpec, ModelStep
from nipype_confound.interfaces.study import PartInputSpec, share, shuffles_in
from nipype_confound.io.tables.table import write_tsv
from nipype_confound.methods.evidence.evaluation import p_value_table
from nipype_confound.methods.evidence.scorer import Scorer
from nipype_confound.models.cross_predict import StrategyFitter
from nipype_confound.models.predictions import labelled
from nipype_confound.options.analysis import ComparisonOptions
from nipype_confound.store.lineage import Lineage
from nipype_confound.store.null import write_null
from nipype_confound.store.predictions import read_nulls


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
                f"{fitter.weights.source} has no recipe by which to weigh shuffled targets: its weights were "
                "changed, or made by an earlier release. Give the file as DensityWeights writes it."
            )
        given = self._given("shuffles_file")
        shuffles_file = given or shuffles_into(folder, study.cohort, study.plan, n_shuffles, self._seed)
        # Slow batches differ in cost from split to split, so they are dealt out in turn.
        work = fitter.permutation_batches(n_shuffles)
        ours = share(work, inputs.part, inputs.n_parts, in_turn=fitter.strategy.is_slow)
        fitter = self._with_kernels(fitter, list(dict.fromkeys(split for split, _ in ours)), folder)
        pieces = fitter.permuted(ours, shuffles_in(shuffles_file, study.cohort))
        write_null(folder / "null.nc", pieces, fitter.name, n_shuffles, study.plan.splits, study.cohort)
        if given or inputs.n_parts > 1:
            return {"null_file": str(folder / "null.nc")}
        write_tsv(_p_values(fitter, [folder / "null.nc"]), folder / "p_values.tsv")
        return {"null_file": str(folder / "null.nc"), "p_values_table": str(folder / "p_values.tsv")}


def _p_values(fitter: StrategyFitter, null_files: Sequence[Path]) -> pd.DataFrame:
    study, tables = fitter.study, []
    nulls = read_nulls(null_files, fitter.name, study.plan)
    for condition, splits in study.plan.conditions.items():
        predicted = np.concatenate([fitter.fit(split).predicted for split in splits])
        table = p_value_table(Scorer(study.cohort, study.plan, condition), predicted, nulls[condition])
        tables.append(labelled(table, condition=condition))
    return pd.concat(tables)
