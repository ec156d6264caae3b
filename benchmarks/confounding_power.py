"""Confounding power on ABIDE I, and the coverage of its interval.

    python benchmarks/confounding_power.py ABIDE_FOLDER [--cohorts 200]

The folder holds Phenotypic_V1_0b_preprocessed1.csv and the FreeSurfer tables aseg_table.tsv and
?h.aparc_table_thickness.tsv. ABIDE is shared under CC BY-NC-SA (Di Martino et al. 2014).
"""

import argparse
import time
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from nipype_confound.data.cohort import Array, Cohort, Variable
from nipype_confound.evaluation.power.cells import Cells
from nipype_confound.evaluation.power.measure import Kernel, confounding_power, linear_kernel, measure_power
from nipype_confound.io.inputs import gather
from nipype_confound.options.table import FeatureOptions, MaskOptions, ParticipantOptions, PowerOptions

TABLES = ("aseg_table.tsv", "lh.aparc_table_thickness.tsv", "rh.aparc_table_thickness.tsv")
BANDS = {"AGE_AT_SCAN": ":12,20:", "FIQ": ":101,116:"}
DEFAULTS = PowerOptions()
Sample = tuple[Kernel, Array, Array]
"""A cohort's kernel, classes and levels."""


def load_abide(folder: Path, target: str, *confounds: str) -> tuple[Array, Cohort]:
    participants = ParticipantOptions(
        participants=folder / "Phenotypic_V1_0b_preprocessed1.csv",
        id_column="FILE_ID",
        target=target,
        confounds=confounds,
        categorical=("DX_GROUP", "SEX"),
        na_values=("-9999",),
    )
    inputs = gather(participants, FeatureOptions(features=[folder / name for name in TABLES]), MaskOptions())
    return inputs.table[1], inputs.cohort


def rank(features: Array, cohort: Cohort, balance_on: tuple[str, ...] = ()) -> None:
    bands = [
        f"{confound.name}={BANDS[confound.name]}" for confound in cohort.confounds if confound.name in BANDS
    ]
    options = PowerOptions(compare=bands, balance_on=balance_on)
    start = time.process_time()
    power = confounding_power([features], features.shape[1], cohort, options, seed=0)
    print(f"\n{cohort.target.name}, {len(cohort)} subjects, {time.process_time() - start:.1f} s of one core")
    table = power.confounding_power.filter(regex="^(?!n_)")
    print(table.round(2).to_string(index=False), *power.notes, sep="\n")


def tossed(features: Array, cohort: Cohort, n_cohorts: int) -> Iterator[Sample]:
    """The real subjects, with a new coin toss each time."""
    kernel, rng = linear_kernel([features], features.shape), np.random.default_rng(0)
    for _ in range(n_cohorts):
        yield kernel, cohort.target.codes, rng.integers(2, size=len(cohort))


def simulated(per_cell: int, confound_effect: float, n_cohorts: int) -> Iterator[Sample]:
    """New subjects each time, with 30 features. The class shifts one by 1 sd, and the level another."""
    rng = np.random.default_rng(0)
    classes, levels = np.divmod(np.arange(4 * per_cell) % 4, 2)
    for _ in range(n_cohorts):
        features = rng.normal(size=(len(classes), 30))
        features[:, :2] += np.column_stack([classes, confound_effect * levels])
        yield linear_kernel([features], features.shape), classes, levels


def coverage(samples: Iterator[Sample], truth: float | None = None) -> dict[str, float]:
    """Where the truth is not known, the mean over the cohorts stands for it."""
    powers = []
    for seed, (kernel, classes, levels) in enumerate(samples):
        cells = Cells(np.arange(len(classes)), 2 * classes + levels, np.zeros_like(classes))
        size = min(cells.size, DEFAULTS.max_cell_size)
        powers.append(measure_power(kernel, cells, size, DEFAULTS.draws, np.random.default_rng(seed)))
    table = pd.DataFrame(powers)
    truth = table["cp"].mean() if truth is None else truth
    return {
        "mean_cp": table["cp"].mean(),
        "coverage": ((table["cp_low"] <= truth) & (truth <= table["cp_high"])).mean(),
        "half_width": (table["cp_high"] - table["cp"]).mean(),
        "needed": 1.96 * table["cp"].std(),
    }


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("abide", type=Path)
    parser.add_argument("--cohorts", type=int, default=200, help="for each coverage figure; 0 skips them")
    arguments = parser.parse_args()

    features, cohort = load_abide(arguments.abide, "DX_GROUP", "AGE_AT_SCAN", "SITE_ID", "SEX", "FIQ")
    coin = Variable("coin", np.random.default_rng(0).integers(2, size=len(cohort)), ("heads", "tails"))
    rank(features, replace(cohort, confounds=(*cohort.confounds, coin)))
    rank(features, replace(cohort, confounds=cohort.confounds[:2]), balance_on=("AGE_AT_SCAN",))
    rank(*load_abide(arguments.abide, "SEX", "FIQ"))
    if n_cohorts := arguments.cohorts:
        rows = {"ABIDE, coin toss": coverage(tossed(features, cohort, n_cohorts), truth=0)}
        for per_cell, effect in [(12, 0), (50, 0), (12, 1), (50, 1)]:
            samples = simulated(per_cell, effect, n_cohorts)
            rows[f"simulated, {per_cell} a cell, effect {effect}"] = coverage(samples, None if effect else 0)
        print(f"\nThe 95% interval over {n_cohorts} cohorts")
        print(pd.DataFrame(rows).T.round(3).to_string())


if __name__ == "__main__":
    main()
