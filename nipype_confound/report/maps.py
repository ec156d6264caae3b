"""The report's section on what the models use: their patterns and weights."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import product
from typing import Any

import numpy as np
import pandas as pd

from nipype_confound import queries
from nipype_confound.anatomy.atlas_lookup import Anatomy, SurfacePlacement
from nipype_confound.data.spaces import FeatureSpace, VolumeSpace
from nipype_confound.models.strategies import STRATEGIES
from nipype_confound.plotting.brains import block_anatomy, brain_height, plot_brain
from nipype_confound.plotting.map_values import ALPHA, KINDS, Maps, distinct_maps
from nipype_confound.plotting.maps import MOST_REGIONS, VIEWS, View, plot_pattern
from nipype_confound.plotting.svg import FigureSpec
from nipype_confound.report.parts import Bullets, Collapsible, Prose, TextTable
from nipype_confound.results import Results
from nipype_confound.wording import counted, number, series

_MOST_BRAINS, _MOST_PEAKS, _WIDTH, _HALF_WIDTH = 4, 10, 4.3, 3.4
_PATTERNS = (
    "A model's pattern shows where its signal lies: it is each feature's correlation with the model's score. "
    "A feature that only reflects a confound can have a strong pattern too."
)
_WEIGHTS = "A weight may be large merely to cancel noise, so read the patterns and not the weights."


@dataclass(frozen=True, eq=False)
class _Subset:
    """One condition, block and class of the maps."""

    condition: str
    block: str
    level: str | None
    space: FeatureSpace
    anatomy: Anatomy
    suffix: str
    """For file names. It numbers the blocks and the classes, since users name those."""
    which: str
    """For the end of a caption's first sentence."""

    @property
    def chosen(self) -> dict[str, Any]:
        return {"condition": self.condition, "block": self.block, "level": self.level}


def maps_section(results: Results) -> Iterator[Prose | Bullets | TextTable | FigureSpec | Collapsible]:
    """Yield the maps of the leading and the recommended model, and then every strategy's, collapsed."""
    if not queries.mapped_strategies(results) or results.space is None:
        return
    alike, subsets = distinct_maps(results), list(_subsets(results, results.space))
    recommended = [finding.about for finding in queries.found(results, "recommendation")]
    shown = [name for place, name in enumerate(alike) if not place or set(recommended) & set(alike[name])]
    yield Prose(" ".join([_PATTERNS, *_about_partials(results), *_about_chance(results, shown)]))
    first = [subset for subset in subsets if subset.condition == subsets[0].condition]
    if notes := [*_why_identical(alike), *dict.fromkeys(n for each in first for n in each.anatomy.notes)]:
        yield Bullets(notes)
    for subset in first:
        yield from _brains(results, subset, shown)
        yield from _strongest(results, subset, shown)
    compared = [figure for subset in subsets for figure in _comparisons(results, subset, list(alike))]
    yield Collapsible("Every strategy's patterns and weights", [Prose(_WEIGHTS), *compared])


def _subsets(results: Results, space: FeatureSpace) -> Iterator[_Subset]:
    parts, levels = space.parts(), results.cohort.target.output_levels
    anatomies = {block: block_anatomy(results, part) for block, part in parts.items()}
    for condition, (place, block), (code, level) in product(
        queries.conditions(results), enumerate(parts, 1), enumerate(levels or [None])
    ):
        suffix, which = condition, ""
        if len(parts) > 1:
            suffix, which = f"{suffix}_block_{place}", f", in the block '{block}'"
        if levels:
            suffix, which = f"{suffix}_class_{code}", f"{which}, for {level} against the rest"
        if condition != "observed":
            which += f", after {condition} training"
        yield _Subset(condition, block, level, parts[block], anatomies[block], suffix, which)


def _is_tested(results: Results) -> bool:
    return queries.has_map(results, "p_fwe_map")


def _about_partials(results: Results) -> Iterator[str]:
    if "partial_map" not in results.maps:
        return
    target, confounds = results.cohort.target.name, series(each.name for each in results.cohort.confounds)
    yield (
        "The partial correlation helps to tell the two apart: it is the feature's correlation with "
        f"{target} given {confounds}, as measured. It involves no model, so all strategies share it."
    )
    if not _is_tested(results):
        yield "There were no permutations, so it has no p-values."
        return
    if 1 / results.provenance["options"]["permutations"] > ALPHA:
        yield f"There were too few permutations for any p-value to reach {ALPHA}."
        return
    p_fwe = np.atleast_2d(results.maps["p_fwe_map"].values).min(axis=0)
    yield (
        f"It has p ≤ {ALPHA} in {f'{(p_fwe <= ALPHA).sum():,}' if p_fwe.min() <= ALPHA else 'none'} of the "
        f"{counted(len(p_fwe), 'feature')}, after correcting for all of them (the family-wise p, p_fwe)."
    )


def _about_chance(results: Results, shown: Sequence[str]) -> Iterator[str]:
    signals = queries.found(results, "signal") if _is_tested(results) else []
    if doubtful := [each.about for each in signals if each.about in shown and each.verdict != "yes"]:
        yield (
            f"No signal beyond the confounds was shown for {series(doubtful)}, and a model of noise or of "
            "the confounds has a pattern all the same."
        )


def _why_identical(alike: Mapping[str, Sequence[str]]) -> Iterator[str]:
    for first, (_, *others) in alike.items():
        for name in others:
            pair = [STRATEGIES[each] for each in (first, name) if each in STRATEGIES]
            reason = "their fits came out the same"
            if pair[1:] and pair[0].transform == pair[1].transform and pair[0].learner == pair[1].learner:
                if pair[0].weighter != pair[1].weighter:
                    reason = "weighting the subjects made no difference to the fit"
                elif pair[0].confounds_as_predictors != pair[1].confounds_as_predictors:
                    reason = "adding the confounds made no difference to how the features are used"
                elif pair[0].correction != pair[1].correction:
                    reason = "both fit the same model, and the correction changes only its predictions"
            yield f"The maps of {name} are identical to those of {first}, so they are drawn once: {reason}."


def _brains(results: Results, subset: _Subset, shown: list[str]) -> Iterator[FigureSpec]:
    """Yield the patterns on the brain, with the measures that have the strongest first."""
    salience = Maps.of(results, "", "pattern", shown, **subset.chosen).salience
    by_measure = {each.measure: each for each in subset.anatomy.placements[::-1]}
    placements = sorted(by_measure.values(), key=lambda each: -salience[each.shown].max())
    on_cortex = [each for each in placements if isinstance(each, SurfacePlacement)]
    drawn = on_cortex[:_MOST_BRAINS] + [each for each in placements if each not in on_cortex][:1]
    has_partial, names = "partial_map" in results.maps, set()
    for place, placement in enumerate(drawn):
        word = "_".join(re.findall("[a-z0-9]+", placement.measure))[:30]
        name = "_".join(filter(None, ["brain", subset.suffix, word]))
        names.add(name := f"{name}_{place}" if name in names else name)
        measure = f" ({placement.measure})" if placement.measure else ""
        caption = (
            f"The pattern on the brain{measure}{subset.which}. It is averaged over the splits, and drawn on "
            f"{placement.description}. L is left, R right."
        )
        if _is_tested(results):
            caption += f" The partial correlation is coloured only where its corrected p is at most {ALPHA}."
        if placement is drawn[-1] and (spare := [each.measure for each in placements if each not in drawn]):
            caption += f" plot_brain draws the other measures: {series(spare)}."
        plot = partial(plot_brain, strategies=shown, measure=placement.measure, **subset.chosen)
        yield FigureSpec(name, caption, [plot], brain_height(placement, len(shown) + has_partial, _WIDTH))


def _strongest(
    results: Results, subset: _Subset, shown: list[str]
) -> Iterator[FigureSpec | TextTable | Collapsible]:
    n_named = min(len(subset.space.names), MOST_REGIONS)
    for place, name in enumerate(shown):
        peaks = _peaks(results, subset, name, n_named or _MOST_PEAKS)
        if not n_named:
            yield from peaks
            continue
        caption = f"The {counted(n_named, 'feature')} with the strongest pattern in {name}{subset.which}."
        if queries.has_map(results, "pattern_low"):
            caption += " Lines are 95% intervals, which allow for refitting the model."
        if "partial_map" in results.maps:
            caption += " Diamonds are the partial correlations with the target, given the confounds."
        if _is_tested(results):
            caption += " Their p-values are corrected for all the features."
        plot = partial(plot_pattern, strategy=name, **subset.chosen)
        file_name = f"pattern_{subset.suffix}" + (f"_{name}" if place else "")
        yield FigureSpec(file_name, caption, [plot], 0.7 + 0.17 * max(n_named, 4))
        if peaks:
            yield Collapsible("The same as a table", peaks)


def _peaks(results: Results, subset: _Subset, strategy: str, most: int) -> list[TextTable]:
    rows = results.table("peaks")
    for column, value in {"strategy": strategy, **subset.chosen}.items():
        rows = rows[rows[column] == value] if column in rows else rows
    if (rows := rows.head(most).dropna(axis=1, how="all")).empty:
        return []

    def cells(column: str, spelt: Any) -> list[str]:
        return ["" if pd.isna(value) else spelt(value) for value in rows[column]]

    is_named, columns = bool(len(subset.space.names)), {}
    for column in (
        ("name",) if "name" in rows and "x" in rows else ("name", "structure", "hemisphere", "vertex")
    ):
        if column in rows:
            label = ("feature" if is_named else "region") if column == "name" else column
            columns[label] = cells(column, (lambda value: f"{value:.0f}") if column == "vertex" else str)
    for axis in "xyz" if "x" in rows else ():
        columns[axis] = cells(axis, lambda mm: str(round(mm)))
    columns["pattern"] = cells("value", "{:.2f}".format)
    if "low" in rows:
        columns["95% interval"] = [f"[{row.low:.2f}, {row.high:.2f}]" for row in rows.itertuples()]
    if "partial" in rows:
        columns["partial"] = cells("partial", "{:.2f}".format)
    if "p_fwe" in rows:
        columns["corrected p"] = cells("p_fwe", lambda value: number(value, 2))
    note = "The strongest of many values tend to be overestimates, and the intervals do not allow for that."
    if "x" in rows:
        note += " Coordinates are in mm, and peaks of one sign are at least 8 mm apart."
    if "region" in columns:
        note += (
            " Regions are Desikan-Killiany's, in the template; 'near' is within 5 mm. The atlas has no "
            "cerebellum or deep white matter."
        )
    elif isinstance(subset.space, VolumeSpace) and not is_named and not subset.space.layout.is_mni:
        note += " They have no names, since the images are not known to be in MNI space."
    caption = (
        f"The {'strongest features' if is_named else 'peaks'} of the pattern of {strategy}{subset.which}"
    )
    return [TextTable.of(caption, columns, note=f"{note} group/peaks.tsv has every strategy's.")]


def _comparisons(results: Results, subset: _Subset, distinct: list[str]) -> Iterator[FigureSpec]:
    mapped = {kind: set(queries.mapped_strategies(results, kind)) for kind in KINDS}
    caption = "Patterns and weights" if mapped["weight"] else "Patterns"
    caption += f", averaged over the splits{subset.which}."
    unweighted = ""
    if mapped["weight"] != mapped["pattern"]:
        unweighted = " A curved kernel, or an estimator of your own, has no weight map."
    cortex = next((each for each in subset.anatomy.placements if isinstance(each, SurfacePlacement)), None)
    for name in subset.space.views:
        view = VIEWS[name]
        if name == "vertices" and cortex:
            view = View(
                partial(plot_brain, strategies=distinct, with_partial=False),
                lambda n_maps, _: brain_height(cortex, n_maps, _HALF_WIDTH),
                "L is left, R right.",
            )
        plots = [partial(view.plot, kind=kind, **subset.chosen) for kind in KINDS if mapped[kind]]
        note = view.note + unweighted
        height = view.height(len(distinct), len(subset.space.labels))
        yield FigureSpec(f"{name}_{subset.suffix}", f"{caption} {note}", plots, height, shared=view.shared)
