"""A long run says how long it will take, and why, before it starts."""

import numpy as np
import pytest
from support.toy import cohort_of, frames

from nipype_confound import run_analysis
from nipype_confound.api import analysis
from nipype_confound.execution.duration import Work
from nipype_confound.methods.sample.cohort import Variable
from nipype_confound.methods.sample.designs import make_plan
from nipype_confound.options.settings import Settings


def sites(n_subjects, n_sites):
    rng = np.random.default_rng(0)
    site = Variable("site", 1.0 * (np.arange(n_subjects) % n_sites), tuple(f"S{k}" for k in range(n_sites)))
    return cohort_of(Variable("y", rng.normal(size=n_subjects)), site)


def work(n_subjects, n_features, n_sites, estimator_seconds=None, **options):
    cohort, settings = (
        sites(n_subjects, n_sites),
        Settings.of("run", dict(target="y", confounds="site", **options)),
    )
    plan = make_plan(cohort, settings.design, 0)
    return Work(settings, cohort, plan, n_features, estimator_seconds=estimator_seconds)


def test_an_everyday_run_has_no_notice():
    assert work(1000, 70, 20).notice(n_cores=2) == []


@pytest.mark.parametrize(
    ("long", "cause"),
    [
        (lambda: work(1200, 500, 200), "a confound of 200 levels"),
        (lambda: work(4000, 150_000, 2, permutations=0), "building the kernels"),
        (lambda: work(5000, 200, 2, strategies="weighted", permutations=10_000), "permutations of weighted"),
        (lambda: work(100, 30, 2, estimator_seconds=30.0), "your estimator"),
    ],
)
def test_a_long_run_names_its_largest_part(long, cause):
    (notice,) = long().notice(n_cores=2)
    assert cause in notice
    assert ("--permutations" in notice) == (cause != "building the kernels")


def test_the_notice_comes_before_the_work(monkeypatch, capsys):
    def stop(*arguments, **options):
        raise KeyboardInterrupt

    monkeypatch.setattr(analysis, "execute", stop)
    people, features = frames(sites(1200, 200), np.random.default_rng(1).normal(size=(1200, 20)))
    with pytest.raises(KeyboardInterrupt):
        run_analysis(participants=people, features=features, target="y", confounds="site", nprocs=1)
    assert "minutes on one core" in capsys.readouterr().err
