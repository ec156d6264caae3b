"""What the workers run at once, and what they do while idle."""

import itertools
import os
import sys
import time
from pathlib import Path

import pytest
from nipype import Workflow
from nipype.interfaces.base import SimpleInterface, TraitedSpec
from support.harness import wait_for

from nipype_confound.execution.nodes import Job
from nipype_confound.execution.runner import execute
from nipype_confound.options.table import ResourceOptions


class Pause(SimpleInterface):
    output_spec = TraitedSpec

    def _run_interface(self, runtime):
        began = time.time()
        time.sleep(0.2)
        Path("times").write_text(f"{began} {time.time()}")
        return runtime


class Import(SimpleInterface):
    output_spec = TraitedSpec
    late_imports = ("absent_module", "slow_module")

    def _run_interface(self, runtime):
        wait_for(Path(runtime.cwd).parents[1].joinpath("imported").exists)
        return runtime


def run(jobs, folder, **options):
    workflow = Workflow("wf")
    workflow.add_nodes(jobs)
    execute(workflow, ResourceOptions(plugin="MultiProc", nprocs=2, **options), folder, folder / "wf" / "a")


@pytest.mark.parametrize("needs", [{"mem_gb": 3}, {"mem_gb": 9}, {"threads": 2}])
def test_steps_that_do_not_fit_together_take_turns(tmp_path, needs):
    run([Job(Pause(), name, **needs) for name in "abc"], tmp_path, memory_gb=4)
    spans = sorted([*map(float, path.read_text().split())] for path in tmp_path.rglob("times"))
    assert len(spans) == 3 and all(one[1] <= following[0] for one, following in itertools.pairwise(spans))


def test_an_idle_worker_imports_ahead(tmp_path, monkeypatch):
    (tmp_path / "slow_module.py").write_text(f"import os; open({str(tmp_path / 'imported')!r}, 'w').close()")
    monkeypatch.syspath_prepend(tmp_path)
    run([Job(Import(), "a"), Job(Pause(), "b")], tmp_path)
    assert os.path.exists(tmp_path / "imported") and "slow_module" not in sys.modules
