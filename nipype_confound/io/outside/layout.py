"""A table of predictions with a column for each model, whether it came so or as one of our own."""

import fnmatch
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from nipype_confound.errors import InputError, listing
from nipype_confound.io.people.participants import request_of
from nipype_confound.io.tables.cells import fold, quoted
from nipype_confound.io.tables.delimited import Request
from nipype_confound.io.tables.sources import read_table
from nipype_confound.io.tables.table import Table
from nipype_confound.options.base import nearest
from nipype_confound.options.table import OutsideOptions, ParticipantOptions

_OUR_COLUMNS = ("participant_id", "strategy", "predicted")
_PLACE = ("participant_id", "condition", "split")
_PROBABILITY = "probability_"


@dataclass(frozen=True, eq=False)
class Layout:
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


def read_layout(options: OutsideOptions, people: ParticipantOptions) -> Layout:
    if options.predictions is None:
        raise InputError("Give the table of predictions with --predictions.")
    request = request_of(people, options.prediction_sheet, "--prediction-sheet")
    if people.participants is not None:
        request = replace(request, wanted=options.prediction_columns)
    table = read_table(options.predictions, "predictions", _AsText(**vars(request)))
    if all(name in table.frame for name in _OUR_COLUMNS):
        return _by_strategy(table, options.prediction_columns)
    return Layout(table, matching(options.prediction_columns, table.frame.columns, table, "column"))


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


def _by_strategy(table: Table, patterns: Sequence[str]) -> Layout:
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
        return Layout(every_test, chosen, is_ours=True)
    if len(keys) < len(_PLACE) or set(rows["condition"]) - {"biased", "unbiased"}:
        repeated = every_test.frame["participant_id"][is_repeat].unique()
        raise InputError(
            f"{table.name} predicts {listing(quoted(repeated), 3)} in more than one split. Keep one round of "
            "cross-validation, or average each subject's predictions."
        )
    once = replace(every_test, frame=every_test.frame[~is_repeat].reset_index(drop=True))
    return Layout(once, chosen, every_test, is_ours=True)
