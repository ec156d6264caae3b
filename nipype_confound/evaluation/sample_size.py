"""What more subjects would do: the learning curve with its forecast, and the sample that settles a verdict.

References
----------
Cortes, Jackel, Solla, Vapnik and Denker (1994), Advances in Neural Information Processing Systems 6, 327-334.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd
from scipy.special import boxcox, ndtr, ndtri, softmax

from nipype_confound.data.cohort import Array
from nipype_confound.evaluation.findings import NEGLIGIBLE_R, Finding, deciding_tail, findings_in
from nipype_confound.evaluation.intervals import LEVEL, Estimate, Uncertain
from nipype_confound.evaluation.metrics import HIGHER, METRICS, Key
from nipype_confound.evaluation.scorer import Scorer
from nipype_confound.evaluation.sensitivity import WORST_CASE

EXPONENTS = np.linspace(-1.25, 0.5, 15)
"""Of the power law: from a curve that has levelled off, to one that is still nearly straight."""
_MISFIT = 0.25
"""The standard deviation of a forecast gain's error, as a share of it, for a curve that is no power law."""
_N_FORECASTS = 4
_EDGE = 1e-4
CHANGE = ("change", "change_low", "change_high")

CHANCE = 0.7
"""Of settling a verdict. Much more would take a huge sample, since the effect may be all but nothing."""
_TIMES = np.geomspace(1.05, 1000, 300)
_WITH_LEARNING = 2 / 3
_Z = ndtri(1 - LEVEL / 2)


def curve_table(scorer: Scorer, key: Key, scores: Mapping[int, Sequence[Estimate]]) -> pd.DataFrame:
    """Tabulate a score by the size of the training set, and forecast it out to twice the sample.

    The log of an MSE, or the probit of an AUC, is taken to follow a power law through the last score. Each
    exponent is fitted by generalised least squares and counts by its likelihood. The forecast is then a
    weighted sum of the scores, and so has paired bootstrap draws of its own.

    Parameters
    ----------
    scorer : Scorer
        Of the whole training sets.
    key : Key
        The population's MSE or AUC.
    scores : mapping of int to sequence of Estimate
        By training size, ending with the whole. Those of one size are averaged.

    Returns
    -------
    DataFrame
        ``n_train``, ``value``, ``low``, ``high``, the curve's ``fitted`` value, and ``is_forecast``. A
        forecast also has its ``change`` from the last score, with ``change_low`` and ``change_high``.
    """
    sizes, measured = np.array(list(scores)), [_mean(each) for each in scores.values()]
    intervals = [scorer.interval(key, each) for each in measured]
    link, back = (_probit, ndtr) if METRICS[key.metric].direction == HIGHER else (_log, np.exp)
    values, draws = link(np.array([e.value for e in measured])), link(np.array([e.draws for e in measured]))

    def uncertain(weights: Array) -> Uncertain:
        return scorer.sampling.uncertain(Estimate(float(weights @ values), weights @ draws, np.empty(0)))

    end = 2 * max(len(scorer.plan.final.train), sizes[-1])
    further = np.linspace(sizes[-1], end, _N_FORECASTS + 1)[1:].round().astype(int)
    last = np.eye(len(sizes))[-1]
    steps = np.eye(len(sizes))[:-1] - last
    errors = np.array([uncertain(step).error for step in steps])
    slopes, chances = _power_laws(sizes / sizes[-1], steps @ values, steps @ draws, errors)

    rows, least_margin = [], np.ptp(link(np.array(intervals[-1]))) / 2
    for place, size in enumerate([*sizes, *further]):
        by_exponent = boxcox(size / sizes[-1], EXPONENTS)[:, None] * slopes @ steps
        weights = chances @ by_exponent
        change, fitted = uncertain(weights), back((last + weights) @ values)
        row = {"n_train": size, "value": fitted, "fitted": fitted, "is_forecast": place >= len(sizes)}
        if place < len(sizes):
            row["low"], row["high"] = intervals[place]
            rows.append(row | {"value": measured[place].value})
            continue
        doubt = np.sqrt(chances @ (by_exponent @ values - change.value) ** 2 + (_MISFIT * change.value) ** 2)
        score = uncertain(last + weights)
        score = replace(score, error=np.hypot(score.error, doubt))
        margin = np.fmax(score.margin, least_margin)  # a forecast is no surer than what was measured
        row["low"], row["high"] = back(score.value + np.array([-margin, margin]))
        changes = back(values[-1] + np.array([change.value, *_stretched(change, doubt)])) - back(values[-1])
        rows.append(row | dict(zip(CHANGE, changes, strict=True)))
    return pd.DataFrame(rows, columns=["n_train", "value", "low", "high", "fitted", "is_forecast", *CHANGE])


def _stretched(change: Uncertain, doubt: float) -> list[float]:
    """A change's interval, with the doubt about the curve's shape, which scales it and keeps its sign."""
    size, reach = max(abs(change.value), 1e-300), _Z * doubt
    near, far = size - change.margin, size + np.hypot(change.margin, reach)
    near *= np.exp(-reach / size) if near > 0 else 1
    return sorted(np.copysign(1, change.value) * np.array([near, far]))


def _mean(estimates: Sequence[Estimate]) -> Estimate:
    value, draws = np.mean([e.value for e in estimates]), np.mean([e.draws for e in estimates], axis=0)
    return Estimate(float(value), draws, np.empty(0))


def _probit(share: Array) -> Array:
    return ndtri(np.clip(share, _EDGE, 1 - _EDGE))


def _log(error: Array) -> Array:
    return np.log(np.maximum(error, np.finfo(float).tiny))


def _power_laws(shares: Array, steps: Array, draws: Array, errors: Array) -> tuple[Array, Array]:
    """For each exponent: the weights on the `steps` that give its slope, and its posterior probability."""
    draws = np.nan_to_num(draws - np.nanmean(draws, axis=1, keepdims=True))
    draws *= (np.nan_to_num(errors) / np.maximum(draws.std(axis=1), 1e-12))[:, None]
    # The draws leave out which subjects each smaller training set happened to get.
    covariance = np.cov(draws) + np.diag(0.25 * draws.var(axis=1) + 1e-12)
    shapes = boxcox(shares[:-1], EXPONENTS[:, None])
    slopes = np.linalg.solve(covariance, shapes.T).T
    slopes /= np.vecdot(slopes, shapes)[:, None]
    residuals = steps - (slopes @ steps)[:, None] * shapes
    misfits = np.vecdot(residuals, np.linalg.solve(covariance, residuals.T).T)
    return slopes, softmax(-misfits / 2 / max(misfits.min() / (len(steps) - 2), 1))


def with_subjects_needed(findings: pd.DataFrame, audit: pd.DataFrame, n_subjects: int) -> pd.DataFrame:
    """Say roughly how many subjects a new study would need to settle each unclear verdict.

    Parameters
    ----------
    findings, audit : DataFrame
        Those tables of the results.
    n_subjects : int

    Returns
    -------
    DataFrame
        `findings` with ``n_needed``, rounded up to two digits. It is NaN where the verdict is not unclear,
        or is so for want of something other than subjects.
    """
    found = findings_in(findings)
    times = [_times_for(each, found, audit) if each.verdict == "unclear" else np.nan for each in found]
    needed = n_subjects * np.array(times, float)
    unit = 10 ** np.maximum(np.floor(np.log10(needed)) - 1, 0)
    return findings.assign(n_needed=np.ceil(needed / unit) * unit)


def _times_for(finding: Finding, found: Sequence[Finding], audit: pd.DataFrame) -> float:
    question, value = finding.question, finding.estimate
    asked = [each for each in found if each.question == question]
    error = max((finding.high - finding.low) / 2 / _Z, 1e-300)
    z_widened = -ndtri(deciding_tail(np.array([each.p_value for each in asked])))
    match question:
        case "signal":  # the model learns from further subjects too, so the evidence grows faster
            z = -ndtri(min(finding.p_value, 0.99))
            return times_to_settle(z, LEVEL, is_positive=True, growth=_WITH_LEARNING)
        case "remedy" | "beats_headline":
            return times_to_settle(value / error * z_widened / _Z, LEVEL / max(len(asked), 2))
        case "penalty" | "miscalibration":
            return times_to_settle((value - (METRICS[str(finding.metric)].ideal or 0)) / error)
        case "confounding_power":
            error = max((value - finding.low) / z_widened, 1e-300)
            return times_to_settle(value / error, LEVEL / max(len(asked), 2), is_positive=True)
        case "beats_mean" | "beats_confounds":
            times = [times_to_settle(value / error)]
            if METRICS[str(finding.metric)].direction * value > 0:  # a yes waits for the earlier questions
                earlier = {"signal", "beats_mean"} - {question}
                times += [
                    _times_for(each, found, audit) if each.verdict == "unclear" else np.nan
                    for each in found
                    if each.question in earlier and each.about == finding.about and each.verdict != "yes"
                ]
            return float(np.max(times))
        case "sensitivity":  # a multiple against 1, with a 90% interval; a worst case is never ruled out
            root, end = np.sqrt([value, finding.low if value > 1 else finding.high])
            z = -ndtri(LEVEL) * (root - 1) / max(abs(root - end), 1e-3)
            return times_to_settle(z, LEVEL, is_positive=finding.reason == WORST_CASE)
        case "reliance":
            n_tests = sum(each.strategy == finding.strategy for each in asked)
            return _times_for_correlation(np.sqrt(value), np.sqrt(finding.high), n_tests)
        case "confound" if finding.reason == "no bias":
            return _times_for_correlation(value, finding.high, len(asked))
        case "confound" if finding.reason != "no features":
            tests = audit.set_index("variable")[["bias_p_value", "features_p_value", "own_p_value"]]
            weakest = tests.max(axis=1)[finding.about]
            return times_to_settle(-ndtri(weakest / 2), LEVEL / 2 / len(asked), is_positive=True)
    return np.nan


def _times_for_correlation(r: float, high: float, n_tests: int) -> float:
    error = max((high - r) / _Z, 1e-3)
    return times_to_settle(r / error, LEVEL / 2 / n_tests, is_positive=True, negligible=NEGLIGIBLE_R / error)


def times_to_settle(
    z: float,
    level: float = LEVEL / 2,
    *,
    is_positive: bool = False,
    negligible: float = -np.inf,
    growth: float = 0.5,
) -> float:
    """Return how many times larger a new study must be to have a 70% chance of a clear answer.

    The power is averaged over all the effects that the estimate leaves open. The power at the estimate itself
    would ask for an endless sample whenever chance had put it near 0.

    Parameters
    ----------
    z : float
        The estimate, in standard errors.
    level : float, default: 0.025
        Of the test on each side.
    is_positive : bool, default: False
        Whether the effect, if there is one, lies above 0.
    negligible : float, optional
        In standard errors. A 95% interval that lies below it is a clear answer too.
    growth : float, default: 0.5
        The power of the sample's size by which `z` grows.

    Returns
    -------
    float
        NaN if `z` is, or if a thousand times would not do.

    References
    ----------
    Spiegelhalter, Freedman and Blackburn (1986), Controlled Clinical Trials 7, 8-17.

    Examples
    --------
    >>> [round(times_to_settle(z)) for z in (0, 1, 1.9)]
    [25, 10, 2]
    """
    above = (np.arange(200) + 0.5) / 200 * (ndtr(z) if is_positive else 1)
    effects, gains = z - ndtri(above), _TIMES[:, None] ** growth
    shown = ndtr(gains * np.abs(effects) + ndtri(level))
    if not is_positive:
        shown += ndtr(-gains * np.abs(effects) + ndtri(level))
    chances = np.minimum(shown + ndtr(gains * (negligible - effects) - _Z), 1).mean(axis=1)
    return float(next(iter(_TIMES[chances >= CHANCE]), np.nan))
