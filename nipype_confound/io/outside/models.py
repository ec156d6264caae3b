"""From columns to each model's predictions, refusing what is no prediction of this target."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import combinations

import numpy as np

from nipype_confound.data.cohort import Array, Variable
from nipype_confound.errors import InputError, listing
from nipype_confound.io.tables.cells import Column, fold, quoted
from nipype_confound.io.tables.leaks import Known
from nipype_confound.numerics import standardised

_COPY, _NEAR_COPY = 0.9999, 0.995
"""Correlations with the target. The best brain-age models reach about 0.98, over the whole lifespan."""
_BEYOND_CHANCE = 2.5
"""Standard errors."""
_FEWEST_TO_TELL = 8
_ROUNDED_SUM = 0.02
_PROBABILITY = re.compile(
    r"(^|[\W_])(pred(icted)?[\W_]?)?(p|pr|probs?|proba|probability|probabilities)$", re.I
)
_UNNAMED = "model"

Models = dict[str, Array]


def scores(columns: Sequence[Column], target: Variable, notes: list[str]) -> Models:
    return {column.name: _numbers(column, target) for column in columns}


def probabilities(columns: Sequence[Column], target: Variable, notes: list[str]) -> Models:
    """Of the positive class, or (subjects, classes) where there are several."""
    values = {column.name: _probabilities(column, target) for column in columns}
    source, by_stem = columns[0].source, defaultdict[str, dict[str, str]](dict)
    for name in values:
        stem, level = _stem_and_level(name, target.levels)
        by_stem[stem][level] = name
    combine = _of_two if len(target.levels) == 2 else _of_several
    found = [
        model
        for stem, names in by_stem.items()
        for model in combine(stem, names, values, target, source, notes)
    ]
    models = dict(found)
    if len(models) < len(found):
        raise InputError(f"{source}: two sets of columns give a model the same name. Rename one of them.")
    if len(target.levels) == 2:
        _refuse_complements(models, target, source)
    return models


def doubts(models: Models, target: Variable) -> Iterator[str]:
    """Warnings about predictions that are too good, reversed, or are not on the target's scale."""
    truth = target.values
    for name, predicted in models.items() if len(truth) >= 20 else ():
        if target.is_categorical:
            each = np.column_stack([1 - predicted, predicted]) if predicted.ndim == 1 else predicted
            is_perfect = all(
                own[truth == code].min(initial=1) > own[truth != code].max(initial=0)
                for code, own in enumerate(each.T)
            )
            if predicted.ndim == 1 and _correlation(predicted, truth) * len(truth) ** 0.5 < -_BEYOND_CHANCE:
                yield (
                    f"'{name}' is lower for '{target.levels[1]}' than for '{target.levels[0]}'. If it is the "
                    f"probability of '{target.levels[0]}', pass that as --positive-class."
                )
        else:
            is_perfect = _correlation(predicted, truth) > _NEAR_COPY
            if predicted.max() < truth.min() or predicted.min() > truth.max():
                yield (
                    f"'{name}' runs from {predicted.min():.3g} to {predicted.max():.3g}, and {target.name} "
                    f"from {truth.min():.3g} to {truth.max():.3g}. Check that they are in the same units."
                )
        if is_perfect:
            yield (
                f"'{name}' predicts {target.name} almost perfectly. Check that the model was not trained on "
                "the subjects that it predicts, and that their target was not among its inputs."
            )


def _numbers(column: Column, target: Variable) -> Array:
    values = column.checked_numbers()
    if _is_copy(values, target):
        raise InputError(
            f"{column} is a copy of the target '{target.name}', exactly or in another coding, and no "
            "prediction. Choose the predictions with --prediction-columns."
        )
    return values


def _is_copy(values: Array, target: Variable) -> bool:
    """As it is, rescaled, rounded or ranked."""
    truth = target.values
    if np.array_equal(values, truth):
        return True
    if len(values) < _FEWEST_TO_TELL:
        return False
    known = Known(Column("", target.name, truth.astype(str).astype(object), truth))
    return abs(_correlation(values, truth)) > _COPY or known.is_recoded_by(values, is_target=False)


def _correlation(first: Array, second: Array) -> float:
    return float(np.mean(standardised(first) * standardised(second)))


def _probabilities(column: Column, target: Variable) -> Array:
    wanted = f"the probability of '{target.levels[1]}'"
    if len(target.levels) > 2:
        wanted = f"a column of probabilities for each class, such as '{column.name}_{target.levels[0]}'"
    labels = InputError(
        f"{column} holds labels ({listing(quoted(sorted(set(column.text))), 4)}), and the AUC and "
        f"calibration need probabilities. Give {wanted}, as from predict_proba, or choose other "
        "--prediction-columns."
    )
    if not column.is_numeric and set(map(fold, column.text)) <= {*map(fold, target.levels), "true", "false"}:
        raise labels
    values = column.checked_numbers(f"It should be {wanted}.")
    is_label = (values % 1 == 0).all() and len(np.unique(values)) <= len(target.levels)
    if _is_copy(values, target):
        raise InputError(
            f"{column} is a copy of the target '{target.name}': it holds the true labels, and no "
            f"probabilities. Give {wanted}, or choose other --prediction-columns."
        )
    if is_label:
        raise labels
    if values.min() < -1e-6 or values.max() > 1 + 1e-6:
        advice = (
            "If they are percentages, divide them by 100."
            if values.min() >= 0 and values.max() <= 100
            else "If they are log odds, apply the logistic function; other scores need calibrating first."
        )
        raise InputError(
            f"{column} runs from {values.min():.3g} to {values.max():.3g}, so it does not hold "
            f"probabilities. {advice}"
        )
    return np.clip(values, 0, 1)


def _stem_and_level(name: str, levels: Sequence[str]) -> tuple[str, str]:
    """
    >>> [_stem_and_level(name, ["AD", "CN"]) for name in ("cnn_prob_cn", "P(AD)", "AD.svm", "load")]
    [('cnn_prob', 'CN'), ('P', 'AD'), ('svm', 'AD'), ('load', '')]
    """
    for level in sorted(levels, key=len, reverse=True):
        spelt = r"[\W_]".join(map(re.escape, re.split(r"[\s_.]", level)))
        for pattern in (rf"(?:(.*?)[\W_]+)?{spelt}[)\]]?", rf"{spelt}[\W_]+(.*)"):
            if match := re.fullmatch(pattern, name, re.IGNORECASE):
                return match[1] or "", level
    return name, ""


def _model_name(stem: str) -> str:
    return _PROBABILITY.sub("", stem) or _UNNAMED


def _of_two(
    stem: str, names: dict[str, str], values: Models, target: Variable, source: str, notes: list[str]
) -> Iterator[tuple[str, Array]]:
    """``model_0`` and ``model_1`` are two models, unless they add up to 1."""
    negative, positive = target.levels
    if negative in names and positive in names and _add_up(values[names[negative]], values[names[positive]]):
        yield _model_name(stem), values[names[positive]]
        return
    names_a_class = not negative.isdigit() or bool(_PROBABILITY.search(stem))
    if names_a_class and negative in names and positive in names:
        raise InputError(
            f"{source}: '{names[negative]}' and '{names[positive]}' do not add up to 1, and '{target.name}' "
            f"has only those two classes here. If the model has more, divide '{names[positive]}' by the sum "
            "of the two, and give that alone."
        )
    for level, name in names.items():
        is_of_negative = level == negative and names_a_class
        notes.append(f"'{name}' is read as the probability of '{negative if is_of_negative else positive}'.")
        yield name, 1 - values[name] if is_of_negative else values[name]


def _of_several(
    stem: str, names: dict[str, str], values: Models, target: Variable, source: str, notes: list[str]
) -> Iterator[tuple[str, Array]]:
    if lacking := [level for level in target.levels if level not in names]:
        raise InputError(
            f"{source}: '{target.name}' has {len(target.levels)} classes, so a model needs a column of "
            f"probabilities for each, named for it as in 'cnn_{target.levels[0]}'. Beside "
            f"{listing(quoted(names.values()))}, there is none for {listing(quoted(lacking))}."
        )
    each = np.column_stack([values[names[level]] for level in target.levels])
    totals = each.sum(axis=1, keepdims=True)
    if not _add_up(*each.T):
        raise InputError(
            f"{source}: {listing(quoted(names.values()))} should add up to 1 for every subject, and give "
            f"{totals[np.abs(totals - 1).argmax(), 0]:.3g} for one. Divide each row by its sum."
        )
    yield _model_name(stem), np.where(np.abs(totals - 1) > 1e-9, each / totals, each)


def _add_up(*each: Array) -> bool:
    return bool(np.abs(np.sum(each, axis=0) - 1).max() <= _ROUNDED_SUM)


def _refuse_complements(models: Models, target: Variable, source: str) -> None:
    for first, second in combinations(models, 2):
        if _add_up(models[first], models[second]) and np.ptp(models[first]) > 2 * _ROUNDED_SUM:
            raise InputError(
                f"{source}: '{first}' and '{second}' add up to 1, so they are one model's, and their names "
                f"do not say which is the probability of '{target.levels[1]}'. Name that one with "
                "--prediction-columns."
            )
