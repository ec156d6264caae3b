"""Workflows from images and tables to the cohort and features files that an analysis starts from."""

import filecmp
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from nipype import Node, Workflow

from nipype_confound.errors import InputError
from nipype_confound.execution.nodes import Job, boundary, fan_out, same
from nipype_confound.execution.runner import INPUTS_FOLDER
from nipype_confound.interfaces.images import AssembleFeatures, SampleImages
from nipype_confound.interfaces.inputs import LoadInputs, ScreenScans, loaded
from nipype_confound.io.inputs import Inputs
from nipype_confound.options.table import FeatureOptions, MaskOptions, ParticipantOptions

INPUT_FIELDS = (
    "participants",
    "images",
    "features",
    "subject_ids",
    "freesurfer",
    "aseg_stats",
    "aparc_stats",
    "matrices",
    "timeseries",
)
OUTPUT_FIELDS = ("cohort_file", "features_file", "record")
_LOADED = ("images", "subject_ids", "features_file", "ready_name", "blocks")


def init_images_wf(
    *, masking: MaskOptions, n_jobs: int = 1, threads: int = 1, name: str = "images_wf"
) -> Workflow:
    """Extract features from images that have been checked.

    Parameters
    ----------
    masking : MaskOptions
    n_jobs : int, default: 1
        Into how many nodes the reading of images is divided. The values do not depend on it.
    threads : int, default: 1
        Of each such node.
    name : str, default: 'images_wf'

    Returns
    -------
    nipype.Workflow

    Inputs
    ------
    images
        A list of files for each subject: one volume, or surface maps with the left one first.
    subject_ids
        The subjects' labels, in the same order.
    features_file, ready_name
        Optional: features that need no extraction, and the name of their block beside the images.
    blocks
        Optional: ``NAME=PATTERN`` for each block to make of named features.

    Outputs
    -------
    features_file
        The subject x feature array.
    extracted_file
        The same of the images alone.
    """
    inputnode = boundary("inputnode", *_LOADED)
    outputnode = boundary("outputnode", "features_file", "extracted_file")
    # The threshold is applied when the shares are joined, so changing it reads no image again.
    sampling = {key: value for key, value in masking.values().items() if key != "mask_threshold"}

    def make_sampler(part: int) -> Job:
        interface = SampleImages(**sampling, part=part, n_parts=n_jobs, num_threads=threads)
        return Job(interface, f"sample_{part}", threads=threads, mem_gb=0.5 + 0.1 * threads)

    samplers, shares, connections = fan_out(make_sampler, n_jobs, "share", "shares")
    assemble = Job(AssembleFeatures(**masking.values()), "assemble", mem_gb=0.8)

    workflow = Workflow(name)
    workflow.connect([
        *[(inputnode, sampler, [("images", "images")]) for sampler in samplers],
        *connections,
        (inputnode, assemble, [("images", "images"), ("subject_ids", "subject_ids")]),
        (inputnode, assemble, [("features_file", "ready_file"), *same("ready_name", "blocks")]),
        (shares, assemble, [("out", "shares")]),
        (assemble, outputnode, same("features_file", "extracted_file")),
    ])  # fmt: skip
    return workflow


def init_features_wf(
    *,
    participants: ParticipantOptions,
    features: FeatureOptions,
    masking: MaskOptions,
    n_jobs: int = 1,
    threads: int = 1,
    warnings: Sequence[str] = (),
    command: str = "run",
    name: str = "features_wf",
) -> Workflow:
    """Match participants to the outputs of preprocessing, and extract their features.

    Each input may be connected, or given in the options. Each kind of source becomes a block.

    Parameters
    ----------
    participants : ParticipantOptions
    features : FeatureOptions
        Any tables in these two must be files.
    masking, n_jobs, threads : as for `init_images_wf`
    warnings : sequence of str, optional
        About the other options, to be recorded with the cohort's own.
    command : {'run', 'power'}, default: 'run'
    name : str, default: 'features_wf'

    Returns
    -------
    nipype.Workflow

    Inputs
    ------
    participants
        The table of subjects, or several to be joined by ID.
    images
        Volumes, surface maps or stacks in a list of any nesting: the outputs of NewSegment,
        DARTELNorm2MNI, Smooth, CAT12Segment, Atropos or MRISPreproc. Of several tissue classes, grey
        matter is used unless ``features.tissue`` says otherwise.
    subject_ids
        The subjects in the order of the images, where their paths do not name them.
    features
        Tables of region measures.
    freesurfer, aseg_stats, aparc_stats
        ReconAll's ``subjects_dir``, or its stats files.
    matrices, timeseries
        Each subject's connectivity matrix, or the time series of its regions.

    Outputs
    -------
    cohort_file
        The subjects, their target and their confounds.
    features_file
        The subject x feature array.
    record
        Where they came from.
    """
    options = participants.values() | features.values() | masking.values()
    given = {key: value for key, value in options.items() if not _is_empty(value)}
    _refuse_data_in_memory(participants, features)
    inputnode = boundary("inputnode", *INPUT_FIELDS)
    inputnode.inputs.trait_set(**{key: given.pop(key) for key in INPUT_FIELDS if key in given})
    load = Job(LoadInputs(**given, warnings=list(warnings), command=command), "load", mem_gb=1.5)
    workflow = _extracting(Workflow(name), load, participants, masking, n_jobs, threads)
    workflow.connect([(inputnode, load, same(*INPUT_FIELDS))])
    return workflow


def init_loaded_wf(
    *,
    loaded: Mapping[str, Any],
    participants: ParticipantOptions,
    masking: MaskOptions,
    n_jobs: int = 1,
    threads: int = 1,
    name: str = "features_wf",
) -> Workflow:
    """Extract the features of inputs that have been read and matched already.

    Parameters
    ----------
    loaded : mapping
        From `stage_inputs`.
    participants, masking, n_jobs, threads, name : as for `init_features_wf`

    Returns
    -------
    nipype.Workflow
        With no inputs, and the outputs of `init_features_wf`.
    """
    load = boundary("load", *_LOADED, "cohort_file", "record")
    load.inputs.trait_set(**loaded)
    workflow = Workflow(name)
    if loaded["images"]:
        return _extracting(workflow, load, participants, masking, n_jobs, threads)
    workflow.connect([(load, boundary("outputnode", *OUTPUT_FIELDS), same(*OUTPUT_FIELDS))])
    return workflow


def _extracting(
    workflow: Workflow,
    load: Node,
    participants: ParticipantOptions,
    masking: MaskOptions,
    n_jobs: int,
    threads: int,
) -> Workflow:
    outputnode = boundary("outputnode", *OUTPUT_FIELDS)
    images_wf = init_images_wf(masking=masking, n_jobs=n_jobs, threads=threads)
    rules = {name: value for name, value in participants.values().items() if name in ("outliers", "groups")}
    screen = Job(ScreenScans(**rules), "screen", mem_gb=0.8)
    workflow.connect([
        (load, images_wf, same(*_LOADED, into="inputnode")),
        (load, screen, same("cohort_file", "images")),
        (images_wf, screen, [("outputnode.extracted_file", "features_file")]),
        (load, outputnode, same("record")),
        (screen, outputnode, same("cohort_file")),
        (images_wf, outputnode, same("features_file", out_of="outputnode")),
    ])  # fmt: skip
    return workflow


def _is_empty(value: Any) -> bool:
    return isinstance(value, list) and not value


def _refuse_data_in_memory(participants: ParticipantOptions, features: FeatureOptions) -> None:
    tables = (
        *participants.participants,
        participants.population,
        *features.features,
        *features.matrices,
        *features.timeseries,
        *features.regions,
    )
    if not all(table is None or isinstance(table, str) for table in tables):
        raise InputError(
            "A workflow's nodes exchange files. Save the table and give its path, or use run_analysis."
        )


def stage_inputs(inputs: Inputs, work_dir: Path) -> dict[str, Any]:
    """Write what was read into the work folder, and return the outputs that `LoadInputs` would give.

    A file whose content is unchanged is left alone, so that the nodes which read it stay cached.
    """
    folder = work_dir / INPUTS_FOLDER
    folder.mkdir(exist_ok=True)

    def save(name: str, write: Callable[[Path], str]) -> str:
        write(fresh := folder / "fresh")
        filecmp.clear_cache()
        if (folder / name).exists() and filecmp.cmp(fresh, folder / name, shallow=False):
            fresh.unlink()
        else:
            fresh.replace(folder / name)
        return str(folder / name)

    return loaded(inputs, save, named={})
