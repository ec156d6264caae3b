"""Conditions on participants, written as pandas expressions and evaluated in three-valued logic.

A comparison with a missing value is unknown. ``not`` leaves it so, and ``and`` and ``or`` settle it only if
their other side does, as in SQL.

- The only methods are ``isna``, ``notna``, ``isin``, ``between``, ``abs``, ``str.contains``,
  ``str.startswith`` and ``str.endswith``.
- A quoted number is a number. ``<`` and ``>`` compare text only if it is dates, or labels such as ``ses-2``.
  A word that seems to misspell one of the column's levels is refused.
- Of ``89+``, ``age > 65`` is true and ``age > 95`` is unknown.
- A subject for whom it is unknown is left out by ``--query`` or the target, is not learnt from under
  ``--adjust-on`` or ``--train-on``, and is in no group whose gap is compared.
"""

import ast
import json
import operator
import re
import shlex
from bisect import bisect_left
from collections.abc import Callable, Sequence
from dataclasses import replace
from difflib import get_close_matches
from functools import reduce
from itertools import pairwise
from textwrap import shorten
from typing import Any

import numpy as np
import pandas as pd
from pandas.arrays import BooleanArray

from nipype_confound.data.cohort import Array
from nipype_confound.errors import InputError, listing
from nipype_confound.io.tables.cells import (
    DATE,
    Column,
    Notation,
    doubtful_pairs,
    fold,
    level_keys,
    missing_marks,
    natural,
    quoted,
    spelled_like,
    tidy,
)

_PIECE = re.compile(r"""'[^']*'|"[^"]*"|`([^`]*)`|[&|]""")
_CONDITION = re.compile(r"[<>]|[=!]=|\sin\s|\.\w+\(")
_METHODS = ("isna", "notna", "isnull", "notnull", "isin", "between", "abs")
_TEXT_METHODS = ("str", "contains", "startswith", "endswith")
_MOST_DEPTH = 100
"""Each level of an expression takes several of the 1,000 frames that Python allows."""
_ISO_DATE = re.compile(r"\d{4}[-/.]\d\d?[-/.]\d\d?(?!\d)")
_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: operator.pow,
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
}


def evaluate(expression: str, column: Callable[[str], Column], option: str) -> tuple[BooleanArray, list[str]]:
    """Evaluate a condition for each row of a table.

    Parameters
    ----------
    expression : str
        The condition, such as ``"age > 50 and site != 'IOP'"``.
    column : callable
        Gives a column by its name.
    option : str
        What to call the condition in a message, such as ``"--query"``.

    Returns
    -------
    truth : pandas.arrays.BooleanArray
        NA where a missing value leaves the condition unknown.
    notes : list of str
        On levels that the condition names and the table lacks.
    """
    where = f'{option} "{shorten(expression, 200, placeholder=" ...")}"'
    tree, backticked = _parsed(expression, where)
    evaluator = _Evaluator(tree, lambda name: column(backticked.get(name, name)), where)
    try:
        truth = evaluator.truth(evaluator.visit(tree.body))
    except InputError:
        raise
    except (TypeError, ValueError, ArithmeticError, re.error) as error:
        raise InputError(f"{where} cannot be evaluated: {str(error).splitlines()[0]}") from None
    notes = [
        f"{option} names '{text}', which column '{name}' never holds." for name, text in evaluator.absent
    ]
    return truth, sorted(notes)


def columns_of(name: str) -> list[str]:
    """The columns that a condition names; none if `name` is no condition.

    >>> columns_of("CDR > 0 and `scan site` != 'A'"), columns_of("age (years)"), columns_of("31-0.0")
    (['CDR', 'scan site'], [], [])
    """
    if not _CONDITION.search(name):
        return []
    try:
        tree, backticked = _parsed(name, "")
    except InputError:
        return []
    names = sorted(
        (node for node in ast.walk(tree) if isinstance(node, ast.Name)), key=lambda n: n.col_offset
    )
    return list(dict.fromkeys(backticked.get(node.id, node.id) for node in names))


def classes_of(condition: str, column: Callable[[str], Column]) -> tuple[Column, list[str]]:
    """Make a column of True and False from a condition.

    Parameters
    ----------
    condition : str
        Such as ``"CDR > 0"``.
    column : callable
        Gives a column by its name.

    Returns
    -------
    classes : Column
        Missing where the condition is unknown.
    notes : list of str
        As `evaluate` gives them.
    """
    truth, notes = evaluate(condition, column, "The condition")
    text = np.where(truth.isna(), "", truth.to_numpy(bool, na_value=False).astype(str)).astype(object)
    source = column(columns_of(condition)[0]).source
    return Column(source, condition, text, np.where(truth.isna(), np.nan, np.inf), is_coded=True), notes


def names_in(expression: str) -> list[str]:
    """List the words of an expression that could be columns."""
    return [
        ticked or bare
        for ticked, bare in re.findall(r"`([^`]*)`|'[^']*'|\"[^\"]*\"|(\w+)", expression)
        if ticked or bare
    ]


def as_argument(template: str, column: str, text: str) -> str:
    """Write a condition on a column and some text, as it must be typed in a shell.

    >>> print(as_argument("{} == {}", "site", "Guys"), as_argument("{} != {}", "scan site", "IOP"))
    "site == 'Guys'" '`scan site` != "IOP"'
    """
    if column.isidentifier() and not re.search(r"""['"`$!\\]""", text):
        return '"' + template.format(column, f"'{text}'") + '"'
    return shlex.quote(template.format(f"`{column}`", json.dumps(text, ensure_ascii=False)))


def _parsed(expression: str, where: str) -> tuple[ast.Expression, dict[str, str]]:
    """Parse as pandas does, where & and | bind like ``and`` and ``or`` and backticks quote a name."""
    backticked: dict[str, str] = {}

    def as_python(piece: re.Match[str]) -> str:
        if piece[1] is None:
            return {"&": " and ", "|": " or "}.get(piece[0], piece[0])
        name = f"quoted_column_{len(backticked)}"
        backticked[name] = piece[1]
        return name

    too_deep = InputError(
        f"{where} is too long a chain of operations. To select many values, list them: "
        "\"participant_id in ['sub-01', 'sub-02']\"."
    )
    try:
        tree = ast.parse(_PIECE.sub(as_python, expression).strip(), mode="eval")
    except (RecursionError, MemoryError):  # Python's parser raises either
        raise too_deep from None
    except (SyntaxError, ValueError):
        raise InputError(
            f"{where} is not an expression. Compare with ==, put text in quotes and odd column names "
            "in backticks: \"site == 'Guys' and `age (years)` > 50\"."
        ) from None
    level: list[ast.AST] = [tree]
    for _ in range(_MOST_DEPTH):
        level = [child for node in level for child in ast.iter_child_nodes(node)]
    if level:
        raise too_deep
    for node in ast.walk(tree):
        is_unknown_method = isinstance(node, ast.Attribute) and node.attr not in _METHODS + _TEXT_METHODS
        if is_unknown_method or (isinstance(node, ast.Call) and not isinstance(node.func, ast.Attribute)):
            methods = ", ".join([*_METHODS, *(f"str.{name}" for name in _TEXT_METHODS[1:])])
            raise InputError(f"{where} may call only these methods of a column: {methods}.")
    return tree, backticked


class _Evaluator(ast.NodeVisitor):
    """Each node gives a `Column`, a `BooleanArray`, numbers, a constant or a list of constants."""

    def __init__(self, tree: ast.AST, column: Callable[[str], Column], where: str) -> None:
        self._column, self._where = column, where
        self._named = {tidy(node.value) for node in ast.walk(tree) if isinstance(node, ast.Constant)}
        self.absent: set[tuple[str, str]] = set()
        """The name of a column, and a level that was sought in it in vain."""

    def generic_visit(self, node: ast.AST) -> Any:
        raise InputError(f"{self._where} cannot be evaluated: '{ast.unparse(node)}' is not supported.")

    def visit_Name(self, node: ast.Name) -> Column:
        return self._column(node.id)

    def visit_Constant(self, node: ast.Constant) -> Any:
        if node.value is None:
            raise InputError(f"{self._where} compares with None. Ask for missing values as in 'age.isna()'.")
        return node.value

    def visit_List(self, node: ast.List | ast.Tuple | ast.Set) -> list[Any]:
        return [self.visit(item) for item in node.elts]

    visit_Tuple = visit_Set = visit_List

    def visit_BoolOp(self, node: ast.BoolOp) -> BooleanArray:
        join = operator.and_ if isinstance(node.op, ast.And) else operator.or_
        return reduce(join, (self.truth(self.visit(side)) for side in node.values))

    def visit_UnaryOp(self, node: ast.UnaryOp) -> Any:
        operand = self.visit(node.operand)
        if isinstance(node.op, ast.Not | ast.Invert):
            return ~self.truth(operand)
        return _OPERATORS[type(node.op)](self._numbers(operand))

    def visit_BinOp(self, node: ast.BinOp) -> Any:
        if type(node.op) not in _OPERATORS:
            return self.generic_visit(node)
        left, right = (self._numbers(self.visit(side)) for side in (node.left, node.right))
        with np.errstate(all="ignore"):
            return _OPERATORS[type(node.op)](left, right)

    def visit_Compare(self, node: ast.Compare) -> BooleanArray:
        sides = pairwise(self.visit(side) for side in (node.left, *node.comparators))
        return reduce(
            operator.and_, (self._compared(op, *pair) for op, pair in zip(node.ops, sides, strict=True))
        )

    def visit_Call(self, node: ast.Call) -> Any:
        assert isinstance(node.func, ast.Attribute)
        method, owner = node.func.attr, node.func.value
        arguments = [self.visit(argument) for argument in node.args]
        keywords = {str(keyword.arg): self.visit(keyword.value) for keyword in node.keywords}
        if isinstance(owner, ast.Attribute) and owner.attr == "str" and method in _TEXT_METHODS:
            return _text_test(self.visit(owner.value), method, arguments, keywords)
        methods: dict[str, Callable[..., Any]] = {
            "isna": _is_missing,
            "isnull": _is_missing,
            "notna": lambda own: ~_is_missing(own),
            "notnull": lambda own: ~_is_missing(own),
            "isin": lambda own, values: self._equal(own, values),
            "between": self._between,
            "abs": lambda own: np.abs(self._numbers(own)),
        }
        if method not in methods:
            return self.generic_visit(node)
        return methods[method](self.visit(owner), *arguments, **keywords)

    def truth(self, value: Any) -> BooleanArray:
        """Accept a condition, or a column of true and false or of 1 and 0."""
        if isinstance(value, BooleanArray):
            return value
        if isinstance(value, Column):
            numbers = _as_flags(value).numbers
            if np.isin(numbers[~value.missing], (0, 1)).all():
                return _unless(numbers == 1, value.missing)
        raise InputError(f'{self._where} must be true or false for each row, as "age > 50" is.')

    def _compared(self, op: ast.cmpop, left: Any, right: Any) -> BooleanArray:
        if isinstance(op, ast.Eq | ast.In):
            return self._equal(left, right)
        if isinstance(op, ast.NotEq | ast.NotIn):
            return ~self._equal(left, right)
        if type(op) not in _OPERATORS:
            raise InputError(f"{self._where} uses 'is'. Compare with ==, or ask as in 'age.isna()'.")
        return self._ordered(_OPERATORS[type(op)], left, right)

    def _between(self, own: Any, left: Any, right: Any, inclusive: str = "both") -> BooleanArray:
        if inclusive not in ("both", "left", "right", "neither"):
            raise ValueError("inclusive must be 'both', 'left', 'right' or 'neither'.")
        above = operator.ge if inclusive in ("both", "left") else operator.gt
        below = operator.le if inclusive in ("both", "right") else operator.lt
        return self._ordered(above, own, left) & self._ordered(below, own, right)

    def _equal(self, left: Any, right: Any) -> BooleanArray:
        if isinstance(left, list) or (isinstance(right, Column) and not isinstance(left, Column)):
            left, right = right, left
        if isinstance(right, list):
            nobody = self.truth(_is_missing(left)) & False
            return reduce(operator.or_, (self._equal(left, item) for item in right), nobody)
        if isinstance(left, Column) and isinstance(right, str | int | float):
            return self._holds(left, right)
        if isinstance(left, Column) and isinstance(right, Column):
            keys = level_keys({*left.spellings(), *right.spellings()}, left.name)
            first, second = (np.array([keys[own] for own in side.spellings()]) for side in (left, right))
            if left.is_numeric == right.is_numeric:
                return _unless(first == second, left.missing | right.missing)
        return self._ordered(operator.eq, left, right)

    def _holds(self, column: Column, constant: str | float) -> BooleanArray:
        """A constant that is itself a spelling of a missing value, such as 'n/a', asks for those cells."""
        number = _number(constant)
        marks = [own for own in set(column.text[column.missing]) if _same(constant, own)]
        is_asked = column.missing & np.isin(column.text, [""] if np.isnan(number) else marks)
        if np.isnan(number) or is_asked.any():
            return _unless(is_asked, column.missing & ~is_asked)
        if all(_ISO_DATE.match(own) for own in (str(constant), *column.text[~column.missing])):
            return self._ordered(operator.eq, column, constant)
        if isinstance(constant, str) and not (np.isfinite(number) and _as_flags(column).is_numeric):
            return self._has_level(column, tidy(constant))
        return self._ordered(operator.eq, column, number)

    def _has_level(self, column: Column, level: str) -> BooleanArray:
        column.refuse_two_codings()
        if column.is_numeric and not (column.missing.all() or column.bounds or _is_mark(level)):
            raise InputError(
                f"{self._where} compares with '{level}', and {column} holds only numbers "
                f"({listing(column.in_order(set(column.levels()) - {''}), 4)}). Compare with one of those."
            )
        level = tidy(_number(level)) if np.isfinite(_number(level)) else level
        cells = column.spellings()
        held = sorted(set(cells) - {""})
        keys = level_keys({level, *held}, column.name)
        named = set(spelled_like(self._named, held, column.name)) | {level}
        named_keys = {keys[own] for own in named if own in keys}
        unnamed = [own for own in held if keys[own] not in named_keys]
        is_level = np.isin(cells, [own for own in held if keys[own] == keys[level]])
        if alike := _easily_confused(level, unnamed, column.name, is_held=bool(is_level.any())):
            raise InputError(
                f"{self._where} names '{level}' but not {listing(quoted(alike))}, which {column} holds and "
                "which may be the same level. Spell them alike, or name each in the condition."
            )
        if not is_level.any():
            self.absent.add((column.name, level))
        return _unless(is_level, column.missing)

    def _ordered(self, compare: Callable[..., Any], left: Any, right: Any) -> BooleanArray:
        if all(map(_is_text, (left, right))):
            left, right = self._ranks(left, right)
        else:
            left, right = self._numbers(left), self._numbers(right)
        if not np.ndim(left) and not np.ndim(right):
            raise InputError(
                f"{self._where} compares two constants. Put a column's name in backticks, not quotes."
            )
        truth, signs = np.atleast_2d(compare(left, right), np.sign(left - right))
        is_open = (truth[0] != truth[-1]) | (signs[0] * signs[-1] < 0)
        return _unless(truth[0], is_open | np.isnan(signs[0]))

    def _ranks(self, *sides: Column | str) -> list[Any]:
        """Text has an order only as dates that start with the year, or as labels such as ses-2 and ses-10."""
        cells = [side.spellings() if isinstance(side, Column) else side for side in sides]
        distinct = sorted(set(np.hstack(cells).tolist()) - {""})
        if all(map(_ISO_DATE.match, distinct)):
            keys: list[Any] = list(pd.to_datetime(distinct, format="mixed", yearfirst=True))
        elif len({re.sub(r"\d+", "0", fold(own)) for own in distinct}) == 1 and not any(
            DATE.match(own) or re.search(r"\d[.,]\d", own) for own in distinct
        ):
            keys = [natural(own)[0] for own in distinct]
        else:
            raise InputError(
                f"{self._where} puts text in order ({listing(quoted(distinct), 4)}), which would be the "
                "order of the alphabet. List the levels, as in \"stage in ['mild', 'severe']\", and write "
                "dates as 2020-12-31."
            )
        ordered = sorted(keys)
        ranks = {own: bisect_left(ordered, key) for own, key in zip(distinct, keys, strict=True)}
        return [np.vectorize(lambda own: ranks.get(own, np.nan), otypes=[float])(side) for side in cells]

    def _numbers(self, value: Any) -> Any:
        """An array or a number, with NaN for what is missing. Bounds make two rows: see `_extremes`."""
        if isinstance(value, BooleanArray):
            return value.to_numpy(float, na_value=np.nan)
        if isinstance(value, np.ndarray):
            return value
        if isinstance(value, Column):
            # A condition that names an odd cell, as "FIQ != -9999" does, is dealing with it.
            column, named = _as_flags(value), {fold(own).lstrip("-") for own in self._named}
            is_named = np.array([fold(own).lstrip("-") in named for own in column.spellings()], bool)
            replace(column, numbers=np.where(is_named, np.nan, column.numbers)).checked_numbers()
            return (
                _extremes(column)
                if column.bounds
                else np.where(np.isinf(column.numbers), np.nan, column.numbers)
            )
        if isinstance(value, list) or not np.isfinite(number := _number(value)):
            raise InputError(f"{self._where} needs a number in the place of {value!r}.")
        return number


def _extremes(column: Column) -> Array:
    """The nearest and the furthest value that each cell may stand for. '89+' may or may not be over 95."""
    ends = np.tile(column.numbers, (2, 1))
    for text, (value, side, is_strict) in column.bounds.items():
        ends[:, column.text == text] = [[value + side * is_strict * 1e-9 * max(abs(value), 1)], [side * 1e30]]
    return ends


def _unless(values: Array, is_unknown: Array) -> BooleanArray:
    return BooleanArray(np.array(values, bool), np.array(is_unknown, bool))


def _number(constant: object) -> float:
    """NaN for a spelling of a missing value, and infinity for other text."""
    if isinstance(constant, int | float):
        return float(constant)
    return float(Notation().numbers(pd.Series([constant], dtype=object))[0])


def _same(constant: object, cell: str) -> bool:
    return fold(constant) == re.sub(r"\.0+$", "", fold(cell))


def _is_mark(text: str) -> bool:
    return bool(missing_marks([fold(text)]))


def _is_text(value: Any) -> bool:
    if isinstance(value, Column):
        return not value.is_numeric and not np.isfinite(value.numbers).any()
    return isinstance(value, str) and bool(np.isinf(_number(value)))


def _is_missing(value: Any) -> BooleanArray:
    if not isinstance(value, Column | BooleanArray | np.ndarray):
        raise TypeError("it needs a column where it has a constant.")
    missing = value.missing if isinstance(value, Column) else np.atleast_2d(pd.isna(value))[0]
    return _unless(missing, np.zeros(len(missing)))


def _as_flags(column: Column) -> Column:
    """Read a column of true and false, or yes and no, as 1 and 0. Any other is returned as it is."""
    if column.is_numeric:
        return column
    cells = column.spellings()
    keys = level_keys(set(cells), column.name)
    if not set(keys.values()) <= {"yes", "no", ""}:
        return column
    return replace(column, numbers=np.where(column.missing, np.nan, [keys[own] == "yes" for own in cells]))


def _text_test(column: Any, method: str, arguments: list[Any], keywords: dict[str, Any]) -> BooleanArray:
    """Apply a method of pandas' ``str``. A level passes if any of its spellings does."""
    if not isinstance(column, Column):
        raise TypeError(f"str.{method} needs a column.")
    cells = pd.Series(column.text, dtype="string").mask(column.missing)
    arguments = [tuple(own) if isinstance(own, list) else own for own in arguments]
    passes = getattr(cells.str, method)(*arguments, **keywords)
    by_level = passes.fillna(False).groupby(column.levels()).transform("any")
    return _unless(by_level.to_numpy(bool), passes.isna().to_numpy())


def _easily_confused(level: str, others: Sequence[str], name: str, is_held: bool) -> list[str]:
    """Those of a column's other levels that may be `level`, or that it misspells."""
    folded, own = {fold(other): other for other in others}, fold(level)
    pairs = doubtful_pairs([own, *folded], fold(name))
    alike = [second if first == own else first for first, second in pairs if own in (first, second)]
    if not is_held:
        # 'site D' is no misspelling of 'site A', nor 'sub-21' of 'sub-12'.
        rivals = [
            other
            for other in folded
            if re.findall(r"\d+|\b\w{1,2}$", other) == re.findall(r"\d+|\b\w{1,2}$", own)
        ]
        alike += get_close_matches(own, rivals, 1, 0.82)
        alike += [other for other in rivals if len(own) > 2 and sorted(other) == sorted(own)]
    return [folded[other] for other in dict.fromkeys(alike)]
