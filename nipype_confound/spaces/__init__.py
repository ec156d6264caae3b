"""What the features are. Each kind answers for itself, so that no caller asks which it has."""

from nipype_confound.spaces.base import FeatureSpace
from nipype_confound.spaces.blocks import BlockSpace
from nipype_confound.spaces.images import (
    AtlasSpace,
    CiftiAtlasSpace,
    CiftiSpace,
    ImageSpace,
    SurfaceAtlasSpace,
    SurfaceSpace,
    VolumeSpace,
)
from nipype_confound.spaces.matrix import MatrixSpace
from nipype_confound.spaces.table import TableSpace

__all__ = [
    "SPACES",
    "AtlasSpace",
    "BlockSpace",
    "CiftiAtlasSpace",
    "CiftiSpace",
    "FeatureSpace",
    "ImageSpace",
    "MatrixSpace",
    "SurfaceAtlasSpace",
    "SurfaceSpace",
    "TableSpace",
    "VolumeSpace",
]

SPACES: dict[str, type[FeatureSpace]] = {
    space.kind: space
    for space in (
        *(TableSpace, MatrixSpace, VolumeSpace, SurfaceSpace, CiftiSpace),
        *(AtlasSpace, SurfaceAtlasSpace, CiftiAtlasSpace),
    )
}
"""Those that a block can be, by the name under which each is stored."""
