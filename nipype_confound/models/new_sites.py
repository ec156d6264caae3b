"""Predicting new subjects: at a training site, at one that the model was adapted to, or at an unseen one."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.special import stdtr, stdtrit

from nipype_confound.data.cohort import Array, Variable
from nipype_confound.data.missing import filled
from nipype_confound.models.combat import terms_of_a_further_site
from nipype_confound.models.intervals import LEVEL, to_score_range
from nipype_confound.models.model import FittedModel, same_name
from nipype_confound.models.site_effects import (
    NORMAL_REACH,
    Calibration,
    FeatureTerms,
    LocalSite,
    SitePrior,
    scale_of,
)

TRAINED, UNSEEN = -1, -2
"""A subject's *place* is one of these, or else a position among the model's `local_sites`."""
FEWEST_PEOPLE = 5
_UNLIKE = 0.005
_SAME_MEAN = 0.01
"""In standard errors. Another sample would have to come this close in every feature."""
_NO_SCANNER_EXPLAINS = 10
"""An error of this many standard deviations, those within and between sites together."""


@dataclass(frozen=True, eq=False)
class Forecast:
    """Predictions of some subjects, with their standard deviations and intervals."""

    predicted: Array
    spread: Array
    margins: Array | None
    """Half the width of each person's interval; None for classes."""
    positions: Array
    """On the target's `Scale`, before any calibration."""


class NewSite:
    """A model's predictions, allowing for what it knows of a subject's site.

    Throughout, `confounds` are as `FittedModel.recoded` gives them, with the code -1 for an unseen level.

    Parameters
    ----------
    model : FittedModel
    column : str
        The name of the site among the confounds, or empty.
    """

    def __init__(self, model: FittedModel, column: str) -> None:
        self.model, self.column, self.scale = model, column, scale_of(model.target)
        self._unrounded = replace(model, round_scores=False)

    @property
    def takes_terms(self) -> bool:
        """Whether the model takes the site's effect off the features."""
        return any(
            same_name(known.name, self.column) for each in self.model.adjustments for known in each.confounds
        )

    @property
    def can_be_calibrated(self) -> bool:
        """Classes are compared with the training subjects of the same class, which takes a record."""
        return self.model.sites is not None or not self.model.target.is_categorical

    @property
    def anchors(self) -> Array:
        """Where each class lay in training, on the target's scale."""
        return self.model.sites.anchors if self.model.sites else np.empty(0)

    @property
    def largest_error(self) -> float:
        """The error of a score beyond which no scanner is a likely cause."""
        prior = self.prior(None)
        return _NO_SCANNER_EXPLAINS * np.sqrt(prior.noise + prior.shift_variance)

    def local_site(self, place: int) -> LocalSite | None:
        """Return what the model has learnt of a place by adapting, if anything."""
        return self.model.local_sites[place] if place >= 0 else None

    def predict(
        self,
        features: Array,
        confounds: Sequence[Variable],
        place: int,
        ages: Array | None = None,
        sites: Array | None = None,
    ) -> tuple[dict[str, Array], Array]:
        """Predict some subjects of one place.

        Parameters
        ----------
        features : ndarray of shape (subjects, features)
        confounds : sequence of Variable
        place : int
            `TRAINED`, `UNSEEN`, or a position among the model's `local_sites`.
        ages : ndarray of shape (subjects,), optional
            Their targets, for the gaps.
        sites : ndarray of shape (subjects,), optional
            The names of their sites, for the intervals at training sites.

        Returns
        -------
        columns : dict of str to ndarray
            Of the table of predictions.
        positions : ndarray of shape (subjects,)
            The uncalibrated predictions, for `are_unlike`.
        """
        local = self.local_site(place)
        if place == TRAINED:
            forecast = self._at_training_site(features, confounds, sites)
        else:
            forecast = self.forecast(features, confounds, local)
        columns = self.model.columns_of(forecast.predicted, forecast.spread, forecast.margins)
        if ages is not None:
            columns |= self._gap_columns(forecast, ages, local)
        return columns, forecast.positions[:, 0]

    def prior(self, terms: FeatureTerms | None) -> SitePrior:
        """Return what is expected of the site's errors, with or without its effect on the features."""
        return self._known_site_prior.less_sure(terms.doubt) if terms else self._unknown_site_prior

    def terms(self, features: Array, confounds: Sequence[Variable], n_people: int) -> FeatureTerms:
        """Learn the site's effect on the features: as ComBat did in training, or as a shrunk shift."""
        feature_map = self.model.feature_map
        assert feature_map is not None
        residuals = feature_map.residuals(features, self.model.design(confounds, len(features))[0])
        unit = np.divide(
            1, feature_map.inverse_sd, np.zeros(len(feature_map.mean)), where=feature_map.inverse_sd > 0
        )
        if self.model.is_harmonised:
            pooled_sd = unit if feature_map.pooled_sd is None else feature_map.pooled_sd
            shift, scale = terms_of_a_further_site(residuals, pooled_sd)
        else:
            shift, scale = filled(residuals).mean(axis=0), np.ones(len(unit))
            used = max(np.count_nonzero(unit), 1)
            trained = self._typical(self.column)[0] - feature_map.mean
            between = max(
                ((trained * feature_map.inverse_sd) ** 2).mean(axis=0).sum() / used,
                ((shift * feature_map.inverse_sd) ** 2).sum() / used - 1 / n_people,
            )
            shift = shift * between / (between + 1 / n_people)
        return FeatureTerms(shift, scale, n_people)

    def harmonised(self, features: Array, confounds: Sequence[Variable], terms: FeatureTerms | None) -> Array:
        """Return the features as an average site would have measured them."""
        if terms is None or self.model.feature_map is None:
            return features
        residuals = self.model.feature_map.residuals(features, self.model.design(confounds, len(features))[0])
        return features - residuals + (residuals - terms.shift) / terms.scale

    def positions(
        self, features: Array, confounds: Sequence[Variable], terms: FeatureTerms | None = None
    ) -> tuple[Array, Array]:
        """Return the uncalibrated predictions on the target's scale, and their standard deviations."""
        predicted, spread = self._unrounded.predict(self.harmonised(features, confounds, terms), confounds)
        return self.scale.positions(predicted), spread

    def forecast(self, features: Array, confounds: Sequence[Variable], local: LocalSite | None) -> Forecast:
        """Predict at the new site, with whatever local subjects have shown of it."""
        terms = local.terms if local else None
        positions, spread = self.positions(features, confounds, terms)
        if local and local.calibration:
            return self.calibrated(positions, local.calibration, self._other_reaches(confounds))
        reaches = np.hypot(self.prior(terms).reach, self._other_reaches(confounds))
        return self._widened(positions, spread, reaches)

    def _at_training_site(
        self, features: Array, confounds: Sequence[Variable], sites: Array | None
    ) -> Forecast:
        """Predict as in training, but less surely for an unseen level of another confound."""
        if np.any(reaches := self._other_reaches(confounds)):
            return self._widened(*self.positions(features, confounds), reaches, sites)
        predicted, spread = self.model.predict(features, confounds)
        return Forecast(
            predicted, spread, self.model.margins(predicted, sites), self.scale.positions(predicted)
        )

    def calibrated(self, positions: Array, calibration: Calibration, reaches: Array | float = 0) -> Forecast:
        """Predict from uncalibrated `positions`, with any further doubt in `reaches`."""
        widths = self.model.widths.relative(positions[:, 0], calibration.centre)
        margins = np.hypot(calibration.margins(positions) * widths, reaches)
        doubts = np.full(len(positions), calibration.shift_variance) + (reaches / NORMAL_REACH) ** 2
        spread, rounding = margins / NORMAL_REACH, 0.5 * self.model.round_scores
        return self._forecast(positions, calibration.applied(positions), doubts, spread, margins + rounding)

    def _gap_columns(self, forecast: Forecast, observed: Array, local: LocalSite | None) -> dict[str, Array]:
        """Return the gaps. The corrected one is of uncalibrated predictions, as the training's line is."""
        line = self.model.gap_line
        assert line is not None
        columns = {"observed": observed, **line.columns(forecast.predicted, observed)}
        if local and local.calibration:
            uncalibrated = line.columns(forecast.positions[:, 0], observed)["corrected_gap"]
            columns["corrected_gap"] = uncalibrated - local.gap_shift
        return columns

    def _widened(
        self, positions: Array, spread: Array, reaches: Array | float, sites: Array | None = None
    ) -> Forecast:
        doubts = np.zeros(len(positions)) + (reaches / NORMAL_REACH) ** 2
        widths = self.model.widths.of(positions[:, 0], sites)
        margins = np.hypot((self.model.margin or 0) * widths, NORMAL_REACH * np.sqrt(doubts))
        return self._forecast(positions, positions, doubts, np.sqrt(spread**2 + doubts), margins)

    def _forecast(
        self, raw: Array, positions: Array, doubts: Array, spread: Array, margins: Array
    ) -> Forecast:
        model = self.model
        predicted = self.scale.predictions(positions, doubts)
        predicted = to_score_range(predicted, model.score_range, model.round_scores)
        spread = self.model.target.spread(predicted, spread)
        return Forecast(predicted, spread, None if model.margin is None else margins, raw)

    @cached_property
    def _known_site_prior(self) -> SitePrior:
        model = self.model
        if model.sites:
            return SitePrior.of(model.sites)
        if model.target.is_categorical:
            return SitePrior.imagined(1)  # in log odds
        from_margin = (model.margin or np.nan) / NORMAL_REACH
        return SitePrior.imagined(
            (model.statistics["noise_sd"] if np.isnan(from_margin) else from_margin) ** 2
        )

    @cached_property
    def _unknown_site_prior(self) -> SitePrior:
        """Errors at sites that were left out already include the loss of the site's own terms."""
        if self.model.sites and self.model.sites.were_left_out:
            return self._known_site_prior
        return self._known_site_prior.less_sure(self._level_variance(self.column))

    def _other_reaches(self, confounds: Sequence[Variable]) -> Array | float:
        """Return how far each subject's unseen levels, other than the site, may move their prediction."""
        unseen = {c.name: c for c in confounds if c.is_categorical and (c.codes < 0).any()}
        squares: Array | float = 0.0
        for name in (name for name in unseen if not same_name(name, self.column)):
            reach = stdtrit(max(len(unseen[name].levels), 3), (1 + LEVEL) / 2)
            squares = squares + (unseen[name].codes < 0) * reach**2 * self._level_variance(name)
        return np.sqrt(squares)

    def _level_variance(self, name: str) -> float:
        """Return the variance of a further level's effect, from the known ones' if taken as average."""
        features, own, unknown = self._typical(name)
        if len(features) < 2:
            return 0
        errors = self.positions(features, own)[0] - self.positions(features, unknown)[0]
        return float((errors**2).mean()) * (len(errors) + 1) / (len(errors) - 1)

    def _typical(self, name: str) -> tuple[Array, list[Variable], list[Variable]]:
        """Return an average subject of each known level: features, and confounds with and without it."""
        model = self.model
        seen = model.seen_codes(name)
        unknown = [
            known.unknown(len(seen))
            if known.is_categorical
            else replace(known, values=np.full(len(seen), coding.mean[0]))
            for known, coding in model.uses
        ]
        own = [replace(each, values=seen) if same_name(each.name, name) else each for each in unknown]
        if model.feature_map is None or not len(seen):
            return np.empty((len(seen), 0)), own, unknown
        design = model.design(own, len(seen))[0]
        return model.feature_map.mean + design @ model.feature_map.effects, own, unknown


def are_unlike(local: LocalSite, positions: Array) -> bool:
    """Test whether further subjects' mean prediction is too far from the local ones', by Student's t."""
    if local.calibration is None or len(positions) < FEWEST_PEOPLE:
        return False
    df = local.n_people + len(positions) - 2
    variance = ((local.n_people - 1) * local.spread**2 + len(positions) * positions.var()) / df
    error = np.sqrt(variance * (1 / local.n_people + 1 / len(positions)))
    distance = abs(positions.mean() - local.calibration.centre)
    return bool(error > 1e-9 * abs(positions.mean()) and 2 * stdtr(df, -distance / error) < _UNLIKE)


def is_training_sample(model: FittedModel, means: Array, n_subjects: int) -> bool:
    """Tell whether subjects are exactly those that a model was trained on, from what it must store anyway.

    Parameters
    ----------
    model : FittedModel
        The saved model.
    means : ndarray of shape (n_features,)
        The subjects' mean of each feature, after `FittedModel.standardised`. In training it was 0.
    n_subjects : int
        Their number.

    Returns
    -------
    bool
        True if they have the training sample's size and means. False does not show that none of them
        trained the model.
    """
    feature_map = model.feature_map
    if feature_map is None or n_subjects != model.statistics.get("n_train"):
        return False
    # Any two cohorts that were each put in z scores or ranks have the same means.
    is_telling = np.ptp(feature_map.mean) * feature_map.inverse_sd.max() > _SAME_MEAN
    return bool(is_telling and (np.abs(means) * np.sqrt(n_subjects) < _SAME_MEAN).all())
