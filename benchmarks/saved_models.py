"""How near a saved model, which holds no subject, comes to the exact one on subjects new to both.

    python benchmarks/saved_models.py DATA_FOLDER [--seed 1]

DATA_FOLDER holds IXI and ABIDE. The other cohorts are simulated, with a curved target.
"""

import argparse
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
from cohorts import cohort_of
from kernels import abide_blocks, abide_tables, candidates_of, fitter

from nipype_confound.data.cohort import Array, Variable
from nipype_confound.data.splits import Split
from nipype_confound.models.disclosure import HoldsSubjectsError, saved_form
from nipype_confound.models.transforms import Transform

N_NEW = 100
SIMULATED = (
    *((200, 6, 6, 0.1), (200, 30, 3, 0.3), (200, 30, 30, 0.5)),
    *((150, 2000, 3, 0.5), (150, 2000, 10, 1.5), (300, 400, 4, 1)),
)
"""Training subjects, features, the factors behind those, and the noise on them."""


def cohorts(data: Path, rng: np.random.Generator) -> Iterator[tuple[str, Array, Array]]:
    for n_train, n_features, n_factors, noise in SIMULATED:
        factors = rng.normal(size=(n_train + N_NEW, n_factors))
        features = factors @ rng.normal(size=(n_factors, n_features))
        target = np.sin(1.5 * factors[:, 0]) + 0.5 * factors[:, 1] ** 2 + 0.3 * rng.normal(size=len(factors))
        yield f"simulated, {n_factors} factors", features + noise * rng.normal(size=features.shape), target
    ages = pd.read_csv(data / "ixi/participants.tsv", sep="\t").groupby("participant_id")["age"].first()
    regions = pd.read_csv(data / "ixi/IXI_aparc_thickness.csv", index_col=0)
    ixi = regions.filter(regex="^(?!.*(Mean|eTIV|BrainSeg))").join(ages).dropna()
    yield "IXI, thickness", ixi.drop(columns="age").to_numpy(), ixi["age"].to_numpy()
    people, regions = abide_tables(data, "thickness")
    yield "ABIDE, thickness", regions.to_numpy(), people["AGE_AT_SCAN"].to_numpy()
    people, _, edges = abide_blocks(data)
    yield "ABIDE, edges", edges, people["AGE_AT_SCAN"].to_numpy()


def compared(features: Array, target: Array, kernel: str, rng: np.random.Generator) -> str:
    cohort = cohort_of(Variable("y", target), Variable("other", rng.normal(size=len(target))))
    is_new = rng.permutation(len(target)) < N_NEW
    split = Split.of(~is_new, is_new)
    exact = fitter(cohort, split, candidates_of(cohort, [features], split, kernel), kernel).fit()
    try:
        saved = saved_form(exact, features.shape[1], may_hold_subjects=False)
    except HoldsSubjectsError:
        return "not saved"
    train, new = np.split(Transform(cohort, split, 1, list).apply(features)[0], [len(split.train)])
    projections, norms = new @ (train.T @ saved.duals), np.vecdot(new, new)
    if saved.expansion:
        projections = saved.expansion.projections(projections, norms)
    predictor = replace(exact.predictor, readouts=saved.readouts)
    predicted, spread = predictor.predict(projections, norms, cohort.take(split.test).confounds)
    errors = np.abs(predicted - exact.predicted) / target[split.train].std()
    ratios = np.quantile(spread / exact.predicted_sd, [0.025, 0.5, 0.975]).round(2)
    return (
        f"{saved.duals.shape[1]} axes; {np.count_nonzero(errors > 0.02)} of {N_NEW} beyond 2%, at most "
        f"{errors.max():.1%}; predicted_sd over the exact one {ratios} (2.5%, median, 97.5%)"
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--seed", type=int, default=1)
    arguments = parser.parse_args()
    generator = np.random.default_rng(arguments.seed)
    for name, values, observed in cohorts(arguments.data, generator):
        for kind in ("linear", "rbf"):
            print(f"{name} {values.shape}, {kind}: {compared(values, observed, kind, generator)}", flush=True)
