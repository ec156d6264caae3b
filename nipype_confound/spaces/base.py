"""What every kind of feature space can tell."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from nipype_confound.errors import InputError
from nipype_confound.methods.sample.cohort import Array


@dataclass(frozen=True, eq=False)
class FeatureSpace:
    """Enough about the features to label them, put values back in place, and read new subjects alike."""

    kind: ClassVar[str]
    noun: ClassVar[str]
    """What a methods paragraph calls the features."""
    views: ClassVar[tuple[str, ...]]
    """The figures that can show a map: keys of `report.figures.maps.VIEWS`."""
    dtype: ClassVar[type] = np.float64
    bounds_test_values: ClassVar[bool] = False
    """Whether a test value far outside the training range is clipped. Otherwise it is reported."""

    labels: Array
    geometry: Mapping[str, Any] = field(default_factory=dict)
    """Plain JSON values, such as a volume's ``shape`` and ``affine``."""
    arrays: Mapping[str, Array] = field(default_factory=dict)
    """One-dimensional arrays. Images have ``mean``, the cohort's mean at each feature."""
    own_coordinates: Mapping[str, Array] = field(default_factory=dict)
    """The user's further labels for each feature, such as its ``network``."""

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

    def map_table(self, values: Array) -> pd.DataFrame | None:
        """One value for each feature as a table, where the features have names."""
        return pd.DataFrame({"name": self.names, "value": values}) if len(self.names) else None

    def map_images(self, values: Array) -> dict[tuple[str, str], Any]:
        """The same as nibabel images, by hemisphere (if any) and file extension."""
        return {}

    def mask_images(self) -> dict[tuple[str, str], Any]:
        """The images that are one at the voxels or vertices in use, where those are the features."""
        return {} if len(self.names) else self.map_images(np.ones(len(self.labels)))

    def to_volume(self, values: Array) -> Any:
        """A float image of one value for each voxel or atlas region, and zero elsewhere."""
        raise InputError("These features did not come from volumes, so they cannot be put into one.")
