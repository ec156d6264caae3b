"""The Slurm plugins against stand-ins for Slurm's commands. test_slurm.py has the real ones."""

import math
from types import SimpleNamespace

import pytest
from nipype import Workflow
from nipype.interfaces.utility import Function
from support.fake_slurm import FakeJob, FakeSlurm

from nipype_confound import RunError
from nipype_confound.execution import slurm
from nipype_confound.execution.nodes import Job, fan_out
from nipype_confound.execution.runner import execute
from nipype_confound.options.table import ResourceOptions

both_plugins = pytest.mark.parametrize("plugin", ["SLURM", "SLURMGraph"])
TIMED_OUT = (1, "sbatch: error: Batch job submission failed: Socket timed out on send/recv operation")
POLICY = "Job violates accounting/QOS policy (job submit limit, user's size and/or time limits)"


@pytest.fixture
def fake(monkeypatch):
    fake = FakeSlurm()
    monkeypatch.setattr(slurm, "time", fake)
    monkeypatch.setattr(slurm, "subprocess", SimpleNamespace(**vars(slurm.subprocess) | {"run": fake.run}))
    yield fake
    assert not fake.live(), "a job has outlived the run"


@pytest.fixture
def run(fake, tmp_path):
    """Run three parts and their sum, and return that."""

    def step(name, code, **inputs):
        job = Job(Function(["x"], ["out"]), name)
        job.inputs.trait_set(function_str=f"def f(x):\n    return {code}", **inputs)
        return job

    def run(plugin="SLURM", code="x + 1", **options):
        _, merge, connections = fan_out(lambda part: step(f"part_{part}", code, x=part), 3, "out", "parts")
        workflow = Workflow("wf")
        workflow.connect(
            [*connections, (merge, step("total", "print(sum(x), file=open('sum', 'w'))"), [("out", "x")])]
        )
        execute(workflow, ResourceOptions(plugin=plugin, **options), tmp_path, tmp_path / "wf" / "total")
        return int((tmp_path / "wf" / "total" / "sum").read_text())

    return run


@both_plugins
def test_no_more_jobs_are_queued_than_allowed_and_none_for_a_cached_step(fake, run, plugin):
    assert run(plugin, max_jobs=2) == 6
    assert fake.most_live == 2 and {job.state for job in fake.jobs.values()} == {"COMPLETED"}
    earlier = len(fake.jobs)
    assert run(plugin) == 6
    assert [job.options["job-name"] for job in fake.jobs.values()][earlier:] == ["wf.total"]


def test_the_users_arguments_stand(fake, run):
    run(sbatch_args="--mem-per-cpu=4G --comment='my study' --job-name=mine --output=here.log")
    for job in fake.jobs.values():
        given = {"mem-per-cpu": "4G", "comment": "my study", "job-name": "mine", "output": "here.log"}
        assert job.options == {"parsable": "", "cpus-per-task": "1", **given}


def test_no_job_asks_for_more_than_the_budget(fake, run):
    run(memory_gb=0.75)
    assert {job.options["mem"] for job in fake.jobs.values()} == {"768M"}


@pytest.mark.parametrize("how", ["SQUEUE_PARTITION", "--clusters", "SBATCH_CLUSTERS", "every other reply"])
def test_a_long_job_is_not_lost_from_sight(fake, run, monkeypatch, how):
    fake.seconds, fake.cluster = 1000, "far" if "clusters" in how.lower() else None
    if how.isupper():
        monkeypatch.setenv(how, "far")
    if how == "every other reply":
        fake.faults["squeue"] = lambda call: (0, "") if call % 2 else None
    assert run("SLURMGraph", sbatch_args="-M near,far" if how == "--clusters" else None) == 6
    assert {job.options.get("clusters") for job in list(fake.jobs.values())[1:]} == {fake.cluster}


def test_slurm_is_asked_less_often_as_time_passes(fake, run):
    fake.seconds = 1800
    run("SLURMGraph")
    assert 1800 / 61 < len(fake.times("squeue")) < 45


@pytest.mark.parametrize(("accounts", "said"), [("", "has left Slurm's queue"), ("TIMEOUT\n", "time limit")])
def test_a_job_that_stays_unlisted_is_an_error_and_is_cancelled(fake, run, accounts, said):
    fake.seconds, fake.faults = (
        math.inf,
        {"squeue": lambda call: (0, ""), "sacct": lambda call: (0, accounts)},
    )
    with pytest.raises(RunError, match=rf"job 1 \(wf.part_0\) .*{said}"):
        run()


def test_a_job_that_completes_and_leaves_nothing_casts_doubt_on_the_disk(fake, run):
    fake.on_submit = lambda job: setattr(job, "state", "COMPLETED")
    with pytest.raises(RunError, match="Do all hosts share"):
        run()


@both_plugins
def test_a_job_that_fails_before_python_starts_shows_its_log_and_takes_the_blame(fake, run, plugin):
    def fail(job):
        job.state = "CANCELLED" if "dependency" in job.options else "FAILED"
        job.script.with_suffix(".log").write_text("exec: /env/bin/python: not found\n")

    fake.on_submit = fail
    with pytest.raises(RunError, match=r"failed.*python: not found"):
        run(plugin)


@both_plugins
def test_a_failed_node_gives_its_error(run, plugin):
    with pytest.raises(RunError, match="ZeroDivisionError"):
        run(plugin, code="1 / x")


@pytest.mark.parametrize("is_accepted", [False, True])
def test_after_a_timeout_each_step_is_queued_once(fake, run, is_accepted):
    def time_out(call):
        if call in (1, 2):
            assert not is_accepted or fake.sbatch()
            return TIMED_OUT

    fake.faults["sbatch"] = time_out
    assert run() == 6 and len(fake.jobs) == 4


@both_plugins
def test_a_submit_limit_is_waited_out(fake, run, capsys, plugin):
    fake.seconds = 2000
    fake.faults["sbatch"] = lambda call: fake.live() and (1, f"QOSMaxSubmitJobPerUserLimit\n{POLICY}")
    assert run(plugin) == 6
    assert capsys.readouterr().err.count("QOSMaxSubmitJobPerUserLimit") == 1


@pytest.mark.parametrize(
    ("reason", "seconds"), [("AssocMaxSubmitJobLimit", 1800), ("QOSMaxWallDurationPerJobLimit", 0)]
)
def test_a_refusal_that_lasts_ends_the_run(fake, run, reason, seconds):
    fake.faults["sbatch"] = lambda call: (1, f"{reason}\n{POLICY}")
    with pytest.raises(RunError, match=reason):
        run()
    assert seconds <= fake.now < seconds + 100


def test_the_run_goes_on_while_the_controller_is_down(fake, run, capsys):
    fake.seconds = 600
    fake.faults["squeue"] = lambda call: call > 1 and (1, "Unable to contact slurm controller")
    assert run() == 6 and capsys.readouterr().err.count("Unable to contact") == 1


@pytest.mark.parametrize("reason", ["PartitionTimeLimit", "QOSMaxMemoryPerJob", "AssocMaxCpuPerJobLimit"])
def test_a_job_that_can_never_start_is_an_error(fake, run, reason):
    fake.seconds, fake.on_submit = math.inf, lambda job: setattr(job, "reason", reason)
    with pytest.raises(RunError, match=f"can never start: {reason}"):
        run()
    assert fake.now < 20


@pytest.mark.parametrize(
    "reason", ["Priority", "QOSMaxJobsPerUserLimit", "ReqNodeNotAvail, Reserved for maintenance"]
)
def test_any_other_reason_to_wait_is_shown_once(fake, run, capsys, reason):
    fake.seconds, fake.on_submit = 200, lambda job: setattr(job, "reason", reason)
    assert run() == 6 and capsys.readouterr().err.count(reason) == 1


def test_a_killed_runs_jobs_are_cancelled_and_no_others(fake, run, tmp_path):
    fake.jobs = {
        number: FakeJob({}, folder / "wf" / "batch" / "old.sh", math.inf)
        for number, folder in enumerate([tmp_path, tmp_path / "other"], start=1)
    }
    run()
    assert fake.jobs[1].state == "CANCELLED" and fake.jobs.pop(2).is_live
