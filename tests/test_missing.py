"""Missing features, from the table to a saved model's prediction. The subjects are simulated."""

import numpy as np
import pandas as pd
import pytest
from support.files import load, reasons
from support.toy import FOR_SCORES, first_rows_train, frames, simulate

from nipype_confound import InputError, predict, run_analysis
from nipype_confound.analysis import analyse
from nipype_confound.data.missing import filled
from nipype_confound.data.splits import Plan
from nipype_confound.models.cross_predict import cross_predict
from nipype_confound.models.strategies import STRATEGIES
from nipype_confound.models.transforms import EarlierAdjustment
from nipype_confound.report import html
from nipype_confound.report.methods_text import methods_paragraphs

COHORT, WHOLE = simulate(n=80, p=20, n_sites=3)
HOLED = np.where(np.random.default_rng(0).random(WHOLE.shape) < 0.03, np.nan, WHOLE)
SPLIT = first_rows_train(80, 60)
PLAN = Plan("holdout", (SPLIT,), pooled=True, drawn_by_target=False)
MODEL = {"target": "y", "confounds": ["site", "age"]}


def test_a_missing_value_is_the_training_mean():
    by_hand = np.where(np.isnan(HOLED), np.nanmean(HOLED[:60], axis=0), HOLED)
    expected = (by_hand - np.nanmean(HOLED[:60], axis=0)) / np.nanstd(HOLED[:60], axis=0)
    transform = STRATEGIES["images-only"].transform.prepared(COHORT, SPLIT, 1, lambda: [HOLED])
    np.testing.assert_allclose(transform.apply(HOLED)[0], expected, atol=1e-12)


def test_an_adjustment_is_the_regression_on_those_who_have_the_feature():
    site, age = COHORT.confounds
    design = np.column_stack([np.eye(3)[site.codes], age.values])
    transform = STRATEGIES["adjusted-train"].transform.prepared(COHORT, SPLIT, 1, lambda: [HOLED])
    for column, found in zip(HOLED.T, transform.apply(HOLED)[0].T, strict=True):
        known = np.flatnonzero(~np.isnan(column[:60]))
        residuals = column - design @ np.linalg.lstsq(design[known], column[known])[0]
        np.testing.assert_allclose(found, np.nan_to_num(residuals / residuals[known].std()), atol=1e-6)
    earlier = EarlierAdjustment.fit(COHORT.confounds, SPLIT.train, 1, False, [HOLED])
    np.testing.assert_allclose(earlier.residuals(HOLED, slice(None))[:, -1], residuals, atol=1e-6)


def test_a_site_that_lacks_a_feature_gets_a_value_within_the_others():
    site = COHORT.confounds[0].codes
    block = np.where(site[:, None] == 0, np.nan, WHOLE[:, :1])
    means = [block[site == code].mean() for code in (1, 2)]
    values = filled(block, design=np.eye(3)[site])[site == 0]
    assert min(means) <= values.min() <= values.max() <= max(means)


@pytest.mark.parametrize("name", [name for name in FOR_SCORES if STRATEGIES[name].uses_features])
def test_a_saved_model_fills_as_its_split_did_and_test_subjects_have_no_say(name):
    fit = cross_predict(HOLED, COHORT, PLAN, name, with_model=True, save_subjects=True)
    confounds = fit.model.recoded(COHORT.take(SPLIT.test).confounds)
    np.testing.assert_allclose(fit.model.predict(HOLED[60:], confounds)[0], fit.values(), rtol=1e-6)
    if STRATEGIES[name].transform.name != "pooled":  # which pools the test subjects by definition
        moved = HOLED + 3 * (np.arange(80) >= 70)[:, None]
        np.testing.assert_allclose(cross_predict(moved, COHORT, PLAN, name).values()[:10], fit.values()[:10])


def test_filling_does_not_hide_that_a_feature_describes_two_people():
    rare = HOLED.copy()
    rare[:, 0] = np.r_[1, 1, np.full(6, np.nan), np.zeros(72)]
    assert cross_predict(rare, COHORT, PLAN, with_model=True).model.feature_map.inverse_sd[0] == 0


def test_only_what_lacks_many_is_left_out_and_no_target_or_confound_is_filled():
    people, features = frames(COHORT, HOLED.copy())
    features.iloc[0, :8] = features.iloc[:40, 19] = np.nan
    people.loc["sub-001", "y"] = people.loc["sub-002", "age"] = np.nan
    inputs = load(participants=people, features=features, **MODEL)
    assert reasons(inputs.cohort) == {
        "sub-000": "lacks over 20% of the features",
        "sub-001": "no value for 'y'",
        "sub-002": "no value for 'age'",
    }
    assert "Left out 1 feature that over 20% of the subjects lack: 'region_19'." in inputs.cohort.notes
    np.testing.assert_array_equal(inputs.table[1], HOLED[3:, :19])


def test_mistakes_and_rescans_are_still_found_among_gaps():
    people, features = frames(COHORT, HOLED.copy())
    features.iloc[5] *= 1000
    with pytest.raises(InputError, match=r"sub-005.*other units"):
        load(participants=people, features=features, **MODEL)
    cohort, wide = simulate(n=80, p=200)
    wide[7] = wide[3] + 0.1 * np.random.default_rng(1).normal(size=200)
    people, features = frames(
        cohort, np.where(np.random.default_rng(2).random(wide.shape) < 0.05, np.nan, wide)
    )
    units = load(participants=people, features=features, **MODEL).cohort.units
    assert units[3] == units[7] and units.max() == 78


def test_a_run_keeps_everyone_says_how_many_and_its_model_does_too(tmp_path, monkeypatch):
    monkeypatch.setattr(html, "write_report", lambda _, folder, *__: (folder / "report.html").touch())
    people, features = frames(COHORT, HOLED.copy())
    options = {"strategies": ["combat"], "permutations": 20, "folds": 3}
    results = run_analysis(
        participants=people, features=features, out_dir=tmp_path / "out", nprocs=1, **MODEL, **options
    )
    counts = features.isna().sum(axis=1)
    table = pd.read_csv(tmp_path / "out" / "group" / "filled.tsv", sep="\t", index_col=0)
    assert len(results.cohort) == 80 and table["n_filled"].to_dict() == counts[counts > 0].to_dict()
    assert f"{counts.sum()} missing values filled in" in " ".join(repr(results).split())
    assert f"{counts.sum()} feature values" in methods_paragraphs(results)[0]
    assert results.maps["partial_map"].notnull().all() and results.audit["features_r2"].notna().all()
    in_memory = analyse(HOLED, COHORT, **options)
    pd.testing.assert_frame_equal(in_memory.filled.iloc[:, :3], results.filled.iloc[:, :3], check_dtype=False)

    model = tmp_path / "out" / "models" / "combat.nc"
    features.iloc[0, :8] = np.nan
    predicted = predict(model, participants=people[:20], features=features[:20])
    assert list(predicted["n_filled"]) == list(counts[1:20]) and predicted["predicted"].notna().all()
    with pytest.raises(InputError, match="missing for sub-000, which is too many"):
        predict(model, participants=people[:1], features=features[:1])
    spoilt = features[1:20].astype(object)
    spoilt.iloc[0, 0] = "4,5x"
    with pytest.raises(InputError, match=r"not numbers.*'region_0' of 'sub-001'"):
        predict(model, participants=people[1:20], features=spoilt)
