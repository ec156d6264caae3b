"""Which columns of a table are predictions, and whether they can be predictions of this target.

- Every column of numbers is a model, except IDs, folds, the participants' columns, and those named like the
  truth (``y_true``) or a figure about a prediction (``cnn_sd``). Up to 40 are compared, on the subjects whom
  all of them predict. Rows marked ``train`` are left out.
- With ``cnn_low`` and ``cnn_high`` beside ``cnn``, those intervals' coverage is reported.
- Refused: class labels, percentages or log odds in place of probabilities; a copy of the target; and more
  than one prediction for a subject. A run's own ``group/predictions.tsv`` can be passed as it is.
"""

import fnmatch
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import combinations

import numpy as np

from nipype_confound.data.cohort import Array, Variable
from nipype_confound.errors import InputError, listing
from nipype_confound.io.participants.cohort import request_of
from nipype_confound.io.participants.roster import Roster
from nipype_confound.io.sources.columns import ReservedColumn
from nipype_confound.io.tables import table as naming
from nipype_confound.io.tables.cells import Column, count, fold, is_malformed_number, quoted
from nipype_confound.io.tables.formats import Request
from nipype_confound.io.tables.reading import read_table
from nipype_confound.io.tables.table import Table
from nipype_confound.numerics import standardised
from nipype_confound.options.base import nearest
from nipype_confound.options.table import OutsideOptions, ParticipantOptions

_FOLD = re.compile(r"(cv|k|outer|test)?(fold|split)(id|no|nr|num|number|index|idx)?|cv")
_SET = re.compile(r"split|set|subset|partition|phase|role|fold")
_TRAINING = ("train", "training")
_TRUTH = re.compile(
    r"y|(y|age|score)?(true|truth|actual|observed|real|chronological)(age|score|label|class|value|y)?"
    r"|groundtruth|gt|labels?|targets?|ytest"
)
_ABOUT_A_PREDICTION = re.compile(
    r"(^|[\W_])(sd|se|std|var|variance|low|high|lower|upper|[lu]?ci|uncertainty|gap|delta|pad|bag|residuals?"
    r"|errors?|diff|difference|mae|mse|loss|correct|seed|epoch|repeat)$|^brain(pad|agegap)$"
)
_A_DECISION = re.compile(r"class$|label$|decision$")
_A_PREDICTION = re.compile(r"pred|prob|hat$|estimat|brainage")


def fold_column(table: Table, asked: str | None) -> str | None:
    """Find the column of folds: the one that is asked for, or else one that is named like it."""
    if asked is not None:
        return None if fold(asked) == "none" else asked
    named = (name for name in table.frame.columns if _FOLD.fullmatch(naming.squeezed(name)))
    return next((name for name in named if not _marks_sets(table.column(name))), None)


def training_rows(table: Table) -> tuple[str, np.ndarray] | None:
    """Find a column of 'train' and 'test', and the rows that it says were trained on."""
    for name in table.frame.columns:
        if _SET.fullmatch(naming.squeezed(name)) and _marks_sets(column := table.column(name)):
            return name, np.isin([fold(cell) for cell in column.text], _TRAINING)
    return None


def truth_columns(table: Table, target: str) -> list[str]:
    """List the columns that are named as the true values, which many programs save beside predictions."""
    return [
        name
        for name in table.frame.columns
        if fold(name) == fold(target) or _TRUTH.fullmatch(naming.squeezed(name))
    ]


def guess_prediction_columns(
    table: Table, roster: Roster, reserved: Collection[str], target: str
) -> list[str]:
    """List the columns that hold predictions. The roster gets a note on the others."""
    taken = set(map(fold, reserved))
    names = [name for name in table.frame.columns if not naming.is_unnamed(name) and fold(name) not in taken]
    if table is not roster.table:  # a copy of what is known about the subjects
        taken |= {fold(name) for name in roster.table.frame.columns if not _is_named_a_prediction(name)}
    truths = truth_columns(table, target)
    usable = [
        name
        for name in names
        if fold(name) not in taken
        and name not in truths
        and not _describes(name)
        and _holds_numbers(table.column(name))
    ]
    usable = [name for name in usable if not _A_DECISION.search(naming.squeezed(name))] or usable
    if any(fold(name).startswith("probability_") for name in usable):  # as `predict` writes several classes
        usable = [name for name in usable if name != "predicted"]
    if table is roster.table and len(usable) > 1:
        usable = _among_phenotypes(table, usable)
    if not usable:  # the checks of their values will say what is wrong with these
        own = table is not roster.table and table.find(target)
        usable = [name for name in names if _is_named_a_prediction(name) and not _describes(name)]
        usable = usable or [name for name in names if fold(name) not in taken and not _describes(name)][:1]
        usable = usable or ([own] if own else [])
    if not usable:
        raise InputError(
            f"{table.name} has no column of predictions, only {listing(quoted(table.frame.columns))}. "
            "If one of those is, name it with --prediction-columns."
        )
    if table is not roster.table and (others := [name for name in names if name not in usable]):
        roster.notes.append(
            f"{table.name}: not scored as predictions: {listing(others, 12)}. Change that with "
            "--prediction-columns."
        )
    return usable


def _among_phenotypes(table: Table, names: list[str]) -> list[str]:
    if named := list(filter(_is_named_a_prediction, names)):
        return named
    raise InputError(
        f"{table.name} also describes the subjects, and has {count(len(names), 'column')} of numbers "
        f"({listing(names)}). Name the predictions with --prediction-columns."
    )


def _is_named_a_prediction(name: str) -> bool:
    return bool(_A_PREDICTION.search(naming.squeezed(name)))


def _describes(name: str) -> bool:
    """Whether a name is that of an ID, a place in the design, or a figure about a prediction."""
    squeezed = naming.squeezed(name)
    return bool(
        naming.names_an_identifier(name)
        or squeezed in ("index", "idx", "row", "rownumber", "x", *naming.SESSIONS)
        or _FOLD.fullmatch(squeezed)
        or _SET.fullmatch(squeezed)
        or _ABOUT_A_PREDICTION.search(fold(name))
    )


def _holds_numbers(column: Column) -> bool:
    """A few cells of text, or a unit after every number, are a fault to report and no reason to pass over."""
    return bool(np.isfinite(column.numbers).any() or any(map(is_malformed_number, column.text[:20])))


def _marks_sets(column: Column) -> bool:
    return any(fold(cell) in _TRAINING for cell in set(column.text))


_OUR_COLUMNS = ("participant_id", "strategy", "predicted")
_PLACE = ("participant_id", "condition", "split")
_PROBABILITY = "probability_"


@dataclass(frozen=True, eq=False)
class PredictionTable:
    """A table of predictions with a column for each model, whether it came so or as one of our own."""

    table: Table
    """One row for each subject."""
    chosen: list[str]
    """The predictions' columns, by the options or our own layout; empty if they must be told by sight."""
    every_test: Table | None = None
    """Of a bias experiment, which tests a subject many times: a row for each condition, split and subject."""
    is_ours: bool = False


class _AsText(Request):
    """pandas' own parser may change a number's last bit, and Python's does not."""

    def is_text(self, position: int, name: str) -> bool:
        return True


def read_prediction_table(options: OutsideOptions, people: ParticipantOptions) -> PredictionTable:
    """Read the table of ``--predictions``, and choose the columns that the options name."""
    if options.predictions is None:
        raise InputError("Give the table of predictions with --predictions.")
    request = request_of(people, options.prediction_sheet, "--prediction-sheet")
    if people.participants:
        request = replace(request, wanted=options.prediction_columns)
    table = read_table(options.predictions, "predictions", _AsText(**vars(request)))
    if all(name in table.frame for name in _OUR_COLUMNS):
        return _by_strategy(table, options.prediction_columns)
    return PredictionTable(table, matching(options.prediction_columns, table.frame.columns, table, "column"))


def matching(patterns: Sequence[str], names: Iterable[str], table: Table, noun: str) -> list[str]:
    """The names that each pattern spells, or matches, or else begins, as ``cnn`` does ``cnn_control``."""
    names, found = list(filter(None, names)), []
    for pattern in map(fold, patterns):
        attempts = (re.escape(pattern) + "$", fnmatch.translate(pattern), re.escape(pattern) + r"[\W_]")
        matches = ([name for name in names if re.match(attempt, fold(name))] for attempt in attempts)
        if not (own := next(filter(None, matches), None)):
            raise InputError(
                f"--prediction-columns: {table.name} has no {noun} '{pattern}'. "
                f"Nearest: {nearest(pattern, names)}."
            )
        found += own
    return list(dict.fromkeys(found))


def _by_strategy(table: Table, patterns: Sequence[str]) -> PredictionTable:
    """A run's ``predictions.tsv`` has a row for each subject, split and strategy."""
    keys = [name for name in _PLACE if name in table.frame]
    rows = table.frame.assign(**{name: table.column(name).text for name in (*keys, "strategy")})
    known = list(filter(None, rows["strategy"].unique()))
    strategies = matching(patterns, known, table, "strategy") or known
    rows = rows[rows["strategy"].isin(strategies)]
    if "scored" in rows:  # the run was trained on one kind of subject, and scored on that kind
        rows = rows[rows["scored"].astype(str).str.casefold() != "false"]
    if len(twice := rows[rows.duplicated([*keys, "strategy"])]):
        who, strategy = twice.iloc[0][["participant_id", "strategy"]]
        raise InputError(f"{table.name} has more than one row for '{who}' under '{strategy}'. Keep one.")

    predicted = [name for name in rows if str(name).startswith(_PROBABILITY)] or ["predicted"]
    ends = [name for name in ("predicted_low", "predicted_high") if name in rows]
    wide = rows.drop_duplicates(keys).set_index(keys).filter(["observed"])
    chosen = []
    for strategy in strategies:
        own = rows[rows["strategy"] == strategy].set_index(keys)
        names = {name: f"{strategy}_{name}".replace("_predicted", "") for name in (*predicted, *ends)}
        wide = wide.join(own[list(names)].rename(columns=names))
        chosen += [names[name] for name in predicted]
    every_test = replace(table, frame=wide.reset_index(), id_columns=("participant_id",))
    is_repeat = every_test.frame["participant_id"].duplicated()
    if not is_repeat.any():
        return PredictionTable(every_test, chosen, is_ours=True)
    if len(keys) < len(_PLACE) or set(rows["condition"]) - {"biased", "unbiased"}:
        repeated = every_test.frame["participant_id"][is_repeat].unique()
        raise InputError(
            f"{table.name} predicts {listing(quoted(repeated), 3)} in more than one split. Keep one round of "
            "cross-validation, or average each subject's predictions."
        )
    once = replace(every_test, frame=every_test.frame[~is_repeat].reset_index(drop=True))
    return PredictionTable(once, chosen, every_test, is_ours=True)


_COPY, _NEAR_COPY = 0.9999, 0.995
"""Correlations with the target. The best brain-age models reach about 0.98, over the whole lifespan."""
_BEYOND_CHANCE = 2.5
"""Standard errors."""
_FEWEST_TO_TELL = 8
_ROUNDED_SUM = 0.02
_PROBABILITY_NAME = re.compile(
    r"(^|[\W_])(pred(icted)?[\W_]?)?(p|pr|probs?|proba|probability|probabilities)$", re.I
)
_UNNAMED = "model"

Models = dict[str, Array]


def scores(columns: Sequence[Column], target: Variable, notes: list[str]) -> Models:
    """Read each column as one model's predictions of a score."""
    return {column.name: _numbers(column, target) for column in columns}


def probabilities(columns: Sequence[Column], target: Variable, notes: list[str]) -> Models:
    """Read columns as each model's probabilities: of the positive class, or of each of several."""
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
    """Yield warnings about predictions that are too good, reversed, or not on the target's scale."""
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
    known = ReservedColumn(Column("", target.name, truth.astype(str).astype(object), truth))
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
    return _PROBABILITY_NAME.sub("", stem) or _UNNAMED


def _of_two(
    stem: str, names: dict[str, str], values: Models, target: Variable, source: str, notes: list[str]
) -> Iterator[tuple[str, Array]]:
    """``model_0`` and ``model_1`` are two models, unless they add up to 1."""
    negative, positive = target.levels
    if negative in names and positive in names and _add_up(values[names[negative]], values[names[positive]]):
        yield _model_name(stem), values[names[positive]]
        return
    names_a_class = not negative.isdigit() or bool(_PROBABILITY_NAME.search(stem))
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
