"""What each step of a run needs, from the sizes of the arrays that it holds. Sizes are in GiB."""

from dataclasses import dataclass

from nipype_confound.methods.model import MOST_LOADINGS
from nipype_confound.methods.models.candidates import made_for, most_rank
from nipype_confound.methods.sample.splits import Plan
from nipype_confound.methods.streaming import block_width, sum_bytes
from nipype_confound.options.settings import Settings
from nipype_confound.options.strategies import STRATEGIES, transforms_of

GIB = 2**30
PROCESS_GB = 0.25
"""Python with our libraries loaded."""
_WORKING_GB = 0.25


@dataclass(frozen=True, eq=False)
class Work:
    """The sizes of a run."""

    settings: Settings
    plan: Plan
    n_features: int
    n_blocks: int = 1
    value_bytes: int = 8
    reads_images: bool = False


@dataclass(frozen=True)
class Needs:
    n_subjects: int
    n_features: int
    n_sums: int
    """Kernels to build: one for each split and feature transform."""
    sum_gb: float
    kernel_gb: float
    """For a job that builds one kernel in each pass."""
    fit_gb: float
    weighted_fit_gb: float
    """For the true fit of a weighted model, which decomposes the kernel again."""
    table_gb: float
    disk_gb: float

    @property
    def peak_gb(self) -> float:
        return max(self.usual_gb, self.weighted_fit_gb)

    @property
    def usual_gb(self) -> float:
        """The most that any job but a weighted fit needs."""
        return max(self.kernel_gb, self.fit_gb, self.table_gb)


def needs_of(work: Work) -> Needs:
    comparison, kernel, plan = work.settings.comparison, work.settings.model.kernel, work.plan
    n_features, n_blocks = work.n_features, work.n_blocks
    has_estimator = work.settings.own_model.loaded is not None
    names, splits = comparison.strategies, plan.fitted(with_final=True)
    n_subjects, n_train = len(plan.final.roles), max(len(split.train) for split in splits)
    transforms, rank = transforms_of(names), most_rank(n_train, n_features, kernel)
    n_weighted = sum(STRATEGIES[name].weights is not None for name in names)
    n_sums, value = len(splits) * len(transforms), work.value_bytes / GIB

    one_sum = sum_bytes(n_subjects, n_train, rank) / GIB if transforms else 0
    block = value * n_subjects * min(n_features, block_width(n_subjects))
    blocks = block * (6 if "combat" in transforms else 3 if len(transforms) > 1 else 2)
    nulls = 12 * sum(len(split.test) for split in splits) * comparison.n_shuffles / GIB
    loadings = min(MOST_LOADINGS, n_features * rank) if kernel == "linear" else n_features * rank
    model = value * (loadings + 2 * len(splits) * n_features)
    true_fit = 3 * one_sum + 2 * model + blocks
    fit = (
        4 * 8 * n_subjects * n_features / GIB
        if has_estimator
        else max(true_fit, one_sum + _WORKING_GB + nulls)
    )
    mixing = (n_blocks + 1 if n_blocks > 1 else 0) + (0 if kernel == "linear" else 3)
    return Needs(
        n_subjects=n_subjects,
        n_features=n_features,
        n_sums=n_sums,
        sum_gb=one_sum * n_blocks,
        kernel_gb=PROCESS_GB + blocks + one_sum * ((5 if n_features >= n_train else 1) + mixing),
        fit_gb=PROCESS_GB + fit,
        weighted_fit_gb=PROCESS_GB
        + max(fit, true_fit + 4 * one_sum * (n_weighted > 0 and not has_estimator)),
        table_gb=PROCESS_GB + _WORKING_GB + nulls + 16 * n_subjects * len(splits) * len(names) / GIB,
        disk_gb=2 * value * n_subjects * n_features
        + one_sum * n_sums * len(made_for(n_blocks, kernel))
        + (nulls + 2 * model) * len(names),
    )
