"""Our requests to Slurm give way to the user's."""

import os
from contextlib import suppress

import pytest
from nipype import Workflow
from nipype.interfaces.utility import Merge

from nipype_confound import InputError
from nipype_confound.execution.nipype_private import all_nodes
from nipype_confound.execution.nodes import Job, apply_resources
from nipype_confound.execution.resources import Request, split_sbatch_args
from nipype_confound.execution.slurm import named_clusters
from nipype_confound.options.table import ResourceOptions
from nipype_confound.workflows import init_confound_wf

CPUS, MEMORY = "--cpus-per-task=2", "--mem=100M"


@pytest.mark.parametrize(
    ("users", "ours"),
    [
        ("--time=5 --mem-bind=local --comment=x -C fast", [CPUS, MEMORY]),
        *[(text, [CPUS]) for text in ("--mem 7G", "--mem=0", "--mem-per-cpu=4G", "--mem-per-g 4G")],
        *[(text, [MEMORY]) for text in ("-c 4", "-c4", "--cpus-per-task=4", "--cpus-per-gpu=4")],
    ],
)
def test_we_ask_only_for_what_the_user_has_not(users, ours):
    assert Request(2, 100).arguments(split_sbatch_args(users)) == ours


def test_the_environment_can_ask_too(monkeypatch):
    monkeypatch.setenv("SBATCH_MEM_PER_CPU", "4G")
    assert Request(2, 100).arguments([]) == [CPUS]


@pytest.mark.parametrize("text", ["--array=1-4", "--wait", "--wrap=true", "--test-only", "--quiet", "'open"])
def test_arguments_that_would_not_queue_one_job_are_refused(text):
    with pytest.raises(InputError, match="--sbatch-args"):
        split_sbatch_args(text)


@pytest.mark.parametrize(
    "text", ["-M a,b", "-Ma,b", "--clusters a,b", "--cluster=a,b --cluster-constraint=c"]
)
def test_clusters_are_found_in_each_spelling(text):
    assert named_clusters(split_sbatch_args(text)) == "a,b"


@pytest.mark.parametrize("plugin", ["SLURM", "SLURMGraph"])
@pytest.mark.parametrize(
    ("given", "memory"), [("--time=5", ["--mem=2560M"]), ("--mem-per-cpu=4G", ["--mem-per-cpu=4G"])]
)
def test_under_nipypes_own_plugins(tmp_path, monkeypatch, plugin, given, memory):
    (tmp_path / "sbatch").write_text(f'#!/bin/sh\necho "$@" > {tmp_path}/asked\nexit 1\n')
    (tmp_path / "sbatch").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    monkeypatch.setenv("LOGNAME", "someone")
    monkeypatch.chdir(tmp_path)
    workflow = Workflow("theirs", base_dir=str(tmp_path))
    workflow.add_nodes([Job(Merge(1), "ours", mem_gb=2)])
    apply_resources(workflow, ResourceOptions(sbatch_args=given))
    with suppress(IndexError, RuntimeError):  # this sbatch gives no job to wait for
        workflow.run(plugin, {"max_tries": 0, "sbatch_args": "--partition=short"})
    assert [word for word in (tmp_path / "asked").read_text().split() if word.startswith("--mem")] == memory


@pytest.mark.parametrize("memory_gb", [1, 12])
def test_an_embedded_workflow_heeds_its_options(memory_gb):
    workflow = init_confound_wf(target="y", confounds=["site"], memory_gb=memory_gb, sbatch_args="--time=9")
    jobs = {node.name: node for node in all_nodes(workflow) if isinstance(node, Job)}
    assert max(job.mem_gb for job in jobs.values()) == jobs["fit"].mem_gb == memory_gb
    assert jobs["fit"].plugin_args["sbatch_args"].split()[1:] == [f"--mem={1024 * memory_gb}M", "--time=9"]
