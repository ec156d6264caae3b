"""The kinds of target. Each is a `Target` that knows how it is weighted, predicted and scored."""

from nipype_confound.methods.sample.cohort import Target, Variable
from nipype_confound.methods.targets.classes import TwoClasses
from nipype_confound.methods.targets.score import Score

__all__ = ["Score", "TwoClasses", "as_target"]


def as_target(variable: Variable) -> Target:
    """The one place that asks which kind a variable is."""
    kind = TwoClasses if variable.levels else Score
    return kind(variable.name, variable.values, variable.levels)
