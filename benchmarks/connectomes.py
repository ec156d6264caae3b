"""Time and memory for connectomes, and what ABIDE's connectome model reads.

    python benchmarks/connectomes.py SCRATCH_FOLDER DATA_FOLDER [--only abide|large|motion]

DATA_FOLDER holds ABIDE. The large cohort is simulated. Needs Linux and about 3 GB of disk.
"""

import argparse
from pathlib import Path

import numpy as np
from timing import measure, participants, seconds

from nipype_confound import load_results


def abide_inputs(scratch: Path, data: Path) -> list[object]:
    """Write ABIDE's 871 matrices as a study would hold them, one file for each subject."""
    stored, folder = np.load(data / "abide/connectivity/aal116_pearson.npz"), scratch / "abide-matrices"
    folder.mkdir(parents=True, exist_ok=True)
    for subject, edges in zip(stored["ids"], stored["r"], strict=True):
        matrix = np.zeros((116, 116), np.float32)
        matrix[np.triu_indices(116, 1)] = edges
        np.save(folder / f"{subject}.npy", matrix + matrix.T + np.eye(116, dtype=np.float32))
    people = data / "abide/Phenotypic_V1_0b_preprocessed1.csv"
    return ["--matrices", folder / "*.npy", "--participants", people, "--id-column", "FILE_ID", "--quiet"]


def decompositions(n_train: int, times: int) -> float:
    """The seconds that this many take, as a yardstick of the machine."""
    features = np.random.default_rng(0).normal(size=(n_train, n_train))
    return times * min(seconds(lambda: np.linalg.eigh(features @ features.T)) for _ in range(3))


def abide(scratch: Path, data: Path) -> None:
    autism = ["--target", "DX_GROUP", "--positive-class", "1", "--confounds", "SITE_ID"]
    measured = measure(
        "run", scratch / "abide", *abide_inputs(scratch, data), *autism, "--missing-edges", "drop-edges"
    )
    print(f"871 matrices of 116 regions, default strategies, 500 permutations: {measured}")
    exact = decompositions(784, 5000)
    print(f"  {measured.seconds / exact:.2f} of the {exact:.0f} s that 5,000 decompositions take")


def large(scratch: Path, data: Path) -> None:
    folder, rng = scratch / "matrices-1000", np.random.default_rng(0)
    shared = rng.normal(size=(2, 400, 8))
    for row in participants(folder, 1000).itertuples():
        loadings = shared[0] + 0.03 * (row.score - 27) * shared[1] + 0.3 * rng.normal(size=(400, 8))
        series = loadings @ rng.normal(size=(8, 200)) + 3 * rng.normal(size=(400, 200))
        np.save(folder / f"{row.participant_id}.npy", np.corrcoef(series).astype(np.float32))
    inputs = ["--matrices", folder / "*.npy", "--participants", folder / "participants.tsv", "--quiet"]
    measured = measure("run", scratch / "large", *inputs, "--target", "score", "--confounds", "sex")
    print(f"1,000 simulated matrices of 400 regions, default strategies, 500 permutations: {measured}")


def motion(scratch: Path, data: Path) -> None:
    """Does the model of autism read the diagnosis, or head motion?"""
    autism = ["--target", "DX_GROUP", "--positive-class", "1", "--confounds", "func_mean_fd", "SITE_ID"]
    strategies = ["--strategies", "images-only", "adjusted-train", "offset-corrected", "confounds-only"]
    measure("run", scratch / "motion", *abide_inputs(scratch, data), *autism, *strategies)
    print(repr(load_results(scratch / "motion")))


if __name__ == "__main__":
    parts = {part.__name__: part for part in (abide, large, motion)}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("scratch", type=Path)
    parser.add_argument("data", type=Path)
    parser.add_argument("--only", choices=parts)
    arguments = parser.parse_args()
    for name, part in parts.items():
        if arguments.only in (None, name):
            part(arguments.scratch, arguments.data)
