"""How an option is declared and checked. Only the standard library is imported, so refusals are instant."""

import difflib
import math
import numbers
import os
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field, fields
from enum import Enum, auto
from typing import Any, ClassVar, Self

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
    """A column of levels or of a quantity, or a condition, in which some subjects may have no value."""

    @property
    def selects(self) -> bool:
        """Whether it gives a selection of subjects, and not variables."""
        return self in (RoleKind.SPLIT, RoleKind.CONDITION)


class Need(Enum):
    """What must hold for an option to have an effect. Its value completes "It applies to ...".

    Each is judged where it is first known, by a call of `refuse_idle`.
    """

    CROSS_VALIDATION = "--design cross-validation"
    RANDOM_FOLDS = "--design cross-validation: no other design has random folds to draw again"
    BIAS_EXPERIMENT = "--design bias-experiment"
    DRAWN_TRAINING_SET = "--design bias-experiment, and to holdout without --split-column"
    GAP = "the brain-age gap, and so needs --gap"
    SLURM = "Slurm's jobs, and so needs --plugin SLURM or --plugin SLURMGraph"
    QUEUE = "the queue of --plugin SLURM or SLURMGraph; in your own workflow, set plugin_args"
    OWN_RUN = "a run of its own; in your workflow, set base_dir"
    SCORING = "scoring the predictions, which needs --target and an output folder"

    TABLES = "tables, from --features or --freesurfer"
    SHEETS = "workbooks given to --features, and .mat or .npz files given to --matrices or --timeseries"
    STATS = "FreeSurfer's stats files, from --freesurfer or --features"
    IMAGES = "--images"
    ATLAS = "--images, while a matrix's regions are described with --regions"
    MATRICES = "--matrices and --timeseries"
    TIMESERIES = "--timeseries"
    SCANS = "--images, --matrices and --timeseries"

    SCORE = "a target that is a score"
    TWO_CLASSES = "a target of two classes"
    CONTINUOUS = "a continuous confound, such as age"


@dataclass(frozen=True)
class Declaration:
    """One line of the table: all that the command line, the functions and the interfaces know of an option.

    Parameters
    ----------
    default : object
        A tuple makes it an option of several values.
    help : str
    kind : type, default: str
        ``str``, ``int``, ``float``, ``bool``, ``os.PathLike`` for a path or data in memory, or ``object``.
    choices : tuple of str, optional
    low, high : float, optional
        The range of a number.
    metavar : str, optional
        What ``--help`` calls its value.
    implied : object, optional
        The value that an empty default stands for.
    commands : frozenset of str, default: those of its group
        The commands that offer it.
    common : frozenset of str, default: none
        The commands whose ``--help`` shows it, since most of their users need it. ``--help-all`` shows all.
    needs : Need, optional
        What it has no effect without. The parts of a strategy name their own options, in `Part.options`.
    role : RoleKind, optional
        How the columns that it names are read.
    """

    default: Any
    help: str
    kind: type = str
    choices: tuple[str, ...] = ()
    low: float = -math.inf
    high: float = math.inf
    metavar: str | None = None
    implied: Any = None
    commands: frozenset[str] | None = None
    common: frozenset[str] = frozenset()
    needs: Need | None = None
    role: RoleKind | None = None

    @property
    def many(self) -> bool:
        """Whether it takes several values."""
        return isinstance(self.default, tuple)

    def is_given(self, value: Any) -> bool:
        """Return whether a value asks for anything but the default."""
        items = tuple(items_of(value if self.many or value is None else [value]))
        if not all(isinstance(item, str | numbers.Real) for item in items):
            return True
        return items not in ((), tuple(items_of(self.default)), tuple(items_of(self.implied)))


def option(default: Any, help: str, **declaration: Any) -> Any:
    """Declare a field of an `Options` group, with the arguments of `Declaration`."""
    return field(default=default, metadata={"declaration": Declaration(default, help, **declaration)})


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
    """A group of options that checks itself when it is made. Its docstring is its heading in ``--help``."""

    commands: ClassVar[frozenset[str]] = frozenset()
    """The commands that offer its options, unless an option names its own."""

    def __post_init__(self) -> None:
        for name, declared in self.declarations().items():
            value = getattr(self, name)
            if declared.many:
                value = tuple(_checked(name, item, declared) for item in items_of(value))
            elif value is not None:
                value = _checked(name, value, declared)
            object.__setattr__(self, name, value)

    @classmethod
    def declarations(cls) -> dict[str, Declaration]:
        """Return each option's line of the table, by its name."""
        return {item.name: item.metadata["declaration"] for item in fields(cls)}

    @classmethod
    def offered(cls, command: str, unmet: Collection[Need] = ()) -> dict[str, Declaration]:
        """Return the options that a command offers, but for those whose need can never be met there."""
        return {
            name: declared
            for name, declared in cls.declarations().items()
            if command in (declared.commands or cls.commands) and declared.needs not in unmet
        }

    @classmethod
    def pick(cls, values: Mapping[str, Any]) -> Self:
        """Make the group from those of `values` that belong to it; None stands for the default."""
        return cls(**{name: values[name] for name in cls.declarations() if values.get(name) is not None})

    def values(self) -> dict[str, Any]:
        """Return the options that are set, with lists for tuples, as interfaces and JSON take them."""
        held = {name: getattr(self, name) for name in self.declarations()}
        return {
            name: list(value) if isinstance(value, tuple) else value
            for name, value in held.items()
            if value is not None
        }

    def given(self) -> dict[str, Any]:
        """Return the options that differ from their defaults."""
        declared = self.declarations()
        return {name: value for name, value in self.values().items() if declared[name].is_given(value)}


def refuse_idle(groups: Iterable[Options], met: Mapping[Need, object]) -> None:
    """Refuse every given option that would have no effect, and name what would give it one.

    Parameters
    ----------
    groups : iterable of Options
    met : mapping
        Whether each need is met. One that is absent is not judged.

    Examples
    --------
    >>> from nipype_confound.options.table import DesignOptions
    >>> refuse_idle([DesignOptions(folds=10)], {Need.CROSS_VALIDATION: False})
    >>> refuse_idle([DesignOptions(folds=3)], {Need.CROSS_VALIDATION: False})  # doctest: +ELLIPSIS
    Traceback (most recent call last):
    nipype_confound.errors.InputError: --folds has no effect here... It applies to --design cross-validation.
    """
    needs = {name: group.declarations()[name].needs for group in groups for name in group.given()}
    if idle := [
        no_effect(name, need.value) for name, need in needs.items() if need and not met.get(need, True)
    ]:
        raise InputError("\n".join(idle))


def no_effect(name: str, applies_to: str, where: str = "here") -> str:
    """Word the refusal of an option without effect."""
    return f"{flag(name)} has no effect {where}, so leave it out. It applies to {applies_to}."


def refuse_unknown(values: Mapping[str, Any], groups: Iterable[type[Options]]) -> None:
    """Refuse a keyword that belongs to none of the groups."""
    known = [name for group in groups for name in group.declarations()]
    for name in values:
        if name not in known:
            raise InputError(f"There is no option '{name}'. Nearest: {nearest(name, known)}.")


def items_of(value: Any) -> Iterable[Any]:
    """Return an option's several values, of which a lone name, path or table is one."""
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
