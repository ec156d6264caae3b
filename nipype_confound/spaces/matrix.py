"""Features that are the edges of a region x region matrix."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from nipype_confound.methods.sample.cohort import Array
from nipype_confound.spaces.base import FeatureSpace
from nipype_confound.spaces.cifti import Brainordinates


def all_pairs(n_regions: int, is_directed: bool) -> tuple[Array, Array]:
    """The rows and columns of the edges: the upper triangle, and then its mirror image if that differs.

    >>> [ends.tolist() for ends in all_pairs(3, is_directed=True)]
    [[0, 0, 1, 1, 2, 2], [1, 2, 2, 0, 0, 1]]
    """
    rows, columns = np.triu_indices(n_regions, 1)
    return (np.r_[rows, columns], np.r_[columns, rows]) if is_directed else (rows, columns)


def _edge_names(regions: Sequence[str], is_directed: bool) -> Array:
    names, (rows, columns) = np.array(regions, object), all_pairs(len(regions), is_directed)
    return names[rows] + (" -> " if is_directed else " -- ") + names[columns]


class MatrixSpace(FeatureSpace):
    """The labels are ``A -- B``, or ``A -> B`` for row A and column B of a matrix that is not symmetric.

    The geometry has:

    ``regions``
        Their names, in the matrices' order.
    ``networks``, ``positions``
        Each region's network, and its x, y and z in mm, where they are known.
    ``named``, ``directed``
        Whether the files named the regions, and whether both triangles are features.
    ``correlations``, ``fisher_z``
        Whether the matrices held correlations, and whether those were transformed.
    ``connectivity``
        The measure, if the matrices were computed from time series.
    ``cifti``
        The parcels, if the matrices were CIFTI files.
    """

    kind, dtype = "matrix", np.float32
    bounds_test_values = True  # a tract that almost nobody has would make its one owner a huge outlier
    row_noun = "the matrix"

    @classmethod
    def of_all_edges(cls, geometry: Mapping[str, Any]) -> "MatrixSpace":
        return cls(_edge_names(geometry["regions"], geometry["directed"]), geometry)

    @property
    def noun(self) -> str:
        geometry = self.geometry
        measure = (geometry.get("connectivity") or "correlation").replace("-", " ")
        values = f"Fisher's z of the {measure}" if geometry["fisher_z"] else measure
        edges = f"{'directed ' * geometry['directed']}edges between {len(self.regions):,} regions"
        return f"{edges} ({values})" if geometry["correlations"] else edges

    @property
    def views(self) -> tuple[str, ...]:
        return ("matrix", "edges", "connectome") if self.geometry.get("positions") else ("matrix", "edges")

    @cached_property
    def regions(self) -> Array:
        return np.array(self.geometry["regions"], object)

    @cached_property
    def networks(self) -> Array:
        """Each region's network; empty text where it is unknown."""
        return np.array(self.geometry.get("networks") or [""] * len(self.regions), object)

    @cached_property
    def ends(self) -> tuple[Array, Array]:
        """Each edge's row and column."""
        is_directed = self.geometry["directed"]
        edges = pd.Index(_edge_names(self.geometry["regions"], is_directed)).get_indexer(
            pd.Index(self.labels)
        )
        rows, columns = all_pairs(len(self.regions), is_directed)
        return rows[edges], columns[edges]

    def coordinates(self) -> dict[str, Array]:
        """Each edge's ``region_1`` and ``region_2``, and their networks where those are known."""
        known = {"region": self.regions} | ({"network": self.networks} if self.networks.any() else {})
        places = {
            f"{name}_{number}": values[end]
            for name, values in known.items()
            for number, end in enumerate(self.ends, start=1)
        }
        return places | super().coordinates()

    def to_matrix(self, values: Array, elsewhere: float = np.nan) -> Array:
        """A region x region array, with `elsewhere` on the diagonal and at the edges that were left out."""
        matrix = np.full((len(self.regions),) * 2, elsewhere, np.asarray(values).dtype)
        matrix[self.ends] = values
        if not self.geometry["directed"]:
            matrix[self.ends[::-1]] = values
        return matrix

    def map_tables(self, columns: Mapping[str, Array]) -> dict[str, pd.DataFrame]:
        return {}

    def map_matrices(self, values: Array) -> dict[str, pd.DataFrame]:
        table = pd.DataFrame(self.to_matrix(values), columns=self.regions)
        table.insert(0, "Node", self.regions, allow_duplicates=True)
        return {".tsv": table}

    def map_images(self, values: Array, elsewhere: float = 0) -> dict[tuple[str, str], Any]:
        if "cifti" not in self.geometry:
            return {}
        return Brainordinates.restored(self.geometry).matrix_images(self.to_matrix(values, elsewhere))
