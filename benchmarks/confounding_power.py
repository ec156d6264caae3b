"""The confounding power of Ferrari et al. (2019) on ABIDE I, and the coverage of its interval."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from cohorts import ANATOMY, Sample, abide, cohort_from, levels
from harness import Run, Tables, main

from nipype_confound.analysis import measure_power
from nipype_confound.data.cohort import Cohort, Variable
from nipype_confound.data.features import as_features
from nipype_confound.options.table import PowerOptions

BANDS = {"AGE_AT_SCAN": ":12,20:", "FIQ": ":101,116:"}
AUTISM = ("DX_GROUP", "AGE_AT_SCAN", "SITE_ID", "SEX", "FIQ")


def _read(run: Run, *columns: str) -> Sample:
    return abide(run.data, ANATOMY, *columns, categorical=("DX_GROUP", "SEX"))


def _coin(cohort: Cohort, rng: np.random.Generator) -> Variable:
    return Variable("coin", rng.integers(2, size=len(cohort)), ("heads", "tails"))


def _power(run: Run, sample: Sample, seed: int = 0, **options: Any) -> pd.DataFrame:
    (cohort, features), small = sample, {"draws": 10, "max_cell_size": 12, "max_levels": 2}
    found = measure_power(
        cohort, as_features(features, cohort), PowerOptions(**options, **run.size({}, small)), seed
    )
    return found.tables["confounding_power"].set_index("confound")


def ranking(run: Run) -> Tables:
    """The candidates' power for autism and for sex."""
    cohort, features = _read(run, *AUTISM)
    with_coin = replace(cohort, confounds=(*cohort.confounds, _coin(cohort, np.random.default_rng(0))))
    cases = {
        "autism": ((with_coin, features), ()),
        "autism, balanced on age": (
            (replace(cohort, confounds=cohort.confounds[:2]), features),
            ("AGE_AT_SCAN",),
        ),
        "sex": (_read(run, "SEX", "FIQ"), ()),
    }
    for name, (sample, balance_on) in run.chosen(cases):
        bands = [f"{each.name}={BANDS[each.name]}" for each in sample[0].confounds if each.name in BANDS]
        table = _power(run, sample, compare=bands, balance_on=balance_on)
        yield f"{name}, {len(sample[0])} subjects", table.filter(regex="^(cp|auc|first|second)").round(2)


def coverage(run: Run) -> Tables:
    """How often the 95% interval holds the power. Where that is unknown, the cohorts' mean stands for it."""
    seeds = run.seeds(200, 2)

    def tossed() -> Iterator[Sample]:
        """The real subjects, with a new coin toss each time."""
        (cohort, features), rng = _read(run, *AUTISM), np.random.default_rng(0)
        for _ in seeds:
            yield replace(cohort, confounds=(_coin(cohort, rng),)), features

    def simulated(per_cell: int, effect: float) -> Iterator[Sample]:
        """New subjects each time, with 30 features. The class shifts one by 1 sd, and the level another."""
        rng, (classes, level) = np.random.default_rng(0), np.divmod(np.arange(4 * per_cell) % 4, 2)
        for _ in seeds:
            features = rng.normal(size=(len(classes), 30))
            features[:, :2] += np.column_stack([classes, effect * level])
            yield cohort_from(levels(classes), level=levels(level)), features

    def covered(samples: Iterable[Sample], has_effect: bool) -> dict[str, float]:
        table = pd.concat(_power(run, sample, seed) for seed, sample in enumerate(samples))
        truth = table["cp"].mean() if has_effect else 0
        return {
            "mean CP": table["cp"].mean(),
            "covered, %": 100 * ((table["cp_low"] <= truth) & (truth <= table["cp_high"])).mean(),
            "half-width": (table["cp_high"] - table["cp"]).mean(),
            "1.96 sd": 1.96 * table["cp"].std(),
        }

    cases = {"ABIDE, coin toss": (tossed(), False)}
    for per_cell, effect in ((12, 0), (50, 0), (12, 1), (50, 1)):
        cases[f"simulated, {per_cell} a cell, effect {effect}"] = simulated(per_cell, effect), bool(effect)
    yield f"{len(seeds)} cohorts", {name: covered(*case) for name, case in run.chosen(cases)}


if __name__ == "__main__":
    main(__doc__, [ranking, coverage])
