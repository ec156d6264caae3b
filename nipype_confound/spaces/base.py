"""What every kind of feature space can tell."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd

from nipype_confound.errors import InputError
from nipype_confound.methods.sample.cohort import Array


@dataclass(frozen=True, eq=False)
class FeatureSpace:
    """Enough about the features to label them, put values back in place, and read new subjects alike."""

    kind: ClassVar[str]
    bounds_test_values: ClassVar[bool] = False
    """Whether a test value far outside the training range is clipped. Otherwise it is reported."""
    row_noun: ClassVar[str] = "the row of features"
    """What a message calls one subject's values."""

    labels: Array
    geometry: Mapping[str, Any] = field(default_factory=dict)
    """Plain JSON values, such as a volume's ``shape`` and ``affine``."""
    arrays: Mapping[str, Array] = field(default_factory=dict)
    """One-dimensional arrays. Images have ``mean``, the cohort's mean at each feature."""
    own_coordinates: Mapping[str, Array] = field(default_factory=dict)
    """The user's further labels for each feature, such as its ``network``."""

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
        return np.float64

    def description(self) -> str:
        """Such as '68 tabulated measures'."""
        return f"{len(self.labels):,} {self.noun}"

    def coordinates(self) -> dict[str, Array]:
        """All that describes each feature beside its label."""
        return dict(self.own_coordinates)

    @property
    def names(self) -> Array:
        """The features' names, which a table's columns could have too; empty where they are only numbered."""
        return self.labels

    def parts(self) -> dict[str, "FeatureSpace"]:
        """The blocks, each of which gets a kernel of its own, by name. Their features lie end to end."""
        return {"features": self}

    def placed_parts(self) -> Iterator[tuple[str, "FeatureSpace", slice]]:
        """Each block's name, its space, and where its features lie."""
        start = 0
        for name, part in self.parts().items():
            yield name, part, slice(start, start + len(part.labels))
            start += len(part.labels)

    def take(self, columns: Array) -> Self:
        """The space of some of the features, given by their positions in rising order."""
        return replace(
            self,
            labels=self.labels[columns],
            arrays={
                name: values[columns] if name == "mean" else values for name, values in self.arrays.items()
            },
            own_coordinates={name: values[columns] for name, values in self.own_coordinates.items()},
        )

    def map_tables(self, columns: Mapping[str, Array]) -> dict[str, pd.DataFrame]:
        """Maps as the columns of tables with a row for each feature, by the ending of each file's name."""
        return {".tsv": pd.DataFrame({"name": self.names, **columns})} if len(self.names) else {}

    def map_matrices(self, values: Array) -> dict[str, pd.DataFrame]:
        """One map as region x region tables, likewise."""
        return {}

    def map_images(self, values: Array, elsewhere: float = 0) -> dict[tuple[str, str], Any]:
        """One map as nibabel images, by hemisphere (if any) and ending."""
        return {}

    def mask_images(self) -> dict[tuple[str, str], Any]:
        """The images that are one at the voxels or vertices in use, where those are the features."""
        return {} if len(self.names) else self.map_images(np.ones(len(self.labels)))

    def to_volume(self, values: Array) -> Any:
        """A float image of one value for each voxel or atlas region, and zero elsewhere."""
        raise InputError("These features did not come from volumes, so they cannot be put into one.")
