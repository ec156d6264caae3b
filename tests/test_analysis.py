"""The analysis in memory: it equals the graph's, needs no Nipype, and takes new parts."""

import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from support import toy_learner
from support.nodes import write_study
from support.toy import frames, simulate

from nipype_confound import (
    InputError,
    RunError,
    adapt,
    load_results,
    predict,
    run_analysis,
    run_audit,
    run_evaluation,
    run_power,
)
from nipype_confound.analysis import analyse, cohort_of, evaluate
from nipype_confound.data.splits import make_plan
from nipype_confound.models.cross_predict import cross_predict
from nipype_confound.models.learners import Learner
from nipype_confound.models.strategies import STRATEGIES
from nipype_confound.options.table import DesignOptions

PEOPLE, FEATURES = frames(*simulate())
COHORT = cohort_of(PEOPLE, "y", ["site", "age"])


@pytest.mark.parametrize(
    ("classes", "options"),
    [
        (False, {"strategies": ["adjusted-weighted", "prior-corrected"], "kernel": "auto", "folds": 3}),
        (True, {"strategies": ["images-only", "confounds-only"], "estimator": "ridge", "design": "holdout"}),
        (False, {"strategies": ["weighted"], "folds": 3, "repeats": 2, "learning_curve": True}),
        (False, {"strategies": ["images-only"], "design": "bias-experiment", "samples": 1}),
    ],
)
def test_the_graph_gives_what_the_functions_give(classes, options):
    people, features = frames(*simulate(classes=classes))
    whole = run_analysis(
        participants=people,
        features=features,
        target="y",
        confounds="site",
        permutations=5,
        plugin="Linear",
        **options,
    )
    found = analyse(features[::-1], cohort_of(people, "y", ["site"]), permutations=5, **options)
    assert set(found.table_names) == set(whole.table_names) >= {"metrics", "findings", "nulls", "peaks"}
    for name in whole.table_names:
        ours, theirs = (each.table(name).replace({None: np.nan}) for each in (found, whole))
        pd.testing.assert_frame_equal(ours, theirs, check_dtype=False, obj=name)
    xr.testing.assert_allclose(found.dataset[list(found.maps)], whole.dataset[list(found.maps)])
    assert sorted(found.warnings) == sorted(whole.warnings)


def assert_same_folders(first, second):
    names = [sorted(path.relative_to(folder) for path in folder.rglob("*")) for folder in (first, second)]
    assert names[0] == names[1]
    for name in (name for name in names[0] if name.suffix == ".tsv"):
        pd.testing.assert_frame_equal(*(pd.read_table(folder / name) for folder in (first, second)), obj=name)
    for name in (name for name in names[0] if name.suffix == ".nc"):
        xr.testing.assert_allclose(*(xr.load_dataset(folder / name) for folder in (first, second)))
    assert load_results(first).provenance == load_results(second).provenance


@pytest.mark.parametrize(
    ("command", "options"),
    [
        (run_analysis, {"folds": 3, "permutations": 5, "threshold": 0.4}),
        (run_audit, {}),
        (run_power, {"min_cell_size": 6, "draws": 10}),
        (run_evaluation, {"permutations": 5, "correct_offset": True}),
    ],
)
@pytest.mark.usefixtures("no_report")
def test_a_small_table_needs_no_graph_and_gives_the_same_folder(command, options, tmp_path, monkeypatch):
    people, features = frames(*simulate(classes=True))
    given = (
        {"predictions": features[["region_0"]].rank(pct=True) * 0.99}
        if command is run_evaluation
        else {"features": features}
    )
    options = {**options, **given, "participants": people, "target": "y", "confounds": "site", "nprocs": 1}
    from_graph = command(**options, out_dir=tmp_path / "graph", work_dir=tmp_path / "work")
    monkeypatch.setattr("nipype.Workflow.run", None)
    from_memory = command(**options, out_dir=tmp_path / "memory")
    assert_same_folders(tmp_path / "graph", tmp_path / "memory")
    assert from_memory.provenance == from_graph.provenance
    for name in from_graph.table_names:
        pd.testing.assert_frame_equal(from_memory.table(name), from_graph.table(name), obj=name)


def test_the_core_imports_neither_nipype_nor_matplotlib():
    code = "import sys, nipype_confound.api.analysis; exit(bool({'nipype', 'matplotlib'} & set(sys.modules)))"
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize(
    ("features", "message"),
    [
        (FEATURES[1:], "no features for sub-000"),
        (FEATURES.to_numpy()[1:], "79 rows for 80 subjects"),
        (FEATURES.assign(region_0=np.nan), "missing values of region_0"),
        (FEATURES.mask(FEATURES > 7, np.inf), "infinite values"),
    ],
)
def test_features_that_do_not_fit_the_cohort_are_refused(features, message):
    with pytest.raises(InputError, match=message):
        cross_predict(features, COHORT, make_plan(COHORT))


def test_a_model_is_judged_by_what_it_does_whatever_its_name():
    is_new_site = np.arange(len(PEOPLE)) >= 70
    cohort = cohort_of(PEOPLE.assign(site=PEOPLE["site"].mask(is_new_site, "new")), "y", ["site", "age"])
    cohort = cohort.with_roles(adjust_on=~is_new_site)
    plan, names = make_plan(cohort, DesignOptions(folds=3)), {"confounds-only": "a", "adjusted-train": "b"}

    def judged(names):
        strategies = ["images-only", *(replace(STRATEGIES[old], name=new) for old, new in names.items())]
        return evaluate([cross_predict(FEATURES, cohort, plan, each, permutations=20) for each in strategies])

    declared, renamed = judged({name: name for name in names}), judged(names)
    pd.testing.assert_frame_equal(renamed.findings, declared.findings.replace(names))
    assert "a" not in set(renamed.findings["about"])
    assert renamed.warnings == [text.replace("adjusted-train", "b") for text in declared.warnings]
    assert any(text.startswith("b cannot learn") and "site new" in text for text in renamed.warnings)


def sklearn_ridge(people, features):
    return make_pipeline(StandardScaler(), Ridge(toy_learner.PENALTY)).fit(features, people["y"])


def test_a_new_learner_is_fitted_permuted_mapped_and_judged():
    plan = make_plan(COHORT)
    fit = cross_predict(FEATURES, COHORT, plan, toy_learner.PLAIN, permutations=20)
    expected = [
        sklearn_ridge(PEOPLE.iloc[split.train], FEATURES.iloc[split.train]).predict(FEATURES.iloc[split.test])
        for split in plan.splits
    ]
    np.testing.assert_allclose(fit.values(), np.concatenate(expected))
    results = evaluate([fit])
    assert results.findings.query("question == 'signal'")[["about", "verdict"]].values.tolist() == [
        ["ridge", "yes"]
    ]
    assert np.isfinite(results.maps["weight_map"]).all()


@pytest.mark.slow
def test_a_new_learner_reaches_the_command_the_report_and_the_saved_model(tmp_path):
    people, regions = write_study(tmp_path)
    arguments = f"run out --participants {people} --features {regions} --target y --confounds site --folds 2"
    arguments += " --permutations 3 --nprocs 1 --strategies ridge ridge-offset"
    subprocess.run([sys.executable, toy_learner.__file__, *arguments.split()], cwd=tmp_path, check=True)
    assert "ridge-offset (a corrected ridge)" in (tmp_path / "out/report.html").read_text()
    table, features = (pd.read_csv(path, sep="\t", index_col=0) for path in (people, regions))
    model = tmp_path / "out/models/ridge.nc"
    expected = sklearn_ridge(table, features).predict(features)
    np.testing.assert_allclose(predict(model, features=features)["predicted"], expected)
    elsewhere, features, expected = (
        table.assign(site="new", y=table["y"] + 10)[:20],
        features[:20],
        expected[:20],
    )
    adapted = adapt(model, tmp_path / "local.nc", features=features, participants=elsewhere, target="y")
    shifted = predict(adapted.model_file, features=features, participants=elsewhere)["predicted"]
    assert (shifted - expected).mean() > 5


def test_the_architecture_pages_example_runs():
    page = (Path(__file__).parents[1] / "docs" / "architecture.md").read_text(encoding="utf-8")
    names = {"people": PEOPLE.rename(columns={"y": "score"}), "features": FEATURES}
    exec(page.split("```python")[1].split("```")[0], names)
    assert names["results"].metrics.set_index("metric").loc["mse", "p_value"] == 0.01


def test_a_learner_that_lacks_a_method_is_told_which():
    class Unfinished(toy_learner.Ridge):
        held_out_scores = Learner.held_out_scores

    with pytest.raises(NotImplementedError, match=r"Unfinished\(\) needs held_out_scores"):
        cross_predict(FEATURES, COHORT, make_plan(COHORT), replace(toy_learner.PLAIN, learner=Unfinished()))


def test_a_failure_in_a_temporary_folder_does_not_promise_to_resume(monkeypatch):
    monkeypatch.setattr("nipype_confound.interfaces.fitting.cross_predict", lambda *_, **__: 1 / 0)
    options = {"strategies": "images-only", "permutations": 0, "folds": 2, "plugin": "Linear"}
    with pytest.raises(RunError, match=r"ZeroDivisionError.*\nPass --work-dir to keep the details"):
        run_analysis(participants=PEOPLE, features=FEATURES, target="y", confounds="site", **options)
