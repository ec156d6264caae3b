"""The interfaces that score predictions made elsewhere."""

import json
from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from nipype.interfaces.base import File, TraitedSpec

from nipype_confound.interfaces.base import Step, labelled, option_traits
from nipype_confound.interfaces.collect import CollectResults
from nipype_confound.interfaces.evaluation import AuditConfounds
from nipype_confound.interfaces.study import SplitsInputSpec
from nipype_confound.io.outside.reading import Outside, read_outside
from nipype_confound.io.tables.table import write_tsv
from nipype_confound.methods.evidence.outside import EXTERNAL, evaluate_outside, with_calibration
from nipype_confound.methods.evidence.scorer import Scorer
from nipype_confound.methods.remedies.crossfit import cross_fitted
from nipype_confound.methods.sample.cohort import Array, Cohort
from nipype_confound.methods.sample.shuffles import draw_shuffles
from nipype_confound.options.analysis import EvaluationOptions, SeedOptions
from nipype_confound.options.inputs import ParticipantOptions
from nipype_confound.options.outside import CORRECTED, OutsideOptions
from nipype_confound.report.cautions import frozen_shuffles
from nipype_confound.results import ResultData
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
    fit_file = File(exists=True, desc="the predictions, with any corrected ones")
    evaluation_file = File(exists=True, desc="every model's tables")


class ScorePredictions(Step):
    """Score and test each model's predictions, and their offset correction if that is asked for."""

    input_spec = _ScorePredictionsInputSpec
    output_spec = _ScorePredictionsOutputSpec

    def _outputs_in(self, folder: Path) -> dict[str, Any]:
        cohort, seed = with_calibration(read_cohort(self.inputs.cohort_file)), self.inputs.seed
        plan, options = read_plan(self.inputs.splits_file, cohort), self._options(EvaluationOptions)
        given = netcdf.read(self.inputs.fit_file, "fit").tables["predictions"]
        parts = defaultdict(list)
        warnings: list[str] = []
        for condition in plan.conditions:
            scorer = Scorer(cohort, plan, condition, options)
            shuffles = draw_shuffles(cohort, plan, condition, max(self.inputs.permutations - 1, 0), seed)
            warnings += frozen_shuffles(condition, shuffles, cohort, plan) if len(shuffles) else ()
            for name, rows in self._models(given[given["condition"] == condition], scorer):
                predicted = cohort.target.predictions_in(rows)
                evaluation = evaluate_outside(scorer, predicted, seed, shuffles, plan.design == EXTERNAL)
                parts["predictions"].append(rows)
                for kind, table in vars(evaluation).items():
                    parts[kind].append(labelled(table, condition=condition, strategy=name))
        tables = {name: pd.concat(pieces) for name, pieces in parts.items()}
        fit = netcdf.Stored(tables={"predictions": tables.pop("predictions")})
        meta = {"seed": seed, "options": options.values(), "has_reference": False, "warnings": warnings}
        return {
            "fit_file": netcdf.write(folder / "fit.nc", "fit", fit),
            "evaluation_file": netcdf.write(
                folder / "evaluation.nc", "evaluation", netcdf.Stored(tables=tables, meta=meta)
            ),
        }

    def _models(self, given: pd.DataFrame, scorer: Scorer) -> list[tuple[str, pd.DataFrame]]:
        models, cohort = [], scorer.cohort
        for name, rows in given.groupby("strategy", sort=False):
            models.append((str(name), rows))
            if self.inputs.correct_offset:
                corrected = cross_fitted(scorer, cohort.target.predictions_in(rows), self.inputs.seed)
                models.append((f"{name}{CORRECTED}", _in_place_of(rows, corrected, cohort)))
        return models


def _in_place_of(rows: pd.DataFrame, corrected: Array, cohort: Cohort) -> pd.DataFrame:
    """A person's interval was the model's own, and says nothing of the corrected prediction."""
    columns = cohort.target.table_columns(corrected, np.full(len(rows), np.nan))
    rows = rows.drop(columns=["predicted_low", "predicted_high"], errors="ignore")
    return rows.assign(strategy=rows["strategy"] + CORRECTED, **columns)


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
        provenance = {"command": "evaluate", **record_of(outside), "options": options}
        files = staged(outside, folder)

        def run(step: type[Step], **inputs: Any) -> Any:
            return step(num_threads=self.inputs.num_threads, **inputs).run(cwd=folder).outputs

        scored = run(ScorePredictions, **files, **{name: options[name] for name in SCORING_OPTIONS})
        results_file = run(
            CollectResults,
            provenance=json.dumps(provenance),
            cohort_file=files["cohort_file"],
            splits_file=files["splits_file"],
            audit_file=run(
                AuditConfounds, cohort_file=files["cohort_file"], seed=self.inputs.seed
            ).audit_file,
            fit_files=scored.fit_file,
            evaluation_files=scored.evaluation_file,
        ).results_file
        results = ResultData.read(results_file)
        for name in _TABLES:
            write_tsv(results.table(name), folder / f"{name}.tsv")
        return {"results_file": results_file} | {
            f"{name}_table": str(folder / f"{name}.tsv") for name in _TABLES
        }
