"""Who trains and who is tested."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from nipype_confound.methods.sample.cohort import Array

UNUSED, TRAIN, TEST = 0, 1, 2


@dataclass(frozen=True, eq=False)
class Split:
    condition: str
    number: int
    roles: Array
    """UNUSED, TRAIN or TEST for each subject of the cohort."""

    @classmethod
    def of(cls, train: Array, test: Array, number: int = 0, condition: str = "observed") -> "Split":
        """From two boolean masks."""
        return cls(condition, number, (TRAIN * train + TEST * test).astype(np.int8))

    @property
    def key(self) -> str:
        return f"{self.condition}-{self.number}"

    @property
    def labels(self) -> dict[str, Any]:
        """The columns that name this split in a table."""
        return {"condition": self.condition, "split": self.number}

    @cached_property
    def train(self) -> Array:
        return np.flatnonzero(self.roles == TRAIN)

    @cached_property
    def test(self) -> Array:
        return np.flatnonzero(self.roles == TEST)

    @cached_property
    def rows(self) -> Array:
        return np.concatenate([self.train, self.test])


@dataclass(frozen=True, eq=False)
class Plan:
    """A design's splits, with what the later steps need to know about how they were drawn."""

    design: str
    splits: tuple[Split, ...]
    pooled: bool
    """Each subject is tested once, so the test sets are scored together as one."""
    drawn_by_target: bool
    """The targets decided who went where, so a shuffle must keep subjects within their sets."""
    notes: tuple[Any, ...] = ()
    """Facts from `messages.notes`; once stored, their sentences."""
    trainable: Array | None = None
    """The only subjects who may train, where not all may."""

    @property
    def conditions(self) -> dict[str, list[Split]]:
        names = dict.fromkeys(split.condition for split in self.splits)
        return {name: [split for split in self.splits if split.condition == name] for name in names}

    @cached_property
    def final(self) -> Split:
        """What a saved model is fitted on: a single split's training set, or else all who may train."""
        everyone = np.full_like(self.splits[0].roles, TRAIN)
        if self.trainable is not None:
            everyone[~self.trainable] = UNUSED
        return self.splits[0] if len(self.splits) == 1 else Split("final", 0, everyone)

    @cached_property
    def scored(self) -> "Plan":
        """The same plan with only the test subjects who enter the scores: those of the kind trained on."""
        if self.trainable is None:
            return self
        splits = [
            replace(split, roles=np.where(self.trainable, split.roles, UNUSED)) for split in self.splits
        ]
        return replace(self, splits=tuple(split for split in splits if split.test.size))

    def tested(self, condition: str) -> Array:
        """Return the rows of a condition's test subjects, end to end in the order of its splits."""
        return np.concatenate([split.test for split in self.conditions[condition]])

    def is_scored(self, condition: str) -> Array | slice:
        """Index those of `tested` who enter the scores."""
        return slice(None) if self.trainable is None else self.trainable[self.tested(condition)]

    def fitted(self, with_final: bool) -> list[Split]:
        """Every split that needs a fit."""
        return list(dict.fromkeys([*self.splits, self.final] if with_final else self.splits))
