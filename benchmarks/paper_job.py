"""The job of Rao et al. on simulated images, beside the machine's floor and two peers, in one run.

    python benchmarks/paper_job.py SCRATCH_FOLDER [--no-peers]

400 images, 157,026 voxels, 16 splits, 4 strategies and 500 permutations: 32,000 fits. The peers'
times are extrapolated from a sample of fits. Needs Linux, and ``pip install ".[benchmark]"``.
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

from nipype_confound.options.strategies import PAPER_STRATEGIES

N_SPLITS, N_PERMUTATIONS = 16, 500


def peers(folder: Path) -> dict[str, float]:
    """Seconds for the fits alone, on one split of the same data; reading and kernels are not charged."""
    from himalaya.kernel_ridge import KernelRidgeCV
    from sklearn.gaussian_process import GaussianProcessRegressor
    from sklearn.gaussian_process.kernels import ConstantKernel, DotProduct, WhiteKernel

    table, rng = pd.read_csv(folder / "participants.tsv", sep="\t")[:300], np.random.default_rng(0)
    mask = nib.load(folder / "mask.nii.gz").get_fdata() > 0
    features = np.array(
        [nib.load(folder / f"{name}.nii.gz").get_fdata()[mask] for name in table["participant_id"]]
    )
    features = (features - features[:100].mean(axis=0)) / features[:100].std(axis=0) / np.sqrt(mask.sum())
    target, kernel = table["score"].to_numpy()[:100], features @ features[:100].T
    shuffled = rng.permuted(np.tile(target - target.mean(), (N_PERMUTATIONS, 1)), axis=1).T

    def ridge(targets: np.ndarray, weights: np.ndarray | None = None) -> None:
        model = KernelRidgeCV(np.logspace(-6, 7, 27), kernel="precomputed", warn=False)
        model.fit(kernel[:100], targets, sample_weight=weights).predict(kernel[100:])

    def gp() -> None:
        model = GaussianProcessRegressor(
            ConstantKernel() * DotProduct(0, "fixed") + ConstantKernel() + WhiteKernel()
        )
        model.fit(features[:100], target).predict(features[100:])

    ridge(shuffled[:, :2])
    unweighted = seconds(lambda: ridge(shuffled))
    weighted = seconds(lambda: [ridge(column, rng.uniform(0.5, 2, 100)) for column in shuffled.T[:50]]) / 50
    return {
        "himalaya (from 1 unweighted batch and 50 weighted fits)": N_SPLITS
        * (3 * unweighted + N_PERMUTATIONS * weighted),
        "scikit-learn's GP (from 2 fits)": 4 * N_SPLITS * N_PERMUTATIONS * seconds(lambda: (gp(), gp())) / 2,
    }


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
        for name, time in peers(images).items():
            print(f"{name}: {time:,.0f} s, {time / ours.seconds:,.1f} times ours")
