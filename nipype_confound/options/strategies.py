"""The strategies: each is a declared combination of parts that `methods` provides by name."""

from collections.abc import Iterable
from dataclasses import dataclass


@dataclass(frozen=True)
class Strategy:
    name: str
    summary: str
    transform: str | None = "standardised"
    """A key of `methods.adjustment.TRANSFORMS`, or None for a model without features."""
    weights: str | None = None
    """A key of `methods.weighting.WEIGHTS`."""
    learner: str = "gp"
    """A key of `methods.learners.LEARNERS`."""
    confounds_as_predictors: bool = False
    corrects_offset: bool = False
    two_classes_only: bool = False
    needs_site: bool = False

    @property
    def needs_confounds(self) -> bool:
        """Whether a new subject's confounds enter the prediction."""
        adjusts = self.transform not in (None, "standardised")
        return adjusts or self.confounds_as_predictors or self.corrects_offset

    @property
    def refits_features(self) -> bool:
        """Whether each shuffle needs its own decomposition or optimisation, which makes it slow."""
        return self.weights is not None or self.learner != "gp"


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
            two_classes_only=True,
        ),
    )
}
BASELINE = "images-only"
PAPER_STRATEGIES = ("images-only", "adjusted", "images-confounds", "weighted")
DEFAULT_STRATEGIES = (*PAPER_STRATEGIES, "offset-corrected", "confounds-only")


def transforms_of(names: Iterable[str]) -> list[str]:
    """The distinct feature transforms that some strategies need."""
    return list(dict.fromkeys(filter(None, (STRATEGIES[name].transform for name in names))))
