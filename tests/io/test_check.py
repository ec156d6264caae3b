import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from support.files import load, people, regions, save, save_image, volume, volumes

from nipype_confound.cli import main
from nipype_confound.io.inputs import summary_lines


@pytest.fixture
def study(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save(people(24).assign(sex=np.resize(["F", "M", "M", "F", "F"], 24)), "people.csv")
    save(
        regions(23).assign(IMAGEUID=range(700, 723)).rename(lambda name: name.upper()),
        "regions.tsv",
        sep="\t",
    )
    return ["--participants", "people.csv", "--target", "age", "--confounds", "sex", "site", "--folds", "3"]


def test_it_shows_how_each_file_was_read_without_nipype_and_writes_nothing(study, tmp_path):
    program = "import sys; from nipype_confound.cli import main; sys.exit(main() or 'nipype' in sys.modules)"
    options = [
        "--features",
        "regions.tsv",
        "--strategies",
        "adjusted",
        "adjusted-train",
        "--adjust-on",
        "age > 0",
    ]
    done = subprocess.run(
        [sys.executable, "-c", program, "check", "out", *study, *options], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    for phrase in (
        "regions.tsv (tab-separated, 23 rows): IDs in 'participant_id'",
        "sub-1 = SUB-1; sub-12 = SUB-12; sub-23 = SUB-23",
        "23 subjects; 1 left out.\n  not in regions.tsv (1): sub-24",
        "Target 'age': a quantity from 20.25 to 53.25",
        "Confound 'site': 3 levels, Guys (8), HH (8), IOP (7); the site",
        "insula, cuneus, fusiform",
        "describe the subjects: IMAGEUID",
        "--adjust-on has no effect on adjusted.",
    ):
        assert phrase in done.stdout
    assert sorted(path.name for path in tmp_path.iterdir()) == ["people.csv", "regions.tsv"]


@pytest.mark.parametrize("with_atlas", [False, True])
def test_it_reads_every_image_and_refuses_as_a_run_would(study, tmp_path, capsys, with_atlas):
    files = volumes(tmp_path, 24)
    save_image(Path(files[6]), 255 * volume(7))
    atlas = ["--atlas", save_image(tmp_path / "atlas.nii", np.ceil(8 * volume(99)))] if with_atlas else []
    arguments = ["check", *study, "--images", "sub-*", *atlas]
    assert main(arguments) == 2
    said = capsys.readouterr()
    assert "24 subjects" in said.out and "--outliers keep" not in said.out
    assert "times the usual values for 'sub-7'" in said.err
    assert main([*arguments, "--outliers", "drop"]) == 0
    assert "23 subjects; 1 left out" in capsys.readouterr().out
    assert main([*arguments, "--outliers", "drop", "--folds", "24"]) == 2
    assert "24 folds need" in capsys.readouterr().err


def test_an_option_of_one_value_cannot_be_given_two(study, capsys):
    with pytest.raises(SystemExit, match="2"):
        main(["run", "out", *study, "--target", "sex"])
    assert "--target takes one value, and is given both 'age' and 'sex'" in capsys.readouterr().err
    assert main(["check", *study, "--features", "regions.tsv", "--folds", "4"]) == 0
    assert "both '3' and '4'. The last is used." in capsys.readouterr().err


@pytest.mark.parametrize("command", ["check", "run"])
@pytest.mark.parametrize(
    "stray", [["--query", "age", "b.csv"], ["--quiet", "yes"], ["--features", "f", "out"]]
)
def test_a_stray_word_is_never_the_output_folder(study, capsys, command, stray):
    with pytest.raises(SystemExit, match="2"):
        main([command, *study, *stray, *(["--seed", "1", "out"] if command == "check" else [])])
    assert "Put OUT and any MODEL before the options" in capsys.readouterr().err


@pytest.mark.parametrize(
    "places", [["study"], ["study", "out"], ["study", "out", "group"], ["study", "group"]]
)
def test_it_checks_a_bids_derivative(study, tmp_path, capsys, places):
    for space in ("MNI", "T1w"):
        volumes(tmp_path / "study", 24, f"sub-{{0}}/anat/sub-{{0}}_space-{space}_label-GM_probseg.nii")
    ages = [*people(23)["age"] + 30, "89+"]
    save(people(24).assign(age=ages), tmp_path / "study" / "participants.tsv", sep="\t")
    arguments = ["check", *places, *study[2:]]
    assert main(arguments) == 2 and "--space MNI" in capsys.readouterr().err
    assert main([*arguments, "--space", "MNI"]) == 0
    said = capsys.readouterr().out
    assert "Features: 175 values from each of 24 scans" in said and "to 89 or more" in said
    assert not (tmp_path / "out").exists()


def test_a_run_opens_with_the_voxels_that_any_lesion_fills(tmp_path):
    lesions = np.random.default_rng(0).random((24, 6, 7, 5)) < 0.05
    files = [save_image(tmp_path / f"sub-{i}.nii", np.float32(own)) for i, own in enumerate(lesions, start=1)]
    inputs = load(participants=people(24), images=files, target="age", confounds="sex")
    assert f"Features: about {lesions.any(axis=0).sum()} values from each of 24 scans" in summary_lines(
        inputs
    )


def test_one_fault_is_one_reason_and_a_row_without_an_id_is_nobody():
    values = np.random.default_rng(0).uniform(2, 3, (30, 3))
    values[[0, 1, 2], [0, 1, 2]] = 0
    features = pd.DataFrame(values, people(30)["participant_id"]).add_suffix("_thickness")
    table = pd.concat([people(30), people(2).assign(participant_id=None)], ignore_index=True)
    said = "\n".join(
        summary_lines(load(participants=table, features=features, target="age", confounds="sex"))
    )
    assert "27 subjects; 3 left out.\n  no measurement: a feature is 0 (3): sub-1, sub-2, sub-3" in said
    assert "has no ID in 2 rows (31, 32)" in said
