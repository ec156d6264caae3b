"""A fitted strategy that stands alone: from a new subject's features and confounds to a prediction."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from nipype_confound.errors import InputError, listing
from nipype_confound.methods.fitting import Predictor
from nipype_confound.methods.models.gp import GPReadout
from nipype_confound.methods.models.learners import LearntModel
from nipype_confound.methods.remedies.adjustment import FeatureMap, Regressors
from nipype_confound.methods.sample.cohort import Array, Target, Variable
from nipype_confound.methods.streaming import FAR_OUTSIDE
from nipype_confound.options.strategies import STRATEGIES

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
    bound: float | None
    """The limit on a transformed value, for images."""

    @property
    def needed_confounds(self) -> tuple[Variable, ...]:
        return self.confounds if STRATEGIES[self.strategy].needs_confounds else ()

    def predict(self, features: Array, confounds: Sequence[Variable]) -> tuple[Array, Array]:
        """Predictions and their standard deviations. `confounds` are coded as `recoded` gives them."""
        transformed = np.empty((len(features), 0))
        if self.feature_map is not None:
            design, sites = self.regressors.of(confounds) if self.regressors else (transformed, None)
            transformed = self.feature_map.apply(features.astype(float), design, sites)
        if self.bound is not None:
            transformed = np.clip(transformed, -self.bound, self.bound)
        return self.predictor.predict(transformed @ self.loadings.T, (transformed**2).sum(axis=1), confounds)

    def is_unlike_training(self, features: Array) -> Array:
        """For each subject, whether the features as a whole are far from the training subjects'."""
        if self.feature_map is None:
            return np.zeros(len(features), bool)
        distances = (features - self.feature_map.mean) * self.feature_map.inverse_sd
        return np.mean(np.abs(distances) > FAR_OUTSIDE, axis=1) > 0.1

    def recoded(self, given: Sequence[Variable]) -> list[Variable]:
        """New subjects' confounds in this model's codes, refusing a level that it has not learnt."""
        by_name = {confound.name.strip().casefold(): confound for confound in given}
        return [
            self._recoded(index, by_name[known.name.strip().casefold()])
            for index, known in enumerate(self.needed_confounds)
        ]

    def _recoded(self, index: int, new: Variable) -> Variable:
        known, covariates = self.confounds[index], self.predictor.covariates
        if not known.is_categorical:
            if new.is_categorical:
                raise InputError(
                    f"'{known.name}' was a number in training, but here it holds {listing(new.levels)}."
                )
            return new
        encoding = (
            self.regressors.encoding if self.regressors else covariates.predictors or covariates.offsets
        )
        assert encoding is not None
        seen = sorted(encoding.codings[index].seen)
        codes = {known.levels[code].casefold(): code for code in seen}
        if unseen := [level for level in new.levels if level.casefold() not in codes]:
            raise InputError(
                f"{self.strategy} has not learnt the effect of {known.name} {listing(unseen)}: it "
                "was trained on "
                f"{listing((known.levels[code] for code in seen), 20)}. Use a model that needs no "
                "confounds, such as images-only or weighted, or train again with some of these subjects."
            )
        return replace(known, values=np.array([codes[level.casefold()] for level in new.levels])[new.codes])


def kept_loadings(learnt: LearntModel, n_features: int) -> Array:
    """All the columns that the mean needs, and as many of the variance's as `MOST_LOADINGS` allows."""
    assert learnt.loadings is not None
    if not isinstance(learnt.readout, GPReadout):
        return learnt.loadings
    essential = 1 + len(learnt.readout.term_coefficients)
    return learnt.loadings[:, : essential + MOST_LOADINGS // max(n_features, 1)]
