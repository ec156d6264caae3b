"""A report may be shared, so it names no subject who is neither left out nor flagged. Simulated data."""

import re

import nibabel as nib
import numpy as np
import pandas as pd
import pytest

from nipype_confound import adapt, predict, run_analysis, run_audit, run_evaluation

RNG = np.random.default_rng(0)
NUMBERS = 73100 + np.arange(50)
PEOPLE = pd.DataFrame(
    {"y": RNG.normal(size=50), "site": np.resize(["A", "B"], 50)},
    pd.Index(NUMBERS, name="participant_id"),
)
PEOPLE.loc[73103, "y"] = np.nan


def named_in(report):
    page = re.sub(r"base64,[\w+/=]+|<svg.*?</svg>", "", report.read_text(), flags=re.DOTALL)
    return set(map(int, re.findall(r"(?<![\d.])0*(731[0-4]\d)(?!\d)", page)))


@pytest.fixture(scope="module")
def images(tmp_path_factory):
    """Their names spell the IDs otherwise than the table does, and the first serves as a mask too."""
    folder = tmp_path_factory.mktemp("images")
    for number in NUMBERS:
        volume = RNG.normal(5, 0.5, (3, 3, 3)).astype(np.float32)
        nib.save(nib.Nifti1Image(volume, np.eye(4)), folder / f"sub-00{number}_gm.nii")
    return sorted(folder.iterdir())


def test_no_report_names_an_ordinary_subject(images, tmp_path):
    study = {"participants": PEOPLE[:40], "target": "y", "confounds": ["site"], "nprocs": 1}
    quick = {"strategies": ["images-only"], "folds": 2, "permutations": 0}
    run_analysis(**study, **quick, images=images[:40], mask=images[0], out_dir=tmp_path / "run")
    run_audit(**study, images=images[:40], out_dir=tmp_path / "audit")
    guesses = pd.DataFrame({"cnn": RNG.normal(size=40)}, [f"sub-00{number}" for number in NUMBERS[:40]])
    run_evaluation(**study, predictions=guesses, out_dir=tmp_path / "evaluate")
    model, new = tmp_path / "run/models/images-only.nc", {"images": images[20:], "target": "y"}
    predict(model, **new, participants=PEOPLE[20:], out_dir=tmp_path / "predict")
    adapt(model, tmp_path / "local.nc", **new, participants=PEOPLE[20:].assign(site="C"))
    found = {path.parent.name: named_in(path) for path in tmp_path.glob("*/report.html")}
    assert found == {"run": {73103}, "audit": {73103}, "evaluate": {73103}, "predict": set()}
    assert not named_in(tmp_path / "local_report.html")
