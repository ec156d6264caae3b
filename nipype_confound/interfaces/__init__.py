"""Nipype interfaces, one for each step. Each can be used alone in a workflow of your own."""

from nipype_confound import execution  # noqa: F401  (refuses Windows before Nipype fails there)
from nipype_confound.interfaces.design import (
    AdjustConfounds,
    BuildKernels,
    DensityWeights,
    DrawShuffles,
    MakeSplits,
)
from nipype_confound.interfaces.evaluation import (
    AuditConfounds,
    EvaluatePredictions,
    PartialCorrelations,
    StratifiedEvaluation,
)
from nipype_confound.interfaces.fitting import LearningCurve, RestrictedPermutation, WeightedGPR
from nipype_confound.interfaces.images import MaskImages, UnmaskFeatures
from nipype_confound.interfaces.inputs import JoinFeatures, LoadCohort, LoadMatrices, LoadTables
from nipype_confound.interfaces.power import BiasAwareNetwork, ConfoundingPower
from nipype_confound.interfaces.predict import AdaptModel, ApplyModel

__all__ = [
    "AdaptModel",
    "AdjustConfounds",
    "ApplyModel",
    "AuditConfounds",
    "BiasAwareNetwork",
    "BuildKernels",
    "ConfoundingPower",
    "DensityWeights",
    "DrawShuffles",
    "EvaluatePredictions",
    "JoinFeatures",
    "LearningCurve",
    "LoadCohort",
    "LoadMatrices",
    "LoadTables",
    "MakeSplits",
    "MaskImages",
    "PartialCorrelations",
    "RestrictedPermutation",
    "StratifiedEvaluation",
    "UnmaskFeatures",
    "WeightedGPR",
]
