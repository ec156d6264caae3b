"""What was understood of the inputs, as the lines that open a run."""

from nipype_confound.io.inputs import Inputs


def summary_lines(inputs: Inputs) -> list[str]:
    cohort = inputs.cohort
    return [*cohort.warnings, f"{len(cohort):,} subjects; {len(cohort.excluded):,} left out.", *cohort.notes]
