"""How often a person's interval holds: by strategy, at the worst site, and at the end of the range.

python benchmarks/person_intervals.py DATA_FOLDER [--seeds 2]
"""

import argparse
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
from recovery import experiments, fits
from recovery_settings import abide, setting_groups

from nipype_confound.data.cohort import Population
from nipype_confound.data.splits import make_plan
from nipype_confound.models.strategies import BASELINE, STRATEGIES
from nipype_confound.options.table import DesignOptions


def by_strategy(data: Path, n_seeds: int) -> pd.DataFrame:
    names, rows = [name for name, each in STRATEGIES.items() if not each.two_classes_only], []
    for setting in setting_groups(data)["tuning"]:
        if setting.name.startswith("IXI") and setting.name.endswith(("age | site", "age | site, over 47")):
            for _, bias, cohort, features, split in experiments(setting, n_seeds):
                for name, fitted in fits(cohort, features, split, names, "linear").items():
                    covered = np.abs(fitted.predicted - cohort.target.values[split.test]) <= fitted.margin
                    rows.append({"strategy": name, "bias": bias, "covered": 100 * covered.mean()})
    return pd.DataFrame(rows).pivot_table("covered", "strategy", "bias", sort=False)


def by_subgroup(data: Path, design: str, is_own_population: bool) -> dict[str, float]:
    """Age in all of ABIDE under 40."""
    cohort, features = abide(data)("AGE_AT_SCAN", "SITE_ID")(0)
    if is_own_population:
        cohort = replace(cohort, population=Population(cohort.target, cohort.confounds))
    age, covered = cohort.target.values, pd.Series(np.nan, range(len(cohort)))
    for split in make_plan(cohort, DesignOptions(design=design), 0).splits:
        fitted = fits(cohort, features, split, [BASELINE], "linear")[BASELINE]
        covered[split.test] = 100.0 * (np.abs(fitted.predicted - age[split.test]) <= fitted.margin)
    return {
        "everyone": covered.mean(),
        "worst site": covered.groupby(cohort.site.codes).mean().min(),
        "oldest tenth": covered[age > np.quantile(age, 0.9)].mean(),
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("data", type=Path)
    parser.add_argument("--seeds", type=int, default=2)
    arguments = parser.parse_args()
    cases = {
        "cross-validation": ("cross-validation", False),
        "as its own population": ("cross-validation", True),
        "and at new sites": ("leave-one-site-out", True),
    }
    print(pd.DataFrame({name: by_subgroup(arguments.data, *case) for name, case in cases.items()}).round(1))
    print(by_strategy(arguments.data, arguments.seeds).round(1))
