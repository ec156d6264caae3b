"""The interfaces in a workflow wired by hand, and alone."""

import doctest
import re

import nibabel as nib
import numpy as np
import pandas as pd
import pytest
from nipype import Node, Workflow
from support.toy import frames, simulate
from traits.api import TraitError

from nipype_confound import InputError, interfaces
from nipype_confound.options.settings import groups_of
from nipype_confound.store.features import FeatureFile

TABLES = {
    "evaluate": "metrics.tsv",
    "fit": "predictions.tsv",
    "weigh": "weights.tsv",
    "permute": "p_values.tsv",
}


@pytest.fixture
def study(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    cohort, features = simulate(n=40, p=27)
    participants = frames(cohort, features)[0].assign(split=np.where(np.arange(40) < 28, "train", "test"))
    participants.to_csv("participants.tsv", sep="\t")
    images = [str(tmp_path / f"{subject}.nii") for subject in cohort.subjects]
    for path, values in zip(images, features, strict=True):
        nib.save(nib.Nifti1Image(np.float32(values.reshape(3, 3, 3)), np.eye(4)), path)
    people = {
        "participants": str(tmp_path / "participants.tsv"),
        "target": "y",
        "confounds": ["site", "age"],
        "split_column": "split",
    }
    return images, people, participants, features


def wired(images, people, base_dir):
    mask = Node(interfaces.MaskImages(images=images, mask_threshold=0.1), "mask")
    cohort = Node(interfaces.LoadCohort(**people), "cohort")
    split = Node(interfaces.MakeSplits(), "split")
    adjust = Node(interfaces.AdjustConfounds(fit_on="all"), "adjust")
    weigh = Node(interfaces.DensityWeights(), "weigh")
    fit = Node(interfaces.WeightedGPR(strategy="weighted"), "fit")
    permute = Node(interfaces.RestrictedPermutation(strategy="weighted", permutations=20), "permute")
    evaluate = Node(interfaces.StratifiedEvaluation(), "evaluate")
    workflow = Workflow("by_hand", str(base_dir))
    workflow.config["execution"].update(poll_sleep_duration=0.05, remove_unnecessary_outputs=False)
    for source, field, targets in [
        (mask, "features_file", [cohort, adjust]),
        (cohort, "cohort_file", [split, adjust, weigh, fit, permute, evaluate]),
        (split, "splits_file", [weigh, fit, permute, evaluate]),
        (adjust, "features_file", [fit, permute]),
        (weigh, "weights_file", [fit]),
        (fit, "fit_file", [evaluate]),
    ]:
        workflow.connect([(source, target, [(field, field)]) for target in targets])
    workflow.connect(permute, "null_file", evaluate, "null_files")
    return workflow


def tables(base_dir):
    return {node: pd.read_csv(base_dir / "by_hand" / node / name, sep="\t") for node, name in TABLES.items()}


def written(base_dir):
    return {node: (base_dir / "by_hand" / node / name).stat().st_mtime_ns for node, name in TABLES.items()}


@pytest.mark.slow
def test_six_interfaces_agree_across_plugins_and_use_the_cache(study, tmp_path):
    images, people, *_ = study
    linear, parallel = tmp_path / "linear", tmp_path / "parallel"
    wired(images, people, linear).run("Linear")
    wired(images, people, parallel).run("MultiProc", {"n_procs": 2})
    first, times = tables(linear), written(linear)
    for node, table in tables(parallel).items():
        pd.testing.assert_frame_equal(table, first[node], check_exact=True)
    pd.testing.assert_series_equal(first["permute"]["p_value"], first["evaluate"]["p_value"])

    wired(images, people, linear).run("Linear")
    assert written(linear) == times

    nib.save(nib.Nifti1Image(np.full((3, 3, 3), 6.0), np.eye(4)), images[0])
    wired(images, people, linear).run("Linear")
    assert not np.allclose(tables(linear)["fit"]["predicted"], first["fit"]["predicted"])


@pytest.mark.parametrize("fit_on", ["all", "train", "subset"])
def test_adjust_confounds_alone_writes_the_residual_images(study, fit_on):
    images, people, participants, features = study
    features_file = interfaces.MaskImages(images=images, mask_threshold=0.1).run().outputs.features_file
    people |= {"adjust_on": "y < 22"} if fit_on == "subset" else {}
    cohort_file = interfaces.LoadCohort(features_file=features_file, **people).run().outputs.cohort_file
    adjust = interfaces.AdjustConfounds(
        features_file=features_file, cohort_file=cohort_file, fit_on=fit_on, spline_df=1, write_images=True
    )
    outputs = adjust.run().outputs

    rows = {"all": slice(None), "train": slice(28), "subset": participants["y"].to_numpy() < 22}[fit_on]
    design = np.column_stack([np.ones(40), participants["site"] == "B", participants["age"]])
    expected = features - design @ np.linalg.lstsq(design[rows], features[rows])[0]
    np.testing.assert_allclose(FeatureFile(outputs.features_file).read(), expected, atol=1e-5)
    np.testing.assert_allclose(nib.load(outputs.images[7]).get_fdata().ravel(), expected[7], atol=1e-5)


def test_a_file_of_another_kind_is_refused_by_name(study):
    features_file = interfaces.MaskImages(images=study[0], mask_threshold=0.1).run().outputs.features_file
    with pytest.raises(
        InputError, match="expected a nipype_confound cohort file, but this is a features file"
    ):
        interfaces.MakeSplits(cohort_file=features_file).run()


@pytest.mark.parametrize("name", interfaces.__all__)
def test_every_interface_keeps_the_contract(name):
    interface = getattr(interfaces, name)()
    assert interface.__doc__
    for spec in (interface.inputs, interface.output_spec()):
        assert [field for field in spec.copyable_trait_names() if not spec.trait(field).desc] == []
    digest = interface.inputs.get_hashval()[1]
    interface.inputs.num_threads = 4
    assert interface.inputs.get_hashval()[1] == digest
    interface.inputs.code_version = "later"
    assert interface.inputs.get_hashval()[1] != digest


@pytest.mark.parametrize("name", interfaces.__all__)
def test_every_interface_shows_its_defaults(name):
    inputs = getattr(interfaces, name)().inputs
    for group in groups_of("run"):
        for option, default in group().values().items():
            if option in inputs.trait_names() and not isinstance(default, list):
                assert getattr(inputs, option) == default


@pytest.mark.parametrize(
    ("name", "inputs"),
    [
        ("MakeSplits", {"folds": 2.9}),
        ("MakeSplits", {"folds": 1}),
        ("MakeSplits", {"bias": 2}),
        ("MakeSplits", {"seed": "first"}),
        ("MaskImages", {"images": [["a.nii"], 3]}),
        ("MaskImages", {"fwhm": float("nan")}),
        ("LoadCohort", {"participants": 3}),
        ("WeightedGPR", {"strategy": "best"}),
        ("WeightedGPR", {"num_threads": 0}),
    ],
)
def test_a_value_out_of_range_is_refused_as_it_is_set(name, inputs):
    with pytest.raises(TraitError, match=next(iter(inputs))):
        getattr(interfaces, name)(**inputs)


def test_a_whole_number_is_taken_in_any_spelling():
    assert [interfaces.MakeSplits(folds=folds).inputs.folds for folds in ("5", 5.0, np.int64(5))] == [5, 5, 5]


@pytest.mark.parametrize("name", interfaces.__all__)
def test_every_interface_has_an_example_of_itself_for_the_doctests_to_run(name):
    examples = doctest.DocTestParser().get_examples(getattr(interfaces, name).__doc__)
    assert any(f"{name}(" in example.source for example in examples)


@pytest.mark.parametrize("name", interfaces.__all__)
def test_a_docstring_gives_every_input_and_output_and_an_example(name):
    interface = getattr(interfaces, name)
    _, inputs, outputs = re.split(r"\n(?:Parameters|Returns)\n-+", interface.__doc__)
    for text, spec in ((inputs, interface.input_spec), (outputs, interface.output_spec)):
        assert set(spec().copyable_trait_names()) <= set(re.findall(r"^\w+", text, re.MULTILINE))
        assert "\n    None\n" not in text
    assert "Examples\n--------\n>>> " in outputs
