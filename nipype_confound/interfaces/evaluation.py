"""Interfaces that judge predictions, confounds and features."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from nipype.interfaces.base import File, InputMultiObject, TraitedSpec, traits

from nipype_confound.analysis import audit_confounds, correlate_features, evaluate
from nipype_confound.data.cohort import Cohort
from nipype_confound.data.splits import Plan
from nipype_confound.evaluation.outside import outside_predictions
from nipype_confound.evaluation.scores import score
from nipype_confound.interfaces.base import Step, option_traits
from nipype_confound.interfaces.design import (
    FeaturesInputSpec,
    SplitsInputSpec,
    features_of,
    load_study,
    permutations_in,
)
from nipype_confound.io.maps import write_partials
from nipype_confound.io.outside.reading import Outside, read_outside
from nipype_confound.io.tables.table import write_tsv
from nipype_confound.models.checks import needs_met_by
from nipype_confound.models.predictions import Predictions, stacked
from nipype_confound.options.base import Need, refuse_idle
from nipype_confound.options.table import (
    AdjustmentOptions,
    ComparisonOptions,
    EvaluationOptions,
    GapOptions,
    OutsideOptions,
    ParticipantOptions,
    SeedOptions,
)
from nipype_confound.store import netcdf
from nipype_confound.store.cohort import read_cohort, read_plan, write_cohort, write_plan
from nipype_confound.store.features import feature_labels
from nipype_confound.store.fits import read_fit, read_nulls


class _StratifiedEvaluationInputSpec(SplitsInputSpec, option_traits(EvaluationOptions, SeedOptions)):  # type: ignore[misc]
    fit_file = File(exists=True, mandatory=True, desc="from WeightedGPR")
    null_files = InputMultiObject(File(exists=True), desc="from RestrictedPermutation, for p-values")


class _StratifiedEvaluationOutputSpec(TraitedSpec):
    evaluation_file = File(exists=True, desc="every table, with those by split and the nulls")
    metrics_table = File(exists=True, desc="TSV of the metrics over all splits")
    strata_table = File(exists=True, desc="TSV of the metrics by confound, level and target range")


class StratifiedEvaluation(Step):
    """Score predictions overall, by stratum and for the population, and test their reliance on confounds.

    References
    ----------
    Rao et al. (2017), NeuroImage 150, 23-49, Eq. 35-43.

    Examples
    --------
    >>> import xarray as xr
    >>> from nipype_confound.interfaces.example import ExampleStudy
    >>> study = ExampleStudy()
    >>> node = StratifiedEvaluation(**study.files("cohort", "splits"), fit_file=study.fit.fit_file)
    >>> scores = xr.load_dataset(node.run(cwd=study.folder).outputs.evaluation_file)
    >>> mse = scores.sel(metric="population_mse")
    >>> (mse.low < mse.value < mse.high).item()
    True
    """

    input_spec = _StratifiedEvaluationInputSpec
    output_spec = _StratifiedEvaluationOutputSpec

    def _outputs_in(self, folder: Path) -> dict[str, Any]:
        cohort, seed = read_cohort(self.inputs.cohort_file), self._options(SeedOptions).seed
        plan = read_plan(self.inputs.splits_file, cohort)
        options = self._options(EvaluationOptions)
        predictions = read_fit(self.inputs.fit_file, cohort, plan, with_maps=False)
        if null_files := self._given("null_files"):
            predictions = replace(predictions, nulls=read_nulls(null_files, predictions.strategy, plan))
        tables = score(predictions, options, seed).tables
        meta = {
            "strategy": predictions.strategy,
            "seed": seed,
            "options": options.values(),
            "has_reference": predictions.has_cheaper_null,
        }
        stored = netcdf.Stored(tables=tables, meta=meta)
        outputs = {"evaluation_file": netcdf.write(folder / "evaluation.nc", "evaluation", stored)}
        for name in ("metrics", "strata"):
            outputs[f"{name}_table"] = str(folder / f"{name}.tsv")
            write_tsv(tables[name], folder / f"{name}.tsv")
        return outputs


class _AuditConfoundsInputSpec(option_traits(SeedOptions)):  # type: ignore[misc]
    cohort_file = File(exists=True, mandatory=True, desc="the subjects; their confounds are the candidates")
    features_file = File(exists=True, desc="without it, associations with the features are not measured")


class _AuditConfoundsOutputSpec(TraitedSpec):
    audit_file = File(exists=True, desc="the audit")
    audit_table = File(exists=True, desc="the same as a TSV")


class AuditConfounds(Step):
    """Judge each candidate by its tie to the target, its association with the features and its overlap.

    Examples
    --------
    >>> import pandas as pd
    >>> from nipype_confound.interfaces.example import ExampleStudy
    >>> study = ExampleStudy()
    >>> outputs = AuditConfounds(**study.files("cohort", "features")).run(cwd=study.folder).outputs
    >>> pd.read_csv(outputs.audit_table, sep="\\t")[["variable", "is_confound"]]
      variable  is_confound
    0     site         True
    """

    input_spec = _AuditConfoundsInputSpec
    output_spec = _AuditConfoundsOutputSpec

    def _outputs_in(self, folder: Path) -> dict[str, Any]:
        cohort, path = read_cohort(self.inputs.cohort_file), self._given("features_file")
        features = features_of(cohort, path) if path else None
        table = audit_confounds(cohort, features, self._options(SeedOptions).seed).tables["audit"]
        write_tsv(table, folder / "audit.tsv")
        return {
            "audit_file": netcdf.write(folder / "audit.nc", "audit", netcdf.Stored(tables={"audit": table})),
            "audit_table": str(folder / "audit.tsv"),
        }


SCORING_OPTIONS = ("permutations", "correct_offset", *EvaluationOptions.declarations(), "seed")
"""Those that are left once the predictions are read."""
_ScoringSpec: Any = option_traits(OutsideOptions, EvaluationOptions, SeedOptions, only=SCORING_OPTIONS)
_GROUPS = (OutsideOptions, ParticipantOptions, GapOptions, EvaluationOptions, SeedOptions)
_TABLES = ("metrics", "strata", "reliance", "findings", "predictions")


def staged(outside: Outside, folder: Path) -> dict[str, str]:
    """Write what was read as the input files of `ScorePredictions`, and return their paths."""
    given = netcdf.Stored(tables={"predictions": outside.predictions})
    return {
        "cohort_file": write_cohort(folder / "cohort.nc", outside.cohort),
        "splits_file": write_plan(folder / "splits.nc", outside.plan, outside.cohort),
        "fit_file": netcdf.write(folder / "given.nc", "fit", given),
    }


class _ScorePredictionsInputSpec(SplitsInputSpec, _ScoringSpec):
    fit_file = File(exists=True, mandatory=True, desc="every model's predictions")


class _ScorePredictionsOutputSpec(TraitedSpec):
    evaluation_file = File(exists=True, desc="every model's predictions and scores")


class ScorePredictions(Step):
    """Score and test each model's predictions, and their offset correction if that is asked for."""

    input_spec = _ScorePredictionsInputSpec
    output_spec = _ScorePredictionsOutputSpec

    def _outputs_in(self, folder: Path) -> dict[str, Any]:
        inputs, options = self.inputs, self._options(EvaluationOptions)
        cohort, given = read_cohort(inputs.cohort_file), netcdf.read(inputs.fit_file, "fit")
        models = _models(self, given.tables["predictions"], cohort, read_plan(inputs.splits_file, cohort))
        tables = stacked(
            [step.tables for each in models for step in (each, score(each, options, inputs.seed))]
        )
        meta = {"seed": inputs.seed, "options": options.values(), "has_reference": False}
        stored = netcdf.Stored(tables=tables, meta=meta | {"warnings": models[0].warnings})
        return {"evaluation_file": netcdf.write(folder / "evaluation.nc", "evaluation", stored)}


def _models(step: Step, table: pd.DataFrame, cohort: Cohort, plan: Plan) -> list[Predictions]:
    options = {name: getattr(step.inputs, name) for name in ("permutations", "correct_offset", "seed")}
    return outside_predictions(table, cohort, plan, **options)


class _EvaluatePredictionsInputSpec(option_traits(*_GROUPS, command="evaluate")):  # type: ignore[misc]
    pass


class _EvaluatePredictionsOutputSpec(TraitedSpec):
    results_file = File(exists=True, desc="what load_results reads")
    metrics_table = File(exists=True, desc="TSV of each model's metrics, p-values and paired differences")
    strata_table = File(exists=True, desc="TSV of the metrics by confound, level and target range")
    reliance_table = File(exists=True, desc="TSV of each model's reliance on each confound")
    findings_table = File(exists=True, desc="TSV of the verdicts")
    predictions_table = File(exists=True, desc="TSV of the predictions, with any corrected ones")


class EvaluatePredictions(Step):
    """Score predictions that were made anywhere, as `run_evaluation` does. It needs no features.

    Examples
    --------
    >>> import pandas as pd
    >>> from nipype_confound.interfaces.example import ExampleStudy
    >>> study = ExampleStudy()
    >>> people = {"participants": study.participants, "target": "score", "confounds": ["site"]}
    >>> node = EvaluatePredictions(predictions=study.fit.predictions_table, permutations=20, **people)
    >>> findings = pd.read_csv(node.run(cwd=study.folder).outputs.findings_table, sep="\\t")
    >>> findings.query("question == 'signal'")[["about", "verdict"]].values.tolist()
    [['images-only', 'yes']]
    """

    input_spec = _EvaluatePredictionsInputSpec
    output_spec = _EvaluatePredictionsOutputSpec

    def _outputs_in(self, folder: Path) -> dict[str, Any]:
        people, gap = self._options(ParticipantOptions), self._options(GapOptions).gap
        refuse_idle([people], {Need.GAP: gap})
        outside = read_outside(self._options(OutsideOptions), people, gap=gap)
        refuse_idle([self._options(EvaluationOptions)], needs_met_by(outside.cohort))
        options = {name: value for group in _GROUPS for name, value in self._options(group).values().items()}
        results = evaluate(
            _models(self, outside.predictions, outside.cohort, outside.plan),
            options=self._options(EvaluationOptions),
            seed=self.inputs.seed,
            others=[audit_confounds(outside.cohort, seed=self.inputs.seed)],
            provenance={"command": "evaluate", **outside.record, "options": options},
        )
        results_file = results.write(folder / "results.nc")
        for name in _TABLES:
            write_tsv(results.table(name), folder / f"{name}.tsv")
        return {"results_file": results_file} | {
            f"{name}_table": str(folder / f"{name}.tsv") for name in _TABLES
        }


_Options: Any = option_traits(
    AdjustmentOptions, ComparisonOptions, SeedOptions, only=["spline_df", "permutations", "seed"]
)


class _PartialCorrelationsInputSpec(FeaturesInputSpec, _Options):
    shuffles_file = File(exists=True, desc="from DrawShuffles; drawn here if not given")
    write_maps = traits.Bool(True, usedefault=True, desc="also write the maps in the features' own form")


class _PartialCorrelationsOutputSpec(TraitedSpec):
    partial_file = File(exists=True, desc="each feature's partial correlation and family-wise p-value")
    map_files = traits.List(File(exists=True), desc="the same as a table or as images")


class PartialCorrelations(Step):
    """Correlate each feature with the target given the confounds, and correct for all the features.

    The whole cohort takes part. ``p_fwe`` is by the maximum statistic over the restricted shuffles.

    Examples
    --------
    >>> import xarray as xr
    >>> from nipype_confound.interfaces.example import ExampleStudy
    >>> study = ExampleStudy()
    >>> test = PartialCorrelations(**study.files("features", "cohort", "splits"), permutations=100)
    >>> maps = xr.load_dataset(test.run(cwd=study.folder).outputs.partial_file)
    >>> maps.partial_map.shape, maps.p_fwe_map.min().item()
    ((27,), 0.01)
    """

    input_spec = _PartialCorrelationsInputSpec
    output_spec = _PartialCorrelationsOutputSpec

    def _outputs_in(self, folder: Path) -> dict[str, Any]:
        study = load_study(self.inputs, self._options(AdjustmentOptions).spline_df)
        n_shuffles = ComparisonOptions.pick({"permutations": self._given("permutations")}).n_shuffles
        path, space = self._given("shuffles_file"), study.features.space
        shuffles = permutations_in(path, study.cohort) if path else None
        maps, maxima = correlate_features(study, n_shuffles, shuffles, self._options(SeedOptions).seed)
        view = feature_labels(space).assign(largest_partial=("permutation", maxima))
        view = view.assign_coords(permutation=1 + np.arange(n_shuffles))
        written = write_partials(maps, space, folder, with_tables=True) if self.inputs.write_maps else []
        return {
            "partial_file": netcdf.write(folder / "partial.nc", "partial", netcdf.Stored(maps, view=view)),
            "map_files": list(map(str, written)),
        }
