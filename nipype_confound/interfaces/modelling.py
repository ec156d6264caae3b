"""What the fit to the true targets and the fits to their shuffles share, so that they cannot differ."""

import logging
import pickle
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from nipype.interfaces.base import File, InputMultiObject, isdefined, traits

from nipype_confound.errors import InputError
from nipype_confound.interfaces.base import Step, option_traits
from nipype_confound.interfaces.hashing import estimator_digest
from nipype_confound.interfaces.study import FeaturesInputSpec, build_kernels, load_study
from nipype_confound.methods.checks import check_strategy
from nipype_confound.methods.fitting import Fitted, SplitFitter
from nipype_confound.methods.models.candidates import most_rank
from nipype_confound.methods.models.components import Components, FeatureStack
from nipype_confound.methods.models.ready_made import as_estimator
from nipype_confound.methods.models.reweighted import is_stand_in
from nipype_confound.methods.sample.splits import Split
from nipype_confound.methods.streaming import accumulate
from nipype_confound.models.study import Study
from nipype_confound.options.analysis import ModelOptions, SeedOptions, WeightOptions
from nipype_confound.options.estimator import SHORT_NAMES, imported
from nipype_confound.options.strategies import BASELINE, STRATEGIES, STRATEGY_OPTIONS, Strategy, unheeded
from nipype_confound.store.digest import digest
from nipype_confound.store.kernels import read_kernel
from nipype_confound.store.lineage import Lineage, options_mark, spline_mark
from nipype_confound.store.weights import WeightsFile, read_weights

_LOG = logging.getLogger("nipype.interface")


class ModelInputSpec(FeaturesInputSpec, option_traits(ModelOptions, SeedOptions)):  # type: ignore[misc]
    strategy = traits.Enum(BASELINE, list(STRATEGIES), usedefault=True, desc="what to fit")
    weights_file = File(exists=True, desc="from DensityWeights; weighs the subjects under any strategy")
    kernel_files = InputMultiObject(File(exists=True), desc="from BuildKernels; built here if not given")
    estimator = traits.Str(
        xor=["estimator_file"],
        hash_files=False,
        desc=f"a scikit-learn estimator to replace the GP: {', '.join(SHORT_NAMES)}, or module:object",
    )
    estimator_file = File(exists=True, xor=["estimator"], desc="the same, as a pickle of your own")

    def own_estimator(self) -> Any:
        """None, an estimator, or a short name."""
        if isdefined(self.estimator_file):
            return _unpickled(self.estimator_file)
        return imported(self.estimator) if isdefined(self.estimator) else None

    def unseen(self) -> list[Any]:
        estimator = self.own_estimator()
        return [*super().unseen(), estimator is not None and estimator_digest(estimator)]


@dataclass(frozen=True, eq=False)
class StrategyFitter:
    """A strategy on a study, with its features and weights made ready for one split after another."""

    study: Study
    strategy: Strategy
    options: ModelOptions
    seed: int
    estimator: Any
    kernel_files: Sequence[str]
    weights: WeightsFile | None
    gap: bool = False

    @property
    def uses_kernels(self) -> bool:
        return self.estimator is None and self.strategy.uses_features

    @property
    def name(self) -> str:
        """The strategy's name, allowing for weights and an adjustment that were wired in by hand."""
        earlier, splits = self.study.earlier, self.study.plan.splits
        if earlier is None:
            return self.strategy.as_wired()
        saw_tests = any(earlier.fitted[split.test].any() for split in splits)
        return self.strategy.as_wired("pooled" if saw_tests else "training")

    @property
    def kernel(self) -> str:
        return self.strategy.kernel(self.options.kernel)

    @property
    def permutes_quickly(self) -> bool:
        """Whether a cheaper fit stands in for the weighted GP in the permutation test."""
        n_train = max(len(split.train) for split in self.study.plan.splits)
        rank = most_rank(n_train, self.study.features.shape[1], self.kernel)
        return self.uses_kernels and is_stand_in(self.strategy, n_train, rank)

    def with_kernels(self, splits: Sequence[Split], folder: Path) -> "StrategyFitter":
        """Build the splits' kernels in `folder`, unless they were given."""
        if self.kernel_files or not (self.uses_kernels and self.strategy.transform):
            return self
        work = [(self.strategy.transform, split) for split in splits]
        return replace(
            self, kernel_files=[build_kernels(self.study, folder / "kernels.nc", work, self.kernel)]
        )

    def on(self, split: Split) -> SplitFitter:
        """One split, with only its own features in memory."""
        earlier = self.study.earlier if self.strategy.uses_features else None
        return SplitFitter(
            self.study.cohort,
            split,
            self.strategy,
            self._features(split),
            self.options,
            self.seed,
            self.estimator,
            earlier=earlier.removal(split.train) if earlier else None,
            weighting=replace(self.options, **((self.weights and self.weights.recipe) or {})),
        )

    def fit(self, split: Split, fitter: SplitFitter, *, for_saving: bool = False) -> Fitted:
        """Fit the true targets. The whole cohort is not in a weights file, and is weighed by its recipe."""
        given = self.weights
        is_in_file = given is not None and (given.is_changed or split in self.study.plan.splits)
        weights = given.of_split(split, self.study.cohort.subjects) if given and is_in_file else None
        return fitter.fit(weights, gap=self.gap, for_saving=for_saving)

    def _features(self, split: Split) -> Any:
        transform = self.strategy.transform
        if transform is None:
            empty = Components.empty(len(split.train), len(split.test))
            return empty if self.estimator is None else (empty.basis, empty.test_scores)
        if self.estimator is None:
            return read_kernel(self.kernel_files, transform, split, self.kernel)
        stack = FeatureStack(len(split.train))
        for part in self.study.parts:
            accumulate([self.study.transform(transform, split, part)], part.blocks, [stack], part.is_bounded)
        return stack.features()


class ModelStep(Step):
    """A step that fits a strategy to splits."""

    @property
    def _strategy(self) -> Strategy:
        strategy = STRATEGIES[self.inputs.strategy]
        return strategy.with_density_weights() if self._given("weights_file") else strategy

    @property
    def _seed(self) -> int:
        return self._options(SeedOptions).seed

    def _own_marks(self) -> Lineage:
        strategy, options = self._strategy, self._options(ModelOptions)
        values, path = options.values(), self._given("estimator_file")
        estimator = digest(Path(path).read_bytes()) if path else self._given("estimator")
        unweighted = replace(strategy, weights=None) if strategy.weights == "density" else strategy
        used = {
            name: value
            for name, value in values.items()
            if name not in STRATEGY_OPTIONS or unweighted.heeds(name)
        }
        if unweighted.refits_features or estimator:  # nothing else is random
            used["seed"] = self._seed
        marks = {
            "strategy": strategy.as_wired(),
            "model options": options_mark(used),
            "estimator": f"yours#{estimator}" if estimator else "built in",
            **spline_mark([strategy], options.spline_df),
        }
        if not self._given("weights_file"):
            marks["weights"] = options_mark(options.weights_recipe() if strategy.weights == "density" else {})
        return marks

    def _fitter(self) -> StrategyFitter:
        options, strategy = self._options(ModelOptions), self._strategy
        weights = read_weights(path) if (path := self._given("weights_file")) else None
        study = load_study(self.inputs, options.spline_df)
        estimator = as_estimator(self.inputs.own_estimator(), study.cohort.target.is_categorical)
        check_strategy(study.cohort, study.plan, strategy, options, estimator)
        if estimator is not None and not strategy.uses_features:
            from nipype_confound.methods.models.trial import fits_the_confounds

            if not fits_the_confounds(estimator, study.cohort.take(study.plan.splits[0].train)):
                estimator = None
        changed = options.changed()
        for name in changed.keys() & WeightOptions.declarations():
            if weights and weights.recipe and weights.recipe.get(name) != changed[name]:
                raise InputError(
                    f"{weights.path} was not made with {name}={changed[name]}. Set that on DensityWeights."
                )
        if strategy.adjusts_features and study.cohort.controls is not None:
            changed["adjust_on"] = True
        if strategy.adjusts_features and study.cohort.preserved:
            changed["preserve"] = True
        for sentence in unheeded(changed, [strategy]):
            _LOG.warning(sentence)
        return StrategyFitter(
            study, strategy, options, self._seed, estimator, self._given("kernel_files", []), weights
        )


def _unpickled(path: str) -> Any:
    try:
        return pickle.loads(Path(path).read_bytes())
    except (pickle.UnpicklingError, AttributeError, ImportError, EOFError) as error:
        raise InputError(f"{path} is not a pickled estimator that this Python can load: {error}") from None
