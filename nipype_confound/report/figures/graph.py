"""A Nipype workflow's graph as SVG: by Graphviz where it is installed, and otherwise in plain layers."""

import shutil
import subprocess
from dataclasses import dataclass

import networkx as nx
from nipype import Workflow

from nipype_confound.execution.nipype_private import flat_graph
from nipype_confound.report.html import render

_CHARACTER, _PADDING, _GAP, _LAYER = 6.8, 16, 14, 76  # pixels


@dataclass(frozen=True)
class _Box:
    lines: tuple[str, str]
    x: float
    """The centre."""
    y: float
    width: float


def workflow_svg(workflow: Workflow) -> str:
    """Every node, those of nested workflows too, with its interface and its connections."""
    graph = _steps(workflow)
    if dot := shutil.which("dot"):
        source = render("graph.dot", nodes=graph.nodes(data="lines"), edges=graph.edges)
        drawn = subprocess.run(
            [dot, "-Tsvg"], input=source, capture_output=True, encoding="utf-8", check=False
        )
        if drawn.returncode == 0:
            return drawn.stdout
    boxes = _layered(graph)
    return render(
        "graph.svg",
        boxes=boxes.values(),
        edges=[(boxes[source], boxes[target]) for source, target in graph.edges],
        half_width=max((abs(box.x) + box.width / 2 for box in boxes.values()), default=0) + _GAP,
        height=max((box.y for box in boxes.values()), default=0) + _LAYER / 2,
    )


def _steps(workflow: Workflow) -> nx.DiGraph:
    """Numbered nodes with their labels. The pass-through boundaries of nested workflows are bridged."""
    graph = flat_graph(workflow)
    for node in list(graph):
        *parents, name = node.fullname.split(".")[1:]
        graph.nodes[node]["lines"] = (".".join([*parents[-1:], name]), type(node.interface).__name__)
        if parents and name in ("inputnode", "outputnode"):
            graph.add_edges_from([(a, b) for a in graph.predecessors(node) for b in graph.successors(node)])
            graph.remove_node(node)
    return nx.convert_node_labels_to_integers(graph)


def _layered(graph: nx.DiGraph) -> dict[int, _Box]:
    """Each node lies below all that feed it, in the order of their mean position."""
    boxes: dict[int, _Box] = {}
    for depth, layer in enumerate(nx.topological_generations(graph)):
        layer.sort(key=lambda node: sum(boxes[p].x for p in graph.pred[node]) / max(graph.in_degree(node), 1))
        widths = [_CHARACTER * max(map(len, graph.nodes[node]["lines"])) + _PADDING for node in layer]
        left = -(sum(widths) + _GAP * (len(layer) - 1)) / 2
        for node, width in zip(layer, widths, strict=True):
            boxes[node] = _Box(graph.nodes[node]["lines"], left + width / 2, (depth + 0.5) * _LAYER, width)
            left += width + _GAP
    return boxes
