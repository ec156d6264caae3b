"""Nipype interfaces, one for each step. Each can be used alone in a workflow of your own."""

from nipype_confound import execution  # noqa: F401  (refuses Windows before Nipype fails there)
from nipype_confound.interfaces.adjustment import AdjustConfounds
from nipype_confound.interfaces.bias_aware import BiasAwareNetwork
from nipype_confound.interfaces.design import BuildKernels, DrawShuffles, MakeSplits
from nipype_confound.interfaces.evaluation import AuditConfounds, StratifiedEvaluation
from nipype_confound.interfaces.gpr import WeightedGPR
from nipype_confound.interfaces.images import MaskImages, UnmaskFeatures
from nipype_confound.interfaces.inputs import LoadCohort, LoadTables
from nipype_confound.interfaces.outside import EvaluatePredictions
from nipype_confound.interfaces.partial import PartialCorrelations
from nipype_confound.interfaces.permutation import RestrictedPermutation
from nipype_confound.interfaces.power import ConfoundingPower
from nipype_confound.interfaces.predict import AdaptModel, ApplyModel
from nipype_confound.interfaces.sources import JoinFeatures, LoadMatrices
from nipype_confound.interfaces.weights import DensityWeights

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
