"""The time and memory of whole runs. Each comparison is a ratio within one run of this script.

The cohorts are simulated, but for ABIDE and the lesion masks of SOOP.
It needs Linux; `larger` needs about 20 GB of disk.
"""

import glob
import io
import os
import shutil
import statistics
import subprocess
import sys
import time
import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import redirect_stdout, suppress
from functools import partial
from pathlib import Path
from typing import Any

import nibabel as nib
import numpy as np
import pandas as pd
import psutil
from alternatives import tuned_svm
from cohorts import ABIDE_PEOPLE, THICKNESS, abide_connectomes
from harness import Run, Tables, is_installed, main
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import ConstantKernel, DotProduct, WhiteKernel

from nipype_confound import cli, run_analysis
from nipype_confound.api.check import check
from nipype_confound.data.cohort import Array
from nipype_confound.io.bids.dataset import find_images
from nipype_confound.options.table import PAPER_STRATEGIES, BidsOptions

N_VOXELS = 157_026
Options = dict[str, Any]
"""The keywords of `run_analysis`."""


def seconds(work: Callable[[], object], times: int = 1) -> float:
    """Return the time that it takes to do the work so many times."""
    start = time.perf_counter()
    for _ in range(times):
        work()
    return time.perf_counter() - start


def measure(out_dir: Path, options: Options) -> dict[str, float]:
    """Run ``nipype-confound run`` afresh as a user would, from start-up to the written report.

    Returns
    -------
    dict
        The seconds, those of all the cores together, and the peak memory of all the processes together,
        counting shared pages once.
    """
    shutil.rmtree(f"{out_dir}.nipype-work", ignore_errors=True)
    command = [sys.executable, "-m", "nipype_confound", "run", str(out_dir), "--quiet", *_flags(options)]
    start, used, total = time.perf_counter(), sum(os.times()[2:4]), 0
    with psutil.Popen(command, stdout=subprocess.DEVNULL) as process:
        while True:
            with suppress(psutil.Error, OSError):
                total = max(total, sum(map(_kilobytes, [process, *process.children(recursive=True)])))
            with suppress(psutil.TimeoutExpired):
                status = process.wait(0.25)
                break
    if status:
        raise SystemExit(f"The command failed with status {status}.")
    return {
        "seconds": time.perf_counter() - start,
        "CPU seconds": sum(os.times()[2:4]) - used,
        "GiB": total / 2**20,
    }


def job(run: Run, options: Options, **more: Any) -> dict[str, float]:
    """Measure a run. Quick mode only gives its arguments to ``check``; it runs those of `paper`."""
    if not run.quick:
        return measure(run.scratch / "job", options | more)
    start = time.perf_counter()
    with redirect_stdout(io.StringIO()):
        assert cli.main(["check", *_flags(options | more)]) == 0
    return {"seconds": time.perf_counter() - start}


def _flags(options: Options) -> Iterator[str]:
    for name, value in options.items():
        yield f"--{name.replace('_', '-')}"
        yield from map(str, np.atleast_1d(value))


def _kilobytes(process: psutil.Process) -> int:
    """Its share of the resident memory. A process that has ended has none."""
    lines = Path(f"/proc/{process.pid}/smaps_rollup").read_text().splitlines()
    return sum(int(line.split()[1]) for line in lines if line.startswith("Pss:"))


def _participants(folder: Path, n_subjects: int) -> pd.DataFrame:
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"participant_id": [f"sub-{number:05d}" for number in range(n_subjects)]})
    table = table.assign(score=rng.normal(27, 3, n_subjects), sex=rng.choice(["F", "M"], n_subjects))
    folder.mkdir(parents=True, exist_ok=True)
    table.to_csv(folder / "participants.tsv", sep="\t", index=False)
    return table


def simulate_images(scratch: Path, n_subjects: int, n_voxels: int) -> Options:
    """Write simulated ``.nii.gz`` maps, unless they are there, and return the options that name them.

    At the paper's size the grid is 91 x 109 x 91. A quarter more voxels are non-zero than are in the mask.
    """
    folder = scratch / f"images-{n_subjects}-{n_voxels}"
    shape = np.round(np.array([91, 109, 91]) * (n_voxels / N_VOXELS) ** (1 / 3)).astype(int)
    radius = (((np.indices(shape).T - shape / 2) / shape) ** 2).sum(axis=-1).T
    brain, affine = np.argsort(radius, axis=None)[: n_voxels * 5 // 4], np.diag([2.0, 2, 2, 1])
    patterns = np.random.default_rng(1).standard_normal((12, len(brain)), np.float32)

    def save(name: str, values: Array) -> None:
        volume = np.zeros(shape, np.float32)
        volume.flat[brain[: len(values)]] = values
        nib.save(nib.Nifti1Image(volume, affine), folder / f"{name}.nii.gz")

    def subject(row: Any) -> None:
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
            list(pool.map(subject, _participants(folder, n_subjects).itertuples()))
        save("mask", np.ones(n_voxels))
    return {"images": folder / "sub-*.nii.gz", "mask": folder / "mask.nii.gz", **_variables(folder)}


def simulate_table(scratch: Path, n_subjects: int, n_regions: int) -> Options:
    """Write a simulated table of regions, and return the options that name it."""
    folder = scratch / f"table-{n_subjects}-{n_regions}"
    if not (folder / "regions.csv").exists():
        table, rng = _participants(folder, n_subjects), np.random.default_rng(1)
        factors = np.column_stack(
            [table["score"] / 3, table["sex"] == "M", rng.normal(size=(n_subjects, 10))]
        )
        values = 0.1 * factors @ rng.normal(size=(12, n_regions)) + rng.normal(size=(n_subjects, n_regions))
        pd.DataFrame(values, table["participant_id"]).add_prefix("region_").round(5).to_csv(
            folder / "regions.csv"
        )
    return {"features": folder / "regions.csv", **_variables(folder)}


def simulate_sites(scratch: Path, n_subjects: int, n_regions: int, n_sites: int) -> Options:
    """Write a simulated table of regions, with sites and ages that are tied to the score."""
    folder = scratch / f"sites-{n_subjects}-{n_regions}-{n_sites}"
    if not (folder / "regions.csv").exists():
        table, rng = _participants(folder, n_subjects), np.random.default_rng(1)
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
    return {"features": folder / "regions.csv", **_variables(folder), "confounds": "site"}


def simulate_matrices(scratch: Path, n_subjects: int, n_regions: int) -> Options:
    """Write simulated correlation matrices, and return the options that name them."""
    folder, rng = scratch / f"matrices-{n_subjects}-{n_regions}", np.random.default_rng(0)
    shared = rng.normal(size=(2, n_regions, 8))
    for row in _participants(folder, n_subjects).itertuples():
        loadings = shared[0] + 0.03 * (row.score - 27) * shared[1] + 0.3 * rng.normal(size=(n_regions, 8))
        series = loadings @ rng.normal(size=(8, 200)) + 3 * rng.normal(size=(n_regions, 200))
        np.save(folder / f"{row.participant_id}.npy", np.corrcoef(series).astype(np.float32))
    return {"matrices": folder / "*.npy", **_variables(folder)}


def _variables(folder: Path) -> Options:
    return {"participants": folder / "participants.tsv", "target": "score", "confounds": "sex"}


def floor(
    folder: Path, n_rows: int, n_train: int, n_products: int, n_decompositions: int
) -> dict[str, float]:
    """Time the work that no method avoids: reading the images, the kernel products and the decompositions."""
    n_voxels = np.count_nonzero(nib.load(folder / "mask.nii.gz").dataobj)
    features = np.random.default_rng(0).standard_normal((n_rows, n_voxels), np.float32)
    train = features[:n_train].copy() if n_train < n_rows / 2 else features[:n_train]
    kernel = (features @ train.T)[:n_train].astype(float)

    def read() -> None:
        for path in folder.glob("sub-*.nii.gz"):
            np.asarray(nib.load(path).dataobj)

    return {
        "reading": seconds(read),
        "products": seconds(lambda: features @ train.T, n_products),
        "decompositions": seconds(lambda: np.linalg.eigh(kernel), n_decompositions),
    }


def _against_floor(measured: dict[str, float], parts: dict[str, float]) -> dict[str, float]:
    total = sum(parts.values())
    return measured | parts | {"floor": total, "over the floor": measured["seconds"] / total}


def _read(folder: Path) -> tuple[pd.DataFrame, Array]:
    table = pd.read_csv(folder / "participants.tsv", sep="\t", index_col="participant_id")
    mask = nib.load(folder / "mask.nii.gz").get_fdata() > 0
    images = (nib.load(folder / f"{name}.nii.gz") for name in table.index)
    return table, np.array([np.asarray(image.dataobj)[mask] for image in images])


def himalaya_job(folder: Path, splits: pd.DataFrame, n_permutations: int) -> None:
    """Make our fits on our splits, each with its own penalty. It writes no scores, maps or report."""
    from himalaya.kernel_ridge import KernelRidgeCV

    (table, features), rng = _read(folder), np.random.default_rng(0)
    for _, split in splits.groupby(["condition", "split"]):
        rows = table.index.get_indexer(split["participant_id"])  # the training subjects come first
        n_train, is_male = (split["role"] == "train").sum(), (table["sex"] == "M").to_numpy()[rows]
        sex, adjusted = is_male[:n_train], features[rows]
        targets = np.tile(table["score"].to_numpy()[rows[:n_train], None], n_permutations)
        for level in (False, True):
            adjusted[is_male == level] -= adjusted[is_male == level].mean(axis=0)
            targets[sex == level] = rng.permuted(targets[sex == level], axis=0)
        targets -= targets.mean(axis=0)
        plain, adjusted = (_kernel_of(values, n_train) for values in (features[rows], adjusted))
        fits = [(kernel, targets, None) for kernel in (plain, adjusted, plain + np.outer(is_male, sex))]
        for target in targets.T:
            rest = target - np.where(sex, target[sex].mean(), target[~sex].mean())
            weights = np.exp(rest**2 / rest.var() / 2 - target**2 / target.var() / 2)
            fits.append((plain, target, weights / weights.mean()))
        for kernel, target, weights in fits:
            model = KernelRidgeCV(np.logspace(-6, 7, 27), kernel="precomputed", warn=False)
            model.fit(kernel[:n_train], target, sample_weight=weights).predict(kernel[n_train:])


def _kernel_of(features: Array, n_train: int) -> Array:
    features = (features - features[:n_train].mean(axis=0)) / features[:n_train].std(axis=0)
    return (features @ features[:n_train].T).astype(float) / features.shape[1]


def scikit_learn_fit(folder: Path, n_train: int) -> float:
    """Return the seconds that scikit-learn's Gaussian process takes for one fit, as the mean of two."""
    table, features = _read(folder)
    train, target = features[:n_train].astype(float), table["score"].to_numpy()[:n_train]
    features = (features[: 3 * n_train] - train.mean(axis=0)) / train.std(axis=0) / np.sqrt(train.shape[1])
    model = GaussianProcessRegressor(
        ConstantKernel() * DotProduct(0, "fixed") + ConstantKernel() + WhiteKernel()
    )
    return seconds(lambda: model.fit(features[:n_train], target).predict(features[n_train:]), 2) / 2


def svr_fit(folder: Path, n_train: int) -> float:
    """Return the seconds that a tuned SVR takes for one fit, as the mean of five."""
    table, features = _read(folder)
    features, target = features[: 3 * n_train], table["score"].to_numpy()[:n_train]
    features = (features - features[:n_train].mean(axis=0)) / features[:n_train].std(axis=0)
    # Its kernels would be made once for all permutations, so it gets the same ones from fewer columns.
    values, vectors = np.linalg.eigh((features @ features.T).astype(float))
    compact = vectors * np.sqrt(np.maximum(values, 0))
    return seconds(lambda: tuned_svm(compact, target, has_classes=False), 5) / 5


def paper(run: Run) -> Tables:
    """The job of Rao et al., beside the machine's floor, himalaya, a tuned SVR and scikit-learn's GP."""
    n_train, n_voxels, samples, n_permutations = run.size((100, N_VOXELS, 4, 500), (20, 200, 1, 3))
    options, out_dir = simulate_images(run.scratch, 4 * n_train, n_voxels), run.scratch / "paper-job"
    options |= {"design": "bias-experiment", "train_size": n_train, "samples": samples}
    options |= {"strategies": run.size("paper", "images-only"), "permutations": n_permutations}
    options |= run.size({}, {"nprocs": 1})
    ours, folder, n_splits = measure(out_dir, options), options["mask"].parent, 4 * samples
    parts = floor(folder, 3 * n_train, n_train, 2 * n_splits, n_splits * n_permutations)
    yield "job", {f"{4 * n_train} images of {n_voxels:,} voxels": _against_floor(ours, parts)}
    if run.no_peers:
        return
    with warnings.catch_warnings(action="ignore"):
        n_fits = len(PAPER_STRATEGIES) * n_splits * n_permutations
        peers = {"scikit-learn's GP, from two fits": n_fits * scikit_learn_fit(folder, n_train)}
        peers["a tuned SVR, from five fits"] = n_fits * svr_fit(folder, n_train)
        if is_installed("himalaya"):
            splits = pd.read_csv(out_dir / "group" / "splits.tsv", sep="\t")
            peers["himalaya"] = seconds(lambda: himalaya_job(folder, splits, n_permutations))
    yield "peers", {name: {"seconds": own, "over ours": own / ours["seconds"]} for name, own in peers.items()}


def start_up(run: Run) -> Tables:
    """How long --help and a refused option take, beside importing numpy."""
    commands = {
        "import numpy": (["-c", "import numpy"], 0),
        "--help": (["-m", "nipype_confound", "run", "--help"], 0),
        "a refused option": (["-m", "nipype_confound", "run", "out", "--bias", "3"], 2),
    }

    def start(arguments: list[str], status: int) -> None:
        assert subprocess.run([sys.executable, *arguments], capture_output=True).returncode == status

    best = {
        name: min(seconds(partial(start, *each)) for _ in run.seeds(5)) for name, each in commands.items()
    }
    yield (
        "best time",
        {name: {"seconds": own, "over numpy": own / best["import numpy"]} for name, own in best.items()},
    )


SPACE = "MNI152NLin2009cAsym"
VOLUMES = (
    "desc-preproc_T1w",
    "desc-brain_mask",
    "dseg",
    *(f"label-{x}_probseg" for x in ("GM", "WM", "CSF")),
)
NAMES = [
    *(f"{space}{name}.nii.gz" for space in ("", f"space-{SPACE}_") for name in VOLUMES),
    *(f"{space}{name}.json" for space in ("", f"space-{SPACE}_") for name in VOLUMES[:2]),
    *(
        f"hemi-{side}_{name}.surf.gii"
        for side in "LR"
        for name in ("pial", "white", "midthickness", "inflated")
    ),
]


def file_search(run: Run) -> Tables:
    """Finding the images in a simulated sMRIPrep tree, beside a plain glob."""
    root, n_subjects = run.scratch / "smriprep", run.size(2000, 10)
    for number in range(n_subjects):
        folder = root / f"sub-{number:04}" / "anat"
        folder.mkdir(parents=True, exist_ok=True)
        for name in NAMES:
            (folder / f"sub-{number:04}_{name}").touch()

    def plain() -> list[str]:
        return sorted(glob.glob(f"{root}/sub-*/anat/*_space-{SPACE}_label-GM_probseg.nii.gz"))

    def ours() -> list[str]:
        return [file.path for file in find_images(str(root), BidsOptions(space=SPACE))]

    assert ours() == plain()
    least, taken = (min(seconds(search) for _ in range(5)) for search in (plain, ours))
    yield (
        f"{len(NAMES)} files each",
        {f"{n_subjects:,} subjects": {"seconds": taken, "over a glob": taken / least}},
    )


def everyday(run: Run) -> Tables:
    """ABIDE, a small job called again, lesion masks, many sites and many subjects, with the defaults."""
    autism = {"participants": run.data / ABIDE_PEOPLE, "target": "DX_GROUP", "positive_class": "1"}
    autism |= {"features": [run.data / "abide" / name for name in THICKNESS]}

    def called_again() -> dict[str, float]:
        options = simulate_sites(run.scratch, 100, 30, 3) | {"strategies": "images-only", "permutations": 0}
        options["participants"] = pd.read_csv(options["participants"], sep="\t", index_col=0)
        options["features"] = pd.read_csv(options["features"], index_col=0)
        return {
            "seconds": statistics.median(
                seconds(lambda: run_analysis(**options, quiet=True)) for _ in run.seeds(8)
            )
        }

    def lesions() -> dict[str, float]:
        masks = {
            "participants": run.data / "soop/participants.tsv",
            "images": run.data / "soop/lesions/*.nii.gz",
        }
        return job(run, masks, target="nihss", confounds=["age", "sex"])

    def sites(*sizes: int, **options: Any) -> dict[str, float]:
        return job(run, simulate_sites(run.scratch, *run.size(sizes, (100, 30, 3))), **options)

    cases = {
        "ABIDE's thicknesses": lambda: job(run, autism, confounds=["SITE_ID", "SEX", "AGE_AT_SCAN"]),
        "100 x 30 in Python, one strategy and no test": called_again,
        "SOOP's lesion masks at 1 mm": lesions,
        "1,200 x 20, from 200 sites": partial(sites, 1200, 20, 200),
        "50,000 x 500, in 4 GiB": partial(sites, 50_000, 500, 20, confounds=["site", "age"], memory_gb=4),
    }
    yield "jobs", {name: case() for name, case in run.chosen(cases, ("ABIDE", "Python", "50,000"))}


def wide_table(run: Run) -> Tables:
    """Checking a table of 10,000 columns, beside pandas' reading of it. Neither counts Python's start."""
    options = simulate_table(run.scratch, *run.size((500, 10_000), (100, 30)))
    least = min(seconds(lambda: pd.read_csv(options["features"])) for _ in run.seeds(3))
    taken = min(seconds(lambda: list(check(options))) for _ in run.seeds(3))
    yield "check", {"500 x 10,000": {"seconds": taken, "over pandas": taken / least}}


def larger(run: Run) -> Tables:
    """How images-only grows with subjects, voxels and permutations."""

    def images(n_subjects: int, n_voxels: int, **more: Any) -> dict[str, float]:
        n_subjects, n_voxels = run.size((n_subjects, n_voxels), (40, 200))
        options = simulate_images(run.scratch, n_subjects, n_voxels)
        measured = job(run, options, strategies="images-only", **more)
        return _against_floor(
            measured, floor(options["mask"].parent, n_subjects, n_subjects * 9 // 10, 10, 10)
        )

    def table(n_subjects: int) -> dict[str, float]:
        options = simulate_table(run.scratch, *run.size((n_subjects, 500), (40, 10)))
        return job(run, options, strategies="images-only", memory_gb=2)

    cases = {
        **{f"400 x {n:,} voxels": partial(images, 400, n) for n in (N_VOXELS // 10, N_VOXELS)},
        "the same, 5,000 permutations": partial(images, 400, N_VOXELS, permutations=5000),
        f"4,000 x {N_VOXELS:,} voxels": partial(images, 4000, N_VOXELS, memory_gb=6),
        **{f"{n:,} x 500 regions": partial(table, n) for n in (5000, 50_000)},
    }
    yield "ten folds", {name: case() for name, case in run.chosen(cases, ("permutations", "50,000"))}


def connectomes(run: Run) -> Tables:
    """ABIDE's matrices, beside the decompositions of exact weighted shuffles, and larger ones."""

    def of_abide() -> dict[str, float]:
        options = abide_connectomes(run.data, run.scratch, step=run.size(1, 12))
        measured = job(run, options, confounds="SITE_ID", missing_edges="drop-edges")
        rows = np.random.default_rng(0).normal(size=(run.size(784, 50),) * 2)
        exact = 5000 * min(seconds(lambda: np.linalg.eigh(rows @ rows.T)) for _ in range(3))
        return measured | {"5,000 decompositions over that": exact / measured["seconds"]}

    cases = {
        "ABIDE": of_abide,
        "1,000 of 400 regions": lambda: job(
            run, simulate_matrices(run.scratch, *run.size((1000, 400), (40, 10)))
        ),
    }
    yield "matrices", {name: case() for name, case in run.chosen(cases)}


if __name__ == "__main__":
    main(
        __doc__,
        [paper, start_up, file_search, everyday, wide_table, larger, connectomes],
        **{"no-peers": {"action": "store_true", "help": "paper: leave out the other packages"}},
    )
