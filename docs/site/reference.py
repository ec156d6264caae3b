"""The reference pages. They are Jinja templates, filled from the package, so that they cannot fall behind."""

import argparse
import importlib
import inspect
import re
from dataclasses import dataclass, field
from typing import Any

import jinja2
from nipype.interfaces.base import isdefined
from sphinx.application import Sphinx

from nipype_confound import cli


@dataclass(frozen=True)
class Trait:
    """An input or an output of an interface."""

    name: str
    description: str
    accepts: str
    default: str | None
    is_required: bool


@dataclass(frozen=True)
class Flag:
    """An option of the command line, and the commands that take it."""

    usage: str
    description: str
    commands: list[str] = field(default_factory=list)


def public(module_name: str) -> dict[str, Any]:
    """What a module exports, by name."""
    module = importlib.import_module(module_name)
    return {name: getattr(module, name) for name in module.__all__ if not name.startswith("_")}


def traits_of(spec_class: type) -> list[Trait]:
    """The traits of an interface's specification, with the required ones first."""
    spec, found = spec_class(), []
    for name, trait in spec.traits(transient=None).items():
        value = getattr(spec, name)
        default = repr(value) if isdefined(value) and name != "code_version" else None
        found.append(
            Trait(name, trait.desc or "", _accepts(trait, spec, name), default, bool(trait.mandatory))
        )
    return sorted(found, key=lambda trait: (not trait.is_required, trait.name))


def _accepts(trait: Any, spec: Any, name: str) -> str:
    return trait.full_info(spec, name, None).replace("a pathlike object or string representing ", "")


def commands() -> dict[str, argparse.ArgumentParser]:
    (choice,) = (action for action in cli._parser()._actions if isinstance(action.choices, dict))
    return dict(choice.choices)


def flags_by_group() -> dict[str, list[Flag]]:
    """Each option once, though most belong to several commands."""
    groups: dict[str, dict[tuple[str, str], Flag]] = {}
    for name, command in sorted(commands().items(), key=lambda item: item[0] != "run"):
        for group in command._action_groups:
            for action in group._group_actions:
                if action.option_strings and action.dest != "help":
                    values = [action.metavar, "..." if action.nargs == "+" else None]
                    usage = " ".join(filter(None, [action.option_strings[0], *values]))
                    key = usage, action.help.replace("%%", "%")
                    groups.setdefault(group.title, {}).setdefault(key, Flag(*key)).commands.append(name)
    return {title: list(flags.values()) for title, flags in groups.items()}


def plain(text: str) -> str:
    """Text that reStructuredText shows as it is, such as the glob '*_thickness'."""
    return re.sub(r"([\\*`|_])", r"\\\1", " ".join(text.split()))


def _fill(app: Sphinx, page: str, source: list[str]) -> None:
    if page.startswith("docs/site/reference/"):
        templates = jinja2.Environment(undefined=jinja2.StrictUndefined, trim_blocks=True)
        templates.filters["plain"] = plain
        templates.tests.update({"class": inspect.isclass, "function": inspect.isfunction})
        helpers = {each.__name__: each for each in (public, traits_of, commands, flags_by_group)}
        source[0] = templates.from_string(source[0]).render(helpers)


def _keep_options_plain(app: Sphinx, what: str, name: str, item: Any, options: Any, lines: list[str]) -> None:
    """A function's options are described by their command-line help, which is not reStructuredText."""
    if "Other Parameters" in lines:
        own = slice(lines.index("Other Parameters"), lines.index("Returns"))
        lines[own] = [f"    {plain(line)}" if line.startswith(" ") else line for line in lines[own]]


def _leave_traits_to_tables(
    app: Sphinx, what: str, name: str, item: Any, options: Any, lines: list[str]
) -> None:
    """An interface's page has its inputs and outputs as tables, which say more than its docstring."""
    if hasattr(item, "input_spec") and "Parameters" in lines:
        del lines[lines.index("Parameters") : lines.index("", lines.index("Returns"))]


def setup(app: Sphinx) -> dict[str, Any]:
    app.connect("source-read", _fill)
    app.connect("autodoc-process-docstring", _keep_options_plain, priority=400)  # before napoleon
    app.connect("autodoc-process-docstring", _leave_traits_to_tables, priority=400)
    return {"parallel_read_safe": True}
