"""The job of Rao et al. on simulated images, beside the machine's floor and two peers, in one run.

    python benchmarks/paper_job.py SCRATCH_FOLDER [--no-peers]

400 images, 157,026 voxels, 16 splits, 4 strategies and 500 permutations: 32,000 fits. himalaya does
the whole job; scikit-learn's time is extrapolated from two fits.
Needs Linux, and ``pip install ".[benchmark]"``.
"""

import argparse
import shutil
import subprocess
import sys
import warnings
from pathlib import Path

import nibabel as nib
import numpy as np
import pandas as pd
from timing import against_floor, floor, measure, seconds, simulate_images

from nipype_confound.models.strategies import PAPER_STRATEGIES

N_SPLITS, N_PERMUTATIONS = 16, 500


def read(folder: Path) -> tuple[pd.DataFrame, np.ndarray]:
    table = pd.read_csv(folder / "participants.tsv", sep="\t", index_col="participant_id")
    mask = nib.load(folder / "mask.nii.gz").get_fdata() > 0
    images = (nib.load(folder / f"{name}.nii.gz") for name in table.index)
    return table, np.array([np.asarray(image.dataobj)[mask] for image in images])


def himalaya_job(folder: Path, splits: pd.DataFrame) -> None:
    """Our splits and 32,000 fits, each with its own penalty. It writes no scores, maps or report."""
    from himalaya.kernel_ridge import KernelRidgeCV

    (table, features), rng = read(folder), np.random.default_rng(0)
    for _, split in splits.groupby(["condition", "split"]):
        rows = table.index.get_indexer(split["participant_id"])  # the training subjects come first
        n_train, is_male = (split["role"] == "train").sum(), (table["sex"] == "M").to_numpy()[rows]
        sex, adjusted = is_male[:n_train], features[rows]
        targets = np.tile(table["score"].to_numpy()[rows[:n_train], None], N_PERMUTATIONS)
        for level in (False, True):
            adjusted[is_male == level] -= adjusted[is_male == level].mean(axis=0)
            targets[sex == level] = rng.permuted(targets[sex == level], axis=0)
        targets -= targets.mean(axis=0)
        plain, adjusted = (kernel_of(values, n_train) for values in (features[rows], adjusted))
        fits = [(kernel, targets, None) for kernel in (plain, adjusted, plain + np.outer(is_male, sex))]
        for target in targets.T:
            rest = target - np.where(sex, target[sex].mean(), target[~sex].mean())
            weights = np.exp(rest**2 / rest.var() / 2 - target**2 / target.var() / 2)
            fits.append((plain, target, weights / weights.mean()))
        for kernel, target, weights in fits:
            model = KernelRidgeCV(np.logspace(-6, 7, 27), kernel="precomputed", warn=False)
            model.fit(kernel[:n_train], target, sample_weight=weights).predict(kernel[n_train:])


def kernel_of(features: np.ndarray, n_train: int) -> np.ndarray:
    features = (features - features[:n_train].mean(axis=0)) / features[:n_train].std(axis=0)
    return (features @ features[:n_train].T).astype(float) / features.shape[1]


def scikit_learn_seconds(folder: Path) -> float:
    """For the fits alone, extrapolated from two."""
    from sklearn.gaussian_process import GaussianProcessRegressor
    from sklearn.gaussian_process.kernels import ConstantKernel, DotProduct, WhiteKernel

    table, features = read(folder)
    train = features[:100].astype(float)
    features = (features[:300] - train.mean(axis=0)) / train.std(axis=0) / np.sqrt(train.shape[1])

    def gp() -> None:
        model = GaussianProcessRegressor(
            ConstantKernel() * DotProduct(0, "fixed") + ConstantKernel() + WhiteKernel()
        )
        model.fit(features[:100], table["score"].to_numpy()[:100]).predict(features[100:])

    return 4 * N_SPLITS * N_PERMUTATIONS * seconds(lambda: (gp(), gp())) / 2


def start_up() -> str:
    def best(*arguments: str) -> float:
        return min(
            seconds(lambda: subprocess.run([sys.executable, *arguments], capture_output=True))
            for _ in range(5)
        )

    numpy, command = best("-c", "import numpy"), ("-m", "nipype_confound", "run")
    ratios = best(*command, "--help") / numpy, best(*command, "out", "--bias", "3") / numpy
    return (
        f"Importing numpy takes {numpy:.2f} s; --help {ratios[0]:.1f} times that, and a refused option "
        f"{ratios[1]:.1f}"
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("scratch", type=Path)
    parser.add_argument("--no-peers", action="store_true")
    arguments = parser.parse_args()
    images, out = arguments.scratch / "images-400", arguments.scratch / "paper-job"
    inputs = simulate_images(images, 400)
    shutil.rmtree(f"{out}.nipype-work", ignore_errors=True)
    ours = measure(
        "run",
        out,
        *inputs,
        "--design",
        "bias-experiment",
        "--train-size",
        100,
        "--strategies",
        *PAPER_STRATEGIES,
    )
    print("The paper's job:", against_floor(ours, floor(images, 32, 300, 100, N_SPLITS * N_PERMUTATIONS)))
    print(start_up())
    if not arguments.no_peers:
        warnings.simplefilter("ignore")
        splits = pd.read_csv(out / "group" / "splits.tsv", sep="\t")
        peers = {
            "himalaya": seconds(lambda: himalaya_job(images, splits)),
            "scikit-learn's GP (from 2 fits)": scikit_learn_seconds(images),
        }
        for name, time in peers.items():
            print(f"{name}: {time:,.0f} s, {time / ours.seconds:,.1f} times ours")
