"""The output folder is a valid BIDS derivative, and only our own files in it are ever replaced."""

import json
import signal
from pathlib import Path

import numpy as np
import pytest
from support.harness import QUICK, contents, inputs, numbers, run

from nipype_confound import InputError, RunError, __version__
from nipype_confound.io.bids.derivative import MANIFEST, check_folder, claim_folder, publishing


def provenance(out):
    return json.loads((out / "group" / "provenance.json").read_text())


def publish(out, **files):
    with publishing(out, "run") as staging:
        for name, text in files.items():
            (staging / name).write_text(text)


def test_a_run_is_valid_bids_and_records_how_it_was_made(data, tmp_path, validate):
    out = tmp_path / "out"
    run("run", out, *inputs(data, images=True), *QUICK, "--seed", 7).says(0)
    assert validate(out) == []
    record = provenance(out)
    assert set(record["sources"]) == {str(path) for path in (data / "participants.tsv", *data.rglob("*.nii"))}
    assert record["options"].items() >= {"seed": 7, "folds": 2, "strategies": ["images-only"]}.items()
    assert record["versions"].items() >= {"nipype_confound": __version__, "numpy": np.__version__}.items()
    description = json.loads((out / "dataset_description.json").read_text())
    assert description["SourceDatasets"] == [{"URL": data.as_uri()}]

    (out / ".bidsignore").unlink()
    assert validate(out), "the validator should object to the tables once they are not ignored"


@pytest.mark.parametrize("command", ["audit", "power", "predict"])
def test_the_other_commands_write_valid_bids(data, clean_out, tmp_path, validate, command):
    out, model = tmp_path / "out", clean_out / "models" / "images-only.nc"
    arguments = {
        "audit": [out, *inputs(data)],
        "power": [out, *inputs(data, target="diagnosis"), "--draws", 10],
        "predict": [model, out, "--features", data / "regions.tsv"],
    }
    run(command, *arguments[command]).says(0)
    assert validate(out) == []
    record = provenance(out)
    assert record["command"] == command and record["versions"]["numpy"] == np.__version__
    assert str(data / "regions.tsv") in record["sources"]


def test_both_levels_of_the_bids_app_write_valid_bids(data, tmp_path, validate):
    out = tmp_path / "out"
    run("bids", data, out, "participant").says(0)
    assert validate(out) == []
    run("bids", data, out, "group", "--target", "score", "--confounds", "site", *QUICK).says(0)
    assert validate(out) == []
    assert len(list(out.glob("sub-*/*.shard"))) == 48

    before = contents(out)
    run("bids", data, out, "participant", "--participant-label", "03").says(0)
    assert contents(out) == before


def test_fewer_strategies_leave_no_stale_file_and_the_users_files_stay(data, tmp_path, clean_out):
    out = tmp_path / "out"
    run("run", out, *inputs(data), *QUICK, "--strategies", "adjusted", "weighted").says(0)
    assert any("adjusted" in name for name in contents(out))
    mine = {"README": b"mine", "group/notes.tsv": b"mine", "models/old.nc": b"mine"}
    for name, content in mine.items():
        (out / name).write_bytes(content)
    run("run", out, *inputs(data), *QUICK).says(0)
    assert contents(out).keys() == contents(clean_out).keys() | mine.keys()
    assert contents(out).items() >= mine.items()
    assert numbers(out).items() >= numbers(clean_out).items()


@pytest.mark.parametrize("name", ["dataset_description.json", "report.html", "group"])
def test_a_folder_with_someone_elses_files_is_refused_before_the_work(data, tmp_path, name):
    (out := tmp_path / "out").mkdir()
    (out / name).write_text("mine")
    assert not run("run", out, *inputs(data)).says(2, name, "did not write").ran
    assert contents(out) == {name: b"mine"}


def test_a_file_of_ours_that_the_user_changed_is_not_replaced(out):
    metrics = out / "group" / "metrics.tsv"
    metrics.write_text(metrics.read_text().replace("mse", "MSE"))
    with pytest.raises(InputError, match=r"group/metrics\.tsv"):
        check_folder(out, "run")
    metrics.unlink()
    check_folder(out, "run")


def test_a_file_that_appears_during_the_run_is_not_replaced(out):
    (out / "extra").write_text("mine")
    before = contents(out)
    with pytest.raises(RunError, match="holds extra"):
        publish(out, extra="ours")
    assert contents(out) == before


def test_the_results_of_another_command_are_not_replaced(out):
    with pytest.raises(InputError, match="results of `run`"):
        check_folder(out, "audit")
    before = contents(out)
    claim_folder(out)
    assert contents(out) == before


@pytest.mark.parametrize("text", ['{"comm', "[]", "{}"])
def test_a_damaged_list_of_our_files_is_refused(out, text):
    (out / MANIFEST).write_text(text)
    with pytest.raises(InputError, match="damaged"):
        check_folder(out, "run")


def test_ctrl_c_waits_until_all_the_files_are_in_place(tmp_path, monkeypatch):
    publish(tmp_path, a="old", b="old")
    replace = Path.replace
    monkeypatch.setattr(
        Path, "replace", lambda *paths: (signal.raise_signal(signal.SIGTERM), replace(*paths))
    )
    handler = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            publish(tmp_path, a="new", b="new")
    finally:
        signal.signal(signal.SIGTERM, handler)
    assert {(tmp_path / name).read_text() for name in "ab"} == {"new"}


@pytest.mark.parametrize("moves", range(3))
def test_a_crash_while_moving_mixes_no_results_and_the_next_run_clears_up(tmp_path, monkeypatch, moves):
    publish(tmp_path, a="old", b="old", c="old")
    steps = iter([Path.replace] * moves)
    with monkeypatch.context() as patch, pytest.raises(RuntimeError, match="power cut"):
        patch.setattr(Path, "replace", lambda *paths: next(steps, power_cut)(*paths))
        publish(tmp_path, a="new", b="new")
    assert not {b"old", b"new"} <= set(contents(tmp_path).values())
    publish(tmp_path, d="newer")
    assert [path.name for path in tmp_path.glob("[!.]*")] == ["d"]


def power_cut(*paths):
    raise RuntimeError("power cut")
