"""How often unrelated people are taken for rescans or twins, and how often simulated ones are found.

python benchmarks/lookalikes.py DATA, where DATA holds the public cohorts.
"""

import sys
import time
import tracemalloc
from collections.abc import Iterator
from pathlib import Path

import nibabel as nib
import numpy as np
import pandas as pd
from sklearn.linear_model import RidgeCV
from sklearn.model_selection import GroupKFold, cross_val_predict

from nipype_confound.data.lookalikes import compared_columns, find_lookalikes

TABLES = {
    "ABIDE thickness": "abide/?h*thickness.tsv",
    "ABIDE, all tables": "abide/*.tsv",
    "AOMIC thickness": "aomic/derivatives/fs_stats/*thickness*",
    "AOMIC, all tables": "aomic/derivatives/fs_stats/*",
    "IXI FreeSurfer": "ixi/IXI_aparc_thickness.csv",
    "IXI ANTs": "ixi/antsThickness.csv",
    "IXI ANTsXNet": "ixi/antsxnetThickness.csv",
    "ENIGMA": "enigma/metr*.csv",
}


def read(path: Path) -> pd.DataFrame:
    table = pd.read_csv(path, sep="\t" if path.suffix == ".tsv" else ",", index_col=0)
    return table[table.index.notna() & ~table.index.duplicated()].select_dtypes("number")


def cohorts(data: Path) -> Iterator[tuple[str, pd.DataFrame]]:
    for name, pattern in TABLES.items():
        yield name, pd.concat(map(read, sorted(data.glob(pattern))), axis=1).dropna()
    edges = np.load(data / "abide/connectivity/aal116_pearson.npz")
    yield "ABIDE edges", pd.DataFrame(edges["r"], edges["ids"]).dropna()
    paths = sorted(data.glob("soop/lesions/*"))
    lesions = [np.flatnonzero(np.asanyarray(nib.load(path).dataobj).ravel("F")) for path in paths]
    voxels = np.unique(np.concatenate(lesions))
    voxels = voxels[compared_columns(len(paths), len(voxels))]
    masks = pd.DataFrame([np.isin(voxels, lesion) for lesion in lesions], [path.name for path in paths])
    yield "SOOP lesions", masks
    yield "SOOP lesions, unseen half", masks[1::2]


def sites_of(table: pd.DataFrame, data: Path) -> np.ndarray:
    """Indicators, as when the site is a confound. Only ABIDE and IXI have several."""
    ids = table.index.to_series().astype(str)
    ixi = pd.read_csv(data / "ixi/participants.tsv", sep="\t", index_col="IXI_ID")["site"]
    sites = ids.str.extract(r"IXI(\d+)")[0].astype(float).map(ixi)
    return pd.get_dummies(sites.combine_first(ids.str.extract(r"^([A-Za-z]+)_.*005\d{4}$")[0])).to_numpy(
        float
    )


def share_found(values: np.ndarray, n_rescans: int, rng: np.random.Generator) -> float:
    """Measures get noise for a reliability of 0.9. A second lesion mask lacks a fifth of the voxels."""
    both = np.vstack([values, values[:n_rescans]])
    if values.dtype == bool:
        both[len(values) :] &= rng.random((n_rescans, values.shape[1])) < 0.8
    else:
        spread = 1.4826 * np.median(np.abs(values - np.median(values, axis=0)), axis=0)
        both = both + rng.normal(size=both.shape) * spread / 3
    return float((np.diff(find_lookalikes(both)) == len(values)).sum() / n_rescans)


def real(data: Path, rng: np.random.Generator) -> None:
    for name, table in cohorts(data):
        pairs = table.index.to_numpy()[find_lookalikes(table.to_numpy(), sites_of(table, data))]
        parts = [table.sample(min(100, len(table)), random_state=rng) for _ in range(20)]
        alarms = np.mean([len(find_lookalikes(part.to_numpy(), sites_of(part, data))) > 0 for part in parts])
        one, everyone = (
            np.mean([share_found(p.to_numpy(), n, rng) for p in parts]) for n in (1, len(parts[0]))
        )
        print(f"{name} {table.shape}: {len(pairs)} pairs {pairs.tolist()}")
        print(
            f"  Of 100 subjects: {alarms:.0%} alarms; found: one rescan {one:.0%}, everyone's {everyone:.0%}"
        )


def twins(rng: np.random.Generator) -> None:
    """150 pairs, whose 200 features are noise. Any r is a leak."""
    family = np.arange(300) // 2
    for likeness in (0.8, 0.6, 0.4, 0.25):
        found = []
        for _ in range(10):
            shared, own = rng.normal(size=(2, 300, 200))
            features = np.sqrt(likeness) * shared[family] + np.sqrt(1 - likeness) * own
            target = 0.85 * rng.normal(size=300)[family] + 0.5 * rng.normal(size=300)
            pairs, groups = find_lookalikes(features), np.arange(300)
            groups[pairs[:, 1]] = pairs[:, 0]
            model, folds = RidgeCV(np.logspace(0, 4, 9)), GroupKFold(5, shuffle=True, random_state=0)
            fits = [
                cross_val_predict(model, features, target, groups=own, cv=folds)
                for own in (np.arange(300), groups, family)
            ]
            found.append([(np.diff(family[pairs]) == 0).sum() / 150, *np.corrcoef(target, fits)[0, 1:]])
        share, *r = np.mean(found, axis=0)
        print(f"Twins at {likeness}: {share:.0%} found; r by row, as found, by family: {np.round(r, 2)}")


def cost(rng: np.random.Generator) -> None:
    for shape in ((400, 150_000), (50_000, 500)):
        features = rng.standard_normal(shape, np.float32)
        features[:10] = features[-10:] + 0.3 * rng.standard_normal((10, shape[1]))
        tracemalloc.start()
        start, n_pairs = time.process_time(), len(find_lookalikes(features))
        seconds, peak = time.process_time() - start, tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        print(f"{shape}, with 10 rescans: {n_pairs} pairs, {seconds:.1f} s, {peak / 2**20:.0f} MiB")


if __name__ == "__main__":
    real(Path(sys.argv[1]), np.random.default_rng(1))
    twins(np.random.default_rng(2))
    cost(np.random.default_rng(3))
