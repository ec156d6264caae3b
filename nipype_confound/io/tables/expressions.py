"""Selecting participants with a pandas expression, read as leniently as the table itself."""

import ast
import re
from collections.abc import Callable
from dataclasses import replace

import numpy as np
import pandas as pd

from nipype_confound.errors import InputError, listing
from nipype_confound.io.tables.cells import Column, fold, quoted
from nipype_confound.methods.sample.cohort import Array

_PIECE = re.compile(r"""'[^']*'|"[^"]*"|`([^`]*)`|[&|]""")
_CONDITION = re.compile(r"[<>]|[=!]=|\sin\s|\.\w+\(")
_METHODS = ("isna", "notna", "isnull", "notnull", "isin", "between", "abs")
_TEXT_METHODS = ("str", "contains", "startswith", "endswith")


def select(expression: str, column: Callable[[str], Column], option: str) -> tuple[Array, list[str]]:
    """Say which rows satisfy the expression, with notes on values that it names in vain."""
    where = f'{option} "{expression}"'
    tree, backticked = _parsed(expression, where)
    frame, notes = pd.DataFrame(), []
    for name in {node.id for node in ast.walk(tree) if isinstance(node, ast.Name)}:
        found, literals = column(backticked.get(name, name)), _compared_with(name, tree)
        frame[name] = _typed(found, literals, _asks_for_text(name, tree))
        absent = [text for text in literals if isinstance(text, str) and not (frame[name] == text).any()]
        if absent:
            notes.append(
                f"{option} names {listing(quoted(absent))}, which column '{found.name}' never holds."
            )
    try:
        chosen = frame.eval(ast.unparse(tree), engine="python", local_dict={}, global_dict={})
    except Exception as error:  # pandas passes on whatever the operation raised
        raise InputError(f"{where} cannot be evaluated: {str(error).splitlines()[0]}") from None
    if not isinstance(chosen, pd.Series) or not pd.api.types.is_bool_dtype(chosen):
        raise InputError(f'{where} must be true or false for each row, as "age > 50" is.')
    return chosen.to_numpy(bool, na_value=False), sorted(notes)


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
    """A condition as a column of True and False, which is missing wherever one of its own columns is."""
    columns = [column(name) for name in columns_of(condition)]
    chosen, notes = select(condition, column, "The condition")
    missing = np.any([each.missing for each in columns], axis=0)
    text = np.where(missing, "", chosen.astype(str)).astype(object)
    return Column(columns[0].source, condition, text, np.where(missing, np.nan, np.inf), is_coded=True), notes


def names_in(expression: str) -> list[str]:
    """The words of an expression that could be columns."""
    return [
        ticked or bare
        for ticked, bare in re.findall(r"`([^`]*)`|'[^']*'|\"[^\"]*\"|(\w+)", expression)
        if ticked or bare
    ]


def _parsed(expression: str, where: str) -> tuple[ast.Expression, dict[str, str]]:
    """Parse as pandas does, where & and | bind like ``and`` and ``or`` and backticks quote a name."""
    backticked: dict[str, str] = {}

    def as_python(piece: re.Match[str]) -> str:
        if piece[1] is None:
            return {"&": " and ", "|": " or "}.get(piece[0], piece[0])
        name = f"quoted_column_{len(backticked)}"
        backticked[name] = piece[1]
        return name

    try:
        tree = ast.parse(_PIECE.sub(as_python, expression).strip(), mode="eval")
    except (SyntaxError, ValueError):
        raise InputError(
            f"{where} is not an expression. Compare with ==, put text in quotes and odd column names "
            "in backticks: \"site == 'Guys' and `age (years)` > 50\"."
        ) from None
    for node in ast.walk(tree):
        is_unknown_method = isinstance(node, ast.Attribute) and node.attr not in _METHODS + _TEXT_METHODS
        if is_unknown_method or (isinstance(node, ast.Call) and not isinstance(node.func, ast.Attribute)):
            methods = ", ".join([*_METHODS, *(f"str.{name}" for name in _TEXT_METHODS[1:])])
            raise InputError(f"{where} may call only these methods of a column: {methods}.")
    return tree, backticked


def _is_name(node: ast.AST, name: str) -> bool:
    return isinstance(node, ast.Name) and node.id == name


def _asks_for_text(name: str, tree: ast.AST) -> bool:
    attributes = (node for node in ast.walk(tree) if isinstance(node, ast.Attribute))
    return any(node.attr == "str" and _is_name(node.value, name) for node in attributes)


def _compared_with(name: str, tree: ast.AST) -> list[object]:
    """The constants that a column is compared with."""
    others: list[ast.expr] = []
    for node in ast.walk(tree):
        if isinstance(node, ast.Compare) and any(
            _is_name(side, name) for side in (node.left, *node.comparators)
        ):
            others += [node.left, *node.comparators]
        elif isinstance(node, ast.Call) and _is_name(getattr(node.func, "value", node), name):
            others += node.args
    return [node.value for other in others for node in ast.walk(other) if isinstance(node, ast.Constant)]


def _typed(column: Column, literals: list[object], as_text: bool) -> pd.Series:
    """The column as the expression expects it, so that neither '1' and 1 nor 'm' and 'M' differ."""
    spellings = {fold(text): text for text in literals if isinstance(text, str)}
    folded = pd.Series([fold(level) for level in column.levels()]).mask(column.missing)
    if not spellings and not column.is_numeric and folded.dropna().isin(["true", "false"]).all():
        return (folded == "true").astype("boolean").mask(column.missing)
    if spellings or as_text or not (literals or column.is_numeric):
        cells = zip(column.text, folded, strict=True)
        text = [spellings.get(fold(cell), spellings.get(level, cell)) for cell, level in cells]
        return pd.Series(text, dtype=object).mask(column.missing)
    # An expression that names a missing-value code, as "FIQ != -9999" does, is dealing with it.
    named = np.isin(np.abs(column.numbers), [value for value in literals if isinstance(value, int | float)])
    replace(column, numbers=np.where(named, np.nan, column.numbers)).checked_numbers()
    return pd.Series(column.numbers)
