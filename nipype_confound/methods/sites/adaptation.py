"""Learning a new site from a few local subjects, and checking on them what that gains."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd
from scipy.special import stdtr

from nipype_confound.methods.numerics.seeds import stream
from nipype_confound.methods.sample.cohort import Array, Variable
from nipype_confound.methods.sample.units import usual_values
from nipype_confound.methods.sites.calibration import calibrated
from nipype_confound.methods.sites.local import LocalSite
from nipype_confound.methods.sites.new_site import Forecast, NewSite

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
