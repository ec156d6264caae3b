"""How long a run will take, from counts of its arithmetic. Good to a factor of two or three."""

from dataclasses import dataclass
from functools import cached_property

from nipype_confound.methods.models.candidates import made_for, most_rank
from nipype_confound.methods.models.reweighted import is_stand_in
from nipype_confound.methods.sample.cohort import Cohort
from nipype_confound.methods.sample.splits import Plan
from nipype_confound.options.settings import Settings
from nipype_confound.options.strategies import STRATEGIES, Strategy, transforms_of

WORTH_SAYING = 120
"""Seconds."""
_LARGE, _SMALL = 6e10, 1.5e10
"""Operations a second, in large products and in decompositions and small matrices."""
_READING = 5e-8
"""Seconds for a voxel of a compressed image."""


@dataclass(frozen=True, eq=False)
class Work:
    """The sizes of a run. Times are in seconds on one core."""

    settings: Settings
    cohort: Cohort
    plan: Plan
    n_features: int
    n_blocks: int = 1
    value_bytes: int = 8
    reads_images: bool = False
    estimator_seconds: float | None = None
    """For one labelling of the whole run, where the user's estimator replaces the GP."""

    def notice(self, n_cores: int) -> list[str]:
        """A sentence, if the run is long."""
        cause, _ = max(self.seconds.items(), key=lambda item: item[1])
        total = sum(self.seconds.values()) / n_cores
        if total < WORTH_SAYING:
            return []
        cores = "one core" if n_cores == 1 else f"{n_cores} cores"
        advice = " Fewer --permutations or --strategies will shorten it." * ("permutation" in cause)
        return [f"This will take roughly {_spoken(total)} on {cores}. The largest part is {cause}.{advice}"]

    @cached_property
    def seconds(self) -> dict[str, float]:
        """By what they are spent on."""
        comparison, n_splits = self.settings.comparison, len(self.plan.splits)
        strategies = [STRATEGIES[name] for name in comparison.strategies]
        n_tested, n_scored = sum(len(split.test) for split in self.plan.splits), comparison.n_shuffles + 400
        scoring = n_tested * (4e-7 + 2 * self._n_columns**2 / _LARGE) + 10 * self._n_columns**3 / _SMALL
        parts = {
            "reading the images": self.reads_images * len(self.cohort) * self.n_features * _READING,
            "scoring the predictions": len(strategies) * n_scored * scoring,
        }
        if self.estimator_seconds is not None:
            refits = self.estimator_seconds * (comparison.n_shuffles + 1)
            return parts | {"refitting your estimator for each permutation": refits}
        n_fits = n_splits * (comparison.n_shuffles + 1) * (len(self.cohort.target.output_levels) or 1)
        n_true = (n_splits + 1) * sum(strategy.weights is not None for strategy in strategies)
        levels = f"fitting a confound of {self._n_levels} levels again for each permutation"
        return parts | {
            "building the kernels": (n_splits + 1) * len(transforms_of(comparison.strategies)) * self._kernel,
            "the weighted fits": n_true * self._decomposition,
            levels: n_fits * sum(map(self._level_search, strategies)),
            **{f"the permutations of {each.name}": n_fits * self._fit(each) for each in strategies},
        }

    @cached_property
    def _n_train(self) -> int:
        return max(len(split.train) for split in self.plan.splits)

    @property
    def _rank(self) -> int:
        return most_rank(self._n_train, self.n_features, self.settings.model.kernel)

    @property
    def _n_levels(self) -> int:
        return max(len(confound.levels) for confound in self.cohort.confounds)

    @property
    def _n_columns(self) -> int:
        return sum(len(confound.levels) or 1 for confound in self.cohort.confounds)

    @property
    def _decomposition(self) -> float:
        return 4 * self._n_train * self._rank**2 / _LARGE + 3 * self._rank**3 / _SMALL

    @property
    def _kernel(self) -> float:
        """Images are multiplied in single precision, at twice the speed."""
        n_values, side = len(self.cohort) * self.n_features, min(self._n_train, self.n_features)
        n_candidates = len(made_for(self.n_blocks, self.settings.model.kernel))
        products = n_values * (side / _LARGE / (8 / self.value_bytes) + 1e-8)
        return products + n_candidates * 3 * self._rank**3 / _SMALL

    def _fit(self, strategy: Strategy) -> float:
        """One labelling of one split."""
        n_train, rank = self._n_train, self._rank * strategy.uses_features
        seconds = 5e-5 + n_train * (5e-8 + 10 * rank / _LARGE) + 3e-7 * rank
        if strategy.corrects_offset or self.cohort.target.is_categorical:  # held-out scores
            k = 2 + self._n_columns * strategy.needs_confounds
            seconds += n_train * (1e-7 + 2 * k * (k + rank) / _LARGE) + 6 * k**3 / _SMALL
        if strategy.learner == "network":
            seconds += 1e-2 + 1e4 * n_train * rank / _LARGE
        if strategy.weights:
            seconds += 8 * n_train * self._n_columns**2 / _LARGE
            seconds += (
                40 * n_train * rank / _LARGE if is_stand_in(strategy, n_train, rank) else self._decomposition
            )
        return seconds

    def _level_search(self, strategy: Strategy) -> float:
        """For a GP that takes the confounds, be it the model or the density of a score."""
        n_levels, is_density = self._n_levels, strategy.weights == "density"
        if n_levels < 3 or not (
            strategy.confounds_as_predictors or (is_density and not self.cohort.target.is_categorical)
        ):
            return 0
        rank = self._rank * (strategy.uses_features and strategy.confounds_as_predictors)
        side, other = min(rank, n_levels) + 4, max(rank, n_levels)
        step = 1e-5 + 2e-7 * n_levels + 6 * side**3 / _SMALL + 4 * other * side**2 / _LARGE
        return min(50 + n_levels, 250) * step


def _spoken(seconds: float) -> str:
    """
    >>> [_spoken(seconds) for seconds in (150, 1400, 20_000, 500_000)]
    ['2 minutes', '25 minutes', '6 hours', '6 days']
    """
    for unit, length in (("days", 86_400), ("hours", 3600)):
        if seconds >= 2 * length:
            return f"{round(seconds / length)} {unit}"
    return f"{round(seconds / 60) if seconds < 600 else 5 * round(seconds / 300)} minutes"
