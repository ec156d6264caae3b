"""Confounding power and the example, on ABIDE I (Di Martino et al. 2014; CC BY-NC-SA)."""

import runpy
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from nipype_confound.data.cohort import Variable
from nipype_confound.evaluation.power.measure import confounding_power
from nipype_confound.options.table import PowerOptions

ROOT = Path(__file__).parents[3]


@pytest.mark.slow
def test_confounding_power_orders_the_known_confounds(shared):
    cohorts = runpy.run_path(str(ROOT / "benchmarks/cohorts.py"))

    def ranking(target, *confounds):
        cohort, features = cohorts["abide"](
            shared / "data", cohorts["ANATOMY"], target, *confounds, categorical=("DX_GROUP", "SEX")
        )
        coin = Variable("coin", np.random.default_rng(0).integers(2, size=len(cohort)), ("heads", "tails"))
        cohort = replace(cohort, confounds=(*cohort.confounds, coin))
        options = PowerOptions(compare="FIQ=:101,116:", max_levels=2)
        power = confounding_power([features], features.shape[1], cohort, options, seed=0)
        return power.confounding_power.set_index("confound")

    autism, sex = ranking("DX_GROUP", "AGE_AT_SCAN", "SITE_ID", "SEX", "FIQ"), ranking("SEX", "FIQ")
    assert autism.loc[["AGE_AT_SCAN", "SITE_ID"], "cp_low"].min() > 1 > autism.loc["SEX", "cp"]
    assert autism.loc["SEX", "cp"] > autism.loc["FIQ", "cp"] > sex.loc["FIQ", "cp"]
    assert autism.loc["coin", "cp_low"] < 0 < autism.loc["coin", "cp_high"]


def test_example_reports_both_forms_beside_the_paper(shared, tmp_path, monkeypatch, capsys):
    figure = tmp_path / "sweep.png"
    monkeypatch.setattr(
        sys, "argv", ["example", str(shared / "data/abide"), "--draws=3", f"--figure={figure}"]
    )
    runpy.run_path(str(ROOT / "examples/bias_aware_cost.py"), run_name="__main__")
    rows = [line.split() for line in capsys.readouterr().out.splitlines()]
    plain, weighted = (
        [float(row[-2]) for row in rows if row[:2] == [m, "1.0"]] for m in ("bias-aware", "weighted")
    )
    assert len(plain) == 2 and plain[0] == plain[1] > weighted[0]
    assert figure.read_bytes().startswith(b"\x89PNG")
