"""The budget within Slurm's allocations and within control groups, laid out as Linux shows them."""

import os
from types import SimpleNamespace

import pytest

from nipype_confound.execution import machine
from nipype_confound.execution.budget import memory_of
from nipype_confound.options.analysis import ResourceOptions

GIB = 2**30


@pytest.fixture(autouse=True)
def large_machine(monkeypatch, tmp_path):
    monkeypatch.setattr(machine, "_PROCESS", tmp_path)
    monkeypatch.setattr(machine.psutil, "virtual_memory", lambda: SimpleNamespace(total=64 * GIB))
    monkeypatch.setattr(machine.joblib, "cpu_count", lambda: 32)
    for name in [name for name in os.environ if name.startswith("SLURM_")]:
        monkeypatch.delenv(name)


@pytest.mark.parametrize(
    ("variables", "gib", "cores"),
    [
        ({}, 64, 32),
        ({"MEM_PER_NODE": 0}, 64, 32),
        ({"MEM_PER_NODE": 8192, "CPUS_ON_NODE": 2}, 8, 2),
        ({"MEM_PER_CPU": 2048, "CPUS_ON_NODE": 4}, 8, 4),
        ({"MEM_PER_GPU": 4096, "GPUS_ON_NODE": 2}, 8, 32),
    ],
)
def test_a_slurm_allocation(monkeypatch, variables, gib, cores):
    for name, value in variables.items():
        monkeypatch.setenv(f"SLURM_{name}", str(value))
    assert (memory_of(ResourceOptions()), machine.cores_here()) == (0.8 * gib, cores)


@pytest.mark.parametrize("root", ["/", "/slurm", "/slurm/job"], ids=["host", "branch", "container"])
@pytest.mark.parametrize("version", [1, 2])
def test_the_limit_of_an_enclosing_control_group(tmp_path, version, root):
    kind, names = (
        ("cgroup cgroup rw,cpu,memory", "cpu,memory") if version == 1 else ("cgroup2 cgroup2 rw", "")
    )
    (tmp_path / "cgroup").write_text(f"9:name=systemd:/elsewhere\n0:{names}:/slurm/job/step\n")
    (tmp_path / "mountinfo").write_text(
        f"1 0 8:1 / / rw - ext4 /dev/sda rw\n2 1 0:2 {root} {tmp_path}/mount rw shared:9 - {kind}\n"
    )
    job = tmp_path / "mount" / os.path.relpath("/slurm/job", root)
    (job / "step").mkdir(parents=True)
    name, unlimited = ("memory.limit_in_bytes", 2**63 - 4096) if version == 1 else ("memory.max", "max")
    (job / name).write_text(f"{8 * GIB}\n")
    (job / "step" / name).write_text(f"{unlimited}\n")
    assert machine.memory_here() == 8 * GIB
