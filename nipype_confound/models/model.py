"""A fitted strategy that stands alone: from a new subject's features and confounds to a prediction."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Protocol

import numpy as np

from nipype_confound.data.cohort import Array, Cohort, Variable
from nipype_confound.data.encoding import Coding, Encoding, Terms
from nipype_confound.data.spaces import FeatureSpace, TableSpace
from nipype_confound.data.targets import Target
from nipype_confound.errors import InputError, listing
from nipype_confound.evaluation.brain_age import GapLine
from nipype_confound.models.corrections import ScoreCorrection
from nipype_confound.models.gp.curves import Expansion, QuadraticForm
from nipype_confound.models.intervals import Widths, interval_columns, to_score_range
from nipype_confound.models.site_effects import LocalSite, SiteRecord
from nipype_confound.models.transforms import NO_COLUMNS, FeatureMap, Regressors

MOST_LOADINGS = 2**20
"""Values in the axes that a saved model keeps for its variance."""


class Readout(Protocol):
    """What a learner leaves behind for one output: a function from a subject's projections to a score."""

    kind: ClassVar[str]
    """Its name in a model's file."""

    def predict(self, projections: Array, norms: Array, terms: Array) -> tuple[Array, Array]:
        """Score some subjects.

        Parameters
        ----------
        projections : ndarray of shape (subjects, k)
            Of their transformed features, on this output's loadings.
        norms : ndarray of shape (subjects,)
            The squared lengths of their transformed features.
        terms : ndarray of shape (subjects, terms)
            A column of ones, and then any confounds that are predictors.

        Returns
        -------
        scores, standard_deviations : ndarray of shape (subjects,)
            The second is NaN where the model has none.
        """


@dataclass(frozen=True, eq=False)
class Covariates:
    """How a model codes the confounds that it uses beside the features.

    Parameters
    ----------
    predictors : Encoding, optional
        For the learner.
    offsets : Encoding, optional
        For the correction.
    population_mean : ndarray
        Of the offsets' columns.
    """

    predictors: Encoding | None = None
    offsets: Encoding | None = None
    population_mean: Array = field(default_factory=lambda: np.empty(0))

    @classmethod
    def fit(cls, sample: Cohort, spline_df: int, *, as_predictors: bool, as_offsets: bool) -> "Covariates":
        """Learn the codings from the training subjects."""
        predictors = Encoding.fit(sample.confounds, spline_df) if as_predictors else None
        if not as_offsets:
            return cls(predictors)
        offsets = Encoding.fit(sample.confounds, spline_df)
        return cls(predictors, offsets, offsets.design((sample.population or sample).confounds).mean(axis=0))

    @property
    def codings(self) -> tuple[Coding, ...]:
        """One for each confound, or none if they are not used."""
        encoding = self.predictors or self.offsets
        return encoding.codings if encoding else ()

    def terms(self, confounds: Sequence[Variable], n_subjects: int) -> Terms:
        """Return the learner's terms: an intercept, and any confounds that are predictors."""
        return self.predictors.terms(confounds) if self.predictors else Terms.bias_only(n_subjects)

    def design(self, confounds: Sequence[Variable], n_subjects: int) -> Array:
        """Return the correction's columns, measured from the population's mean."""
        if self.offsets is None:
            return np.empty((n_subjects, 0))
        return self.offsets.design(confounds) - self.population_mean

    def population(self, sample: Cohort) -> tuple[Array, Array] | None:
        """Return the targets and the design of the population's table, if there is one."""
        if (table := sample.population) is None:
            return None
        return table.target.values, self.design(table.confounds, len(table.target.values))


@dataclass(frozen=True, eq=False, kw_only=True)
class FittedModel:
    """A strategy's fitted parts. This is what is predicted from, saved and adapted.

    A subject's features are adjusted and standardised, projected on the loadings, read out as a score, and
    corrected. It holds no subject's target or confounds.

    Parameters
    ----------
    strategy : str
    target : Target
    confounds : tuple of Variable
        Of these two, only the names and levels are kept.
    site_name : str
        The confound that is the site; empty if none is.
    space : FeatureSpace
        What its features are.
    adjustments : tuple of Regressors
        Those that the features had, in order: that of `AdjustConfounds`, and then the strategy's own.
    feature_map : FeatureMap, optional
        The adjustments and the standardising, folded into one, with the last adjustment's effects first.
        Kept apart, their means could differ by one subject's features. None for the confounds alone.
    bound : float or ndarray, optional
        The limit on a standardised value, for images. Mixed blocks have one for each feature.
    scale : ndarray, optional
        For several blocks, what each standardised feature is multiplied by.
    loadings : ndarray of shape (projections, features), optional
        The readouts share them equally, in order. Without them each is given the features themselves.
    expansion : Expansion or QuadraticForm, optional
        For a curved kernel. It takes the projections on the loadings, and gives those of the readouts.
    covariates : Covariates
    readouts : tuple of Readout
        One for each of the target's outputs.
    correction : ScoreCorrection
    score_range, round_scores
        As the options of those names. Without the first, the limits that were found in training.
    margin : float, optional
        The half-width of a typical 95% interval. None for classes, and NaN in a model saved without one.
    widths : Widths
        What that is multiplied by for each person.
    threshold : float or sequence of float
        The probability from which a subject is called positive. Several classes each have one, and the call
        is the class whose probability is the largest multiple of it.
    gap_line : GapLine, optional
    statistics : mapping of str to float
        Of the fit, with ``n_train``.
    sites : SiteRecord, optional
        How its held-out errors differed among the training sites.
    local_sites : tuple of LocalSite
        The sites that it has been adapted to. `models.new_sites` applies them.
    allows_for_new_sites : bool
        Whether it is less sure of a site that it was not trained on, unasked. Older models are not.
    """

    strategy: str
    target: Target
    confounds: tuple[Variable, ...] = ()
    site_name: str = ""
    space: FeatureSpace = field(default_factory=lambda: TableSpace(np.empty(0, object)))
    adjustments: tuple[Regressors, ...] = ()
    feature_map: FeatureMap | None = None
    bound: float | Array | None = None
    scale: Array | None = None
    loadings: Array | None = None
    expansion: Expansion | QuadraticForm | None = None
    covariates: Covariates = field(default_factory=Covariates)
    readouts: tuple[Readout, ...]
    correction: ScoreCorrection = field(default_factory=lambda: ScoreCorrection.identity(1, 0))
    score_range: tuple[float, ...] = ()
    round_scores: bool = False
    margin: float | None = None
    widths: Widths = field(default_factory=Widths)
    threshold: float | Sequence[float] = 0.5
    gap_line: GapLine | None = None
    statistics: Mapping[str, float] = field(default_factory=dict)
    sites: SiteRecord | None = None
    local_sites: tuple[LocalSite, ...] = ()
    allows_for_new_sites: bool = True

    def predict(self, features: Array, confounds: Sequence[Variable]) -> tuple[Array, Array]:
        """Predict subjects of the training sites.

        Parameters
        ----------
        features : ndarray of shape (subjects, features)
            Raw, in the model's `space`.
        confounds : sequence of Variable
            As `recoded` gives them.

        Returns
        -------
        predicted : ndarray of shape (subjects,) or (subjects, classes)
        predicted_sd : ndarray of shape (subjects,)
        """
        transformed, n_outputs = self.standardised(features, confounds), len(self.readouts)
        if self.bound is not None:
            transformed = np.clip(transformed, -self.bound, self.bound)
        if self.scale is not None:
            transformed *= self.scale
        norms = (transformed**2).sum(axis=1)
        if self.loadings is None:
            return self.predict_projected([transformed] * n_outputs, norms, confounds)
        projections = transformed @ self.loadings.T
        if self.expansion:
            projections, norms = self.expansion.apply(projections, norms)
        return self.predict_projected(np.hsplit(projections, n_outputs), norms, confounds)

    def predict_projected(
        self, projections: Sequence[Array], norms: Array, confounds: Sequence[Variable]
    ) -> tuple[Array, Array]:
        """Finish `predict` from each output's projections, which a fit has from its kernel."""
        confounds = confounds[: len(self.covariates.codings)]
        terms = self.covariates.terms(confounds, len(norms)).columns
        design = self.covariates.design(confounds, len(norms))
        outputs = zip(self.readouts, projections, strict=True)
        scores, spreads = zip(*(readout.predict(own, norms, terms) for readout, own in outputs), strict=True)
        predicted = self.target.decoded(self.correction.apply(np.array(scores), design))[0]
        predicted = to_score_range(predicted, self.score_range, self.round_scores)
        return predicted, self.target.spread(predicted, spreads[0])

    def standardised(self, features: Array, confounds: Sequence[Variable]) -> Array:
        """Return the features after any adjustment, in the training sample's standard deviations."""
        if self.feature_map is None:
            return np.empty((len(features), 0))
        design, sites = self.design(confounds, len(features))
        kept = self.adjustments[-1].kept_columns if self.adjustments else NO_COLUMNS
        return self.feature_map.apply(np.asarray(features, float), design, sites, kept)

    def design(self, confounds: Sequence[Variable], n_subjects: int) -> tuple[Array, Array | None]:
        """Return the columns whose effects the feature map takes off, and each subject's site for ComBat."""
        designs, sites, start = [np.empty((n_subjects, 0))], None, len(self.covariates.codings)
        for adjustment in reversed(self.adjustments):
            stop = start + len(adjustment.uses)
            design, own_sites = adjustment.of(confounds[start:stop])
            designs.append(design)
            sites, start = own_sites if sites is None else sites, stop
        return np.hstack(designs), sites

    def margins(self, predicted: Array, sites: Array | None = None) -> Array | None:
        """Return the half-width of each subject's 95% interval, given their sites' names if known."""
        return None if self.margin is None else self.margin * self.widths.of(predicted, sites)

    def columns_of(self, predicted: Array, spread: Array, margins: Any) -> dict[str, Array]:
        """Return predictions, with the interval or class that follows from them, as a table's columns."""
        return {
            **self.target.table_columns(predicted, spread, self.threshold),
            **interval_columns(predicted, margins, self.score_range),
            **self.target.decisions(predicted, self.threshold),
        }

    def take(self, columns: Array, space: FeatureSpace) -> "FittedModel":
        """Return the same model of fewer features, among which are all that it uses."""
        assert self.feature_map is not None
        return replace(
            self,
            space=space,
            feature_map=self.feature_map.take(columns),
            loadings=None if self.loadings is None else self.loadings[:, columns],
            bound=self.bound[columns] if isinstance(self.bound, np.ndarray) else self.bound,
            scale=None if self.scale is None else self.scale[columns],
        )

    @property
    def is_harmonised(self) -> bool:
        """Whether ComBat takes the site's effect off its features."""
        return any(adjustment.site is not None for adjustment in self.adjustments)

    @property
    def uses(self) -> list[tuple[Variable, Coding]]:
        """Each use of a variable in a prediction, with its coding, in the order of `recoded`."""
        uses = list(zip(self.confounds, self.covariates.codings, strict=False))
        return uses + [use for adjustment in reversed(self.adjustments) for use in adjustment.uses]

    @property
    def needed_confounds(self) -> tuple[Variable, ...]:
        """The variables that a new subject must have."""
        return tuple({_key(confound.name): confound for confound, _ in self.uses}.values())

    def recoded(self, given: Sequence[Variable], may_be_unseen: Sequence[str] = ()) -> list[Variable]:
        """Put new subjects' confounds in this model's codes and order.

        Parameters
        ----------
        given : sequence of Variable
            At least the `needed_confounds`, which are found by name.
        may_be_unseen : sequence of str
            The confounds in which a level that the model has not learnt gets the code -1.

        Returns
        -------
        list of Variable
            One for each of `uses`.

        Raises
        ------
        InputError
            If any other confound has such a level.
        """
        by_name = {_key(confound.name): confound for confound in given}
        lenient = set(map(_key, may_be_unseen))
        return [
            self._recoded(known, coding, by_name[_key(known.name)], _key(known.name) in lenient)
            for known, coding in self.uses
        ]

    def seen_codes(self, name: str) -> Array:
        """Return the codes of a confound's levels whose effects it has learnt, if it uses the confound."""
        return next(
            (coding.seen for known, coding in self.uses if same_name(known.name, name)), np.empty(0, int)
        )

    def needs_known_level(self, name: str) -> bool:
        """Return whether an unseen level of a confound leaves its learner's inputs unknown.

        A correction of the score can do without the level, if the model allows for that in its intervals.
        """
        only_corrects = not (self.adjustments or self.covariates.predictors) and self.allows_for_new_sites
        return bool(len(self.seen_codes(name))) and not only_corrects

    def trained_levels(self, name: str) -> list[str]:
        """Return the levels of a confound that it was trained on, whether or not it uses them."""
        variables = (*(known for known, _ in self.uses), *self.confounds)
        levels = next((known.levels for known in variables if same_name(known.name, name)), ())
        seen = self.seen_codes(name)
        if not len(seen) and self.sites and same_name(self.sites.site_name, name):
            seen = self.sites.seen
        return [level for code, level in enumerate(levels) if code in seen or not len(seen)]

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
    """Return whether two names differ only in case and surrounding space."""
    return _key(first) == _key(second)


def _key(name: str) -> str:
    return name.strip().casefold()
