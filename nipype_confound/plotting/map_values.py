"""What the figures of maps share: one block's values on one colour scale, and their colour bar."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import xarray as xr
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize
from matplotlib.ticker import MaxNLocator
from matplotlib.transforms import ScaledTranslation

from nipype_confound.errors import InputError
from nipype_confound.methods.sample.cohort import Array
from nipype_confound.plotting import style
from nipype_confound.report import reading
from nipype_confound.results import ResultData
from nipype_confound.spaces import FeatureSpace

KINDS = {"pattern": "Correlation with the model's score", "weight": "Weight, as a share of the largest"}
DIVERGING = colormaps["RdBu_r"]
ALPHA = 0.05
_SAME = 5e-4
"""Maps that agree to three decimals are drawn once."""


@dataclass(frozen=True, eq=False)
class Maps:
    space: FeatureSpace
    strategies: list[str]
    """Each map's label, which counts the other strategies that have it too."""
    values: Array
    """(strategies, features)"""
    first: xr.Dataset
    """All that is known of the first strategy's pattern, by feature."""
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
        strategies = [strategies] if isinstance(strategies, str) else strategies
        alike = {reading.one_of("map for", name, known): [name] for name in strategies or ()}
        alike = alike or distinct_maps(results)
        names, condition = list(alike), reading.one_of("condition", condition, reading.conditions(results))
        parts = {name: (part, columns) for name, part, columns in results.space.placed_parts()}
        suited = sorted(parts, key=lambda name: view not in parts[name][0].views)
        space, columns = parts[reading.one_of("block", block, suited)]
        own = results.maps.drop_vars("feature", errors="ignore").isel(feature=columns)
        levels = list(own["level"].values) if "level" in own.dims else []
        if levels or level is not None:
            own = own.sel(level=reading.one_of("map for the class", level, levels))
        first = own.sel(condition=condition, strategy=names[0])
        maps = own[f"{reading.one_of('kind of map', kind, list(KINDS))}_map"].sel(condition=condition)
        if kind == "weight" and not (names := [n for n in names if maps.sel(strategy=n).notnull().any()]):
            raise InputError(
                "A curved kernel, or an estimator of your own, has no weight map. Plot the patterns."
            )
        values = np.nan_to_num(maps.sel(strategy=names).to_numpy())
        limit = float(np.abs(np.nan_to_num(own["pattern_map"].sel(strategy=names).to_numpy())).max()) or 1.0
        if kind == "weight":
            limit, values = 1.0, _as_shares(values)
        labels = [name + f" (+{len(alike[name]) - 1} identical)" * (len(alike[name]) > 1) for name in names]
        return cls(space, labels, values, first, Normalize(-limit, limit), KINDS[kind])

    @property
    def stacked_labels(self) -> list[str]:
        return [label.replace(" (", "\n(") for label in self.strategies]

    @property
    def salience(self) -> Array:
        """The size of the first strategy's pattern, which places every panel's slices or regions alike."""
        return np.abs(np.nan_to_num(self.first["pattern_map"].values))

    def strongest(self, most: int) -> Array:
        """The positions of the features with the strongest patterns, strongest first."""
        return np.argsort(-self.salience, kind="stable")[:most]

    def beside(self, name: str) -> Array | None:
        """Another array of the first strategy. Results of version 1 have none, and p-values need shuffles."""
        values = self.first[name].values if name in self.first else None
        return None if values is None or np.isnan(values).all() else values


def distinct_maps(results: ResultData) -> dict[str, list[str]]:
    """The strategies whose maps differ, the leading one first, each with all those that share its maps."""
    leading, groups, held = reading.leading_strategy(results), dict[str, list[str]](), {}
    for name in sorted(reading.mapped_strategies(results), key=lambda name: name != leading):
        patterns, weights = (results.maps[f"{kind}_map"].sel(strategy=name).values for kind in KINDS)
        held[name] = np.nan_to_num([patterns, _as_shares(weights)])
        twin = next((other for other in groups if np.abs(held[other] - held[name]).max() < _SAME), name)
        groups.setdefault(twin, []).append(name)
    return groups


def with_colour_bar(ax: Axes, colours: ScalarMappable, label: str) -> Axes:
    """The bar is a child of the axes, a fixed distance below them, so it goes wherever they are laid out."""
    figure = ax.get_figure()
    assert figure is not None
    in_inches = figure.dpi_scale_trans + ScaledTranslation(0.5, 0, ax.transAxes)  # type: ignore[arg-type]
    bar = ax.inset_axes((-0.8, -0.2, 1.6, 0.1), transform=in_inches)
    ticks = MaxNLocator(4, symmetric=True)
    figure.colorbar(colours, cax=bar, orientation="horizontal", ticks=ticks)
    bar.set_xlabel(label, fontsize=style.SMALL)
    return ax


def _as_shares(weights: Array) -> Array:
    return weights / np.maximum(np.abs(weights).max(axis=-1, keepdims=True), np.finfo(weights.dtype).tiny)
