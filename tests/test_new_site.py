"""A saved model at a new site, as a user meets it. The subjects are simulated."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.special import logit
from support.toy import frames, simulate

from nipype_confound import InputError, adapt, predict, run_analysis
from nipype_confound.interfaces import AdaptModel, ApplyModel
from nipype_confound.report import html
from nipype_confound.store.model import read_model

FORMATS = Path(__file__).parent / "formats"
STORED = [path for path in sorted(FORMATS.glob("[12]*/*.nc")) if path.stem not in ("results", "outside")]
PEOPLE, FEATURES = frames(*simulate(n=300, n_sites=5, signal=2))
PEOPLE["iq"] = np.random.default_rng(0).normal(100, 10, len(PEOPLE))
FEATURES["region_0"] += (PEOPLE["iq"] - 100) / 20
AT_D, AT_E = (PEOPLE.index[PEOPLE["site"] == site] for site in "DE")
LOCAL, LATER = AT_D[:12], AT_D[12:]
FEATURES.loc[AT_D] += 0.4 * FEATURES.corrwith(PEOPLE["y"]) * FEATURES.std() * 2  # it looks like a higher y


def no_report(results, folder, *_, **__):
    (folder / "report.html").touch()


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    out = tmp_path_factory.mktemp("trained")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(html, "write_report", no_report)
        people = PEOPLE.query("site < 'D'").assign(split=np.resize(["train"] * 8 + ["test"], 180))
        options = {"target": "y", "confounds": ["site", "age"], "preserve": ["age", "iq"], "gap": True}
        results = run_analysis(
            participants=people,
            features=FEATURES,
            split_column="split",
            adjust_on="age < 60",
            strategies=["images-only", "combat", "offset-corrected"],
            out_dir=out,
            permutations=0,
            nprocs=1,
            **options,
        )
    return out / "models", results


@pytest.fixture
def models(trained, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return trained[0]


@pytest.fixture
def no_figures(monkeypatch):
    monkeypatch.setattr("nipype_confound.report.figures.adaptation_figures", lambda _: [])


def of(subjects, people=PEOPLE, features=FEATURES):
    return {"participants": people.loc[subjects], "features": features.loc[subjects]}


def errors(table):
    return PEOPLE.loc[table["participant_id"], "y"].to_numpy() - table["predicted"]


def width(table):
    return (table["predicted_high"] - table["predicted_low"]).mean()


def test_the_mean_error_has_the_sign_that_evaluate_gives_it(models, no_figures):
    done = adapt(models / "images-only.nc", "local.nc", target="y", **of(LOCAL))
    excess = -errors(predict(models / "images-only.nc", features=FEATURES.loc[LOCAL])).mean()
    assert excess > 0 and done.scores["mean_error"][0] == pytest.approx(excess)
    assert f"were predicted {excess:.3g} too high" in " ".join(repr(done).split())


def test_adapting_removes_the_shift_and_reports_it(models):
    people = PEOPLE.assign(site=PEOPLE["site"].replace("D", "<b>D"))
    done = adapt(models / "images-only.nc", "new/local.nc", target="y", **of(LOCAL, people))
    before, after = (
        predict(model, features=FEATURES.loc[LATER]) for model in (models / "images-only.nc", done.model_file)
    )
    assert abs(errors(after).mean()) < abs(errors(before).mean()) / 3
    assert (errors(after).abs() <= after["predicted_high"] - after["predicted"]).mean() > 0.9
    assert list(done.scores["model"]) == ["unadapted", "adapted", "local mean"]
    assert list(done.curve["n_local"]) == [0, 2, 3, 5, 7, 10]
    page = Path("new/local_report.html").read_text()
    assert "site &lt;b&gt;D with 12 local subjects" in page and "Mean absolute error" in page
    assert not any(subject in page for subject in LOCAL)


@pytest.mark.parametrize("name", ["images-only", "combat", "offset-corrected"])
def test_sites_are_added_one_by_one_and_the_others_stay_as_they_were(models, no_figures, name):
    adapt(models / f"{name}.nc", "d.nc", target="y", **of(LOCAL))
    with pytest.raises(InputError, match="adapted to site D, and knows nothing of E"):
        predict("d.nc", **of(PEOPLE.index))
    adapt("d.nc", "de.nc", target="y", **of(AT_E[:8]))
    everyone = predict("de.nc", **of(PEOPLE.index)).set_index("participant_id")
    for model, subjects in ((models / f"{name}.nc", PEOPLE.index[PEOPLE["site"] < "D"]), ("d.nc", AT_D)):
        pd.testing.assert_frame_equal(
            everyone.loc[subjects], predict(model, **of(subjects)).set_index("participant_id")
        )
    with pytest.raises(InputError, match="Say where each subject was scanned"):
        predict("de.nc", **of(LATER, PEOPLE.drop(columns="site")))


@pytest.mark.parametrize("name", ["images-only", "combat"])
def test_several_sites_at_once_equal_one_after_another(models, no_figures, name):
    holed = FEATURES.mask(np.random.default_rng(0).random(FEATURES.shape) < 0.02)
    at_d = adapt(models / f"{name}.nc", "d.nc", target="y", **of(LOCAL, features=holed))
    at_e = adapt("d.nc", "de.nc", target="y", **of(AT_E[:8], features=holed))
    both = adapt(models / f"{name}.nc", "both.nc", target="y", **of(LOCAL.union(AT_E[:8]), features=holed))
    together = predict("both.nc", **of(PEOPLE.index))
    pd.testing.assert_frame_equal(together, predict("de.nc", **of(PEOPLE.index)))
    assert together["predicted"].notna().all()
    for site, alone in (("D", at_d), ("E", at_e)):
        own = both.scores[both.scores["site"] == site].drop(columns="site").reset_index(drop=True)
        pd.testing.assert_frame_equal(own, alone.scores)
    assert "adapted to site D and E with 20 local subjects" in repr(both)


def test_combat_learns_a_site_without_a_target_or_its_name(models, no_figures):
    people = PEOPLE.drop(columns=["y", "site"])
    done = adapt(models / "combat.nc", "d.nc", assume_alike=True, **of(AT_D[:30], people))
    assert "name the controls with --adjust-on" in " ".join(repr(done).split()) and done.scores.empty
    plain = predict(models / "combat.nc", unseen_level="average", **of(AT_D[30:]))
    assert abs(errors(predict("d.nc", **of(AT_D[30:], people))).mean()) < abs(errors(plain).mean())
    pd.testing.assert_frame_equal(predict("d.nc", **of(AT_D)), predict("d.nc", **of(AT_D, people)))
    with pytest.raises(InputError, match="come from 2 new ones: site D, E"):
        predict("d.nc", **of(PEOPLE.index))


def test_a_saved_combat_that_preserves_repeats_its_test_predictions(trained):
    expected = trained[1].predictions.query("strategy == 'combat'")
    found = predict(trained[0] / "combat.nc", **of(expected["participant_id"]))
    np.testing.assert_allclose(found["predicted"], expected["predicted"])
    assert [c.name for c in read_model(trained[0] / "combat.nc").needed_confounds] == ["site", "age", "iq"]


@pytest.mark.parametrize("name", ["images-only", "combat", "offset-corrected"])
def test_an_unseen_site_is_refused_or_taken_as_average(models, name, capsys):
    model, known = models / f"{name}.nc", PEOPLE.index[PEOPLE["site"] == "A"]
    if name != "combat":
        assert width(predict(model, **of(AT_D))) > 1.1 * width(predict(model, **of(known)))
        assert "Warning: The model was not trained on site D" in capsys.readouterr().err
    else:
        with pytest.raises(InputError, match=r"has not learnt the effect of site D.*--unseen-level average"):
            predict(model, **of(AT_D))
    both = predict(model, unseen_level="average", **of(known.union(AT_D))).set_index("participant_id")
    assert "site D, which is taken as average" in capsys.readouterr().err
    pd.testing.assert_frame_equal(both.loc[known], predict(model, **of(known)).set_index("participant_id"))
    assert width(both.loc[AT_D]) > 1.1 * width(both.loc[known])


def test_the_corrected_gap_is_centred_at_an_adapted_site(models, no_figures):
    adapt(models / "images-only.nc", "d.nc", target="y", **of(LOCAL))
    before, after = (predict(model, target="y", **of(LATER)) for model in (models / "images-only.nc", "d.nc"))
    np.testing.assert_allclose(after["gap"], -errors(after))
    assert abs(after["corrected_gap"].mean()) < abs(before["corrected_gap"].mean()) / 3
    assert np.ptp(after["corrected_gap"] - before["corrected_gap"]) < 1e-9


def test_later_subjects_unlike_the_local_ones_are_pointed_out(models, no_figures, capsys):
    adapt(models / "images-only.nc", "d.nc", target="y", **of(PEOPLE.loc[AT_D].nsmallest(10, "y").index))
    predict("d.nc", **of(AT_D))
    assert "unlike those that the model was adapted to" in capsys.readouterr().err


TRAINING = PEOPLE.query("site < 'D'").index[np.resize([True] * 8 + [False], 180)]


@pytest.mark.parametrize("name", ["images-only", "combat", "offset-corrected"])
def test_the_training_sample_is_neither_scored_nor_adapted_to(models, name, capsys):
    model, renamed = models / f"{name}.nc", {each: f"new-{each[4:]}" for each in TRAINING}
    again = {key: table.rename(renamed)[::-1] for key, table in of(TRAINING).items()}
    with pytest.raises(InputError, match="160 subjects are the model's training sample"):
        predict(model, target="y", out_dir="new", **again)
    with pytest.raises(InputError, match="training sample"):
        adapt(models / "images-only.nc", "d.nc", target="y", **of(TRAINING, PEOPLE.drop(columns="site")))
    assert not list(Path().iterdir())
    assert len(predict(model, **again)) == 160 and "training sample" in capsys.readouterr().err
    predict(model, **of(PEOPLE.query("site < 'D'").index[:160]))
    assert "training sample" not in capsys.readouterr().err


def test_scores_do_not_claim_that_the_subjects_are_new(models):
    predict(models / "images-only.nc", target="y", out_dir="new", **of(TRAINING[:60]))
    page = Path("new/report.html").read_text()
    assert "hold only if none of these subjects trained it" in page
    assert "new to the model" not in page and "without training on" not in page and "sub-0" not in page


def test_subjects_at_a_training_site_cannot_narrow_the_intervals(models, no_figures):
    at_a = TRAINING[PEOPLE.loc[TRAINING, "site"] == "A"]
    before = predict(models / "images-only.nc", **of(at_a))
    well_fitted = at_a[np.argsort(errors(before).abs().to_numpy())[:25]]
    done = adapt(models / "images-only.nc", "a.nc", target="y", **of(well_fitted))
    assert "cannot tell if these subjects" in " ".join(repr(done).split())
    assert width(predict("a.nc", **of(at_a))) >= width(before)


TYPO = PEOPLE.assign(y=PEOPLE["y"].where(PEOPLE.index != LOCAL[0], 250))


@pytest.mark.parametrize(
    ("name", "changes", "message"),
    [
        ("images-only", of(LOCAL[:4]), "Too few local subjects: 4"),
        ("images-only", of(LOCAL, PEOPLE.assign(kin=PEOPLE["age"] > 50)) | {"groups": "kin"}, "subjects: 2"),
        ("combat", {"adjust_on": f"age == {PEOPLE.loc[LOCAL[0], 'age']}"}, "1 meet --adjust-on"),
        ("images-only", of(LOCAL.union(AT_E[:3])), "at site E: 3.*--query .site != 'E'"),
        ("images-only", {"features": FEATURES.iloc[:, 1:]}, "lack 1 column of the model: 'region_0'"),
        ("images-only", {"features": 1000 * FEATURES}, "look like mistakes"),
        ("images-only", of(LOCAL, PEOPLE.assign(y=12 * PEOPLE["y"])), "in the same units"),
        ("images-only", of(LOCAL, TYPO), "'y' is 250"),
        ("images-only", {"target": None}, "can learn a new site only from its errors"),
        ("offset-corrected", {"target": None}, "can learn a new site only from its errors"),
        ("combat", {"target": None}, "pass --assume-alike"),
        ("combat", {"target": None, "adjust_on": "age < 60"}, "pass --assume-alike"),
        ("combat", {"assume_alike": True}, "With a target, leave it out"),
        ("combat", {"train_on": "age < 60"}, "--train-on has no effect on adapt"),
        ("offset-corrected", {"target": "age"}, "one of the model's confounds"),
        ("images-only", {"site_column": "iq"}, "the model's site is 'site'"),
    ],
)
def test_unsuited_local_subjects_are_refused_and_nothing_is_written(models, name, changes, message):
    with pytest.raises(InputError, match=message):
        adapt(models / f"{name}.nc", "d.nc", **({"target": "y"} | of(LOCAL) | changes))
    assert not list(Path().iterdir())


def test_only_an_earlier_adaptation_is_overwritten(models, no_figures):
    Path("mine_report.html").write_text("mine")
    for path in (models / "images-only.nc", models / "combat.nc", "mine.nc", "folder"):
        with pytest.raises(InputError, match=r"another name|ends in \.nc"):
            adapt(models / "images-only.nc", path, target="y", **of(LOCAL))
    for people, outliers in ((PEOPLE, None), (TYPO, "drop")):
        adapt(models / "images-only.nc", "d.nc", target="y", outliers=outliers, **of(LOCAL, people))
    assert read_model("d.nc").local_sites[0].n_people == 11


def test_the_interfaces_chain(models, no_figures):
    PEOPLE.join(FEATURES).loc[LOCAL].to_csv("local.csv")
    model = (
        AdaptModel(model_file=models / "combat.nc", features="local.csv", target="y").run().outputs.model_file
    )
    table = pd.read_csv(
        ApplyModel(model_file=model, features="local.csv").run().outputs.predictions_table, sep="\t"
    )
    adapt(models / "combat.nc", "d.nc", target="y", **of(LOCAL))
    np.testing.assert_allclose(table["predicted"], predict("d.nc", **of(LOCAL))["predicted"], rtol=1e-5)


@pytest.mark.parametrize("path", STORED, ids=lambda path: f"{path.parent.name}/{path.stem}")
def test_a_model_with_no_record_of_its_sites_adapts_or_says_why_not(path, tmp_path, no_figures):
    model = read_model(path)
    subjects = pd.read_csv(path.parent / "simulated_subjects.tsv", sep="\t", index_col=0).assign(site="new")
    if len(subjects) < 5:  # too few to adapt to
        subjects = pd.read_csv(FORMATS / "2" / "simulated_subjects.tsv", sep="\t", index_col=0).assign(
            site="new"
        )
    assert np.isfinite(predict(path, features=subjects, unseen_level="average")["predicted"]).all()
    if model.sites is None and model.target.is_categorical:
        with pytest.raises(InputError, match="does not record where each class scored"):
            adapt(path, tmp_path / "new.nc", features=subjects.assign(y=model.target.levels[0]), target="y")
        if not model.adjustments:
            return
        adapt(path, tmp_path / "new.nc", features=subjects, assume_alike=True)
    else:
        values = (
            model.target.levels or predict(path, features=subjects, unseen_level="average")["predicted"] + 1
        )
        adapt(
            path,
            tmp_path / "new.nc",
            features=subjects.assign(y=np.resize(values, len(subjects))),
            target="y",
        )
    assert np.isfinite(predict(tmp_path / "new.nc", features=subjects)["predicted"]).all()


def test_classes_adapt_from_controls_and_another_unseen_level_is_averaged(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(html, "write_report", no_report)
    people = PEOPLE.assign(
        dx=np.where(PEOPLE["y"] > 21, "patient", "control"), hand=np.resize(["L", "R"], 300)
    )
    options = {"target": "dx", "confounds": ["site", "hand"], "strategies": ["images-confounds"], "folds": 2}
    run_analysis(
        **of(PEOPLE.index[PEOPLE["site"] < "D"], people),
        **options,
        out_dir=tmp_path / "out",
        permutations=0,
        nprocs=1,
    )
    model, new = tmp_path / "out" / "models" / "images-confounds.nc", tmp_path / "d.nc"
    with pytest.raises(InputError, match="holds HC, and the model's classes are control, patient"):
        adapt(model, new, target="dx", **of(LOCAL, people.assign(dx="HC")))
    controls = people.loc[AT_D].query("dx == 'control'").index[:10]
    assert list(adapt(model, new, target="dx", **of(controls, people)).scores) == ["model", "brier"]
    later = people.loc[AT_D].query("dx == 'control'").index.difference(controls)
    trained_controls = read_model(model).sites.anchors[0, 0]
    before, after = (
        logit(predict(each, unseen_level="average", **of(later, people))["predicted"]).mean()
        for each in (model, new)
    )
    assert abs(after - trained_controls) < abs(before - trained_controls) / 2
    with pytest.raises(InputError, match="has not learnt the effect of hand both"):
        predict(new, **of(later, people.assign(hand="both")))
    predict(new, unseen_level="average", **of(later, people.assign(hand="both")))
    assert "hand both, which is taken as average" in capsys.readouterr().err
