"""Simulated inputs of any size, and the time and memory of the command that analyses them."""

import subprocess
import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import nibabel as nib
import numpy as np
import pandas as pd
import psutil

N_VOXELS = 157_026


@dataclass(frozen=True)
class Measured:
    seconds: float
    largest_gb: float
    """The largest resident size of any one process."""
    total_gb: float
    """The peak of all the processes together, counting shared pages once."""

    def __str__(self) -> str:
        return (
            f"{self.seconds:.1f} s, largest process {self.largest_gb:.2f} GiB, all together "
            f"{self.total_gb:.2f} GiB"
        )


def seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def checkout(commit: str, scratch: Path) -> Path:
    """A folder that holds the package as it was at a commit of this repository."""
    folder = scratch / commit
    if not folder.exists():
        subprocess.run(["git", "clone", "--quiet", Path(__file__).parents[1], folder], check=True)
        subprocess.run(["git", "-C", folder, "checkout", "--quiet", commit], check=True)
    return folder


def measure(*arguments: object, tree: Path | None = None) -> Measured:
    """Run ``nipype-confound`` as a user would, from start-up to the written report; from `tree`, if given."""
    start, largest, total = time.perf_counter(), 0, 0
    command = [sys.executable, "-m", "nipype_confound", *map(str, arguments)]
    with psutil.Popen(command, stdout=subprocess.DEVNULL, cwd=tree) as process:
        while True:
            with suppress(psutil.Error, OSError):
                family = [process, *process.children(recursive=True)]
                largest = max(largest, *(_kilobytes(member, "status", "VmHWM") for member in family))
                total = max(total, sum(_kilobytes(member, "smaps_rollup", "Pss") for member in family))
            with suppress(psutil.TimeoutExpired):
                status = process.wait(0.25)
                break
    if status:
        raise SystemExit(f"The command failed with status {status}.")
    return Measured(time.perf_counter() - start, largest / 2**20, total / 2**20)


def _kilobytes(process: psutil.Process, file: str, field: str) -> int:
    """A figure from ``/proc``. A process that has ended has none, and counts as 0."""
    lines = Path(f"/proc/{process.pid}/{file}").read_text().splitlines()
    return sum(int(line.split()[1]) for line in lines if line.startswith(f"{field}:"))


def participants(folder: Path, n_subjects: int) -> pd.DataFrame:
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"participant_id": [f"sub-{number:05d}" for number in range(n_subjects)]})
    table = table.assign(score=rng.normal(27, 3, n_subjects), sex=rng.choice(["F", "M"], n_subjects))
    folder.mkdir(parents=True, exist_ok=True)
    table.to_csv(folder / "participants.tsv", sep="\t", index=False)
    return table


def simulate_images(folder: Path, n_subjects: int, n_voxels: int = N_VOXELS) -> list[object]:
    """Write simulated ``.nii.gz`` maps, unless they are there, and return the arguments that name them.

    At the paper's size the grid is 91 x 109 x 91. A quarter more voxels are non-zero than are in the mask.
    """
    shape = np.round(np.array([91, 109, 91]) * (n_voxels / N_VOXELS) ** (1 / 3)).astype(int)
    radius = (((np.indices(shape).T - shape / 2) / shape) ** 2).sum(axis=-1).T
    brain, affine = np.argsort(radius, axis=None)[: n_voxels * 5 // 4], np.diag([2.0, 2, 2, 1])
    patterns = np.random.default_rng(1).standard_normal((12, len(brain)), np.float32)

    def save(name: str, values: np.ndarray) -> None:
        volume = np.zeros(shape, np.float32)
        volume.flat[brain[: len(values)]] = values
        nib.save(nib.Nifti1Image(volume, affine), folder / f"{name}.nii.gz")

    def subject(row) -> None:
        rng = np.random.default_rng([2, row.Index])
        factors = np.r_[(row.score - 27) / 3 + rng.normal(), row.sex == "M", rng.normal(size=10)].astype(
            np.float32
        )
        save(
            row.participant_id,
            0.5 + 0.01 * factors @ patterns + 0.05 * rng.standard_normal(len(brain), np.float32),
        )

    if not (folder / "mask.nii.gz").exists():
        with ThreadPoolExecutor() as pool:
            list(pool.map(subject, participants(folder, n_subjects).itertuples()))
        save("mask", np.ones(n_voxels))
    return ["--images", folder / "sub-*.nii.gz", "--mask", folder / "mask.nii.gz", *_variables(folder)]


def simulate_table(folder: Path, n_subjects: int, n_regions: int) -> list[object]:
    """The same for a simulated table of regions."""
    if not (folder / "regions.csv").exists():
        table, rng = participants(folder, n_subjects), np.random.default_rng(1)
        factors = np.column_stack(
            [table["score"] / 3, table["sex"] == "M", rng.normal(size=(n_subjects, 10))]
        )
        values = 0.1 * factors @ rng.normal(size=(12, n_regions)) + rng.normal(size=(n_subjects, n_regions))
        pd.DataFrame(values, table["participant_id"]).add_prefix("region_").round(5).to_csv(
            folder / "regions.csv"
        )
    return ["--features", folder / "regions.csv", *_variables(folder)]


def simulate_sites(folder: Path, n_subjects: int, n_regions: int, n_sites: int) -> list[object]:
    """The same, with sites and ages that are tied to the score."""
    if not (folder / "regions.csv").exists():
        table, rng = participants(folder, n_subjects), np.random.default_rng(1)
        sites, age = rng.integers(n_sites, size=n_subjects), rng.normal(60, 8, n_subjects)
        table["score"] += 4 * sites / n_sites - (age - 60) / 8
        table.assign(site=[f"S{site}" for site in sites], age=age.round(1)).to_csv(
            folder / "participants.tsv", sep="\t", index=False
        )
        factors = np.column_stack([table["score"] / 3, age / 8, rng.normal(size=(n_sites, 10))[sites]])
        values = 0.1 * factors @ rng.normal(size=(12, n_regions)) + rng.normal(size=(n_subjects, n_regions))
        pd.DataFrame(values, table["participant_id"]).add_prefix("region_").round(5).to_csv(
            folder / "regions.csv"
        )
    return ["--features", folder / "regions.csv", *_variables(folder)[:-1], "site"]


def _variables(folder: Path) -> list[object]:
    return ["--participants", folder / "participants.tsv", "--target", "score", "--confounds", "sex"]


def floor(
    folder: Path, n_products: int, n_rows: int, n_train: int, n_decompositions: int
) -> dict[str, float]:
    """The work that no method avoids: reading the images, the kernel products and the decompositions."""
    rng = np.random.default_rng(0)
    features = rng.standard_normal((n_rows, N_VOXELS), np.float32)
    train = features[:n_train].copy() if n_train < n_rows / 2 else features[:n_train]
    kernel = (features @ train.T)[:n_train].astype(float)

    def repeat(work: Callable[[], object], times: int) -> None:
        for _ in range(times):
            work()

    def read() -> None:
        for path in folder.glob("sub-*.nii.gz"):
            np.asarray(nib.load(path).dataobj)

    return {
        "reading": seconds(read),
        "products": seconds(lambda: repeat(lambda: features @ train.T, n_products)),
        "decompositions": seconds(lambda: repeat(lambda: np.linalg.eigh(kernel), n_decompositions)),
    }


def against_floor(measured: Measured, parts: dict[str, float]) -> str:
    total, detail = sum(parts.values()), ", ".join(f"{name} {value:.1f} s" for name, value in parts.items())
    return (
        f"{measured}\n  floor {total:.1f} s ({detail}); the run takes {measured.seconds / total:.2f} "
        "times the floor"
    )
