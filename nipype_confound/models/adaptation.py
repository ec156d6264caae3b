"""Adapting a model to a new site from a few local subjects, and measuring what that gains on them."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from nipype_confound.data.cohort import FEWEST_BEHIND_A_STATISTIC, Array, Variable, usual_values
from nipype_confound.data.missing import with_medians
from nipype_confound.models.model import FittedModel, same_name
from nipype_confound.models.new_sites import Forecast, NewSite
from nipype_confound.models.site_effects import (
    FeatureTerms,
    LocalSite,
    calibrated,
)
from nipype_confound.models.transforms import FeatureMap
from nipype_confound.numerics import stream

_MOST_FOLDS = 20
_CURVE_SIZES, _CURVE_DRAWS = (2, 3, 5, 7, 10, 15, 20, 30, 50), 30
_CURVE_VALUES = 2**25


@dataclass(frozen=True, eq=False)
class LocalSubjects:
    """The subjects of one site, to whom a model is adapted.

    Parameters
    ----------
    features : ndarray of shape (subjects, features)
    confounds : list of Variable
        As `FittedModel.recoded` gives them, with the site unknown.
    targets : ndarray of shape (subjects,) or None
    units : ndarray of shape (subjects,)
        Codes of people or families, each of which counts once.
    controls : ndarray of bool
        Those from whom the site's effect on the features is learnt.
    """

    features: Array
    confounds: list[Variable]
    targets: Array | None
    units: Array
    controls: Array

    def of(self, rows: Array) -> tuple[Array, list[Variable]]:
        """Return some subjects' features and confounds."""
        return self.features[rows], [confound.take(rows) for confound in self.confounds]

    def without_rare_values(self, rows: Array) -> tuple[Array, list[Variable]]:
        """Return them less what only one or two people have, such as a lesion: a mean would show it."""
        features, confounds = self.of(rows)
        columns, usual = usual_values(with_medians(features), self.units[rows])
        n_known = pd.DataFrame(~np.isnan(features[:, columns])).groupby(self.units[rows]).any().sum()
        features[:, columns] = np.where(n_known < FEWEST_BEHIND_A_STATISTIC, np.nan, usual)
        return features, confounds

    def n_people(self, rows: Array) -> int:
        """Count the units among some subjects."""
        return len(np.unique(self.units[rows]))


@dataclass(frozen=True, eq=False)
class Adapter:
    """Learns a site from any of its local subjects.

    Parameters
    ----------
    site : NewSite
    subjects : LocalSubjects
    level : str
        The site's name, if it has one.
    """

    site: NewSite
    subjects: LocalSubjects
    level: str = ""

    @property
    def everyone(self) -> Array:
        """The rows of all the local subjects."""
        return np.arange(len(self.subjects.units))

    @cached_property
    def unadapted(self) -> Forecast:
        """The local subjects' forecast with the site taken as average."""
        return self.site.forecast(*self.subjects.of(self.everyone), None)

    @property
    def is_at_training_site(self) -> bool:
        """Whether the model was trained at this site, and so perhaps on these subjects."""
        return any(same_name(self.level, known) for known in self.site.model.trained_levels(self.site.column))

    def learn(self, rows: Array) -> LocalSite:
        """Learn the site's terms from the controls among `rows`, then the calibration from all of them."""
        site, subjects, terms, calibration = self.site, self.subjects, None, None
        gap_shift, line = 0.0, site.model.gap_line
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
            widths = site.model.widths.relative(positions[:, 0], calibration.centre)
            typical = np.sqrt(np.average(widths**2, weights=weights))  # of which the margin was learnt
            calibration = replace(calibration, margin=calibration.margin / typical)
            if line and controls.any():
                gaps = line.columns(positions, subjects.targets[rows, None])["corrected_gap"][controls]
                of_gaps = calibrated(site.prior(terms), positions[controls], gaps, weights[controls], False)
                gap_shift = float(of_gaps.shift[0])
        spread = float(positions[:, 0].std(ddof=1)) if len(rows) > 1 else 0
        return LocalSite(
            site.column, self.level, subjects.n_people(rows), terms, calibration, spread, gap_shift
        )

    def tried(self, learnt: Array, tested: Array) -> Forecast:
        """Adapt to the rows `learnt`, and forecast the rows `tested`."""
        local = self.learn(learnt)
        if local.terms is None and local.calibration:
            return self.site.calibrated(self.unadapted.positions[tested], local.calibration)
        return self.site.forecast(*self.subjects.of(tested), local)

    def held_out(self) -> tuple[Forecast, Array]:
        """Return each subject's forecast after adapting to the others, and those others' mean target."""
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
        """Tabulate a score's error in the other local subjects, after adapting to a random few."""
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


def adapted_model(adapter: Adapter) -> FittedModel:
    """Adapt a model to all the local subjects.

    Parameters
    ----------
    adapter : Adapter

    Returns
    -------
    FittedModel
        With this site last among its `local_sites`, in the place of one that has the same name or none.
    """
    model, level, local = adapter.site.model, adapter.level, adapter.learn(adapter.everyone)
    if local.calibration and model.margin is not None and adapter.is_at_training_site:
        # Subjects who trained a model have errors that are too small, and would give too narrow an interval.
        width = model.widths.of(np.array([local.calibration.centre]), np.array([level]))[0]
        margin = float(np.fmax(local.calibration.margin, model.margin * width))
        local = replace(local, calibration=replace(local.calibration, margin=margin))
    others = [
        other for other in model.local_sites if level and other.level and not same_name(other.level, level)
    ]
    return replace(model, site_name=adapter.site.column, local_sites=(*others, local))


def cross_validate_adaptation(adapter: Adapter, ids: Array) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Predict each local subject without adapting, and after adapting to the others, and score both.

    Parameters
    ----------
    adapter : Adapter
    ids : ndarray of shape (subjects,)

    Returns
    -------
    predictions : DataFrame
        A row for each subject, for the models ``unadapted`` and ``adapted``.
    scores : DataFrame
        A row for each model and, for a score, one for guessing the other local subjects' mean. Both tables
        are empty where the targets are not known.
    """
    model, targets = adapter.site.model, adapter.subjects.targets
    if targets is None:
        return pd.DataFrame(), pd.DataFrame()
    (held_out, local_means), tables, scores = adapter.held_out(), [], []
    for name, forecast in (("unadapted", adapter.unadapted), ("adapted", held_out)):
        columns = model.columns_of(forecast.predicted, forecast.spread, forecast.margins)
        tables.append(pd.DataFrame({"participant_id": ids, "model": name, "observed": targets} | columns))
        scores.append({"model": name, **_scores(model, forecast, targets)})
    if not model.target.is_categorical:
        scores.append({"model": "local mean", "mae": np.abs(targets - local_means).mean()})
    return pd.concat(tables, ignore_index=True), pd.DataFrame(scores)


def _scores(model: FittedModel, forecast: Forecast, targets: Array) -> dict[str, float]:
    if forecast.margins is None:
        errors = model.target.coded(targets[None])[0].T - forecast.predicted.reshape(len(targets), -1)
        return {"brier": (errors**2).sum(axis=1).mean()}
    errors, margins = forecast.predicted - targets, forecast.margins
    return {
        "mae": np.abs(errors).mean(),
        "mean_error": errors.mean(),
        "width": 2 * margins.mean(),
        "coverage": np.nan if np.isnan(margins).any() else (np.abs(errors) <= margins).mean(),
    }


def median_site_effect(feature_map: FeatureMap, terms: FeatureTerms) -> tuple[float, float | None]:
    """Return the median feature's shift, in standard deviations, and its scale if any feature is scaled."""
    is_used = feature_map.inverse_sd > 0
    shifts, scales = (terms.shift * feature_map.inverse_sd)[is_used], terms.scale[is_used]
    return float(np.median(np.abs(shifts))), float(np.median(scales)) if (scales != 1).any() else None
