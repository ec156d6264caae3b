"""Options that say where the participants and their features are."""

from dataclasses import dataclass
from os import PathLike
from typing import Any

from nipype_confound.options.base import Options, option


@dataclass(frozen=True, kw_only=True)
class ParticipantOptions(Options):
    """participants"""

    participants: Any = option(None, "table with one row for each subject", kind=PathLike, metavar="FILE")
    target: str | None = option(None, "column to predict: a score, or two classes", metavar="COL")
    confounds: tuple[str, ...] = option((), "columns that may confound the target", metavar="COL")
    id_column: str | None = option(None, "column whose IDs match the features", metavar="COL")
    query: str | None = option(None, "pandas expression that selects the rows to use", metavar="EXPR")
    categorical: tuple[str, ...] = option((), "numeric columns that are codes for levels", metavar="COL")
    na_values: tuple[str, ...] = option((), "further spellings of a missing value", metavar="V")
    positive_class: str | None = option(None, "the class that counts as positive", metavar="LEVEL")
    groups: str | None = option(None, "column of families or repeated scans, never split", metavar="COL")
    split_column: str | None = option(None, "column of 'train' and 'test', for holdout", metavar="COL")
    site_column: str | None = option(
        None,
        "the confound that is the site, for combat and leave-one-site-out (default: the one with most levels)",
        metavar="COL",
    )
    adjust_on: str | None = option(
        None, "pandas expression for the rows, such as controls, that fit adjusted-train", metavar="EXPR"
    )
    population: Any = option(
        None,
        "table of the target and confounds in the population of interest (default: they are unrelated there)",
        kind=PathLike,
        metavar="FILE",
    )


@dataclass(frozen=True, kw_only=True)
class FeatureOptions(Options):
    """features"""

    features: tuple[Any, ...] = option((), "tables of region measures", kind=PathLike, metavar="TABLE")
    images: tuple[str, ...] = option((), "volumes or surface maps", kind=PathLike, metavar="FILE_OR_GLOB")
    freesurfer: str | None = option(None, "a FreeSurfer SUBJECTS_DIR", kind=PathLike, metavar="DIR")


@dataclass(frozen=True, kw_only=True)
class MaskOptions(Options):
    """images"""

    mask: str | None = option(
        None, "image that is non-zero at the voxels to use", kind=PathLike, metavar="FILE"
    )
    mask_threshold: float | None = option(
        None, "use the voxels where the mean image exceeds this", kind=float, metavar="P"
    )
    fwhm: float | None = option(None, "smooth volumes by this width", kind=float, low=0, metavar="MM")
    atlas: str | None = option(None, "label image; features are region means", kind=PathLike, metavar="FILE")
