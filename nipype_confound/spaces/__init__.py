"""What the features are. Each kind answers for itself, so that no caller asks which it has."""

from nipype_confound.spaces.base import FeatureSpace
from nipype_confound.spaces.images import AtlasSpace, ImageSpace, SurfaceSpace, VolumeSpace
from nipype_confound.spaces.table import TableSpace

__all__ = ["SPACES", "AtlasSpace", "FeatureSpace", "ImageSpace", "SurfaceSpace", "TableSpace", "VolumeSpace"]

SPACES: dict[str, type[FeatureSpace]] = {
    space.kind: space for space in (TableSpace, VolumeSpace, SurfaceSpace, AtlasSpace)
}
"""By the name under which each is stored."""
