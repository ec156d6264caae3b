"""A simulated study taken through the interfaces one at a time, each file made when it is asked for."""

import copy
import tempfile
from functools import cached_property

import numpy as np
from support.toy import frames, simulate

from nipype_confound import interfaces as ni


def run_in(folder, interface):
    return interface.run(cwd=tempfile.mkdtemp(dir=folder)).outputs


def write_study(folder, seed=0, **simulation):
    people, regions = frames(*simulate(seed, **{"n": 48, **simulation}))
    people["other"] = np.random.default_rng(seed).normal(size=len(people))
    people.to_csv(folder / "people.tsv", sep="\t")
    regions.to_csv(folder / "regions.tsv", sep="\t")
    return folder / "people.tsv", folder / "regions.tsv"


class Nodes:
    """`tables`, `cohort`, `split`, `weights` and `model` are further inputs of those steps."""

    def __init__(self, folder, seed=0, classes=False, p=12, **inputs):
        self.folder, self._inputs = folder, inputs
        self.people, self.regions = write_study(folder, seed, classes=classes, p=p)

    def files(self, *names):
        return {name: getattr(self, name) for name in names}

    def _run(self, interface, step, *names, **inputs):
        return run_in(self.folder, interface(**self.files(*names), **inputs | self._inputs.get(step, {})))

    @cached_property
    def adjusted(self):
        """The same study from AdjustConfounds on."""
        later = copy.copy(self)
        later.__dict__ = self.files("folder", "_inputs", "people", "regions", "cohort_file", "splits_file")
        later.features_file = self._run(
            ni.AdjustConfounds, "adjust", "features_file", "cohort_file"
        ).features_file
        later.adjusted = later
        return later

    @cached_property
    def features_file(self):
        return self._run(ni.LoadTables, "tables", features=self.regions).features_file

    @cached_property
    def cohort_file(self):
        people = {"participants": self.people, "target": "y", "confounds": ["site", "age"]}
        return self._run(ni.LoadCohort, "cohort", "features_file", **people).cohort_file

    @cached_property
    def splits_file(self):
        folds = {} if "design" in self._inputs.get("split", {}) else {"folds": 3}
        return self._run(ni.MakeSplits, "split", "cohort_file", **folds).splits_file

    @cached_property
    def weights_file(self):
        return self._run(ni.DensityWeights, "weights", *_SPLITS).weights_file

    @cached_property
    def shuffles_file(self):
        return self._run(ni.DrawShuffles, "shuffles", *_SPLITS, permutations=5).shuffles_file

    @cached_property
    def kernel_files(self):
        return self._run(ni.BuildKernels, "kernels", *_STUDY, strategies=["weighted"]).kernel_file

    @cached_property
    def fit(self):
        return self._run(ni.WeightedGPR, "model", *_STUDY, "weights_file")

    @property
    def fit_file(self):
        return self.fit.fit_file

    fit_files = fit_file
    features_files = property(lambda self: self.features_file)

    @cached_property
    def null_files(self):
        return self._run(ni.RestrictedPermutation, "model", *_STUDY, "weights_file", permutations=5).null_file

    @cached_property
    def evaluation_files(self):
        return self._run(
            ni.StratifiedEvaluation, "evaluate", *_SPLITS, "fit_file", "null_files"
        ).evaluation_file

    @cached_property
    def audit_file(self):
        return self._run(ni.AuditConfounds, "audit", "cohort_file", "features_file").audit_file

    @cached_property
    def partial_file(self):
        return self._run(
            ni.PartialCorrelations, "partial", *_STUDY, "shuffles_file", permutations=5
        ).partial_file

    @cached_property
    def curve_file(self):
        return self._run(ni.LearningCurve, "curve", *_STUDY, "weights_file", "fit_file").curve_file

    @cached_property
    def power_file(self):
        small = {"skip_small": True, "min_cell_size": 6, "draws": 10}
        return self._run(ni.ConfoundingPower, "power", "cohort_file", "features_file", **small).power_file


_SPLITS = ("cohort_file", "splits_file")
_STUDY = ("features_file", *_SPLITS)
