"""Options that say what is fitted, how it is tested, and where the work is done."""

from dataclasses import dataclass
from os import PathLike
from typing import Any

from nipype_confound.errors import InputError
from nipype_confound.options.base import Options, option

BASELINE = "images-only"
PAPER_STRATEGIES = ("images-only", "adjusted", "images-confounds", "weighted")
DEFAULT_STRATEGIES = (*PAPER_STRATEGIES, "offset-corrected", "confounds-only")
DESIGN_NAMES = ("cross-validation", "holdout", "bias-experiment", "leave-one-site-out")


@dataclass(frozen=True, kw_only=True)
class SeedOptions(Options):
    """randomness"""

    seed: int = option(0, "seed of every random draw", kind=int, low=0, metavar="N")


@dataclass(frozen=True, kw_only=True)
class DesignOptions(Options):
    """design"""

    design: str | None = option(
        None,
        "how subjects are split (default: cross-validation, or holdout with --split-column)",
        choices=DESIGN_NAMES,
    )
    folds: int = option(10, "folds of cross-validation", kind=int, low=2, metavar="N")
    train_size: int | None = option(
        None, "number of training subjects, in holdout and bias-experiment", kind=int, low=4, metavar="N"
    )
    samples: int = option(
        4,
        "for bias-experiment: how many biased training samples, and as many unbiased, to draw from each half",
        kind=int,
        low=1,
        high=500,
        metavar="N",
    )
    bias: float = option(
        0.5,
        "for bias-experiment: the correlation of target and confounds to aim for in the biased samples",
        kind=float,
        low=-1,
        high=1,
        metavar="R",
    )
    decorrelate_test: bool = option(
        False, "leave out test subjects until target and confounds are unrelated among the rest", kind=bool
    )


@dataclass(frozen=True, kw_only=True)
class ComparisonOptions(Options):
    """comparison"""

    strategies: tuple[str, ...] = option(
        DEFAULT_STRATEGIES,
        "those to compare, such as the defaults, adjusted-train, adjusted-weighted, combat, matched, "
        "bias-aware and prior-corrected",
        metavar="NAME",
    )
    permutations: int = option(
        500,
        "size of the permutation test, counting the true targets as one; the smallest p is 1/N; 0 skips it",
        kind=int,
        low=0,
        high=100_000,
        metavar="N",
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "strategies", tuple(dict.fromkeys(self.strategies)))
        if not self.strategies:
            raise InputError("--strategies needs at least one name.")

    @property
    def n_shuffles(self) -> int:
        return max(self.permutations - 1, 0)


@dataclass(frozen=True, kw_only=True)
class AdjustmentOptions(Options):
    """adjustment"""

    spline_df: int = option(
        1,
        "how much a continuous confound's effect may curve: 1 is a straight line, and 3 suits age",
        kind=int,
        low=1,
        high=10,
        metavar="N",
    )


@dataclass(frozen=True, kw_only=True)
class WeightOptions(Options):
    """weights"""

    density: str = option(
        "gaussian",
        "the target's shape, for the weights: gaussian is a bell; flexible suits skewed or bounded scores",
        choices=("gaussian", "flexible"),
    )
    truncate_weights: float | None = option(
        None, "cap the weights at this quantile, such as 0.95", kind=float, low=0.5, high=1, metavar="Q"
    )


@dataclass(frozen=True, kw_only=True)
class KernelOptions(Options):
    """kernel"""

    kernel: str = option(
        "linear",
        "the model's shape: linear, rbf (curved), or auto to choose within each training set",
        choices=("linear", "rbf", "auto"),
    )


@dataclass(frozen=True, kw_only=True)
class ModelOptions(AdjustmentOptions, WeightOptions, KernelOptions):
    """models"""

    score_range: tuple[float, ...] = option(
        (), "clip predictions to LOW HIGH, such as 0 30 for the MMSE", kind=float, metavar="LIMIT"
    )
    round_scores: bool = option(False, "round predictions to whole numbers", kind=bool)
    caliper: float = option(
        0.2,
        "for matched: largest gap in a continuous confound, in standard deviations",
        kind=float,
        low=0,
        metavar="SD",
    )
    cost_factor: float | None = option(
        None,
        "for bias-aware: how many times more an error counts in an under-represented group (default: 10)",
        kind=float,
        low=1,
        metavar="K",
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

    def changed(self) -> dict[str, Any]:
        """The options that are not at their defaults."""
        defaults = ModelOptions().values()
        return {name: value for name, value in self.values().items() if value != defaults.get(name)}


@dataclass(frozen=True, kw_only=True)
class EvaluationOptions(Options):
    """evaluation"""

    bins: int = option(
        2,
        "into how many equal groups to cut a continuous confound, for the scores by level",
        kind=int,
        low=2,
        high=20,
        metavar="N",
    )
    threshold: str | float = option(
        "0.5",
        "probability from which a subject is called positive, or 'prevalence' for that of the training set",
        metavar="P",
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

    def cut(self, prevalence: float) -> float:
        """The threshold for a model whose training set had this share of positives."""
        return prevalence if self.threshold == "prevalence" else float(self.threshold)


@dataclass(frozen=True, kw_only=True)
class GapOptions(Options):
    """brain-age gap"""

    gap: bool = option(
        False,
        "add gap (predicted less true) and corrected_gap (without the age bias) to predictions",
        kind=bool,
    )


@dataclass(frozen=True, kw_only=True)
class ReportOptions(Options):
    """report"""

    title: str | None = option(None, "heading of the report", metavar="TEXT")


@dataclass(frozen=True, kw_only=True)
class ResourceOptions(Options):
    """resources"""

    nprocs: int | None = option(
        None,
        "processes, or jobs for each step on a cluster (default: the cores here)",
        kind=int,
        low=1,
        metavar="N",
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
        None, "further arguments for every Slurm job, as in --sbatch-args='--time=60'", metavar="TEXT"
    )
    work_dir: str | None = option(
        None,
        "folder for the cache that lets a run resume (default: OUT.nipype-work, removed after success)",
        kind=PathLike,
        metavar="DIR",
    )
    quiet: bool = option(False, "show no progress", kind=bool)
    max_jobs: int = option(200, "the most jobs in a cluster's queue at once", kind=int, low=1, metavar="N")
