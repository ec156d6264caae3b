"""Results as HTML: the report of an output folder, and the same parts in a notebook's cell."""

import json
import re
from base64 import b64encode
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import astuple, dataclass, replace
from functools import cache, cached_property
from hashlib import sha256
from importlib.resources import files
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from nipype_confound import queries
from nipype_confound.plotting import style
from nipype_confound.plotting.svg import FigureSpec, Panel
from nipype_confound.report.parts import Collapsible, TextTable
from nipype_confound.report.sections import SECTIONS, TERMS, Part, Section, Term, Unexplained, terms_of
from nipype_confound.report.summary import overview
from nipype_confound.results import Results
from nipype_confound.wording import printable

_NOUNS = {"Picture": "Figure", "TextTable": "Table"}
_PIECES = re.compile(r"\[[^\]]{,30}\]|\(?p [=<] \S+|[\d.,-]+ \([\d.,%]+\)|\S+")
_LONGEST_PIECE = 26
"""In characters."""


@dataclass(frozen=True)
class Picture:
    """A figure that has been drawn, as an SVG."""

    name: str
    caption: str
    svg: bytes

    @cached_property
    def markup(self) -> Markup:
        """The SVG as it stands in a page. Matplotlib has escaped its text."""
        return Markup(self.svg.decode())

    @property
    def uri(self) -> str:
        return svg_uri(self.svg)

    @property
    def width(self) -> float:
        """The width in points."""
        return float(self._root.attrib["width"].removesuffix("pt"))

    @property
    def panels(self) -> list[Panel]:
        """The panels that a phone shows one by one, if there are several."""
        return [Panel(**box) for box in json.loads(self._root.attrib["data-panels"])]

    @property
    def labels(self) -> str:
        """All the text in the figure."""
        return " ".join(text.text or "" for text in self._root.iterfind(".//{*}text"))

    @property
    def has_images(self) -> bool:
        """Whether colours carry values, so that a dark page must leave them as they are."""
        return b"<image" in self.svg

    @cached_property
    def _root(self) -> ElementTree.Element:
        return ElementTree.fromstring(self.svg)


@dataclass(frozen=True)
class Block:
    """A part of a page as the templates need it: with its number, its new terms and any inner blocks."""

    part: Any
    terms: Sequence[Term] = ()
    """Those that first appear in it."""
    number: int = 0
    inner: Sequence["Block"] = ()

    @property
    def kind(self) -> str:
        return type(self.part).__name__

    @property
    def label(self) -> str:
        """The name by which the text cites it, such as "Table 2", or nothing."""
        return f"{_NOUNS[self.kind]} {self.number}" if self.kind in _NOUNS else ""

    @property
    def anchor(self) -> str:
        return anchor(self.label)

    @property
    def holdings(self) -> str:
        """The figures and tables inside a `Collapsible`, such as "Figures 3-5"."""
        spans = []
        for kind, noun in _NOUNS.items():
            if numbers := [block.number for block in self.inner if block.kind == kind]:
                several = f"{noun}s {numbers[0]}\N{EN DASH}{numbers[-1]}"
                spans.append(several if numbers[1:] else f"{noun} {numbers[0]}")
        return ", ".join(spans)


def assemble(
    sections: Sequence[Section],
    subject: Any,
    terms: Iterable[Term],
    draw: Callable[[FigureSpec], bytes | None],
    subtitle: str,
) -> dict[str, list[Block]]:
    """Number, draw and annotate each section's parts. A figure that `draw` declines keeps its number."""
    numbers: Counter[str] = Counter()

    def blocks(parts: Iterable[Part], unexplained: Unexplained) -> Iterator[Block]:
        for part in parts:
            if isinstance(
                part, Collapsible
            ):  # a reader may never open it, so what it explains stays unexplained
                met = unexplained.met_in(part.summary)
                if inner := list(blocks(part.parts, Unexplained(unexplained.terms))):
                    yield Block(part, met, inner=inner)
            elif isinstance(part, FigureSpec):
                numbers["figures"] += 1
                if svg := draw(part):
                    picture = Picture(part.name, part.caption, svg)
                    yield Block(
                        picture, unexplained.met_in(f"{picture.labels} {part.caption}"), numbers["figures"]
                    )
            elif isinstance(part, TextTable):
                numbers["tables"] += 1
                text = " ".join([part.caption, *part.header, *(row[0] for row in part.rows[:100]), part.note])
                yield Block(part, unexplained.met_in(text), numbers["tables"])
            else:
                yield Block(part, unexplained.met_in(" ".join(_strings(astuple(part)))))

    unexplained = Unexplained.of(terms)
    in_the_subtitle = unexplained.met_in(subtitle)
    filled = {section.heading: list(blocks(section.parts(subject), unexplained)) for section in sections}
    filled = {heading: shown for heading, shown in filled.items() if shown}
    for first in list(filled.values())[:1]:
        first[0] = replace(first[0], terms=[*first[0].terms, *in_the_subtitle])
    return filled


def pieces(cell: str) -> list[tuple[str, bool]]:
    """Split a cell into words, each with whether it must stay whole. An interval or a p-value is one."""
    if len(cell) > 4 * _LONGEST_PIECE:
        return [(cell, False)]
    return [(piece, len(piece) <= _LONGEST_PIECE) for piece in _PIECES.findall(cell)]


def title_and_rest(caption: str) -> tuple[str, str]:
    """Split a caption after its first sentence.

    >>> title_and_rest("ROC curves. The line is at 0.5. It is chance.")
    ('ROC curves.', 'The line is at 0.5. It is chance.')
    """
    title, stop, rest = caption.partition(". ")
    return title + stop.strip(), rest


def with_names(text: str, names: Iterable[str]) -> Markup:
    """Put the strategies' names in italics, since several of them are plain words.

    >>> print(with_names("Use adjusted, <not> adjusted-train", ["adjusted"]))
    Use <i>adjusted</i>, &lt;not&gt; adjusted-train
    """
    either = "|".join(map(re.escape, sorted(names, key=len, reverse=True))) or "(?!)"
    parts = map(printable, re.split(rf"(?<![\w-])({either})(?![\w-])", text))
    return Markup().join(Markup("<i>{}</i>").format(p) if i % 2 else p for i, p in enumerate(parts))


def anchor(text: str) -> str:
    """Turn a heading or a label into an element's ID."""
    return re.sub(r"\W+", "-", text.lower())


def svg_uri(svg: bytes) -> str:
    """Encode an SVG as the source of an image, so that it shares no IDs or styles with a notebook."""
    return f"data:image/svg+xml;base64,{b64encode(svg).decode()}"


def _strings(value: object) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, list | tuple):
        for item in value:
            yield from _strings(item)


_OPEN_IN_A_CELL = ("In short", "Warnings", "Scores", "The brain-age gap")


def write_report(results: Results, folder: Path, drawn: Mapping[str, bytes] | None = None) -> None:
    """Write ``report.html``, which needs no other file, and each of its figures into ``figures/``.

    Parameters
    ----------
    results : Results
    folder : Path
        It is made if need be.
    drawn : mapping of str to bytes, optional
        Any of `sections.figures_of` that were drawn beforehand, by name.
    """
    heading, terms = (queries.title(results), overview(results)), terms_of(results)
    write_page(folder, *heading, SECTIONS, results, terms, drawn, **_marks(results))


def write_page(
    folder: Path,
    title: str,
    subtitle: str,
    sections: Sequence[Section],
    subject: Any,
    terms: Iterable[Term] = TERMS,
    drawn: Mapping[str, bytes] | None = None,
    **marks: Any,
) -> None:
    """Write any page in the report's form, as ``report.html`` and ``figures/``.

    Parameters
    ----------
    folder : Path
    title, subtitle : str
    sections : sequence of Section
    subject : object
        What the sections' sources and figures are called with.
    terms : iterable of Term
        The glossary.
    drawn : mapping of str to bytes, optional
        As for `write_report`.
    **marks
        The strategies' ``colours``, and the name of the ``recommended`` one.
    """
    (folder / "figures").mkdir(parents=True, exist_ok=True)

    def draw(figure: FigureSpec) -> bytes:
        svg = (drawn or {}).get(figure.name) or figure.svg(subject)
        (folder / "figures" / f"{figure.name}.svg").write_bytes(svg)
        return svg

    script = _asset("report.js")
    text = render(
        "report.html",
        title=title,
        overview=subtitle,
        sections=assemble(sections, subject, terms, draw, subtitle),
        script=script,
        script_hash=b64encode(sha256(script.encode()).digest()).decode(),
        dark=style.DARK_MODE,
        **marks,
    )
    (folder / "report.html").write_text(text, encoding="utf-8")


def notebook_html(results: Results) -> str:
    """Show the report's text, tables and first figure, styled without touching the notebook's own page.

    Parameters
    ----------
    results : Results

    Returns
    -------
    str
        HTML for a cell's output.
    """
    sections = assemble(
        SECTIONS,
        results,
        terms_of(results),
        lambda figure: figure.svg(results) if figure.name == "scores" else None,
        overview(results),
    )
    shown = {
        heading: blocks
        for heading, blocks in sections.items()
        if any(block.kind != "Prose" for block in blocks)  # what is left of a section of figures
    }
    heading = {"title": queries.title(results), "overview": overview(results)}
    return render("cell.html", **heading, sections=shown, opened=_OPEN_IN_A_CELL, **_marks(results))


def render(template: str, **values: Any) -> str:
    """Fill a template. Every value is escaped."""
    return _templates().get_template(template).render(**values).strip()


def _marks(results: Results) -> dict[str, Any]:
    """Return the templates' values that set a strategy's row in a table apart."""
    colours = {
        name: colour for name, (colour, _) in style.strategy_styles(queries.strategies(results)).items()
    }
    return {"colours": colours, "recommended": queries.recommended_strategy(results)}


def _asset(name: str) -> Markup:
    return Markup((files(__package__) / "templates" / name).read_text(encoding="utf-8"))


@cache
def _templates() -> Environment:
    environment = Environment(
        loader=PackageLoader(__package__),
        autoescape=True,
        undefined=StrictUndefined,
        finalize=lambda value: value if isinstance(value, Markup) else printable(value),
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals |= {"asset": _asset, "colours": {}, "recommended": None}
    for function in (pieces, title_and_rest, with_names, anchor):
        environment.filters[function.__name__] = function
    return environment
