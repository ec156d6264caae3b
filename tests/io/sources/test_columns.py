"""Which columns become features."""

import numpy as np
import pandas as pd
import pytest
from support.files import groups, load, people, read_like, regions, save

from nipype_confound import InputError
from nipype_confound.io.inputs import cohort_for, gather_tables
from nipype_confound.store.features import FeatureFile, write_features

N = 40
RNG = np.random.default_rng(0)
PEOPLE = people(N).assign(dx=RNG.choice(["control", "patient"], N), age=RNG.uniform(20, 80, N).round(1))
IS_PATIENT = (PEOPLE["dx"] == "patient").to_numpy()
AGE = PEOPLE["age"].to_numpy()


def with_column(values, name="extra", **options):
    options = {"target": "dx", "confounds": ["age", "site"], **options}
    return load(participants=PEOPLE, features=regions(N).assign(**{name: values}), **options)


@pytest.mark.parametrize(
    ("values", "original"),
    [
        (1 + IS_PATIENT, "dx"),
        (np.where(np.arange(N) == 3, np.nan, -1.0 * IS_PATIENT), "dx"),
        (IS_PATIENT * RNG.integers(1, 4, N), "dx"),
        (12 * AGE, "age"),
        (np.log(AGE), "age"),
        (2020 - AGE.round(), "age"),
        (1 * (AGE > 50), "age"),
        (1 * (PEOPLE["site"] == "HH").to_numpy(), "site"),
    ],
    ids=["1 and 2", "with a gap", "subtypes", "months", "log", "birth year", "bins", "dummy"],
)
def test_a_recoding_is_withheld_and_named(values, original):
    inputs = with_column(values)
    np.testing.assert_array_equal(inputs.table[1], regions(N))
    assert f"only recode the target or a confound: 'extra' ({original})" in inputs.cohort.notes[0]


@pytest.mark.parametrize(
    "values",
    [
        IS_PATIENT + RNG.normal(0, 0.2, N),
        AGE + RNG.normal(0, 2, N),
        5.0 * (AGE.max() == AGE),
        RNG.integers(0, 3, N),
    ],
    ids=["strong effect", "follows a confound", "nearly always zero", "small counts"],
)
def test_a_real_measure_is_kept_without_a_word(values):
    inputs = with_column(values)
    assert "extra" in inputs.table[0].labels
    assert not inputs.cohort.warnings and not any("extra" in note for note in inputs.cohort.notes)


def test_a_recoding_in_a_features_file_is_refused(tmp_path):
    _, space, values, _ = gather_tables(*groups(features=regions(N).assign(arm=1 + IS_PATIENT))[:2])
    path = write_features(tmp_path / "features.nc", list(PEOPLE["participant_id"]), space, values)
    with pytest.raises(InputError, match="'arm' only recodes 'dx'"):
        cohort_for(FeatureFile(path), groups(participants=PEOPLE, target="dx")[0])


def test_a_near_copy_of_the_target_is_a_feature_only_by_its_own_name():
    copy = 1 + (IS_PATIENT ^ (np.arange(N) == 0))
    inputs = with_column(copy)
    assert "'extra' nearly repeats 'dx'" in inputs.cohort.warnings[0]
    np.testing.assert_array_equal(inputs.table[1], regions(N))
    assert "extra" in with_column(copy, columns=["*", "extra"]).table[0].labels


@pytest.mark.parametrize("name", ["IMAGEUID", "IID", "LONIUID", "scan_no", "X", "record_id"])
def test_an_identifier_is_a_feature_only_by_its_own_name(name):
    numbers = 5000 + 3 * RNG.permutation(N)
    inputs = with_column(numbers, name)
    assert name not in inputs.table[0].labels and name in inputs.cohort.notes[0]
    assert list(with_column(numbers, name, columns=name).table[0].labels) == [name]


def test_dates_and_phenotypes_among_the_features():
    assert "hold no numbers: when" in with_column("2021-03-04", "when").cohort.notes[0]
    assert "describe the subjects: scan_date" in with_column(44_000 + AGE % 7, "scan_date").cohort.notes[0]
    iq = RNG.normal(100, 15, N)
    assert "FIQ" not in with_column(iq, "FIQ").table[0].labels
    assert "FIQ" in with_column(iq, "FIQ", columns=["*", "FIQ"]).table[0].labels


def test_brackets_in_a_pattern_are_themselves_where_columns_have_them():
    features = regions().set_axis(["a [mm3]", "b [mm3]", "r3"], axis=1)
    for pattern, expected in (("*[mm3]", ["a [mm3]", "b [mm3]"]), ("r[0-9]", ["r3"])):
        space, _ = load(participants=people(), features=features, target="age", columns=pattern).table
        assert list(space.labels) == expected


def test_tables_of_different_measures_are_told_apart_by_file(tmp_path):
    def saved(*names, rows=slice(None)):
        return [save(regions()[rows] / (i + 1), tmp_path / name) for i, name in enumerate(names)]

    options = {"participants": people(), "target": "age"}
    space, values = load(features=saved("ROI_Vgm.csv", "ROI_Vwm.csv"), **options).table
    assert list(space.labels[[0, 3]]) == ["Vgm_insula", "Vwm_insula"]
    np.testing.assert_array_equal(values, np.hstack([regions(), regions() / 2]))
    new = load(False, features=saved("new_Vgm.csv", "new_Vwm.csv", rows=slice(1))[::-1])
    np.testing.assert_array_equal(read_like(space, new), values[:1])
    with pytest.raises(InputError, match=r"--label-by-file.*different people"):
        load(features=saved("a.csv", "b.csv"), **options)
    assert (
        load(features=saved("a.csv", "b.csv"), label_by_file=True, **options).table[0].labels[3] == "b_insula"
    )


def test_the_two_freesurfer_routes_agree_with_one_option(shared):
    derivatives = shared / "data" / "aomic" / "derivatives"
    ages = pd.DataFrame({"participant_id": ["sub-0001"], "age": [25.5]})

    def features(**options):
        _, space, _, notes = gather_tables(*groups(participants=ages, **options)[:2])
        return {name.replace("-Proper", "") for name in space.labels}, " ".join(notes)

    tables = [derivatives / "fs_stats" / pattern for pattern in ("*aseg*", "*thickness*")]
    (from_stats, said), (from_tables, also_said) = (
        features(freesurfer=derivatives / "freesurfer"),
        features(features=tables),
    )
    assert {"eTIV", "SurfaceHoles"} <= from_tables - from_stats
    assert "--regions-only" in said and "--regions-only" in also_said
    assert features(features=tables, regions_only=True)[0] == from_stats
