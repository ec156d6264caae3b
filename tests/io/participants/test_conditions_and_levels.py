"""Conditions in three-valued logic, and the spellings of levels. All values are simulated."""

import sqlite3

import numpy as np
import pandas as pd
import pytest
from support.files import load, people, regions

from nipype_confound import InputError, adapt, predict, run_analysis

N = 60
TABLE = people(N).assign(
    years=np.arange(N) + 5,
    cdr=np.resize([0, 0.5, np.nan, 2], N),
    mmse=np.resize([30, np.nan, 22, 27, 25], N),
    dx=np.resize(np.array(["CN", "AD", None, "MCI", "CN", "AD", "MCI"], object), N),
)


def cohort(columns=None, **options):
    table = TABLE.assign(
        **{name: np.resize(np.array(own, object), N) for name, own in (columns or {}).items()}
    )
    return load(participants=table, **{"target": "age", **options}).cohort


def in_sql(condition):
    """Each subject's 1, 0 or NaN, by SQLite's own three-valued logic."""
    connection = sqlite3.connect(":memory:")
    TABLE.to_sql("people", connection)
    answer = pd.read_sql(f"select participant_id, ({condition}) as truth from people", connection)
    connection.close()
    return answer.set_index("participant_id")["truth"]


@pytest.mark.parametrize(
    ("condition", "sql"),
    [
        ("cdr != 0", None),
        ("not cdr > 0", None),
        ("dx not in ('AD', 'MCI')", None),
        ("cdr > 0 or mmse < 24", None),
        ("not (cdr > 0 and mmse < 26)", None),
        ("cdr * 20 != mmse - 20", None),
        ("~dx.isin(['AD'])", "dx != 'AD'"),
        ("~mmse.between(24, 27) | (dx == 'CN')", "mmse not between 24 and 27 or dx == 'CN'"),
        ("~dx.str.startswith('M')", "dx not like 'M%'"),
        ("0 < cdr <= 1", "cdr > 0 and cdr <= 1"),
        ("cdr != 0 or cdr.isna()", "cdr != 0 or cdr is null"),
        ("dx in ['CN', 'n/a']", "dx == 'CN' or dx is null"),
        ("years >= '18'", "years >= 18"),
        ("years.between('9', '30.0') and cdr in ['0.50', '2']", "years between 9 and 30 and cdr in (0.5, 2)"),
    ],
)
def test_every_option_reads_a_condition_as_sql_does(condition, sql):
    truth = in_sql(sql or condition)
    assert list(cohort(query=condition).subjects) == list(truth.index[truth == 1])
    classes = cohort(target=condition)
    assert dict(zip(classes.subjects, classes.target.codes, strict=True)) == truth.dropna().to_dict()
    marked = cohort(train_on=condition, adjust_on=condition, gap_by=condition)
    assert list(marked.trainable) == list(marked.controls) == list(truth == 1)
    assert list(marked.gap_groups.codes) == list(truth.fillna(-1))


@pytest.mark.parametrize(
    ("values", "query", "n_left"),
    [
        (["M", "male", "F", "?"], "x == 'Male'", 30),
        (["M", "male", "F", "?"], "x != 'm'", 15),
        (["M", "F"], "x != 'female'", 30),
        (["CN", "AD", "Unknown"], "x != 'CN'", 20),
        (["CN", "AD", "Unknown"], "x == 'unknown' or x == 'AD'", 40),
        (["CN", "AD", "-9999"], "x != 'CN'", 20),
        (["HC", "control", "AD"], "x in ['HC', 'control']", 40),
        (["site A", "site B"], "x != 'site C'", 60),
        (["ses-2", "ses-10", None], "x > 'ses-9'", 20),
        (["2020-9-30", "2020-10-01 00:00:00"], "x <= '2020-09-30'", 30),
        (["2020-9-30", "2020-10-01 00:00:00"], "x != '2020-10-01'", 30),
        (["89+", 61, 40], "x != '89+' and x > 50", 20),
        (["yes", "N", None], "not x", 20),
    ],
)
def test_conditions_on_text(values, query, n_left):
    assert len(cohort({"x": values}, query=query)) == n_left


@pytest.mark.parametrize(
    ("values", "query", "message"),
    [
        ([9, 18], "x > '9 years'", "needs a number"),
        (["55-60", 61, 40], "x > '50'", "holds '55-60'"),
        ([1, 2], "x != 'M'", "holds only numbers"),
        (["M", "F", 1, 2], "x == 'M'", "numbers .1, 2. as well as words"),
        (["mild", "severe"], "x > 'mild'", "order of the alphabet"),
        (["01/02/2020", "03/01/2019"], "x > '02/01/2020'", "write dates as"),
        (["patient", "control"], "x != 'patinet'", "but not 'patient'"),
        (["HC", "control", "AD"], "x == 'HC'", "but not 'control'"),
        ([1, None], "x != None", "isna"),
        ([0, 1, 2, 0, 99], "x != 0", "--na-values 99"),
    ],
)
def test_conditions_that_would_mislead_are_refused(values, query, message):
    with pytest.raises(InputError, match=message):
        cohort({"x": values}, train_on=query)


@pytest.mark.parametrize(
    ("values", "codes"),
    [
        (["M", "male", "F", "Female", "w"], [0, 0, 1, 1, 1]),
        (["Y", "yes", "TRUE", "no", "N"], [0, 0, 0, 1, 1]),
        (["R", "right", "Right-handed", "L", "left"], [0, 0, 0, 1, 1]),
        (["Guy's", "Guys", "NYU_1", "NYU 1", "NYU_2"], [0, 0, 1, 1, 2]),
        (["Z\u00fcrich", "Zurich", "site A", "site AB", "A", "AB"], [0, 0, 1, 2, 3, 4]),
        (["Controls", "control", "ctrl", "patient"], [0, 0, 0, 1]),
        (["A+T-", "A-T+", "A-T-", "x1.5T", "x15T"], [0, 1, 2, 3, 4]),
        (["+", "-"], [0, 1]),
        (["none", "SSRI", "declined", "ND"], [0, 1, 2, 3]),
        (["M", "F", "?", "unknown", "-", "Not reported", "n.a.", "-9", "999", "#REF!"], [0, 1] + 8 * [None]),
    ],
)
def test_which_spellings_are_one_level(values, codes):
    expected = pd.Series(np.resize(np.array(codes, float), N), TABLE["participant_id"]).dropna()
    for role in ("target", "confounds"):
        found = cohort({"x": values}, **{role: "x"})
        variable = found.confounds[0] if found.confounds else found.target
        assert list(found.subjects) == list(expected.index)
        assert list(pd.factorize(variable.codes)[0]) == list(expected)


@pytest.mark.parametrize(
    ("values", "options", "message", "way_out"),
    [
        (["P", "patient", "control"], {}, "'P' and 'patient'", {"categorical": "x"}),
        (["HC", "CN", "AD"], {}, "'CN' and 'HC'", {"categorical": "x"}),
        (["S01", "S1", "S2"], {}, "'S01' and 'S1'", {"categorical": "x"}),
        (["M", "F", 0], {"categorical": "x"}, "as well as words", {"na_values": "0"}),
        ([1, 2, 3, -1], {"categorical": "x"}, "--na-values -1", {"outliers": "keep"}),
        ([1, 2, 3, 9], {"categorical": "x"}, "--na-values 9", {"na_values": "9"}),
    ],
)
@pytest.mark.parametrize("role", ["target", "confounds", "gap_by"])
def test_doubtful_levels_are_refused_with_a_way_out(values, options, message, way_out, role):
    with pytest.raises(InputError, match=message):
        cohort({"x": values}, **options, **{role: "x"})
    assert len(cohort({"x": values}, **options, **way_out, **{role: "x"})) >= 40


def test_a_diagnosis_in_codes_is_no_score():
    with pytest.raises(InputError, match="--categorical 'DX'"):
        cohort({"DX": [1, 2, 3]}, target="DX")


def test_a_mark_for_missing_is_no_family():
    found = cohort({"family": ["fam 1", "Fam_1", "fam 2", "fam 3", "unknown"]}, groups="family")
    assert len(found) == 48 and list(found.groups[:4]) == [0, 0, 1, 2]


def test_subjects_without_a_diagnosis_are_predicted_but_in_no_group(tmp_path):
    options = {"strategies": "images-only", "folds": 2, "permutations": 0, "nprocs": 1, "quiet": True}
    results = run_analysis(
        participants=TABLE,
        features=regions(N),
        target="age",
        confounds="sex",
        train_on="cdr == 0",
        gap=True,
        out_dir=tmp_path,
        **options,
    )
    assert list(results.tables["group_gaps"]["n"]) == [15, 30]
    assert results.predictions["participant_id"].nunique() == N


def test_new_subjects_may_spell_their_levels_otherwise(tmp_path):
    options = {"strategies": "adjusted-train", "folds": 2, "permutations": 0, "nprocs": 1, "quiet": True}
    usual = {"participants": TABLE, "features": regions(N)}
    run_analysis(**usual, target="age", confounds=["sex", "site"], out_dir=tmp_path, **options)
    model = tmp_path / "models" / "adjusted-train.nc"
    other = TABLE.replace({"sex": {"M": "male", "F": "Female"}, "site": {"Guys": "Guy's"}})
    other.loc[::4, "sex"] = "F"
    expected = predict(model, **usual)
    pd.testing.assert_frame_equal(predict(model, **usual | {"participants": other}), expected)
    other.loc[0, "sex"] = "unknown"
    assert list(predict(model, **usual | {"participants": other})["participant_id"]) == list(
        TABLE["participant_id"][1:]
    )
    adapted = []
    for name, table in (("a.nc", TABLE), ("b.nc", other)):
        local = usual | {"participants": table[1:].assign(site="Oslo")}
        adapt(model, tmp_path / name, target="age", **local)
        adapted.append(predict(tmp_path / name, **local))
    pd.testing.assert_frame_equal(*adapted)
