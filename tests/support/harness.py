"""A small simulated study, and the command running on it in a process that a test can disturb."""

import contextlib
import multiprocessing
import os
import resource
import signal
import sys
import tempfile
import time
from pathlib import Path

import nibabel as nib
import numpy as np
import pandas as pd
import psutil

from nipype_confound import cli, load_results, predict, run_analysis  # noqa: F401  (before the forks)
from nipype_confound.interfaces import base
from nipype_confound.report import html, sections

PATIENCE = 240
"""Seconds after which waiting counts as a hang."""


def simulate(folder, n_subjects=48):
    """A BIDS derivative of tiny simulated images, with the same values as a table in regions.tsv."""
    rng = np.random.default_rng(0)
    subjects = [f"sub-{number:02d}" for number in range(n_subjects)]
    site, diagnosis = np.arange(n_subjects) % 2, np.arange(n_subjects) // 2 % 2
    score = np.round(site + rng.normal(size=n_subjects), 2)
    signal = np.c_[score, site, diagnosis] @ rng.normal(size=(3, 64))
    values = np.float32(20 + signal + rng.normal(size=signal.shape))
    for subject, row in zip(subjects, values, strict=True):
        image_of(folder, subject).parent.mkdir(parents=True)
        nib.save(nib.Nifti1Image(row.reshape(4, 4, 4), np.eye(4)), image_of(folder, subject))
    participants = {
        "score": score,
        "site": np.where(site, "A", "B"),
        "diagnosis": np.where(diagnosis, "patient", "control"),
    }
    index = pd.Index(subjects, name="participant_id")
    pd.DataFrame(participants, index).to_csv(folder / "participants.tsv", sep="\t")
    pd.DataFrame(values[:, :8], index).add_prefix("region_").to_csv(folder / "regions.tsv", sep="\t")
    return folder


def image_of(folder, subject):
    return folder / subject / "anat" / f"{subject}_space-MNI_desc-simulated_label-GM_probseg.nii"


def inputs(data, *, images=False, target="score"):
    """The options that name the study."""
    source = ["--images", data / "sub-*/anat/*.nii"] if images else ["--features", data / "regions.tsv"]
    return [*source, "--participants", data / "participants.tsv", "--target", target, "--confounds", "site"]


QUICK = ["--strategies", "images-only", "--folds", "2", "--permutations", "5"]


def change_a_score(data):
    table = pd.read_csv(data / "participants.tsv", sep="\t")
    table.loc[0, "score"] += 1
    table.to_csv(data / "participants.tsv", sep="\t", index=False)


def cut_short(path):
    os.truncate(path, path.stat().st_size // 2)


def contents(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def numbers(out):
    """The tables of an output folder, to the last digit."""
    assert load_results(out).table_names
    return {path.name: path.read_text() for path in (out / "group").glob("*.tsv")}


def wait_for(condition):
    deadline = time.monotonic() + PATIENCE
    while not (value := condition()):
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.02)
    return value


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE or not process.is_running()
    except psutil.NoSuchProcess:
        return True


def fill_disk(room=2000):
    """From now on, this process can write no file larger than `room` bytes."""
    resource.setrlimit(resource.RLIMIT_FSIZE, (room, room))


class Command:
    """``nipype-confound`` in a forked process group, which spares the imports and the report's figures.

    `hooks` maps a node's name to a function that is called as the node starts, in the node's process.
    The node named by `hold` waits until `release` is called.
    """

    def __init__(self, *arguments, hooks=None, hold=None):
        self._scratch = tempfile.TemporaryDirectory()
        self._folder = Path(self._scratch.name)
        (self._folder / "ran").mkdir()
        self._hooks = {**(hooks or {}), hold: self._hold}
        self.process = multiprocessing.get_context("fork").Process(target=self._main, args=[arguments])
        self.process.start()

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.join()
        self._scratch.cleanup()

    def held(self):
        """Wait for the held node to start, and return its process."""
        marks = wait_for(lambda: list(self._folder.glob("held-*")) or not self.process.is_alive())
        assert marks is not True, (self._folder / "errors").read_text()
        return psutil.Process(int(marks[0].name.removeprefix("held-")))

    def release(self):
        (self._folder / "released").touch()

    def finish(self):
        """Wait for the end, and note the exit `status`, the `errors` shown and the nodes that `ran`."""
        wait_for(lambda: not self.process.is_alive())
        self.status, self.errors = self.process.exitcode, (self._folder / "errors").read_text()
        self.ran = {path.name for path in (self._folder / "ran").iterdir()}
        return self

    def says(self, status, *phrases):
        """Check that the command ended with this status, and a short message that has these phrases."""
        assert self.status == status, self.errors
        assert all(str(phrase) in self.errors for phrase in phrases), self.errors
        assert "Traceback" not in self.errors and len(self.errors.splitlines()) <= 16, self.errors
        return self

    def _hold(self):
        (self._folder / f"held-{os.getpid()}").touch()
        wait_for((self._folder / "released").exists)

    def _main(self, arguments):
        os.setsid()
        signal.signal(signal.SIGINT, signal.default_int_handler)
        sys.stderr = (self._folder / "errors").open("a", buffering=1)
        os.dup2(sys.stderr.fileno(), 2)
        sys.unraisablehook = sys.__unraisablehook__
        sections.figures_of = lambda results: {}
        html.write_report = lambda results, folder, drawn: (folder / "report.html").write_text(repr(results))
        limited_threads = base.limited_threads  # the first thing that every step calls, in its own folder

        def hooked(n_threads):
            name = Path.cwd().name
            (self._folder / "ran" / name).touch()
            self._hooks.get(name, lambda: None)()
            return limited_threads(n_threads)

        base.limited_threads = hooked
        sys.exit(cli.main([str(argument) for argument in arguments]))


def run(*arguments, **details):
    with Command(*arguments, **details) as command:
        return command.finish()
