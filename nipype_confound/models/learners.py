"""The learners that a strategy can hold. Each fits many permutations of the targets at once."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from copy import copy
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from nipype_confound.data.cohort import Array, Cohort
from nipype_confound.data.encoding import Terms, design_of
from nipype_confound.data.splits import Plan, assign_folds
from nipype_confound.errors import InputError
from nipype_confound.models import disclosure
from nipype_confound.models.base import Part, require_two_classes
from nipype_confound.models.corrections import ScoreCorrection
from nipype_confound.models.gp.curves import Curve, curves_of
from nipype_confound.models.gp.kernels import Components, Mixtures, best_log_likelihood, share_grid
from nipype_confound.models.gp.regression import (
    GPReadout,
    GroupedGP,
    fit_gp,
    held_out_predictions,
    is_large,
    levels_as_kernel,
    reweighted_predictions,
)
from nipype_confound.models.gp.ridges import Ridges
from nipype_confound.models.model import FittedModel, Readout
from nipype_confound.models.network import DEFAULT_COST_FACTOR, confound_levels, fit_network
from nipype_confound.models.transforms import Removal
from nipype_confound.numerics import batches, stream
from nipype_confound.options.table import ModelOptions


class PlainFeatures(NamedTuple):
    """A split's transformed features themselves, for a learner that takes no kernel."""

    train_scores: Array
    test_scores: Array

    @classmethod
    def from_features(cls, train: Array, test: Array) -> "PlainFeatures":
        """Hold the features as they are."""
        return cls(train, test)

    @property
    def test_norms(self) -> Array:
        """Each test subject's squared length."""
        return np.vecdot(self.test_scores, self.test_scores)


@dataclass(frozen=True, eq=False)
class SplitData:
    """Everything about one split that stays the same when the targets are permuted.

    Parameters
    ----------
    sample : Cohort
        The training subjects.
    features : Components or PlainFeatures
        ``train_scores`` and ``test_scores`` are a learner's inputs, subjects by columns. Those of
        `Components` are principal components of the transformed training features, the largest first.
        Until `by_kernel`, they may be `Mixtures`.
    terms, test_terms : Terms
        An intercept, and any confounds that are predictors.
    removal : Removal
        What has been regressed out of the features.
    options : ModelOptions
    seed : int
    n_features : int
    kernel : {"linear", "auto", "rbf"}
    curve : Curve, optional
        Where `features` are of a curved kernel, that kernel.
    block_factors, block_shares : ndarray of shape (blocks,)
        What each block's kernel was multiplied by, and its share of the sum.
    """

    sample: Cohort
    features: Any
    terms: Terms
    test_terms: Terms
    removal: Removal
    options: ModelOptions
    seed: int
    n_features: int = 1
    kernel: str = "linear"
    curve: Curve | None = None
    block_factors: Array = field(default_factory=lambda: np.ones(1))
    block_shares: Array = field(default_factory=lambda: np.ones(1))

    def by_kernel(self, targets: Array) -> Iterator[tuple["SplitData", Array]]:
        """Yield the data with each kernel that some rows of `targets` find likeliest, and those rows.

        The mixture of the blocks is chosen first, and then its curve.
        """
        if isinstance(self.features, Mixtures):
            for mixed, rows in self._likeliest(self._mixed, len(self.features.factors), targets):
                yield from ((data, rows[among]) for data, among in mixed.by_kernel(targets[rows]))
        elif self.kernel == "linear":
            yield self, np.arange(len(targets))
        else:
            yield from self._likeliest(self._curved.__getitem__, len(self._curved), targets)

    def _likeliest(
        self, candidate: Callable[[int], "SplitData"], n_candidates: int, targets: Array
    ) -> Iterator[tuple["SplitData", Array]]:
        best = np.argmax([candidate(index)._evidence(targets) for index in range(n_candidates)], axis=0)
        for index in np.unique(best):
            yield candidate(index), np.flatnonzero(best == index)

    def _evidence(self, targets: Array) -> Array:
        """The kernel's log posterior, for each row of the targets."""
        target, prior = self.sample.target, self.curve.log_prior if self.curve else 0
        if target.is_categorical and self.kernel == "auto":
            parts = batches(len(targets), 8 * len(self.sample) * len(target.levels), 2**24)
            return prior + np.concatenate([self._class_evidence(targets[rows]) for rows in parts])
        rows, grouped = target.coded(targets).reshape(-1, len(self.sample)), self.grouped(self.features)
        each = grouped.best_log_likelihood(rows) if grouped else best_log_likelihood(self.features, rows)
        return prior + each.reshape(len(targets), -1).sum(axis=1)

    def _class_evidence(self, classes: Array) -> Array:
        """The log likelihood of calibrated held-out scores.

        By a normal likelihood a curve would win just by levelling off at 0 and 1, as calibration does anyway.
        """
        target, n_train = self.sample.target, len(self.sample)
        rows, alone = (
            target.coded(classes).reshape(-1, n_train),
            replace(self, terms=Terms.bias_only(n_train)),
        )
        held_out = GaussianProcess().fit(alone, rows, None).held_out_scores()
        calibration = target.calibrated(
            ScoreCorrection.identity(len(rows), 0), lambda: held_out, classes, None
        )
        chances = calibration.apply(held_out, np.empty((n_train, 0)))
        likelihoods = rows * chances if target.output_levels else np.abs(1 - rows - chances)
        of_the_truth = likelihoods.reshape(len(classes), -1, n_train).sum(axis=1)
        return np.log(of_the_truth + 1e-12).mean(axis=1) * (self.sample.units.max() + 1)

    def _mixed(self, mixture: int) -> "SplitData":
        factors = self.features.factors
        return replace(
            self,
            features=self.features.components(mixture),
            block_factors=factors[mixture],
            block_shares=share_grid(factors.shape[1])[mixture],
        )

    def _curves(self) -> list[Curve | None]:
        return curves_of(self.kernel, self.features, self.sample.units, self.n_features)

    @cached_property
    def _curved(self) -> list["SplitData"]:
        return [self._with_curve(curve) for curve in self._curves()]

    def _with_curve(self, curve: Curve | None) -> "SplitData":
        return replace(self, features=curve.components if curve else self.features, curve=curve)

    def grouped(self, components: Components) -> GroupedGP | None:
        """Return the GP of a kernel that allows for the subjects' groups; None if no two share one."""
        units, removed = self.sample.units, self.removal.design
        if not 1 < units.max() + 1 < len(units):
            return None
        return GroupedGP(components, self.terms, units, removed[:, :0] if self.removal.is_pooled else removed)

    @cached_property
    def ridges(self) -> Ridges:
        """The kernel's ridge regressions, which every batch of permutations shares."""
        return self.ridges_by(self.sample.units)

    def ridges_by(self, units: Array) -> Ridges:
        """Return the same, with other units to leave out."""
        design, grouped = (
            design_of(self.sample.confounds, self.options.spline_df),
            self.grouped(self.features),
        )
        return Ridges(
            self.features, design, units, self.removal.design, grouped.repeat_weights if grouped else None
        )

    @property
    def components(self) -> Components:
        """The decomposed kernel, which for plain features is the linear one."""
        features = self.features
        return features if isinstance(features, Components) else Components.from_features(*features)

    @cached_property
    def inner_folds(self) -> list[tuple[Array, "SplitData"]]:
        """Five splits of the training set, each with its own adjustment, and the mask of who trains in it."""
        train = (self.curve.linear if self.curve else self.features).train_scores
        folds = assign_folds(self.sample, 5, stream(self.seed, "inner"), by_target=False)
        return [(folds != fold, self._inner_fold(train, folds != fold)) for fold in np.unique(folds)]

    def _inner_fold(self, train: Array, among: Array) -> "SplitData":
        adjusted = self.removal.refitted(train, among)
        features = self.features.from_features(adjusted[among], adjusted[~among])
        inner = replace(
            self,
            sample=self.sample.take(np.flatnonzero(among)),
            features=features,
            terms=replace(self.terms, columns=self.terms.columns[among]),
            test_terms=replace(self.terms, columns=self.terms.columns[~among]),
        )
        if self.curve is None:
            return inner
        alike = (curve for curve in inner._curves() if curve and curve.width == self.curve.width)
        return inner._with_curve(next(alike, None))


@dataclass(frozen=True, eq=False)
class Solution:
    """What a learner found for one output of the true targets, in terms of the kernel's components.

    Parameters
    ----------
    readout : Readout
        It takes ``scores @ loadings``.
    loadings : ndarray of shape (components, projections)
    direction : ndarray of shape (components,)
        The score's slope along each component.
    statistics : dict of str to float
        For the table of fits.
    is_linear : bool
        Whether the score is linear in what the learner was given.
    """

    readout: Readout
    loadings: Array
    direction: Array
    statistics: dict[str, float] = field(default_factory=dict)
    is_linear: bool = True

    @classmethod
    def linear(cls, intercept: float, coefficients: Array, noise_variance: float) -> "Solution":
        """Describe the model ``intercept + features.train_scores @ coefficients``.

        Parameters
        ----------
        intercept : float
        coefficients : ndarray of shape (components,)
            One for every component of `SplitData.features`, with 0 for any that the model ignores.
        noise_variance : float
            The variance of its errors on new subjects, such as that of its held-out ones. Its root is
            ``predicted_sd``.
        """
        readout = GPReadout(
            np.array([intercept]), np.zeros((1, 1)), signal=0.0, noise_variance=noise_variance
        )
        return cls(readout, np.column_stack([coefficients, np.zeros_like(coefficients)]), coefficients)

    def test_projections(self, features: Any) -> Array:
        """Return what the readout takes for the split's test subjects."""
        return features.test_scores @ self.loadings

    def map_duals(self, features: Any, curve: Curve | None) -> Array:
        """Return the training subjects' weights that give a weight map and an activation pattern, as columns.

        A curved model's weights are its mean gradient over the training subjects. The pattern (Haufe et al.
        2014) is scaled to be each feature's correlation with the model's score.
        """
        scores = features.basis @ (np.sqrt(features.eigenvalues) * self.direction)
        scores -= scores.mean()
        spread = np.sqrt(len(scores) * (scores @ scores))
        linear, slopes = (
            (curve.linear, curve.mean_gradient(self.direction)) if curve else (features, self.direction)
        )
        return np.column_stack([linear.duals(slopes[:, None]), scores / (spread or np.inf)])

    def without_variance(self) -> "Solution":
        """Return it without the loadings that only a GP's variance needs."""
        if not isinstance(self.readout, GPReadout):
            return self
        return replace(self, loadings=self.loadings[:, : 1 + len(self.readout.term_coefficients)])

    def with_noise(self, variance: float) -> "Solution":
        """Return it with the variance of its errors, as a correction has found that."""
        assert isinstance(self.readout, GPReadout)
        statistics = {**self.statistics, "noise_sd": variance**0.5}
        return replace(self, readout=replace(self.readout, noise_variance=variance), statistics=statistics)


class Learner(Part, ABC):
    """A model of the target, fitted to many permutations of one training set's targets at once.

    A subclass writes `_learn`, `test_scores`, `held_out_scores` and `solution`. One whose score is linear
    in the features returns `Solution.linear`, and is then mapped, saved and adapted.
    """

    takes_kernel: ClassVar[bool] = True
    """Whether `SplitData.features` are `Components`, and not `PlainFeatures`."""
    takes_weights: ClassVar[bool] = False
    has_held_out_scores: ClassVar[bool] = True
    """False only for a classifier that `gives_probabilities`: any other is calibrated by them."""
    is_slow: ClassVar[bool] = False
    """Whether each permutation needs an optimisation of its own."""
    gives_probabilities: bool = False

    def fit(self, data: SplitData, targets: Array, weights: Array | None) -> Self:
        """Return a fitted copy.

        Parameters
        ----------
        data : SplitData
        targets : ndarray of shape (permutations, training subjects)
            Scores, or 0 and 1 for a class.
        weights : ndarray of the same shape, or None
        """
        fitted = copy(self)
        fitted._learn(data, targets, weights)
        return fitted

    @abstractmethod
    def _learn(self, data: SplitData, targets: Array, weights: Array | None) -> None:
        """Fit, and keep in attributes what the other methods need."""

    @abstractmethod
    def test_scores(self) -> Array:
        """Return the test subjects' predictions before any correction, a row for each permutation."""

    def held_out_scores(self, units: Array | None = None) -> Array:
        """Predict each training subject from a fit that left out their whole group.

        Parameters
        ----------
        units : ndarray of shape (training subjects,), default: ``data.sample.units``
            Each subject's group, as a code from 0: their family, or for a new site their site.

        Returns
        -------
        ndarray of shape (permutations, training subjects)
        """
        raise NotImplementedError(f"{self!r} needs held_out_scores, for its intervals and corrections.")

    @abstractmethod
    def solution(self) -> Solution:
        """Return what was found for the first row of the targets."""

    def scores_without_site(self, sites: Array) -> Array | None:
        """Return `held_out_scores` from fits without each whole site, or None if it cannot make those."""
        return self.held_out_scores(sites)

    def saved_form(
        self,
        model: FittedModel,
        solutions: Sequence[Solution],
        data: SplitData,
        weights: Array | None,
        may_hold_subjects: bool,
    ) -> tuple[FittedModel, Array]:
        """Reduce a fit to what prediction needs. See `disclosure.saved_form`, which serves any kernel."""
        return disclosure.saved_form(model, solutions, data, weights, may_hold_subjects)

    def check_weights(self, cohort: Cohort, strategy: str) -> None:
        """Raise `InputError` if it cannot be fitted with instance weights."""
        if not self.takes_weights:
            raise InputError(f"{strategy} needs a model that takes weights, and {self!r} does not.")

    def fits_confounds_alone(self, sample: Cohort) -> bool:
        """Return whether it can be fitted with no features. Where not, the GP takes its place."""
        return True

    def stand_in(self, n_train: int, rank: int) -> "Learner | None":
        """Return a cheaper learner for weighted permutations of a kernel of this size, if one is needed."""
        return None


class GaussianProcess(Learner):
    """Gaussian process regression, with hyperparameters that maximise the marginal likelihood.

    Where subjects come in groups it is a `GroupedGP`.

    References
    ----------
    Rao et al. (2017), NeuroImage 150, 23-49, Eq. 20-27 and 33-34.
    """

    options, takes_weights = ("kernel",), True

    def _learn(self, data: SplitData, targets: Array, weights: Array | None) -> None:
        self._terms = data.terms
        if data.terms.many_levels.size and not data.features.eigenvalues.size:
            features, terms, test_terms = levels_as_kernel(data.terms, data.test_terms)
            data = replace(data, features=features, terms=terms, test_terms=test_terms)
        self._data, self._targets = data, targets
        if grouped := data.grouped(data.features):
            self._fit = grouped.fit(targets, weights)
        else:
            self._fit = fit_gp(data.features, data.terms, targets, weights)

    def saved_form(
        self,
        model: FittedModel,
        solutions: Sequence[Solution],
        data: SplitData,
        weights: Array | None,
        may_hold_subjects: bool,
    ) -> tuple[FittedModel, Array]:
        if grouped := data.grouped(data.features):
            weights = grouped.repeat_weights * (1 if weights is None else weights)
        return super().saved_form(model, solutions, data, weights, may_hold_subjects)

    def stand_in(self, n_train: int, rank: int) -> Learner | None:
        return Reweighted() if is_large(n_train, rank) else None

    def test_scores(self) -> Array:
        return self._fit.predict(self._data.features.test_scores, self._data.test_terms)

    def held_out_scores(self, units: Array | None = None) -> Array:
        data = self._data
        units = data.sample.units if units is None else units
        return held_out_predictions(self._fit, data.terms, self._targets, units, data.removal.design)

    def solution(self) -> Solution:
        fit, terms = self._fit, self._terms
        fit = fit if terms is self._data.terms else fit.with_levels_as_terms(terms, self._targets)
        readout = fit.readout()
        statistics = {
            "log_marginal_likelihood": float(fit.log_marginal_likelihood[0]),
            "noise_sd": float(np.sqrt(readout.noise_variance)),
            "signal_sd": float(np.sqrt(readout.noise_variance * readout.signal)),
            "bias_sd": float(np.sqrt(readout.noise_variance * fit.prior[0, 0, 0])),
            "degrees_of_freedom": float(fit.shrinkage[0].sum()),
        }
        return Solution(readout, fit.loadings(), fit.coefficients[0], statistics)


class Reweighted(GaussianProcess):
    """A cheaper stand-in for the weighted GP, for permutation tests in large cohorts.

    Its hyperparameters and its held-out scores are those of the unweighted fit.
    """

    def _learn(self, data: SplitData, targets: Array, weights: Array | None) -> None:
        super()._learn(data, targets, None)
        given = np.ones(targets.shape) if weights is None else weights
        self._weights = given * self._fit.spectrum.root_weights**2

    def test_scores(self) -> Array:
        return reweighted_predictions(self._data.features, self._targets, self._weights, self._fit.signal)


class AveragedRidges(Learner):
    """The score of `prior-corrected`. Only the correction that follows knows the size of its errors."""

    options = ("kernel", "spline_df")

    def _learn(self, data: SplitData, targets: Array, weights: Array | None) -> None:
        self._data, self._targets, self._components = data, targets, data.features
        self._fit, shares = data.ridges.averaged(targets), data.ridges.shares
        shares = np.full(len(data.sample), 1 / len(data.sample)) if shares is None else shares / shares.sum()
        centre = shares @ data.features.basis * np.sqrt(data.features.eigenvalues)
        self._level = targets @ shares
        self._intercept = self._level - self._fit.coefficients @ centre

    def test_scores(self) -> Array:
        return self._intercept[:, None] + self._fit.coefficients @ self._components.test_scores.T

    def held_out_scores(self, units: Array | None = None) -> Array:
        fit = self._fit if units is None else self._data.ridges_by(units).averaged(self._targets)
        return self._level[:, None] + fit.held_out

    def solution(self) -> Solution:
        return Solution.linear(self._intercept[0], self._fit.coefficients[0], noise_variance=0.0)


class BiasAware(Learner):
    """Ferrari's cost, on the cells of all the confounds; a continuous one is cut at its median."""

    options = ("cost_factor", "choose_cost_factor", "cost_form")
    gives_probabilities, is_slow, has_held_out_scores = True, True, False

    def check(self, cohort: Cohort, plan: Plan, options: ModelOptions, strategy: str) -> None:
        require_two_classes(cohort, strategy)

    def details(self, options: Mapping[str, Any]) -> Iterator[str]:
        if options.get("choose_cost_factor"):
            yield f"{options.get('cost_form', 'symmetric')} cost with k chosen in each training set"
        elif options.get("cost_factor"):
            yield f"{options.get('cost_form', 'symmetric')} cost with k = {options['cost_factor']:.3g}"

    def _learn(self, data: SplitData, targets: Array, weights: Array | None) -> None:
        sample, options = data.sample, data.options
        self._components: Components = data.features
        levels = confound_levels(sample.confounds)
        cost_factor = None if options.choose_cost_factor else options.cost_factor or DEFAULT_COST_FACTOR
        choices: dict[str, Any] = {"form": options.cost_form, "seed": data.seed, "groups": sample.groups}
        scores = self._components.train_scores
        self._networks = [
            fit_network(scores, row, levels, cost_factor=cost_factor, **choices) for row in targets
        ]

    def test_scores(self) -> Array:
        return np.array([network.probability(self._components.test_scores) for network in self._networks])

    def solution(self) -> Solution:
        network = self._networks[0]
        hidden = np.tanh(self._components.train_scores @ network.first_layer + network.hidden_bias)
        direction = network.first_layer @ (network.second_layer * (1 - hidden**2).mean(axis=0))
        return Solution(
            network, network.first_layer, direction, {"cost_factor": network.cost_factor}, is_linear=False
        )
