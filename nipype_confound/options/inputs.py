"""Options that say where the participants and their features are."""

from dataclasses import dataclass
from os import PathLike
from typing import Any

from nipype_confound.options.base import Options, option


@dataclass(frozen=True, kw_only=True)
class ParticipantOptions(Options):
    """participants"""

    participants: Any = option(None, "table with one row for each subject", kind=PathLike, metavar="FILE")
    target: str | None = option(
        None, "column to predict: a score, classes, or a condition such as 'CDR > 0'", metavar="COL"
    )
    confounds: tuple[str, ...] = option(
        (), "columns, such as site, whose tie to the target the model should get no credit for", metavar="COL"
    )
    id_column: str | None = option(None, "column whose IDs match the features", metavar="COL")
    session_column: str | None = option(
        None, "column of visits or sessions, in any of the tables; 'none' to match by ID alone", metavar="COL"
    )
    sheet: str | None = option(
        None, "the sheet to read, if the participants are in a workbook", metavar="NAME"
    )
    query: str | None = option(
        None, "use only the rows that meet this pandas expression, such as 'age > 47'", metavar="EXPR"
    )
    categorical: tuple[str, ...] = option(
        (), "numeric columns that are codes for categories, such as sites numbered 1 to 5", metavar="COL"
    )
    continuous: tuple[str, ...] = option(
        (), "numeric columns that are quantities, though they look like codes", metavar="COL"
    )
    na_values: tuple[str, ...] = option((), "further spellings of a missing value, such as -999", metavar="V")
    outliers: str | None = option(
        None,
        "drop or keep subjects with suspect values (default: drop the impossible, refuse the decisive)",
        choices=("drop", "keep"),
    )
    positive_class: str | None = option(None, "the class that counts as positive", metavar="LEVEL")
    groups: str | None = option(
        None,
        "column of families, or other groups that must stay together in training or in test; 'none' if all "
        "rows are unrelated (default: rescans and relatives are found by their names and features)",
        metavar="COL",
    )
    repeated_scans: bool = option(
        False, "use every scan of a subject, and keep them together in training or in test", kind=bool
    )
    split_column: str | None = option(None, "column of 'train' and 'test', for holdout", metavar="COL")
    site_column: str | None = option(
        None,
        "the confound that is the site, for combat and leave-one-site-out (default: the one named like it)",
        metavar="COL",
    )
    adjust_on: str | None = option(
        None,
        "the subjects from whom adjusted-train, combat and adapt learn what to remove, such as 'dx == 0'",
        metavar="EXPR",
    )
    preserve: tuple[str, ...] = option(
        (), "columns whose effects combat keeps in the features, such as age; never the target", metavar="COL"
    )
    train_on: str | None = option(
        None,
        "pandas expression for the rows, such as controls, that models are trained on; everyone is predicted",
        metavar="EXPR",
    )
    gap_by: str | None = option(
        None,
        "with --gap: column of the groups to compare (default: those of --train-on and the rest)",
        metavar="COL",
    )
    population: Any = option(
        None,
        "table of the target and confounds in the population of interest (default: they are unrelated there)",
        kind=PathLike,
        metavar="FILE",
    )

    @property
    def selections(self) -> str:
        """The options that select or label rows, as one text, for finding the columns that they name."""
        gap_by = self.gap_by and f"`{self.gap_by}` {self.gap_by}"  # a column's name, or a condition
        return " ".join(filter(None, (self.query, self.adjust_on, self.train_on, gap_by)))


@dataclass(frozen=True, kw_only=True)
class FeatureOptions(Options):
    """features"""

    features: tuple[Any, ...] = option(
        (), "tables of region measures, CAT12's XML files, or netCDF files", kind=PathLike, metavar="TABLE"
    )
    images: tuple[str, ...] = option(
        (), "volumes, surface maps or CIFTI maps", kind=PathLike, metavar="FILE_OR_GLOB"
    )
    freesurfer: str | None = option(None, "a FreeSurfer SUBJECTS_DIR", kind=PathLike, metavar="DIR")
    matrices: tuple[Any, ...] = option(
        (),
        "each subject's connectivity matrix: text, .npy or .pconn.nii",
        kind=PathLike,
        metavar="FILE_OR_GLOB",
    )
    timeseries: tuple[Any, ...] = option(
        (), "each subject's time series, with a column for each region", kind=PathLike, metavar="FILE_OR_GLOB"
    )
    blocks: tuple[str, ...] = option(
        (),
        "treat the features that match as a source with a weight of its own, as in 'area=*_area'",
        metavar="NAME=PATTERN",
    )
    columns: tuple[str, ...] = option((), "use only these columns, such as '*_thickness'", metavar="PATTERN")
    exclude_columns: tuple[str, ...] = option((), "leave these columns out", metavar="PATTERN")
    regions_only: bool = option(False, "leave out FreeSurfer's whole-brain measures, such as eTIV", kind=bool)
    feature_id_column: str | None = option(None, "the feature tables' column of IDs", metavar="COL")
    feature_sheets: tuple[str, ...] = option(
        (), "the sheets to read from workbooks of features", metavar="NAME"
    )
    label_by_file: bool = option(
        False, "name features by file too, where tables give different measures the same names", kind=bool
    )
    measures: tuple[str, ...] = option(
        (),
        "what to read from FreeSurfer's stats files (default: thickness aseg)",
        choices=("thickness", "area", "volume", "meancurv", "aseg"),
    )
    parcellation: str = option("aparc", "FreeSurfer's cortical atlas, such as aparc.a2009s", metavar="NAME")
    tissue: int | None = option(
        None,
        "which tissue map to use, counting from 1, where a segmentation gave several",
        kind=int,
        low=1,
        metavar="N",
    )
    subject_ids: tuple[str, ...] = option(
        (), "the subjects of the images or matrices, or of a stack's frames, in order", metavar="ID"
    )
    regions: tuple[Any, ...] = option(
        (),
        "for matrices: a table of the regions' name, network, x, y and z; an atlas volume; or both",
        kind=PathLike,
        metavar="FILE",
    )
    connectivity: str = option(
        "correlation", "what to compute from --timeseries", choices=("correlation", "partial-correlation")
    )
    no_fisher_z: bool = option(
        False, "leave the matrices' correlations as they are, without Fisher's z", kind=bool
    )
    missing_edges: str | None = option(
        None,
        "what to leave out where some subjects lack some edges (default: whichever loses less)",
        choices=("drop-subjects", "drop-edges"),
    )


LISTED_AS_SOURCES = ("images", "matrices", "timeseries")
"""Their many files are recorded among a run's sources, and not again as options."""
MATRIX_OPTIONS = ("matrices", "timeseries", "regions", "connectivity", "no_fisher_z", "missing_edges")


@dataclass(frozen=True, kw_only=True)
class MaskOptions(Options):
    """images"""

    mask: str | None = option(
        None, "image that is non-zero at the voxels to use", kind=PathLike, metavar="FILE"
    )
    mask_threshold: float | None = option(
        None, "use the voxels where the mean image exceeds this", kind=float, metavar="P"
    )
    fwhm: float | None = option(
        None,
        "smooth volumes with a Gaussian of this full width at half maximum",
        kind=float,
        low=0,
        metavar="MM",
    )
    atlas: str | None = option(
        None, "label volume, .annot or .dlabel.nii; features are region means", kind=PathLike, metavar="FILE"
    )
    atlas_labels: str | None = option(
        None, "table of the atlas's indices and names", kind=PathLike, metavar="FILE"
    )
    extracted: str | None = option(
        None, "output folder of the BIDS participant level, to reuse", kind=PathLike, metavar="DIR"
    )


@dataclass(frozen=True, kw_only=True)
class BidsOptions(Options):
    """BIDS selection"""

    participant_label: tuple[str, ...] = option((), "subjects to use (default: all)", metavar="LABEL")
    session: tuple[str, ...] = option((), "sessions to use (default: all)", metavar="LABEL")
    space: str | None = option(None, "template, such as MNI152NLin2009cAsym", metavar="LABEL")
    res: str | None = option(None, "the res entity; 'none' for files without one", metavar="LABEL")
    desc: str | None = option(None, "the desc entity; 'none' for files without one", metavar="LABEL")
    label: str | None = option(None, "tissue (default: GM, where files have a label)", metavar="LABEL")
    suffix: str | None = option(None, "last part of the name, such as probseg", metavar="SUFFIX")
    task: str | None = option(None, "the task entity, such as rest", metavar="LABEL")
    seg: str | None = option(
        None, "the matrices' atlas: the seg or atlas entity, such as 4S156Parcels", metavar="LABEL"
    )
    datatype: str = option("anat", "the folder that holds the images", metavar="NAME")
    entities: tuple[str, ...] = option(
        (), "further entities to select by, such as run-1", metavar="KEY-VALUE"
    )
    raw: str | None = option(
        None,
        "raw dataset with the participants' tables (default: the one that holds the derivatives)",
        kind=PathLike,
        metavar="DIR",
    )
