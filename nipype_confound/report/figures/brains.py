"""Maps on a brain: on the cortex, or on slices. nilearn is imported only when one is drawn."""

import os
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize

from nipype_confound.errors import InputError
from nipype_confound.io.anatomy.parcellations import check_annot
from nipype_confound.io.anatomy.placing import Anatomy, InVolume, OnCortex, Placement, Sources, anatomy_of
from nipype_confound.methods.sample.cohort import Array
from nipype_confound.options.anatomy import AnatomyOptions
from nipype_confound.report import reading
from nipype_confound.report.figures import style
from nipype_confound.report.figures.cortex import Cortex
from nipype_confound.report.figures.map_values import ALPHA, Maps, distinct_maps, with_colour_bar
from nipype_confound.report.figures.slices import Slices
from nipype_confound.results import ResultData
from nipype_confound.spaces import FeatureSpace

_TITLE, _MARKS = 0.06, 0.04
"""The room above a row and below it, as shares of its width."""


@dataclass(frozen=True, eq=False)
class _Row:
    title: str
    values: Array
    painter: Cortex | Slices


def plot_brain(
    results: ResultData,
    kind: str = "pattern",
    *,
    strategies: Sequence[str] | None = None,
    measure: str | None = None,
    annot: str | os.PathLike[str] | Sequence[str] | None = None,
    with_partial: bool = True,
    condition: str | None = None,
    block: str | None = None,
    level: str | None = None,
    ax: Axes | None = None,
) -> Axes:
    """A ``"pattern"`` or ``"weight"`` map on the cortex or on slices, by default the leading strategy's.

    Under the patterns comes the partial correlation, coloured where ``p_fwe`` is at most 0.05. Where a table
    has several measures, `measure` chooses one, such as ``"thickness"`` or ``"subcortex"``. `annot` gives
    labels as ``--annot`` does.
    """
    given = AnatomyOptions(annot=annot).annot  # type: ignore[arg-type]
    check_annot(given)
    parts = results.space.parts() if results.space else {}
    blocks = list(parts) if block is None else [reading.one_of("block", block, list(parts))]
    anatomies = {name: anatomy_in(results, parts[name], given) for name in blocks}
    placed = {
        each.measure: (name, each) for name in blocks[::-1] for each in anatomies[name].placements[::-1]
    }
    if not placed:
        notes = [note for anatomy in anatomies.values() for note in anatomy.notes]
        raise InputError(
            " ".join(notes) or "These features are not voxels, vertices or regions of a known atlas."
        )
    measures = dict.fromkeys(each.measure for name in blocks for each in anatomies[name].placements)
    block, placement = placed[reading.one_of("measure", measure, list(measures))]

    maps = Maps.of(results, "", kind, strategies or list(distinct_maps(results))[:1], condition, block, level)
    painter, norm, label = _painter(placement, maps.salience), maps.norm, maps.label
    titles = [f"{kind.capitalize()} of {name}" for name in maps.strategies]
    rows = [_Row(title, values, painter) for title, values in zip(titles, maps.values, strict=True)]
    if kind == "pattern" and with_partial and (partial := maps.beside("partial_map")) is not None:
        rows.append(_partial_row(partial, maps.beside("p_fwe_map"), placement, painter))
        limit = max(norm.vmax or 0, np.abs(partial).max())
        norm, label = Normalize(-limit, limit), "Correlation"
    return _draw(style.axes(ax, brain_height(placement, len(rows), 7.5)), rows, norm, label)


def plot_slices(
    results: ResultData,
    kind: str = "pattern",
    *,
    strategies: Sequence[str] | None = None,
    condition: str | None = None,
    block: str | None = None,
    level: str | None = None,
    ax: Axes | None = None,
) -> Axes:
    """A ``"pattern"`` or ``"weight"`` map for each strategy, on the cohort's mean image (Rao Figs. 8, 11).

    The sagittal, coronal and axial slices cross where the first strategy's pattern is strongest.
    """
    maps = Maps.of(results, "slices", kind, strategies, condition, block, level)
    if "slices" not in maps.space.views:
        raise InputError("These features did not come from volumes, so they cannot be put into one.")
    (placement,) = anatomy_in(results, maps.space).placements
    painter = _painter(placement, maps.salience)
    rows = [_Row(title, values, painter) for title, values in zip(maps.strategies, maps.values, strict=True)]
    return _draw(style.axes(ax, brain_height(placement, len(rows), 6)), rows, maps.norm, maps.label)


def anatomy_in(results: ResultData, part: FeatureSpace, annot: Sequence[str] = ()) -> Anatomy:
    """For one block of the results, with the labels that the run was given unless there are others."""
    options = results.provenance["options"]
    return anatomy_of(part, Sources(annot or options.get("annot", ()), options.get("freesurfer")))


def brain_height(placement: Placement, n_rows: int, width: float) -> float:
    """Inches, for a figure of some `width`."""
    row = (
        0.36 / len(placement.features)
        if isinstance(placement, OnCortex)
        else 0.36
        if placement.cuts
        else 0.46
    )
    return 0.75 + n_rows * width * (row + _TITLE)


def _painter(placement: Placement, salience: Array) -> Cortex | Slices:
    return Cortex(placement) if isinstance(placement, OnCortex) else Slices(placement, salience)


def _partial_row(partial: Array, p_fwe: Array | None, placement: Placement, painter: Cortex | Slices) -> _Row:
    """Slices move to its own peak, since the pattern's may be only a confound's."""
    if isinstance(placement, InVolume) and not placement.cuts:
        painter = Slices(placement, np.abs(partial), fades=p_fwe is None)
    if p_fwe is None:
        return _Row("Partial correlation, given the confounds", partial, painter)
    found = np.where(p_fwe <= ALPHA, partial, np.nan)
    where = f"{'none with' if np.isnan(found[placement.shown]).all() else 'where'} corrected p ≤ {ALPHA}"
    return _Row(f"Partial correlation, {where}", found, painter)


def _draw(ax: Axes, rows: Sequence[_Row], norm: Normalize, label: str) -> Axes:
    """The pictures one below another, in units of their width. Rows that share their views share labels."""
    top = 0.0
    for number, row in enumerate(rows):
        picture, top = row.painter.picture(row.values, norm), top + _TITLE
        ax.text(
            0, top - 0.008, style.literal(row.title, 60), va="bottom", fontweight="bold", fontsize=style.SMALL
        )
        extent = (0, 1, top + len(picture) / picture.shape[1], top)
        ax.imshow(picture, extent=extent, interpolation="none", gid=f"smooth-{number}")
        top = extent[2]
        if row is rows[-1] or rows[number + 1].painter is not row.painter:
            for place, mark in row.painter.marks.items():
                ax.text(place, top + 0.008, mark, ha="center", va="top", fontsize=style.SMALL)
            top += _MARKS
    ax.set(xlim=(0, 1), ylim=(top, 0))
    ax.set_axis_off()
    return with_colour_bar(ax, ScalarMappable(norm, rows[-1].painter.colours), label)
