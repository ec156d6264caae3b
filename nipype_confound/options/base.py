"""How an option is declared and checked. Only the standard library is imported, so refusals are instant."""

import difflib
import math
import numbers
import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, fields
from enum import Enum, auto
from typing import Any, Self

from nipype_confound.errors import InputError, listing


class RoleKind(Enum):
    """How an option that names columns of the participants is read into `Cohort.roles`."""

    SPLIT = auto()
    """A column of 'train' and 'test', which selects those who train."""
    CONDITION = auto()
    """An expression, which selects those for whom it is true."""
    COVARIATES = auto()
    """Columns that every subject must have, each read as a confound is."""
    GROUPS = auto()
    """A column of levels, or a condition, in which some subjects may have no value."""

    @property
    def selects(self) -> bool:
        """Whether it gives a selection of subjects, and not variables."""
        return self in (RoleKind.SPLIT, RoleKind.CONDITION)


@dataclass(frozen=True)
class Declaration:
    """What the command line, the interfaces and the checks need to know about one option."""

    help: str
    kind: type = str
    """``str``, ``int``, ``float``, ``bool``, ``os.PathLike`` for a path or data in memory, or ``object``."""
    many: bool = False
    choices: tuple[str, ...] = ()
    low: float = -math.inf
    high: float = math.inf
    metavar: str | None = None
    role: RoleKind | None = None


def option(default: Any, help: str, **declaration: Any) -> Any:
    """Declare a field of an `Options` group. A default that is a tuple makes it a list of values."""
    declared = Declaration(help, many=isinstance(default, tuple), **declaration)
    return field(default=default, metadata={"declaration": declared})


def flag(name: str) -> str:
    """Spell an option as the command line does."""
    return "--" + name.replace("_", "-")


def nearest(name: str, known: Iterable[str]) -> str:
    """List the known names that an unknown one most resembles."""
    by_folded = {candidate.casefold(): candidate for candidate in known}
    close = difflib.get_close_matches(name.casefold(), by_folded, n=5, cutoff=0.5)
    return listing([by_folded[match] for match in close] or by_folded.values(), most=12)


@dataclass(frozen=True, kw_only=True)
class Options:
    """A group of options that checks itself when it is made."""

    def __post_init__(self) -> None:
        for name, declared in self.declarations().items():
            value = getattr(self, name)
            if declared.many:
                value = tuple(_checked(name, item, declared) for item in _items(value))
            elif value is not None:
                value = _checked(name, value, declared)
            object.__setattr__(self, name, value)

    @classmethod
    def declarations(cls) -> dict[str, Declaration]:
        return {item.name: item.metadata["declaration"] for item in fields(cls)}

    @classmethod
    def pick(cls, values: Mapping[str, Any]) -> Self:
        """Make the group from those of `values` that belong to it; None stands for the default."""
        return cls(**{name: values[name] for name in cls.declarations() if values.get(name) is not None})

    def values(self) -> dict[str, Any]:
        """The options that are set, with lists for tuples, as interfaces and JSON take them."""
        held = {name: getattr(self, name) for name in self.declarations()}
        return {
            name: list(value) if isinstance(value, tuple) else value
            for name, value in held.items()
            if value is not None
        }


def refuse_unknown(values: Mapping[str, Any], groups: Iterable[type[Options]]) -> None:
    """Refuse a keyword that belongs to none of the groups."""
    known = [name for group in groups for name in group.declarations()]
    for name in values:
        if name not in known:
            raise InputError(f"There is no option '{name}'. Nearest: {nearest(name, known)}.")


def _items(value: Any) -> Iterable[Any]:
    if value is None:
        return ()
    single = isinstance(value, str | os.PathLike) or getattr(value, "ndim", 1) != 1 or hasattr(value, "dims")
    return (value,) if single or not isinstance(value, Iterable) else value


def _checked(name: str, value: Any, declared: Declaration) -> Any:
    if declared.kind is object:
        return value
    if declared.kind is os.PathLike:
        is_path = isinstance(value, str | os.PathLike)
        # abspath, not resolve: a DataLad link keeps the name that holds the subject's ID.
        return os.path.abspath(os.path.expanduser(value)) if is_path else value
    if declared.kind in (int, float):
        number = numbers.Integral if declared.kind is int else numbers.Real
        if not isinstance(value, number) or not declared.low <= value <= declared.high:  # type: ignore[operator]
            raise InputError(f"{flag(name)} must be {_range(declared)}, not {value!r}.")
    if declared.choices and value not in declared.choices:
        raise InputError(f"{flag(name)}: '{value}' is not one of {', '.join(declared.choices)}.")
    return declared.kind(value)


def _range(declared: Declaration) -> str:
    noun = "a whole number" if declared.kind is int else "a number"
    if declared.high < math.inf:
        return f"{noun} from {declared.low:.10g} to {declared.high:.10g}"
    return f"{noun} of at least {declared.low:.10g}" if declared.low > -math.inf else noun
