"""The checked options of one command, and their place in a function's signature."""

import inspect
import os
import textwrap
from collections.abc import Callable, Mapping
from dataclasses import dataclass, fields
from typing import Any, Self, TypeVar, get_type_hints

from nipype_confound.errors import InputError
from nipype_confound.options.base import Declaration, Options, flag, refuse_unknown
from nipype_confound.options.table import (
    LISTED_AS_SOURCES,
    AdaptOptions,
    AnatomyOptions,
    ComparisonOptions,
    DesignOptions,
    EstimatorOptions,
    EvaluationOptions,
    FeatureOptions,
    GapOptions,
    MaskOptions,
    ModelOptions,
    NewSiteOptions,
    OutsideOptions,
    ParticipantOptions,
    PowerOptions,
    ReportOptions,
    ResourceOptions,
    SavedModelOptions,
    SeedOptions,
)


@dataclass(frozen=True)
class Settings:
    """A group that a command does not take holds its defaults."""

    participants: ParticipantOptions
    features: FeatureOptions
    masking: MaskOptions
    design: DesignOptions
    comparison: ComparisonOptions
    model: ModelOptions
    own_model: EstimatorOptions
    gap: GapOptions
    evaluation: EvaluationOptions
    power: PowerOptions
    randomness: SeedOptions
    report: ReportOptions
    anatomy: AnatomyOptions
    resources: ResourceOptions
    outside: OutsideOptions
    saved_model: SavedModelOptions
    new_site: NewSiteOptions
    adapting: AdaptOptions
    command: str = "run"

    @classmethod
    def of(cls, command: str, values: Mapping[str, Any]) -> Self:
        """Check keyword options, before anything is read."""
        refuse_unknown(values, groups_of(command))
        for name in sorted(unused_by(command)):
            if values.get(name) is not None:
                raise InputError(f"{flag(name)} has no effect on {command}. Leave it out.")
        for name in ("target", "confounds") if "saved_model" not in _TAKEN[command] else ():
            if values.get(name) is None or len(values[name]) == 0:
                raise InputError(f"{flag(name)} is required.")
        if values.get("gap_by") and not values.get("gap"):
            raise InputError("--gap-by names the groups whose gaps are compared, so it needs --gap.")
        groups: dict[str, Any] = {name: group.pick(values) for name, group in _GROUPS.items()}
        return cls(**groups, command=command)

    @property
    def seed(self) -> int:
        return self.randomness.seed

    def record(self) -> dict[str, Any]:
        """The options that decide the results, as plain values."""
        names = [name for name in _TAKEN[self.command] if name != "resources"]
        values = {key: value for name in names for key, value in getattr(self, name).values().items()}
        values |= self.own_model.record()
        return {key: _plain(value) for key, value in values.items() if key not in LISTED_AS_SOURCES}


_GROUPS: dict[str, type[Options]] = {
    item.name: get_type_hints(Settings)[item.name] for item in fields(Settings) if item.name != "command"
}
_INPUTS = ("participants", "features", "masking")
_TAKEN = {
    "run": (
        *_INPUTS,
        *("design", "comparison", "model", "own_model", "gap", "evaluation", "power"),
        *("randomness", "report", "anatomy", "resources"),
    ),
    "audit": (*_INPUTS, "randomness", "report", "resources"),
    "power": (*_INPUTS, "power", "randomness", "report", "resources"),
    "evaluate": ("outside", "participants", "evaluation", "randomness", "report", "resources"),
    "predict": ("participants", "features", "saved_model", "new_site", "gap"),
    "adapt": ("participants", "features", "saved_model", "adapting"),
}
_FOR_TRAINING = {"split_column", "adjust_on", "train_on", "preserve", "gap_by"}
_FIXED_BY_A_MODEL = {
    *("columns", "exclude_columns", "regions_only", "blocks", "connectivity", "no_fisher_z", "missing_edges")
}
_FOR_SCORING = {"confounds", "categorical", "continuous", "positive_class", "population"}
_UNUSED = {
    "evaluate": _FOR_TRAINING,
    "predict": _FOR_TRAINING | _FIXED_BY_A_MODEL | {"site_column"},
    "adapt": (_FOR_TRAINING - {"adjust_on"}) | _FIXED_BY_A_MODEL | _FOR_SCORING,
}

COMMANDS = tuple(_TAKEN)


def groups_of(command: str) -> list[type[Options]]:
    """The groups of options that a command takes."""
    return [_GROUPS[name] for name in _TAKEN[command]]


def unused_by(command: str) -> set[str]:
    """Return the options of its groups that a command neither shows nor accepts."""
    return _UNUSED.get(command, set())


def _plain(value: Any) -> Any:
    if isinstance(value, list):
        return [_plain(item) for item in value]
    return value if isinstance(value, str | int | float) else f"a {type(value).__name__} in memory"


_HEADER = '''"""Each command's keywords, for editors. ``make keywords`` writes this file."""

from collections.abc import Iterable
from typing import Any, TypedDict
'''
Function = TypeVar("Function", bound=Callable[..., Any])


def with_options_of(command: str) -> Callable[[Function], Function]:
    """Put a command's options, with their defaults and help, in a function's signature and docstring."""

    def described(function: Any) -> Any:
        signature, lines = inspect.signature(function), []
        parameters = [each for each in signature.parameters.values() if each.kind is not each.VAR_KEYWORD]
        for item in (item for group in groups_of(command) for item in fields(group)):
            if item.name in unused_by(command):
                continue
            parameters.append(
                inspect.Parameter(item.name, inspect.Parameter.KEYWORD_ONLY, default=item.default)
            )
            declared = item.metadata["declaration"]
            choices = f" : {' | '.join(declared.choices)}" if declared.choices and not declared.many else ""
            lines += [item.name + choices, textwrap.indent(textwrap.fill(declared.help, 100), "    ")]
        function.__signature__ = signature.replace(parameters=parameters)
        function.__doc__ = "\n".join(
            [inspect.cleandoc(function.__doc__ or ""), "", "Options", "-------", *lines]
        )
        return function

    return described


def keywords_source() -> str:
    """The text of ``keywords.py``. Editors read source and run nothing, so they need the names spelt out."""
    lines = [_HEADER]
    for group in dict.fromkeys(group for command in COMMANDS for group in groups_of(command)):
        lines.append(f"\nclass _{group.__name__}(TypedDict, total=False):")
        lines += [*(f"    {key}: {_annotation(each)}" for key, each in group.declarations().items()), ""]
    for command in COMMANDS:
        bases = [f"    _{group.__name__}," for group in groups_of(command)]
        lines += [f"\nclass {command.title()}Keywords(", *bases, "):", "    pass", ""]
    return "\n".join(lines)


def _annotation(declared: Declaration) -> str:
    if declared.kind in (os.PathLike, object):
        return "Any"  # a path, or data in memory
    kind = declared.kind.__name__ if declared.kind is not str or declared.choices else "str | float"
    return f"{kind} | Iterable[{kind}] | None" if declared.many else f"{kind} | None"
