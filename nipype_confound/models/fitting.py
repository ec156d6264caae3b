"""One strategy on one split: weigh, learn, correct. True and shuffled targets take the same path."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np

from nipype_confound.data.cohort import Array, Cohort, by_appearance
from nipype_confound.data.splits import Split
from nipype_confound.evaluation.brain_age import GapLine
from nipype_confound.models.corrections import ScoreCorrection, conformal_margin, to_score_range
from nipype_confound.models.gp.kernels import LINEAR, Candidates, share_grid
from nipype_confound.models.learners import Learner, LearntModel, SplitData, target_batches
from nipype_confound.models.model import Covariates, Predictor
from nipype_confound.models.site_effects import SiteRecord, record_sites
from nipype_confound.models.strategies import Strategy
from nipype_confound.models.transforms import Removal
from nipype_confound.models.weights import density_weights
from nipype_confound.numerics import stream
from nipype_confound.options.table import ModelOptions, WeightOptions


@dataclass(frozen=True, eq=False)
class Fitted:
    """The fit to the true targets."""

    predicted: Array
    predicted_sd: Array
    margin: float | None
    """Half the width of a person's interval; None for classes."""
    weights: Array | None
    learnt: tuple[LearntModel, ...]
    """One for each of the target's outputs."""
    predictor: Predictor
    data: SplitData | None
    """What it was fitted to, with the chosen kernel. A caller drops this to free the memory."""
    width: int
    """Of the squared-exponential kernel, or `LINEAR`."""
    block_factors: Array
    """On each block's kernel."""
    block_shares: Array
    sites: SiteRecord | None
    """Only in a fit that is to be saved."""

    @property
    def is_linear(self) -> bool:
        return self.width == LINEAR and all(learnt.is_linear for learnt in self.learnt)

    @property
    def statistics(self) -> dict[str, float]:
        """Over several outputs, the likelihoods add up and the rest are averaged."""
        each = [learnt.statistics for learnt in self.learnt]
        return {
            name: float(
                (np.sum if name == "log_marginal_likelihood" else np.mean)([one[name] for one in each])
            )
            for name in each[0]
        }


class _Trained(NamedTuple):
    """A learner and its correction, with a row for each output of each labelling."""

    learner: Learner
    held_out: Callable[[], Array]
    output: ScoreCorrection
    error_variance: Array | None = None
    """Where the correction knows it, and the learner does not."""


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
        *,
        earlier: Removal | None = None,
        weighting: ModelOptions | None = None,
    ) -> None:
        """`features` are as `SplitData` takes them, or `Candidates`.

        `earlier` is what they had lost before the strategy's transform. `weighting` holds the options of the
        weights, where those are not the model's.
        """
        self._split, self._strategy, self._weighting = split, strategy, weighting or options
        sample, self._tested = cohort.take(split.train), cohort.take(split.test)
        self._target, self._covariates = sample.target, Covariates.fit(sample, strategy, options.spline_df)
        both = (sample, self._tested)
        terms, test_terms = (self._covariates.terms(part.confounds, len(part)) for part in both)
        self._design, self._test_design = (
            self._covariates.design(part.confounds, len(part)) for part in both
        )
        removal = Removal.of_nothing(len(sample))
        if strategy.transform:
            removal = strategy.transform.removal(sample, options.spline_df, len(split.test))
        removal = earlier.then(removal) if earlier else removal
        self._data = SplitData(sample, features, terms, test_terms, removal, options, seed)
        self._learner = strategy.learner
        population = self._covariates.population(sample)
        self._correction = strategy.correction.prepared(self._target, self._design, population)

    def predict(self, labellings: Array, stand_in: Learner | None = None) -> Array:
        """Refit everything for each row of `labellings` (rows, cohort), and predict the test subjects.

        A `stand_in` takes the place of the strategy's learner.
        """
        data, train, n_outputs = self._data, self._split.train, len(self._target.output_levels) or 1
        n_columns = data.terms.columns.shape[1] + data.removal.design.shape[1]
        learner, parts = stand_in or self._learner, []
        for own_data, _, chosen in self._by_kernel(labellings[:, train]):
            rank = len(getattr(own_data.features, "eigenvalues", ()))
            decomposed = rank if self._strategy.weighter and not stand_in else 0
            for batch in target_batches(len(chosen), n_outputs, len(train), n_columns, decomposed):
                targets = labellings[chosen[batch]][:, train]
                trained = self._learn(learner, own_data, targets, self._weights(targets))
                parts.append((chosen[batch], self._test_predictions(trained)))
        order, predicted = (np.concatenate(each) for each in zip(*parts, strict=True))
        return predicted[np.argsort(order)]

    def fit(self, weights: Array | None = None, *, gap: bool = False, for_saving: bool = False) -> Fitted:
        """Fit the true targets, with the strategy's own weights unless others are given."""
        targets, options = self._target.values[None].astype(float), self._data.options
        stacked = self._weights(targets) if weights is None else weights[None]
        ((data, mixture, _),) = self._by_kernel(targets)
        trained = self._learn(self._learner, data, targets, stacked)
        learnt = self._described(trained, data, targets, stacked)
        is_score, held_out = not self._target.is_categorical, None
        if is_score or (for_saving and self._learner.has_held_out_scores):
            held_out = self._held_out_predictions(trained, data, targets, stacked)
        margin = self._margin(held_out, data, targets, stacked) if is_score and held_out is not None else None
        predictor = Predictor(
            self._covariates,
            tuple(each.readout for each in learnt),
            trained.output,
            self._target.take(np.empty(0, int)),
            options.score_range,
            options.round_scores,
            margin,
            GapLine.fit(targets[0], held_out) if gap and held_out is not None else None,
        )
        if predictor.takes_features:
            projections, norms = data.features[1], np.zeros(len(self._tested))
        else:
            projections = np.hstack([data.features.test_scores @ each.loadings for each in learnt])
            norms = data.features.test_norms
        predicted, spread = predictor.predict(projections, norms, self._tested.confounds)
        factors = np.ones((1, 1)) if data is self._data else self._data.features.factors
        shares = share_grid(factors.shape[1])[mixture]
        weights, sites = None if stacked is None else stacked[0], None
        if for_saving and held_out is not None:
            sites = record_sites(data.sample, held_out, self._with_sites_left_out(trained, data), weights)
        return Fitted(
            predicted,
            spread,
            margin,
            weights,
            learnt,
            predictor,
            data,
            data.width,
            factors[mixture],
            shares,
            sites,
        )

    def _described(
        self, trained: _Trained, data: SplitData, targets: Array, weights: Array | None
    ) -> tuple[LearntModel, ...]:
        outputs = self._target.coded(targets)[0]
        if len(outputs) > 1:
            return tuple(
                self._learner.fit(data, row[None], weights).describe().without_variance() for row in outputs
            )
        learnt, variance = trained.learner.describe(), trained.error_variance
        return (learnt if variance is None else learnt.with_noise(float(variance[0])),)

    def _by_kernel(self, targets: Array) -> Iterator[tuple[SplitData, int, Array]]:
        """Each kernel that some labellings choose, the row of its blocks' shares, and those labellings."""
        features = self._data.features
        if not isinstance(features, Candidates):
            yield self._data, 0, np.arange(len(targets))
            return
        kernel = self._strategy.kernel(self._data.options.kernel)
        for (mixture, width), chosen in features.choose(self._target.coded(targets), kernel):
            linear = None if width == LINEAR else partial(features.components, (mixture, LINEAR))
            own = features.components((mixture, width))
            yield replace(self._data, features=own, linear=linear, width=width), mixture, chosen

    def _weights(self, targets: Array) -> Array | None:
        if self._strategy.weighter is None:
            return None
        data = self._data
        rng = stream(data.seed, "weights", self._split.key)
        return self._strategy.weighter.weights(data.sample, targets, self._weighting, rng)

    def _learn(self, unfitted: Learner, data: SplitData, targets: Array, weights: Array | None) -> _Trained:
        coded = self._target.coded(targets)
        rows = coded.reshape(-1, targets.shape[1])
        row_weights = None if weights is None else np.repeat(weights, coded.shape[1], axis=0)
        learner = unfitted.fit(data, rows, row_weights)
        held_out = cache(lambda: _held_out_scores(learner, data, rows, row_weights))
        return _Trained(
            learner, held_out, *self._correction.fit(held_out, targets, weights, learner.gives_probabilities)
        )

    def _held_out_predictions(
        self, trained: _Trained, data: SplitData, targets: Array, weights: Array | None
    ) -> Array:
        """Each training subject's, from a fit without their unit."""
        if data.removal.is_pooled:  # a test subject stays in that adjustment, so a held-out one must too
            as_adjusted = replace(data, removal=Removal(data.removal.design[:, :0]))
            rows = self._target.coded(targets)[0]
            row_weights = None if weights is None else np.repeat(weights, len(rows), axis=0)
            held_out = self._learner.fit(as_adjusted, rows, row_weights).held_out_scores()
        else:
            held_out = trained.held_out()
        return self._predictions(trained.output, held_out, self._design)[0]

    def _with_sites_left_out(self, trained: _Trained, data: SplitData) -> Array | None:
        """The same from fits without their whole site, unless an adjustment needs that site's own terms."""
        sample = data.sample
        if sample.site is None or np.ptp(sample.site.codes) == 0 or data.removal.design.size:
            return None
        try:
            scores = trained.learner.held_out_scores(by_appearance(sample.site.codes))
        except ValueError:  # the other sites may be too few for a user's estimator
            if self._learner.takes_kernel:
                raise
            return None
        design = self._covariates.design(sample.with_unknown_site().confounds, len(sample))
        return self._predictions(trained.output, scores, design)[0]

    def _margin(self, held_out: Array, data: SplitData, targets: Array, weights: Array | None) -> float:
        """Of a person's interval. A strategy's own weights aim at the population; others get the usual."""
        if weights is None:
            weights = density_weights(data.sample, targets, WeightOptions())
        return conformal_margin(targets[0] - held_out, weights[0])

    def _test_predictions(self, trained: _Trained) -> Array:
        return self._predictions(trained.output, trained.learner.test_scores(), self._test_design)

    def _predictions(self, output: ScoreCorrection, scores: Array, design: Array) -> Array:
        predicted = self._target.decoded(output.apply(scores, design))
        return to_score_range(predicted, self._data.options.score_range, self._data.options.round_scores)


def _held_out_scores(learner: Learner, data: SplitData, rows: Array, weights: Array | None) -> Array:
    """An adjustment on controls draws them together, which would pass for signal unless refitted."""
    if data.removal.controls is None:
        return learner.held_out_scores()
    scores = np.empty(rows.shape)
    for among, inner in data.inner_folds:
        refitted = learner.fit(inner, rows[:, among], None if weights is None else weights[:, among])
        scores[:, ~among] = refitted.test_scores()
    return scores
