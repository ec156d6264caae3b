"""One strategy on one split: weigh, learn, correct. True and shuffled targets take the same path."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any

import numpy as np

from nipype_confound.methods.models.gp import GPReadout
from nipype_confound.methods.models.learners import LEARNERS, Learner, LearntModel, SplitData
from nipype_confound.methods.models.network import Network
from nipype_confound.methods.numerics.regression import batches
from nipype_confound.methods.numerics.seeds import stream
from nipype_confound.methods.remedies.adjustment import Removal
from nipype_confound.methods.remedies.output import (
    ScoreCorrection,
    offset_correction,
    to_score_range,
)
from nipype_confound.methods.remedies.weighting import WEIGHTS
from nipype_confound.methods.sample.cohort import Array, Cohort, Target, Variable
from nipype_confound.methods.sample.encoding import Encoding, Terms
from nipype_confound.methods.sample.splits import Split
from nipype_confound.options.analysis import ModelOptions
from nipype_confound.options.strategies import Strategy


@dataclass(frozen=True, eq=False)
class Covariates:
    """How a strategy uses the confounds beside the transformed features; None where it does not."""

    predictors: Encoding | None
    offsets: Encoding | None
    population_mean: Array
    """Of the offsets' columns."""

    @classmethod
    def fit(cls, sample: Cohort, strategy: Strategy, spline_df: int) -> "Covariates":
        predictors = Encoding.fit(sample.confounds) if strategy.confounds_as_predictors else None
        if not strategy.corrects_offset:
            return cls(predictors, None, np.empty(0))
        offsets = Encoding.fit(sample.confounds, spline_df)
        return cls(predictors, offsets, offsets.design((sample.population or sample).confounds).mean(axis=0))

    def terms(self, confounds: Sequence[Variable], n_subjects: int) -> Terms:
        return self.predictors.terms(confounds) if self.predictors else Terms.bias_only(n_subjects)

    def design(self, confounds: Sequence[Variable], n_subjects: int) -> Array:
        return (
            self.offsets.design(confounds) - self.population_mean
            if self.offsets
            else np.empty((n_subjects, 0))
        )


@dataclass(frozen=True, eq=False)
class Predictor:
    """A fitted model, from a subject's projections and confounds to the prediction and its spread."""

    covariates: Covariates
    readout: GPReadout | Network
    output: ScoreCorrection
    target: Target
    score_range: tuple[float, ...]
    round_scores: bool

    def predict(self, projections: Array, norms: Array, confounds: Sequence[Variable]) -> tuple[Array, Array]:
        if isinstance(self.readout, Network):
            scores, spread = self.readout.from_projections(projections), np.full(len(norms), np.nan)
        else:
            terms = self.covariates.terms(confounds, len(norms))
            scores, spread = self.readout.predict(projections, norms, terms.columns)
        predicted = self.output.apply(scores[None], self.covariates.design(confounds, len(norms)))[0]
        predicted = to_score_range(predicted, self.score_range, self.round_scores)
        return predicted, self.target.spread(predicted, spread)


@dataclass(frozen=True, eq=False)
class Fitted:
    """The fit to the true targets."""

    predicted: Array
    predicted_sd: Array
    weights: Array | None
    learnt: LearntModel
    predictor: Predictor | None
    """None for the user's own estimator."""


class SplitFitter:
    """A strategy and a split, ready for any labelling of the cohort."""

    def __init__(
        self,
        cohort: Cohort,
        split: Split,
        strategy: Strategy,
        features: Any,
        options: ModelOptions,
        seed: int,
        estimator: Any = None,
        *,
        earlier: Removal | None = None,
        weighting: ModelOptions | None = None,
    ) -> None:
        """`earlier` is what the features had lost before the strategy's transform. `weighting` holds the
        options of the weights, where those are not the model's."""
        self._split, self._strategy, self._weighting = split, strategy, weighting or options
        sample, self._tested = cohort.take(split.train), cohort.take(split.test)
        self._covariates = covariates = Covariates.fit(sample, strategy, options.spline_df)
        terms, test_terms = (covariates.terms(part.confounds, len(part)) for part in (sample, self._tested))
        self._design, self._test_design = (
            covariates.design(p.confounds, len(p)) for p in (sample, self._tested)
        )
        removal = Removal.by(strategy.transform, sample, options.spline_df)
        removal = earlier.then(removal) if earlier else removal
        self._data = SplitData(sample, features, terms, test_terms, removal, options, seed, estimator)
        self._learner = LEARNERS[strategy.learner if estimator is None else "user"]

    @property
    def features(self) -> Any:
        return self._data.features

    def predict(self, labellings: Array) -> Array:
        """Refit everything for each row of `labellings` (rows, cohort), and predict the test subjects."""
        data, train = self._data, self._split.train
        width = 4 + data.terms.columns.shape[1] + data.removal.design.shape[1] + self._design.shape[1]
        if self._strategy.weights:
            width += len(getattr(data.features, "eigenvalues", ()))
        parts = []
        for batch in batches(len(labellings), len(train) * width, 2**23):
            targets = labellings[batch][:, train]
            parts.append(self._test_predictions(*self._learn(targets, self._weights(targets))))
        return np.vstack(parts)

    def fit(self, weights: Array | None = None) -> Fitted:
        """Fit the true targets, with the strategy's own weights unless others are given."""
        sample, options = self._data.sample, self._data.options
        targets = sample.target.values[None].astype(float)
        stacked = self._weights(targets) if weights is None else weights[None]
        learner, output = self._learn(targets, stacked)
        learnt, weights = learner.describe(), None if stacked is None else stacked[0]
        if learnt.readout is None:
            predicted = self._test_predictions(learner, output)[0]
            return Fitted(predicted, np.full_like(predicted, np.nan), weights, learnt, None)
        predictor = Predictor(
            self._covariates,
            learnt.readout,
            output,
            sample.target.take(np.empty(0, int)),
            options.score_range,
            options.round_scores,
        )
        components = self._data.features
        projections = components.test_scores @ learnt.loadings
        predicted, spread = predictor.predict(projections, components.test_norms, self._tested.confounds)
        return Fitted(predicted, spread, weights, learnt, predictor)

    def _weights(self, targets: Array) -> Array | None:
        if self._strategy.weights is None:
            return None
        data = self._data
        rng = stream(data.seed, "weights", self._split.key)
        return WEIGHTS[self._strategy.weights](data.sample, targets, self._weighting, rng)

    def _learn(self, targets: Array, weights: Array | None) -> tuple[Learner, ScoreCorrection]:
        learner = self._learner(self._data, targets, weights)
        output = ScoreCorrection.identity(len(targets), self._design.shape[1])
        held_out = cache(lambda: self._held_out_scores(learner, targets, weights))
        corrects = self._strategy.corrects_offset
        if corrects:
            output = offset_correction(held_out(), targets, self._design)
        if corrects or not learner.gives_probabilities:
            offsets = output.offsets @ self._design.T
            output = self._data.sample.target.calibrated(
                output, lambda: held_out() - offsets, targets, weights
            )
        return learner, output

    def _held_out_scores(self, learner: Learner, targets: Array, weights: Array | None) -> Array:
        """An adjustment on controls draws them together, which would pass for signal unless refitted."""
        if self._data.removal.controls is None:
            return learner.held_out_scores()
        scores = np.empty(targets.shape)
        for among, data in self._inner_folds:
            inner = self._learner(data, targets[:, among], None if weights is None else weights[:, among])
            scores[:, ~among] = inner.test_scores()
        return scores

    @cached_property
    def _inner_folds(self) -> list[tuple[Array, SplitData]]:
        return list(self._data.inner_folds())

    def _test_predictions(self, learner: Learner, output: ScoreCorrection) -> Array:
        predicted, options = output.apply(learner.test_scores(), self._test_design), self._data.options
        return to_score_range(predicted, options.score_range, options.round_scores)
