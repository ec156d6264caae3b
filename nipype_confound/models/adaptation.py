"""Predicting at a site that a model was not trained on, and adapting to it from a few local subjects."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd
from scipy.special import stdtr, stdtrit

from nipype_confound.data.cohort import Array, Variable, usual_values
from nipype_confound.models.combat import terms_of_a_further_site
from nipype_confound.models.corrections import LEVEL, to_score_range
from nipype_confound.models.model import Model, same_name
from nipype_confound.models.site_effects import (
    NORMAL_REACH,
    Calibration,
    FeatureTerms,
    LocalSite,
    SitePrior,
    calibrated,
    scale_of,
)
from nipype_confound.numerics import stream


@dataclass(frozen=True, eq=False)
class Forecast:
    predicted: Array
    spread: Array
    margins: Array | None
    """Half the width of each person's interval; None for classes."""
    positions: Array
    """On the target's `Scale`, before any calibration."""


class NewSite:
    """Throughout, `confounds` are as `Model.recoded` gives them, with the code -1 for an unseen level."""

    def __init__(self, model: Model, column: str) -> None:
        self.model, self.column, self.scale = model, column, scale_of(model.target)
        self._unrounded = replace(model, predictor=replace(model.predictor, round_scores=False))

    @property
    def takes_terms(self) -> bool:
        """Whether the model takes the site's effect off the features."""
        return any(same_name(variable.name, self.column) for variable in self.model.removed_variables)

    @property
    def can_be_calibrated(self) -> bool:
        """Classes are compared with the training subjects of the same class, which takes a record."""
        return self.model.sites is not None or not self.model.target.is_categorical

    @property
    def anchors(self) -> Array:
        return self.model.sites.anchors if self.model.sites else np.empty(0)

    def prior(self, terms: FeatureTerms | None) -> SitePrior:
        return self._known_site_prior.less_sure(terms.doubt) if terms else self._unknown_site_prior

    def terms(self, features: Array, confounds: Sequence[Variable], n_people: int) -> FeatureTerms:
        """ComBat treats the site as it did each in training. A regression's shift is shrunk towards none."""
        feature_map = self.model.feature_map
        assert feature_map is not None
        residuals = feature_map.residuals(features, self.model.design(confounds)[0])
        unit = np.divide(
            1, feature_map.inverse_sd, np.zeros(len(feature_map.mean)), where=feature_map.inverse_sd > 0
        )
        if self.model.regressors and self.model.regressors.site is not None:
            pooled_sd = unit if feature_map.pooled_sd is None else feature_map.pooled_sd
            shift, scale = terms_of_a_further_site(residuals, pooled_sd)
        else:
            shift, scale, used = residuals.mean(axis=0), np.ones(len(unit)), max(np.count_nonzero(unit), 1)
            trained = self._typical(self.column)[0] - feature_map.mean
            between = max(
                ((trained * feature_map.inverse_sd) ** 2).mean(axis=0).sum() / used,
                ((shift * feature_map.inverse_sd) ** 2).sum() / used - 1 / n_people,
            )
            shift = shift * between / (between + 1 / n_people)
        return FeatureTerms(shift, scale, n_people)

    def harmonised(self, features: Array, confounds: Sequence[Variable], terms: FeatureTerms | None) -> Array:
        """The features as an average site would have measured them."""
        if terms is None or self.model.feature_map is None:
            return features
        residuals = self.model.feature_map.residuals(features, self.model.design(confounds)[0])
        return features - residuals + (residuals - terms.shift) / terms.scale

    def positions(
        self, features: Array, confounds: Sequence[Variable], terms: FeatureTerms | None = None
    ) -> tuple[Array, Array]:
        """The uncalibrated predictions on the target's scale, and the model's own standard deviations."""
        predicted, spread = self._unrounded.predict(self.harmonised(features, confounds, terms), confounds)
        return self.scale.positions(predicted), spread

    def forecast(self, features: Array, confounds: Sequence[Variable], local: LocalSite | None) -> Forecast:
        """At the new site, with whatever local subjects have shown of it."""
        terms = local.terms if local else None
        positions, spread = self.positions(features, confounds, terms)
        if local and local.calibration:
            return self.calibrated(positions, local.calibration, self._other_reaches(confounds))
        reaches = np.hypot(self.prior(terms).reach, self._other_reaches(confounds))
        return self._widened(positions, spread, reaches)

    def at_training_site(self, features: Array, confounds: Sequence[Variable]) -> Forecast:
        """The model's own predictions, less sure for a subject with an unseen level of another confound."""
        if np.any(reaches := self._other_reaches(confounds)):
            return self._widened(*self.positions(features, confounds), reaches)
        predicted, spread = self.model.predict(features, confounds)
        margin = self.model.predictor.margin
        margins = None if margin is None else np.full(len(spread), margin)
        return Forecast(predicted, spread, margins, self.scale.positions(predicted))

    def calibrated(self, positions: Array, calibration: Calibration, reaches: Array | float = 0) -> Forecast:
        margins = np.hypot(calibration.margins(positions), reaches)
        doubts = np.full(len(positions), calibration.shift_variance) + (reaches / NORMAL_REACH) ** 2
        spread, rounding = margins / NORMAL_REACH, 0.5 * self.model.predictor.round_scores
        return self._forecast(positions, calibration.applied(positions), doubts, spread, margins + rounding)

    def gap_columns(self, forecast: Forecast, observed: Array, local: LocalSite | None) -> dict[str, Array]:
        """The training's line describes uncalibrated predictions, so the corrected gap is of those."""
        line = self.model.predictor.gap_line
        assert line is not None
        columns = {"observed": observed, **line.columns(forecast.predicted, observed)}
        if local and local.calibration:
            uncalibrated = line.columns(forecast.positions[:, 0], observed)["corrected_gap"]
            columns["corrected_gap"] = uncalibrated - local.gap_shift
        return columns

    def _widened(self, positions: Array, spread: Array, reaches: Array | float) -> Forecast:
        doubts = np.zeros(len(positions)) + (reaches / NORMAL_REACH) ** 2
        margins = np.hypot(self.model.predictor.margin or 0, NORMAL_REACH * np.sqrt(doubts))
        return self._forecast(positions, positions, doubts, np.sqrt(spread**2 + doubts), margins)

    def _forecast(
        self, raw: Array, positions: Array, doubts: Array, spread: Array, margins: Array
    ) -> Forecast:
        predictor = self.model.predictor
        predicted = self.scale.predictions(positions, doubts)
        predicted = to_score_range(predicted, predictor.score_range, predictor.round_scores)
        spread = self.model.target.spread(predicted, spread)
        return Forecast(predicted, spread, None if predictor.margin is None else margins, raw)

    @cached_property
    def _known_site_prior(self) -> SitePrior:
        model = self.model
        if model.sites:
            return SitePrior.of(model.sites)
        if model.target.is_categorical:
            return SitePrior.imagined(1)  # in log odds
        from_margin = (model.predictor.margin or np.nan) / NORMAL_REACH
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
        """How far each subject's unseen levels, other than the site, may move their prediction."""
        unseen = {c.name: c for c in confounds if c.is_categorical and (c.codes < 0).any()}
        squares: Array | float = 0.0
        for name in (name for name in unseen if not same_name(name, self.column)):
            reach = stdtrit(max(len(unseen[name].levels), 3), (1 + LEVEL) / 2)
            squares = squares + (unseen[name].codes < 0) * reach**2 * self._level_variance(name)
        return np.sqrt(squares)

    def _level_variance(self, name: str) -> float:
        """Of a further level's effect, from how far each known level would be off if taken as average."""
        features, own, unknown = self._typical(name)
        if len(features) < 2:
            return 0
        errors = self.positions(features, own)[0] - self.positions(features, unknown)[0]
        return float((errors**2).mean()) * (len(errors) + 1) / (len(errors) - 1)

    def _typical(self, name: str) -> tuple[Array, list[Variable], list[Variable]]:
        """An average subject of each known level: their features, and confounds with and without it."""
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
        design = model.design(own)[0] if model.removed_variables else np.empty((len(seen), 0))
        return model.feature_map.mean + design @ model.feature_map.effects, own, unknown


FEWEST_PEOPLE = 5
_MOST_FOLDS = 20
_UNLIKE = 0.005
_CURVE_SIZES, _CURVE_DRAWS = (2, 3, 5, 7, 10, 15, 20, 30, 50), 30
_CURVE_VALUES = 2**25


@dataclass(frozen=True, eq=False)
class LocalSubjects:
    features: Array
    confounds: list[Variable]
    """As `Model.recoded` gives them, with the site unknown."""
    targets: Array | None
    units: Array
    """Codes of people or families, each of which counts once."""
    controls: Array
    """The mask of those from whom the site's effect on the features is learnt."""

    def of(self, rows: Array) -> tuple[Array, list[Variable]]:
        return self.features[rows], [confound.take(rows) for confound in self.confounds]

    def without_rare_values(self, rows: Array) -> tuple[Array, list[Variable]]:
        """As `of`, less what only one or two people have, such as a lesion: a mean would show it."""
        features, confounds = self.of(rows)
        columns, usual = usual_values(features, self.units[rows])
        features[:, columns] = usual
        return features, confounds

    def n_people(self, rows: Array) -> int:
        return len(np.unique(self.units[rows]))


@dataclass(frozen=True, eq=False)
class Adapter:
    site: NewSite
    subjects: LocalSubjects
    level: str = ""

    @property
    def everyone(self) -> Array:
        return np.arange(len(self.subjects.units))

    @cached_property
    def unadapted(self) -> Forecast:
        return self.site.forecast(*self.subjects.of(self.everyone), None)

    def learn(self, rows: Array) -> LocalSite:
        """The site's terms from the controls among `rows`, then the calibration from all of them."""
        site, subjects, terms, calibration = self.site, self.subjects, None, None
        gap_shift, line = 0.0, site.model.predictor.gap_line
        controls, positions = subjects.controls[rows], self.unadapted.positions[rows]
        if site.takes_terms and controls.sum() > 1:
            terms = site.terms(
                *subjects.without_rare_values(rows[controls]), subjects.n_people(rows[controls])
            )
            positions = site.positions(*subjects.of(rows), terms)[0]
            terms = replace(terms, doubt=positions[controls].var(axis=0, ddof=1).mean() / terms.n_people)
        if subjects.targets is not None:
            units = subjects.units[rows]
            errors = site.scale.aims(subjects.targets[rows], site.anchors) - positions
            weights = 1 / np.bincount(units)[units]
            calibration = calibrated(site.prior(terms), positions, errors, weights, site.scale.has_slope)
            if line and controls.any():
                gaps = line.columns(positions, subjects.targets[rows, None])["corrected_gap"][controls]
                of_gaps = calibrated(site.prior(terms), positions[controls], gaps, weights[controls], False)
                gap_shift = float(of_gaps.shift[0])
        spread = float(positions[:, 0].std(ddof=1)) if len(rows) > 1 else 0
        return LocalSite(
            site.column, self.level, subjects.n_people(rows), terms, calibration, spread, gap_shift
        )

    def tried(self, learnt: Array, tested: Array) -> Forecast:
        local = self.learn(learnt)
        if local.terms is None and local.calibration:
            return self.site.calibrated(self.unadapted.positions[tested], local.calibration)
        return self.site.forecast(*self.subjects.of(tested), local)

    def held_out(self) -> tuple[Forecast, Array]:
        """Each subject's forecast after adapting to the others, and those others' mean target."""
        targets = self._targets
        folds = np.unique(self.subjects.units, return_inverse=True)[1] % _MOST_FOLDS
        parts = [(np.flatnonzero(folds != fold), np.flatnonzero(folds == fold)) for fold in np.unique(folds)]
        order = np.argsort(np.concatenate([tested for _, tested in parts]))
        forecasts = [vars(self.tried(*part)) for part in parts]
        joined = {
            name: None if first is None else np.concatenate([each[name] for each in forecasts])[order]
            for name, first in forecasts[0].items()
        }
        means = np.concatenate([np.full(len(tested), targets[learnt].mean()) for learnt, tested in parts])
        return Forecast(**joined), means[order]  # type: ignore[arg-type]

    def curve(self) -> pd.DataFrame:
        """For a score: the error of the other local subjects, after adapting to a random few."""
        targets, units, rng = self._targets, self.subjects.units, stream(0, "local subjects")
        people, rows = np.unique(units), [(0, np.abs(targets - self.unadapted.predicted).mean(), np.nan)]
        work = self.subjects.features.size if self.site.takes_terms else 0  # each draw predicts them anew
        n_draws = int(np.clip(_CURVE_VALUES // max(work, 1), 5, _CURVE_DRAWS))
        for size in (size for size in _CURVE_SIZES if size < len(people)):
            errors, times = np.zeros((2, len(targets))), np.zeros(len(targets))
            for draw in range(n_draws):
                # Each person takes a turn at being tested, or the curve would follow who happened to be.
                others = np.delete(people, draw % len(people))
                tested = ~np.isin(units, rng.choice(others, size, replace=False))
                forecast = self.tried(np.flatnonzero(~tested), np.flatnonzero(tested))
                errors[0, tested] += np.abs(targets[tested] - forecast.predicted)
                errors[1, tested] += np.abs(targets[tested] - targets[~tested].mean())
                times += tested
            adapted, local_mean = (errors[:, times > 0] / times[times > 0]).mean(axis=1)
            rows.append((size, adapted, local_mean))
        return pd.DataFrame(rows, columns=["n_local", "mae", "local_mean_mae"])

    @property
    def _targets(self) -> Array:
        assert self.subjects.targets is not None
        return self.subjects.targets


def are_unlike(local: LocalSite, positions: Array) -> bool:
    """Whether further subjects' mean prediction is too far from the local ones', by Student's t test."""
    if local.calibration is None or len(positions) < FEWEST_PEOPLE:
        return False
    df = local.n_people + len(positions) - 2
    variance = ((local.n_people - 1) * local.spread**2 + len(positions) * positions.var()) / df
    error = np.sqrt(variance * (1 / local.n_people + 1 / len(positions)))
    distance = abs(positions.mean() - local.calibration.centre)
    return bool(error > 1e-9 * abs(positions.mean()) and 2 * stdtr(df, -distance / error) < _UNLIKE)
