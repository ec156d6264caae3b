"""What two classes and several have in common."""

import numpy as np
from scipy.special import expit

from nipype_confound.methods.evidence import metrics
from nipype_confound.methods.numerics.regression import logistic_regression
from nipype_confound.methods.sample.cohort import Array, Variable
from nipype_confound.methods.targets.base import ScoredTarget


class Classes(ScoredTarget):
    headline = ranking = metrics.AUC
    population_method = "weighting"
    gives_probabilities = True

    def limiting_units(self, units: Array) -> int:
        present = np.unique(self.values)
        return min((len(np.unique(units[self.values == value])) for value in present), default=0)

    def rare_level(self) -> tuple[str, float] | None:
        shares = np.bincount(self.codes, minlength=len(self.levels)) / len(self.codes)
        is_rare = shares.min() < 0.5 / len(self.levels)
        return (self.levels[shares.argmin()], float(shares.min())) if is_rare else None

    def lone_levels(self, confound: Variable) -> list[str]:
        counts = (len(np.unique(self.values[confound.codes == code])) for code in range(len(confound.levels)))
        return [
            level
            for level, count in zip(confound.levels, counts, strict=True)
            if 0 < count < len(self.levels)
        ]

    def _against_the_rest(self, design: Array, new_design: Array) -> Array:
        """(new subjects, k): a logistic regression for each of the `columns`."""
        members = self.columns(self.values)
        if not design.size:
            return np.tile(members.mean(axis=0), (len(new_design), 1))
        ours, theirs = (np.column_stack([np.full(len(part), 100.0), part]) for part in (design, new_design))
        # The ridge tames small levels, and the long first column keeps it off the intercept.
        return expit(theirs @ logistic_regression(ours[None], members.T, ridge=1.0).T)
