"""What the curved kernel and the mixing of blocks gain on public data, and what the low-rank form loses.

    python benchmarks/kernels.py DATA_FOLDER [--only kernels|blocks|low-rank|quick]

DATA_FOLDER holds IXI and ABIDE. Scores are of ten-fold cross-validation, averaged over two seeds.
"""

import argparse
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd
from cohorts import cohort_of
from sklearn.metrics import roc_auc_score

from nipype_confound.data.cohort import Array, Cohort, Variable
from nipype_confound.data.permutations import draw_permutations
from nipype_confound.data.splits import Split, make_plan
from nipype_confound.models.fitting import Fitted, SplitFitter
from nipype_confound.models.gp import kernels as rbf
from nipype_confound.models.gp.kernels import Candidates
from nipype_confound.models.strategies import STRATEGIES
from nipype_confound.models.study import empty_sum
from nipype_confound.models.transforms import Transform
from nipype_confound.options.table import DesignOptions, ModelOptions

SEEDS = (0, 1)


def candidates_of(cohort: Cohort, blocks: Sequence[Array], split: Split, kernel: str) -> Candidates:
    """What BuildKernels makes, without its file."""
    sums = [
        empty_sum(len(split.train), len(split.test), sum(block.shape[1] for block in blocks)) for _ in blocks
    ]
    for total, block in zip(sums, blocks, strict=True):
        total.add(Transform(cohort, split, 1, list).apply(block)[0])
    return Candidates.of(sums, kernel)


def fitter(
    cohort: Cohort, split: Split, candidates: Candidates, kernel: str, strategy: str = "images-only"
) -> SplitFitter:
    return SplitFitter(cohort, split, STRATEGIES[strategy], candidates, ModelOptions(kernel=kernel), 0)


def validated(
    cohort: Cohort, blocks: Sequence[Array], kernels: Sequence[str] = ("linear",)
) -> dict[str, tuple[float, list[Fitted]]]:
    """For each kernel, the MSE or the mean AUC within folds, and the fits."""
    splits = [split for seed in SEEDS for split in make_plan(cohort, DesignOptions(), seed).splits]
    fits: dict[str, list[Fitted]] = {kernel: [] for kernel in kernels}
    for split in splits:
        candidates = candidates_of(cohort, blocks, split, kernels[-1])
        for kernel in kernels:
            fits[kernel].append(fitter(cohort, split, candidates, kernel).fit())

    def score(split: Split, fit: Fitted) -> float:
        observed = cohort.target.values[split.test]
        return (
            roc_auc_score(observed, fit.predicted)
            if cohort.target.levels
            else np.mean((fit.predicted - observed) ** 2)
        )

    return {kernel: (float(np.mean(list(map(score, splits, each)))), each) for kernel, each in fits.items()}


def people_of(table: pd.DataFrame, target: Array, site: str, levels: tuple[str, ...] = ()) -> Cohort:
    codes, names = pd.factorize(table[site])
    return cohort_of(
        Variable("y", np.asarray(target, float), levels), Variable("site", 1.0 * codes, tuple(names))
    )


def abide_tables(data: Path, *measures: str) -> tuple[pd.DataFrame, pd.DataFrame]:
    paths = [
        data / f"abide/{side}.aparc_table_{measure}.tsv" for measure in measures for side in ("lh", "rh")
    ]
    regions = pd.concat([pd.read_csv(path, sep="\t", index_col=0) for path in paths], axis=1)
    regions = regions.filter(regex="^[lr]h_(?!MeanThickness)").dropna()
    people = pd.read_csv(data / "abide/Phenotypic_V1_0b_preprocessed1.csv", index_col="FILE_ID")
    return people.loc[regions.index], regions


def kernels(data: Path) -> None:
    ixi, cohorts = pd.read_csv(data / "ixi/participants.tsv", sep="\t"), {}
    for name, file, key in (
        ("ANTs", "antsxnetThickness.csv", "scan_id"),
        ("FreeSurfer", "IXI_aparc_thickness.csv", "participant_id"),
    ):
        regions = (
            pd.read_csv(data / "ixi" / file, index_col=0)
            .select_dtypes("number")
            .filter(regex="^(?!.*(Mean|eTIV|BrainSeg))")
        )
        people = ixi[ixi[key].isin(regions.dropna().index)]
        cohorts[f"IXI, {name}"] = people_of(people, people["age"], "site"), regions.loc[people[key]]
    people, regions = abide_tables(data, "thickness", "volume")
    cohorts["ABIDE, thickness and volume"] = people_of(people, people["AGE_AT_SCAN"], "SITE_ID"), regions
    ratios = []
    for name, (cohort, regions) in cohorts.items():
        found = validated(cohort, [regions.to_numpy(float)], ("linear", "rbf", "auto"))
        ratios.append(found["auto"][0] / found["linear"][0])
        errors = ", ".join(f"{kernel} {mse:.1f}" for kernel, (mse, _) in found.items())
        size = f"{len(cohort)} x {regions.shape[1]}"
        print(f"{name} ({size}): MSE of age {errors}; auto / linear {ratios[-1]:.3f}", flush=True)
    print(f"Mean ratio {np.mean(ratios):.3f}")


def abide_blocks(data: Path) -> tuple[pd.DataFrame, Array, Array]:
    """The subjects with no missing edge, their thickness, and their edges as Fisher's z."""
    (people, thickness), stored = (
        abide_tables(data, "thickness"),
        np.load(data / "abide/connectivity/aal116_pearson.npz"),
    )
    whole = np.isfinite(stored["r"]).all(axis=1) & np.isin(stored["ids"], people.index)
    edges = np.arctanh(np.clip(stored["r"][whole].astype(float), -0.999, 0.999))
    return people.loc[stored["ids"][whole]], thickness.loc[stored["ids"][whole]].to_numpy(), edges


def blocks(data: Path) -> None:
    people, thickness, edges = abide_blocks(data)
    targets = {
        "age, MSE": (people["AGE_AT_SCAN"], ()),
        "autism, AUC": (people["DX_GROUP"] == 1, ("control", "autism")),
    }
    ways = {
        "thickness": [thickness],
        "edges": [edges],
        "one table": [np.hstack([thickness, edges])],
        "two blocks": [thickness, edges],
    }
    for name, (target, levels) in targets.items():
        found = {
            way: validated(people_of(people, target, "SITE_ID", levels), parts)["linear"]
            for way, parts in ways.items()
        }
        share = np.mean([fit.block_shares[0] for fit in found["two blocks"][1]])
        scores = ", ".join(f"{way} {score:.3f}" for way, (score, _) in found.items())
        print(f"ABIDE ({len(people)}), {name}: {scores}; thickness's share {share:.2f}", flush=True)


def low_rank(data: Path) -> None:
    """Simulated regions that are noisy mixtures of ten factors, and a target that is curved in those."""
    rng, n_train = np.random.default_rng(0), 4000
    factors = rng.normal(size=(2 * n_train, 10))
    features = factors @ rng.normal(size=(10, 100)) + 2 * rng.normal(size=(len(factors), 100))
    target = (
        factors[:, 0]
        + np.abs(factors[:, 1])
        + factors[:, 2] * factors[:, 3] / 2
        + 0.5 * rng.normal(size=len(factors))
    )
    cohort = cohort_of(Variable("y", target), Variable("site", np.arange(len(target)) % 2.0, ("A", "B")))
    split = Split.of(np.arange(len(target)) < n_train, np.arange(len(target)) >= n_train)
    for name, kernel, fewest in (
        ("linear", "linear", 0),
        ("low-rank", "rbf", rbf.FEWEST_LANDMARKS),
        ("exact", "rbf", n_train),
    ):
        rbf.FEWEST_LANDMARKS = fewest
        fit = fitter(cohort, split, candidates_of(cohort, [features], split, kernel), kernel).fit()
        mse = np.mean((fit.predicted - target[split.test]) ** 2)
        print(f"Simulated, {n_train:,} x 100, {name}: MSE {mse:.4f}", flush=True)


def quick(data: Path, n_cohorts: int = 300) -> None:
    """The test's level with the cheap weighted fit, two blocks and `auto`. Features carry only the site."""
    rejected = 0
    for seed in range(n_cohorts):
        rng, site = np.random.default_rng(seed), np.arange(80) % 2
        cohort = cohort_of(
            Variable("y", 1.2 * site + rng.normal(size=80)), Variable("site", 1.0 * site, ("A", "B"))
        )
        parts = [np.outer(site, rng.normal(size=size)) + rng.normal(size=(80, size)) for size in (5, 100)]
        plan = make_plan(cohort, DesignOptions(folds=2), seed)
        labellings = cohort.target.values[
            np.vstack([np.arange(80), draw_permutations(cohort, plan, "observed", 19, seed)])
        ]
        errors = np.zeros(20)
        for split in plan.splits:
            weighted = fitter(cohort, split, candidates_of(cohort, parts, split, "auto"), "auto", "weighted")
            errors += ((weighted.predict(labellings, quickly=True) - labellings[:, split.test]) ** 2).sum(
                axis=1
            )
        rejected += errors.argmin() == 0
    error = np.sqrt(0.05 * 0.95 / n_cohorts)
    print(f"Simulated nulls: {rejected / n_cohorts:.1%} of {n_cohorts} rejected at 5% (SE {error:.1%})")


if __name__ == "__main__":
    parts = {part.__name__.replace("_", "-"): part for part in (kernels, blocks, low_rank, quick)}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("data", type=Path)
    parser.add_argument("--only", choices=parts)
    arguments = parser.parse_args()
    for name, part in parts.items():
        if arguments.only in (None, name):
            part(arguments.data)
