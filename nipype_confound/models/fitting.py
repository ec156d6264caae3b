"""One strategy on one split: weigh, learn, correct. True and permuted targets take the same path."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import NamedTuple

import numpy as np

from nipype_confound.data.cohort import Array, Cohort, by_appearance
from nipype_confound.data.splits import Split
from nipype_confound.evaluation.brain_age import GapLine
from nipype_confound.models.corrections import ScoreCorrection
from nipype_confound.models.disclosure import HoldsSubjectsError
from nipype_confound.models.gp.kernels import Components, Mixtures
from nipype_confound.models.intervals import (
    fit_intervals,
    interval_columns,
    score_limits,
    site_names,
    to_score_range,
)
from nipype_confound.models.learners import Learner, PlainFeatures, Solution, SplitData
from nipype_confound.models.mapping import redrawn_duals
from nipype_confound.models.model import Covariates, FittedModel
from nipype_confound.models.site_effects import SitePrior, record_sites
from nipype_confound.models.strategies import Strategy
from nipype_confound.models.transforms import Removal
from nipype_confound.models.weights import density_weights, unrepeated_rows
from nipype_confound.numerics import batches, stream
from nipype_confound.options.table import ModelOptions, WeightOptions


@dataclass(frozen=True, eq=False, kw_only=True)
class SplitFit:
    """What is kept of a split's fit to the true targets, once its kernel is out of memory.

    The fit was made among the subjects. Its *duals* are weights on the training subjects, whose product with
    their features, in a second pass, gives the maps and a model's loadings.

    Parameters
    ----------
    split : Split
    predicted, predicted_sd : ndarray
        For the test subjects.
    columns : dict of str to ndarray
        Those of the table of predictions, with the ends of each subject's 95% interval.
    gap_line : GapLine or None
    weights : ndarray or None
        Of the training subjects.
    statistics : dict of str to float
    is_linear : bool
        Whether the score is linear in the transformed features.
    width : float
        Of a curved kernel; NaN for the linear one.
    block_factors, block_shares : ndarray of shape (blocks,)
        What each block's kernel was multiplied by, and its share of the sum.
    map_duals : ndarray of shape (training subjects, 2 * outputs)
        For each output's weight map and activation pattern.
    redrawn_duals : ndarray of shape (training subjects, redraws * outputs)
        For the pattern's interval. Only a condition's first split has any.
    model_duals : ndarray of shape (training subjects, projections)
        For the loadings of `model`.
    model : FittedModel or None
        Of a fit that is to be saved. It lacks all that concerns the features, which `build_model` adds.
    withheld : str
        Why a fit that was to be saved has no model.
    """

    split: Split
    predicted: Array
    predicted_sd: Array
    columns: dict[str, Array]
    gap_line: GapLine | None
    weights: Array | None
    statistics: dict[str, float]
    is_linear: bool
    width: float
    block_factors: Array
    block_shares: Array
    map_duals: Array
    redrawn_duals: Array
    model_duals: Array
    model: FittedModel | None = None
    withheld: str = ""


class _Trained(NamedTuple):
    """A learner and its correction, with a row for each output of each permutation."""

    learner: Learner
    held_out: Callable[[], Array]
    score_range: tuple[Array, ...]
    """A floor and a ceiling, as columns; none for classes."""
    correction: ScoreCorrection
    error_variance: Array | None = None
    """Where the correction knows it, and the learner does not."""


class SplitFitter:
    """A strategy and a split, ready for the true targets or any permutation of them.

    Parameters
    ----------
    cohort : Cohort
    split : Split
    strategy : Strategy
    features : Components, Mixtures or PlainFeatures
        The split's transformed features, in the form that the learner takes.
    options : ModelOptions
    seed : int
    n_features : int
        How many there are before any decomposition, which limits the axes that a model keeps.
    earlier : Removal, optional
        What the features had lost before the strategy's transform.
    weighting : ModelOptions, optional
        The options of the weights, where those are not the model's.
    """

    def __init__(
        self,
        cohort: Cohort,
        split: Split,
        strategy: Strategy,
        features: Components | Mixtures | PlainFeatures,
        options: ModelOptions,
        seed: int,
        *,
        n_features: int = 1,
        earlier: Removal | None = None,
        weighting: ModelOptions | None = None,
    ) -> None:
        self._split, self._strategy, self._weighting = split, strategy, weighting or options
        sample, self._tested = cohort.take(split.train), cohort.take(split.test)
        self._target, self._learner = sample.target, strategy.learner
        self._covariates = Covariates.fit(
            sample,
            options.spline_df,
            as_predictors=strategy.confounds_as_predictors,
            as_offsets=strategy.correction.uses_confounds,
        )
        both = (sample, self._tested)
        terms, test_terms = (self._covariates.terms(part.confounds, len(part)) for part in both)
        self._design, self._test_design = (
            self._covariates.design(part.confounds, len(part)) for part in both
        )
        removal = Removal.of_nothing(len(sample))
        if strategy.transform:
            removal = strategy.transform.removal(cohort, split, options.spline_df)
        removal = earlier.then(removal) if earlier else removal
        self._data = SplitData(
            sample,
            features,
            terms,
            test_terms,
            removal,
            options,
            seed,
            n_features,
            strategy.kernel(options.kernel),
        )
        population = self._covariates.population(sample)
        # Rescans would count several times in a correction. Under weights, a first scan may have none.
        self._people = people = np.arange(len(sample))[
            slice(None) if strategy.weighter else unrepeated_rows(sample)
        ]
        self._correction = strategy.correction.prepared(
            self._target.take(people), self._design[people], population
        )

    def predict(self, permuted: Array, stand_in: Learner | None = None) -> Array:
        """Refit everything to each permutation of the targets, and predict the test subjects.

        Parameters
        ----------
        permuted : ndarray of shape (permutations, cohort)
        stand_in : Learner, optional
            Takes the place of the strategy's learner.

        Returns
        -------
        ndarray of shape (permutations, test subjects[, classes])
        """
        train, learner, parts = self._split.train, stand_in or self._learner, []
        for data, chosen in self._data.by_kernel(permuted[:, train]):
            decomposes_each = bool(self._strategy.weighter and learner.takes_kernel and not stand_in)
            for part in _batches(data, len(chosen), decomposes_each=False):
                rows = chosen[part]
                weights = self._weights(targets := permuted[rows].take(train, axis=1))
                for batch in _batches(data, len(rows), decomposes_each):
                    trained = self._learn(
                        learner, data, targets[batch], None if weights is None else weights[batch]
                    )
                    scores = trained.learner.test_scores()
                    parts.append((rows[batch], self._predictions(trained, scores, self._test_design)))
        order, predicted = (np.concatenate(each) for each in zip(*parts, strict=True))
        return predicted[np.argsort(order)]

    def fit(
        self,
        weights: Array | None = None,
        *,
        gap: bool = False,
        with_redraws: bool = False,
        for_saving: bool = False,
        may_hold_subjects: bool = False,
    ) -> SplitFit:
        """Fit the true targets, and predict the test subjects.

        Parameters
        ----------
        weights : ndarray of shape (training subjects,), optional
            In place of the strategy's own.
        gap : bool
            Also fit the line that corrects the brain-age gap.
        with_redraws : bool
            Also redraw the pattern, for its interval.
        for_saving : bool
            Also keep a model for new subjects.
        may_hold_subjects : bool
            Let that model hold its subjects' data, where it cannot do without.

        Returns
        -------
        SplitFit
        """
        targets = self._target.values[None].astype(float)
        stacked = self._weights(targets) if weights is None else weights[None]
        ((data, _),) = self._data.by_kernel(targets)
        trained = self._learn(self._learner, data, targets, stacked)
        solutions = self._solutions(trained, data, targets, stacked)
        model = self._model(trained, solutions, data, stacked, gap, for_saving)
        projections = [solution.test_projections(data.features) for solution in solutions]
        predicted, spread = model.predict_projected(
            projections, data.features.test_norms, self._tested.confounds
        )
        no_duals = np.empty((len(data.sample), 0))
        fit = SplitFit(
            split=self._split,
            predicted=predicted,
            predicted_sd=spread,
            columns=self._columns(model, predicted, spread),
            gap_line=model.gap_line,
            weights=None if stacked is None else stacked[0],
            statistics=_joined_statistics(solutions) | dict(model.statistics),
            is_linear=data.curve is None and all(solution.is_linear for solution in solutions),
            width=data.curve.width if data.curve else np.nan,
            block_factors=data.block_factors,
            block_shares=data.block_shares,
            map_duals=np.hstack([solution.map_duals(data.features, data.curve) for solution in solutions]),
            redrawn_duals=redrawn_duals(data.components, data.sample, seed=0) if with_redraws else no_duals,
            model_duals=no_duals,
        )
        if not for_saving:
            return fit
        model = replace(model, statistics={**fit.statistics, "n_train": len(data.sample)})
        try:
            model, duals = self._learner.saved_form(model, solutions, data, fit.weights, may_hold_subjects)
        except HoldsSubjectsError as error:
            return replace(fit, withheld=str(error))
        return replace(fit, model=model, model_duals=duals)

    def _columns(self, model: FittedModel, predicted: Array, spread: Array) -> dict[str, Array]:
        """At a site that training lacked, an interval allows for its shift, as a saved model's does."""
        margins = model.margins(predicted, site_names(self._tested))
        if margins is not None and model.sites:
            margins = np.hypot(margins, self._is_at_new_site * SitePrior.of(model.sites).reach)
        ends = interval_columns(predicted, margins, model.score_range)
        return self._target.table_columns(predicted, spread, model.threshold) | ends

    @property
    def _is_at_new_site(self) -> Array:
        trained, tested = self._data.sample.site, self._tested.site
        if trained is None or tested is None:
            return np.zeros(len(self._tested), bool)
        return ~np.isin(tested.codes, trained.codes)

    def _solutions(
        self, trained: _Trained, data: SplitData, targets: Array, weights: Array | None
    ) -> list[Solution]:
        outputs = self._target.coded(targets)[0]
        if len(outputs) > 1:
            return [
                self._learner.fit(data, row[None], weights).solution().without_variance() for row in outputs
            ]
        solution, variance = trained.learner.solution(), trained.error_variance
        return [solution if variance is None else solution.with_noise(float(variance[0]))]

    def _model(
        self,
        trained: _Trained,
        solutions: Sequence[Solution],
        data: SplitData,
        weights: Array | None,
        gap: bool,
        for_saving: bool,
    ) -> FittedModel:
        """Join the fitted parts, and add what only held-out predictions can tell."""
        sample, is_score = data.sample, not self._target.is_categorical
        nobody, targets = sample.take(np.empty(0, int)), self._target.values[None].astype(float)
        limits = tuple(float(limit[0, 0]) for limit in trained.score_range)
        model = FittedModel(
            strategy=self._strategy.name,
            target=nobody.target,
            confounds=nobody.confounds,
            site_name=sample.site.name if sample.site else "",
            covariates=self._covariates,
            readouts=tuple(solution.readout for solution in solutions),
            correction=trained.correction,
            score_range=limits if np.isfinite(limits).any() else (),
            round_scores=data.options.round_scores,
        )
        if not self._learner.has_held_out_scores:
            return _with_prior(model, self._target.prior())
        held_out = self._held_out_predictions(trained, data, targets, weights)
        if is_score:
            # A strategy's own weights aim at the population; the others get the usual ones.
            aimed = density_weights(sample, targets, WeightOptions()) if weights is None else weights
            margin, widths = fit_intervals(sample, held_out, aimed[0])
            ends = zip(("floor", "ceiling"), limits, strict=True)
            statistics = {name: limit for name, limit in ends if np.isfinite(limit)}
            model = replace(model, margin=margin, widths=widths, statistics=statistics)
        else:
            model = _with_prior(model, self._target.take(self._people).prior(held_out[self._people]))
        if gap:
            model = replace(model, gap_line=GapLine.fit(targets[0], held_out))
        if for_saving or (is_score and self._is_at_new_site.any()):
            by_site, own = self._with_sites_left_out(trained, data), None if weights is None else weights[0]
            model = replace(model, sites=record_sites(sample, held_out, by_site, own))
        return model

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
        people = self._people
        corrected = self._correction.fit(
            lambda: held_out().take(people, 1), targets.take(people, 1), weights, learner.gives_probabilities
        )
        return _Trained(learner, held_out, self._score_range(targets), *corrected)

    def _score_range(self, targets: Array) -> tuple[Array, ...]:
        """The user's; or else where the target is censored, or where each row of its values plainly stops."""
        if self._target.is_categorical:
            return ()
        options = self._data.options
        low, high = np.clip(options.score_range or self._target.limits, *self._target.limits)[:, None]
        if not (options.score_range or options.unbounded):
            floors, ceilings = score_limits(targets, self._data.sample.units)
            low, high = np.maximum(low, floors), np.minimum(high, ceilings)
        return low[:, None], high[:, None]

    def _held_out_predictions(
        self, trained: _Trained, data: SplitData, targets: Array, weights: Array | None
    ) -> Array:
        """Predict each training subject from a fit without their unit."""
        if data.removal.is_pooled:  # a test subject stays in that adjustment, so a held-out one must too
            as_adjusted = replace(data, removal=Removal(data.removal.design[:, :0]))
            rows = self._target.coded(targets)[0]
            row_weights = None if weights is None else np.repeat(weights, len(rows), axis=0)
            held_out = self._learner.fit(as_adjusted, rows, row_weights).held_out_scores()
        else:
            held_out = trained.held_out()
        return self._predictions(trained, held_out, self._design)[0]

    def _with_sites_left_out(self, trained: _Trained, data: SplitData) -> Array | None:
        """Predict each from a fit without their whole site, unless an adjustment needs that site's terms."""
        sample = data.sample
        if sample.site is None or np.ptp(sample.site.codes) == 0 or data.removal.design.size:
            return None
        if (scores := trained.learner.scores_without_site(by_appearance(sample.site.codes))) is None:
            return None
        design = self._covariates.design(sample.with_unknown_site().confounds, len(sample))
        return self._predictions(trained, scores, design)[0]

    def _predictions(self, trained: _Trained, scores: Array, design: Array) -> Array:
        predicted = self._target.decoded(trained.correction.apply(scores, design))
        return to_score_range(predicted, trained.score_range, self._data.options.round_scores)


def _with_prior(model: FittedModel, prior: Array) -> FittedModel:
    """Make the shares that a classifier's probabilities assume its thresholds, and record them."""
    shares = prior.tolist()
    statistics = dict(zip(model.target.prior_columns, shares, strict=True))
    return replace(model, threshold=shares if len(shares) > 1 else shares[0], statistics=statistics)


def _held_out_scores(learner: Learner, data: SplitData, rows: Array, weights: Array | None) -> Array:
    """Refit any adjustment on controls too: it draws them together, which would pass for signal."""
    if data.removal.controls is None:
        return learner.held_out_scores()
    scores = np.empty(rows.shape)
    for among, inner in data.inner_folds:
        refitted = learner.fit(inner, rows[:, among], None if weights is None else weights[:, among])
        scores[:, ~among] = refitted.test_scores()
    return scores


def _joined_statistics(solutions: Sequence[Solution]) -> dict[str, float]:
    """Add up the outputs' likelihoods, and average their other statistics."""
    joined = {}
    for name in solutions[0].statistics:
        values = [solution.statistics[name] for solution in solutions]
        joined[name] = float(np.sum(values) if name == "log_marginal_likelihood" else np.mean(values))
    return joined


def _batches(data: SplitData, n_permutations: int, decomposes_each: bool) -> list[slice]:
    """Divide the permutations into batches that are fitted together.

    Those that share a decomposition gain from large products. Those with their own do not, and are
    quicker in batches whose memory is used again than in ones that the system must supply afresh.
    """
    n_outputs, n_train = len(data.sample.target.output_levels) or 1, len(data.sample)
    n_columns = data.terms.columns.shape[1] + data.removal.design.shape[1]
    if decomposes_each and (rank := len(data.features.eigenvalues)):
        return batches(n_permutations, n_outputs * n_train * (4 + n_columns + rank), 2**20)
    return batches(n_permutations, n_outputs * (8 * n_train + 8 * n_columns**2), 2**24)
