"""What ``%load_ext nipype_confound`` adds to Jupyter."""

from html import escape
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import pandas as pd
from nipype import Workflow
from nipype.interfaces.base import InterfaceResult, isdefined

from nipype_confound.errors import listing
from nipype_confound.execution.scheduler import quiet_nipype
from nipype_confound.report.html import Block, render, svg_uri
from nipype_confound.report.parts import TextTable
from nipype_confound.wording import number

_PREVIEW_ROWS, _LONGEST_CELL = 8, 32


def load_ipython_extension(ipython: Any) -> None:
    """Show workflows as graphs and our interfaces' results as tables, and add ``%confound_report``."""
    as_html = ipython.display_formatter.formatters["text/html"]
    as_html.for_type(Workflow, workflow_html)
    as_html.for_type(InterfaceResult, interface_html)
    ipython.register_magic_function(confound_report, "line")


def confound_report(line: str) -> Any:
    """Show an output folder's report in the notebook: ``%confound_report OUT``."""
    from IPython.core.error import UsageError
    from IPython.display import HTML

    path = Path(line.strip().strip("'\"")).expanduser() / "report.html"
    if not path.is_file():
        raise UsageError(f"There is no {path}. Name the output folder of a run: %confound_report OUT")
    page = escape(path.read_text(encoding="utf-8"))
    size = "width: 100%; height: 700px; border: 1px solid #8886"
    allowed = 'sandbox="allow-scripts allow-downloads"'
    return HTML(f'<div><iframe {allowed} title="Report" style="{size}" srcdoc="{page}"></iframe></div>')


def workflow_html(workflow: Workflow) -> str:
    """Draw a workflow's graph, with each nested workflow in a box.

    Parameters
    ----------
    workflow : nipype.Workflow
        Any workflow.

    Returns
    -------
    str
        An HTML image or, where Graphviz cannot draw it, a paragraph that says why.
    """
    name = escape(workflow.name)
    with TemporaryDirectory() as folder, quiet_nipype():
        try:
            drawn = workflow.write_graph(f"{folder}/graph.dot", "colored", "svg", simple_form=False)
        except (OSError, ValueError) as error:
            return f"<p>The workflow {name} is drawn by Graphviz, which failed: {escape(str(error))}</p>"
        source = svg_uri(Path(drawn).read_bytes())
    return f'<img src="{source}" alt="The graph of {name}" style="max-width: 100%">'


def interface_html(result: InterfaceResult) -> str | None:
    """Show one of our interfaces' outputs, and the head of each table. Return None for any other."""
    interface = result.interface
    ancestors = getattr(interface, "__mro__", ())
    if result.outputs is None or not any(a.__module__.startswith("nipype_confound.") for a in ancestors):
        return None
    outputs = {name: value for name, value in result.outputs.get().items() if isdefined(value)}
    rows = [
        [
            name,
            listing(value if isinstance(value, list) else [value], 3),
            result.outputs.trait(name).desc or "",
        ]
        for name, value in outputs.items()
    ]
    previews = [
        _preview(name, value)
        for name, value in outputs.items()
        if isinstance(value, str) and value.endswith(".tsv") and Path(value).is_file()
    ]
    outputs_table = TextTable("Outputs", ["output", "value", "description"], rows)
    return render(
        "cell.html",
        title=interface.__name__,
        overview=" ".join((interface.__doc__ or "").split("\n\n")[0].split()),
        sections={"Outputs": [Block(table) for table in (outputs_table, *previews)]},
        opened=["Outputs"],
    )


def _preview(name: str, path: str) -> TextTable:
    head = pd.read_csv(path, sep="\t", nrows=_PREVIEW_ROWS, dtype=str, keep_default_na=False)
    return TextTable(
        f"The first rows of {name}", list(head.columns), head.map(_shortened).to_numpy().tolist()
    )


def _shortened(cell: str) -> str:
    """Round long decimals and cut long sentences. An ID such as 0050002 stays as it is."""
    try:
        return number(float(cell), 4) if "." in cell and len(cell) > 8 else cell
    except ValueError:
        return cell if len(cell) <= _LONGEST_CELL else f"{cell[:_LONGEST_CELL]}…"
