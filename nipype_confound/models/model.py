"""A fitted strategy that stands alone: from a new subject's features and confounds to a prediction."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from nipype_confound.data.cohort import Array, Cohort, Variable
from nipype_confound.data.encoding import Coding, Encoding, Terms
from nipype_confound.data.targets import Target
from nipype_confound.errors import InputError, listing
from nipype_confound.evaluation.brain_age import GapLine
from nipype_confound.models.corrections import ScoreCorrection, interval_columns, to_score_range
from nipype_confound.models.gp.kernels import Expansion
from nipype_confound.models.learners import Readout
from nipype_confound.models.network import Network
from nipype_confound.models.site_effects import LocalSite, SiteRecord
from nipype_confound.models.sklearn_adapter import EstimatorReadout
from nipype_confound.models.strategies import Strategy
from nipype_confound.models.transforms import NO_COLUMNS, FeatureMap, Regressors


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
        if not strategy.correction.uses_confounds:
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

    def population(self, sample: Cohort) -> tuple[Array, Array] | None:
        """The targets and the design of the population's table, if there is one."""
        if (table := sample.population) is None:
            return None
        return table.target.values, self.design(table.confounds, len(table.target.values))


@dataclass(frozen=True, eq=False)
class Predictor:
    covariates: Covariates
    readouts: tuple[Readout, ...]
    """One for each of the target's outputs. Ours share the projections equally, in order."""
    output: ScoreCorrection
    target: Target
    score_range: tuple[float, ...]
    round_scores: bool
    margin: float | None
    """Half the width of a person's interval: None for classes, and NaN in a model saved without one."""
    gap_line: GapLine | None = None

    @property
    def takes_features(self) -> bool:
        """Whether it is a user's estimator, whose projections are the transformed features themselves."""
        return isinstance(self.readouts[0], EstimatorReadout)

    def predict(self, projections: Array, norms: Array, confounds: Sequence[Variable]) -> tuple[Array, Array]:
        terms = self.covariates.terms(confounds, len(norms))
        design = self.covariates.design(confounds, len(norms))
        n_outputs = len(self.readouts)
        shares = [projections] * n_outputs if self.takes_features else np.hsplit(projections, n_outputs)
        parts = zip(self.readouts, shares, strict=True)
        scores, spreads = zip(*(_read(readout, own, norms, terms) for readout, own in parts), strict=True)
        predicted = self.target.decoded(self.output.apply(np.array(scores), design))[0]
        predicted = to_score_range(predicted, self.score_range, self.round_scores)
        return predicted, self.target.spread(predicted, spreads[0])


def _read(readout: Readout, projections: Array, norms: Array, terms: Terms) -> tuple[Array, Array]:
    if isinstance(readout, EstimatorReadout):
        return readout.scores(np.hstack([projections, terms.columns[:, 1:]])), np.full(len(norms), np.nan)
    if isinstance(readout, Network):
        return readout.from_projections(projections), np.full(len(norms), np.nan)
    return readout.predict(projections, norms, terms.columns)


MOST_LOADINGS = 2**20
"""Values in the axes that a saved model keeps for its variance."""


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
    """For a squared-exponential kernel. The loadings are then its landmarks, or the axes that they lie on."""
    sites: SiteRecord | None = None
    """None in the first release's files, and for a model that has no held-out predictions."""
    local_sites: tuple[LocalSite, ...] = ()
    """The sites that it has been adapted to. `models.adaptation` applies them."""
    allows_for_new_sites: bool = True
    """Whether it is less sure of a site that it was not trained on, unasked. Older models are not."""

    @property
    def needed_confounds(self) -> tuple[Variable, ...]:
        return tuple({_key(confound.name): confound for confound, _ in self.uses}.values())

    @property
    def removed_variables(self) -> tuple[Variable, ...]:
        """The confounds of any adjustment of the features."""
        return (*(self.confounds if self.regressors else ()), *self.earlier_confounds)

    def take(self, columns: Array) -> "Model":
        """Return the same model of fewer features, among which are all that it uses."""
        assert self.feature_map is not None
        return replace(
            self,
            feature_map=self.feature_map.take(columns),
            loadings=self.loadings[:, columns],
            bound=self.bound[columns] if isinstance(self.bound, np.ndarray) else self.bound,
            scale=None if self.scale is None else self.scale[columns],
        )

    def predict(self, features: Array, confounds: Sequence[Variable]) -> tuple[Array, Array]:
        """Predictions and their standard deviations. `confounds` are coded as `recoded` gives them."""
        transformed = self.standardised(features, confounds)
        if self.bound is not None:
            transformed = np.clip(transformed, -self.bound, self.bound)
        if self.scale is not None:
            transformed *= self.scale
        own = confounds[: min(len(self.confounds), len(confounds) - len(self.earlier_confounds))]
        projections = transformed if self.predictor.takes_features else transformed @ self.loadings.T
        norms = (transformed**2).sum(axis=1)
        if self.expansion:
            projections = self.expansion.projections(projections, norms)
            if self.expansion.points is None:  # the exact variance takes the kernel's own diagonal
                norms = np.ones(len(norms))
        return self.predictor.predict(projections, norms, own)

    def standardised(self, features: Array, confounds: Sequence[Variable]) -> Array:
        """The features after any adjustment, in the training sample's standard deviations."""
        nothing = np.empty((len(features), 0))
        if self.feature_map is None:
            return nothing
        design, sites = self.design(confounds) if self.removed_variables else (nothing, None)
        kept = self.regressors.kept_columns if self.regressors else NO_COLUMNS
        return self.feature_map.apply(features.astype(float), design, sites, kept)

    def design(self, confounds: Sequence[Variable]) -> tuple[Array, Array | None]:
        """The columns whose effects the feature map takes off, and ComBat's sites."""
        n_own = len(confounds) - len(self.earlier_confounds)
        nothing = np.empty((len(confounds[0].values), 0))
        design, sites = self.regressors.of(confounds[:n_own]) if self.regressors else (nothing, None)
        if self.earlier_encoding:
            design = np.hstack([design, self.earlier_encoding.design(confounds[n_own:])])
        return design, sites

    @property
    def codings(self) -> list[Coding]:
        """How each of the `recoded` confounds was distributed in training."""
        return [coding for _, coding in self.uses]

    def columns_of(self, predicted: Array, spread: Array, margins: Any) -> dict[str, Array]:
        """Predictions, and the interval or class that follows from them, as the columns of a table."""
        return {
            **self.target.table_columns(predicted, spread),
            **interval_columns(predicted, margins, self.predictor.score_range),
            **self.target.decisions(predicted, self.threshold),
        }

    def recoded(self, given: Sequence[Variable], may_be_unseen: Sequence[str] = ()) -> list[Variable]:
        """New subjects' confounds in this model's codes.

        A level that it has not learnt is refused, except in the confounds named, where its code is -1.
        """
        by_name, lenient = (
            {_key(confound.name): confound for confound in given},
            set(map(_key, may_be_unseen)),
        )
        return [
            self._recoded(known, coding, by_name[_key(known.name)], _key(known.name) in lenient)
            for known, coding in self.uses
        ]

    def seen_codes(self, name: str) -> Array:
        """Those of a confound's levels whose effects it has learnt; none if it does not use the confound."""
        return next(
            (coding.seen for known, coding in self.uses if same_name(known.name, name)), np.empty(0, int)
        )

    def trained_levels(self, name: str) -> list[str]:
        """The levels of a confound that it was trained on, whether or not it uses them."""
        variables = (*(known for known, _ in self.uses), *self.confounds)
        levels = next((known.levels for known in variables if same_name(known.name, name)), ())
        seen = self.seen_codes(name)
        if not len(seen) and self.sites and same_name(self.sites.site_name, name):
            seen = self.sites.seen
        return [level for code, level in enumerate(levels) if code in seen or not len(seen)]

    @property
    def uses(self) -> list[tuple[Variable, Coding]]:
        """Each variable that enters a prediction, with its coding, in the order of `recoded`."""
        covariates, preserved = (
            self.predictor.covariates,
            self.regressors.preserved if self.regressors else None,
        )
        own = self.regressors.encoding if self.regressors else covariates.predictors or covariates.offsets
        stages = (
            (self.confounds, own),
            (preserved.variables, preserved.encoding) if preserved else ((), None),
            (self.earlier_confounds, self.earlier_encoding),
        )
        return [
            pair
            for confounds, encoding in stages
            if encoding
            for pair in zip(confounds, encoding.codings, strict=True)
        ]

    def _recoded(self, known: Variable, coding: Coding, new: Variable, may_be_unseen: bool) -> Variable:
        if not known.is_categorical:
            if new.is_categorical:
                raise InputError(
                    f"'{known.name}' was a number in training, but here it holds {listing(new.levels)}."
                )
            return new
        seen = sorted(coding.seen)
        codes = {known.levels[code].casefold(): code for code in seen}
        unseen = [level for level in new.levels if level.casefold() not in codes]
        if unseen and not may_be_unseen:
            raise unlearnt_levels(self.strategy, known.name, unseen, [known.levels[code] for code in seen])
        recoded = np.array([codes.get(level.casefold(), -1) for level in new.levels])
        return replace(known, values=recoded[new.codes])


def unlearnt_levels(strategy: str, confound: str, unseen: Iterable[str], seen: Iterable[str]) -> InputError:
    """Return the refusal of new subjects at levels of a confound that a model was not trained on."""
    return InputError(
        f"{strategy} has not learnt the effect of {confound} {listing(unseen)}: it was trained on "
        f"{listing(seen, 20)}. Pass --unseen-level average to predict with wider intervals, or train again "
        "with some of these subjects. For a new site, `adapt` calibrates the model from a few of them."
    )


def same_name(first: str, second: str) -> bool:
    return _key(first) == _key(second)


def _key(name: str) -> str:
    return name.strip().casefold()
