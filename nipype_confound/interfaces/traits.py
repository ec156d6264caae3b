"""Options as Nipype traits, with their defaults, their ranges and the types of their files."""

import contextlib
import math
import os
from dataclasses import fields
from typing import Any

from nipype.interfaces.base import Directory, File, InputMultiObject, Undefined, traits

from nipype_confound.options.base import Declaration, Options


class Number(traits.BaseRange):
    """A range that takes a number in any spelling, such as ``"5"`` or ``5.0``, but never rounds it."""

    def __init__(self, kind: type, low: float, high: float, value: Any, **metadata: Any) -> None:
        self._kind = kind
        lowest, highest = (kind(end) if math.isfinite(end) else None for end in (low, high))
        super().__init__(low if lowest is highest is None else lowest, highest, value, **metadata)

    def validate(self, owner: Any, name: str, value: Any) -> Any:
        with contextlib.suppress(TypeError, ValueError, OverflowError):
            if (number := self._kind(value)) == float(value):
                return super().validate(owner, name, number)
        return self.error(owner, name, value)


class NestedFiles(File):
    """Files or globs in a list of any nesting, which is what preprocessing interfaces give."""

    info_text = "a file, a glob, or a list of them in any nesting"

    def validate(self, owner: Any, name: str, value: Any, return_pathlike: bool = False) -> Any:
        if isinstance(value, list | tuple):
            return [self.validate(owner, name, item) for item in value if item not in (None, Undefined)]
        return super().validate(owner, name, value, return_pathlike)


def traits_of(group: type[Options]) -> dict[str, Any]:
    defaults = {item.name: item.default for item in fields(group)}
    return {name: _trait(declared, defaults[name]) for name, declared in group.declarations().items()}


def _trait(declared: Declaration, default: Any) -> Any:
    # Nipype hashes any text that names a file by that file; only paths should be treated so.
    metadata: dict[str, Any] = {"desc": declared.help, "hash_files": declared.kind is os.PathLike}
    if declared.many:
        return InputMultiObject(_single(declared, None), **metadata)
    return _single(declared, default, usedefault=default is not None, **metadata)


def _single(declared: Declaration, default: Any, **metadata: Any) -> Any:
    if declared.choices:
        return traits.Enum(default or declared.choices[0], declared.choices, **metadata)
    if declared.kind in (int, float):
        return Number(declared.kind, declared.low, declared.high, default, **metadata)
    if declared.kind is os.PathLike:
        return (Directory if declared.metavar == "DIR" else File)(**metadata)
    if declared.kind is bool:
        return traits.Bool(default, **metadata)
    return traits.CStr("" if default is None else default, **metadata)
