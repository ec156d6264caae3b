"""The example scripts, on simulated cohorts. SPM's call is replaced, as in test_upstream."""

import runpy
import sys
from pathlib import Path

import numpy as np
import pytest
from nipype.interfaces import spm
from support.files import people, save, save_image, save_stats, volume, volumes

from nipype_confound import load_results

N = 24


@pytest.fixture
def predicted_by(tmp_path, monkeypatch):
    """Run an example that writes to tmp_path/out, and give the subjects that it predicted."""
    save(people(N), tmp_path / "participants.tsv", sep="\t")
    monkeypatch.chdir(tmp_path)

    def run_example(name, *arguments):
        monkeypatch.setattr(sys, "argv", [name, *arguments])
        runpy.run_path(str(Path(__file__).parents[2] / "examples" / name), run_name="__main__")
        return set(load_results("out").predictions["participant_id"])

    return run_example


@pytest.mark.slow
def test_spm(predicted_by, tmp_path, monkeypatch):
    def segment(self, runtime):
        for number, path in enumerate(map(Path, self.inputs.channel_files)):
            path.with_name(f"{path.stem}_seg8.mat").touch()
            save_image(path.with_name(f"mwc1{path.name}"), volume(number))
        return runtime

    save_image(tmp_path / "tpm" / "TPM.nii", volume(0))
    installed = {"name": "SPM12", "release": "7771"}
    monkeypatch.setattr(spm.Info, "getinfo", lambda *_, **__: installed)
    monkeypatch.setattr(spm.Info, "path", lambda: str(tmp_path))
    monkeypatch.setattr(spm.NewSegment, "_run_interface", segment)
    scans = volumes(tmp_path / "raw", N, "sub-{}_T1w.nii")
    assert predicted_by("spm_segmentation.py", "participants.tsv", "out", *scans) == set(
        people(N)["participant_id"]
    )


@pytest.mark.slow
def test_freesurfer(predicted_by, tmp_path):
    for number in range(1, N + 1):
        save_stats(tmp_path / "subjects" / f"sub-{number}", number)
    assert len(predicted_by("freesurfer_regions.py", "subjects", "participants.tsv", "out")) == N


@pytest.mark.slow
def test_bids(predicted_by, tmp_path):
    name = "sub-{0}/anat/sub-{0}_space-MNI152NLin2009cAsym_label-GM_probseg.nii.gz"
    volumes(tmp_path / "derivatives" / "smriprep", N, name)
    assert len(predicted_by("bids_derivative.py", "derivatives/smriprep", "out")) == N
    assert len(list(tmp_path.glob("out/sub-*/*.shard"))) == N


@pytest.mark.system
def test_a_mediator_hides_signal_and_a_collider_invents_it():
    """What docs/choosing.md says of them."""
    example = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "wrong_confounds.py"))

    def analysed(name):
        results = example["analysed"](*example[name](np.random.default_rng(0)))
        verdicts = results.findings.groupby("question").verdict.agg(set)
        assert verdicts["confound"] == {"yes"}
        mean = results.baselines.query("baseline == 'mean' and metric == 'mse'").value.item()
        return results.metrics.set_index(["strategy", "metric"]).value / mean, verdicts["signal"]

    errors, signal = analysed("with_a_mediator")
    assert errors["images-only", "mse"] < 0.7 and errors["adjusted-train", "mse"] > 0.95
    assert errors["images-only", "population_mse"] > 1.2 and signal == {"unclear"}
    errors, signal = analysed("with_a_collider")
    assert errors["images-only", "mse"] > 0.99 and errors["adjusted-train", "mse"] < 0.95
    assert signal == {"yes"}
