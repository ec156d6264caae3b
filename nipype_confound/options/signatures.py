"""Showing a function's ``**options`` one by one to ``help()`` and to a notebook's completion."""

import inspect
import textwrap
from collections.abc import Callable
from dataclasses import fields
from typing import Any, TypeVar

from nipype_confound.options.settings import groups_of

Function = TypeVar("Function", bound=Callable[..., Any])


def with_options_of(command: str) -> Callable[[Function], Function]:
    """Put a command's options, with their defaults and help, in a function's signature and docstring."""

    def described(function: Any) -> Any:
        signature, lines = inspect.signature(function), []
        parameters = [each for each in signature.parameters.values() if each.kind is not each.VAR_KEYWORD]
        for item in (item for group in groups_of(command) for item in fields(group)):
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
