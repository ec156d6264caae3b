"""The commands as Nipype graphs: resumable, in workers or on a cluster, with the features on disk."""

import json
from dataclasses import replace
from pathlib import Path

from nipype import Workflow

from nipype_confound.api import say
from nipype_confound.execution.nodes import Failure
from nipype_confound.execution.resources import Budget, Needs, check_disk, unsized_budget
from nipype_confound.execution.runner import INPUTS_FOLDER, WORKFLOW_NAME, execute, work_folder
from nipype_confound.interfaces.evaluation import staged
from nipype_confound.io.inputs import Inputs
from nipype_confound.io.outside.reading import Outside
from nipype_confound.options.settings import Settings
from nipype_confound.options.table import ResourceOptions
from nipype_confound.results import Results, load_results
from nipype_confound.workflows.analysis import init_outside_wf
from nipype_confound.workflows.base import init_whole_wf
from nipype_confound.workflows.features import init_loaded_wf, stage_inputs


def analysed(
    inputs: Inputs, settings: Settings, out_dir: str | None, budget: Budget, needs: Needs | None
) -> Results:
    """Do ``run``, ``audit`` or ``power``. The inputs' table is let go once it is on disk."""
    with work_folder(settings.resources, out_dir) as work_dir:
        if needs:
            check_disk(needs, work_dir)
        if needs and needs.disk_gb > 1:
            memory, disk = f"{needs.peak_gb:.1f} GiB of memory a process", f"{needs.disk_gb:.1f} GiB of disk"
            say([f"This needs about {memory} and {disk}."], settings)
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
        return _results_of(workflow, settings.resources, work_dir, out_dir)


def evaluated(outside: Outside, settings: Settings, out_dir: str | None) -> Results:
    """Do ``evaluate``. One node does nearly all the work, so workers must be asked for."""
    resources = replace(settings.resources, plugin=settings.resources.plugin or "Linear")
    workflow = init_outside_wf(
        settings=settings, budget=unsized_budget(resources), out_dir=out_dir, name=WORKFLOW_NAME
    )
    with work_folder(resources, out_dir) as work_dir:
        try:
            (work_dir / INPUTS_FOLDER).mkdir(exist_ok=True)
            files = staged(outside, work_dir / INPUTS_FOLDER)
        except OSError as error:
            raise Failure.of(error).to_error(work_dir) from error
        workflow.get_node("inputnode").inputs.trait_set(**files, record=json.dumps(outside.record))
        return _results_of(workflow, resources, work_dir, out_dir)


def _results_of(
    workflow: Workflow, resources: ResourceOptions, work_dir: Path, out_dir: str | None
) -> Results:
    folder = work_dir / WORKFLOW_NAME / "analysis_wf"
    execute(workflow, resources, work_dir, last=folder / ("write" if out_dir else "collect"))
    return load_results(folder / "collect" / "results.nc")
