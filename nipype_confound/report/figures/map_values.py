"""What the figures of maps share: one block's values on one colour scale, and their colour bar."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize
from matplotlib.ticker import MaxNLocator
from matplotlib.transforms import ScaledTranslation

from nipype_confound.errors import InputError
from nipype_confound.methods.sample.cohort import Array
from nipype_confound.report import reading
from nipype_confound.results import ResultData
from nipype_confound.spaces import FeatureSpace

KINDS = {"pattern": "Correlation with the model's score", "weight": "Weight, as a share of the largest"}
DIVERGING = colormaps["RdBu_r"]


@dataclass(frozen=True, eq=False)
class Maps:
    space: FeatureSpace
    strategies: list[str]
    values: Array
    """(strategies, features)"""
    salience: Array
    """Each feature's largest absolute pattern, which places every panel's slices or regions alike."""
    norm: Normalize
    """One colour scale for all the strategies and conditions."""
    label: str

    @classmethod
    def of(
        cls,
        results: ResultData,
        view: str,
        kind: str,
        strategies: Sequence[str] | None,
        condition: str | None,
        block: str | None,
        level: str | None,
    ) -> "Maps":
        """Without a `block`, the first that the `view` can show. Without a `level`, the first class."""
        known = reading.mapped_strategies(results)
        if not known or results.space is None:
            raise InputError("These results have no maps: no strategy fitted a map of the features.")
        names = [reading.one_of("map for", name, known) for name in strategies or known]
        condition = reading.one_of("condition", condition, reading.conditions(results))
        parts = {name: (part, columns) for name, part, columns in results.space.placed_parts()}
        suited = sorted(parts, key=lambda name: view not in parts[name][0].views)
        space, columns = parts[reading.one_of("block", block, suited)]
        own = results.maps.isel(feature=columns)
        levels = list(own["level"].values) if "level" in own.dims else []
        if levels or level is not None:
            own = own.sel(level=reading.one_of("map for the class", level, levels))
        maps = own[f"{reading.one_of('kind of map', kind, list(KINDS))}_map"]
        is_mapped = maps.sel(condition=condition).notnull().any("feature")
        if kind == "weight" and not (names := [name for name in names if is_mapped.sel(strategy=name)]):
            raise InputError("A squared-exponential kernel has no weight map. Plot the patterns.")
        values = np.nan_to_num(maps.sel(condition=condition, strategy=names).to_numpy())
        patterns = np.abs(np.nan_to_num(own["pattern_map"].sel(strategy=names).to_numpy()))
        limit = float(patterns.max()) or 1.0
        if kind == "weight":
            limit = 1.0
            values /= np.maximum(np.abs(values).max(axis=1, keepdims=True), np.finfo(values.dtype).tiny)
        return cls(space, names, values, patterns[0].max(axis=0), Normalize(-limit, limit), KINDS[kind])

    def strongest(self, most: int) -> Array:
        """The positions of the features with the strongest patterns, strongest first."""
        return np.argsort(-self.salience, kind="stable")[:most]


def with_colour_bar(ax: Axes, colours: ScalarMappable, label: str) -> Axes:
    """The bar is a child of the axes, a fixed distance below them, so it goes wherever they are laid out."""
    figure = ax.get_figure()
    assert figure is not None
    in_inches = figure.dpi_scale_trans + ScaledTranslation(0.5, 0, ax.transAxes)  # type: ignore[arg-type]
    bar = ax.inset_axes((-1.1, -0.2, 2.2, 0.1), transform=in_inches)
    figure.colorbar(
        colours, cax=bar, orientation="horizontal", label=label, ticks=MaxNLocator(4, symmetric=True)
    )
    return ax
