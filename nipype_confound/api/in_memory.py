"""The commands in this process, with no graph and no file but those of the output folder."""

from collections.abc import Sequence
from pathlib import Path

from nipype_confound.analysis import (
    audit_confounds,
    collect_results,
    describe_cohort,
    evaluate,
    fit_strategies,
)
from nipype_confound.data.features import FeatureArray
from nipype_confound.evaluation.outside import outside_predictions
from nipype_confound.execution.resources import limited_threads
from nipype_confound.io.inputs import Inputs
from nipype_confound.io.maps import write_fit_maps
from nipype_confound.io.outside.reading import Outside
from nipype_confound.models.predictions import Predictions
from nipype_confound.options.settings import Settings
from nipype_confound.results import Results
from nipype_confound.store.model import with_storable_model, write_saved_model


def analysed(inputs: Inputs, settings: Settings, out_dir: str | None) -> Results:
    """Do ``run``, ``audit`` or ``power``, on features that are in memory."""
    cohort, features = inputs.cohort, inputs.table and FeatureArray(inputs.table[1], inputs.table[0])
    record = {"command": settings.command, "options": settings.record(), "sources": inputs.sources}
    with limited_threads(1):  # more would only slow products this small
        if features is None or settings.command != "run":
            steps, space = describe_cohort(features, cohort, settings), features.space if features else None
            return _written(collect_results(cohort, steps, space=space, provenance=record), out_dir)
        fits, others = fit_strategies(features, cohort, settings, with_models=bool(out_dir))
        fits = list(map(with_storable_model, fits))
        results = evaluate(
            fits, options=settings.evaluation, seed=settings.seed, others=others, provenance=record
        )
        return _written(results, out_dir, fits)


def evaluated(outside: Outside, settings: Settings, out_dir: str | None) -> Results:
    """Do ``evaluate``."""
    seed, asked = settings.seed, settings.outside
    with limited_threads(1):
        models = outside_predictions(
            outside.predictions,
            outside.cohort,
            outside.plan,
            permutations=asked.permutations,
            correct_offset=asked.correct_offset,
            seed=seed,
        )
        record = {"command": settings.command, **outside.record, "options": settings.record()}
        others = [audit_confounds(outside.cohort, seed=seed)]
        results = evaluate(models, options=settings.evaluation, seed=seed, others=others, provenance=record)
        return _written(results, out_dir)


def _written(results: Results, out_dir: str | None, fits: Sequence[Predictions] = ()) -> Results:
    if out_dir:
        from nipype_confound.report.folder import writing_folder  # it imports matplotlib

        with writing_folder(results, Path(out_dir)) as (group, models):
            results.write(group / "results.nc")
            for fit in fits:
                write_fit_maps(fit, group)
                write_saved_model(fit, models)
    return results
