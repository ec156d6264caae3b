"""The interfaces that judge: a strategy's predictions, and the confounds themselves."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from nipype.interfaces.base import File, InputMultiObject, TraitedSpec

from nipype_confound.analysis import audit_confounds
from nipype_confound.interfaces.base import Step, option_traits
from nipype_confound.interfaces.study import SplitsInputSpec, features_of
from nipype_confound.io.tables.table import write_tsv
from nipype_confound.methods.evidence.evaluation import score
from nipype_confound.options.analysis import EvaluationOptions, SeedOptions
from nipype_confound.store import netcdf
from nipype_confound.store.cohort import read_cohort
from nipype_confound.store.plan import read_plan
from nipype_confound.store.predictions import read_fit, read_nulls


class _StratifiedEvaluationInputSpec(SplitsInputSpec, option_traits(EvaluationOptions, SeedOptions)):  # type: ignore[misc]
    fit_file = File(exists=True, mandatory=True, desc="from WeightedGPR")
    null_files = InputMultiObject(File(exists=True), desc="from RestrictedPermutation, for p-values")


class _StratifiedEvaluationOutputSpec(TraitedSpec):
    evaluation_file = File(exists=True, desc="every table, with those by split and the nulls")
    metrics_table = File(exists=True, desc="TSV of the metrics over all splits")
    strata_table = File(exists=True, desc="TSV of the metrics by confound, level and target range")


class StratifiedEvaluation(Step):
    """Score predictions overall, by stratum (Rao Eq. 35-43) and for the population, and test their
    reliance on each confound.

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
