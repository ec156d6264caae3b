"""The table of options: each one's default and help, its commands, and when it has an effect.

To add an option, add a field to a group. The command line, the functions' signatures and docstrings, and the
traits of the interfaces that take the group all follow from it.
"""

import os
import pkgutil
import sys
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from os import PathLike
from typing import Any

from nipype_confound.errors import InputError
from nipype_confound.options.base import Need, Options, RoleKind, option

# The commands that offer an option. `check` takes those of `run`.
_DEMO = frozenset({"demo"})
_EVALUATE = frozenset({"evaluate"})
_PREDICT = frozenset({"predict"})
_ADAPT = frozenset({"adapt"})
_POWER = frozenset({"power"})
_FITTING = frozenset({"run", "bids"})
_ANALYSING = _FITTING | {"audit", "power"}
_REPORTING = _ANALYSING | _EVALUATE
_SCORING = _REPORTING | _PREDICT
_WITH_SUBJECTS = _SCORING | _ADAPT
_WITH_FEATURES = _ANALYSING | _PREDICT | _ADAPT
_NAMING_SCANS = _WITH_FEATURES - {"bids"}
_EVERY = _WITH_SUBJECTS | _DEMO


@dataclass(frozen=True, kw_only=True)
class ParticipantOptions(Options):
    """participants"""

    commands = _WITH_SUBJECTS

    participants: tuple[Any, ...] = option(
        (),
        "table with one row for each subject; several are joined by ID",
        kind=PathLike,
        metavar="FILE",
        common=_EVERY,
    )
    target: str | None = option(
        None,
        "column to predict: a score, classes, or a condition such as 'CDR > 0'",
        metavar="COL",
        common=_EVERY,
    )
    confounds: tuple[str, ...] = option(
        (),
        "columns, such as site, whose tie to the target the model should get no credit for",
        metavar="COL",
        commands=_SCORING,
        needs=Need.SCORING,
        common=_EVERY,
    )
    id_column: str | None = option(None, "column whose IDs match the features", metavar="COL", common=_EVERY)
    session_column: str | None = option(
        None, "column of visits or sessions, in any of the tables; 'none' to match by ID alone", metavar="COL"
    )
    sheet: str | None = option(
        None, "the sheet to read, if the participants are in a workbook", metavar="NAME"
    )
    query: str | None = option(
        None,
        "use only the rows that meet this pandas expression, such as 'age > 47'",
        metavar="EXPR",
        common=_EVERY,
    )
    categorical: tuple[str, ...] = option(
        (),
        "numeric columns that are codes for categories, such as sites numbered 1 to 5",
        metavar="COL",
        commands=_SCORING,
        needs=Need.SCORING,
        common=_EVERY,
    )
    continuous: tuple[str, ...] = option(
        (),
        "numeric columns that are quantities, though they look like codes",
        metavar="COL",
        commands=_SCORING,
        needs=Need.SCORING,
    )
    na_values: tuple[str, ...] = option(
        (), "further spellings of a missing value, such as -999", metavar="V", common=_EVERY
    )
    outliers: str | None = option(
        None,
        "drop or keep subjects with suspect values (default: drop the impossible, refuse the decisive)",
        choices=("drop", "keep"),
    )
    positive_class: str | None = option(
        None,
        "the class that counts as positive",
        metavar="LEVEL",
        commands=_SCORING,
        needs=Need.SCORING,
        common=_EVERY,
    )
    groups: str | None = option(
        None,
        "column of families, or other groups that must stay together in training or in test; 'none' if all "
        "rows are unrelated (default: rescans and relatives are found by their names and features)",
        metavar="COL",
        common=_EVERY,
    )
    repeated_scans: bool = option(
        False, "use every scan of a subject, and keep them together in training or in test", kind=bool
    )
    split_column: str | None = option(
        None,
        "column of 'train' and 'test', for holdout",
        metavar="COL",
        role=RoleKind.SPLIT,
        commands=_FITTING,
    )
    site_column: str | None = option(
        None,
        "the confound that is the site, for combat and leave-one-site-out (default: the one named like it)",
        metavar="COL",
        commands=_REPORTING | _ADAPT,
        common=_ADAPT,
    )
    adjust_on: str | None = option(
        None,
        "the subjects from whom adjusted-train, combat and adapt learn what to remove, such as 'dx == 0'",
        role=RoleKind.CONDITION,
        metavar="EXPR",
        commands=_FITTING | _ADAPT,
        common=_ADAPT,
    )
    preserve: tuple[str, ...] = option(
        (),
        "columns whose effects combat keeps in the features, such as age; never the target",
        metavar="COL",
        role=RoleKind.COVARIATES,
        commands=_FITTING,
    )
    train_on: str | None = option(
        None,
        "pandas expression for the rows, such as controls, that models are trained on; everyone is predicted",
        role=RoleKind.CONDITION,
        metavar="EXPR",
        commands=_FITTING,
    )
    gap_by: str | None = option(
        None,
        "with --gap: column of groups or of a quantity to set it against (default: --train-on and the rest)",
        role=RoleKind.GROUPS,
        metavar="COL",
        commands=_FITTING | _EVALUATE,
        needs=Need.GAP,
    )
    population: Any = option(
        None,
        "table of the target and confounds in the population of interest (default: they are unrelated there)",
        kind=PathLike,
        metavar="FILE",
        commands=_SCORING,
        needs=Need.SCORING,
    )

    def __post_init__(self) -> None:
        if hasattr(self.participants, "ndim"):  # a Series is one table, and not a list of them
            object.__setattr__(self, "participants", (self.participants,))
        super().__post_init__()

    @classmethod
    def roles(cls) -> dict[str, RoleKind]:
        """Return the options that give columns a role in the cohort, and how each is read."""
        return {name: declared.role for name, declared in cls.declarations().items() if declared.role}

    def named_as(self, *kinds: RoleKind) -> list[str]:
        """Return the columns and expressions that are given a role of one of these kinds."""
        given = [getattr(self, name) for name, kind in self.roles().items() if kind in kinds]
        return [item for value in given if value for item in ([value] if isinstance(value, str) else value)]

    @property
    def selections(self) -> str:
        """The options that select or label rows, as one text, for finding the columns that they name."""
        groups = [f"`{text}` {text}" for text in self.named_as(RoleKind.GROUPS)]  # a name, or a condition
        return " ".join(filter(None, (self.query, *self.named_as(RoleKind.CONDITION), *groups)))


@dataclass(frozen=True, kw_only=True)
class FeatureOptions(Options):
    """features"""

    commands = _WITH_FEATURES

    features: tuple[Any, ...] = option(
        (),
        "tables of region measures, wide or long; a file of them for each subject; or netCDF files",
        kind=PathLike,
        metavar="TABLE",
        common=_EVERY,
    )
    images: tuple[str, ...] = option(
        (),
        "volumes, surface maps or CIFTI maps",
        kind=PathLike,
        metavar="FILE_OR_GLOB",
        commands=_NAMING_SCANS,
        common=_EVERY,
    )
    freesurfer: str | None = option(
        None, "a SUBJECTS_DIR of FreeSurfer or FastSurfer", kind=PathLike, metavar="DIR", common=_EVERY
    )
    matrices: tuple[Any, ...] = option(
        (),
        "each subject's connectivity matrix, or a stack: text, .mat, .npy, .npz or .pconn.nii",
        kind=PathLike,
        metavar="FILE_OR_GLOB",
        commands=_NAMING_SCANS,
        common=_EVERY,
    )
    timeseries: tuple[Any, ...] = option(
        (),
        "each subject's time series, with a column for each region",
        kind=PathLike,
        metavar="FILE_OR_GLOB",
        commands=_NAMING_SCANS,
        common=_EVERY,
    )
    blocks: tuple[str, ...] = option(
        (),
        "treat the features that match as a source with a weight of its own, as in 'area=*_area'",
        metavar="NAME=PATTERN",
        commands=_FITTING,
    )
    columns: tuple[str, ...] = option(
        (),
        "use only these columns, such as '*_thickness'",
        metavar="PATTERN",
        commands=_ANALYSING,
        needs=Need.TABLES,
        common=_EVERY,
    )
    exclude_columns: tuple[str, ...] = option(
        (), "leave these columns out", metavar="PATTERN", commands=_ANALYSING, needs=Need.TABLES
    )
    regions_only: bool = option(
        False,
        "leave out FreeSurfer's whole-brain measures, such as eTIV",
        kind=bool,
        commands=_ANALYSING,
        needs=Need.TABLES,
    )
    feature_id_column: str | None = option(
        None, "the feature tables' column of IDs", metavar="COL", needs=Need.TABLES
    )
    feature_sheets: tuple[str, ...] = option(
        (),
        "the sheets to read from workbooks of features, or the arrays from .mat and .npz files",
        metavar="NAME",
        needs=Need.SHEETS,
    )
    label_by_file: bool = option(
        False,
        "name features by file too, where tables give different measures the same names",
        kind=bool,
        needs=Need.TABLES,
    )
    measures: tuple[str, ...] = option(
        (),
        "what to read from FreeSurfer's stats files (default: thickness aseg)",
        choices=("thickness", "area", "volume", "meancurv", "aseg"),
        implied=("thickness", "aseg"),
        needs=Need.STATS,
    )
    parcellation: str = option(
        "aparc", "FreeSurfer's cortical atlas, such as aparc.a2009s", metavar="NAME", needs=Need.STATS
    )
    tissue: int | None = option(
        None,
        "which tissue map to use, counting from 1, where a segmentation gave several",
        kind=int,
        low=1,
        metavar="N",
        needs=Need.IMAGES,
    )
    subject_ids: tuple[str, ...] = option(
        (),
        "the subjects of the images or matrices, or of a stack's frames, in order",
        metavar="ID",
        needs=Need.SCANS,
    )
    regions: tuple[Any, ...] = option(
        (),
        "for matrices: a table of the regions' name, network, x, y and z; an atlas volume; or both",
        kind=PathLike,
        metavar="FILE",
        needs=Need.MATRICES,
    )
    connectivity: str = option(
        "correlation",
        "what to compute from --timeseries",
        choices=("correlation", "partial-correlation"),
        commands=_ANALYSING,
        needs=Need.TIMESERIES,
    )
    no_fisher_z: bool = option(
        False,
        "leave the matrices' correlations as they are, without Fisher's z",
        kind=bool,
        commands=_ANALYSING,
        needs=Need.MATRICES,
    )
    missing_edges: str | None = option(
        None,
        "leave out the subjects or the edges that lack any value (default: fill in a few missing edges)",
        choices=("drop-subjects", "drop-edges"),
        commands=_ANALYSING,
        needs=Need.MATRICES,
    )


LISTED_AS_SOURCES = ("images", "matrices", "timeseries")
"""Their many files are recorded among a run's sources, and not again as options."""
MATRIX_OPTIONS = ("matrices", "timeseries", "regions", "connectivity", "no_fisher_z", "missing_edges")


@dataclass(frozen=True, kw_only=True)
class MaskOptions(Options):
    """images"""

    commands = _ANALYSING

    mask: str | None = option(
        None,
        "image that is non-zero at the voxels to use",
        kind=PathLike,
        metavar="FILE",
        needs=Need.IMAGES,
        common=_EVERY,
    )
    mask_threshold: float | None = option(
        None, "use the voxels where the mean image exceeds this", kind=float, metavar="P", needs=Need.IMAGES
    )
    fwhm: float | None = option(
        None,
        "smooth volumes with a Gaussian of this full width at half maximum",
        kind=float,
        low=0,
        metavar="MM",
        needs=Need.IMAGES,
    )
    atlas: str | None = option(
        None,
        "label volume, .annot or .dlabel.nii; features are region means",
        kind=PathLike,
        metavar="FILE",
        needs=Need.ATLAS,
        common=_EVERY,
    )
    atlas_labels: str | None = option(
        None, "table of the atlas's indices and names", kind=PathLike, metavar="FILE", needs=Need.ATLAS
    )
    extracted: str | None = option(
        None,
        "output folder of the BIDS participant level, to reuse",
        kind=PathLike,
        metavar="DIR",
        needs=Need.IMAGES,
    )


@dataclass(frozen=True, kw_only=True)
class BidsOptions(Options):
    """BIDS selection"""

    commands = frozenset({"bids"})

    participant_label: tuple[str, ...] = option(
        (), "subjects to use (default: all)", metavar="LABEL", common=_EVERY
    )
    session: tuple[str, ...] = option((), "sessions to use (default: all)", metavar="LABEL")
    space: str | None = option(None, "template, such as MNI152NLin2009cAsym", metavar="LABEL", common=_EVERY)
    res: str | None = option(
        None, "the res entity; 'none' for files without one", metavar="LABEL", common=_EVERY
    )
    desc: str | None = option(
        None, "the desc entity; 'none' for files without one", metavar="LABEL", common=_EVERY
    )
    label: str | None = option(None, "tissue (default: GM, where files have a label)", metavar="LABEL")
    suffix: str | None = option(None, "last part of the name, such as probseg", metavar="SUFFIX")
    task: str | None = option(None, "the task entity, such as rest", metavar="LABEL", common=_EVERY)
    seg: str | None = option(
        None,
        "the matrices' atlas: the seg or atlas entity, such as 4S156Parcels",
        metavar="LABEL",
        common=_EVERY,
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


BASELINE = "images-only"
PAPER_STRATEGIES = ("images-only", "adjusted", "images-confounds", "weighted")
PAPER_OPTIONS = {"spline_df": 1, "truncate_weights": 1.0, "unbounded": True}
"""The defaults under ``--strategies paper``, where Rao et al. differ from ours."""
DEFAULT_STRATEGIES = ("prior-corrected", "images-only", "adjusted-train", "weighted", "confounds-only")
DESIGN_NAMES = ("cross-validation", "holdout", "bias-experiment", "leave-one-site-out")


@dataclass(frozen=True, kw_only=True)
class SeedOptions(Options):
    """randomness"""

    commands = _REPORTING | _DEMO

    seed: int = option(0, "seed of every random draw", kind=int, low=0, metavar="N", common=_DEMO)


@dataclass(frozen=True, kw_only=True)
class DesignOptions(Options):
    """design"""

    commands = _FITTING

    design: str | None = option(
        None,
        "how subjects are split (default: cross-validation, or holdout with --split-column)",
        choices=DESIGN_NAMES,
        common=_FITTING,
    )
    folds: int = option(
        10, "folds of cross-validation", kind=int, low=2, metavar="N", needs=Need.CROSS_VALIDATION
    )
    repeats: int = option(
        1,
        "do the cross-validation N times, in other folds, and average the scores; it takes N times as long",
        kind=int,
        low=1,
        high=100,
        metavar="N",
        needs=Need.RANDOM_FOLDS,
    )
    train_size: int | None = option(
        None,
        "number of training subjects, in holdout and bias-experiment",
        kind=int,
        low=4,
        metavar="N",
        needs=Need.DRAWN_TRAINING_SET,
    )
    samples: int = option(
        4,
        "for bias-experiment: how many biased training samples, and as many unbiased, to draw from each half",
        kind=int,
        low=1,
        high=500,
        metavar="N",
        needs=Need.BIAS_EXPERIMENT,
    )
    bias: float = option(
        0.5,
        "for bias-experiment: the correlation of target and confounds to aim for in the biased samples",
        kind=float,
        low=-1,
        high=1,
        metavar="R",
        needs=Need.BIAS_EXPERIMENT,
    )
    decorrelate_test: bool = option(
        False, "leave out test subjects until target and confounds are unrelated among the rest", kind=bool
    )

    def chosen(self, has_own_split: bool) -> str:
        """Return the name of the design, where subjects are or are not split by the user's own column."""
        return self.design or ("holdout" if has_own_split else "cross-validation")

    def needs_met(self, has_own_split: bool) -> dict[Need, bool]:
        """Return what that design provides, for `refuse_idle`."""
        design = self.chosen(has_own_split)
        return {
            Need.CROSS_VALIDATION: design == "cross-validation",
            Need.RANDOM_FOLDS: design == "cross-validation",
            Need.BIAS_EXPERIMENT: design == "bias-experiment",
            Need.DRAWN_TRAINING_SET: design in ("holdout", "bias-experiment") and not has_own_split,
        }


@dataclass(frozen=True, kw_only=True)
class ComparisonOptions(Options):
    """comparison"""

    commands = _FITTING | _DEMO

    strategies: tuple[str, ...] = option(
        DEFAULT_STRATEGIES,
        "those to compare, among the defaults, offset-corrected, combat, matched, bias-aware, adjusted, "
        "adjusted-weighted and images-confounds; 'paper' is Rao's four, with the options as published",
        metavar="NAME",
        common=_EVERY,
    )
    permutations: int = option(
        500,
        "size of the permutation test, counting the true targets as one; the smallest p is 1/N; 0 skips it",
        kind=int,
        low=0,
        high=100_000,
        metavar="N",
        common=_EVERY,
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        names = [PAPER_STRATEGIES if name == "paper" else [name] for name in self.strategies]
        object.__setattr__(self, "strategies", tuple(dict.fromkeys(chain(*names))))
        if not self.strategies:
            raise InputError("--strategies needs at least one name.")

    @property
    def n_shuffles(self) -> int:
        return max(self.permutations - 1, 0)


@dataclass(frozen=True, kw_only=True)
class CurveOptions(Options):
    """sample size"""

    commands = _FITTING

    learning_curve: bool = option(
        False,
        "refit the headline model to fewer subjects, and forecast its score with twice as many",
        kind=bool,
    )


@dataclass(frozen=True, kw_only=True)
class AdjustmentOptions(Options):
    """adjustment"""

    spline_df: int = option(
        3,
        "how much a continuous confound's effect may curve: 1 is a straight line",
        kind=int,
        low=1,
        high=10,
        metavar="N",
        needs=Need.CONTINUOUS,
    )


@dataclass(frozen=True, kw_only=True)
class WeightOptions(Options):
    """weights"""

    density: str = option(
        "gaussian",
        "the target's shape, for the weights: gaussian is a bell; flexible suits skewed or bounded scores",
        choices=("gaussian", "flexible"),
        needs=Need.SCORE,
    )
    truncate_weights: float | None = option(
        None,
        "cap the weights at this quantile, or with 1 not at all (default: at 3 times their mean)",
        kind=float,
        low=0.5,
        high=1,
        metavar="Q",
    )


@dataclass(frozen=True, kw_only=True)
class KernelOptions(Options):
    """kernel"""

    kernel: str | None = option(
        None,
        "every model's shape: linear, rbf (curved), or auto to let each training set decide (default: auto "
        "for prior-corrected, and linear for the others)",
        choices=("linear", "rbf", "auto"),
    )


@dataclass(frozen=True, kw_only=True)
class ModelOptions(AdjustmentOptions, WeightOptions, KernelOptions):
    """models"""

    commands = _FITTING

    score_range: tuple[float, ...] = option(
        (),
        "clip predictions to LOW HIGH, such as 0 30 for the MMSE (default: where the training scores stop)",
        kind=float,
        metavar="LIMIT",
    )
    unbounded: bool | None = option(
        None,
        "look for no floor or ceiling; --strategies paper and --gap set this",
        kind=bool,
        commands=frozenset({"nodes"}),
    )
    round_scores: bool = option(False, "round predictions to whole numbers", kind=bool)
    caliper: float = option(
        0.2,
        "for matched: largest gap in a continuous confound, in standard deviations",
        kind=float,
        low=0,
        metavar="SD",
        needs=Need.CONTINUOUS,
    )
    cost_factor: float | None = option(
        None,
        "for bias-aware: how many times more an error counts in an under-represented group (default: 10)",
        kind=float,
        low=1,
        metavar="K",
        implied=10,
    )
    choose_cost_factor: bool = option(
        False, "for bias-aware: choose that factor within each training set", kind=bool
    )
    cost_form: str = option(
        "symmetric",
        "for bias-aware: stress every under-represented group (symmetric), or only Ferrari's one (printed)",
        choices=("symmetric", "printed"),
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.score_range and not (
            len(self.score_range) == 2 and self.score_range[0] < self.score_range[1]
        ):
            raise InputError("--score-range takes the lowest and then the highest score, such as 0 30.")
        if self.choose_cost_factor and self.cost_factor is not None:
            raise InputError("Pass --cost-factor or --choose-cost-factor, not both.")

    def weights_recipe(self) -> dict[str, Any]:
        """The options that decide density weights."""
        return {name: getattr(self, name) for name in (*WeightOptions.declarations(), "spline_df")}


@dataclass(frozen=True, kw_only=True)
class EvaluationOptions(Options):
    """evaluation"""

    commands = _FITTING | _EVALUATE

    bins: int = option(
        2,
        "into how many equal groups to cut a continuous confound, for the scores by level",
        kind=int,
        low=2,
        high=20,
        metavar="N",
        needs=Need.CONTINUOUS,
    )
    threshold: str | float = option(
        "prevalence",
        "probability from which a subject is called positive, or 'prevalence' for that of the training set",
        metavar="P",
        needs=Need.TWO_CLASSES,
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        try:
            is_valid = self.threshold == "prevalence" or 0 < float(self.threshold) < 1
        except ValueError:
            is_valid = False
        if not is_valid:
            raise InputError(
                f"--threshold must be 'prevalence' or a number between 0 and 1, not {self.threshold!r}."
            )
        if self.threshold != "prevalence":
            object.__setattr__(self, "threshold", str(float(self.threshold)))

    def cut(self, prevalence: Any) -> Any:
        """The threshold for a model whose probabilities assume this share of positives."""
        return prevalence if self.threshold == "prevalence" else float(self.threshold)


@dataclass(frozen=True, kw_only=True)
class GapOptions(Options):
    """brain-age gap"""

    commands = _FITTING | _PREDICT | _EVALUATE

    gap: bool = option(
        False,
        "add gap (predicted less true) and corrected_gap (without the age bias) to predictions",
        kind=bool,
        common=_EVERY,
    )


@dataclass(frozen=True, kw_only=True)
class ReportOptions(Options):
    """report"""

    commands = _REPORTING

    title: str | None = option(None, "heading of the report", metavar="TEXT")


@dataclass(frozen=True, kw_only=True)
class ResourceOptions(Options):
    """resources"""

    commands = _REPORTING | _DEMO

    nprocs: int | None = option(
        None,
        "processes, or jobs for each step on a cluster (default: the cores here)",
        kind=int,
        low=1,
        metavar="N",
        common=_EVERY,
    )
    memory_gb: float | None = option(
        None,
        "memory budget in GiB; for each job on a cluster (default: what is here)",
        kind=float,
        low=0.5,
        metavar="GB",
    )
    plugin: str | None = option(
        None, "Nipype plugin, such as Linear, MultiProc, SLURM or SLURMGraph", metavar="NAME"
    )
    sbatch_args: str | None = option(
        None,
        "further arguments for every Slurm job, as in --sbatch-args='--time=60'",
        metavar="TEXT",
        needs=Need.SLURM,
    )
    work_dir: str | None = option(
        None,
        "folder for the cache that lets a run resume (default: OUT.nipype-work, removed after success)",
        kind=PathLike,
        metavar="DIR",
        needs=Need.OWN_RUN,
    )
    quiet: bool = option(
        False,
        "print no summary of the inputs, and no progress",
        kind=bool,
        commands=_REPORTING | _DEMO | _PREDICT | _ADAPT,
    )
    max_jobs: int = option(
        200, "the most jobs in a cluster's queue at once", kind=int, low=1, metavar="N", needs=Need.QUEUE
    )


SHORT_NAMES = {
    "ridge": "ridge regression, with its penalty chosen by leave-one-out error within each training set",
    "svr": "a support vector machine with a radial basis kernel and C = 1",
    "logistic": "logistic regression with a ridge penalty and C = 1",
    "forest": "a random forest of 100 trees",
}
"""As a methods paragraph describes them. `models.sklearn_adapter` builds them."""


@dataclass(frozen=True, kw_only=True)
class EstimatorOptions(Options):
    """your own model"""

    commands = _FITTING

    estimator: Any = option(
        None,
        f"a scikit-learn estimator to replace the GP: {', '.join(SHORT_NAMES)}, module:object or "
        "file.py:object; in Python, also the estimator itself",
        kind=object,
        metavar="NAME",
    )
    save_subjects: bool = option(
        False,
        "save a model even if its file must hold training subjects' measurements, as those of svr and of "
        "some curved kernels must; share such a file only as you would the data",
        kind=bool,
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if isinstance(self.estimator, str):
            _check_name(self.estimator)

    @cached_property
    def loaded(self) -> Any:
        """None, an estimator, or a short name, whose estimator depends on the kind of target."""
        return imported(self.estimator) if isinstance(self.estimator, str) else self.estimator

    def record(self) -> dict[str, str]:
        """For a run's provenance: a short name, or an estimator with its parameters."""
        if self.loaded is None:
            return {}
        is_short = isinstance(self.loaded, str)
        return {"estimator": self.loaded if is_short else " ".join(repr(self.loaded).split())}


def imported(name: str) -> Any:
    """The estimator that a name stands for. A class or a function is called; a short name stays as it is."""
    _check_name(name)
    if name in SHORT_NAMES:
        return name
    module, _, attribute = name.rpartition(":")
    folder = os.getcwd()
    if module.endswith(".py"):
        path = os.path.abspath(os.path.expanduser(module))
        if not os.path.isfile(path):
            raise InputError(f"--estimator {name}: there is no file {path}.")
        folder, module = os.path.split(path.removesuffix(".py"))
    look_for_modules_in(folder)
    try:
        found = pkgutil.resolve_name(f"{module}:{attribute}")
        is_instance = hasattr(found, "fit") and not isinstance(found, type)
        estimator = found if is_instance or not callable(found) else found()
    except Exception as error:  # the user's module may fail in any way
        raise InputError(f"--estimator {name} cannot be loaded. {type(error).__name__}: {error}") from None
    if not hasattr(estimator, "fit"):
        raise InputError(f"--estimator {name} gives a {type(estimator).__name__}, which is not an estimator.")
    return estimator


def look_for_modules_in(folder: str) -> None:
    """After the installed ones, so that no file there can pass for a package."""
    if folder not in sys.path:
        sys.path.append(folder)


def _check_name(name: str) -> None:
    module, _, attribute = name.rpartition(":")
    if name not in SHORT_NAMES and not (module and attribute):
        raise InputError(
            f"--estimator: '{name}' is not one of {', '.join(SHORT_NAMES)}, nor of the form module:object, "
            "as in sklearn.linear_model:Lasso or my_models.py:pipeline."
        )


@dataclass(frozen=True, kw_only=True)
class PowerOptions(Options):
    """confounding power"""

    commands = _FITTING | {"power"}

    compare: tuple[str, ...] = option(
        (),
        "the two levels or ranges to compare, as in site=NYU,UM_1 or age=:12,20: "
        "(default: the best-filled pair of levels; the lowest and highest thirds)",
        metavar="COL=A,B",
        needs=Need.TWO_CLASSES,
        common=_POWER,
    )
    intervals: tuple[str, ...] = option(
        (),
        "two intervals of a continuous confound: the first one's start, their width and the gap between them",
        metavar="COL=START,WIDTH,DISTANCE",
        needs=Need.TWO_CLASSES,
    )
    balance_on: tuple[str, ...] = option(
        (),
        "confounds to match the compared subjects on, so that age is not mistaken for site",
        metavar="COL",
        needs=Need.TWO_CLASSES,
        common=_POWER,
    )
    min_cell_size: int = option(
        10,
        "refuse a comparison if one class has fewer subjects than this at one level",
        kind=int,
        low=6,
        metavar="N",
        needs=Need.TWO_CLASSES,
    )
    max_cell_size: int = option(
        50,
        "the most subjects to draw for one class at one level",
        kind=int,
        low=6,
        metavar="N",
        needs=Need.TWO_CLASSES,
    )
    max_levels: int = option(
        5,
        "compare every pair among this many of the largest levels",
        kind=int,
        low=2,
        metavar="N",
        needs=Need.TWO_CLASSES,
    )
    draws: int = option(
        60, "random draws of the cells to average over", kind=int, low=10, metavar="N", needs=Need.TWO_CLASSES
    )


@dataclass(frozen=True, kw_only=True)
class AnatomyOptions(Options):
    """anatomy"""

    commands = _FITTING

    annot: tuple[Any, ...] = option(
        (),
        "labels on fsaverage by which to draw the regions on the cortex, such as lh.aparc.a2009s.annot; the "
        "other hemisphere's file must lie beside it (default: Desikan-Killiany, and FreeSurfer's own)",
        kind=os.PathLike,
        metavar="FILE",
    )


CORRECTED = "-offset-corrected"
"""What a model's name gains when its predictions are corrected."""


@dataclass(frozen=True, kw_only=True)
class OutsideOptions(Options):
    """predictions"""

    commands = _EVALUATE

    predictions: Any = option(
        None,
        "table of IDs and a column for each model, or a run's group/predictions.tsv",
        kind=PathLike,
        metavar="FILE",
        common=_EVERY,
    )
    prediction_columns: tuple[str, ...] = option(
        (),
        "the models to score, by name or as 'cnn_*' (default: every column of predictions)",
        metavar="COL",
        common=_EVERY,
    )
    prediction_id_column: str | None = option(None, "the predictions' column of IDs", metavar="COL")
    prediction_sheet: str | None = option(
        None, "the sheet to read, if the predictions are in a workbook", metavar="NAME"
    )
    fold_column: str | None = option(
        None,
        "column of the fold in which each subject was predicted, in either table",
        metavar="COL",
        common=_EVERY,
    )
    external: bool = option(
        False,
        "the models never saw any of these subjects, which allows a sharper test (default: they may have "
        "been cross-validated on them)",
        kind=bool,
        common=_EVERY,
    )
    baseline: str | None = option(
        None,
        "the model that the others are compared with (default: the first)",
        metavar="NAME",
        common=_EVERY,
    )
    correct_offset: bool = option(
        False,
        "also score each model with the confounds' effect on its predictions taken off",
        kind=bool,
        common=_EVERY,
    )
    permutations: int = option(
        ComparisonOptions.permutations,
        "labellings in the test, counting the true one; 0 skips it",
        kind=int,
        low=0,
        high=100_000,
        metavar="N",
        common=_EVERY,
    )


@dataclass(frozen=True, kw_only=True)
class NewSiteOptions(Options):
    """a new site"""

    commands = _PREDICT

    unseen_level: str = option(
        "refuse",
        "for a level that training lacked: 'average' predicts it, with wider intervals; prior-corrected and "
        "images-only do that for a new site unasked",
        choices=("refuse", "average"),
        common=_EVERY,
    )


@dataclass(frozen=True, kw_only=True)
class AdaptOptions(Options):
    """adapting without a target"""

    commands = _ADAPT

    assume_alike: bool = option(
        False,
        "the local subjects are like those of the training sites, above all in the target, so any difference "
        "in their features is the scanner's",
        kind=bool,
        common=_EVERY,
    )


@dataclass(frozen=True, kw_only=True)
class SavedModelOptions(Options):
    """the saved model"""

    commands = _PREDICT | _ADAPT

    trust: tuple[str, ...] = option(
        (), "types in a saved estimator of your own that may be loaded, which runs their code", metavar="TYPE"
    )
