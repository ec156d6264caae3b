"""Simulated two-class cohorts, in which the class and each confound shift a feature of their own."""

import numpy as np

from nipype_confound.data.cohort import Cohort, Variable
from nipype_confound.data.spaces import TableSpace
from nipype_confound.data.targets import as_target
from nipype_confound.store.cohort import write_cohort
from nipype_confound.store.features import write_features


def cohort_of(classes, *confounds, groups=None):
    ids = np.array([f"sub-{row:04}" for row in range(len(classes))], dtype=object)
    return Cohort(
        ids, ids, as_target(Variable("diagnosis", classes, ("control", "patient"))), confounds, groups
    )


def site(levels, names=("A", "B")):
    return Variable("site", np.asarray(levels), tuple(names))


def shifted(*shifts, n_features=10, seed=0):
    features = np.random.default_rng(seed).normal(size=(len(shifts[0]), n_features))
    features[:, : len(shifts)] += np.column_stack(shifts)
    return features


def four_cells(*counts):
    """Classes and levels, for these counts of (0, 0), (0, 1), (1, 0) and (1, 1)."""
    return np.divmod(np.repeat(np.arange(4), counts), 2)


def as_files(folder, features, cohort):
    """The features are stored in reverse, so that they have to be aligned by label."""
    space = TableSpace(np.array([f"region{i}" for i in range(features.shape[1])], dtype=object))
    return {
        "features_file": write_features(folder / "features.nc", cohort.scans[::-1], space, features[::-1]),
        "cohort_file": write_cohort(folder / "cohort.nc", cohort),
    }
