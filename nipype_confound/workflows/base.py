"""The whole analysis as one workflow: to embed after preprocessing, or to run on checked inputs."""

import os
from typing import Unpack

from nipype import Workflow

from nipype_confound.anatomy.atlases import check_annot
from nipype_confound.execution.nodes import apply_resources, boundary, same
from nipype_confound.execution.resources import Budget, embedded_budget
from nipype_confound.io.bids.derivative import check_folder
from nipype_confound.models.strategies import unheeded
from nipype_confound.options.keywords import PowerKeywords, RunKeywords
from nipype_confound.options.settings import Settings, with_options_of
from nipype_confound.workflows.analysis import init_analysis_wf
from nipype_confound.workflows.features import INPUT_FIELDS, OUTPUT_FIELDS, init_features_wf


@with_options_of("run")
def init_confound_wf(
    *,
    out_dir: str | os.PathLike[str] | None = None,
    name: str = "confound_wf",
    **options: Unpack[RunKeywords],
) -> Workflow:
    """The analysis of `run_analysis`, with the same `options`, as a part of your own workflow.

    Inputs
    ------
    participants, images, features, subject_ids, freesurfer, aseg_stats, aparc_stats, matrices, timeseries
        Connect these or give them as options. The outputs of SPM, CAT12, FreeSurfer and ANTs
        interfaces connect as they are.

    Outputs
    -------
    results_file
        What `load_results` reads.
    report
        The HTML report, where there is an `out_dir`. Under upstream ``iterables``, each iteration writes a
        folder of its own there, such as ``fwhm_4``.
    """
    return _init_embedded_wf(Settings.of("run", options), out_dir, name)


@with_options_of("power")
def init_confounding_power_wf(
    *,
    out_dir: str | os.PathLike[str] | None = None,
    name: str = "confounding_power_wf",
    **options: Unpack[PowerKeywords],
) -> Workflow:
    """The analysis of `run_power`, with the inputs and outputs of `init_confound_wf`."""
    return _init_embedded_wf(Settings.of("power", options), out_dir, name)


def init_whole_wf(
    *,
    features_wf: Workflow,
    settings: Settings,
    budget: Budget,
    out_dir: str | None,
    with_power: bool = True,
    name: str,
) -> Workflow:
    """The one graph of every command, standalone or embedded. Only the loading of the inputs differs."""
    analysis_wf = init_analysis_wf(settings=settings, budget=budget, out_dir=out_dir, with_power=with_power)
    outputnode = boundary("outputnode", "results_file", "report")
    workflow = Workflow(name)
    workflow.connect([
        (features_wf, analysis_wf, same(*OUTPUT_FIELDS, out_of="outputnode", into="inputnode")),
        (analysis_wf, outputnode, same("results_file", "report", out_of="outputnode")),
    ])  # fmt: skip
    return workflow


def idle_options(settings: Settings) -> list[str]:
    """A warning for each given option that a strategy ignores."""
    people = settings.participants
    given = [
        *settings.model.changed(),
        *(name for name in ("adjust_on", "preserve") if getattr(people, name)),
    ]
    return list(unheeded(given, settings.comparison.strategies)) if settings.command == "run" else []


def _init_embedded_wf(settings: Settings, out_dir: str | os.PathLike[str] | None, name: str) -> Workflow:
    check_annot(settings.anatomy.annot)
    budget = embedded_budget(settings.resources)
    if out_dir is not None:
        out_dir = os.path.abspath(os.path.expanduser(out_dir))
        check_folder(out_dir, settings.command)
    features_wf = init_features_wf(
        participants=settings.participants,
        features=settings.features,
        masking=settings.masking,
        n_jobs=budget.n_jobs,
        threads=budget.threads,
        warnings=idle_options(settings),
        command=settings.command,
    )
    inputnode = boundary("inputnode", *INPUT_FIELDS)
    inputnode.inputs.trait_set(**features_wf.get_node("inputnode").inputs.get())
    workflow = init_whole_wf(
        features_wf=features_wf,
        settings=settings,
        budget=budget,
        out_dir=out_dir,
        name=name,
    )
    workflow.connect([(inputnode, features_wf, same(*INPUT_FIELDS, into="inputnode"))])
    apply_resources(workflow, settings.resources)
    return workflow
