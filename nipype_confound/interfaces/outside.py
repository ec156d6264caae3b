"""The interfaces that score predictions made elsewhere."""

from pathlib import Path
from typing import Any

import pandas as pd
from nipype.interfaces.base import File, TraitedSpec

from nipype_confound.analysis import audit_confounds, evaluate
from nipype_confound.interfaces.base import Step, option_traits
from nipype_confound.interfaces.study import SplitsInputSpec
from nipype_confound.io.outside.reading import Outside, read_outside
from nipype_confound.io.tables.table import write_tsv
from nipype_confound.methods.evidence.evaluation import score
from nipype_confound.methods.evidence.outside import outside_predictions
from nipype_confound.methods.sample.cohort import Cohort
from nipype_confound.methods.sample.splits import Plan
from nipype_confound.models.predictions import Predictions, stacked
from nipype_confound.options.analysis import EvaluationOptions, SeedOptions
from nipype_confound.options.inputs import ParticipantOptions
from nipype_confound.options.outside import OutsideOptions
from nipype_confound.store import netcdf
from nipype_confound.store.cohort import read_cohort, write_cohort
from nipype_confound.store.plan import read_plan, write_plan

SCORING_OPTIONS = ("permutations", "correct_offset", *EvaluationOptions.declarations(), "seed")
"""Those that are left once the predictions are read."""
_ScoringSpec: Any = option_traits(OutsideOptions, EvaluationOptions, SeedOptions, only=SCORING_OPTIONS)
_GROUPS = (OutsideOptions, ParticipantOptions, EvaluationOptions, SeedOptions)
_TABLES = ("metrics", "strata", "reliance", "findings", "predictions")


def staged(outside: Outside, folder: Path) -> dict[str, str]:
    """What was read, as the input files of `ScorePredictions`."""
    given = netcdf.Stored(tables={"predictions": outside.predictions})
    return {
        "cohort_file": write_cohort(folder / "cohort.nc", outside.cohort),
        "splits_file": write_plan(folder / "splits.nc", outside.plan, outside.cohort),
        "fit_file": netcdf.write(folder / "given.nc", "fit", given),
    }


def record_of(outside: Outside) -> dict[str, Any]:
    """What the provenance says of the inputs."""
    return {"options": {}, "sources": outside.sources, "baseline": outside.baseline}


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


class _EvaluatePredictionsInputSpec(option_traits(*_GROUPS)):  # type: ignore[misc]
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
        outside = read_outside(self._options(OutsideOptions), self._options(ParticipantOptions))
        options = {name: value for group in _GROUPS for name, value in self._options(group).values().items()}
        results = evaluate(
            _models(self, outside.predictions, outside.cohort, outside.plan),
            options=self._options(EvaluationOptions),
            seed=self.inputs.seed,
            others=[audit_confounds(outside.cohort, seed=self.inputs.seed)],
            provenance={"command": "evaluate", **record_of(outside), "options": options},
        )
        results_file = results.write(folder / "results.nc")
        for name in _TABLES:
            write_tsv(results.table(name), folder / f"{name}.tsv")
        return {"results_file": results_file} | {
            f"{name}_table": str(folder / f"{name}.tsv") for name in _TABLES
        }
