"""Results as HTML: the report of an output folder, and the same parts in a notebook's cell."""

from base64 import b64encode
from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from hashlib import sha256
from importlib.resources import files
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from nipype_confound.plotting import style
from nipype_confound.plotting.svg import FigureSpec
from nipype_confound.report import contents, glossary, page, reading
from nipype_confound.report.answers import overview
from nipype_confound.report.contents import Section
from nipype_confound.results import ResultData
from nipype_confound.wording import printable

_OPEN_IN_A_CELL = ("In short", "Warnings", "Findings", "The brain-age gap")


def write_report(results: ResultData, folder: Path, drawn: Mapping[str, bytes] | None = None) -> None:
    """Write ``report.html``, which needs no other file, and each of its figures into ``figures/``.

    `drawn` holds any of `contents.figures` that were drawn beforehand, by name.
    """
    heading, terms = (reading.title(results), overview(results)), glossary.terms_of(results)
    write_page(folder, *heading, contents.SECTIONS, results, terms, drawn, **_marks(results))


def write_page(
    folder: Path,
    title: str,
    subtitle: str,
    sections: Sequence[Section],
    subject: Any,
    terms: Iterable[glossary.Term] = glossary.TERMS,
    drawn: Mapping[str, bytes] | None = None,
    **marks: Any,
) -> None:
    """Write any page in the report's form. The sections' sources and figures are called with `subject`."""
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
        sections=page.assembled(sections, subject, terms, draw, subtitle),
        script=script,
        script_hash=b64encode(sha256(script.encode()).digest()).decode(),
        dark=style.DARK_MODE,
        **marks,
    )
    (folder / "report.html").write_text(text, encoding="utf-8")


def notebook_html(results: ResultData) -> str:
    """The report's text, tables and first figure, styled without touching the notebook's own page."""
    sections = page.assembled(
        contents.SECTIONS,
        results,
        glossary.terms_of(results),
        lambda figure: figure.svg(results) if figure.name == "scores" else None,
        overview(results),
    )
    shown = {
        heading: blocks
        for heading, blocks in sections.items()
        if any(block.kind != "Prose" for block in blocks)  # what is left of a section of figures
    }
    heading = {"title": reading.title(results), "overview": overview(results)}
    return render("cell.html", **heading, sections=shown, opened=_OPEN_IN_A_CELL, **_marks(results))


def render(template: str, **values: Any) -> str:
    """Fill a template. Every value is escaped."""
    return _templates().get_template(template).render(**values).strip()


def _marks(results: ResultData) -> dict[str, Any]:
    """What sets a strategy's row in a table apart."""
    colours = {
        name: colour for name, (colour, _) in style.strategy_styles(reading.strategies(results)).items()
    }
    return {"colours": colours, "recommended": reading.recommended_strategy(results)}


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
    for function in (page.pieces, page.title_and_rest, page.with_names, page.anchor):
        environment.filters[function.__name__] = function
    return environment
