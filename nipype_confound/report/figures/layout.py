"""Placing a figure's panels in one pass, at the widths that journals ask for. Lengths are in points.

Matplotlib's layout engines measure every artist several times, which takes as long as drawing them.
"""

import textwrap
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from matplotlib.axes import Axes
from matplotlib.backend_bases import RendererBase
from matplotlib.figure import Figure
from matplotlib.text import Text
from matplotlib.transforms import Bbox, ScaledTranslation

from nipype_confound.report.figures.style import OVERHANG, text_width

ONE_PANEL, FULL_WIDTH = 326, 510
"""115 mm and 180 mm."""
_PAD, _LINE = 4, 13
_AROUND = 3 * _LINE + 2 * _PAD
"""What a row's stated height allows above and below its panels."""
_LAST_TICK = OVERHANG + 1
_LEAST_SIDE, _NARROWEST = 40, 100


@dataclass(frozen=True)
class Panel:
    """Where a panel lies, from the figure's top left, when it is shown by itself."""

    left: float
    top: float
    width: float
    height: float
    lender: int | None
    """The panel whose y axis it needs then, if it has no labels of its own."""
    shift: float
    """How far that axis must move to the right."""


@dataclass(frozen=True)
class _Margins:
    left: float
    right: float
    above: float
    below: float


def empty_panels(figure: Figure, n_panels: int, columns: int, row_height: float, shared: str) -> list[Axes]:
    """Axes of about their final size, so that a legend can tell how much room it has."""
    figure.set_size_inches((FULL_WIDTH if columns > 1 else ONE_PANEL) / 72, row_height)
    height = max(row_height * 72 - _AROUND, _LEAST_SIDE) / (row_height * 72)
    panels: list[Axes] = []
    for index in range(n_panels):
        sharing: dict[str, Any] = {f"share{axis}": panels[0] for axis in shared if panels}
        width = (0.72 if index % columns else 0.94) / columns  # the first may use its row labels' room too
        panels.append(figure.add_axes((0, 0, width, height), **sharing))
    return panels


def arrange(
    figure: Figure, panels: Sequence[Axes], columns: int, shares_y: bool, renderer: RendererBase
) -> list[Panel]:
    """Give each panel's labels the room that they need, and all panels one size.

    The figure's height so far is a row's, with one line of labels under the axis. It grows to hold the rest.
    """
    row_height = figure.get_figheight() * 72
    height = max(row_height - _AROUND, _LEAST_SIDE)
    for index, ax in enumerate(panels):
        if shares_y and index % columns:
            ax.set_ylabel("")
            ax.tick_params(labelleft=False)
    margins = [_margins(ax, height, renderer) for ax in panels]
    lefts, side, right = _across(margins, columns)
    if side < _NARROWEST and not shares_y:  # long row labels leave no room side by side
        lefts, side, right = _across(margins, columns := 1)
    if any(ax.child_axes for ax in panels):  # how far a colour bar juts out depends on the panel's width
        for ax in panels:
            ax.set_position((0, 0, side / figure.bbox.width, height / row_height))
        margins = [_margins(ax, height, renderer) for ax in panels]
        lefts, side, right = _across(margins, columns)
    width = sum(lefts) + columns * (side + right)
    places, boxes, top = [], [], 0.0
    for first in range(0, len(panels), columns):
        row = range(first, min(first + columns, len(panels)))
        clear, under = max(margins[i].above for i in row), max(margins[i].below for i in row)
        above = clear + _LINE * max(_place_title(panels[i], clear, side) for i in row) + _PAD
        below = under + _LINE * max(_place_x_label(panels[i], under, side) for i in row) + 2 * _PAD
        for column, index in enumerate(row):
            start = sum(lefts[: column + 1]) + column * (side + right)
            lender = first if shares_y and column else None
            gutter = lefts[column if lender is None else 0]
            size = gutter + side + right, above + height + below
            places.append(Panel(start - gutter, top, *size, lender, start - lefts[0]))
            boxes.append((start, top + above))
            _keep_legend_inside(panels[index], side + right, renderer)
        top += above + height + below
    figure.set_size_inches(width / 72, top / 72)
    for ax, (x, y) in zip(panels, boxes, strict=True):
        ax.set_position((x / width, 1 - (y + height) / top, side / width, height / top))
        ax.set_anchor("NW")
    return places


def _across(margins: Sequence[_Margins], columns: int) -> tuple[list[float], float, float]:
    """Each column's left margin, the width of the panels, and their right margin."""
    lefts = [max(each.left for each in margins[column::columns]) for column in range(columns)]
    right, width = max(each.right for each in margins), FULL_WIDTH if columns > 1 else ONE_PANEL
    return lefts, max((width - sum(lefts)) / columns - right, _LEAST_SIDE), right


def _margins(ax: Axes, height: float, renderer: RendererBase) -> _Margins:
    """How far a panel's marks reach beyond its frame. It also sets the y label beside them."""
    ax.apply_aspect()
    frame, legend = ax.bbox.frozen(), ax.get_legend()
    labels = [*ax.get_yticklabels(), *_fixed_x_labels(ax)] if ax.axison else []
    marks = [text.get_window_extent(renderer) for text in (*labels, *ax.texts) if text.get_text()]
    marks += filter(None, (child.get_tightbbox(renderer) for child in ax.child_axes))
    reach = Bbox.union([frame, *marks])
    left, above = max(frame.x0 - reach.x0 + _PAD, _LAST_TICK), reach.y1 - frame.y1
    if legend:
        above = max(above, legend.get_window_extent(renderer).y1 - frame.y1)
    if ax.get_ylabel():
        ax.yaxis.set_label_coords(0, 0.5, ax.transAxes + _moved(ax, -left, 0))
        left += _LINE * _wrap(ax.yaxis.label, height + 2 * _LINE)
    below = max(frame.y0 - reach.y0, _LINE + _PAD if ax.axison else 0)
    return _Margins(left, max(reach.x1 - frame.x1 + _PAD, _LAST_TICK), above, below)


def _fixed_x_labels(ax: Axes) -> list[Text]:
    """Numbers take one line. Names may be turned, or stand at the top, so they are measured."""
    first = ax.xaxis.majorTicks[0]
    return list(ax.get_xticklabels()) if first.label1.get_rotation() or first.label2.get_visible() else []


def _place_title(ax: Axes, clear: float, room: float) -> int:
    ax.title.set_transform(ax.transAxes + _moved(ax, 0, clear + _PAD))
    return _wrap(ax.title, room)


def _place_x_label(ax: Axes, clear: float, room: float) -> int:
    ax.xaxis.set_label_coords(0.5, 0, ax.transAxes + _moved(ax, 0, -clear - 2))
    return _wrap(ax.xaxis.label, room + _LAST_TICK)


def _keep_legend_inside(ax: Axes, room: float, renderer: RendererBase) -> None:
    """A legend that is wider than its panel starts above the row labels."""
    if (legend := ax.get_legend()) and legend.get_bbox_to_anchor().width == 0:
        excess = max(legend.get_window_extent(renderer).width + _PAD - room, 0)
        legend.set_bbox_to_anchor((0, 1), ax.transAxes + _moved(ax, -excess, 0))


def _wrap(label: Text, room: float) -> int:
    """Break a label into lines that fit, and count them."""
    text = label.get_text()
    if not text:
        return 0
    if "\n" not in text and (width := text_width(text, label.get_fontproperties())) > room:
        most = max(int(0.95 * len(text) * room / width), 8)
        main, bracket, aside = text.partition(" (")
        parts = [main, bracket.strip() + aside] if len(main) <= most else [text]
        label.set_text("\n".join(line for part in parts for line in textwrap.wrap(part, most)))
    return label.get_text().count("\n") + 1


def _moved(ax: Axes, right: float, up: float) -> ScaledTranslation:
    return ScaledTranslation(right / 72, up / 72, ax.figure.dpi_scale_trans)  # type: ignore[arg-type]
