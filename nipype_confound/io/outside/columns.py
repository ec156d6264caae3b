"""Which columns of a table are predictions, where the user has not said, and which holds the folds."""

import re
from collections.abc import Collection

import numpy as np

from nipype_confound.errors import InputError, listing
from nipype_confound.io.people.roster import Roster
from nipype_confound.io.tables import names as naming
from nipype_confound.io.tables.cells import Column, count, fold, is_spoiled, quoted
from nipype_confound.io.tables.table import Table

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
    """The one that is asked for, or else one that is named like it."""
    if asked is not None:
        return None if fold(asked) == "none" else asked
    named = (name for name in table.frame.columns if _FOLD.fullmatch(naming.squeezed(name)))
    return next((name for name in named if not _marks_sets(table.column(name))), None)


def training_rows(table: Table) -> tuple[str, np.ndarray] | None:
    """A column of 'train' and 'test', and the rows that it says were trained on."""
    for name in table.frame.columns:
        if _SET.fullmatch(naming.squeezed(name)) and _marks_sets(column := table.column(name)):
            return name, np.isin([fold(cell) for cell in column.text], _TRAINING)
    return None


def truth_columns(table: Table, target: str) -> list[str]:
    """Those that are named as the true values, which many programs save beside their predictions."""
    return [
        name
        for name in table.frame.columns
        if fold(name) == fold(target) or _TRUTH.fullmatch(naming.squeezed(name))
    ]


def by_sight(table: Table, roster: Roster, reserved: Collection[str], target: str) -> list[str]:
    """The columns that hold predictions. The roster gets a note on the others."""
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
    return bool(np.isfinite(column.numbers).any() or any(map(is_spoiled, column.text[:20])))


def _marks_sets(column: Column) -> bool:
    return any(fold(cell) in _TRAINING for cell in set(column.text))
