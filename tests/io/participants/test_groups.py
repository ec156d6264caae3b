"""Rows of one person or family stay together, whether or not the user says so. All values are simulated."""

import numpy as np
import pandas as pd
import pytest
from support.files import load, save, save_image

from nipype_confound import InputError, run_analysis, run_evaluation
from nipype_confound.api.check import check

N = 40
PERSON = np.arange(N) // 2
IDS = [f"sub-{row:03}" for row in range(N)]
MODEL = {"target": "y", "confounds": ["site"]}
QUICK = {"strategies": ["images-only"], "permutations": 0, "folds": 4, "nprocs": 1, "quiet": True}


def tables(ids=IDS, likeness=0.0, **columns):
    """The target is a person's own, and has nothing to do with the features."""
    rng, index = np.random.default_rng(0), pd.Index(ids, name="participant_id")
    people = {"y": rng.normal(size=N)[PERSON], "site": np.array(["A", "B"])[PERSON % 2], **columns}
    values = likeness * rng.normal(size=(N, 60))[PERSON] + rng.normal(size=(N, 60))
    features = pd.DataFrame(values, index).add_prefix("f")
    return {"participants": pd.DataFrame(people, index), "features": features, **MODEL}


def checked(folder, options):
    files = {
        name: save(own, folder / f"{name}.csv") for name, own in options.items() if hasattr(own, "to_csv")
    }
    return [str(line) for line in check(options | files)]


def groups_of(cohort, ids=IDS):
    """In the order of `ids`, numbered as they appear."""
    return list(pd.factorize(pd.Series(cohort.units, cohort.subjects)[ids])[0])


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("sub-{:02}_ses-A", "sub-{:02}_ses-B"),
        ("sub-{:02}_task-rest_run-1", "sub-{:02}_task-nback_run-1"),
        ("OAS1_{:04}_MR1", "OAS1_{:04}_MR2"),
        ("S{}V1", "S{}V2"),
        ("P{}", "P{}_rescan"),
        ("P{}_bl", "P{}_m12"),
        ("P{}_20190301", "P{}_2021-11-30"),
    ],
)
def test_ids_that_differ_only_in_the_occasion_are_one_person(first, second):
    ids = [form.format(person) for person in range(N // 2) for form in (first, second)]
    assert groups_of(load(**tables(ids)).cohort, ids) == list(PERSON)
    assert groups_of(load(**tables(ids), repeated_scans=True).cohort, ids) == list(PERSON)
    assert load(**tables(ids), groups="none").cohort.groups is None


@pytest.mark.parametrize("n_rescans", [0, 20])
@pytest.mark.parametrize(
    "others",
    [
        [f"MaxMun_d_{51329 + i:07}" for i in range(16)],
        [f"MaxMun_d_{51329 + i:07}" for i in range(3)],
        [f"site2_{sex}{i}" for sex in "mf" for i in range(1, 4)],
    ],
)
def test_a_site_whose_ids_look_like_occasions_is_no_person(others, n_rescans):
    first = [f"Pitt_{50003 + i:07}" for i in range(N - len(others) - n_rescans)]
    n_rescans = min(n_rescans, len(first))
    rescans = [f"{name}_v2" for name in first[:n_rescans]]
    ids = [*first, *others, *rescans]
    ids += [f"Yale_{i:07}" for i in range(N - len(ids))]
    cohort = load(**tables(ids)).cohort
    unit = dict(zip(cohort.subjects, cohort.units, strict=True))
    assert len(set(unit.values())) == N - n_rescans
    assert all(unit[name] == unit[name.removesuffix("_v2")] for name in rescans)


def test_a_person_who_has_a_name_and_no_number_is_still_one_person():
    ids = ["pilot_v1", "pilot_v2", *(f"P{i:03}" for i in range(N - 2))]
    assert groups_of(load(**tables(ids)).cohort, ids) == [0, *range(N - 1)]


@pytest.mark.parametrize(
    "form",
    [
        "scan_{row}",
        "sub-{sex}{person:02}",
        "site{odd}_m{row:02}",
        "{person}_HC{odd}",
        "site-{odd}_sub-{person}_ses-1",
        "T{row}",
    ],
)
def test_other_ids_are_different_people(form):
    ids = [form.format(row=row, odd=row % 2, person=row // 2, sex="MF"[row % 2]) for row in range(N)]
    assert load(**tables(ids)).cohort.groups is None


@pytest.mark.parametrize(
    "columns",
    [
        {"family_id": [f"fam{person}" for person in PERSON]},
        {"rel_family_id": PERSON},
        {"Mother_ID": 5000 + PERSON},
        {"person": 700 + PERSON},
        {"pair": PERSON, "zygosity": "MZ"},
        {"cotwin": np.take(IDS, np.arange(N) ^ 1)},
    ],
)
def test_a_column_of_families_or_people_is_heeded(columns):
    assert groups_of(load(**tables(**columns)).cohort) == list(PERSON)


@pytest.mark.parametrize("mark", [None, 0, "singleton"])
def test_a_mark_for_no_family_links_nobody(mark):
    cohort = load(**tables(family_id=[person + 1 if person < 5 else mark for person in PERSON])).cohort
    assert groups_of(cohort) == [*PERSON[:10], *range(5, 35)]


@pytest.mark.parametrize(
    "columns",
    [
        {"family": np.resize(["yes", "no"], N)},
        {"family_income": 1000 * PERSON},
        {"household": np.resize([1, 2, 2, 3, 4], N)},
        {"twin_id": np.resize([1, 2], N)},
        {"person": 700 + PERSON, "sex": np.resize(["F", "M"], N)},
    ],
)
def test_a_name_alone_or_repeats_alone_are_not_enough(columns):
    assert load(**tables(**columns)).cohort.groups is None


def test_rescans_under_other_ids_are_scored_as_if_declared():
    def r2(**options):
        results = run_analysis(**tables(likeness=4, ward=PERSON), **QUICK, **options)
        return results.metrics.set_index(["strategy", "metric"]).loc[("images-only", "r2"), "value"]

    assert r2() == r2(groups="ward") < r2(groups="none") - 0.2


def test_evidence_adds_to_the_declared_groups():
    cohort = load(
        **tables(likeness=4, ward=(np.arange(N) + 1) % 4 // 2 + np.arange(N) // 4 * 2), groups="ward"
    )
    assert groups_of(cohort.cohort) == list(np.arange(N) // 4)


def test_a_test_subjects_rescan_does_not_train(tmp_path):
    split = np.where(np.arange(N) < 29, "train", "test")
    lines = checked(tmp_path, {**tables(likeness=4, split=split), "split_column": "split"})
    assert "Marked 'train' but not trained on, being in a test subject's group: sub-028." in lines
    with pytest.raises(InputError, match=r"divides groups.*--groups none"):
        checked(
            tmp_path, {**tables(likeness=4, split=np.resize(["train", "test"], N)), "split_column": "split"}
        )


def test_check_and_run_find_the_same_rescans_among_images(tmp_path):
    given = tables(likeness=4)
    maps = 20 + given.pop("features").to_numpy(np.float32).reshape(N, 3, 4, 5)
    given["images"] = [save_image(tmp_path / f"{name}.nii", own) for name, own in zip(IDS, maps, strict=True)]
    cohort = run_analysis(**given, **QUICK).cohort
    assert groups_of(cohort) == list(PERSON)
    assert {*cohort.notes, "20 groups, each kept on one side of every split"} <= set(checked(tmp_path, given))
    assert run_analysis(**given, **QUICK, groups="none").cohort.groups is None


def test_paths_name_the_person_where_the_ids_do_not(tmp_path):
    given = tables()
    maps = 20 + given.pop("features").to_numpy(np.float32).reshape(N, 3, 4, 5)
    images = [
        save_image(tmp_path / f"sub-{row // 2:02}" / f"ses-{row % 2}" / "gm.nii", maps[row])
        for row in range(N)
    ]
    assert groups_of(load(**given, images=images, subject_ids=IDS).cohort) == list(PERSON)


def test_outside_predictions_are_grouped_by_name(tmp_path):
    people = tables(family_id=PERSON)["participants"]
    table = people.assign(model=people["y"] + np.random.default_rng(1).normal(size=N), fold=np.arange(N) % 4)
    with pytest.raises(InputError, match="from their own group"):
        run_evaluation(predictions=save(table, tmp_path / "p.csv"), prediction_columns=["model"], **MODEL)
