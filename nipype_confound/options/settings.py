"""The checked options of one command, and their place in a function's signature and docstring."""

import inspect
import os
import textwrap
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from typing import Any, Self, TypeVar, get_type_hints

from nipype_confound.errors import InputError, listing
from nipype_confound.options.base import (
    Declaration,
    Need,
    Options,
    flag,
    items_of,
    nearest,
    no_effect,
    refuse_idle,
)
from nipype_confound.options.table import (
    LISTED_AS_SOURCES,
    PAPER_OPTIONS,
    AdaptOptions,
    AnatomyOptions,
    BidsOptions,
    ComparisonOptions,
    CurveOptions,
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

COMMANDS = ("run", "bids", "audit", "power", "evaluate", "predict", "adapt", "demo")
StrPath = str | os.PathLike[str]
Function = TypeVar("Function", bound=Callable[..., Any])


@dataclass(frozen=True)
class Settings:
    """All the options of one command, in their groups. A group that it does not take holds its defaults."""

    bids: BidsOptions
    outside: OutsideOptions
    participants: ParticipantOptions
    features: FeatureOptions
    masking: MaskOptions
    design: DesignOptions
    comparison: ComparisonOptions
    curve: CurveOptions
    model: ModelOptions
    own_model: EstimatorOptions
    saved_model: SavedModelOptions
    new_site: NewSiteOptions
    adapting: AdaptOptions
    gap: GapOptions
    evaluation: EvaluationOptions
    power: PowerOptions
    randomness: SeedOptions
    report: ReportOptions
    anatomy: AnatomyOptions
    resources: ResourceOptions
    command: str = "run"
    presets: tuple[str, ...] = ()
    """The options of the models that ``--strategies paper`` or ``--gap`` has set, and the user has not."""

    @classmethod
    def of(cls, command: str, values: Mapping[str, Any], met: Mapping[Need, bool] | None = None) -> Self:
        """Check a command's options, as far as that can be done before anything is read.

        Parameters
        ----------
        command : str
            One of `COMMANDS`.
        values : mapping
            Options by name. None stands for the default.
        met : mapping, optional
            The needs that the caller alone can judge.

        Returns
        -------
        Settings

        Raises
        ------
        InputError
            If an option is unknown, out of range or without effect, or a required one is absent.
        """
        offered = options_of(command)
        for name, value in values.items():
            if name not in offered:
                _refuse_foreign(command, name, value)
        own = {name: value for name, value in values.items() if name in offered}
        presets = {}
        if "paper" in items_of(own.get("strategies")):
            presets = {name: value for name, value in PAPER_OPTIONS.items() if own.get(name) is None}
        if own.get("gap") and "score_range" in offered:  # a limit would cut off the gaps of those at it
            presets["unbounded"] = True
        groups: dict[str, Any] = {name: group.pick(own | presets) for name, group in _GROUPS.items()}
        settings = cls(**groups, command=command, presets=tuple(presets))
        people = settings.participants
        if command not in ("predict", "adapt", "demo"):
            for name in ("target", "confounds"):
                if not getattr(people, name):
                    raise InputError(f"{flag(name)} is required.")
        is_slurm = (settings.resources.plugin or "").startswith("SLURM")
        known = {
            **settings.design.needs_met(has_own_split=bool(people.split_column)),
            Need.GAP: settings.gap.gap,
            Need.SLURM: is_slurm,
            Need.QUEUE: is_slurm,
        }
        refuse_idle(groups.values(), {**known, **(met or {})})
        return settings

    @property
    def seed(self) -> int:
        """The seed of every random draw."""
        return self.randomness.seed

    @property
    def given_model(self) -> ModelOptions:
        """The options of the models without the `presets`, which are never refused for having no effect."""
        return ModelOptions.pick(self.model.values() | dict.fromkeys(self.presets))

    def record(self) -> dict[str, Any]:
        """Return the options that decide the results, as plain values."""
        taken = [
            name for name, group in _GROUPS.items() if group.offered(self.command) and name != "resources"
        ]
        values = {key: value for name in taken for key, value in getattr(self, name).values().items()}
        values |= self.own_model.record()
        record = {key: _plain(value) for key, value in values.items() if key not in LISTED_AS_SOURCES}
        return {"kernel": None} | record if "model" in taken else record  # None: each strategy's own


_GROUPS: dict[str, type[Options]] = {
    name: group for name, group in get_type_hints(Settings).items() if name not in ("command", "presets")
}


def groups_of(command: str) -> list[type[Options]]:
    """Return the groups of which a command offers any option."""
    return [group for group in _GROUPS.values() if group.offered(command)]


def options_of(command: str, unmet: Collection[Need] = ()) -> dict[str, Declaration]:
    """Return the options that a command offers, by name, but for those with an `unmet` need."""
    return {name: each for group in _GROUPS.values() for name, each in group.offered(command, unmet).items()}


def commands_offering(name: str) -> list[str]:
    """Return the commands that offer an option."""
    return [command for command in COMMANDS if name in options_of(command)]


def _refuse_foreign(command: str, name: str, value: Any) -> None:
    """Refuse an option that a command does not offer, unless it is another's and at its default."""
    if not (owners := commands_offering(name)):
        raise InputError(f"There is no option '{name}'. Nearest: {nearest(name, options_of(command))}.")
    if options_of(owners[0])[name].is_given(value):
        raise InputError(no_effect(name, listing(owners), f"on {command}"))


def keywords(arguments: Mapping[str, Any], *others: str) -> dict[str, Any]:
    """Return the options among a function's ``locals()``: its ``**options``, and all but its `others`."""
    spelt = {name: value for name, value in arguments.items() if name not in ("options", *others)}
    return spelt | arguments["options"]


def with_options_of(command: str, unmet: Collection[Need] = ()) -> Callable[[Function], Function]:
    """Show a function's ``**options`` one by one in its signature, and as its docstring's Other Parameters.

    Parameters
    ----------
    command : str
        The command whose options it takes.
    unmet : collection of Need
        Options with these needs are left out.

    Returns
    -------
    callable
        A decorator.
    """

    def described(function: Any) -> Any:
        signature, lines = inspect.signature(function), ["Other Parameters", "----------------"]
        parameters = [each for each in signature.parameters.values() if each.kind is not each.VAR_KEYWORD]
        for name, declared in options_of(command, unmet).items():
            if name not in signature.parameters:
                parameters.append(
                    inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=declared.default)
                )
                text = textwrap.fill(declared.help, 100, break_on_hyphens=False)
                lines += [f"{name} : {_type_of(declared)}", textwrap.indent(text, "    ")]
        function.__signature__ = signature.replace(parameters=parameters)
        before, heading, after = inspect.cleandoc(function.__doc__ or "").partition("Returns\n-------")
        function.__doc__ = before + "\n".join([*lines, "", heading + after])
        return function

    return described


def _type_of(declared: Declaration) -> str:
    """As numpydoc spells it."""
    kind = "path-like" if declared.kind is os.PathLike else declared.kind.__name__
    if declared.choices:
        kind = "{" + ", ".join(map(repr, declared.choices)) + "}"
    if declared.many:
        kind = f"sequence of {kind}"
    return f"{kind}, optional" if declared.default in (None, ()) else f"{kind}, default: {declared.default!r}"


def _plain(value: Any) -> Any:
    if isinstance(value, list):
        return [_plain(item) for item in value]
    return value if isinstance(value, str | int | float) else f"a {type(value).__name__} in memory"
