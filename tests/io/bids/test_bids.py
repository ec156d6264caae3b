import json
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from support.files import groups, inside, load, masked, people, save, save_image, volume, volumes

from nipype_confound import InputError
from nipype_confound.data.cohort import Cause
from nipype_confound.io.bids.app import bids_options, extract_participants
from nipype_confound.io.bids.dataset import find_images
from nipype_confound.io.sources import images as shards
from nipype_confound.options.table import BidsOptions

MNI = "MNI152NLin2009cAsym"
NAME = "sub-{0}/anat/sub-{0}_space-MNI_label-GM_probseg.nii.gz"
IN_SESSION = "sub-{{0}}/ses-{0}/anat/sub-{{0}}_ses-{0}_space-MNI_label-GM_probseg.nii.gz"


def tree(folder, listing):
    for name in listing.read_text().split():
        if not re.search(r"sub-0(?!00)\d{3}", name):
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).touch()


def found(folder, **selection):
    return [Path(file.path).name for file in find_images(str(folder), BidsOptions(**selection))]


def tsv(frame, path):
    path.parent.mkdir(parents=True, exist_ok=True)
    save(frame, path, sep="\t")


def group_level(derivatives, selection=None, **given):
    return load(**bids_options(derivatives, None, BidsOptions(**selection or {}), given))


def test_the_right_files_are_chosen_in_a_real_fmriprep_tree(shared, tmp_path):
    tree(tmp_path, shared / "data/listings/openneuro_ds000001-fmriprep.txt")
    assert found(tmp_path, space=MNI) == [
        f"sub-{n:02}_space-{MNI}_res-2_label-GM_probseg.nii.gz" for n in range(1, 17)
    ]
    one = {"participant_label": "sub-03"}
    assert found(tmp_path, space="none", label="WM", **one) == ["sub-03_label-WM_probseg.nii.gz"]
    assert found(tmp_path, res="2", desc="preproc", **one) == [
        f"sub-03_space-{MNI}_res-2_desc-preproc_T1w.nii.gz"
    ]
    with pytest.raises(InputError, match=f"Choose one:\n  --space {MNI} --res 2\n  --space none --res none"):
        found(tmp_path)
    with pytest.raises(InputError, match=f"(?s)no image with --space MNI. It has:.*--space {MNI}"):
        found(tmp_path, space="MNI")
    with pytest.raises(InputError, match="has no sub-1"):
        found(tmp_path, participant_label="1")


def test_the_right_files_are_chosen_in_a_real_vbm_tree(shared, tmp_path):
    tree(tmp_path, shared / "data/listings/aomic_piop2_vbm_and_fmriprep_anat.txt")
    assert found(tmp_path / "derivatives/vbm") == [
        f"sub-{n:04}_desc-VBM_GMvolume.nii.gz" for n in range(1, 10)
    ]
    with pytest.raises(InputError, match="one pipeline's folder"):
        found(tmp_path / "derivatives")


def test_tables_come_from_the_raw_dataset(tmp_path):
    derivatives = tmp_path / "derivatives" / "smriprep"
    volumes(derivatives, 3, NAME)
    with pytest.raises(InputError, match=r"No participants.tsv.*--raw"):
        group_level(derivatives, target="age")
    tsv(people(4), tmp_path / "participants.tsv")
    tsv(
        pd.DataFrame({"participant_id": ["3", "1", "2"], "MMSE": [30, 21, 25]}),
        tmp_path / "phenotype/tests.tsv",
    )
    inputs = group_level(derivatives, target="mmse", confounds=["sex"])
    assert list(inputs.cohort.target.values) == [21, 25, 30]
    assert inputs.cohort.excluded == (("sub-4", (Cause.MISSING, "no value for 'MMSE'")),)
    assert any("unmodulated" in note for note in inputs.cohort.notes)
    assert str(tmp_path / "phenotype/tests.tsv") in inputs.sources

    elsewhere = derivatives.rename(tmp_path / "moved")
    assert len(group_level(elsewhere, {"raw": tmp_path}, target="age").cohort) == 3
    (elsewhere / "dataset_description.json").write_text(json.dumps({"DatasetLinks": {"raw": ".."}}))
    assert len(group_level(elsewhere, target="age").cohort) == 3


def test_each_session_has_its_own_values(tmp_path):
    tsv(people(3), tmp_path / "participants.tsv")
    _, later = (volumes(tmp_path, 3, IN_SESSION.format(session)) for session in ("a", "b"))
    for n in (1, 2, 3):
        sessions = pd.DataFrame({"session_id": ["ses-b", "ses-a"], "age": [60 + n, 50 + n]})
        tsv(sessions, tmp_path / f"sub-{n}/sub-{n}_sessions.tsv")
    with pytest.raises(InputError, match=r"sessions a, b. Choose one with --session"):
        group_level(tmp_path, target="age")
    inputs = group_level(tmp_path, {"session": "b"}, target="age", confounds=["sex"])
    assert list(inputs.cohort.target.values) == [61, 62, 63]
    assert inputs.images == [[path] for path in later]
    assert group_level(tmp_path, target="age", query="session_id == 'ses-b'").images == inputs.images
    cohort = group_level(tmp_path, target="age", repeated_scans=True).cohort
    assert list(cohort.target.values) == [51, 61, 52, 62, 53, 63]
    assert list(cohort.groups) == [0, 0, 1, 1, 2, 2]


def test_the_group_level_reuses_only_what_is_unchanged(tmp_path, monkeypatch):
    files, out = volumes(tmp_path / "in", 3, NAME), tmp_path / "out"
    kept = extract_participants(tmp_path / "in", out, BidsOptions(participant_label=["1", "2"]), groups()[2])
    assert [path.parent for path in kept] == [out / "sub-1", out / "sub-2"]
    options = bids_options(tmp_path / "in", out, BidsOptions(), {"participants": people(3)})
    read, scan_files = [], shards.ScanFiles
    monkeypatch.setattr(shards, "ScanFiles", lambda paths: read.append(paths[0]) or scan_files(paths))

    save_image(Path(files[1]), volume(7))
    features = masked(tmp_path, options["images"], extracted=options["extracted"])
    np.testing.assert_array_equal(features.read(), inside([1, 7, 3]))
    assert read == files[1:]
    masked(tmp_path, options["images"], extracted=options["extracted"], fwhm=4)
    assert read == files[1:] + files


def test_a_link_to_the_raw_data_is_a_uri_and_yields_to_the_enclosing_dataset(tmp_path):
    derivatives, other = tmp_path / "study" / "derivatives" / "smriprep", tmp_path / "my data"
    volumes(derivatives, 3, IN_SESSION.format("1+2"))
    tsv(people(3).assign(age=[71, 72, 73]), other / "participants.tsv")
    (derivatives / "dataset_description.json").write_text(
        json.dumps({"DatasetLinks": {"raw": other.as_uri()}})
    )
    assert list(group_level(derivatives, target="age").cohort.target.values) == [71, 72, 73]
    tsv(people(3), tmp_path / "study" / "participants.tsv")
    assert list(group_level(derivatives, target="age").cohort.target.values) == list(people(3)["age"])


def test_levels_are_heeded_in_a_table_merged_from_several_files(tmp_path):
    volumes(tmp_path, 3, NAME)
    tsv(people(3), tmp_path / "participants.tsv")
    tsv(people(3)[["participant_id"]].assign(hand=[1, 2, 3]), tmp_path / "phenotype/tests.tsv")
    (tmp_path / "phenotype/tests.json").write_text(json.dumps({"hand": {"Levels": dict.fromkeys("123", "")}}))
    assert group_level(tmp_path, target="age", confounds=["hand"]).cohort.confounds[0].levels == (
        "1",
        "2",
        "3",
    )
