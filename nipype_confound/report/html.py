"""Results as HTML."""

from html import escape
from pathlib import Path

from nipype_confound.results import Results


def notebook_html(results: Results) -> str:
    return f"<pre>{escape(repr(results))}</pre>"


def write_report(results: Results, folder: Path) -> None:
    (folder / "report.html").write_text(notebook_html(results), encoding="utf-8")
