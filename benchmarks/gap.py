"""How often the comparison of brain-age gaps errs, in simulated cohorts: python benchmarks/gap.py [COHORTS]

Models are trained on the controls in five folds. Beside our test stand Welch's t tests of the raw gap and of
the corrected one. With no effect, each should find a difference in 5% of cohorts.
"""

import sys
from dataclasses import dataclass

import numpy as np
import pandas as pd
from held_out_fits import cohort_of, fitters, levels
from scipy.stats import ttest_ind

from nipype_confound.data.cohort import Array, Cohort
from nipype_confound.data.splits import make_plan
from nipype_confound.evaluation.brain_age import compare_gaps, groups_of
from nipype_confound.numerics import stream
from nipype_confound.options.table import DesignOptions


@dataclass(frozen=True)
class Scenario:
    name: str
    older: float = 12
    """Years by which the patients are older. Age has a standard deviation of 12 in each group."""
    n_controls: int = 150
    n_patients: int = 60
    n_features: int = 30
    signal: float = 0.25
    curved: bool = False
    site_share: float = 0.5
    """Of the patients, at the second site. Half of the controls are there."""
    site_slope: float = 0
    patient_noise: float = 1
    family_size: int = 1
    effect: float = 0
    """Years by which the patients' brains are older than they are."""
    model: str = "gp"


SCENARIOS = (
    Scenario("Groups of the same age", older=0),
    Scenario("Patients 12 years older"),
    Scenario("24 years older; ageing is curved", older=24, curved=True),
    Scenario("85% of patients at one site", site_share=0.85),
    Scenario("12 patients, twice as noisy", n_patients=12, patient_noise=2),
    Scenario("Families of three", family_size=3),
    Scenario("60 controls, 300 features", n_controls=60, n_features=300, signal=0.1),
    Scenario("Features are noise", signal=0),
    Scenario("Support vector machine", model="svr"),
    Scenario("85% at a site where ageing shows half as much", site_share=0.85, site_slope=-0.5),
    Scenario("Patients' brains 5 years older", effect=5),
)


def simulate(scenario: Scenario, rng: np.random.Generator):
    is_patient = np.repeat([False, True], [scenario.n_controls, scenario.n_patients])
    n, family = len(is_patient), np.arange(len(is_patient)) // scenario.family_size
    age = 45 + 12 * rng.normal(size=n) + scenario.older * is_patient
    site = (rng.random(n) < np.where(is_patient, scenario.site_share, 0.5))[family * scenario.family_size]
    own_ageing = 4 * rng.normal(size=n)[family]
    brain = (age + own_ageing + scenario.effect * is_patient - 45) / 12
    brain = (2 * np.expm1(brain / 3) if scenario.curved else brain) * (1 + scenario.site_slope * site)
    effects = rng.normal(size=(2, scenario.n_features))
    noise = rng.normal(size=(2, n, scenario.n_features))
    noise = (noise[0] + noise[1][family]) / 2**0.5 * np.where(is_patient, scenario.patient_noise, 1)[:, None]
    features = np.column_stack([scenario.signal * brain, 0.5 * site]) @ effects + noise
    return cohort_of(age, levels("site", site), groups=family, roles={"train_on": ~is_patient}), features


def gaps_of(cohort: Cohort, features: Array, seed: int, model: str = "gp") -> tuple[Array, Array]:
    plan, (gap, corrected) = make_plan(cohort, DesignOptions(folds=5), seed), np.empty((2, len(cohort)))
    for split, fitter in fitters(cohort, features, plan, "images-only", model):
        fitted = fitter.fit(gap=True)
        columns = fitted.predictor.gap_line.columns(fitted.predicted, cohort.target.values[split.test])
        gap[split.test], corrected[split.test] = columns["gap"], columns["corrected_gap"]
    return gap, corrected


def verdicts(cohort: Cohort, features: Array, seed: int, model: str = "gp") -> dict[str, float]:
    gap, corrected = gaps_of(cohort, features, seed, model)
    row, controls = compare_gaps(cohort, groups_of(cohort), gap, corrected).iloc[1], cohort.trainable
    welch = [ttest_ind(each[controls], each[~controls], equal_var=False).pvalue for each in (gap, corrected)]
    return {
        "raw t, %": 100.0 * (welch[0] < 0.05),
        "corrected t, %": 100.0 * (welch[1] < 0.05),
        "ours, %": np.nan if np.isnan(row["p_value"]) else 100.0 * (row["p_value"] < 0.05),
        "no verdict, %": 100.0 * np.isnan(row["p_value"]),
        "difference": row["difference"],
    }


if __name__ == "__main__":
    n_cohorts = int(sys.argv[1]) if len(sys.argv) > 1 else 400
    for scenario in SCENARIOS:
        means = pd.DataFrame(
            verdicts(*simulate(scenario, stream(number, scenario.name)), number, scenario.model)
            for number in range(n_cohorts)
        ).mean()
        print(scenario.name, means.round(1).to_dict(), flush=True)
