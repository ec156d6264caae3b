"""The whole analysis as one workflow: to embed after preprocessing, or to run on checked inputs."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

from nipype import Workflow

from nipype_confound.anatomy.atlases import check_annot
from nipype_confound.execution.nodes import Job, apply_resources, boundary, same
from nipype_confound.execution.resources import Budget, embedded_budget
from nipype_confound.interfaces.design import CheckOptions
from nipype_confound.io.bids.derivative import check_folder
from nipype_confound.models.checks import check_strategy_options
from nipype_confound.options.base import Need
from nipype_confound.options.settings import Settings, StrPath, keywords, with_options_of
from nipype_confound.workflows.analysis import init_analysis_wf
from nipype_confound.workflows.features import INPUT_FIELDS, OUTPUT_FIELDS, init_features_wf

_UNMET = (Need.OWN_RUN, Need.QUEUE)
"""The user runs an embedded workflow, in a folder and with a plugin of their own."""


@with_options_of("run", unmet=_UNMET)
def init_confound_wf(
    *,
    participants: Any = (),
    target: str | None = None,
    confounds: str | Sequence[str] = (),
    features: Any = (),
    images: Any = (),
    out_dir: StrPath | None = None,
    name: str = "confound_wf",
    **options: Any,
) -> Workflow:
    """Build the analysis of `run_analysis` as a part of your own workflow.

    Parameters
    ----------
    participants, features, images : path-like, or a sequence of them, optional
        As for `run_analysis`, but only files. They may be connected instead.
    target, confounds : as for `run_analysis`
    out_dir : path-like, optional
        The folder for the report, tables and models. Under upstream ``iterables``, each iteration writes a
        folder of its own there, such as ``fwhm_4``.
    name : str, default: 'confound_wf'

    Returns
    -------
    nipype.Workflow
        Its ``inputnode`` has ``participants``, ``images``, ``features``, ``subject_ids``, ``freesurfer``,
        ``aseg_stats``, ``aparc_stats``, ``matrices`` and ``timeseries``, to which the outputs of SPM, CAT12,
        FreeSurfer and ANTs interfaces connect as they are. Its ``outputnode`` has ``results_file``, which
        `load_results` reads, and ``report``, where there is an `out_dir`.

    Examples
    --------
    >>> analysis = init_confound_wf(participants="participants.tsv", target="age", confounds="site")
    >>> analysis.inputs.inputnode.images = ["mwp1sub-01.nii", "mwp1sub-02.nii"]
    >>> analysis.get_node("outputnode").outputs.copyable_trait_names()
    ['results_file', 'report']
    """
    return _init_embedded_wf("run", keywords(locals(), "out_dir", "name"), out_dir, name)


@with_options_of("power", unmet=_UNMET)
def init_confounding_power_wf(
    *,
    participants: Any = (),
    target: str | None = None,
    confounds: str | Sequence[str] = (),
    features: Any = (),
    images: Any = (),
    out_dir: StrPath | None = None,
    name: str = "confounding_power_wf",
    **options: Any,
) -> Workflow:
    """Build the analysis of `run_power` as a part of your own workflow.

    Parameters
    ----------
    participants, features, images, out_dir : as for `init_confound_wf`
    target, confounds : as for `run_power`
    name : str, default: 'confounding_power_wf'

    Returns
    -------
    nipype.Workflow
        With the ``inputnode`` and ``outputnode`` of `init_confound_wf`.

    Examples
    --------
    >>> init_confounding_power_wf(participants="participants.tsv", target="dx", confounds="site").name
    'confounding_power_wf'
    """
    return _init_embedded_wf("power", keywords(locals(), "out_dir", "name"), out_dir, name)


def init_whole_wf(
    *,
    features_wf: Workflow,
    settings: Settings,
    budget: Budget,
    out_dir: str | None,
    with_power: bool = True,
    name: str,
) -> Workflow:
    """Join the loading of the inputs to their analysis. Standalone and embedded runs share this graph.

    Parameters
    ----------
    features_wf : nipype.Workflow
        From `init_features_wf` or `init_loaded_wf`.
    settings, budget, out_dir, with_power : as for `init_analysis_wf`
    name : str

    Returns
    -------
    nipype.Workflow
        Its ``outputnode`` has ``results_file`` and ``report``.
    """
    analysis_wf = init_analysis_wf(settings=settings, budget=budget, out_dir=out_dir, with_power=with_power)
    outputnode = boundary("outputnode", "results_file", "report")
    workflow = Workflow(name)
    workflow.connect([
        (features_wf, analysis_wf, same(*OUTPUT_FIELDS, out_of="outputnode", into="inputnode")),
        (analysis_wf, outputnode, same("results_file", "report", out_of="outputnode")),
    ])  # fmt: skip
    return workflow


def _init_embedded_wf(
    command: str, options: Mapping[str, Any], out_dir: StrPath | None, name: str
) -> Workflow:
    # The user's own plugin may be Slurm's.
    settings = Settings.of(command, options, dict.fromkeys(_UNMET, False) | {Need.SLURM: True})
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
        warnings=check_strategy_options(settings),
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
    if command == "run" and (
        given := settings.given_model.given() | settings.evaluation.given() | settings.power.given()
    ):
        checking = Job(CheckOptions(**given), "check_options", mem_gb=0.3)
        checking.run_without_submitting = True
        workflow.connect([(features_wf, checking, same("cohort_file", out_of="outputnode"))])
    apply_resources(workflow, settings.resources)
    return workflow
