"""What the fit to the true targets and the fits to their shuffles share, so that they cannot differ."""

import logging
import pickle
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from nipype.interfaces.base import File, InputMultiObject, isdefined, traits

from nipype_confound.errors import InputError
from nipype_confound.interfaces.base import Step, option_traits
from nipype_confound.interfaces.hashing import estimator_digest
from nipype_confound.interfaces.study import FeaturesInputSpec, build_kernels, load_study
from nipype_confound.methods.sample.splits import Split
from nipype_confound.models.cross_predict import StrategyFitter
from nipype_confound.models.strategies import STRATEGIES, Strategy, strategy_options, unheeded
from nipype_confound.options.analysis import BASELINE, ModelOptions, SeedOptions, WeightOptions
from nipype_confound.options.estimator import SHORT_NAMES, imported
from nipype_confound.store.digest import digest
from nipype_confound.store.kernels import read_kernel
from nipype_confound.store.lineage import Lineage, options_mark, spline_mark
from nipype_confound.store.weights import read_weights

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
        unweighted = replace(strategy, weighter=None) if strategy.has_density_weights else strategy
        used = {
            name: value
            for name, value in values.items()
            if name not in strategy_options() or unweighted.uses_option(name)
        }
        if unweighted.is_slow or estimator:  # nothing else is random
            used["seed"] = self._seed
        marks = {
            "strategy": strategy.name,
            "model options": options_mark(used),
            "estimator": f"yours#{estimator}" if estimator else "built in",
            **spline_mark([strategy], options.spline_df),
        }
        if not self._given("weights_file"):
            marks["weights"] = options_mark(options.weights_recipe() if strategy.has_density_weights else {})
        return marks

    def _fitter(self) -> StrategyFitter:
        options, strategy = self._options(ModelOptions), self._strategy
        weights = read_weights(path) if (path := self._given("weights_file")) else None
        study = load_study(self.inputs, options.spline_df)
        changed = options.changed()
        for name in changed.keys() & WeightOptions.declarations():
            if weights and weights.recipe and weights.recipe.get(name) != changed[name]:
                raise InputError(
                    f"{weights.source} was not made with {name}={changed[name]}. Set that on DensityWeights."
                )
        if strategy.adjusts_features and study.cohort.controls is not None:
            changed["adjust_on"] = True
        if strategy.adjusts_features and study.cohort.preserved:
            changed["preserve"] = True
        for sentence in unheeded(changed, [strategy]):
            _LOG.warning(sentence)
        strategy = strategy.with_estimator(self.inputs.own_estimator())
        return StrategyFitter.of(study, strategy, options, self._seed, weights=weights)

    def _with_kernels(self, fitter: StrategyFitter, splits: Sequence[Split], folder: Path) -> StrategyFitter:
        """Read the splits' kernels from `kernel_files`, or else build them in `folder`."""
        paths, transform = self._given("kernel_files"), fitter.strategy.transform
        if not paths and transform and fitter.strategy.uses_kernels:
            work = [(transform, split) for split in splits]
            paths = [build_kernels(fitter.study, folder / "kernels.nc", work, fitter.kernel)]
        return replace(fitter, kernels=partial(read_kernel, paths))


def _unpickled(path: str) -> Any:
    try:
        return pickle.loads(Path(path).read_bytes())
    except (pickle.UnpicklingError, AttributeError, ImportError, EOFError) as error:
        raise InputError(f"{path} is not a pickled estimator that this Python can load: {error}") from None
