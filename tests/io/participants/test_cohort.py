import json
import shutil
from dataclasses import dataclass
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pytest
from support.files import groups, load, masked, people, regions, volumes

from nipype_confound import InputError
from nipype_confound.data.cohort import Cause, Reason
from nipype_confound.io.inputs import cohort_for, gather
from nipype_confound.io.participants.roster import without
from nipype_confound.options.base import RoleKind, option
from nipype_confound.options.table import FeatureOptions, MaskOptions, ParticipantOptions
from nipype_confound.store.cohort import read_cohort, write_cohort
from nipype_confound.store.lineage import agreed, lineage_of


def cohort(columns=None, **options):
    table = people().assign(**{name: np.resize(values, 12) for name, values in (columns or {}).items()})
    return load(participants=table, **{"target": "age", **options}).cohort


def test_spellings_of_a_name_or_a_level_are_one():
    (sex,) = cohort({"sex": ["M", "m.", "M ", "F", "\uff2d", "m"]}, confounds=[" SEX", "sex"]).confounds
    assert (sex.name, sex.levels, list(sex.codes[:4])) == ("sex", ("F", "M"), [1, 1, 1, 0])


def test_codes_point_to_categorical():
    with pytest.raises(InputError, match="--categorical 'site'"):
        cohort({"site": [1, 2, 10]}, confounds="site")
    assert cohort({"site": ["10", "2.0", "2", "1"]}, confounds="site", categorical="site").site.levels == (
        "1",
        "2",
        "10",
    )
    assert not cohort({"site": [1, 2, 10]}, confounds="site", continuous="site").confounds[0].is_categorical
    assert "--categorical 'stage'" in cohort({"stage": [1, 2, 3]}, confounds="stage").notes[0]
    scanner = cohort({"serial": [35343.0, 35426.0]}, confounds="serial")
    assert scanner.site.levels == ("35343", "35426")
    assert "--categorical" in scanner.notes[0]
    coded = people().assign(ward=pd.Categorical([1, 2, 3] * 4))
    assert load(participants=coded, target="age", confounds="ward").cohort.site.levels == ("1", "2", "3")


def test_ranges_are_levels_only_on_request():
    bins = {"band": ["55-60", "5-10", "60-65"]}
    with pytest.raises(InputError, match=r"column 'band' holds '55-60'.*--categorical 'band'"):
        cohort(bins, confounds="band")
    assert cohort(bins, confounds="band", categorical="band").site.levels == ("5-10", "55-60", "60-65")


def test_constant_confounds_and_unused_levels_are_dropped():
    found = cohort({"field": [3.0]}, confounds=["field", "site"], query="site != 'HH'")
    assert [confound.levels for confound in found.confounds] == [("Guys", "IOP")]
    assert "'field' is the same for every subject" in found.notes[0]


@pytest.mark.parametrize(
    ("values", "positive", "levels"),
    [
        (["AD", "control"], None, ("control", "AD")),
        (["yes", "no"], None, ("no", "yes")),
        ([True, False], None, ("False", "True")),
        ([10, 9], None, ("9", "10")),
        ([1.0, 2.0], "1.0", ("2", "1")),
        (["ASD", "TD"], "td", ("ASD", "TD")),
    ],
)
def test_two_classes(values, positive, levels):
    found = cohort({"dx": values}, target="dx", positive_class=positive)
    assert found.target.levels == levels
    assert [levels[code] for code in found.target.codes[:2]] == [str(v).removesuffix(".0") for v in values]
    assert f"the positive class is '{levels[1]}'" in found.notes[0]


@pytest.mark.parametrize(
    ("columns", "options", "message"),
    [
        ({}, {"confounds": "AGE"}, "'age' is the target"),
        ({}, {"target": None}, "--target"),
        ({"age": [40]}, {}, "is '40' for every subject"),
        ({"age": [np.nan]}, {}, "No subject is left: no value for 'age'"),
        ({}, {"target": "site"}, r"3 classes, and fewer than 5 subjects in .Guys. \(4\)"),
        ({"dx": [1, 2, 3]}, {"target": "dx", "categorical": "dx"}, "3 classes"),
        ({"dx": [1, -9999]}, {"target": "dx"}, "--na-values -9999"),
        ({}, {"target": "sex", "positive_class": "X"}, "no 'X', only F, M"),
        ({}, {"categorical": "sight"}, "Nearest: site"),
        ({}, {"site_column": "site"}, "among the --confounds"),
        ({"part": ["train", "val"]}, {"split_column": "part"}, "not 'val'"),
        ({"part": ["train", "test"]}, {"split_column": "part", "groups": "site"}, "same person or group"),
        ({}, {"query": "site = 'HH'"}, "Compare with =="),
        ({}, {"query": "agee > 3"}, "no column 'agee'. Nearest: age"),
        ({}, {"query": "age"}, "true or false"),
        ({}, {"query": "site == 'Hammersmith'"}, "selects nobody.*never holds"),
        ({}, {"query": "site > 3"}, "holds 'Guys'"),
        ({}, {"query": "age.to_csv('x')"}, "may call only"),
        ({"iq": [100, -9999]}, {"query": "iq < 120"}, "--na-values -9999"),
        ({}, {"adjust_on": "age > 200"}, "--adjust-on"),
        ({}, {"confounds": "sex", "population": people().assign(sex="X")}, "'X', which no participant has"),
    ],
)
def test_refusals(columns, options, message):
    with pytest.raises(InputError, match=message):
        cohort(columns, **options)


@pytest.mark.parametrize(
    ("query", "n_left"),
    [
        ("AGE > 25 & Sex == 'm'", 4),
        ("site in ['guys', 'HH']", 8),
        ("site.isin(['guys'])", 4),
        ("`scan quality` != '1'", 6),
        ("`scan quality` != 1", 6),
        ("site.str.startswith('G') | age < 22", 5),
        ("iq != -9999", 8),
        ("passed", 6),
        ("passed == False and age.notna()", 6),
    ],
)
def test_queries_read_the_table_as_the_analysis_does(query, n_left):
    columns = {"scan quality": [1, 2], "iq": [100, 110, -9999], "passed": ["TRUE", "FALSE"]}
    assert len(cohort(columns, query=query)) == n_left


def test_design_columns_and_population():
    found = cohort(
        {"family": ["b", "b", "a", "a"], "part": ["Train", "train", "TEST", "test"]},
        confounds=["sex", "site"],
        groups="family",
        split_column="part",
        adjust_on="sex == 'F'",
        site_column="SEX",
        population=pd.DataFrame({"Age": [50, 60, None], "sex": ["m", "f", "f"], "site": ["IOP"] * 3}),
    )
    assert list(found.groups[:4]) == [0, 0, 1, 1]
    assert list(found.in_training[:4]) == [True, True, False, False]
    assert list(found.controls[:2]) == [True, False]
    assert found.site.name == "sex"
    assert list(found.population.target.values) == [50, 60]
    assert [list(confound.codes) for confound in found.population.confounds] == [[1, 0], [2, 2]]


@pytest.mark.parametrize(
    "control", ["NL", "CU", "HV", "TYP", "Typically Developing", "Unchecked", "Nondemented", "no dementia"]
)
def test_controls_are_the_negative_class(control):
    assert cohort({"dx": ["AD", control]}, target="dx").target.levels == (control, "AD")


@pytest.mark.parametrize(
    ("columns", "site"),
    [
        ({"sex": "FM", "site": "AABB"}, "site"),
        ({"scanner": "ABC", "SITE_ID": "AABB"}, "SITE_ID"),
        ({"ethnicity": "ABC", "ward": "AABB"}, "ward"),
        ({"g": "FM"}, None),
        ({"ward": "AB", "coil": "AABB"}, None),
    ],
)
def test_the_site_does_not_depend_on_the_order_of_the_confounds(columns, site):
    for names in (list(columns), list(columns)[::-1]):
        found = cohort({name: list(levels) for name, levels in columns.items()}, confounds=names)
        assert (found.site and found.site.name) == site


def test_a_site_that_repeats_another_confound_hands_on_its_role():
    found = cohort({"scanner": ["x", "y", "z"]}, confounds=["scanner", "sex", "site"])
    assert (found.site.name, found.with_confounds([0, 1]).site.name) == ("site", "scanner")
    assert found.with_confounds([1]).site is None


def test_a_condition_makes_two_classes(tmp_path):
    cdr = np.resize([0, 0.5, np.nan, 2], 12)
    table = people().assign(CDR=cdr)
    options = {"target": "cdr > 0", "confounds": "sex", "population": table[:4]}
    inputs = load(features=table.join(regions(), on="participant_id").drop(columns="age"), **options)
    assert inputs.cohort.target.levels == ("False", "True")
    assert list(inputs.cohort.target.codes) == [0, 1, 1] * 3
    assert list(inputs.cohort.population.target.codes) == [0, 1, 1]
    assert inputs.cohort.excluded[0] == ("sub-3", (Cause.MISSING, "no value for 'cdr > 0'"))
    assert list(inputs.table[0].labels) == list(regions().columns)
    features = masked(tmp_path, volumes(tmp_path, 12))
    in_a_node = cohort_for(features, groups(participants=table, **options)[0])
    assert list(in_a_node.target.codes) == [0, 1, 1] * 3
    named = load(participants=table.assign(**{"CDR > 0": table["age"]}), target="CDR > 0").cohort
    assert list(named.target.values) == list(table["age"])
    with pytest.raises(InputError, match=r"no column 'CRD'. Nearest: CDR"):
        load(participants=table, target="CRD > 0")
    with pytest.raises(InputError, match="made from 'age', so that cannot also be a confound"):
        load(participants=table, target="age > 30", confounds="age")


def test_train_on_marks_rows_and_survives_storing(tmp_path):
    found = cohort(confounds="site", train_on="sex == 'F'")
    stored = read_cohort(write_cohort(tmp_path / "cohort.nc", found))
    assert list(stored.trainable) == list(people()["sex"] == "F")
    assert list(stored.take(np.array([1, 0])).trainable) == [False, True]
    with pytest.raises(InputError, match=r"--train-on .* selects nobody"):
        cohort(confounds="site", train_on="age > 200")


@dataclass(frozen=True, kw_only=True)
class WithNewRoles(ParticipantOptions):
    """All that a new option needs is its line in the table."""

    calibrate_on: str | None = option(None, "rows to calibrate on", role=RoleKind.CONDITION)
    stratify_by: tuple[str, ...] = option((), "columns to stratify by", role=RoleKind.COVARIATES)


def test_a_new_option_that_names_columns_is_read_narrowed_stored_and_traced(tmp_path):
    table = people().assign(hand=["L", "R", "R"] * 4)
    table.loc[11, "hand"] = None

    def read(**roles):
        options = WithNewRoles(participants=table, target="age", confounds="site", **roles)
        return gather(options, FeatureOptions(), MaskOptions(), need_features=False).cohort

    found = read(calibrate_on="sex == 'F'", stratify_by="HAND")
    assert [reason.text for _, reason in found.excluded] == ["no value for 'hand'"]
    stored = read_cohort(
        write_cohort(
            tmp_path / "a.nc", without(found, {found.subjects[0]: Reason(Cause.IMPLAUSIBLE, "suspect")})
        )
    )
    (hand,) = stored.variables("stratify_by")
    assert [hand.levels[code] for code in hand.codes] == list(table["hand"][1:11])
    assert list(stored.selection("calibrate_on")) == list(table["sex"][1:11] == "F")
    with pytest.raises(InputError, match="--calibrate-on selects nobody"):
        without(
            found,
            dict.fromkeys(
                found.subjects[found.selection("calibrate_on")], Reason(Cause.IMPLAUSIBLE, "suspect")
            ),
        )

    files = [write_cohort(tmp_path / f"{sex}.nc", read(calibrate_on=f"sex == '{sex}'")) for sex in "FM"]
    with pytest.raises(InputError, match=r"differ in the calibrate_on\."):
        agreed({path: lineage_of(path, "cohort") for path in files})


def test_the_sentences_of_an_older_format_get_their_causes(tmp_path):
    path = shutil.copy(Path(__file__).parents[2] / "formats/nodes-2/cohort.nc", tmp_path)
    causes = {
        "not selected by --query": Cause.NOT_SELECTED,
        "in the images only at other sessions": Cause.UNMATCHED,
        "no value for 'not in use'": Cause.MISSING,
        "--outliers drop: 'age' is 1965": Cause.IMPLAUSIBLE,
        "moved": Cause.OTHER,
    }
    with h5py.File(path, "r+") as file:
        meta = json.loads(file.attrs["meta"]) | {"excluded": list(zip("abcde", causes, strict=True))}
        file.attrs["meta"] = json.dumps(meta)
    assert {reason.text: reason.cause for _, reason in read_cohort(path).excluded} == causes


def test_the_excluded_keep_their_site_and_class(tmp_path):
    table = people().assign(reason=["a", "b"] * 6, score=[0.0, 1.5, 2.5] * 4)
    table.loc[0, "site"], table.loc[1, "score"] = None, None
    found = load(participants=table, target="score > 0", confounds=["site", "reason", "age"]).cohort
    found = without(found, {found.subjects[0]: Reason(Cause.IMPLAUSIBLE, "suspect")})
    columns = read_cohort(write_cohort(tmp_path / "cohort.nc", found)).excluded_columns()
    assert list(columns) == ["participant_id", "reason", "score > 0", "site", "reason_"]
    assert columns["score > 0"] == [None, "False", "True"]
    assert columns["site"] == [table["site"][1], None, table["site"][2]]
    assert columns["reason_"] == ["b", "a", "a"]


def test_groups_for_the_gap_may_be_codes_and_may_be_missing(tmp_path):
    found = cohort({"stage": [10, None, 2]}, confounds="site", gap_by="stage")
    stored = read_cohort(write_cohort(tmp_path / "cohort.nc", found)).take(np.arange(3)).gap_groups
    assert (len(found), stored.levels, list(stored.codes)) == (12, ("2", "10"), [1, -1, 0])
    with pytest.raises(InputError, match="--gap-by compares from 2 to 20 groups"):
        cohort({"stage": [1, None]}, confounds="site", gap_by="stage")


def test_excluded_rows_with_one_id_keep_their_own_sites():
    lost = pd.DataFrame({"participant_id": "no_filename", "age": np.nan, "site": ["HH", "IOP", "Guys"]})
    found = load(participants=pd.concat([people(), lost]), target="age", confounds="site").cohort
    assert found.excluded_columns()["site"] == ["HH", "IOP", "Guys"]
