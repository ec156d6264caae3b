"""The budget within Slurm's allocations and control groups, and when workers are worth starting."""

import os
from types import SimpleNamespace

import pytest

from nipype_confound import run_analysis
from nipype_confound.execution import resources
from nipype_confound.execution.local import MultiProc
from nipype_confound.execution.resources import memory_budget
from nipype_confound.options.table import ResourceOptions

GIB = 2**30


@pytest.fixture
def large_machine(monkeypatch, tmp_path):
    monkeypatch.setattr(resources, "_PROCESS", tmp_path)
    monkeypatch.setattr(resources.psutil, "virtual_memory", lambda: SimpleNamespace(total=64 * GIB))
    monkeypatch.setattr(resources.joblib, "cpu_count", lambda: 32)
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
def test_a_slurm_allocation(large_machine, monkeypatch, variables, gib, cores):
    for name, value in variables.items():
        monkeypatch.setenv(f"SLURM_{name}", str(value))
    assert (memory_budget(ResourceOptions()), resources.available_cores()) == (0.8 * gib, cores)


@pytest.mark.parametrize("root", ["/", "/slurm", "/slurm/job"], ids=["host", "branch", "container"])
@pytest.mark.parametrize("version", [1, 2])
def test_the_limit_of_an_enclosing_control_group(large_machine, tmp_path, version, root):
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
    assert resources.available_memory() == 8 * GIB


@pytest.mark.parametrize(
    ("options", "has_workers"),
    [({"nprocs": 2}, False), ({"plugin": "MultiProc"}, True), ({"permutations": 50_000}, True)],
    ids=["small", "asked for", "long"],
)
def test_workers_start_only_where_they_pay_or_are_asked_for(data, monkeypatch, options, has_workers):
    def add_worker(plugin):
        raise KeyboardInterrupt

    monkeypatch.setattr(resources, "available_cores", lambda: 4)
    monkeypatch.setattr(MultiProc, "_add_worker", add_worker)
    study = {"participants": data / "participants.tsv", "features": data / "regions.tsv", "target": "score"}
    options = {"confounds": ["site"], "strategies": ["images-only"], "permutations": 0, **options}
    if has_workers:
        with pytest.raises(KeyboardInterrupt):
            run_analysis(**study, **options)
    else:
        assert len(run_analysis(**study, **options).predictions) == 48
