"""A disk that really fills: a small file system in a mount namespace of the test's own."""

import os
import subprocess
import sys

import pytest
from conftest import skip_or_fail
from support.harness import PATIENCE, QUICK, contents, inputs, numbers

pytestmark = pytest.mark.system
# The command runs with 200 kB to spare, and again once the ballast is gone.
SCRIPT = """
set -e
mount -t tmpfs -o size=64m tmpfs small
cp -r out small/out
fallocate -l $(($(df -B1 --output=avail small | tail -1) - 200000)) small/ballast
"$@" 2> errors && exit 1
cp -r "$OUT" after_fault
rm small/ballast "$OUT/group/metrics.tsv"
"$@"
cp -r "$OUT" resumed
"""


@pytest.mark.parametrize(
    ("out_dir", "work_dir"), [("out", "small/work"), ("small/out", "work")], ids=["work", "out"]
)
def test_a_full_disk_is_named_and_the_command_resumes(
    program, data, out, clean_out, tmp_path, out_dir, work_dir
):
    if os.geteuid():
        skip_or_fail("mounting a file system needs root")
    (tmp_path / "small").mkdir()
    command = [sys.executable, "-m", "nipype_confound", "run", out_dir, *inputs(data), *QUICK, "-w", work_dir]
    done = subprocess.run(
        [program("unshare"), "--mount", "sh", "-c", SCRIPT, "sh", *command],
        cwd=tmp_path,
        env={**os.environ, "OUT": out_dir},
        capture_output=True,
        text=True,
        timeout=2 * PATIENCE,
    )
    errors = (tmp_path / "errors").read_text()
    assert done.returncode == 0, errors + done.stderr
    *_, end_of_summary, message = errors.splitlines()
    assert end_of_summary.startswith("Features: ") and f"The disk that holds {tmp_path}/small/" in message, (
        errors
    )
    assert contents(tmp_path / "after_fault") == contents(clean_out)
    assert numbers(tmp_path / "resumed") == numbers(clean_out)
