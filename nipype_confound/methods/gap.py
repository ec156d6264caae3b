"""The brain-age gap: predicted less true age, and the same with the age bias taken off.

A model that knows little guesses near the mean, so it makes the young too old and the old too young.
"""

from dataclasses import dataclass

from nipype_confound.methods.sample.cohort import Array


@dataclass(frozen=True)
class GapLine:
    """The gap that is expected at each age: ``intercept + slope * age``."""

    intercept: float
    slope: float

    @classmethod
    def fit(cls, observed: Array, held_out: Array) -> "GapLine":
        """From a training set. A model's fit to its own subjects is too good, and would hide the bias.

        >>> import numpy as np
        >>> GapLine.fit(np.array([20.0, 60.0]), held_out=np.array([30.0, 50.0]))
        GapLine(intercept=20.0, slope=-0.5)
        """
        gaps, centred = held_out - observed, observed - observed.mean()
        slope = centred @ gaps / (centred @ centred)
        return cls(float(gaps.mean() - slope * observed.mean()), float(slope))

    def columns(self, predicted: Array, observed: Array) -> dict[str, Array]:
        gap = predicted - observed
        return {"gap": gap, "corrected_gap": gap - (self.intercept + self.slope * observed)}
