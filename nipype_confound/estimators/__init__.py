"""scikit-learn estimators. Confounds reach them by metadata routing, or as columns of ``X``."""

from nipype_confound.estimators.corrected import ConfoundCorrectedClassifier, ConfoundCorrectedRegressor
from nipype_confound.estimators.models import BiasAwareClassifier, WeightedGPRegressor
from nipype_confound.estimators.transformers import ConfoundAdjuster, DensityWeighted, instance_weights

__all__ = [
    "BiasAwareClassifier",
    "ConfoundAdjuster",
    "ConfoundCorrectedClassifier",
    "ConfoundCorrectedRegressor",
    "DensityWeighted",
    "WeightedGPRegressor",
    "instance_weights",
]
