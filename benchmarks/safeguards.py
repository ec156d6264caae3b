"""How often the screening of inputs errs, and how near a saved model without subjects is to the exact one.

The tables and images are public data or simulated, as each row says. Rates are in percent.
"""

import time
import tracemalloc
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import nibabel as nib
import numpy as np
import pandas as pd
from cohorts import abide_edges, abide_modalities, cohort_from, fit_split, unscreened_abide, unscreened_ixi
from harness import Run, Tables, main
from scipy.ndimage import gaussian_filter
from sklearn.linear_model import RidgeCV
from sklearn.model_selection import GroupKFold, cross_val_predict

from nipype_confound.data.cohort import Array
from nipype_confound.data.lookalikes import compared_columns, find_lookalikes
from nipype_confound.data.splits import Split
from nipype_confound.io.screening import suspects_in_table
from nipype_confound.io.suspects import ScanSamples, Severity, Suspect, in_variable

STUDIES = {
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
MISTAKES = {
    "a cell of 1e16": lambda row, cell: np.put(row, cell, 1e16),
    "a cell x 1000": lambda row, cell: np.put(row, cell, 1000 * row[cell]),
    "a cell x 10": lambda row, cell: np.put(row, cell, 10 * row[cell]),
    "a cell of 0": lambda row, cell: np.put(row, cell, 0),
    "a row x 255": lambda row, _: np.multiply(row, 255, out=row),
    "a row / 1000": lambda row, _: np.divide(row, 1000, out=row),
}


def _numbers(path: Path, **keywords: Any) -> pd.DataFrame:
    table = pd.read_csv(path, sep="\t" if path.suffix == ".tsv" else ",", index_col=0, **keywords)
    return table[table.index.notna()].select_dtypes("number")


def _screened(cells: pd.DataFrame | pd.Series) -> list[Suspect]:
    subjects = np.arange(len(cells)).astype(str)
    if isinstance(cells, pd.Series):
        return in_variable(cells.name or "variable", cells.to_numpy(float), subjects)
    return suspects_in_table(cells.columns, cells.to_numpy(float), subjects)


def _screened_images(images: Any) -> list[Suspect]:
    return ScanSamples(images).suspects(np.arange(len(images)))


def _outcomes(findings: Iterable[Sequence[Suspect]]) -> dict[str, float]:
    gravest = Counter(max((suspect.severity for suspect in found), default=0) for found in findings)
    names = {
        "refused": Severity.DECISIVE,
        "lose a subject": Severity.IMPOSSIBLE,
        "with a note": Severity.UNUSUAL,
    }
    n_samples = gravest.total()
    return {"samples": n_samples} | {
        name: 100 * gravest[severity] / n_samples for name, severity in names.items()
    }


def values(run: Run) -> Tables:
    """How often the screening objects to ordinary data, and how often it finds a planted mistake."""
    rng, rows, everything = np.random.default_rng(11), {}, []

    def read(pattern: str) -> list[pd.DataFrame]:
        return [_numbers(path, na_values=[-9999]) for path in sorted(run.data.glob(pattern))]

    def subsets(tables: Sequence[Any], size: int, repeats: int) -> list[Any]:
        larger = [table for table in tables if len(table) > size]
        return [table.sample(size, random_state=rng) for table in larger for _ in run.seeds(repeats)]

    def whole_and_sampled(name: str, tables: Sequence[Any], repeats: int) -> None:
        rows[f"{name}, whole"] = _outcomes(map(_screened, tables))
        for size in SIZES:
            if drawn := subsets(tables, size, repeats):
                rows[f"{name}, {size} subjects"] = _outcomes(map(_screened, drawn))

    for study, pattern in STUDIES.items():
        tables = [table.dropna() for table in read(pattern)]
        whole_and_sampled(study, tables, 50)
        everything += tables
    tables = [table for pattern in PHENOTYPES for table in read(pattern)]
    columns = [cells.dropna() for table in tables for _, cells in table.items() if cells.count() >= 15]
    whole_and_sampled("Phenotypes", columns, 20)
    edges = abide_edges(run.data).iloc[:, : run.size(None, 100)]
    drawn = [edges, *(edges.sample(size, random_state=seed) for size in SIZES for seed in run.seeds(5))]
    rows["ABIDE, connectivity"] = _outcomes(map(_screened, drawn))
    for kind in run.size(("mod", "probseg"), ("mod",)):
        paths = sorted(run.data.glob(f"aomic/**/*_{kind}.nii.gz"))
        maps = [nib.load(path).get_fdata().ravel() for path in paths]
        rows[f"AOMIC, ten {kind} maps"] = _outcomes([_screened_images(maps)])
    yield "public data", rows

    def planted(mistake: str, table: pd.DataFrame) -> list[Suspect]:
        cells = table.to_numpy(float, copy=True)
        MISTAKES[mistake](cells[0], rng.choice(np.flatnonzero(cells[0])))
        return [
            found for found in _screened(pd.DataFrame(cells, columns=table.columns)) if "0" in found.subjects
        ]

    found = {name: _outcomes(map(partial(planted, name), subsets(everything, 100, 20))) for name in MISTAKES}
    yield "one mistake, planted among 100 real subjects", found

    def images(n: int) -> Array:
        noise = gaussian_filter(rng.normal(size=(n, 10, 10, 10)), (0, 1, 1, 1)).reshape(n, -1)
        return rng.lognormal(0, 0.1, (n, 1)) * np.maximum(0.5 + noise, 0)

    found = {}
    for name, draw in SHAPES.items():
        variables = (pd.Series(draw(rng, n)) for n in SIZES for _ in run.seeds(500))
        found[f"{name}, a variable"] = _outcomes(map(_screened, variables))
        features = (pd.DataFrame(draw(rng, (n, 50))) for n in SIZES for _ in run.seeds(60))
        found[f"{name}, 50 features"] = _outcomes(map(_screened, features))
    found["images"] = _outcomes(_screened_images(images(n)) for n in SIZES for _ in run.seeds(40))
    yield "simulated data", found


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


def _public_features(run: Run) -> Iterator[tuple[str, pd.DataFrame]]:
    for name, pattern in TABLES.items():
        tables = map(_numbers, sorted(run.data.glob(pattern)))
        yield name, pd.concat((table[~table.index.duplicated()] for table in tables), axis=1).dropna()
    yield "ABIDE edges", abide_edges(run.data).iloc[:, : run.size(None, 100)]
    paths = sorted(run.data.glob("soop/lesions/*"))[: run.size(None, 24)]
    lesions = [np.flatnonzero(np.asanyarray(nib.load(path).dataobj).ravel("F")) for path in paths]
    voxels = np.unique(np.concatenate(lesions))
    voxels = voxels[compared_columns(len(paths), len(voxels))]
    masks = pd.DataFrame([np.isin(voxels, lesion) for lesion in lesions], [path.name for path in paths])
    yield "SOOP lesions", masks


def _sites_of(table: pd.DataFrame, data: Path) -> Array:
    """Indicators, as when the site is a confound. Only ABIDE and IXI have several."""
    ids = table.index.to_series().astype(str)
    ixi = pd.read_csv(data / "ixi/participants.tsv", sep="\t", index_col="IXI_ID")["site"]
    sites = ids.str.extract(r"IXI(\d+)")[0].astype(float).map(ixi)
    return pd.get_dummies(sites.combine_first(ids.str.extract(r"^([A-Za-z]+)_.*005\d{4}$")[0])).to_numpy(
        float
    )


def _share_found(values: Array, n_rescans: int, rng: np.random.Generator) -> float:
    """Measures get noise for a reliability of 0.9. A second lesion mask lacks a fifth of the voxels."""
    both = np.vstack([values, values[:n_rescans]])
    if values.dtype == bool:
        both[len(values) :] &= rng.random((n_rescans, values.shape[1])) < 0.8
    else:
        spread = 1.4826 * np.median(np.abs(values - np.median(values, axis=0)), axis=0)
        both = both + rng.normal(size=both.shape) * spread / 3
    return float((np.diff(find_lookalikes(both)) == len(values)).sum() / n_rescans)


def rescans(run: Run) -> Tables:
    """How often unrelated people are taken for rescans, and how often simulated rescans are found."""

    def n_pairs(table: pd.DataFrame) -> int:
        return len(find_lookalikes(table.to_numpy(), _sites_of(table, run.data)))

    rng, rows = np.random.default_rng(1), {}
    for name, table in _public_features(run):
        samples = [table.sample(min(100, len(table)), random_state=rng) for _ in run.seeds(20)]
        row = {
            "pairs": n_pairs(table),
            "samples with any": 100 * np.mean([n_pairs(each) > 0 for each in samples]),
        }
        for column, n in (("a lone rescan", 1), ("everyone's", len(samples[0]))):
            row[column] = 100 * np.mean([_share_found(each.to_numpy(), n, rng) for each in samples])
        rows[f"{name} {table.shape}"] = row
    yield "public data, and samples of 100 subjects", rows


def twins(run: Run) -> Tables:
    """The leak through 150 simulated pairs whose 200 features are noise, and how much of it is stopped."""
    rng, family, rows = np.random.default_rng(2), np.arange(300) // 2, {}
    model, folds = RidgeCV(np.logspace(0, 4, 9)), GroupKFold(5, shuffle=True, random_state=0)
    for likeness in run.size((0.8, 0.6, 0.4, 0.25), (0.8,)):
        found = []
        for _ in run.seeds(10):
            shared, own = rng.normal(size=(2, 300, 200))
            features = np.sqrt(likeness) * shared[family] + np.sqrt(1 - likeness) * own
            target = 0.85 * rng.normal(size=300)[family] + 0.5 * rng.normal(size=300)
            pairs, as_found = find_lookalikes(features), np.arange(300)
            as_found[pairs[:, 1]] = pairs[:, 0]
            row = {"pairs found": 100 * (np.diff(family[pairs]) == 0).sum() / 150}
            for name, groups in (
                ("no groups", np.arange(300)),
                ("those found", as_found),
                ("families", family),
            ):
                predicted = cross_val_predict(model, features, target, groups=groups, cv=folds)
                row[f"r with {name}"] = np.corrcoef(target, predicted)[0, 1]
            found.append(row)
        rows[f"correlation {likeness}"] = dict(pd.DataFrame(found).mean())
    yield "ridge regression", rows


def search_cost(run: Run) -> Tables:
    """The time and memory of the search for ten rescans among simulated subjects."""
    rng, rows = np.random.default_rng(3), {}
    for shape in run.size([(400, 150_000), (50_000, 500)], [(200, 500)]):
        features = rng.standard_normal(shape, np.float32)
        features[:10] = features[-10:] + 0.3 * rng.standard_normal((10, shape[1]))
        tracemalloc.start()
        start, n_pairs = time.process_time(), len(find_lookalikes(features))
        seconds, peak = time.process_time() - start, tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        rows[str(shape)] = {"pairs": n_pairs, "CPU seconds": seconds, "MiB": peak / 2**20}
    yield "subjects x features", rows


N_NEW = 100
SIMULATED = (
    *((200, 6, 6, 0.1), (200, 30, 3, 0.3), (200, 30, 30, 0.5)),
    *((150, 2000, 3, 0.5), (150, 2000, 10, 1.5), (300, 400, 4, 1)),
)
"""Training subjects, features, the factors behind those, and the noise on them."""


def _to_save(run: Run, rng: np.random.Generator) -> Iterator[tuple[str, Array, Array]]:
    for n_train, n_features, n_factors, noise in run.size(SIMULATED, SIMULATED[:2]):
        factors = rng.normal(size=(n_train + N_NEW, n_factors))
        features = factors @ rng.normal(size=(n_factors, n_features))
        target = np.sin(1.5 * factors[:, 0]) + 0.5 * factors[:, 1] ** 2 + 0.3 * rng.normal(size=len(factors))
        yield f"simulated, {n_factors} factors", features + noise * rng.normal(size=features.shape), target
    people, regions = unscreened_ixi(run.data, "FreeSurfer")
    ixi = regions.join(people["age"].groupby(level=0).first()).dropna()
    yield "IXI, thickness", ixi.drop(columns="age").to_numpy(), ixi["age"].to_numpy()
    if not run.quick:
        people, regions = unscreened_abide(run.data, "thickness")
        yield "ABIDE, thickness", regions.to_numpy(), people["AGE_AT_SCAN"].to_numpy()
        people, _, edges = abide_modalities(run.data)
        yield "ABIDE, edges", edges, people["AGE_AT_SCAN"].to_numpy()


def saved_models(run: Run) -> Tables:
    """How near a saved model comes to the exact one, on 100 subjects who are new to both."""

    def compared(features: Array, target: Array, kernel: str) -> dict[str, Any]:
        cohort = cohort_from(target, other=rng.normal(size=len(target)))
        is_new = rng.permutation(len(target)) < N_NEW
        fit = fit_split((cohort, features), Split.of(~is_new, is_new), "images-only", kernel, with_model=True)
        if fit.model is None:
            return {"saved": "no"}
        exact, model = fit.tables["predictions"], fit.model
        predicted, spread = model.predict(features[is_new], [])
        errors = 100 * np.abs(predicted - exact["predicted"]) / target[~is_new].std()
        low, median, high = np.quantile(spread / exact["predicted_sd"], [0.025, 0.5, 0.975])
        ratios = {"sd ratio, 2.5%": low, "median": median, "97.5%": high}
        return {"saved": "yes", "beyond 2%": (errors > 2).sum(), "worst, %": errors.max(), **ratios}

    rng, rows = np.random.default_rng(1), {}
    for name, features, target in _to_save(run, rng):
        for kernel in ("linear", "auto", "rbf"):
            rows[f"{name} {features.shape}, {kernel}"] = compared(features, target, kernel)
    yield "saved against exact", rows


if __name__ == "__main__":
    main(__doc__, [values, rescans, twins, search_cost, saved_models])
