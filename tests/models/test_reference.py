"""Against values from GPML and from the paper, on public data."""

import runpy
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from nipype_confound import run_analysis
from nipype_confound.cli import main

FIVE = ["paper", "adjusted-train"]
ABIDE = ["abide/aseg_table.tsv", "abide/lh.aparc_table_thickness.tsv", "abide/rh.aparc_table_thickness.tsv"]


def table(path, *index):
    return pd.read_csv(path, sep="\t").set_index(list(index)).sort_index()


@pytest.mark.parametrize(
    ("case", "features", "confounds"),
    [
        ("ixi_age_site", ["ixi/antsxnetThickness.csv"], ["site"]),
        ("abide_age_site_fiq", ABIDE, ["site", "fiq"]),
    ],
)
def test_the_command_agrees_with_gpml(shared, tmp_path, case, features, confounds):
    reference, found = shared / "reference" / case, tmp_path / "out" / "group"
    inputs = [
        "--participants",
        reference / "participants.tsv",
        "--features",
        *(shared / "data" / f for f in features),
    ]
    options = "--target age --design holdout --split-column split --permutations 0 --nprocs 1"
    arguments = [
        "run",
        found.parent,
        *inputs,
        *options.split(),
        "--confounds",
        *confounds,
        "--strategies",
        *FIVE,
    ]
    assert main(list(map(str, arguments))) == 0

    spread = table(reference / "participants.tsv", "split").loc["train", "age"].std()
    for name, index, column, tolerance in [
        ("predictions", ["strategy", "participant_id"], "predicted", {"atol": 1e-3 * spread, "rtol": 0}),
        ("predictions", ["strategy", "participant_id"], "predicted_sd", {"atol": 1e-3 * spread, "rtol": 0}),
        ("fits", ["strategy"], "log_marginal_likelihood", {"atol": 1e-3, "rtol": 0}),
        ("weights", ["participant_id"], "weight", {"atol": 0, "rtol": 1e-3}),
    ]:
        expected = table(reference / f"expected_{name}.tsv", *index)[column].dropna()
        ours = table(found / f"{name}.tsv", *index)[column]
        pd.testing.assert_series_equal(ours[expected.index], expected, **tolerance)


@pytest.mark.slow
def test_ixi_shows_the_pattern_of_table_c9(shared):
    ixi = shared / "data" / "ixi"
    runs = [
        run_analysis(
            features=ixi / "antsxnetThickness.csv",
            participants=ixi / "participants.tsv",
            id_column="scan_id",
            query="age > 47 and site != 'IOP'",
            target="age",
            confounds=["site"],
            design="bias-experiment",
            train_size=80,
            strategies=["images-only", "images-confounds"],
            permutations=40,
            seed=seed,
            nprocs=1,
        ).metrics.query("metric == 'mse'")
        for seed in range(4)
    ]
    mse = pd.concat(runs).groupby(["condition", "strategy"])["value"].mean()
    assert mse["unbiased", "images-only"] < mse["biased", "images-only"] < mse["biased", "images-confounds"]
    np.testing.assert_allclose(pd.concat(runs)["p_value"], 1 / 40)


@pytest.mark.slow
def test_all_of_abide_runs_with_twenty_sites_and_sex(shared):
    results = run_analysis(
        features=[shared / "data" / name for name in ABIDE],
        participants=shared / "data" / "abide" / "Phenotypic_V1_0b_preprocessed1.csv",
        id_column="FILE_ID",
        target="AGE_AT_SCAN",
        confounds=["SITE_ID", "SEX"],
        strategies=[*FIVE, "confounds-only", "combat", "offset-corrected"],
        permutations=3,
        nprocs=1,
    )
    assert len(results.predictions) == 8 * 1027  # eight of the 1,035 have a thickness or a volume of 0
    assert np.isfinite(results.predictions[["predicted", "predicted_sd"]]).all(axis=None)
    assert np.isfinite(results.metrics[["value", "low", "high"]]).all(axis=None)
    assert any("overlaps poorly across SITE_ID" in warning for warning in results.warnings)


def test_appendix_a_gives_the_papers_correlations_and_errors():
    example = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "appendix_a.py"))
    correlations, medians = example["experiment"](n_repetitions=100)
    assert [round(value, 2) for value in correlations.values()] == [0.50, 0.51]
    np.testing.assert_allclose(medians["misspecified"], [0.209, 0.242, 0.210, 0.370], rtol=0.02)
    np.testing.assert_allclose(medians["correct"], 0.1**2, rtol=0.02)
