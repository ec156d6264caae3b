"""Stored models of each kind, given a record of their sites where they have none."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from support.toy import cohort_of, levels

from nipype_confound.data.cohort import Variable
from nipype_confound.models.adaptation import Adapter, LocalSubjects
from nipype_confound.models.new_sites import NewSite
from nipype_confound.models.site_effects import record_sites
from nipype_confound.store.model import read_model

FORMATS = Path(__file__).parents[1] / "formats"


def stored(name):
    """The model, and its simulated subjects' features and confounds at an unseen site."""
    model = read_model(FORMATS / f"{name}.nc")
    table = pd.read_csv((FORMATS / name).parent / "simulated_subjects.tsv", sep="\t")
    given = [Variable("site", np.zeros(len(table)), ("new",)), Variable("age", table["age"].to_numpy())]
    return model, table[list(model.space.names)].to_numpy(), model.recoded(given, ["site"])


def adapter_of(model, features, confounds, targets=None):
    everyone = np.arange(len(features))
    return Adapter(
        NewSite(model, "site"), LocalSubjects(features, confounds, targets, everyone, everyone >= 0)
    )


def test_a_regressions_shift_is_the_local_mean_residual_shrunk():
    model, features, confounds = stored("1/adjusted-train")
    site, unit = NewSite(model, "site"), 1 / model.feature_map.inverse_sd
    design = model.design(confounds, len(features))[0]
    centred = features - model.feature_map.residuals(features, design).mean(axis=0)
    few, many, far = (
        site.terms(centred + size * unit, confounds, n).shift / unit
        for size, n in ((0.2, 5), (0.2, 500), (5, 5))
    )
    assert (few > 0).all() and (few < many).all()
    np.testing.assert_allclose([many / 0.2, far / 5], 1, atol=0.02)


@pytest.mark.parametrize("name", ["2/images-only", "2-three-classes/images-only"])
def test_classes_get_their_probabilities_back_after_a_scanner_shifts_them(name):
    model, features, confounds = stored(name)
    features = np.random.default_rng(0).normal(
        features.mean(axis=0), features.std(axis=0), (300, features.shape[1])
    )
    true = model.predict(features, confounds)[0]
    classes = true.argmax(axis=1) if true.ndim > 1 else 1 * (true > np.median(true))
    record = record_sites(
        cohort_of(replace(model.target, values=classes), levels("site", np.arange(300) % 3)), true, None, None
    )
    shifted = features + 2 * np.sign(model.loadings[0]) / model.feature_map.inverse_sd
    adapter = adapter_of(replace(model, sites=record), shifted, confounds, classes)
    after = adapter.tried(np.arange(30), adapter.everyone).predicted
    assert np.abs(after - true).mean() < np.abs(adapter.unadapted.predicted - true).mean() / 4


def test_a_held_out_subjects_own_target_does_not_move_their_forecast():
    model, features, confounds = stored("2-curved-blocks/adjusted-weighted")
    targets = np.linspace(0, 2, len(features))
    first, second = (
        adapter_of(model, features, confounds, targets + change * (np.arange(len(targets)) == 3))
        .held_out()[0]
        .predicted
        for change in (0, 5)
    )
    assert first[3] == second[3] and first[4] != second[4]


def test_a_rounded_predictions_interval_holds_the_unrounded_ones():
    model, features, confounds = stored("2-curved-blocks/images-only")
    rounding = replace(model, round_scores=True)
    targets, rows = np.arange(len(features)) % 3.0, np.arange(len(features))
    plain, rounded = (
        adapter_of(each, features, confounds, targets).tried(rows, rows) for each in (model, rounding)
    )
    assert (rounded.predicted == plain.predicted.round()).all()
    assert (np.abs(rounded.predicted - plain.predicted) + plain.margins <= rounded.margins + 1e-9).all()
