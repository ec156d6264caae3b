"""The strategies for dealing with confounds, each a combination of parts."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from nipype_confound.data.cohort import Cohort
from nipype_confound.data.splits import Plan
from nipype_confound.errors import InputError
from nipype_confound.models.base import Part
from nipype_confound.models.corrections import Correction, OffsetCorrection, PriorCorrection
from nipype_confound.models.intervals import to_score_range
from nipype_confound.models.learners import AveragedRidges, BiasAware, GaussianProcess, Learner
from nipype_confound.models.transforms import Harmonisation, PooledAdjustment, TrainingAdjustment, Transform
from nipype_confound.models.user_estimator import UserEstimator
from nipype_confound.models.weights import DensityWeighter, Matcher, Weighter
from nipype_confound.options.settings import Settings
from nipype_confound.options.table import BASELINE, DEFAULT_STRATEGIES, ModelOptions


@dataclass(frozen=True)
class Strategy:
    """A way to predict from confounded features: transform them, weigh the subjects, learn, and correct.

    Parameters
    ----------
    name : str
    summary : str
        What the report and the methods paragraph say that it is.
    transform : Transform or None, default: standardising
        None for a model without features.
    weighter : Weighter, optional
    learner : Learner, default: GaussianProcess
    correction : Correction, default: none but the calibration of classes
    confounds_as_predictors : bool
    own_kernel : {"linear", "rbf", "auto"}, default: "linear"
        What it is fitted with unless the option ``kernel`` is given.
    source : str
        The publication that a methods paragraph cites for it.

    References
    ----------
    Rao et al. (2017), NeuroImage 150, 23-49, Section 4.2.

    Examples
    --------
    >>> both = Strategy("weighted-offset", "both", weighter=DensityWeighter(), correction=OffsetCorrection())
    >>> both.uses_option("truncate_weights"), both.uses_option("caliper")
    (True, False)
    """

    name: str = field(compare=False)
    summary: str = field(compare=False)
    transform: Transform | None = Transform()
    weighter: Weighter | None = None
    learner: Learner = GaussianProcess()
    correction: Correction = Correction()
    confounds_as_predictors: bool = False
    own_kernel: str = "linear"
    source: str = field(default="", compare=False)

    @property
    def parts(self) -> list[Part]:
        """Those that it has, in the order in which they act."""
        return [part for part in (self.transform, self.weighter, self.learner, self.correction) if part]

    @property
    def place(self) -> int:
        """Its position among the declared strategies, from which its colour and marker follow."""
        return list(STRATEGIES).index(self.name)

    @property
    def uses_features(self) -> bool:
        """Whether the features enter the prediction."""
        return self.transform is not None

    @property
    def uses_kernels(self) -> bool:
        """Whether it is fitted to decomposed kernels of the features, which strategies can share."""
        return self.uses_features and self.learner.takes_kernel

    @property
    def adjusts_features(self) -> bool:
        """Whether the confounds' effects are taken off the features."""
        return self.transform is not None and self.transform.adjusts

    @property
    def needs_confounds(self) -> bool:
        """Whether a new subject's confounds enter the prediction."""
        return self.adjusts_features or self.confounds_as_predictors or self.correction.uses_confounds

    @property
    def has_density_weights(self) -> bool:
        """Whether its weights are those that `DensityWeights` gives."""
        return isinstance(self.weighter, DensityWeighter)

    @property
    def is_slow(self) -> bool:
        """Whether each permutation needs a decomposition or an optimisation of its own."""
        return self.weighter is not None or self.learner.is_slow

    def uses_option(self, option: str) -> bool:
        """Return whether one of the `strategy_options` has an effect on it."""
        if option == "kernel" and not self.uses_features:
            return False
        if option == "spline_df" and self.confounds_as_predictors:
            return True
        return any(option in part.options for part in self.parts)

    def kernel(self, asked: str | None) -> str:
        """Return the kernel that it is fitted with, when this one or none is asked for."""
        return (asked or self.own_kernel) if self.uses_option("kernel") else "linear"

    def with_density_weights(self) -> "Strategy":
        """Return the same model, with density weights in place of any of its own."""
        if not self.learner.takes_weights:
            raise InputError(f"{self.name} cannot use weights_file: its own model takes no weights.")
        weighted = replace(self, weighter=DensityWeighter())
        return weighted if self.has_density_weights else weighted._named(f"{self.name}-weighted")

    def with_estimator(self, estimator: Any) -> "Strategy":
        """Return it with a scikit-learn estimator, or a short name for one, in place of the GP."""
        if estimator is None:
            return self
        learner = UserEstimator(estimator)
        is_only_its_learner = replace(STRATEGIES[BASELINE], learner=self.learner) == self
        if is_only_its_learner and self.learner != GaussianProcess():
            raise InputError(
                f"{self.name} has its own model and cannot use {learner.name}. Leave it out of strategies."
            )
        return replace(self, learner=learner)

    def name_after(self, earlier: Transform) -> str:
        """Return its name where the features have had a transform already.

        Examples
        --------
        >>> STRATEGIES["weighted"].name_after(PooledAdjustment())
        'adjusted-weighted'
        >>> STRATEGIES["combat"].with_density_weights().name_after(TrainingAdjustment())
        'adjusted-train-combat-weighted'
        """
        if not self.uses_features:
            return self.name
        joined = f"{replace(STRATEGIES[BASELINE], transform=earlier)._named('').name}-{self.name}"
        if self.adjusts_features:
            return joined
        return replace(STRATEGIES.get(self.name, self), transform=earlier)._named(joined).name

    def _named(self, otherwise: str) -> "Strategy":
        """Name it after the declared strategy with the same parts, if there is one."""
        return replace(self, name=next((name for name in STRATEGIES if STRATEGIES[name] == self), otherwise))

    def check(self, cohort: Cohort, plan: Plan, options: ModelOptions) -> None:
        """Refuse subjects, splits or options that it cannot serve."""
        target = cohort.target
        if target.is_categorical and (options.score_range or options.round_scores):
            raise InputError(
                f"--score-range and --round-scores are for a score, and '{target.name}' has {target.noun}."
            )
        if (to_score_range(target.values, options.score_range, False) != target.values).any():
            raise InputError(
                f"'{target.name}' runs from {target.values.min():g} to {target.values.max():g}, "
                "outside --score-range."
            )
        for part in self.parts:
            part.check(cohort, plan, options, self.name)
        if self.has_density_weights:
            self.learner.check_weights(cohort, self.name)

    def phrase(self, options: Mapping[str, Any]) -> str:
        """Return how a methods paragraph names it, with those of the `options` that it uses.

        Examples
        --------
        >>> STRATEGIES["weighted"].phrase({"truncate_weights": 0.9, "caliper": 0.2})[-39:]
        '; weights capped at their 0.9 quantile)'
        """
        details = [detail for part in self.parts for detail in part.details(options)]
        if self.uses_option("spline_df") and options.get("spline_df", 1) > 1:
            details.insert(0, f"{options['spline_df']} spline terms for each continuous confound")
        return f"{self.name} ({'; '.join(filter(None, [self.summary, *details, self.source]))})"


STRATEGIES = {
    strategy.name: strategy
    for strategy in (
        Strategy("images-only", "the features alone, ignoring the confounds"),
        Strategy(
            "adjusted",
            "features with the confounds regressed out, fitted on training and test rows",
            transform=PooledAdjustment(),
        ),
        Strategy(
            "adjusted-train",
            "features with the confounds regressed out, fitted on training rows",
            transform=TrainingAdjustment(),
        ),
        Strategy(
            "images-confounds", "the features and the confounds as predictors", confounds_as_predictors=True
        ),
        Strategy(
            "weighted",
            "the features, with subjects weighted to resemble the population",
            weighter=DensityWeighter(),
        ),
        Strategy("confounds-only", "the confounds alone", transform=None, confounds_as_predictors=True),
        Strategy(
            "combat",
            "features harmonised by ComBat, fitted on training rows",
            transform=Harmonisation(),
            source="Johnson et al., 2007",
        ),
        Strategy(
            "offset-corrected",
            "the features, with the confounds' effect on the prediction taken off",
            correction=OffsetCorrection(),
        ),
        Strategy("matched", "the features, trained on classes matched on the confounds", weighter=Matcher()),
        Strategy(
            "bias-aware",
            "a small neural network whose cost stresses errors in under-represented groups",
            learner=BiasAware(),
            source="after Ferrari et al., 2019",
        ),
        Strategy(
            "adjusted-weighted",
            "the adjusted features, with subjects weighted to resemble the population",
            transform=PooledAdjustment(),
            weighter=DensityWeighter(),
        ),
        Strategy(
            "prior-corrected",
            "the features, with the prediction corrected for the confounds and rescaled to the population",
            learner=AveragedRidges(),
            correction=PriorCorrection(),
            own_kernel="auto",
        ),
    )
}
"""The strategies that can be asked for by name."""


def as_strategy(strategy: str | Strategy) -> Strategy:
    """Return a strategy as it is, or the declared one of that name."""
    if isinstance(strategy, str) and strategy not in STRATEGIES:
        raise InputError(f"--strategies: '{strategy}' is not one of {', '.join(STRATEGIES)}.")
    return STRATEGIES[strategy] if isinstance(strategy, str) else strategy


def strategies_of(settings: Settings) -> list[Strategy]:
    """Return the strategies that a run compares, with the user's estimator if there is one."""
    estimator = settings.own_model.loaded
    return [as_strategy(name).with_estimator(estimator) for name in strategy_names(settings)]


def strategy_names(settings: Settings) -> list[str]:
    """Return the names of the strategies that a run compares."""
    left_out = defaults_left_out(settings)
    return [name for name in settings.comparison.strategies if name not in left_out]


def defaults_left_out(settings: Settings) -> dict[str, str]:
    """Return the default strategies that the user's estimator cannot serve, each with the reason."""
    names, estimator = settings.comparison.strategies, settings.own_model.loaded
    if names != DEFAULT_STRATEGIES or estimator is None:
        return {}
    part = UserEstimator(estimator).part_without_weights
    return {name: f"{part} takes no sample_weight" for name in names if part and STRATEGIES[name].weighter}


def strategy_options() -> list[str]:
    """Return the options that have an effect on some strategies and not on others."""
    parts = (part for strategy in STRATEGIES.values() for part in strategy.parts)
    return list(dict.fromkeys(option for part in parts for option in part.options))


def transforms_of(strategies: Iterable[str | Strategy]) -> list[Transform]:
    """Return the distinct feature transforms that some strategies need."""
    return list(dict.fromkeys(filter(None, (as_strategy(each).transform for each in strategies))))
