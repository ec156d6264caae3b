"""What the features are: a table's columns, voxels, vertices, edges, or blocks of those."""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, ClassVar, Self

import nibabel as nib
import numpy as np
import pandas as pd

from nipype_confound.data.cohort import Array
from nipype_confound.data.layouts import Brainordinates, Grid, Mesh
from nipype_confound.errors import InputError, listing

MOST_BLOCKS = 8
COORDINATE = "feature_block"


Layout = Grid | Mesh | Brainordinates


@dataclass(frozen=True, eq=False)
class FeatureSpace:
    """What the features are: enough to label them, put values back in place, and read new subjects alike.

    To add a kind, subclass this and list it in `SPACES`.

    Parameters
    ----------
    labels : ndarray of shape (features,)
    geometry : mapping
        Plain JSON values, such as a volume's ``shape`` and ``affine``.
    arrays : mapping of str to ndarray
        One-dimensional arrays. Images have ``mean``, the cohort's mean at each feature.
    own_coordinates : mapping of str to ndarray
        The user's further labels for each feature, such as its ``network``.
    """

    kind: ClassVar[str]
    bounds_test_values: ClassVar[bool] = False
    """Whether a test value far outside the training range is clipped. Otherwise it is reported."""
    row_noun: ClassVar[str] = "the row of features"
    """What a message calls one subject's values."""

    labels: Array
    geometry: Mapping[str, Any] = field(default_factory=dict)
    arrays: Mapping[str, Array] = field(default_factory=dict)
    own_coordinates: Mapping[str, Array] = field(default_factory=dict)

    @property
    def noun(self) -> str:
        """What a methods paragraph calls the features."""
        raise NotImplementedError

    @property
    def views(self) -> tuple[str, ...]:
        """The figures that can show a map: keys of `plotting.maps.VIEWS`."""
        return ("regions",)

    @property
    def dtype(self) -> type:
        """The precision in which the features are held."""
        return np.float64

    def description(self) -> str:
        """Return a phrase such as '68 tabulated measures'."""
        return f"{len(self.labels):,} {self.noun}"

    def coordinates(self) -> dict[str, Array]:
        """Return all that describes each feature beside its label."""
        return dict(self.own_coordinates)

    @property
    def names(self) -> Array:
        """The features' names, which a table's columns could have too; empty where they are only numbered."""
        return self.labels

    def parts(self) -> dict[str, "FeatureSpace"]:
        """Return the blocks by name. Each gets a kernel of its own, and their features lie end to end."""
        return {"features": self}

    def placed_parts(self) -> Iterator[tuple[str, "FeatureSpace", slice]]:
        """Yield each block's name, its space, and where its features lie."""
        start = 0
        for name, part in self.parts().items():
            yield name, part, slice(start, start + len(part.labels))
            start += len(part.labels)

    def take(self, columns: Array) -> Self:
        """Return the space of some of the features, given by their positions in rising order."""
        return replace(
            self,
            labels=self.labels[columns],
            arrays={
                name: values[columns] if name == "mean" else values for name, values in self.arrays.items()
            },
            own_coordinates={name: values[columns] for name, values in self.own_coordinates.items()},
        )

    def map_tables(self, columns: Mapping[str, Array]) -> dict[str, pd.DataFrame]:
        """Return maps as columns of tables with a row for each feature, by the ending of each file's name."""
        return {".tsv": pd.DataFrame({"name": self.names, **columns})} if len(self.names) else {}

    def map_matrices(self, values: Array) -> dict[str, pd.DataFrame]:
        """Return one map as region x region tables, by the ending of each file's name."""
        return {}

    def map_images(self, values: Array, elsewhere: float = 0) -> dict[tuple[str, str], Any]:
        """Return one map as nibabel images, by hemisphere (if any) and ending."""
        return {}

    def mask_images(self) -> dict[tuple[str, str], Any]:
        """Return images that are one at the voxels or vertices in use, where those are the features."""
        return {} if len(self.names) else self.map_images(np.ones(len(self.labels)))

    def to_volume(self, values: Array) -> Any:
        """Return a float image of one value for each voxel or atlas region, and zero elsewhere."""
        raise InputError("These features did not come from volumes, so they cannot be put into one.")


@dataclass(frozen=True, eq=False)
class BlockSpace(FeatureSpace):
    """Several spaces end to end, labelled ``block:label``. Each of the `parts` bounds its own test values."""

    kind, noun = "blocks", "features"

    blocks: Mapping[str, FeatureSpace] = field(default_factory=dict)

    @classmethod
    def of(cls, blocks: Mapping[str, FeatureSpace]) -> FeatureSpace:
        """Join blocks into one space. A single block is that space itself."""
        if len(blocks) == 1:
            return next(iter(blocks.values()))
        check_names(blocks)
        labels = [f"{name}:{label}" for name, part in blocks.items() for label in part.labels.tolist()]
        return cls(np.array(labels, object), blocks=dict(blocks))

    def parts(self) -> dict[str, FeatureSpace]:
        return dict(self.blocks)

    @property
    def views(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(view for part in self.blocks.values() for view in part.views))

    @property
    def dtype(self) -> type:
        """The narrowest, so that a small table does not double the size of the voxels beside it."""
        return min((part.dtype for part in self.blocks.values()), key=lambda dtype: np.dtype(dtype).itemsize)

    @property
    def names(self) -> Array:
        """Those of the blocks that have names, so there may be fewer than there are features."""
        return np.concatenate([part.names for part in self.blocks.values()])

    def description(self) -> str:
        *others, last = (f"{part.description()} in the block '{name}'" for name, part in self.blocks.items())
        return f"{', '.join(others)} and {last}"

    def coordinates(self) -> dict[str, Array]:
        """Each feature's ``feature_block``, and the blocks' own, which are NaN or empty in the others."""
        sizes = [len(part.labels) for part in self.blocks.values()]
        own = [part.coordinates() for part in self.blocks.values()]
        names = dict.fromkeys(name for coordinates in own for name in coordinates)
        joined = {name: end_to_end([each.get(name) for each in own], sizes) for name in names}
        return joined | {COORDINATE: np.repeat(np.array(list(self.blocks), object), sizes)}

    def map_tables(self, columns: Mapping[str, Array]) -> dict[str, pd.DataFrame]:
        return {
            _in_file_name(name) + ending: table
            for name, part, own in self.placed_parts()
            for ending, table in part.map_tables({key: each[own] for key, each in columns.items()}).items()
        }

    def map_matrices(self, values: Array) -> dict[str, pd.DataFrame]:
        return {
            _in_file_name(name) + ending: table
            for name, part, columns in self.placed_parts()
            for ending, table in part.map_matrices(values[columns]).items()
        }

    def map_images(self, values: Array, elsewhere: float = 0) -> dict[tuple[str, str], Any]:
        return _by_block(
            {name: part.map_images(values[columns], elsewhere) for name, part, columns in self.placed_parts()}
        )

    def mask_images(self) -> dict[tuple[str, str], Any]:
        return _by_block({name: part.mask_images() for name, part in self.blocks.items()})


def check_names(names: Collection[str]) -> None:
    """Refuse too many blocks, and names that would give two blocks' maps the same file."""
    if len(names) > MOST_BLOCKS:
        raise InputError(
            f"There are {len(names)} blocks of features ({listing(names, 12)}), and at most {MOST_BLOCKS} "
            "can each have a kernel. Put some of them together, or leave some out."
        )
    files = [_in_file_name(name).casefold() for name in names]
    if alike := [f"'{name}'" for name, file in zip(names, files, strict=True) if files.count(file) > 1]:
        raise InputError(f"The blocks {listing(alike)} have the same name, or nearly. Rename one.")


def end_to_end(pieces: Sequence[Array | None], sizes: Sequence[int]) -> Array:
    """Join one coordinate of several blocks, some of which may lack it."""
    is_numeric = all(piece is None or np.asarray(piece).dtype.kind in "biuf" for piece in pieces)
    blank: Any = np.nan if is_numeric else ""
    filled = [
        np.full(size, blank, float if is_numeric else object) if piece is None else piece
        for piece, size in zip(pieces, sizes, strict=True)
    ]
    return np.concatenate(filled, dtype=None if is_numeric else object)


def _by_block(images: Mapping[str, Mapping[tuple[str, str], Any]]) -> dict[tuple[str, str], Any]:
    return {
        (side, _in_file_name(name) + ending): image
        for name, own in images.items()
        for (side, ending), image in own.items()
    }


def _in_file_name(name: str) -> str:
    return "_block-" + re.sub(r"[^\w-]+", "-", name)[:60]


class TableSpace(FeatureSpace):
    """A table's columns, labelled by their names."""

    kind, noun = "table", "tabulated measures"


class ImageSpace(FeatureSpace):
    """Features from images, which are sampled at `points` and turned into features by `features_of`."""

    bounds_test_values = True
    row_noun = "the image"

    @property
    def dtype(self) -> type:
        return np.float32

    @property
    def layout(self) -> Layout:
        """The grid, mesh or grayordinates that the images share."""
        raise NotImplementedError

    @property
    def names(self) -> Array:
        return np.empty(0, object)

    @property
    def points(self) -> Array:
        """The labels of the voxels or vertices in use."""
        return self.labels

    def features_of(self, samples: Array) -> Array:
        """Turn one value for each point into one for each feature."""
        return samples

    def at_points(self, values: Array) -> Array:
        """Turn one value for each feature into one for each point."""
        return values

    def map_images(self, values: Array, elsewhere: float = 0) -> dict[tuple[str, str], Any]:
        return self.layout.images(self.at_points(values), self.points, elsewhere)


class _RegionMeans(ImageSpace):
    """The labels are regions' names. The array ``regions`` holds the region of each of the ``voxels``."""

    noun, dtype = "region means", np.float64
    bounds_test_values = False
    row_noun = FeatureSpace.row_noun

    @property
    def names(self) -> Array:
        return self.labels

    @property
    def points(self) -> Array:
        return self.arrays["voxels"]

    def features_of(self, samples: Array) -> Array:
        return np.bincount(self.arrays["regions"], samples) / np.bincount(self.arrays["regions"])

    def at_points(self, values: Array) -> Array:
        return np.asarray(values)[self.arrays["regions"]]

    def take(self, columns: Array) -> Self:
        taken, inside = super().take(columns), np.isin(self.arrays["regions"], columns)
        regions = np.searchsorted(columns, self.arrays["regions"][inside])
        return replace(taken, arrays={**taken.arrays, "voxels": self.points[inside], "regions": regions})


class VolumeSpace(ImageSpace):
    """Voxels, labelled by their flat indices in C order."""

    kind, noun = "volume", "voxels"

    @property
    def views(self) -> tuple[str, ...]:
        return ("slices", "regions") if len(self.names) else ("slices",)

    @property
    def layout(self) -> Grid:
        return Grid.restored(self.geometry)

    def coordinates(self) -> dict[str, Array]:
        """``x``, ``y`` and ``z`` are in mm: a voxel's centre, or the mean of a region's voxels."""
        grid = self.layout
        voxels = np.column_stack(np.unravel_index(self.points, grid.shape))
        millimetres = nib.affines.apply_affine(grid.affine, voxels).T
        places = {axis: self.features_of(values) for axis, values in zip("xyz", millimetres, strict=True)}
        return places | super().coordinates()

    def to_volume(self, values: Array) -> nib.Nifti1Image:
        return self.layout.image(self.at_points(values), self.points)


class AtlasSpace(_RegionMeans, VolumeSpace):
    """The means of a volume atlas's regions."""

    kind = "atlas"


class SurfaceSpace(ImageSpace):
    """Vertices, labelled by their indices, counted on from the left hemisphere into the right."""

    kind, noun, views = "surface", "vertices", ("vertices",)

    @property
    def layout(self) -> Mesh:
        return Mesh.restored(self.geometry)

    def coordinates(self) -> dict[str, Array]:
        """Each vertex's ``hemisphere``, and its number as a ``vertex`` there."""
        mesh = self.layout
        starts = np.cumsum([0, *mesh.sizes[:-1]])
        part = np.searchsorted(starts, self.labels, side="right") - 1
        places = {"hemisphere": np.array(mesh.sides, object)[part], "vertex": self.labels - starts[part]}
        return places | super().coordinates()


class SurfaceAtlasSpace(_RegionMeans):
    """The means of a surface atlas's regions."""

    kind = "surface atlas"

    @property
    def layout(self) -> Mesh:
        return Mesh.restored(self.geometry)


class CiftiSpace(ImageSpace):
    """Grayordinates, labelled by their positions along a dense CIFTI file."""

    kind, noun, views = "cifti", "grayordinates", ("vertices",)

    @property
    def layout(self) -> Brainordinates:
        return Brainordinates.restored(self.geometry)

    def coordinates(self) -> dict[str, Array]:
        """Each grayordinate's ``structure``, and its number as a ``vertex`` there, or -1 for a voxel."""
        names, sizes = zip(*self.layout.structures(), strict=True)
        places = {"structure": np.repeat(np.array(names, object), sizes), "vertex": self.layout.axis.vertex}
        return {name: values[self.labels] for name, values in places.items()} | super().coordinates()


class CiftiAtlasSpace(_RegionMeans):
    """The means of a CIFTI atlas's regions, or a parcellated file, in which each region has one point."""

    kind = "cifti atlas"

    @property
    def layout(self) -> Brainordinates:
        return Brainordinates.restored(self.geometry)


ON_LAYOUT: dict[type, tuple[type[ImageSpace], type[ImageSpace]]] = {
    Grid: (VolumeSpace, AtlasSpace),
    Mesh: (SurfaceSpace, SurfaceAtlasSpace),
    Brainordinates: (CiftiSpace, CiftiAtlasSpace),
}
"""For each kind of layout, the space of its points and that of its regions."""


def all_pairs(n_regions: int, is_directed: bool) -> tuple[Array, Array]:
    """Return the edges' rows and columns: the upper triangle, and then its mirror image if directed.

    >>> [ends.tolist() for ends in all_pairs(3, is_directed=True)]
    [[0, 0, 1, 1, 2, 2], [1, 2, 2, 0, 0, 1]]
    """
    rows, columns = np.triu_indices(n_regions, 1)
    return (np.r_[rows, columns], np.r_[columns, rows]) if is_directed else (rows, columns)


def _edge_names(regions: Sequence[str], is_directed: bool) -> Array:
    names, (rows, columns) = np.array(regions, object), all_pairs(len(regions), is_directed)
    return names[rows] + (" -> " if is_directed else " -- ") + names[columns]


class MatrixSpace(FeatureSpace):
    """A matrix's edges, labelled ``A -- B``, or ``A -> B`` for row A and column B if it is not symmetric.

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
        """Return the space of every edge between the geometry's regions."""
        return cls(_edge_names(geometry["regions"], geometry["directed"]), geometry)

    @property
    def noun(self) -> str:
        geometry = self.geometry
        measure = (geometry.get("connectivity") or "correlation").replace("-", " ")
        values = f"Fisher's z of the {measure}" if geometry["fisher_z"] else measure
        edges = f"{'directed ' if geometry['directed'] else ''}edges between {len(self.regions):,} regions"
        return f"{edges} ({values})" if geometry["correlations"] else edges

    @property
    def views(self) -> tuple[str, ...]:
        return ("matrix", "edges", "connectome") if self.geometry.get("positions") else ("matrix", "edges")

    @cached_property
    def regions(self) -> Array:
        """The regions' names, in the matrices' order."""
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
        """Return a region x region array, with `elsewhere` on the diagonal and at omitted edges."""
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


SPACES: dict[str, type[FeatureSpace]] = {
    space.kind: space
    for space in (
        *(TableSpace, MatrixSpace, VolumeSpace, SurfaceSpace, CiftiSpace),
        *(AtlasSpace, SurfaceAtlasSpace, CiftiAtlasSpace),
    )
}
"""Those that a block can be, by the name under which each is stored."""
