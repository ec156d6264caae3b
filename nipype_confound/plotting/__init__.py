"""The report's figures, one at a time.

Each ``plot_`` function takes a `Results` and optional axes, and returns the axes.
"""

from nipype_confound.plotting.brains import plot_brain
from nipype_confound.plotting.maps import (
    plot_connectome,
    plot_matrix,
    plot_pattern,
    plot_regions,
    plot_slices,
    plot_vertices,
)
from nipype_confound.plotting.power import (
    plot_auc_by_bias,
    plot_confounding_power,
    plot_cost_sweep,
    plot_power_by_distance,
    plot_sensitivity,
)
from nipype_confound.plotting.predictions import (
    plot_calibration,
    plot_confusion,
    plot_gap,
    plot_gap_association,
    plot_predictions,
    plot_roc,
)
from nipype_confound.plotting.sample import plot_balance, plot_target_by_confound, plot_weights
from nipype_confound.plotting.scores import (
    plot_confounding_penalty,
    plot_differences,
    plot_learning_curve,
    plot_nulls,
    plot_repeats,
    plot_scores,
    plot_scores_by_level,
    plot_signed_differences,
)
from nipype_confound.plotting.style import COLOURS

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
    "plot_gap_association",
    "plot_learning_curve",
    "plot_matrix",
    "plot_nulls",
    "plot_pattern",
    "plot_power_by_distance",
    "plot_predictions",
    "plot_regions",
    "plot_repeats",
    "plot_roc",
    "plot_scores",
    "plot_scores_by_level",
    "plot_sensitivity",
    "plot_signed_differences",
    "plot_slices",
    "plot_target_by_confound",
    "plot_vertices",
    "plot_weights",
]
