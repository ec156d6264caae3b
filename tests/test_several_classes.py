"""A target of three classes, from the table to the saved model."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from sklearn.linear_model import LogisticRegression
from support.toy import FOR_SCORES, frames, simulate

from nipype_confound import InputError, predict, run_analysis
from nipype_confound.report import html

CLASSES = ["AD/mixed", "control", "MCI"]
COLUMNS = [f"probability_{name}" for name in CLASSES]
QUICK = {"target": "y", "confounds": ["site", "age"], "nprocs": 1, "quiet": True}


def tables(n=120):
    people, regions = frames(*simulate(n=n))
    people["y"] = pd.qcut(people["y"], 3, ["AD/mixed", "MCI", "control"]).astype(str)
    return {"participants": people, "features": regions}


@pytest.mark.slow
def test_every_strategy_saves_a_model_that_repeats_its_probabilities(tmp_path, monkeypatch):
    monkeypatch.setattr(html, "write_report", lambda _, folder, drawn: (folder / "report.html").touch())
    data = tables()
    results = run_analysis(
        **data, **QUICK, design="holdout", strategies=FOR_SCORES, permutations=0, out_dir=tmp_path
    )
    for name, rows in results.predictions.groupby("strategy"):
        if results.traits[name].adjusted_with_tests:
            assert not (tmp_path / "models" / f"{name}.nc").exists()
            continue
        found = (
            predict(tmp_path / "models" / f"{name}.nc", **data)
            .set_index("participant_id")
            .loc[rows["participant_id"]]
        )
        np.testing.assert_allclose(found[COLUMNS], rows[COLUMNS], rtol=1e-6)
        assert list(found["predicted_class"]) == list(rows["predicted_class"])
    with xr.open_dataset(tmp_path / "group" / "results.nc") as dataset:
        plain = dataset.sel(strategy="images-only").squeeze()
        np.testing.assert_allclose(plain.probability.sum("level", skipna=False).dropna("subject"), 1)
        ends = plain.pattern_map.sel(level=["AD/mixed", "control"])
        assert np.corrcoef(ends)[0, 1] < -0.8
    assert len(list(tmp_path.glob("group/images-only_observed_class-*_pattern.tsv"))) == 3


@pytest.mark.parametrize(
    "options",
    [
        {
            "folds": 3,
            "kernel": "auto",
            "blocks": ["first=region_[0-5]", "second=region_[6-9]", "third=region_1?"],
        },
        {"design": "leave-one-site-out", "estimator": LogisticRegression()},
        {"design": "bias-experiment", "samples": 1, "train_size": 40},
        {"folds": 3, "decorrelate_test": True, "population": tables(300)["participants"]},
    ],
    ids=["blocks", "sites", "experiment", "population"],
)
@pytest.mark.slow
def test_every_design_finds_the_signal(options):
    results = run_analysis(**tables(240), **QUICK, **options, strategies=["weighted"], permutations=10)
    aucs = results.metrics.query("strategy == 'weighted' and metric == 'population_auc'")
    assert (aucs["value"] > 0.65).all() and (aucs["p_value"] == 0.1).all() and len(aucs)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"strategies": ["matched"]}, "matched needs a target of two classes, and 'y' is several classes"),
        ({"positive_class": "MCI"}, "pass --target \"y == 'MCI'\""),
        ({"score_range": [0, 2]}, "are for a score"),
        ({"query": "y != 'MCI' or participant_id < 'sub-008'"}, r"fewer than 5 subjects in 'MCI' \(\d\)"),
    ],
)
def test_what_is_not_for_several_classes_says_so(options, message):
    with pytest.raises(InputError, match=message):
        run_analysis(**tables(), **QUICK, **options)
