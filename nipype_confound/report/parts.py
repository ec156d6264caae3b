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
    """A reader's question, and what answers it.

    Parameters
    ----------
    question : str
    answer : list of str
        The few sentences that every reader should see.
    caveat : str, optional
        How far they go.
    verdict : str, optional
        The answer in a few words, which come first.
    more : sequence of str, optional
        Further sentences. A `Lead` leaves these and the caveat for later.
    is_cautious : bool, default: False
        Whether it limits what can be claimed, which a page marks.
    """

    question: str
    answer: list[str]
    caveat: str = ""
    verdict: str = ""
    more: Sequence[str] = ()
    is_cautious: bool = False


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
class Lead:
    """The short answers that a page opens with."""

    answers: Sequence[Answer]


@dataclass(frozen=True)
class Warnings(Bullets):
    """A list that the page marks as warnings."""

    pass


@dataclass(frozen=True)
class Quotable:
    """Paragraphs that are meant to be copied into a paper, with the works that they cite."""

    paragraphs: Sequence[str]
    references: Sequence[str]
