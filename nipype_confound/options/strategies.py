"""The strategies: each is a declared combination of parts that `methods` provides by name."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

from nipype_confound.errors import InputError, listing
from nipype_confound.options.base import flag

_OPTIONS_OF_PARTS = {
    "pooled": ("spline_df",),
    "training": ("spline_df", "adjust_on"),
    "combat": ("spline_df", "adjust_on", "preserve"),
    "offset": ("spline_df",),
    "density": ("spline_df", "density", "truncate_weights"),
    "matching": ("caliper",),
    "gp": ("kernel",),
    "ridges": ("kernel", "spline_df"),
    "network": ("cost_factor", "choose_cost_factor", "cost_form"),
}
"""The options that only some strategies heed, by the part that does."""
STRATEGY_OPTIONS = tuple(dict.fromkeys(name for names in _OPTIONS_OF_PARTS.values() for name in names))


@dataclass(frozen=True)
class Strategy:
    name: str
    summary: str
    transform: str | None = "standardised"
    """A key of `methods.remedies.adjustment.TRANSFORMS`, or None for a model without features."""
    weights: str | None = None
    """A key of `methods.remedies.weighting.WEIGHTS`."""
    learner: str = "gp"
    """A key of `methods.models.learners.LEARNERS`."""
    confounds_as_predictors: bool = False
    corrects_offset: bool = False
    swaps_prior: bool = False
    """Whether the offset correction goes on to put the population's prior in the place of the sample's."""
    two_classes_only: bool = False
    needs_site: bool = False
    source: str = ""
    """The publication that a methods paragraph cites for it."""

    @property
    def place(self) -> int:
        """Its position among the declared strategies, from which its colour and marker follow."""
        return list(STRATEGIES).index(self.name)

    @property
    def uses_features(self) -> bool:
        return self.transform is not None

    @property
    def adjusts_features(self) -> bool:
        return self.transform not in (None, "standardised")

    @property
    def needs_confounds(self) -> bool:
        """Whether a new subject's confounds enter the prediction."""
        return self.adjusts_features or self.confounds_as_predictors or self.corrects_offset

    @property
    def refits_features(self) -> bool:
        """Whether each shuffle needs its own decomposition or optimisation, which makes it slow."""
        return self.weights is not None or self.learner == "network"

    @property
    def can_be_reweighted(self) -> bool:
        """Whether it is a weighted GP of the features alone, whose shuffles can be fitted cheaply."""
        return self.weights is not None and self.learner == "gp" and not self.confounds_as_predictors

    def with_density_weights(self) -> "Strategy":
        """The same model, with given weights in place of any of its own."""
        if self.learner != "gp":
            raise InputError(f"{self.name} cannot use weights_file: its own model takes no weights.")
        return replace(self, weights="density")

    def as_wired(self, earlier: str | None = None) -> str:
        """Name it for what it is, given the transform that its features have had already.

        That is the declared strategy with the same parts, if there is one.

        >>> STRATEGIES["images-only"].with_density_weights().as_wired("pooled")
        'adjusted-weighted'
        >>> STRATEGIES["combat"].with_density_weights().as_wired()
        'combat-weighted'
        """
        earlier = earlier if self.uses_features else None
        if not earlier and STRATEGIES.get(self.name, self) == self:
            return self.name
        if not (earlier and self.adjusts_features):
            parts = replace(self, transform=earlier or self.transform)._parts
            if alike := next((other for other in STRATEGIES.values() if other._parts == parts), None):
                return alike.name
        if earlier:
            prefix = STRATEGIES[BASELINE].as_wired(earlier)
            return f"{prefix}-{self.as_wired()}"
        return f"{self.name}-weighted"

    @property
    def _parts(self) -> tuple[object, ...]:
        uses_of_confounds = self.confounds_as_predictors, self.corrects_offset, self.swaps_prior
        return self.transform, self.weights, self.learner, *uses_of_confounds

    def heeds(self, option: str) -> bool:
        """Whether one of the `STRATEGY_OPTIONS` changes this strategy."""
        learner = self.learner if self.uses_features else None
        parts = (self.transform, self.weights, learner, "offset" if self.corrects_offset else None)
        return any(option in _OPTIONS_OF_PARTS.get(part or "", ()) for part in parts)

    def kernel(self, asked: str) -> str:
        """The kernel that it is fitted with, when this one is asked for."""
        return asked if self.heeds("kernel") else "linear"

    def refuse_unsuited(self, target: Any, has_site: bool) -> None:
        """Refuse a cohort that it cannot serve, whatever the splits. `target` is a `Target`."""
        if self.two_classes_only and not target.has_two_classes:
            raise InputError(
                f"{self.name} needs a target of two classes, and '{target.name}' is {target.noun}."
            )
        if self.needs_site and not has_site:
            raise InputError(
                f"{self.name} needs to know which confound is the site. Name it with "
                "--site-column; it must be among the --confounds."
            )

    def refuse_estimator(self, name: str) -> None:
        """Refuse a user's estimator that cannot stand in for its model."""
        if self.learner != "gp":
            raise InputError(
                f"{self.name} has its own model and cannot use {name}. Leave it out of strategies."
            )

    def phrase(self, options: Mapping[str, Any]) -> str:
        """How a methods paragraph names it, with those of the `options` that it heeds.

        >>> STRATEGIES["weighted"].phrase({"truncate_weights": 0.9, "caliper": 0.2})[-39:]
        '; weights capped at their 0.9 quantile)'
        """
        heeded = {name: value for name, value in options.items() if self.heeds(name)}
        return f"{self.name} ({'; '.join(filter(None, [self.summary, *_details(heeded), self.source]))})"


def _details(options: Mapping[str, Any]) -> Iterator[str]:
    if options.get("spline_df", 1) > 1:
        yield f"{options['spline_df']} spline terms for each continuous confound"
    if options.get("adjust_on"):
        yield f"only those with {options['adjust_on']}"
    if options.get("preserve"):
        yield f"keeping the effects of {listing(options['preserve'], 20)}"
    if options.get("density") == "flexible":
        yield "densities fitted to the target's normal scores"
    if options.get("truncate_weights"):
        yield f"weights capped at their {options['truncate_weights']:g} quantile"
    if options.get("caliper"):
        yield f"caliper of {options['caliper']:g} standard deviations"
    if options.get("choose_cost_factor"):
        yield f"{options.get('cost_form', 'symmetric')} cost with k chosen in each training set"
    elif options.get("cost_factor"):
        yield f"{options.get('cost_form', 'symmetric')} cost with k = {options['cost_factor']:.3g}"


STRATEGIES = {
    strategy.name: strategy
    for strategy in (
        Strategy("images-only", "the features alone, ignoring the confounds"),
        Strategy(
            "adjusted",
            "features with the confounds regressed out, fitted on training and test rows",
            transform="pooled",
        ),
        Strategy(
            "adjusted-train",
            "features with the confounds regressed out, fitted on training rows",
            transform="training",
        ),
        Strategy(
            "images-confounds", "the features and the confounds as predictors", confounds_as_predictors=True
        ),
        Strategy(
            "weighted", "the features, with subjects weighted to resemble the population", weights="density"
        ),
        Strategy("confounds-only", "the confounds alone", transform=None, confounds_as_predictors=True),
        Strategy(
            "combat",
            "features harmonised by ComBat, fitted on training rows",
            transform="combat",
            needs_site=True,
            source="Johnson et al., 2007",
        ),
        Strategy(
            "offset-corrected",
            "the features, with the confounds' effect on the prediction taken off",
            corrects_offset=True,
        ),
        Strategy(
            "matched",
            "the features, trained on classes matched on the confounds",
            weights="matching",
            two_classes_only=True,
        ),
        Strategy(
            "bias-aware",
            "a small neural network whose cost stresses errors in under-represented groups",
            learner="network",
            source="after Ferrari et al., 2019",
            two_classes_only=True,
        ),
        Strategy(
            "adjusted-weighted",
            "the adjusted features, with subjects weighted to resemble the population",
            transform="pooled",
            weights="density",
        ),
        Strategy(
            "prior-corrected",
            "averaged kernel ridge regressions, with the population's prior in place of the sample's",
            learner="ridges",
            corrects_offset=True,
            swaps_prior=True,
        ),
    )
}
BASELINE = "images-only"
PAPER_STRATEGIES = ("images-only", "adjusted", "images-confounds", "weighted")
DEFAULT_STRATEGIES = (*PAPER_STRATEGIES, "offset-corrected", "confounds-only")


def transforms_of(names: Iterable[str]) -> list[str]:
    """The distinct feature transforms that some strategies need."""
    return list(dict.fromkeys(filter(None, (STRATEGIES[name].transform for name in names))))


def unheeded(options: Iterable[str], strategies: Iterable[str | Strategy]) -> Iterator[str]:
    """A sentence for each given option that a strategy ignores although it might be expected to heed it.

    That is every strategy where none heeds the option, and otherwise those that treat the features alike.
    """
    chosen = [STRATEGIES[each] if isinstance(each, str) else each for each in strategies]
    for option in (option for option in options if option in STRATEGY_OPTIONS):
        heeding = [strategy for strategy in STRATEGIES.values() if strategy.heeds(option)]
        ignoring = [strategy for strategy in chosen if not strategy.heeds(option)]
        if len(ignoring) < len(chosen):
            adjusts = all(strategy.adjusts_features for strategy in heeding)
            ignoring = [strategy for strategy in ignoring if adjusts and strategy.adjusts_features]
        if ignoring:
            yield (
                f"{flag(option)} has no effect on {listing((strategy.name for strategy in ignoring), 20)}. "
                f"It applies to {listing(strategy.name for strategy in heeding)}."
            )
