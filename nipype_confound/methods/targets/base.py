"""What evaluation and the report ask of a target, beyond what fitting does."""

from typing import ClassVar

from nipype_confound.methods.evidence.metrics import Metric
from nipype_confound.methods.evidence.scoring import Scoring, TestSet
from nipype_confound.methods.sample.cohort import Array, Target, Variable


class ScoredTarget(Target):
    headline: ClassVar[Metric]
    """The metric whose population form the verdicts rest on."""
    ranking: ClassVar[Metric]
    """The metric that compares subjects with one another."""
    population_method: ClassVar[str]
    """How the population's scores are reached: by "regression" or by "weighting"."""
    gives_probabilities: ClassVar[bool]

    def scoring(self, test: TestSet) -> Scoring:
        raise NotImplementedError

    def limiting_units(self, units: Array) -> int:
        """The number of independent units that limits the precision of a score of these subjects."""
        raise NotImplementedError

    def regressed(self, design: Array, new_design: Array) -> Array:
        """New subjects' predictions from a plain regression on some columns; with none, the mean."""
        raise NotImplementedError

    def columns(self, values: Array) -> Array:
        """(subjects, k): values of this target in the form of a perfect prediction."""
        return self.coded(values[None])[0].T.astype(float)

    def rare_level(self) -> tuple[str, float] | None:
        """A class so rare that a model will seldom call it, with its share."""
        return None

    def lone_levels(self, confound: Variable) -> list[str]:
        """The confound's levels that the population's scores must leave out."""
        return []

    @property
    def contrast(self) -> tuple[str, ...]:
        """The classes that are told apart, from the positive one where there is one."""
        return ()
