"""Results as HTML: the report of an output folder, and the short form for a notebook's cell."""

import re
from base64 import b64encode
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from nipype_confound.report import reading, tables
from nipype_confound.report.answers import answers, overview
from nipype_confound.report.citations import cited_in
from nipype_confound.report.figures import gallery
from nipype_confound.report.figures.style import COLOURS
from nipype_confound.report.paragraph import methods_paragraph
from nipype_confound.report.wording import printable
from nipype_confound.results import ResultData

_PARTS = re.compile(r"\[.*?\]|\(?p = \S+|\S+")
"""The parts of a cell that a line break would make hard to read."""
_Exhibits = Callable[[ResultData], Iterable[gallery.Exhibit]]
_ABOUT_MAPS = (
    "Read the patterns to see where the model's signal lies: each is a feature's correlation with the "
    "model's score. A weight may be large merely to cancel noise. Neither is a test, and both may show a "
    "confound's effect."
)


@dataclass(frozen=True)
class _Picture:
    file_name: str
    caption: str
    svg: bytes

    @property
    def uri(self) -> str:
        return svg_uri(self.svg)


@dataclass(frozen=True)
class _Section:
    heading: str
    tables: Sequence[tables.TextTable]
    pictures: Sequence[_Picture]
    introduction: str = ""


def write_report(results: ResultData, folder: Path) -> None:
    """Write ``report.html``, which needs no other file, and each of its figures into ``figures/``."""
    sections, methods = _sections(results), methods_paragraph(results)
    (folder / "figures").mkdir(parents=True, exist_ok=True)
    for picture in (picture for section in sections for picture in section.pictures):
        (folder / "figures" / picture.file_name).write_bytes(picture.svg)
    page = render(
        "report.html",
        **_opening(results),
        left_out=tables.left_out(results),
        notes=results.provenance["notes"],
        sections=sections,
        methods=methods,
        references=cited_in(methods),
    )
    (folder / "report.html").write_text(page, encoding="utf-8")


def notebook_html(results: ResultData) -> str:
    """The main table and figure, the findings and the warnings, styled without touching the page."""
    pictures = _drawn(results, gallery.about_the_comparison(results))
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
    return environment


def _opening(results: ResultData) -> dict[str, Any]:
    return {
        "title": reading.title(results),
        "overview": overview(results),
        "findings": answers(results),
        "warnings": results.warnings,
    }


def _sections(results: ResultData) -> list[_Section]:
    contents: Sequence[tuple[str, Iterable[tables.TextTable], _Exhibits, str]] = (
        ("The strategies compared", tables.comparisons(results), gallery.about_the_comparison, ""),
        ("The sample", tables.audit(results), gallery.about_the_sample, ""),
        ("Predictions and errors", [], gallery.about_the_predictions, ""),
        ("Chance, and reliance on the confounds", tables.reliance(results), gallery.about_chance, ""),
        ("What the models use", tables.blocks(results), gallery.about_the_maps, _ABOUT_MAPS),
        ("Confounding power", tables.power(results), gallery.about_the_power, ""),
    )
    return [
        _Section(heading, list(cells), _drawn(results, exhibits(results)), introduction)
        for heading, cells, exhibits, introduction in contents
    ] + [_Section("Every metric", list(tables.every_metric(results)), [])]


def _drawn(results: ResultData, exhibits: Iterable[gallery.Exhibit]) -> list[_Picture]:
    return [_Picture(f"{exhibit.name}.svg", exhibit.caption, exhibit.svg(results)) for exhibit in exhibits]
