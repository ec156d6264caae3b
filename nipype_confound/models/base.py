"""What the parts of a strategy have in common."""

from collections.abc import Iterator, Mapping
from typing import Any, ClassVar

from nipype_confound.data.cohort import Cohort
from nipype_confound.data.splits import Plan
from nipype_confound.errors import InputError
from nipype_confound.options.table import ModelOptions


class Part:
    """A transform, a weighter, a learner or a correction. Two of one class are equal.

    A part in a `Strategy` is never changed: fitting it returns a copy.
    """

    options: ClassVar[tuple[str, ...]] = ()
    """The options that have an effect on it. A run with no such part refuses them."""

    def check(self, cohort: Cohort, plan: Plan, options: ModelOptions, strategy: str) -> None:
        """Raise `InputError`, naming the `strategy`, if it cannot serve these subjects."""

    def details(self, options: Mapping[str, Any]) -> Iterator[str]:
        """Yield what a methods paragraph should say of its options."""
        return iter(())

    def __eq__(self, other: object) -> bool:
        return type(self) is type(other)

    def __hash__(self) -> int:
        return hash(type(self))

    def __repr__(self) -> str:
        return f"{type(self).__name__}()"


def require_two_classes(cohort: Cohort, strategy: str) -> None:
    """Refuse any other kind of target."""
    target = cohort.target
    if not target.has_two_classes:
        raise InputError(f"{strategy} needs a target of two classes, and '{target.name}' is {target.noun}.")
