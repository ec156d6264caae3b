import pytest

from nipype_confound import run_analysis
from nipype_confound.execution import budget
from nipype_confound.execution.multiproc import MultiProc


@pytest.mark.parametrize(
    ("options", "has_workers"),
    [({}, False), ({"nprocs": 2}, True), ({"permutations": 50_000}, True)],
    ids=["small", "asked for", "long"],
)
def test_workers_start_only_where_they_pay_or_are_asked_for(data, monkeypatch, options, has_workers):
    def add_worker(plugin):
        raise KeyboardInterrupt

    monkeypatch.setattr(budget, "cores_here", lambda: 4)
    monkeypatch.setattr(MultiProc, "_add_worker", add_worker)
    study = {"participants": data / "participants.tsv", "features": data / "regions.tsv", "target": "score"}
    options = {"confounds": ["site"], "strategies": ["images-only"], "permutations": 0, **options}
    if has_workers:
        with pytest.raises(KeyboardInterrupt):
            run_analysis(**study, **options)
    else:
        assert len(run_analysis(**study, **options).predictions) == 48
