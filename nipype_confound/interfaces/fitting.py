"""Interfaces that fit a strategy, to the true targets and to their permutations."""

import logging
import pickle
from base64 import b64decode, b64encode
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, Self

import cloudpickle
import numpy as np
import pandas as pd
from nipype.interfaces.base import File, InputMultiObject, TraitedSpec, isdefined, traits

from nipype_confound.analysis import learning_curve
from nipype_confound.data.splits import Split
from nipype_confound.errors import InputError
from nipype_confound.evaluation.scorer import Scorer
from nipype_confound.evaluation.scores import p_value_table
from nipype_confound.interfaces.base import InputSpec, Step, estimator_digest, option_traits, with_its_code
from nipype_confound.interfaces.design import (
    FeaturesInputSpec,
    PartInputSpec,
    PermutationsInputSpec,
    build_kernels,
    load_study,
    permutations_in,
    permutations_into,
    permutations_mark,
    share,
)
from nipype_confound.io.maps import write_fit_maps
from nipype_confound.io.tables.table import write_tsv
from nipype_confound.models.cross_predict import StrategyFitter, cross_predict
from nipype_confound.models.predictions import labelled
from nipype_confound.models.strategies import STRATEGIES, Strategy, strategy_options
from nipype_confound.options.table import (
    BASELINE,
    SHORT_NAMES,
    ComparisonOptions,
    EstimatorOptions,
    EvaluationOptions,
    GapOptions,
    ModelOptions,
    SeedOptions,
    WeightOptions,
    imported,
)
from nipype_confound.store import netcdf
from nipype_confound.store.cohort import read_weights
from nipype_confound.store.fits import read_fit, read_kernel, read_nulls, write_fit, write_null
from nipype_confound.store.hdf5 import digest
from nipype_confound.store.lineage import Lineage, options_mark, spline_mark
from nipype_confound.store.model import with_storable_model, write_saved_model

_LOG = logging.getLogger("nipype.interface")


class StrategyInputSpec(FeaturesInputSpec, option_traits(ModelOptions, SeedOptions)):  # type: ignore[misc]
    """The inputs of a step that fits a strategy."""

    strategy = traits.Enum(BASELINE, list(STRATEGIES), usedefault=True, desc="what to fit")
    weights_file = File(exists=True, desc="from DensityWeights; weighs the subjects under any strategy")
    estimator = traits.Str(
        xor=["estimator_file"],
        hash_files=False,
        desc=f"a scikit-learn estimator to replace the GP: {', '.join(SHORT_NAMES)}, or module:object",
    )
    estimator_file = File(exists=True, xor=["estimator"], desc="the same, as a pickle of your own")

    def own_estimator(self) -> Any:
        """Return the user's estimator, its short name, or None."""
        if isdefined(self.estimator_file):
            return _unpickled(self.estimator_file)
        return imported(self.estimator) if isdefined(self.estimator) else None

    def unseen(self) -> list[Any]:
        estimator = self.own_estimator()
        return [*super().unseen(), estimator is not None and estimator_digest(estimator)]


class ModelInputSpec(StrategyInputSpec):
    """The inputs of a step that fits it to the plan's own splits, whose kernels may be shared."""

    kernel_files = InputMultiObject(File(exists=True), desc="from BuildKernels; built here if not given")


class ModelStep(Step):
    """A step that fits a strategy to splits."""

    @property
    def _strategy(self) -> Strategy:
        strategy = STRATEGIES[self.inputs.strategy]
        return strategy.with_density_weights() if self._given("weights_file") else strategy

    @property
    def _seed(self) -> int:
        return self._options(SeedOptions).seed

    def _own_marks(self) -> Lineage:
        strategy, options = self._strategy, self._options(ModelOptions)
        values = options.values() | {"kernel": strategy.kernel(options.kernel)}
        path = self._given("estimator_file")
        estimator = digest(Path(path).read_bytes()) if path else self._given("estimator")
        unweighted = replace(strategy, weighter=None) if strategy.has_density_weights else strategy
        used = {
            name: value
            for name, value in values.items()
            if name not in strategy_options() or unweighted.uses_option(name)
        }
        if unweighted.is_slow or estimator:  # nothing else is random
            used["seed"] = self._seed
        marks = {
            "strategy": strategy.name,
            "model options": options_mark(used),
            "estimator": f"yours#{estimator}" if estimator else "built in",
            **spline_mark([strategy], options.spline_df),
        }
        if not self._given("weights_file"):
            marks["weights"] = options_mark(options.weights_recipe() if strategy.has_density_weights else {})
        return marks

    def _fitter(self) -> StrategyFitter:
        options, strategy = self._options(ModelOptions), self._strategy
        weights = read_weights(path) if (path := self._given("weights_file")) else None
        study = load_study(self.inputs, options.spline_df)
        given = options.given()
        for name in given.keys() & WeightOptions.declarations():
            if weights and weights.recipe and weights.recipe.get(name) != given[name]:
                raise InputError(
                    f"{weights.source} was not made with {name}={given[name]}. Set that on DensityWeights."
                )
        for name in (*given, *(study.cohort.roles if strategy.adjusts_features else ())):
            # Not refused: one node may be iterated over strategies, of which only some use the option.
            if name in strategy_options() and not strategy.uses_option(name):
                _LOG.warning("%s has no effect on %s.", name, strategy.name)
        strategy = strategy.with_estimator(self.inputs.own_estimator())
        return StrategyFitter.of(study, strategy, options, self._seed, weights=weights)

    def _with_kernels(self, fitter: StrategyFitter, splits: Sequence[Split], folder: Path) -> StrategyFitter:
        """Read the splits' kernels from `kernel_files`, or else build them in `folder`."""
        paths, transform = self._given("kernel_files"), fitter.strategy.transform
        if not paths and transform and fitter.strategy.uses_kernels:
            work = [(transform, split) for split in splits]
            paths = [build_kernels(fitter.study, folder / "kernels.nc", work)]
        return replace(fitter, kernels=partial(read_kernel, paths))


def _unpickled(path: str) -> Any:
    try:
        return pickle.loads(Path(path).read_bytes())
    except (pickle.UnpicklingError, AttributeError, ImportError, EOFError) as error:
        raise InputError(f"{path} is not a pickled estimator that this Python can load: {error}") from None


_Options = option_traits(
    EvaluationOptions, GapOptions, EstimatorOptions, only=["threshold", "gap", "save_subjects"]
)


class _WeightedGPRInputSpec(ModelInputSpec, _Options):  # type: ignore[misc, valid-type]
    save_model = traits.Bool(True, usedefault=True, desc="also fit and save a model for new subjects")


class _WeightedGPROutputSpec(TraitedSpec):
    fit_file = File(exists=True, desc="predictions, fits and maps, for StratifiedEvaluation")
    predictions_table = File(exists=True, desc="TSV of each test subject's prediction")
    group_gaps_table = File(desc="TSV of the gap in each group, where there are groups to compare")
    model_files = traits.List(File(exists=True), desc="the saved model, if there is one")
    map_files = traits.List(File(exists=True), desc="mean weight maps and activation patterns")


class WeightedGPR(ModelStep):
    """Fit Gaussian process regression to each split, by marginal likelihood.

    `strategy` says how the confounds enter. Classes get calibrated probabilities. The saved model uses
    the `weights_file`, and repeats what `AdjustConfounds` did, so it takes new subjects' raw features. No
    model's adjustment can see those subjects, so that of ``adjusted`` is named ``adjusted-train``.
    An `estimator` stands in for the Gaussian process. `gap` adds the brain-age gap to the predictions, and
    compares it between the cohort's groups.

    References
    ----------
    Rao et al. (2017), NeuroImage 150, 23-49, Eq. 20-27, 33-34 and B.2.

    Examples
    --------
    >>> import xarray as xr
    >>> from nipype_confound.interfaces.example import ExampleStudy
    >>> study = ExampleStudy()
    >>> fit = WeightedGPR(**study.files("features", "cohort", "splits"), strategy="weighted")
    >>> outputs = fit.run(cwd=study.folder).outputs
    >>> xr.load_dataset(outputs.fit_file).predicted.sel(subject="sub-003").count().item()
    1
    """

    input_spec = _WeightedGPRInputSpec
    output_spec = _WeightedGPROutputSpec

    def _outputs_in(self, folder: Path) -> dict[str, Any]:
        inputs, fitter = self.inputs, self._fitter()
        study = fitter.study
        fit = cross_predict(
            study.features,
            study.cohort,
            study.plan,
            self._strategy.with_estimator(inputs.own_estimator()),
            options=fitter.options,
            seed=fitter.seed,
            gap=inputs.gap,
            with_model=inputs.save_model,
            threshold=inputs.threshold,
            save_subjects=inputs.save_subjects,
            kernels=self._with_kernels(fitter, study.plan.fitted(inputs.save_model), folder).kernels,
            weights=fitter.weights,
        )
        fit = with_storable_model(fit)
        name, tables, space = fit.strategy, fit.tables, study.features.space
        written = {kind: folder / f"{kind}.tsv" for kind in ("predictions", "group_gaps") if kind in tables}
        for kind, path in written.items():
            write_tsv(tables[kind], path)
        return {
            "fit_file": write_fit(
                folder / "fit.nc", name, tables, fit.maps, study.cohort, space, fit.notes, fit.warnings
            ),
            **{f"{kind}_table": str(path) for kind, path in written.items()},
            "model_files": write_saved_model(fit, folder),
            "map_files": write_fit_maps(fit, folder),
        }


class _RestrictedPermutationInputSpec(ModelInputSpec, PermutationsInputSpec, PartInputSpec):
    shuffles_file = File(exists=True, desc="from DrawShuffles; drawn here if not given")


class _RestrictedPermutationOutputSpec(TraitedSpec):
    null_file = File(exists=True, desc="predictions under each shuffle, for StratifiedEvaluation")
    p_values_table = File(desc="TSV of each metric and its p-value, where the node draws its own shuffles")


class RestrictedPermutation(ModelStep):
    """Test whether the features predict more than the confounds would.

    One shuffle serves all splits, and weights and hyperparameters are fitted afresh for each. Density
    weights depend on the target, so a `weights_file` lends only its recipe.

    References
    ----------
    Rao et al. (2017), NeuroImage 150, 23-49, Section 4.3.4.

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
        drawn = permutations_mark(self.inputs.permutations, self._seed)
        return drawn | lineage | {"permutations": str(self.inputs.permutations)}

    def _outputs_in(self, folder: Path) -> dict[str, Any]:
        fitter, inputs = self._fitter(), self.inputs
        study, n_shuffles = fitter.study, ComparisonOptions(permutations=inputs.permutations).n_shuffles
        _refuse_without_recipe(fitter, "shuffled targets")
        given = self._given("shuffles_file")
        shuffles_file = given or permutations_into(folder, study.cohort, study.plan, n_shuffles, self._seed)
        # Slow batches differ in cost from split to split, so they are dealt out in turn.
        work = fitter.permutation_batches(n_shuffles)
        ours = share(work, inputs.part, inputs.n_parts, in_turn=fitter.strategy.is_slow)
        fitter = self._with_kernels(fitter, list(dict.fromkeys(split for split, _ in ours)), folder)
        pieces = fitter.permuted(ours, permutations_in(shuffles_file, study.cohort))
        write_null(folder / "null.nc", pieces, fitter.name, n_shuffles, study.plan.splits, study.cohort)
        if given or inputs.n_parts > 1:
            return {"null_file": str(folder / "null.nc")}
        write_tsv(_p_values(fitter, [folder / "null.nc"]), folder / "p_values.tsv")
        return {"null_file": str(folder / "null.nc"), "p_values_table": str(folder / "p_values.tsv")}


def _p_values(fitter: StrategyFitter, null_files: Sequence[Path]) -> pd.DataFrame:
    study, tables = fitter.study, []
    nulls = read_nulls(null_files, fitter.name, study.plan)
    for condition, splits in study.plan.conditions.items():
        fits, columns = [fitter.fit(split) for split in splits], study.cohort.target.prior_columns
        priors = np.array([[fit.statistics[column] for column in columns] for fit in fits])
        scorer = Scorer(study.cohort, study.plan, condition, priors=priors)
        table = p_value_table(scorer, np.concatenate([fit.predicted for fit in fits]), nulls[condition])
        tables.append(labelled(table, condition=condition))
    return pd.concat(tables)


class _LearningCurveInputSpec(StrategyInputSpec, option_traits(EvaluationOptions)):  # type: ignore[misc]
    fit_file = File(exists=True, mandatory=True, desc="from WeightedGPR, of the same strategy")


class _LearningCurveOutputSpec(TraitedSpec):
    curve_file = File(exists=True, desc="the population score by training size, measured and forecast")
    curve_table = File(desc="the same as a TSV, where the population has a score")


class LearningCurve(ModelStep):
    """Refit a strategy to parts of each training set, and forecast its score with twice the subjects.

    Examples
    --------
    >>> import pandas as pd
    >>> from nipype_confound.interfaces.example import ExampleStudy
    >>> study = ExampleStudy()
    >>> node = LearningCurve(**study.files("features", "cohort", "splits"), fit_file=study.fit.fit_file)
    >>> pd.read_table(node.run(cwd=study.folder).outputs.curve_table)["n_train"].max().item()
    120
    """

    input_spec = _LearningCurveInputSpec
    output_spec = _LearningCurveOutputSpec

    def _outputs_in(self, folder: Path) -> dict[str, Any]:
        fitter = self._fitter()
        _refuse_without_recipe(fitter, "smaller training sets")
        whole = read_fit(self.inputs.fit_file, fitter.study.cohort, fitter.study.plan, with_maps=False)
        curve = learning_curve(fitter, whole, self._options(EvaluationOptions))
        stored = netcdf.Stored(tables=curve.tables, meta={"notes": curve.notes})
        outputs = {"curve_file": netcdf.write(folder / "curve.nc", "curve", stored)}
        for name, table in curve.tables.items():
            outputs["curve_table"] = str(folder / f"{name}.tsv")
            write_tsv(table, folder / f"{name}.tsv")
        return outputs


def _refuse_without_recipe(fitter: StrategyFitter, what: str) -> None:
    if fitter.weights and not fitter.weights.recipe:
        raise InputError(
            f"{fitter.weights.source} has no recipe by which to weigh {what}: its weights were "
            "changed, or made by an earlier release. Give the file as DensityWeights writes it."
        )


class _SaveEstimatorInputSpec(InputSpec):
    pickled = traits.Str(mandatory=True, nohash=True, desc="in base 64; a notebook's classes travel with it")
    digest = traits.Str(mandatory=True, hash_files=False, desc="of its parameters and its code")


class _SaveEstimatorOutputSpec(TraitedSpec):
    estimator_file = File(exists=True, desc="the pickled estimator")


class SaveEstimator(Step):
    """Write an estimator to a file, and again only when its parameters or its code have changed."""

    input_spec = _SaveEstimatorInputSpec
    output_spec = _SaveEstimatorOutputSpec

    @classmethod
    def of(cls, estimator: Any) -> Self:
        try:
            pickled = with_its_code(estimator) or cloudpickle.dumps(estimator)
        except Exception as error:  # each object that refuses does so in its own way
            raise InputError(f"The estimator cannot be sent to the workflow's nodes: {error}") from None
        return cls(pickled=b64encode(pickled).decode(), digest=estimator_digest(estimator))

    def _outputs_in(self, folder: Path) -> dict[str, Any]:
        (folder / "estimator.pkl").write_bytes(b64decode(self.inputs.pickled))
        return {"estimator_file": str(folder / "estimator.pkl")}
