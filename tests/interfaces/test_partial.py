"""The inference on patterns, from a whole run's files."""

import nibabel as nib
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from support.toy import frames, simulate

from nipype_confound import InputError, interfaces, load_results, run_analysis
from nipype_confound.interfaces.evaluation import PartialCorrelations
from nipype_confound.interfaces.example import ExampleStudy
from nipype_confound.report import html

QUICK = {"target": "y", "confounds": ["site"], "permutations": 40, "nprocs": 1, "quiet": True}


@pytest.fixture(autouse=True)
def _without_figures(monkeypatch):
    monkeypatch.setattr(
        html, "write_report", lambda results, folder, *_, **__: (folder / "report.html").touch()
    )


@pytest.fixture
def cohort():
    """Feature 0 carries the target, and features 1 to 3 only the site, which is closely tied to it."""
    cohort, _ = simulate(n=120, age=False)
    features = 10 + np.random.default_rng(1).normal(size=(120, 8))
    features[:, 0] += 0.3 * cohort.target.values
    features[:, 1:4] += 4 * cohort.confounds[0].values[:, None]
    people, table = frames(cohort, features)
    return people.assign(y=people["y"] + 5 * (people["site"] == "B")), table


def by_pandas(people, features):
    x, y = (each - each.groupby(people["site"]).transform("mean") for each in (features, people["y"]))
    return x.corrwith(y).to_numpy()


@pytest.mark.parametrize(
    "design",
    [{"folds": 5}, {"design": "holdout"}, {"design": "bias-experiment", "samples": 2, "train_size": 16}],
)
def test_a_table_tells_the_target_from_the_site(cohort, tmp_path, design):
    people, features = cohort
    results = run_analysis(
        participants=people,
        features=features,
        out_dir=tmp_path,
        strategies=["images-only"],
        **design,
        **QUICK,
    )
    condition = results.metrics["condition"][0]
    table = pd.read_csv(tmp_path / f"group/images-only_{condition}_pattern.tsv", sep="\t")
    assert list(table) == ["name", "value", "low", "high", "partial", "p_fwe"]
    np.testing.assert_allclose(table["partial"], by_pandas(people, features))
    assert list(table["p_fwe"] <= 0.05) == [True] + [False] * 7
    assert (table["low"] < table["value"]).all() and (table["value"] < table["high"]).all()
    assert (table["value"][1:4] > 0.3).all()

    peaks = load_results(tmp_path).peaks.query("condition == @condition")
    expected = table.sort_values("value", key=abs, ascending=False)
    pd.testing.assert_frame_equal(
        peaks[list(table)].reset_index(drop=True), expected.reset_index(drop=True), check_dtype=False
    )


def test_images_get_maps_whose_p_is_one_outside_the_mask(cohort, tmp_path):
    people, features = cohort
    for subject, row in features.iterrows():
        nib.save(
            nib.Nifti1Image(np.float32([*row, 0, 0]).reshape(5, 2, 1), np.eye(4)), tmp_path / f"{subject}.nii"
        )
    options = {"images": str(tmp_path / "*.nii"), "strategies": ["adjusted"], "folds": 3}
    run_analysis(participants=people, out_dir=tmp_path / "out", **options, **QUICK)
    assert load_results(tmp_path / "out").peaks["name"].isna().all()
    names = ["partial", "p_fwe", *(f"adjusted_observed_pattern{end}" for end in ("_low", "", "_high"))]
    partial, p_fwe, low, value, high = (
        nib.load(tmp_path / f"out/group/{name}.nii.gz").get_fdata().ravel() for name in names
    )
    np.testing.assert_allclose(partial, [*by_pandas(people, features), 0, 0], atol=1e-5)
    assert list(p_fwe <= 0.05) == [True] + [False] * 9 and list(p_fwe[8:]) == [1, 1]
    assert np.all(low[:8] < value[:8]) and np.all(value[:8] < high[:8])


def test_the_interface_draws_the_same_shuffles_that_it_could_be_given():
    study = ExampleStudy()
    draw = interfaces.DrawShuffles(**study.files("cohort", "splits"), permutations=30)
    given = {"shuffles_file": draw.run(cwd=study.folder).outputs.shuffles_file}

    def tested(**inputs):
        test = PartialCorrelations(**study.files("features", "cohort", "splits"), **inputs)
        return xr.load_dataset(test.run(cwd=study.folder).outputs.partial_file)

    xr.testing.assert_equal(tested(permutations=30), tested(permutations=30, **given))
    with pytest.raises(InputError, match="fewer permutations"):
        tested(permutations=50, **given)
