"""scikit-learn estimators. Confounds reach them by metadata routing, or as columns of ``X``."""

from nipype_confound.estimators.adjustment import ConfoundAdjuster
from nipype_confound.estimators.bias_aware import BiasAwareClassifier
from nipype_confound.estimators.gp import WeightedGPRegressor
from nipype_confound.estimators.weighting import DensityWeighted, instance_weights

__all__ = [
    "BiasAwareClassifier",
    "ConfoundAdjuster",
    "DensityWeighted",
    "WeightedGPRegressor",
    "instance_weights",
]
