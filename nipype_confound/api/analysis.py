"""The functions that analyse a cohort or its predictions: check the inputs, then run the workflow."""

import json
import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Unpack

import pandas as pd

from nipype_confound.anatomy.atlases import check_annot
from nipype_confound.api.speaking import say
from nipype_confound.data.splits import check_confounds
from nipype_confound.evaluation.power.cells import check_power
from nipype_confound.execution.nodes import Failure
from nipype_confound.execution.resources import (
    Needs,
    Workload,
    check_disk,
    estimate_needs,
    serial_if_small,
    sized_budget,
    unsized_budget,
)
from nipype_confound.execution.runner import INPUTS_FOLDER, WORKFLOW_NAME, execute, work_folder
from nipype_confound.interfaces.evaluation import record_of, staged
from nipype_confound.interfaces.inputs import checked_inputs
from nipype_confound.io.bids import derivative
from nipype_confound.io.inputs import Inputs, summary_lines
from nipype_confound.io.outside.reading import Outside, people_like, read_outside, read_predicted
from nipype_confound.io.tables.table import write_tsv
from nipype_confound.models.checks import checked_plan
from nipype_confound.models.model import Model
from nipype_confound.options.keywords import AuditKeywords, EvaluateKeywords, PowerKeywords, RunKeywords
from nipype_confound.options.settings import Settings, with_options_of
from nipype_confound.options.table import EvaluationOptions
from nipype_confound.results import Results, load_results
from nipype_confound.workflows.analysis import init_outside_wf
from nipype_confound.workflows.base import idle_options, init_whole_wf
from nipype_confound.workflows.features import init_loaded_wf, stage_inputs

StrPath = str | os.PathLike[str]


@with_options_of("run")
def run_analysis(*, out_dir: StrPath | None = None, **options: Unpack[RunKeywords]) -> Results:
    """Compare strategies for predicting a target from confounded features.

    The `options` are those of ``nipype-confound run``, with underscores: ``participants``, ``target``,
    ``confounds``, ``features`` or ``images``, ``design``, ``strategies``, ``permutations``, ``seed``
    and so on. Tables may be paths, DataFrames indexed by subject, or xarray objects.

    A scikit-learn `estimator` stands in for the Gaussian process. Without `out_dir`, no report is
    written and no file is left.
    """
    return _run(Settings.of("run", options), out_dir)


@with_options_of("audit")
def run_audit(*, out_dir: StrPath | None = None, **options: Unpack[AuditKeywords]) -> Results:
    """Find which of the ``confounds`` really are confounds, with no model. See `Results.audit`."""
    return _run(Settings.of("audit", options), out_dir)


@with_options_of("power")
def run_power(*, out_dir: StrPath | None = None, **options: Unpack[PowerKeywords]) -> Results:
    """Rank the ``confounds`` of a two-class target by Ferrari's confounding power."""
    return _run(Settings.of("power", options), out_dir)


def _run(settings: Settings, out_dir: StrPath | None) -> Results:
    if out_dir is not None:
        out_dir = os.path.abspath(os.path.expanduser(out_dir))
        derivative.check_folder(out_dir, settings.command)
    check_annot(settings.anatomy.annot)
    inputs = checked_inputs(
        settings.participants,
        settings.features,
        settings.masking,
        idle_options(settings),
        settings.command,
    )
    work = _checked_work(settings, inputs)
    needs = estimate_needs(work) if work else None
    if work and settings.own_model.loaded is None:
        settings = replace(settings, resources=serial_if_small(work))
    budget = sized_budget(settings.resources, needs) if needs else unsized_budget(settings.resources)

    with work_folder(settings.resources, out_dir) as work_dir:
        if needs:
            check_disk(needs, work_dir)
        say([*summary_lines(inputs), *_space_lines(needs)], settings)
        try:
            loaded = stage_inputs(inputs, work_dir)
        except OSError as error:
            raise Failure.of(error).to_error(work_dir) from error
        inputs = replace(inputs, table=None)  # or every worker would carry a copy
        reading = unsized_budget(settings.resources)
        features_wf = init_loaded_wf(
            loaded=loaded,
            participants=settings.participants,
            masking=settings.masking,
            n_jobs=reading.n_jobs,
            threads=reading.threads,
        )
        workflow = init_whole_wf(
            features_wf=features_wf,
            settings=settings,
            budget=budget,
            out_dir=out_dir,
            with_power=inputs.cohort.target.has_two_classes,
            name=WORKFLOW_NAME,
        )
        folder = work_dir / WORKFLOW_NAME / "analysis_wf"
        execute(workflow, settings.resources, work_dir, last=folder / ("write" if out_dir else "collect"))
        results = load_results(folder / "collect" / "results.nc")
    said = {*inputs.cohort.warnings, *inputs.cohort.notes}
    say(
        (line for line in (*results.cohort.warnings, *results.provenance["notes"]) if line not in said),
        settings,
    )
    return results


def _checked_work(settings: Settings, inputs: Inputs) -> Workload | None:
    """Make every refusal that the nodes would make, before any of them runs."""
    cohort = inputs.cohort
    check_confounds(cohort)
    if settings.command == "power":
        check_power(cohort, settings.power)
    if settings.command != "run":
        return None
    plan = checked_plan(cohort, settings)
    is_double = inputs.images is None and inputs.table is not None and inputs.table[1].itemsize == 8
    sizes = inputs.n_features, inputs.n_blocks, 8 if is_double else 4
    return Workload(settings, plan, *sizes, inputs.images is not None)


def _space_lines(needs: Needs | None) -> list[str]:
    if not needs or needs.disk_gb <= 1:
        return []
    return [
        f"This needs about {needs.peak_gb:.1f} GiB of memory a process and {needs.disk_gb:.1f} GiB of disk."
    ]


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
