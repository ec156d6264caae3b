"""The inputs that the modelling interfaces share, and how they become something to fit."""

import pickle
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from nipype.interfaces.base import File, InputMultiObject, traits

from nipype_confound.errors import listing
from nipype_confound.interfaces.base import InputSpec, Step, option_traits
from nipype_confound.methods.checks import check_strategy
from nipype_confound.methods.fitting import SplitFitter
from nipype_confound.methods.models.components import Components, FeatureStack
from nipype_confound.methods.remedies.adjustment import TRANSFORMS, Transform
from nipype_confound.methods.sample.cohort import Array, Cohort
from nipype_confound.methods.sample.splits import Plan, Split
from nipype_confound.methods.streaming import Outlier, accumulate, block_width, empty_sum, passes
from nipype_confound.options.analysis import ModelOptions, SeedOptions
from nipype_confound.options.strategies import BASELINE, STRATEGIES, Strategy
from nipype_confound.store.cohort import read_cohort
from nipype_confound.store.features import FeatureFile
from nipype_confound.store.kernels import read_components, write_kernels
from nipype_confound.store.plan import read_plan


class SplitsInputSpec(InputSpec):
    cohort_file = File(exists=True, mandatory=True, desc="the subjects, from LoadCohort")
    splits_file = File(exists=True, mandatory=True, desc="the splits, from MakeSplits")


class FeaturesInputSpec(SplitsInputSpec):
    features_file = File(exists=True, mandatory=True, desc="the features, from MaskImages or LoadTables")


class PartInputSpec(InputSpec):
    part = traits.Int(0, usedefault=True, desc="which share of the work to do, from 0")
    n_parts = traits.Range(low=1, value=1, usedefault=True, desc="how many nodes share the work")


class ModelInputSpec(FeaturesInputSpec, option_traits(ModelOptions, SeedOptions)):  # type: ignore[misc]
    strategy = traits.Enum(BASELINE, *list(STRATEGIES)[1:], usedefault=True, desc="what to fit")
    kernel_files = InputMultiObject(File(exists=True), desc="from BuildKernels; built here if not given")
    estimator_file = File(exists=True, desc="a pickled scikit-learn estimator of your own, to replace the GP")


def share(work: Sequence[Any], part: int, n_parts: int) -> Sequence[Any]:
    """One of `n_parts` runs of nearly equal length."""
    return work[part * len(work) // n_parts : (part + 1) * len(work) // n_parts]


@dataclass(frozen=True, eq=False)
class Study:
    """A cohort, its splits and its features on disk."""

    cohort: Cohort
    plan: Plan
    features: FeatureFile
    spline_df: int

    @classmethod
    def load(cls, inputs: Any, spline_df: int) -> "Study":
        cohort = read_cohort(inputs.cohort_file)
        features = FeatureFile(inputs.features_file, cohort.scans)
        return cls(cohort, read_plan(inputs.splits_file, cohort), features, spline_df)

    @property
    def is_bounded(self) -> bool:
        return self.features.space.bounds_test_values

    def blocks(self) -> Iterator[Array]:
        return self.features.blocks(block_width(len(self.cohort)))

    def transform(self, name: str, split: Split) -> Transform:
        return TRANSFORMS[name](self.cohort, split, self.spline_df, self.blocks)

    def build_kernels(self, path: Path, work: Sequence[tuple[str, Split]], memory_gb: float = 1) -> str:
        """Decompose each transform and split, in as few passes over the features as memory allows."""
        notes: list[str] = []
        write_kernels(path, self._kernels(work, memory_gb, notes), notes)
        return str(path)

    def _kernels(
        self, work: Sequence[tuple[str, Split]], memory_gb: float, notes: list[str]
    ) -> Iterator[tuple[str, Split, Components]]:
        n_features = self.features.shape[1]
        for batch in passes([split for _, split in work], n_features, memory_gb):
            sums = [empty_sum(len(split.train), len(split.test), n_features) for _, split in work[batch]]
            outliers = accumulate(
                [self.transform(*item) for item in work[batch]], self.blocks, sums, self.is_bounded
            )
            notes += map(self._describe, outliers)
            for name, split in work[batch]:
                yield name, split, sums.pop(0).components()

    def _describe(self, outlier: Outlier) -> str:
        return f"{self.features.space.labels[outlier.feature]} in {self.cohort.subjects[outlier.subject]}"


def outlier_warning(notes: Sequence[str]) -> list[str]:
    """One warning from the notes of all the kernel files."""
    text = (
        "Some test values lie far outside the training range and may distort the errors: "
        f"{listing(sorted(set(notes)))}."
    )
    return [text] if notes else []


class ModelStep(Step):
    """A step that fits a strategy to splits."""

    @property
    def _strategy(self) -> Strategy:
        return STRATEGIES[self.inputs.strategy]

    @property
    def _seed(self) -> int:
        return self._options(SeedOptions).seed

    def _fitter(self) -> "StrategyFitter":
        options, estimator = self._options(ModelOptions), None
        if path := self._given("estimator_file"):
            estimator = pickle.loads(Path(path).read_bytes())
        study = Study.load(self.inputs, options.spline_df)
        check_strategy(study.cohort, study.plan, self._strategy, options, estimator)
        return StrategyFitter(
            study, self._strategy, options, self._seed, estimator, self._given("kernel_files", [])
        )


@dataclass(frozen=True, eq=False)
class StrategyFitter:
    study: Study
    strategy: Strategy
    options: ModelOptions
    seed: int
    estimator: Any
    kernel_files: Sequence[str]

    @cached_property
    def uses_kernels(self) -> bool:
        return self.estimator is None and self.strategy.transform is not None

    def problems(self, splits: Sequence[Split], folder: Path) -> Iterator[tuple[Split, SplitFitter]]:
        """Each split in turn, with only its own features in memory."""
        kernel_files, transform = self.kernel_files, self.strategy.transform
        if self.uses_kernels and not kernel_files:
            assert transform is not None
            kernel_files = [self.study.build_kernels(folder / "kernels.nc", [(transform, s) for s in splits])]
        for split in splits:
            yield (
                split,
                SplitFitter(
                    self.study.cohort,
                    split,
                    self.strategy,
                    self._features(split, kernel_files),
                    self.options,
                    self.seed,
                    self.estimator,
                ),
            )

    def _features(self, split: Split, kernel_files: Sequence[str]) -> Any:
        transform = self.strategy.transform
        if transform is None:
            empty = Components.empty(len(split.train), len(split.test))
            return empty if self.estimator is None else (empty.basis, empty.test_scores)
        if self.estimator is None:
            return read_components(kernel_files, transform, split)
        stack = FeatureStack(len(split.train))
        accumulate(
            [self.study.transform(transform, split)], self.study.blocks, [stack], self.study.is_bounded
        )
        return stack.features()
