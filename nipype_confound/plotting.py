"""The report's figures, one at a time. Each takes a `Results` and optional axes, and returns the axes.

Where a function takes a `condition`, the default is the first one: ``biased``, in a bias experiment.
Where it takes a `confound`, the default is the one most associated with the target.
"""

from nipype_confound.report.figures.brains import plot_brain
from nipype_confound.report.figures.calibration import plot_calibration
from nipype_confound.report.figures.gap import plot_gap
from nipype_confound.report.figures.levels import plot_scores_by_level
from nipype_confound.report.figures.maps import (
    plot_connectome,
    plot_matrix,
    plot_regions,
    plot_slices,
    plot_vertices,
)
from nipype_confound.report.figures.patterns import plot_pattern
from nipype_confound.report.figures.power import (
    plot_auc_by_bias,
    plot_confounding_power,
    plot_cost_sweep,
    plot_power_by_distance,
)
from nipype_confound.report.figures.predictions import plot_confusion, plot_predictions, plot_roc
from nipype_confound.report.figures.sample import plot_balance, plot_target_by_confound, plot_weights
from nipype_confound.report.figures.scores import (
    plot_confounding_penalty,
    plot_differences,
    plot_nulls,
    plot_scores,
    plot_signed_differences,
)
from nipype_confound.report.figures.style import COLOURS

__all__ = [
    "COLOURS",
    "plot_auc_by_bias",
    "plot_balance",
    "plot_brain",
    "plot_calibration",
    "plot_confounding_penalty",
    "plot_confounding_power",
    "plot_confusion",
    "plot_connectome",
    "plot_cost_sweep",
    "plot_differences",
    "plot_gap",
    "plot_matrix",
    "plot_nulls",
    "plot_pattern",
    "plot_power_by_distance",
    "plot_predictions",
    "plot_regions",
    "plot_roc",
    "plot_scores",
    "plot_scores_by_level",
    "plot_signed_differences",
    "plot_slices",
    "plot_target_by_confound",
    "plot_vertices",
    "plot_weights",
]
