"""Showing a function's ``**options`` one by one to ``help()``, to a notebook's completion and to editors."""

import inspect
import os
import textwrap
from collections.abc import Callable
from dataclasses import fields
from typing import Any, TypeVar

from nipype_confound.options.base import Declaration
from nipype_confound.options.settings import COMMANDS, groups_of, unused_by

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
