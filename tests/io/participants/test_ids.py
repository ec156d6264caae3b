import numpy as np
import pandas as pd
import pytest
from support.files import load, people, regions, save, volumes

from nipype_confound import InputError
from nipype_confound.io.participants.ids import match_subjects


@pytest.mark.parametrize(
    ("subjects", "expected"),
    [
        (["sub-01", "sub-02"], {"01": "sub-01", "2": "sub-02", "SUB_01": "sub-01", "1.0": "sub-01"}),
        (["sub-1"], {"sub-10": None, "sub-10_T1w": None, "sub-2_run-1": None, "sub-11": None}),
        (["007", "7"], {"sub-007": "007", "sub-7": "7"}),
        (["IXI002-Guys-0828"], {"mwc1IXI002-Guys-0828-T1": "IXI002-Guys-0828", "IXI002-Guys-08281": None}),
        (["001", "1001"], {"mwc1001": "001", "smwp11001": "1001"}),
        (["2", "12"], {"s12": "12", "p12": None, "subject2": "2"}),
        (["A", "A_2"], {"s8mwp1A_T1": "A", "s8mwp1A_2_T1": "A_2"}),
        (["1", "2", "3"], {"2_scan_1": "2", "3_scan_1": "3", "9_scan_1": None}),
        (["502", "503", "1"], {"Pitt_00502": "502", "UM_1_00503": "503", "X_1": "1"}),
        (["2", "9"], {"2.9": None, "2.0": "2"}),
        (["a.nii", "b.nii"], {"a": "a.nii", "ab": None}),
        (["IXI002", "07"], {"mwp1rIXI002_T1": "IXI002", "s6mwmwp1r07": "07"}),
    ],
)
def test_labels_are_matched_by_whole_words(subjects, expected):
    assert match_subjects(subjects, list(expected), "the images") == list(expected.values())


def test_a_label_that_fits_two_subjects_is_refused():
    with pytest.raises(InputError, match="'07' could be any of the subjects '007', '7'"):
        match_subjects(["7", "007"], ["07"], "the images")


def test_ids_stay_text_and_sort_naturally(tmp_path):
    table = save(people(3).assign(participant_id=["010", "007", "9"]), tmp_path / "people.csv")
    inputs = load(
        participants=table, features=regions(3).set_axis([9, 10, 7]).rename_axis("id"), target="age"
    )
    assert list(inputs.cohort.subjects) == ["007", "9", "010"]
    np.testing.assert_array_equal(inputs.table[1], regions(3).iloc[[2, 0, 1]])
    assert "spelled differently" in inputs.cohort.notes[0] and "007 = 7" in inputs.account[-1]


def test_nobody_inherits_the_features_of_someone_left_out():
    table = people(4).assign(participant_id=["7", "007", "8", "9"])
    inputs = load(
        participants=table, features=regions(3).set_axis(["7", "8", "9"]), target="age", query="age > 21"
    )
    assert list(inputs.cohort.subjects) == ["8", "9"]


def test_a_mismatch_shows_both_sides_and_the_column_that_fits():
    table = people().assign(scan=lambda frame: frame["participant_id"], participant_id=list("abcdefghijkl"))
    with pytest.raises(InputError, match=r"holds 'a', 'b'.*against 'sub-1'.*Try --id-column 'scan'"):
        load(participants=table, features=regions(), target="age")


def test_two_rows_of_features_matter_only_for_a_subject_in_use():
    features = pd.concat([regions(), regions()[:1]])
    with pytest.raises(InputError, match="2 rows for 'sub-1'"):
        load(participants=people(), features=features, target="age")
    assert len(load(participants=people(), features=features, target="age", query="age > 21").cohort) == 11


def test_row_numbers_are_never_taken_for_ids(tmp_path):
    numbered, unlabelled = people(4).assign(participant_id=[1, 2, 3, 4]), regions(4).reset_index(drop=True)
    with pytest.raises(InputError, match="The features have only row numbers"):
        load(participants=numbered, features=unlabelled, target="age")
    with pytest.raises(InputError, match="The participants have only row numbers"):
        load(participants=numbered[["sex", "age"]], images=volumes(tmp_path), target="age")
    with pytest.raises(InputError, match="No subject of the participants"):
        load(participants=numbered, features=save(unlabelled, tmp_path / "f.csv", index=True), target="age")
    inputs = load(participants=numbered[["sex", "age"]], features=unlabelled, target="age")
    np.testing.assert_array_equal(inputs.table[1], unlabelled)


@pytest.mark.parametrize("rows", [[0, 1, 3, 4, 6, 7, 9], [7, 6, 5, 4, 3, 2, 1, 0], [0, 2, 11], [2, 3, 5, 8]])
def test_tables_that_number_their_rows_differently_are_refused(tmp_path, rows):
    kept, values = people()[["sex", "age"]].iloc[rows], regions().to_numpy()[rows]
    anew = pd.DataFrame(values, columns=regions().columns)
    files = save(kept, tmp_path / "p.csv", index=True), save(anew, tmp_path / "f.csv", index=True)
    with pytest.raises(InputError, match="row numbers"):
        load(participants=kept, features=anew, target="age")
    with pytest.raises(InputError):
        load(participants=files[0], features=files[1], target="age")
    named = [table.rename_axis("participant_id") for table in (kept, regions().reset_index(drop=True))]
    for participants, features in ((kept, anew.set_axis(kept.index)), named):
        inputs = load(participants=participants, features=features, target="age")
        np.testing.assert_array_equal(inputs.table[1], regions().to_numpy()[sorted(rows)])


def test_an_unnamed_index_of_true_ids_may_be_in_any_order():
    ids = 50_002 + 3 * np.arange(12)
    tables = people()[["sex", "age"]].set_axis(ids), regions().set_axis(ids)[:1:-1]
    inputs = load(participants=tables[0], features=tables[1], target="age")
    np.testing.assert_array_equal(inputs.table[1], regions()[2:])


def test_a_misfiled_image_goes_by_its_own_name_and_sidecars_are_ignored(tmp_path):
    (misfiled,) = volumes(tmp_path, 1, "sub-2/sub-1_gm.nii")
    (other,) = volumes(tmp_path, 1, "sub-3/sub-3_gm.nii")
    (tmp_path / "sub-3" / "sub-3_gm.json").touch()
    inputs = load(participants=people(3), images=tmp_path / "*" / "*", target="age")
    assert (list(inputs.cohort.subjects), inputs.images) == (["sub-1", "sub-3"], [[misfiled], [other]])


def test_subjects_are_found_in_folder_names(tmp_path):
    files = volumes(tmp_path / "study_2", 3, "{}/mri/mwp1T1.nii")
    inputs = load(participants=people(), images=tmp_path / "**" / "mwp1*", target="age")
    assert inputs.images == [[path] for path in files]


def test_repeated_scans_need_declaring_and_stay_together(tmp_path):
    first, second = (volumes(tmp_path, 3, f"sub-{{0}}/ses-{n}/sub-{{0}}_ses-{n}_gm.nii") for n in (1, 2))
    options = {"images": first + second[:2], "target": "age"}
    with pytest.raises(InputError, match=r"(?s)'sub-1' has 2 images.*--repeated-scans.*ses-1_gm.*ses-2_gm"):
        load(participants=people(3), **options)
    cohort = load(participants=people(3), repeated_scans=True, **options).cohort
    assert list(cohort.subjects) == ["sub-1_ses-1", "sub-1_ses-2", "sub-2_ses-1", "sub-2_ses-2", "sub-3"]
    assert list(cohort.groups) == [0, 0, 1, 1, 2]

    visits = pd.concat([people(3).assign(session=2, age=[60, 70, 80]), people(3).assign(session=1)])
    inputs = load(participants=visits, repeated_scans=True, **options)
    assert list(inputs.cohort.target.values) == [20.25, 60, 21.75, 70, 23.25]
    assert inputs.images[1] == [second[0]]
    assert load(participants=visits, query="session == 2", **options).images == [
        [path] for path in second[:2]
    ]


def test_two_kinds_of_image_are_not_repeated_scans(tmp_path):
    images = volumes(tmp_path, 3, "sub-{}_label-GM_mod.nii") + volumes(
        tmp_path, 3, "sub-{}_label-GM_probseg.nii"
    )
    with pytest.raises(InputError, match="has 2 images"):
        load(participants=people(3), images=images, target="age", repeated_scans=True)


def test_subject_ids_that_contradict_the_file_names_are_refused(tmp_path):
    options = {"participants": people(3), "images": volumes(tmp_path, 3), "target": "age"}
    with pytest.raises(InputError, match="named after 'sub-1', but the subject ID in its place is 'sub-2'"):
        load(subject_ids=["sub-2", "sub-1", "sub-3"], **options)
    with pytest.raises(InputError, match="2 subject IDs for 3 images"):
        load(subject_ids=["sub-1", "sub-2"], **options)
