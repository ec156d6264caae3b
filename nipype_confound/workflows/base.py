"""The whole analysis as one workflow: to embed after preprocessing, or to run on checked inputs."""

import os
from collections.abc import Sequence
from typing import Any

from nipype import Workflow

from nipype_confound.execution.budget import unsized_budget
from nipype_confound.execution.nodes import boundary, same
from nipype_confound.execution.runner import WORKFLOW_NAME
from nipype_confound.io.bids.derivative import check_folder
from nipype_confound.options.settings import Settings
from nipype_confound.workflows.analysis import DATA, init_analysis_wf
from nipype_confound.workflows.features import INPUT_FIELDS, init_features_wf, init_images_wf


def init_confound_wf(
    *, out_dir: str | os.PathLike[str] | None = None, name: str = "confound_wf", **options: Any
) -> Workflow:
    """The analysis of `run_analysis`, with the same `options`, as a part of your own workflow.

    Inputs
    ------
    participants, images, features, subject_ids, freesurfer, aseg_stats, aparc_stats
        Connect these or give them as options. The outputs of SPM, CAT12, FreeSurfer and ANTs
        interfaces connect as they are.

    Outputs
    -------
    results_file
        What `load_results` reads.
    report
        The HTML report, where there is an `out_dir`.
    """
    return _init_whole_wf(Settings.of("run", options), out_dir, name)


def init_confounding_power_wf(
    *, out_dir: str | os.PathLike[str] | None = None, name: str = "confounding_power_wf", **options: Any
) -> Workflow:
    """The analysis of `run_power`, with the inputs and outputs of `init_confound_wf`."""
    return _init_whole_wf(Settings.of("power", options), out_dir, name)


def _init_whole_wf(settings: Settings, out_dir: str | os.PathLike[str] | None, name: str) -> Workflow:
    budget = unsized_budget(settings.resources)
    if out_dir is not None:
        out_dir = os.path.abspath(out_dir)
        check_folder(out_dir, settings.command)
    features_wf = init_features_wf(
        participants=settings.participants,
        features=settings.features,
        masking=settings.masking,
        n_jobs=budget.n_jobs,
        threads=budget.threads,
    )
    analysis_wf = init_analysis_wf(
        settings=settings, budget=budget, out_dir=out_dir, with_power=settings.command == "power"
    )
    inputnode = boundary("inputnode", *INPUT_FIELDS)
    inputnode.inputs.trait_set(**features_wf.get_node("inputnode").inputs.get())
    outputnode = boundary("outputnode", "results_file", "report")

    workflow = Workflow(name)
    workflow.connect([
        (inputnode, features_wf, same(*INPUT_FIELDS, into="inputnode")),
        (features_wf, analysis_wf, same(*DATA, out_of="outputnode", into="inputnode")),
        (analysis_wf, outputnode, same("results_file", "report", out_of="outputnode")),
    ])  # fmt: skip
    return workflow


def init_checked_wf(
    *,
    analysis_wf: Workflow,
    settings: Settings,
    images: Sequence[Sequence[str]] | None,
    scans: Sequence[str],
    name: str = WORKFLOW_NAME,
) -> Workflow:
    """Feed an analysis from images that are already matched to subjects, if it has no features yet."""
    workflow = Workflow(name)
    if images is None:
        workflow.add_nodes([analysis_wf])
        return workflow
    budget = unsized_budget(settings.resources)
    images_wf = init_images_wf(masking=settings.masking, n_jobs=budget.n_jobs, threads=budget.threads)
    images_wf.get_node("inputnode").inputs.trait_set(images=list(images), subject_ids=list(scans))
    workflow.connect([(images_wf, analysis_wf, same("features_file", out_of="outputnode", into="inputnode"))])
    return workflow
