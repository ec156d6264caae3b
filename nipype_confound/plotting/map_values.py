"""What the figures of maps share: one block's values on one colour scale, and their colour bar."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import xarray as xr
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import ListedColormap, Normalize
from matplotlib.transforms import ScaledTranslation

from nipype_confound import queries
from nipype_confound.data.cohort import Array
from nipype_confound.data.spaces import FeatureSpace
from nipype_confound.errors import InputError
from nipype_confound.plotting import style
from nipype_confound.results import Results

KINDS = {"pattern": "Correlation with the model's score", "weight": "Weight, as a share of the largest"}
DIVERGING = ListedColormap(colormaps["RdBu_r"](np.linspace(0.06, 0.94, 255)))
"""Blue to red, without the darkest ends, in which neither shades nor borders can be told apart."""
ALPHA = 0.05
_SAME = 5e-4
"""Maps that agree to three decimals are drawn once."""


@dataclass(frozen=True, eq=False)
class Maps:
    """The maps that one figure shows: one kind, condition, block and class, for some strategies.

    Attributes
    ----------
    space : FeatureSpace
        The block's features.
    names : list of str
        The strategy of each map.
    strategies : list of str
        Each map's label, which counts the other strategies that have the same map.
    values : ndarray of shape (n_strategies, n_features)
        The maps.
    first : xarray.Dataset
        All that is known of the first strategy's pattern, by feature.
    norm : matplotlib.colors.Normalize
        One colour scale for all the strategies and conditions.
    label : str
        For the colour bar.
    """

    space: FeatureSpace
    names: list[str]
    strategies: list[str]
    values: Array
    first: xr.Dataset
    norm: Normalize
    label: str

    @classmethod
    def of(
        cls,
        results: Results,
        view: str,
        kind: str,
        strategies: Sequence[str] | None,
        condition: str | None,
        block: str | None,
        level: str | None,
    ) -> "Maps":
        """Select maps from the results.

        Parameters
        ----------
        results : Results
            From `run_analysis` or `load_results`.
        view : str
            A key of `maps.VIEWS`. Without a `block`, the first that it can show is taken.
        kind, strategies, condition, block, level : object
            As for `plot_regions`. None stands for each default.

        Returns
        -------
        Maps
            The selection.

        Raises
        ------
        InputError
            If the results have no such maps.
        """
        known = queries.mapped_strategies(results)
        if not known or results.space is None:
            raise InputError("These results have no maps: no strategy fitted a map of the features.")
        strategies = [strategies] if isinstance(strategies, str) else strategies
        alike = {queries.one_of("map for", name, known): [name] for name in strategies or ()}
        alike = alike or distinct_maps(results)
        names, condition = list(alike), queries.one_of("condition", condition, queries.conditions(results))
        parts = {name: (part, columns) for name, part, columns in results.space.placed_parts()}
        suited = sorted(parts, key=lambda name: view not in parts[name][0].views)
        space, columns = parts[queries.one_of("block", block, suited)]
        own = results.maps.drop_vars("feature", errors="ignore").isel(feature=columns)
        levels = list(own["level"].values) if "level" in own.dims else []
        if levels or level is not None:
            own = own.sel(level=queries.one_of("map for the class", level, levels))
        first = own.sel(condition=condition, strategy=names[0])
        maps = own[f"{queries.one_of('kind of map', kind, list(KINDS))}_map"].sel(condition=condition)
        if kind == "weight" and not (names := [n for n in names if maps.sel(strategy=n).notnull().any()]):
            raise InputError(
                "A curved kernel, or an estimator of your own, has no weight map. Plot the patterns."
            )
        values = np.nan_to_num(maps.sel(strategy=names).to_numpy())
        limit = float(np.abs(np.nan_to_num(own["pattern_map"].sel(strategy=names).to_numpy())).max()) or 1.0
        if kind == "weight":
            limit, values = 1.0, _as_shares(values)
        labels = [
            f"{name} (+{len(alike[name]) - 1} identical)" if alike[name][1:] else name for name in names
        ]
        return cls(space, names, labels, values, first, Normalize(-limit, limit), KINDS[kind])

    @property
    def stacked_labels(self) -> list[str]:
        """The maps' labels, with any count of identical maps on a second line."""
        return [label.replace(" (", "\n(") for label in self.strategies]

    @property
    def salience(self) -> Array:
        """The size of the first strategy's pattern, which places every panel's slices or regions alike."""
        return np.abs(np.nan_to_num(self.first["pattern_map"].values))

    def strongest(self, most: int) -> Array:
        """Find the features with the strongest patterns in the first strategy.

        Parameters
        ----------
        most : int
            How many to return.

        Returns
        -------
        ndarray of int
            Their positions, strongest first.
        """
        return np.argsort(-self.salience, kind="stable")[:most]

    def companion_map(self, name: str) -> Array | None:
        """Get another array of the first strategy, such as its pattern's interval.

        Parameters
        ----------
        name : str
            Such as ``"pattern_low"``, ``"partial_map"`` or ``"p_fwe_map"``.

        Returns
        -------
        ndarray of shape (n_features,) or None
            None if the results lack it, as they lack p-values without permutations.
        """
        values = self.first[name].values if name in self.first else None
        return None if values is None or np.isnan(values).all() else values


def distinct_maps(results: Results) -> dict[str, list[str]]:
    """Group the strategies whose maps are the same, so that each map is drawn once.

    Parameters
    ----------
    results : Results
        From `run_analysis` or `load_results`.

    Returns
    -------
    dict
        From each group's first strategy to all of its members. The leading strategy comes first.
    """
    leading, groups, held = queries.leading_strategy(results), dict[str, list[str]](), {}
    for name in sorted(queries.mapped_strategies(results), key=lambda name: name != leading):
        patterns, weights = (results.maps[f"{kind}_map"].sel(strategy=name).values for kind in KINDS)
        held[name] = np.nan_to_num([patterns, _as_shares(weights)])
        twin = next((other for other in groups if np.abs(held[other] - held[name]).max() < _SAME), name)
        groups.setdefault(twin, []).append(name)
    return groups


def add_colour_bar(ax: Axes, colours: ScalarMappable, label: str) -> Axes:
    """Add a colour bar a fixed distance below a panel. It is a child of the axes, and so moves with them.

    Parameters
    ----------
    ax : matplotlib.axes.Axes
        The panel.
    colours : matplotlib.cm.ScalarMappable
        The colour scale, which is symmetric about 0. Its ends are labelled.
    label : str
        What the colours mean.

    Returns
    -------
    matplotlib.axes.Axes
        The panel.
    """
    figure = ax.get_figure()
    assert figure is not None
    in_inches = figure.dpi_scale_trans + ScaledTranslation(0.5, 0, ax.transAxes)  # type: ignore[arg-type]
    bar = ax.inset_axes((-0.8, -0.2, 1.6, 0.1), transform=in_inches)
    peak = float(np.max(colours.get_clim()))
    figure.colorbar(colours, cax=bar, orientation="horizontal")
    bar.set_xticks([-peak, 0, peak], [f"\N{MINUS SIGN}{peak:.2g}", "0", f"{peak:.2g}"])
    bar.set_xlabel(label, fontsize=style.SMALL)
    return ax


def _as_shares(weights: Array) -> Array:
    return weights / np.maximum(np.abs(weights).max(axis=-1, keepdims=True), np.finfo(weights.dtype).tiny)
