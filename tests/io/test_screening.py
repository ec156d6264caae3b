from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from support.files import SHAPE, groups, load, masked, people, save_image, volume, volumes

from nipype_confound import InputError, adapt, predict, run_analysis
from nipype_confound.cli import main
from nipype_confound.io.inputs import cohort_for

N = 60
RNG = np.random.default_rng(0)
PEOPLE = people(N).assign(
    age=RNG.normal(50, 10, N).round(),
    sleep=RNG.integers(5, 10, N),
    dx=RNG.integers(0, 2, N),
    score=RNG.normal(size=N),
)
FEATURES = pd.DataFrame(RNG.normal(2.5, 0.1, (N, 8)), PEOPLE["participant_id"]).add_suffix("_thickness")


def spoiled(frame, column, value, row=6):
    frame = frame.astype({column: float})
    frame.iloc[row, frame.columns.get_loc(column)] = value
    return frame


def scaled(factor):
    return FEATURES.mul(np.where(np.arange(N) == 6, factor, 1), axis=0)


MISTAKES = {
    "a year for an age": ({"participants": spoiled(PEOPLE, "age", 1965)}, "'age' is 1965"),
    "in the target": ({"participants": spoiled(PEOPLE, "score", -4e5)}, "'score' is -400000"),
    "a high code": ({"participants": spoiled(PEOPLE, "sleep", 777)}, "'sleep' is 777"),
    "a negative code": ({"participants": spoiled(PEOPLE, "sleep", -7)}, "'sleep' is -7"),
    "a corrupt cell": ({"features": spoiled(FEATURES, "2_thickness", 4.3e15)}, r"is 4.3e\+15"),
    "larger units": ({"features": scaled(1000)}, "about (9.0|1.00) times"),
    "smaller units": ({"features": scaled(0.1)}, "about 0.(09.|1.?) times"),
}


def read(**options):
    usual = {
        "participants": PEOPLE,
        "features": FEATURES,
        "target": "score",
        "confounds": ["age", "sleep", "site"],
    }
    return load(**usual | options)


@pytest.mark.parametrize("kind", MISTAKES)
def test_a_value_that_would_decide_the_result_is_refused_dropped_or_kept(kind):
    options, what = MISTAKES[kind]
    with pytest.raises(InputError, match=f"(?s){what}.* for 'sub-7'.*--outliers drop.*--outliers keep"):
        read(**options)
    dropped = read(outliers="drop", **options)
    assert [subject for subject, _ in dropped.cohort.excluded] == ["sub-7"]
    np.testing.assert_array_equal(dropped.table[1], options.get("features", FEATURES).drop("sub-7"))
    assert list(dropped.cohort.target.values) == list(PEOPLE["score"].drop(6))
    kept = read(outliers="keep", **options).cohort
    assert len(kept) == N and "'sub-7'" in kept.warnings[0]


def test_clean_and_skewed_data_pass_without_a_word():
    ventricles = pd.DataFrame(RNG.lognormal(8, 1, (N, 40)), FEATURES.index).add_prefix("v")
    sparse = (ventricles * (RNG.random((N, 40)) < 0.1)).add_prefix("wmh")
    participants = PEOPLE.assign(mood=RNG.integers(-2, 3, N), mmse=30 - RNG.negative_binomial(0.6, 0.2, N))
    inputs = read(
        participants=participants, features=[FEATURES, ventricles, sparse], confounds=["mood", "mmse"]
    )
    assert not inputs.suspects


def test_an_unusual_value_is_named_and_used():
    cohort = read(features=spoiled(FEATURES * 3 - 5, "2_thickness", 7.5)).cohort
    assert len(cohort) == N and "'2_thickness' is 7.5 for 'sub-7'" in " ".join(cohort.notes)


def with_measure(name, value, n_held, mean=2500, sd=500, n=N):
    values = np.random.default_rng(1).normal(mean, sd, N)
    return FEATURES.assign(**{name: np.where(np.arange(N) < n_held, value, values)})[:n]


@pytest.mark.parametrize(
    ("name", "value", "n_held", "scale"),
    [
        ("lh_insula_thickness", 0, 1, (2.5, 0.05)),
        ("lh_insula_thickness", 0, 35, (2.5, 0.6)),
        ("lh_insula_ThickAvg", -0.5, 2, (2.5, 0.2)),
        ("rh_entorhinal_area", 0, 2, (400, 120)),
        ("Left-Hippocampus", 0, 20, (4000, 400)),
        ("region 7", 0, 3, (0.5, 0.05)),
        ("region 7", -1, 3, (2500, 300)),
    ],
)
def test_a_value_that_a_measure_cannot_take_leaves_its_subject_out(name, value, n_held, scale):
    found, blank = (read(features=with_measure(name, own, n_held, *scale)) for own in (value, np.nan))
    assert list(found.cohort.subjects) == list(FEATURES.index[n_held:]) and len(blank.cohort) == N
    assert np.isfinite(found.table[1]).all()
    kept = read(features=with_measure(name, value, n_held, *scale), outliers="keep").cohort
    assert len(kept) == N and f"'{name}' is" in kept.warnings[0]


@pytest.mark.parametrize(
    "name", ["lesion_volume", "WM-hypointensities", "5th-Ventricle", "n_microbleeds", "thickness_change"]
)
@pytest.mark.parametrize("n_held", [2, 40])
def test_a_true_zero_is_data(name, n_held):
    inputs = read(features=with_measure(name, 0, n_held, sd=100))
    assert len(inputs.cohort) == N and not inputs.suspects


def test_zero_is_a_value_of_a_centred_thickness_and_of_a_lesion_by_region():
    rng = np.random.default_rng(2)
    loads = rng.beta(0.7, 1, N) * (rng.random(N) < 0.8)
    features = FEATURES.assign(z_thickness=rng.normal(size=N).round(1), **{"Left-Putamen": loads})
    assert (features[["z_thickness", "Left-Putamen"]] == 0).any().all()
    assert len(read(features=features).cohort) == N


def test_a_zero_in_a_target_is_missing_if_its_name_says_so_and_else_refused():
    values = np.where(np.arange(N) < 3, 0, np.random.default_rng(3).normal(100, 15, N))
    participants = PEOPLE.assign(FIQ=values, outcome=values, dose=values)
    assert [len(read(participants=participants, target=name).cohort) for name in ("FIQ", "dose")] == [
        N - 3,
        N,
    ]
    with pytest.raises(InputError, match=r"(?s)'outcome' is 0 for 3 subjects.*--outliers keep"):
        read(participants=participants, target="outcome")


def test_check_counts_the_subjects_that_a_run_would(tmp_path, capsys):
    PEOPLE.to_csv(tmp_path / "people.csv", index=False)
    spoiled(FEATURES, "2_thickness", 0).to_csv(tmp_path / "regions.csv")
    files = ["--participants", str(tmp_path / "people.csv"), "--features", str(tmp_path / "regions.csv")]
    assert main(["check", *files, "--target", "score", "--confounds", "site"]) == 0
    assert f"{N - 1} subjects; 1 left out" in capsys.readouterr().out


def test_half_of_a_cohort_in_other_units_is_refused():
    with pytest.raises(InputError, match=r"(?s)times the usual values for 'sub-31'.*and 18 more"):
        read(features=FEATURES.mul(np.repeat([1, 1000], N // 2), axis=0))


def test_a_code_among_two_classes_does_not_make_a_score():
    options = {"participants": spoiled(PEOPLE, "dx", 9), "target": "dx"}
    with pytest.raises(InputError, match=r"(?s)'dx' is 9 for 'sub-7'.*--na-values 9"):
        read(**options)
    assert read(outliers="drop", **options).cohort.target.levels == ("0", "1")


def test_what_only_a_dropped_subject_had_goes_with_them():
    participants = PEOPLE.assign(coil=np.where(np.arange(N) == 6, "old", "new"))
    participants.loc[6, "site"] = "Aberdeen"
    options = {"participants": participants, "features": scaled(255), "outliers": "drop"}
    cohort = read(confounds=["coil", "site"], population=participants, **options).cohort
    (site,) = cohort.confounds
    assert site.levels == ("Guys", "HH", "IOP") and list(site.codes) == [n % 3 for n in range(N) if n != 6]
    assert list(cohort.population.confounds[0].codes) == list(site.codes)
    with pytest.raises(InputError, match="Without 'sub-7', 'coil' has one value"):
        read(target="coil", **options)


@pytest.mark.parametrize("factor", [255, 1 / 255])
def test_a_scan_in_other_units_is_found_and_does_not_shape_the_mask(tmp_path, factor):
    files = volumes(tmp_path, 12)
    save_image(Path(files[6]), volume(7) * np.float32(factor))
    features = masked(tmp_path / "all", files, mask_threshold=0.55)
    others = masked(tmp_path / "others", files[:6] + files[7:], mask_threshold=0.55)
    assert list(features.space.labels) == list(others.space.labels)
    options = {"participants": people(), "target": "age"}
    with pytest.raises(InputError, match="times the usual values for 'sub-7'"):
        cohort_for(features, groups(**options)[0])
    assert list(cohort_for(features, groups(outliers="drop", **options)[0]).subjects) == list(others.subjects)


def test_one_wild_voxel_is_named(tmp_path):
    files = volumes(tmp_path, 12)
    save_image(Path(files[6]), volume(7) + 1e9 * (np.arange(np.prod(SHAPE)) == 99).reshape(SHAPE))
    cohort = cohort_for(masked(tmp_path, files), groups(participants=people(), target="age")[0])
    assert "the image reaches 1e+09 for 'sub-7'" in cohort.notes[-1]


def test_new_subjects_are_screened_against_the_training_sample(tmp_path):
    quick = {"strategies": "adjusted-train", "folds": 2, "permutations": 0, "nprocs": 1, "quiet": True}
    run_analysis(
        participants=PEOPLE, features=FEATURES, target="score", confounds=["age"], out_dir=tmp_path, **quick
    )
    model, usual = (
        tmp_path / "models" / "adjusted-train.nc",
        {"participants": PEOPLE[5:8], "features": FEATURES},
    )
    clean = predict(model, **usual)
    for kind in ("a year for an age", "a corrupt cell", "larger units", "smaller units"):
        options = usual | {name: table[5:8] for name, table in MISTAKES[kind][0].items()}
        with pytest.raises(InputError, match="for 'sub-7'"):
            predict(model, **options)
        assert list(predict(model, outliers="drop", **options)["participant_id"]) == ["sub-6", "sub-8"]
    dropped = predict(model, **usual | {"features": scaled(255)}, outliers="drop")
    np.testing.assert_allclose(dropped["predicted"], clean["predicted"][[0, 2]])


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    rng, folder = np.random.default_rng(4), tmp_path_factory.mktemp("trained")
    features = FEATURES.assign(
        skewed=rng.lognormal(5, 0.5, N),
        centred=rng.normal(size=N),
        lesion_volume=rng.normal(900, 100, N),
        sparse=rng.lognormal(size=N) * (rng.random(N) < 0.3),
        flag=1.0 * (np.arange(N) > 1),
    )
    quick = {"strategies": "adjusted-train", "folds": 2, "permutations": 0, "nprocs": 1, "quiet": True}
    run_analysis(
        participants=PEOPLE, features=features, target="score", confounds="age", out_dir=folder, **quick
    )
    return folder / "models" / "adjusted-train.nc", features


@pytest.mark.parametrize(
    ("name", "code", "n"),
    [
        ("2_thickness", 0, 1),
        ("2_thickness", 9, 1),
        ("skewed", 0, 20),
        ("skewed", 99, 60),
        ("centred", -1, 20),
        ("age", 0, 1),
    ],
)
def test_a_column_that_has_become_one_code_is_refused(trained, tmp_path, name, code, n):
    model, features = trained
    new = {"participants": PEOPLE[:n], "features": features[:n]}
    new |= {key: table.assign(**{name: code}) for key, table in new.items() if name in table}
    with pytest.raises(InputError, match=f"'{name}' is {code} for"):
        predict(model, **new)
    if n >= 20:
        with pytest.raises(InputError, match=f"'{name}' is {code} for"):
            adapt(model, tmp_path / "local.nc", target="score", **new)


def test_new_subjects_may_all_have_a_true_zero(trained):
    model, features = trained
    assert (
        len(predict(model, participants=PEOPLE, features=features.assign(lesion_volume=0, sparse=0, flag=0)))
        == N
    )


def test_the_population_is_screened_too():
    members = people(60).assign(age=lambda table: table["age"].mask(table.index == 4, 1965))
    options = {"participants": people(), "target": "age", "confounds": ["site"], "population": members}
    with pytest.raises(InputError, match="'age' is 1965 for 'row 5 of --population'"):
        load(**options)
    assert len(load(**options, outliers="drop").cohort.population.target.values) == 59
