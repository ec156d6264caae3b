"""The functions that score predictions made elsewhere, or by a saved model on a new cohort."""

import json
import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Unpack

import pandas as pd

from nipype_confound.api.speaking import say
from nipype_confound.execution.nodes import Failure
from nipype_confound.execution.resources import unsized_budget
from nipype_confound.execution.runner import INPUTS_FOLDER, WORKFLOW_NAME, execute, work_folder
from nipype_confound.interfaces.evaluation import record_of, staged
from nipype_confound.io.bids import derivative
from nipype_confound.io.inputs import Inputs
from nipype_confound.io.outside.reading import Outside, read_outside
from nipype_confound.io.outside.saved import people_like, read_predicted
from nipype_confound.io.summary import summary_lines
from nipype_confound.io.tables.table import write_tsv
from nipype_confound.models.model import Model
from nipype_confound.options.analysis import EvaluationOptions
from nipype_confound.options.keywords import EvaluateKeywords
from nipype_confound.options.settings import Settings
from nipype_confound.options.signatures import with_options_of
from nipype_confound.report.display import Results, load_results
from nipype_confound.workflows.analysis import init_outside_wf

StrPath = str | os.PathLike[str]


@with_options_of("evaluate")
def run_evaluation(*, out_dir: StrPath | None = None, **options: Unpack[EvaluateKeywords]) -> Results:
    """Score ``predictions`` that any model made of a ``target``, given the ``confounds``.

    The `options` are those of ``nipype-confound evaluate``, with underscores. Tables may be paths or
    DataFrames indexed by subject. Each model is a ``strategy`` in the results. Without `out_dir`, no report
    is written and no file is left.
    """
    settings = Settings.of("evaluate", options)
    if out_dir is not None:
        out_dir = os.path.abspath(os.path.expanduser(out_dir))
        derivative.check_folder(out_dir, settings.command)
    outside = read_outside(settings.outside, settings.participants)
    say(summary_lines(Inputs(outside.cohort, account=outside.account)), settings)
    say(map(str, outside.plan.notes), settings)
    return _scored(outside, settings, out_dir)


def check_target(model: Model, settings: Settings) -> None:
    """Refuse, before the new subjects are predicted, a target or confounds that cannot be read."""
    people_like(model, settings.participants)


def score_model(table: pd.DataFrame, model: Model, settings: Settings, sources: Sequence[str]) -> Results:
    """Score the `table` of a saved model's predictions, as those of a fixed model. It is not refitted."""
    people = people_like(model, settings.participants)
    outside = read_predicted(table, model, people)
    threshold = {"threshold": model.threshold} if model.target.has_two_classes else {}
    settings = replace(settings, participants=people, evaluation=EvaluationOptions.pick(threshold))
    return _scored(
        replace(outside, sources=list(dict.fromkeys([*sources, *outside.sources]))), settings, None
    )


def write_scores(results: Results, staging: Path) -> None:
    """Put the scores in the folder of `predict`, whose own ``predictions.tsv`` has everyone."""
    from nipype_confound.report.html import write_report

    derivative.describe(staging, results.provenance)
    results.write(staging / "group" / "results.nc")
    for name in dict.fromkeys([*results.table_names, "excluded"]):
        if name != "predictions":
            write_tsv(results.table(name), staging / "group" / f"{name}.tsv")
    write_report(results, staging)


def _scored(outside: Outside, settings: Settings, out_dir: str | None) -> Results:
    """One node does nearly all the work, so there are no workers unless the user asks for them."""
    resources = replace(settings.resources, plugin=settings.resources.plugin or "Linear")
    workflow = init_outside_wf(
        settings=settings, budget=unsized_budget(resources), out_dir=out_dir, name=WORKFLOW_NAME
    )
    record = record_of(outside) | {"options": settings.evaluation.values() | settings.randomness.values()}
    with work_folder(resources, out_dir) as work_dir:
        try:
            (work_dir / INPUTS_FOLDER).mkdir(exist_ok=True)
            files = staged(outside, work_dir / INPUTS_FOLDER)
        except OSError as error:
            raise Failure.of(error).to_error(work_dir) from error
        workflow.get_node("inputnode").inputs.trait_set(**files, record=json.dumps(record))
        folder = work_dir / WORKFLOW_NAME / "analysis_wf"
        execute(workflow, resources, work_dir, last=folder / ("write" if out_dir else "collect"))
        return load_results(folder / "collect" / "results.nc")
