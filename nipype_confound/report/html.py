"""Results as HTML: the report of an output folder, and the short form for a notebook's cell."""

import re
from base64 import b64encode
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from nipype_confound.report import contents, reading, tables
from nipype_confound.report.answers import answers, overview
from nipype_confound.report.contents import Section
from nipype_confound.report.figures import gallery
from nipype_confound.report.figures.exhibit import Drawing, Exhibit
from nipype_confound.report.figures.style import COLOURS
from nipype_confound.report.parts import Fold
from nipype_confound.report.wording import printable
from nipype_confound.results import ResultData

_PARTS = re.compile(r"\[.*?\]|\(?p = \S+|\S+")
"""The parts of a cell that a line break would make hard to read."""


@dataclass(frozen=True)
class _Picture:
    file_name: str
    caption: str
    svg: bytes

    @property
    def uri(self) -> str:
        return svg_uri(self.svg)


def write_report(results: ResultData, folder: Path) -> None:
    """Write ``report.html``, which needs no other file, and each of its figures into ``figures/``."""
    write_page(folder, reading.title(results), overview(results), contents.SECTIONS, results)


def write_page(folder: Path, title: str, subtitle: str, sections: Sequence[Section], subject: Any) -> None:
    """Write any page in the report's form. The sections' sources and figures are called with `subject`."""
    (folder / "figures").mkdir(parents=True, exist_ok=True)

    def shown(part: Any) -> Any:
        if isinstance(part, Fold):
            return Fold(part.summary, [shown(each) for each in part.parts])
        if isinstance(part, Exhibit | Drawing):
            picture = _drawn(subject, part)
            (folder / "figures" / picture.file_name).write_bytes(picture.svg)
            return picture
        return part

    filled = [(section, [shown(part) for part in section.parts(subject)]) for section in sections]
    page = render("report.html", title=title, overview=subtitle, sections=filled)
    (folder / "report.html").write_text(page, encoding="utf-8")


def notebook_html(results: ResultData) -> str:
    """The main table and figure, the findings and the warnings, styled without touching the page."""
    pictures = [_drawn(results, exhibit) for exhibit in gallery.about_the_comparison(results)]
    return render("cell.html", **_opening(results), tables=tables.main_tables(results), pictures=pictures)


def render(template: str, **values: Any) -> str:
    """Fill a template. Every value is escaped."""
    return _templates().get_template(template).render(**values).strip()


def svg_uri(svg: bytes) -> str:
    """As the source of an image, an SVG runs no script and shares no IDs or styles with the page."""
    return f"data:image/svg+xml;base64,{b64encode(svg).decode()}"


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
    environment.globals["colours"] = COLOURS
    environment.filters["unbroken"] = _PARTS.findall
    environment.filters["kind"] = lambda part: type(part).__name__
    return environment


def _opening(results: ResultData) -> dict[str, Any]:
    return {
        "title": reading.title(results),
        "overview": overview(results),
        "findings": answers(results),
        "warnings": results.warnings,
    }


def _drawn(subject: Any, exhibit: Exhibit | Drawing) -> _Picture:
    return _Picture(f"{exhibit.name}.svg", exhibit.caption, exhibit.svg(subject))
