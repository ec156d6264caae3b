import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from support.files import people, regions, save, save_image, volume, volumes

from nipype_confound.cli import main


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
