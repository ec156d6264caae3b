"""The kinds of target. Each is a `Target` that knows how it is weighted, predicted and scored."""

from nipype_confound.methods.sample.cohort import Cohort, Variable
from nipype_confound.methods.targets.base import ScoredTarget
from nipype_confound.methods.targets.classes import TwoClasses
from nipype_confound.methods.targets.score import Score
from nipype_confound.methods.targets.several import SeveralClasses

__all__ = ["Score", "ScoredTarget", "SeveralClasses", "TwoClasses", "as_target", "kind_of"]


def as_target(variable: Variable) -> ScoredTarget:
    """The one place that asks which kind a variable is."""
    kind = SeveralClasses if len(variable.levels) > 2 else TwoClasses if variable.levels else Score
    return kind(variable.name, variable.values, variable.levels)


def kind_of(cohort: Cohort) -> ScoredTarget:
    """The cohort's target, with the members that `Cohort` lies too low in the layers to name."""
    assert isinstance(cohort.target, ScoredTarget)
    return cohort.target
