"""A tiny simulated study with every node's file, on which to try an interface."""

import shutil
import tempfile
import weakref
from functools import cached_property
from pathlib import Path
from typing import Any

import nibabel as nib
import numpy as np
import pandas as pd

from nipype_confound import interfaces


class ExampleStudy:
    """Sixty simulated subjects at two sites, with a ``score`` and a ``diagnosis``, in a temporary folder.

    Each file is made when it is first asked for. Run your own interface in `folder`.
    """

    def __init__(self, target: str = "score") -> None:
        self.folder, self._target = Path(tempfile.mkdtemp(prefix="nipype_confound-example-")), target
        weakref.finalize(self, shutil.rmtree, self.folder, ignore_errors=True)
        rng, site = np.random.default_rng(0), np.arange(60) % 2
        score = 0.5 * site + rng.normal(size=60)
        values = 5 + np.c_[score, site] @ rng.normal(size=(2, 27)) + rng.normal(size=(60, 27))
        subjects = pd.Index([f"sub-{number:03d}" for number in range(60)], name="participant_id")
        people = {
            "score": score.round(2),
            "diagnosis": np.where(score < np.median(score), "patient", "control"),
            "site": np.where(site, "North", "South"),
        }
        self.participants, self.regions = self.folder / "participants.tsv", self.folder / "regions.tsv"
        pd.DataFrame(people, subjects).to_csv(self.participants, sep="\t")
        pd.DataFrame(values, subjects).add_prefix("region_").to_csv(self.regions, sep="\t")
        self.images = [self.folder / f"{subject}_GM.nii" for subject in subjects]
        for path, row in zip(self.images, values, strict=True):
            nib.save(nib.Nifti1Image(np.float32(row.reshape(3, 3, 3)), np.diag([2.0, 2, 2, 1])), path)

    @cached_property
    def features_file(self) -> str:
        return self._run(interfaces.MaskImages(images=self.images)).features_file

    @cached_property
    def cohort_file(self) -> str:
        people = {"participants": self.participants, "target": self._target, "confounds": ["site"]}
        return self._run(interfaces.LoadCohort(features_file=self.features_file, **people)).cohort_file

    @cached_property
    def splits_file(self) -> str:
        return self._run(interfaces.MakeSplits(cohort_file=self.cohort_file, folds=3)).splits_file

    @cached_property
    def fit(self) -> Any:
        """The outputs of `WeightedGPR`."""
        return self._run(interfaces.WeightedGPR(**self.files("features", "cohort", "splits")))

    def files(self, *kinds: str) -> dict[str, str]:
        """Some of the files as an interface's inputs: ``files("cohort")`` gives its ``cohort_file``."""
        return {f"{kind}_file": getattr(self, f"{kind}_file") for kind in kinds}

    def _run(self, interface: Any) -> Any:
        (folder := self.folder / type(interface).__name__).mkdir()
        return interface.run(cwd=folder).outputs
