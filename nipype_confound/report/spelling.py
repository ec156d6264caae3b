"""What users give as code, in words for a methods paragraph."""

import ast
import re
from collections import Counter
from collections.abc import Iterable

from nipype_confound.wording import series

_COMPARISONS: dict[type, str] = {
    ast.Eq: "was",
    ast.NotEq: "was not",
    ast.Lt: "was below",
    ast.LtE: "was at most",
    ast.Gt: "was above",
    ast.GtE: "was at least",
    ast.In: "was",
    ast.NotIn: "was none of",
}
_MIRRORED: dict[type, type] = {ast.Lt: ast.Gt, ast.LtE: ast.GtE, ast.Gt: ast.Lt, ast.GtE: ast.LtE}
_METHODS = {
    **dict.fromkeys(["isna", "isnull"], "{} was missing"),
    **dict.fromkeys(["notna", "notnull"], "{} was recorded"),
    "isin": "{} was {}",
    "between": "{} was from {} to {}",
    "abs": "the absolute value of {}",
    "contains": "{} contained {}",
    "startswith": "{} began with {}",
    "endswith": "{} ended with {}",
}
_OPERATIONS: dict[type, str] = {ast.Add: "plus", ast.Sub: "minus", ast.Mult: "times", ast.Div: "divided by"}
_PIECE = re.compile(r"""'[^']*'|"[^"]*"|`([^`]*)`|[&|]""")
_REASONS = {
    r"not selected by --query": "did not meet the selection criteria",
    r"--outliers drop.*": "had implausible values",
    r"no ID in .*": "had no identifier",
    r"not in .*|in .* only at other sessions": "lacked a matching scan or record",
    r"no value for .*": "had missing values",
    r"every feature is zero": "had empty features",
}


def condition_in_words(expression: str) -> str | None:
    """A pandas condition as a clause, or None if it has no plain reading.

    >>> condition_in_words("18 <= `age (y)` < 65 & (site in ['A', 'B'] | qc.notna())")
    'age (y) was at least 18 and age (y) was below 65 and (site was A or B or qc was recorded)'
    """

    def as_python(piece: re.Match[str]) -> str:
        return repr(piece[1]) if piece[1] else {"&": " and ", "|": " or "}.get(piece[0], piece[0])

    try:
        return _clause(ast.parse(_PIECE.sub(as_python, expression).strip(), mode="eval").body)
    except (SyntaxError, ValueError, LookupError):
        return None


def name_in_words(name: str) -> str:
    """A variable's name, which may be a condition.

    >>> name_in_words("CDR > 0"), name_in_words("age")
    ('whether CDR was above 0', 'age')
    """
    words = re.search(r"[<>]|[=!]=|\sin\s|\.\w+\(", name) and condition_in_words(name)
    return f"whether {words}" if words else name


def estimator_in_words(text: str) -> str:
    """From an estimator's `repr`: its classes, with the settings that are plain values.

    >>> estimator_in_words("Pipeline(steps=[('a', StandardScaler()), ('b', SVR(C=2, kernel='linear'))])")
    'StandardScaler followed by SVR (with C 2 and kernel linear)'
    """
    try:
        return _estimator(ast.parse(text, mode="eval").body)
    except (SyntaxError, LookupError):  # a repr may be cut short, or hold a function's address
        return series(dict.fromkeys(re.findall(r"\b([A-Z]\w*)\(", text))) or "a scikit-learn estimator"


def reasons_in_words(reasons: Iterable[str]) -> str:
    """
    >>> reasons_in_words(["no value for 'age'", "no value for 'sex'", "not selected by --query"])
    '2 had missing values and 1 did not meet the selection criteria'
    """
    kinds: Counter[str] = Counter()
    for reason, count in Counter(reasons).items():
        matching = (words for pattern, words in _REASONS.items() if re.fullmatch(pattern, reason, re.S))
        kinds[next(matching, "could not be used for other reasons")] += count
    return series(f"{count:,} {words}" for words, count in kinds.most_common())


def _clause(node: ast.expr) -> str:
    match node:
        case ast.BoolOp(op, values):
            parts = (f"({_clause(v)})" if isinstance(v, ast.BoolOp) else _clause(v) for v in values)
            return (" and " if isinstance(op, ast.And) else " or ").join(parts)
        case ast.UnaryOp(ast.Not() | ast.Invert(), operand):
            return f"it was not so that ({_clause(operand)})"
        case ast.Compare(left, ops, others):
            return " and ".join(map(_comparison, [left, *others], ops, others))
        case ast.Name(name):
            return f"{name} was true"
    return _value(node)


def _comparison(left: ast.expr, op: ast.cmpop, right: ast.expr) -> str:
    kind: type = type(op)
    if isinstance(left, ast.Constant) and not isinstance(left.value, str):
        left, right, kind = right, left, _MIRRORED.get(kind, kind)
    is_list = isinstance(right, ast.List | ast.Tuple)
    return (
        f"{_value(left)} {_COMPARISONS[ast.NotIn if is_list and kind is ast.NotEq else kind]} {_value(right)}"
    )


def _value(node: ast.expr) -> str:
    match node:
        case ast.Name(name) | ast.Attribute(ast.Name(name), "str"):
            return name
        case ast.Constant(value) | ast.Attribute(ast.Constant(value), "str"):
            return str(value)
        case ast.UnaryOp(ast.USub(), operand):
            return f"-{_value(operand)}"
        case ast.List(items) | ast.Tuple(items):
            return series(map(_value, items), "or")
        case ast.BinOp(left, op, right):
            sides = [f"({_value(s)})" if isinstance(s, ast.BinOp) else _value(s) for s in (left, right)]
            return f" {_OPERATIONS[type(op)]} ".join(sides)
        case ast.Call(ast.Attribute(owner, method), arguments, []):
            return _METHODS[method].format(_value(owner), *map(_value, arguments))
    raise LookupError


def _estimator(node: ast.expr) -> str:
    if not isinstance(node, ast.Call) or not isinstance(node.func, ast.Name):
        raise LookupError
    settings = {str(each.arg): each.value for each in node.keywords}
    if isinstance(steps := settings.get("steps"), ast.List):
        return " followed by ".join(_estimator(s.elts[-1]) for s in steps.elts if isinstance(s, ast.Tuple))
    inner = settings.pop("estimator", None)
    plain = [
        f"{name.replace('_', ' ')} {_value(value)}"
        for name, value in settings.items()
        if isinstance(value, ast.Constant | ast.UnaryOp)
    ]
    words = node.func.id + f" (with {series(plain)})" * bool(plain)
    return f"{words} around {_estimator(inner)}" if inner else words
