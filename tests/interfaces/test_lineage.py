"""Every interface refuses every pair of files that do not belong together."""

from itertools import combinations

import numpy as np
import pytest
import xarray as xr
from support.nodes import Nodes, run_in, write_study

from nipype_confound import InputError, interfaces
from nipype_confound.interfaces.base import NODE_FILES
from nipype_confound.interfaces.outputs import CollectResults

INTERFACES = {name: getattr(interfaces, name) for name in interfaces.__all__} | {"Collect": CollectResults}
FURTHER = {
    "BuildKernels": {"strategies": ["weighted"]},
    "RestrictedPermutation": {"permutations": 5},
    "PartialCorrelations": {"permutations": 5},
}


def file_inputs(interface):
    return [name for name in interface.input_spec().copyable_trait_names() if name in NODE_FILES]


PAIRS = [(name, *pair) for name, each in INTERFACES.items() for pair in combinations(file_inputs(each), 2)]


@pytest.fixture(scope="module")
def ours(tmp_path_factory):
    return Nodes(tmp_path_factory.mktemp("ours"), classes=True)


@pytest.fixture(scope="module")
def theirs(tmp_path_factory):
    """The same IDs, and files of the same shapes, for other people."""
    return Nodes(tmp_path_factory.mktemp("theirs"), classes=True, seed=1)


def test_the_contract_knows_every_input_that_takes_a_file():
    unchecked = {"model_file", "estimator_file", "label_by_file"}  # no node makes these from a cohort
    for interface in INTERFACES.values():
        names = interface.input_spec().copyable_trait_names()
        assert {name for name in names if name.endswith(("_file", "_files"))} - unchecked <= set(NODE_FILES)
    assert len(PAIRS) > 70


@pytest.mark.parametrize(("name", "first", "second"), PAIRS)
def test_two_files_of_different_studies_are_refused_by_name(ours, theirs, tmp_path, name, first, second):
    interface = INTERFACES[name]
    for strange, other in ((first, second), (second, first)):
        if "features_file" in (strange, other):
            # Raw features have no cohort, split or weights to disagree about. Adjusted ones do.
            ours, theirs = ours.adjusted, theirs.adjusted
        inputs = {each: getattr(theirs if each == strange else ours, each) for each in file_inputs(interface)}
        with pytest.raises(InputError, match="do not belong together") as refusal:
            run_in(tmp_path, interface(**inputs, **FURTHER.get(name, {})))
        lines = str(refusal.value).splitlines()
        named = [line for line in lines if str(inputs[strange]) in line and str(inputs[other]) in line]
        assert len(named) == 1 and "They differ in the" in named[0]


@pytest.mark.parametrize("name", [name for name, each in INTERFACES.items() if len(file_inputs(each)) > 1])
def test_files_of_one_study_are_accepted(ours, tmp_path, name):
    inputs = {each: getattr(ours, each) for each in file_inputs(INTERFACES[name])}
    further = FURTHER.get(name, {}) | {
        "ConfoundingPower": {"skip_small": True},
        "BiasAwareNetwork": {"cost_factors": [1], "folds": 2},
    }.get(name, {})
    assert any(run_in(tmp_path, INTERFACES[name](**inputs, **further)).get().values())


@pytest.fixture(scope="module")
def scores(tmp_path_factory):
    return Nodes(tmp_path_factory.mktemp("scores"))


@pytest.mark.parametrize(
    ("change", "differs"),
    [
        ({"split": {"seed": 1}}, "the splits"),
        ({"split": {"folds": 2}}, r"the splits \(3 of cross-validation against 2 of"),
        ({"cohort": {"target": "other"}}, r"the target \(y against other\)"),
        ({"cohort": {"confounds": ["site"]}}, r"the confounds \(site \+ age against site\)"),
        ({"tables": {"columns": "region_1*"}}, "the features"),
        ({"weights": {"truncate_weights": 0.9}}, "the weights .*truncate_weights=0.9"),
        ({"model": {"strategy": "adjusted"}}, r"the strategy \(weighted against adjusted-weighted\)"),
        ({"model": {"round_scores": True}}, "the model options .*round_scores=True"),
    ],
)
def test_a_null_that_differs_in_one_thing_is_refused_for_that_thing(scores, tmp_path, change, differs):
    other = Nodes(tmp_path, **change)
    inputs = scores.files("cohort_file", "splits_file", "fit_file")
    with pytest.raises(InputError, match=differs):
        run_in(tmp_path, interfaces.StratifiedEvaluation(**inputs, null_files=other.null_files))


def test_kernels_must_be_of_the_same_features_and_the_same_splines(scores, tmp_path):
    study = scores.files("cohort_file", "splits_file", "features_file")
    kernels = run_in(
        tmp_path, interfaces.BuildKernels(**study, strategies="adjusted", spline_df=1)
    ).kernel_file
    with pytest.raises(InputError, match=r"inputs of WeightedGPR .* the spline_df \(1 against 3\)"):
        run_in(tmp_path, interfaces.WeightedGPR(**study, kernel_files=kernels, strategy="adjusted"))
    run_in(tmp_path, interfaces.WeightedGPR(**study, kernel_files=kernels, strategy="adjusted", spline_df=1))

    changed = xr.load_dataset(scores.features_file)  # which keeps our attributes, and so our digest
    changed["features"][3, 3] += 1
    changed.to_netcdf(study.update(features_file=tmp_path / "changed.nc") or study["features_file"])
    with pytest.raises(InputError, match="They differ in the features"):
        run_in(tmp_path, interfaces.WeightedGPR(**study, kernel_files=scores.kernel_files))


def test_the_parts_of_a_test_must_share_their_shuffles(scores, tmp_path):
    study = scores.files("cohort_file", "splits_file", "features_file", "weights_file")
    parts = [
        run_in(
            tmp_path,
            interfaces.RestrictedPermutation(**study, permutations=5, part=part, n_parts=2, seed=part),
        )
        for part in (0, 1)
    ]
    inputs = scores.files("cohort_file", "splits_file", "fit_file")
    with pytest.raises(InputError, match=r"the shuffles \(5 from seed 0 against 5 from seed 1\)"):
        run_in(tmp_path, interfaces.StratifiedEvaluation(**inputs, null_files=[p.null_file for p in parts]))


def test_files_that_were_made_twice_alike_belong_together(scores, tmp_path):
    twin = Nodes(tmp_path)
    inputs = scores.files("cohort_file", "fit_file") | twin.files("splits_file", "null_files")
    assert run_in(tmp_path, interfaces.StratifiedEvaluation(**inputs)).metrics_table


def test_one_cohort_serves_other_features_unless_they_hold_its_target(scores, tmp_path):
    study = scores.files("cohort_file", "splits_file")
    fewer = Nodes(tmp_path, tables={"columns": "region_1*"}).features_file
    assert run_in(tmp_path, interfaces.WeightedGPR(**study, features_file=fewer)).fit_file
    leaky = xr.load_dataset(fewer).assign_coords(feature=["y", "a", "b"])
    leaky.to_netcdf(tmp_path / "leaky.nc")
    with pytest.raises(InputError, match="'y' is also among the features"):
        run_in(tmp_path, interfaces.WeightedGPR(**study, features_file=tmp_path / "leaky.nc"))


def test_a_cohort_loaded_from_adjusted_features_may_have_other_confounds(scores, tmp_path):
    adjusted, (people, _) = scores.adjusted.features_file, write_study(tmp_path)
    load = interfaces.LoadCohort(features_file=adjusted, participants=people, target="y", confounds=["other"])
    cohort_file = run_in(tmp_path, load).cohort_file
    splits_file = run_in(tmp_path, interfaces.MakeSplits(cohort_file=cohort_file, folds=3)).splits_file
    fit = interfaces.WeightedGPR(features_file=adjusted, cohort_file=cohort_file, splits_file=splits_file)
    assert np.isfinite(xr.load_dataset(run_in(tmp_path, fit).fit_file).predicted.max("split")).all()
