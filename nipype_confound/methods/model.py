"""A fitted strategy that stands alone: from a new subject's features and confounds to a prediction."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from nipype_confound.messages import refusals
from nipype_confound.methods.conformal import interval_columns
from nipype_confound.methods.models.learners import LearntModel
from nipype_confound.methods.models.rbf import Expansion
from nipype_confound.methods.predictor import Predictor
from nipype_confound.methods.remedies.adjustment import FeatureMap, Regressors
from nipype_confound.methods.sample.cohort import Array, Target, Variable
from nipype_confound.methods.sample.encoding import Coding, Encoding
from nipype_confound.methods.sites.record import SiteRecord

MOST_LOADINGS = 2**23
"""Values in a model's loadings. Past this, the weakest axes of the predictive variance are left out."""


@dataclass(frozen=True, eq=False)
class Model:
    strategy: str
    target: Target
    """Only its name and levels are kept; the same goes for the confounds."""
    confounds: tuple[Variable, ...]
    regressors: Regressors | None
    feature_map: FeatureMap | None
    """None for a model of the confounds alone."""
    loadings: Array
    """(k, features): what the transformed features are projected on."""
    predictor: Predictor
    statistics: dict[str, float]
    bound: float | Array | None
    """The limit on a transformed value, for images; of mixed blocks, each feature's."""
    earlier_confounds: tuple[Variable, ...] = ()
    """Those that the training features were already adjusted for. The feature map has their effects last."""
    earlier_encoding: Encoding | None = None
    scale: Array | None = None
    """For several blocks, what each transformed feature is multiplied by."""
    threshold: float = 0.5
    """The probability from which a subject is called positive."""
    expansion: Expansion | None = None
    """For a squared-exponential kernel. The loadings are then its landmarks' own transformed features."""
    sites: SiteRecord | None = None
    """None in the first release's files, and for a model that has no held-out predictions."""

    @property
    def needed_confounds(self) -> tuple[Variable, ...]:
        return tuple({_key(confound): confound for confound, _ in self._uses}.values())

    def predict(self, features: Array, confounds: Sequence[Variable]) -> tuple[Array, Array]:
        """Predictions and their standard deviations. `confounds` are coded as `recoded` gives them."""
        transformed = self.standardised(features, confounds)
        if self.bound is not None:
            transformed = np.clip(transformed, -self.bound, self.bound)
        if self.scale is not None:
            transformed *= self.scale
        own = confounds[: len(confounds) - len(self.earlier_confounds)]
        projections, norms = transformed @ self.loadings.T, (transformed**2).sum(axis=1)
        if self.expansion:
            projections, norms = self.expansion.projections(projections, norms), np.ones(len(norms))
        return self.predictor.predict(projections, norms, own)

    def standardised(self, features: Array, confounds: Sequence[Variable]) -> Array:
        """The features after any adjustment, in the training sample's standard deviations."""
        nothing = np.empty((len(features), 0))
        if self.feature_map is None:
            return nothing
        n_own = len(confounds) - len(self.earlier_confounds)
        design, sites = self.regressors.of(confounds[:n_own]) if self.regressors else (nothing, None)
        if self.earlier_encoding:
            design = np.hstack([design, self.earlier_encoding.design(confounds[n_own:])])
        return self.feature_map.apply(features.astype(float), design, sites)

    @property
    def codings(self) -> list[Coding]:
        """How each of the `recoded` confounds was distributed in training."""
        return [coding for _, coding in self._uses]

    def table_columns(self, features: Array, confounds: Sequence[Variable]) -> dict[str, Array]:
        """What `predict` gives, and the interval or class that follows from it, as the columns of a table."""
        predicted, spread = self.predict(features, confounds)
        return {
            **self.target.table_columns(predicted, spread),
            **interval_columns(predicted, self.predictor.margin, self.predictor.score_range),
            **self.target.decisions(predicted, self.threshold),
        }

    def recoded(self, given: Sequence[Variable]) -> list[Variable]:
        """New subjects' confounds in this model's codes, refusing a level that it has not learnt."""
        by_name = {_key(confound): confound for confound in given}
        return [self._recoded(known, coding, by_name[_key(known)]) for known, coding in self._uses]

    @property
    def _uses(self) -> list[tuple[Variable, Coding]]:
        """Each confound that enters a prediction, with its coding: the strategy's, then the earlier ones."""
        covariates = self.predictor.covariates
        own = self.regressors.encoding if self.regressors else covariates.predictors or covariates.offsets
        stages = ((self.confounds, own), (self.earlier_confounds, self.earlier_encoding))
        return [
            pair
            for confounds, encoding in stages
            if encoding
            for pair in zip(confounds, encoding.codings, strict=True)
        ]

    def _recoded(self, known: Variable, coding: Coding, new: Variable) -> Variable:
        if not known.is_categorical:
            if new.is_categorical:
                raise refusals.levels_for_a_number(known.name, new.levels)
            return new
        seen = sorted(coding.seen)
        codes = {known.levels[code].casefold(): code for code in seen}
        if unseen := [level for level in new.levels if level.casefold() not in codes]:
            raise refusals.unlearnt_levels(
                self.strategy, known.name, unseen, [known.levels[code] for code in seen]
            )
        return replace(known, values=np.array([codes[level.casefold()] for level in new.levels])[new.codes])


def _key(confound: Variable) -> str:
    return confound.name.strip().casefold()


def kept_loadings(learnt: LearntModel, n_features: int) -> Array:
    """All the columns that the mean needs, and as many of the variance's as `MOST_LOADINGS` allows."""
    loadings = learnt.without_variance(MOST_LOADINGS // max(n_features, 1)).loadings
    assert loadings is not None
    return loadings
