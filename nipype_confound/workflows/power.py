"""The workflow that ranks candidate confounds."""

from nipype import Workflow

from nipype_confound.execution.nodes import Job, boundary
from nipype_confound.interfaces.power import ConfoundingPower
from nipype_confound.options.power import PowerOptions


def init_power_wf(
    *, power: PowerOptions, seed: int, threads: int = 1, is_optional: bool = False, name: str = "power_wf"
) -> Workflow:
    """Measure the confounding power of each of a cohort's confounds.

    If it `is_optional`, a candidate whose cells are too small gets a note instead of a refusal, and a target
    that is not two classes gets no output.

    Inputs
    ------
    features_file
        The subject x feature array.
    cohort_file
        A cohort with two classes.

    Outputs
    -------
    power_file
        The ranking, and the power by pair of levels, by distance and by training bias.
    """
    inputnode = boundary("inputnode", "features_file", "cohort_file")
    outputnode = boundary("outputnode", "power_file")
    interface = ConfoundingPower(
        **power.values(), seed=seed, skip_small=is_optional, skip_scores=is_optional, num_threads=threads
    )
    measure = Job(interface, "confounding_power", threads=threads, mem_gb=1)

    workflow = Workflow(name=name)
    workflow.connect(
        [
            (inputnode, measure, [("features_file", "features_file"), ("cohort_file", "cohort_file")]),
            (measure, outputnode, [("power_file", "power_file")]),
        ]
    )
    return workflow
