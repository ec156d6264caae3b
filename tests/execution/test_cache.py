"""What the work folder serves again, what it does not, and what is left of it afterwards."""

import os
import shutil
import tempfile
from pathlib import Path

import nibabel as nib
import pytest
from support.harness import QUICK, change_a_score, contents, cut_short, image_of, inputs, numbers, run

from nipype_confound import InputError, run_analysis
from nipype_confound.execution import nodes
from nipype_confound.execution.nodes import Job
from nipype_confound.interfaces import base
from nipype_confound.interfaces.design import MakeSplits
from nipype_confound.interfaces.inputs import LoadTables

READING = {"sample_0", "assemble"}
FITTING = {"kernels_0", "fit", "permute_0", "evaluate", "collect", "write"}


@pytest.fixture
def again(data, tmp_path):
    """Run the study's images with one work folder, and return the nodes that ran."""
    job = [
        "run",
        tmp_path / "out",
        *inputs(data, images=True),
        *QUICK,
        "--nprocs",
        1,
        "-w",
        tmp_path / "work",
    ]
    assert run(*job).says(0).ran >= READING | FITTING
    return lambda *options: run(*job, *options).says(0).ran


def test_only_what_depends_on_a_change_runs_again(again, data, tmp_path):
    seen = [numbers(tmp_path / "out")]
    assert again() == {"write"}
    assert numbers(tmp_path / "out") == seen[0]

    change_a_score(data)
    assert again() & (READING | FITTING) == FITTING
    seen.append(numbers(tmp_path / "out"))

    shutil.copyfile(image_of(data, "sub-01"), image_of(data, "sub-02"))
    ran = again()
    assert ran >= READING | FITTING and "split" not in ran
    seen.append(numbers(tmp_path / "out"))
    assert len({tables["metrics.tsv"] for tables in seen}) == 3
    ran = again("--permutations", 6)
    assert ran >= {"describe", "shuffle", "permute_0", "evaluate", "collect", "write"}
    assert not ran & {*READING, "split", "audit", "kernels_0", "fit"}


def test_other_images_of_the_same_size_and_time_are_not_mistaken_for_the_first(data, tmp_path):
    """Unpacking an archive can give every file one time, and uncompressed images have one size."""
    for path in data.glob("sub-*/anat/*.nii"):
        image = nib.load(path)
        nib.save(nib.Nifti1Image(image.dataobj[::-1] ** 4, image.affine), path.with_suffix(".other.nii"))
    for path in data.glob("sub-*/anat/*.nii"):
        os.utime(path, (1e9, 1e9))
    options = {
        "participants": data / "participants.tsv",
        "target": "score",
        "confounds": ["site"],
        "nprocs": 1,
    }
    options |= {"strategies": ["images-only"], "folds": 2, "permutations": 0, "work_dir": tmp_path / "work"}
    first, other = (
        run_analysis(images=data / f"sub-*/anat/*{end}", **options) for end in ("seg.nii", "other.nii")
    )
    assert not first.metrics.equals(other.metrics)


def test_another_version_of_the_package_runs_everything_again(again, monkeypatch):
    make = base.Step.__init__
    monkeypatch.setattr(base.Step, "__init__", lambda step, **given: make(step, code_version="next", **given))
    assert again() >= READING | FITTING | {"split", "audit"}


def test_nodes_carry_a_version_that_follows_the_release_and_the_source(monkeypatch, tmp_path):
    assert Job(MakeSplits(), "split").inputs.code_version == base.code_version()
    monkeypatch.setattr(base, "__file__", str(tmp_path / "interfaces" / "base.py"))
    versions = set()
    for release, source in (("1", "a"), ("2", "a"), ("2", "b")):
        monkeypatch.setattr(base, "__version__", release)
        (tmp_path / "module.py").write_text(source)
        versions.add(base.code_version.__wrapped__())
    assert len(versions) == 3


def flip_a_bit(path):
    """As a failing disk would, which changes neither the size nor the date."""
    before, content = path.stat(), bytearray(path.read_bytes())
    if content:
        content[len(content) // 2] ^= 1
    path.write_bytes(content)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


@pytest.mark.parametrize("nprocs", [1, 2])
def test_a_file_is_checksummed_once_when_it_is_made_and_once_when_it_is_reused(
    data, tmp_path, monkeypatch, nprocs
):
    def counted(path):
        with (tmp_path / "read").open("a") as log:
            print(path, file=log)
        return checksum(path)

    checksum = nodes._checksum
    monkeypatch.setattr(nodes, "_checksum", counted)
    for times in (1, 2):
        run("audit", tmp_path / "out", *inputs(data), "--nprocs", nprocs, "-w", tmp_path / "work").says(0)
        assert (tmp_path / "read").read_text().count("/audit/audit.nc") == times


@pytest.mark.parametrize(
    ("damage", "nprocs"),
    [(Path.unlink, 1), (cut_short, 2), (flip_a_bit, 2)],
    ids=["deleted", "truncated", "changed"],
)
@pytest.mark.slow
def test_damaged_cache_files_are_made_again(data, out, clean_out, tmp_path, damage, nprocs):
    """Each kind of file is damaged in a node of its own, none of which feeds another."""
    work = tmp_path / "work"
    job = ["run", out, *inputs(data), *QUICK, "--nprocs", nprocs, "-w", work]
    run(*job).says(0)
    victims = {"kernels_0": "*.nc", "shuffle": "result_*.pklz", "audit": "_files.json", "weigh": "_0x*.json"}
    for node, pattern in [*victims.items(), ("split", "_node.pklz"), ("split", "_inputs.pklz")]:
        (path,) = work.rglob(f"{node}/{pattern}")
        damage(path)
    ran = run(*job).says(0).ran
    assert ran >= {"kernels_0", "shuffle", "audit"} and "split" not in ran
    assert numbers(out) == numbers(clean_out)

    for path in work.rglob("*.*"):
        damage(path)
    run(*job).says(0)
    assert numbers(out) == numbers(clean_out)


def test_an_outdated_result_does_not_stay_where_a_lost_job_would_have_put_its_own(data, tmp_path):
    def node(id_column):
        job = Job(LoadTables(features=str(data / "regions.tsv"), id_column=id_column), "load")
        job.base_dir, job.config = (
            str(tmp_path),
            {"execution": {"hash_method": "timestamp", "remove_unnecessary_outputs": False}},
        )
        return job

    node("participant_id").run()
    result = tmp_path / "load" / "result_load.pklz"
    assert node("participant_id").is_cached() == (True, True) and result.exists()
    assert node("other").is_cached() == (False, False) and not result.exists()


def test_the_default_work_folder_keeps_what_we_did_not_make(data, out):
    work = Path(f"{out}.nipype-work")
    (work / "mine").mkdir(parents=True)
    (work / "mine" / "notes.txt").write_text("mine")
    run("audit", out.with_name("audit"), *inputs(data), "-w", work / "mine").says(0)
    before = contents(work)
    run("run", out, *inputs(data), *QUICK).says(0)
    assert contents(work) == before
    assert (work / "mine" / "nipype_confound_wf").stat().st_mode & 0o077 == 0


def test_a_work_folder_inside_the_output_is_refused(data, out, tmp_path):
    (tmp_path / "link").symlink_to(out)
    run("run", out, *inputs(data), *QUICK, "-w", tmp_path / "link" / "work").says(
        2, "outside the output folder"
    )


@pytest.mark.parametrize("nprocs", [1, 2])
def test_without_an_output_folder_no_file_is_left(data, tmp_path, monkeypatch, nprocs):
    (here := tmp_path / "here").mkdir()
    monkeypatch.chdir(here)
    monkeypatch.setattr(tempfile, "tempdir", str(here))
    options = {
        "participants": data / "participants.tsv",
        "images": data / "sub-*/anat/*.nii",
        "nprocs": nprocs,
    }
    options |= {
        "target": "score",
        "confounds": ["site"],
        "strategies": ["images-only"],
        "folds": 2,
        "permutations": 0,
    }
    before = set(tmp_path.rglob("*"))
    assert len(run_analysis(**options).predictions) == 48
    with pytest.raises(InputError, match="threshold"):  # raised by a node, once the images are read
        run_analysis(**options, mask_threshold=1000)
    assert set(tmp_path.rglob("*")) == before
    assert Path.cwd() == here
