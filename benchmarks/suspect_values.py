"""How often the screening objects to ordinary data, and how often it finds a planted mistake.

python benchmarks/suspect_values.py DATA, where DATA holds the public tables.
"""

import sys
from collections import Counter
from pathlib import Path

import nibabel as nib
import numpy as np
import pandas as pd
from scipy.ndimage import gaussian_filter

from nipype_confound.io.screening import suspects_in_table
from nipype_confound.io.suspects import Gravity, Sketches, in_variable

TABLES = {
    "IXI": "ixi/*hickness.csv",
    "ABIDE": "abide/*.tsv",
    "AOMIC": "aomic/derivatives/fs_stats/*.tsv",
    "ENIGMA": "enigma/metr*.csv",
}
PHENOTYPES = (
    "ixi/part*.tsv",
    "abide/Pheno*.csv",
    "aomic/part*.tsv",
    "enigma/cov.csv",
    "bids_tables/*/part*.tsv",
)
SIZES = (20, 50, 200)
SHAPES = {
    "normal": lambda rng, size: rng.normal(2.5, 0.2, size),
    "centred": lambda rng, size: rng.normal(size=size),
    "log-normal": lambda rng, size: rng.lognormal(7, 1, size),
    "t(3)": lambda rng, size: rng.standard_t(3, size),
    "counts": lambda rng, size: rng.negative_binomial(0.7, 0.1, size).astype(float),
    "ceiling": lambda rng, size: 30.0 - np.minimum(rng.negative_binomial(0.6, 0.2, size), 30),
    "mostly zero": lambda rng, size: rng.lognormal(2, 1, size).round(1) * (rng.random(size) < 0.2),
    "change score": lambda rng, size: rng.normal(2, 3, size).round(),
}


def read(path):
    table = pd.read_csv(path, sep="\t" if path.suffix == ".tsv" else ",", index_col=0, na_values=[-9999])
    return table[table.index.notna()].select_dtypes("number")


def screen(values, names=None):
    subjects = np.arange(len(values)).astype(str)
    if values.ndim == 1:
        return in_variable(names or "variable", values, subjects)
    return suspects_in_table(np.arange(values.shape[1]) if names is None else names, values, subjects)


def report(label, findings):
    gravest = Counter(max((suspect.gravity for suspect in found), default=0) for found in findings)
    n = gravest.total()
    print(f"{label:34} {n:5} samples: {gravest[Gravity.DECISIVE] / n:6.1%} refused, ", end="")
    print(f"{gravest[Gravity.IMPOSSIBLE] / n:6.1%} lose a subject, ", end="")
    print(f"{gravest[Gravity.UNUSUAL] / n:6.1%} with a note")


def subsets(tables, size, rng, repeats):
    return [
        table.sample(size, random_state=rng) for table in tables if len(table) > size for _ in range(repeats)
    ]


def real(data, rng):
    everything = []
    for study, pattern in TABLES.items():
        tables = [read(path).dropna() for path in sorted(data.glob(pattern))]
        everything += tables
        report(f"{study}, whole tables", [screen(t.to_numpy(float), t.columns) for t in tables])
        for size in SIZES:
            if drawn := subsets(tables, size, rng, 50):
                report(f"{study}, {size} subjects", [screen(t.to_numpy(float), t.columns) for t in drawn])
    tables = [read(path) for pattern in PHENOTYPES for path in sorted(data.glob(pattern))]
    columns = [cells.dropna() for table in tables for _, cells in table.items() if cells.count() >= 15]
    report("Phenotypes, whole columns", [screen(column.to_numpy(float), column.name) for column in columns])
    for size in SIZES:
        drawn = subsets(columns, size, rng, 20)
        report(
            f"Phenotypes, {size} subjects", [screen(column.to_numpy(float), column.name) for column in drawn]
        )
    edges = pd.DataFrame(np.load(data / "abide/connectivity/aal116_pearson.npz")["r"].astype(float)).dropna()
    drawn = [edges, *(edges.sample(size, random_state=seed) for size in SIZES for seed in range(5))]
    report("ABIDE, connectivity", [screen(table.to_numpy()) for table in drawn])
    for kind in ("mod", "probseg"):
        maps = [nib.load(path).get_fdata().ravel() for path in sorted(data.glob(f"aomic/**/*_{kind}.nii.gz"))]
        report(f"AOMIC, ten {kind} maps", [Sketches(maps).suspects(np.arange(len(maps)))])
    return everything


def simulated(rng):
    for name, draw in SHAPES.items():
        report(f"simulated {name}, a variable", [screen(draw(rng, n)) for n in SIZES for _ in range(500)])
        report(
            f"simulated {name}, 50 features", [screen(draw(rng, (n, 50))) for n in SIZES for _ in range(60)]
        )
    report(
        "simulated images",
        [Sketches(images(rng, n)).suspects(np.arange(n)) for n in SIZES for _ in range(40)],
    )


def images(rng, n):
    noise = gaussian_filter(rng.normal(size=(n, 10, 10, 10)), (0, 1, 1, 1)).reshape(n, -1)
    return rng.lognormal(0, 0.1, (n, 1)) * np.maximum(0.5 + noise, 0)


def planted(tables, rng):
    mistakes = {
        "a cell of 1e16": lambda row, cell: np.put(row, cell, 1e16),
        "a cell x 1000": lambda row, cell: np.put(row, cell, 1000 * row[cell]),
        "a cell x 10": lambda row, cell: np.put(row, cell, 10 * row[cell]),
        "a cell of 0": lambda row, cell: np.put(row, cell, 0),
        "a row x 255": lambda row, _: np.multiply(row, 255, out=row),
        "a row / 1000": lambda row, _: np.divide(row, 1000, out=row),
    }
    for name, spoil in mistakes.items():
        findings = []
        for table in subsets(tables, 100, rng, 20):
            values = table.to_numpy(float, copy=True)
            spoil(values[0], rng.choice(np.flatnonzero(values[0])))
            findings.append([suspect for suspect in screen(values, table.columns) if "0" in suspect.subjects])
        report(f"planted: {name}", findings)


if __name__ == "__main__":
    generator = np.random.default_rng(int(sys.argv[2]) if len(sys.argv) > 2 else 1)
    planted(real(Path(sys.argv[1]), generator), generator)
    simulated(generator)
