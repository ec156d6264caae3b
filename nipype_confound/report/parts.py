"""The parts of a page that are text. `plotting.svg.FigureSpec` describes a figure."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class TextTable:
    """A table whose cells are already text."""

    caption: str
    header: list[str]
    rows: list[list[str]]
    stacked: bool = False
    """Whether a page puts the parts of a cell below one another."""
    note: str = ""
    """How to read the columns. A page prints it under the table."""

    @classmethod
    def of(
        cls, caption: str, columns: dict[str, list[str]], stacked: bool = False, note: str = ""
    ) -> "TextTable":
        """Make a table from its columns, by heading."""
        rows = [list(row) for row in zip(*columns.values(), strict=True)]
        return cls(caption, list(columns), rows, stacked, note)


@dataclass(frozen=True)
class Prose:
    """A paragraph of plain text."""

    text: str


@dataclass(frozen=True)
class Answer:
    """A reader's question, the sentences that answer it, and a caveat on how far they go."""

    question: str
    answer: list[str]
    caveat: str = ""


@dataclass(frozen=True)
class Bullets:
    """An unordered list."""

    items: Sequence[str]


@dataclass(frozen=True)
class Collapsible:
    """Parts that stay hidden under a summary until the reader opens them. They print open."""

    summary: str
    parts: Sequence[Any]


@dataclass(frozen=True)
class Fact:
    """A number that stands out at the top of a page."""

    label: str
    value: str
    aside: str
    units: str = ""


@dataclass(frozen=True)
class Lead:
    """What a page opens with."""

    headline: str
    sentences: Sequence[str] = ()
    facts: Sequence[Fact] = ()
    is_cautious: bool = False
    """Whether it withholds or limits advice, which the page marks."""


@dataclass(frozen=True)
class Warnings(Bullets):
    """A list that the page marks as warnings."""

    pass


@dataclass(frozen=True)
class Quotable:
    """Paragraphs that are meant to be copied into a paper, with the works that they cite."""

    paragraphs: Sequence[str]
    references: Sequence[str]
