"""The site's sidebar, which is made from the README's tables of pages, and the benchmarks' tables."""

import re
import shutil
from pathlib import Path
from typing import Any

from sphinx.application import Sphinx
from sphinx.errors import SphinxError

GENERATED = {"Notebooks": ["examples/*"], "Reference": ["docs/site/reference/*"]}


class UnlistedPage(SphinxError):
    category = "A page is missing from the manual's contents"


def listed_pages(readme: str) -> dict[str, list[tuple[str, str]]]:
    """The title and path of each page in the tables under "Manual", by the heading of their first column."""
    manual = readme.partition("\n## Manual\n")[2]
    tables = re.findall(r"^\| (.+?) \|.*\n\|-.*\n((?:\|.*\n)+)", manual, re.MULTILINE)
    return {heading: re.findall(r"^\| \[(.+?)\]\((.+?)\)", rows, re.MULTILINE) for heading, rows in tables}


def refuse_unlisted(checkout: Path) -> None:
    tables = listed_pages((checkout / "README.md").read_text(encoding="utf-8"))
    listed = {page for pages in tables.values() for _, page in pages}
    present = {path.relative_to(checkout).as_posix() for path in checkout.glob("docs/*.md")}
    if unlisted := sorted(present - listed):
        rows = "\n".join(f"| [Title]({page}) | What it is about |" for page in unlisted)
        raise UnlistedPage(f'Give every page a row in a table under "Manual" in README.md:\n{rows}')


def _add_contents(app: Sphinx, page: str, source: list[str]) -> None:
    if page == app.config.root_doc:
        listed = {
            heading: [f"{title} <{path}>" for title, path in pages]
            for heading, pages in listed_pages(source[0]).items()
        }
        for caption, pages in (listed | GENERATED).items():
            lines = ["```{toctree}", ":hidden:", ":glob:", f":caption: {caption}", "", *pages, "```"]
            source[0] += "\n" + "\n".join(lines) + "\n"


def _include_tables(app: Sphinx, page: str, source: list[str]) -> None:
    """Show a benchmark's table in place of a link to it that stands alone, which is what a clone shows."""
    link = r"^\[[^]]+\]\((tables/[\w-]+\.md)\)$"
    source[0] = re.sub(link, r"```{include} \1\n```", source[0], flags=re.MULTILINE)


def _add_index(app: Sphinx, error: Exception | None) -> None:
    if error is None:
        shutil.copy(app.outdir / f"{app.config.root_doc}.html", app.outdir / "index.html")


def setup(app: Sphinx) -> dict[str, Any]:
    app.connect("config-inited", lambda app, _: refuse_unlisted(Path(app.srcdir)))
    app.connect("source-read", _add_contents)
    app.connect("source-read", _include_tables)
    app.connect("build-finished", _add_index)
    return {"parallel_read_safe": True}
