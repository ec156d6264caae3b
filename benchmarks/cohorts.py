"""The simulated and public cohorts that several benchmarks use, and short ways to the core's predictions.

The public data are IXI (CC BY-SA 3.0), ABIDE I (Di Martino et al. 2014; CC BY-NC-SA), AOMIC (CC0) and the
Stroke Outcome Optimization Project (SOOP; Rorden, Absher and Newman-Norlund; CC0).
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any

import nibabel as nib
import numpy as np
import pandas as pd
from scipy.special import ndtri

from nipype_confound.analysis import cohort_of
from nipype_confound.data.cohort import Array, Cohort, Population
from nipype_confound.data.features import FeatureArray, as_features
from nipype_confound.data.spaces import BlockSpace
from nipype_confound.data.splits import Plan, Split
from nipype_confound.io.inputs import gather
from nipype_confound.models.cross_predict import cross_predict
from nipype_confound.models.predictions import Predictions
from nipype_confound.models.strategies import Strategy
from nipype_confound.options.table import (
    DEFAULT_STRATEGIES,
    FeatureOptions,
    MaskOptions,
    ModelOptions,
    ParticipantOptions,
)

Sample = tuple[Cohort, Array]
"""A cohort and its features."""


def levels(codes: Any, names: Sequence[str] = ()) -> pd.Categorical:
    """Return integer codes as a categorical column, whose levels keep the order of the codes."""
    codes = np.asarray(codes, int)
    return pd.Categorical.from_codes(codes, list(names) or list(map(str, range(codes.max() + 1))))


def cohort_from(target: Any, groups: Array | None = None, **confounds: Any) -> Cohort:
    """Make a cohort of columns: arrays for quantities, and `levels` for classes and categories."""
    people = pd.DataFrame({"y": target, **confounds, "family": groups}).rename("sub-{:05d}".format)
    return cohort_of(people, "y", list(confounds), None if groups is None else "family")


def with_population(cohort: Cohort, table: Cohort) -> Cohort:
    """Return the cohort with another as its ``--population``."""
    return replace(cohort, population=Population(table.target, table.confounds))


def as_blocks(blocks: Sequence[Array], cohort: Cohort) -> FeatureArray:
    """Join arrays as features in which each gets a kernel of its own."""
    spaces = {f"block{number}": as_features(block, cohort).space for number, block in enumerate(blocks)}
    return FeatureArray(np.hstack(blocks), BlockSpace.of(spaces))


def fit_split(
    sample: Sample, split: Split, strategy: str | Strategy, kernel: str | None = "linear", **keywords: Any
) -> Predictions:
    """Run `cross_predict` on one split. A model that it is asked for is of that split's training set."""
    (cohort, features), plan = sample, Plan("holdout", (split,), pooled=True, drawn_by_target=False)
    return cross_predict(features, cohort, plan, strategy, options=ModelOptions(kernel=kernel), **keywords)


def by_subject(predictions: Predictions) -> pd.DataFrame:
    """Return the table of cross-validated predictions in the cohort's order."""
    return predictions.tables["predictions"].set_index("participant_id").loc[predictions.cohort.subjects]


# Public cohorts

IXI_TABLES = {
    "ANTs": ("antsxnetThickness.csv", "scan_id"),
    "classic ANTs": ("antsThickness.csv", "scan_id"),
    "FreeSurfer": ("IXI_aparc_thickness.csv", "participant_id"),
}
"""Each pipeline's table of cortical thickness, and the participants' column that matches its rows."""
ABIDE_PEOPLE = "abide/Phenotypic_V1_0b_preprocessed1.csv"
ABIDE_EDGES = "abide/connectivity/aal116_pearson.npz"
THICKNESS = ("lh.aparc_table_thickness.tsv", "rh.aparc_table_thickness.tsv")
ANATOMY = ("aseg_table.tsv", *THICKNESS)
SIZES = tuple(f"{side}.aparc_table_{measure}.tsv" for side in ("lh", "rh") for measure in ("area", "volume"))


@cache
def _read(participants: Path, tables: tuple[Path, ...], **options: Any) -> Sample:
    """Match and screen the subjects as `run_analysis` does."""
    people = ParticipantOptions(participants=participants, **options)
    inputs = gather(people, FeatureOptions(features=list(tables)), MaskOptions())
    assert inputs.table is not None
    return inputs.cohort, inputs.table[1]


def ixi(data: Path, pipeline: str, target: str, *confounds: str, **options: Any) -> Sample:
    """Read IXI's thicknesses from one of the `IXI_TABLES`. The `options` are those about participants."""
    table, key = IXI_TABLES[pipeline]
    options |= {"id_column": key, "target": target, "confounds": confounds}
    return _read(data / "ixi/participants.tsv", (data / "ixi" / table,), **options)


def abide(data: Path, tables: Sequence[str], target: str, *confounds: str, **options: Any) -> Sample:
    """Read some of ABIDE's FreeSurfer tables."""
    options |= {"id_column": "FILE_ID", "na_values": "-9999", "target": target, "confounds": confounds}
    return _read(data / ABIDE_PEOPLE, tuple(data / "abide" / name for name in tables), **options)


@cache
def abide_edges(data: Path) -> pd.DataFrame:
    """Read the 6,670 correlations between AAL regions, of ABIDE's subjects who have them all."""
    stored = np.load(data / ABIDE_EDGES)
    return pd.DataFrame(stored["r"].astype(np.float32), stored["ids"]).dropna()


def abide_connectomes(data: Path, scratch: Path, step: int = 1) -> dict[str, Any]:
    """Write every `step`-th of ABIDE's 871 matrices to a file, and return the options that predict autism."""
    stored, folder = np.load(data / ABIDE_EDGES), scratch / f"abide-matrices-{step}"
    folder.mkdir(parents=True, exist_ok=True)
    for subject, edges in zip(stored["ids"][::step], stored["r"][::step], strict=True):
        matrix = np.zeros((116, 116), np.float32)
        matrix[np.triu_indices(116, 1)] = edges
        np.save(folder / f"{subject}.npy", matrix + matrix.T + np.eye(116, dtype=np.float32))
    people = {"participants": data / ABIDE_PEOPLE, "id_column": "FILE_ID"}
    return {"matrices": folder / "*.npy", **people, "target": "DX_GROUP", "positive_class": "1"}


def aomic(data: Path, target: str, confound: str) -> Sample:
    """Read AOMIC's FreeSurfer volumes."""
    tables = tuple(sorted((data / "aomic/derivatives/fs_stats").glob("*measure-volume*.tsv")))
    return _read(data / "aomic/participants.tsv", tables, target=target, confounds=confound)


@cache
def soop(data: Path, confound: str) -> Sample:
    """Read the NIHSS of SOOP's stroke patients, and their lesion masks on a 4 mm grid."""
    people = pd.read_csv(data / "soop/participants.tsv", sep="\t", index_col=0)
    people["age"] = pd.to_numeric(people["age"].str.rstrip("+"))
    paths = {subject: data / f"soop/lesions/bwsr{subject}_lesion.nii.gz" for subject in people.index}
    people = people[[path.exists() for path in paths.values()]].dropna(subset=["age", "sex", "nihss"])
    masks = np.array([nib.load(paths[each]).dataobj[::4, ::4, ::4].ravel() > 0 for each in people.index])
    return cohort_of(people, "nihss", [confound]), masks[:, masks.any(axis=0)].astype(np.float32)


def unscreened_ixi(data: Path, pipeline: str) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Read IXI's participants and their regions' thicknesses, leaving out only who has none."""
    (table, key), people = IXI_TABLES[pipeline], pd.read_csv(data / "ixi/participants.tsv", sep="\t")
    regions = pd.read_csv(data / "ixi" / table, index_col=0).select_dtypes("number")
    regions = regions.filter(regex="^(?!.*(Mean|eTIV|BrainSeg))").dropna()
    return people[people[key].isin(regions.index)].set_index(key), regions


def unscreened_abide(data: Path, *measures: str) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Read all of ABIDE's participants and their cortical regions' measures."""
    names = [f"abide/{side}.aparc_table_{measure}.tsv" for measure in measures for side in ("lh", "rh")]
    regions = pd.concat([pd.read_csv(data / name, sep="\t", index_col=0) for name in names], axis=1)
    regions = regions.filter(regex="^[lr]h_(?!MeanThickness)").dropna()
    return pd.read_csv(data / ABIDE_PEOPLE, index_col="FILE_ID").loc[regions.index], regions


def abide_modalities(data: Path) -> tuple[pd.DataFrame, Array, Array]:
    """Read ABIDE's participants with no missing edge, their thicknesses, and their edges as Fisher's z."""
    (people, thickness), edges = unscreened_abide(data, "thickness"), abide_edges(data)
    edges = edges[edges.index.isin(people.index)]
    fisher_z = np.arctanh(np.clip(edges.to_numpy(float), -0.999, 0.999))
    return people.loc[edges.index], thickness.loc[edges.index].to_numpy(), fisher_z


# Simulated cohorts without bias, for bias experiments


def factor_model(seed: int, n_features: int, signal: float = 1.5) -> Sample:
    """Simulate 400 subjects: 20 shared factors, a pattern for the target, one for the site, and noise."""
    rng = np.random.default_rng([seed, n_features])
    target, site = rng.normal(size=400), rng.permutation(400) % 2
    factors = np.column_stack(
        [signal * target + rng.normal(size=400), 2.0 * site, rng.normal(size=(400, 20))]
    )
    patterns = rng.normal(size=(22, n_features)).astype(np.float32)
    features = 0.15 * factors.astype(np.float32) @ patterns
    features += rng.standard_normal((400, n_features), np.float32)
    return cohort_from(50 + 10 * target, site=levels(site, "AB")), features


def spread_signal(seed: int, n_features: int, noise: float, nuisance: float = 0) -> Sample:
    """Simulate 500 subjects whose score is a sum of all features, under three `nuisance` factors."""
    rng = np.random.default_rng([seed, n_features])
    features, site = rng.normal(size=(500, n_features)), rng.permutation(500) % 2
    score = features @ rng.normal(size=n_features) / n_features**0.5 + noise * rng.normal(size=500)
    factors = np.column_stack([0.4 * site, nuisance * rng.normal(size=(500, 3))])
    features += factors @ rng.normal(size=(4, n_features))
    return cohort_from(score, site=levels(site, "AB")), features


def curved_signal(seed: int, n_sites: int = 0) -> Sample:
    """Simulate 600 subjects with 300 correlated features, in which a skewed score levels off.

    Sites shift and scale each feature. Without them age is the confound, and acts partly as the score does.
    """
    rng = np.random.default_rng([seed, n_sites, 1])
    score, patterns = rng.gamma(6, size=600), rng.normal(size=(300, 300)) / np.arange(1, 301)[:, None] ** 0.6
    effect, other = rng.normal(size=(2, 300)) @ patterns
    features = 0.5 * np.outer(np.tanh((score - 6) / 4), effect) + rng.normal(size=(600, 300)) @ patterns
    if n_sites:
        site = rng.permutation(600) % n_sites
        shifts = 0.3 * rng.normal(size=(n_sites, 300)) @ patterns
        features = features * rng.uniform(0.8, 1.25, (n_sites, 300))[site] + shifts[site]
        return cohort_from(score, site=levels(site, "ABCD"[:n_sites])), features
    age = rng.uniform(-1, 1, 600)
    features += np.outer(age, 0.15 * effect + 0.4 * other)
    return cohort_from(score, age=60 + 20 * age), features


# Simulated cohorts with bias, and the populations behind them

Drawn = tuple[Array, dict[str, Any]]
"""A function of the confounds with a variance of about 1, and the confounds' columns."""


def _twenty_sites(rng: np.random.Generator, n: int) -> Drawn:
    site = rng.permutation(n) % 20
    return (site - 9.5) / 5.77, {"site": levels(site)}


def _sites_by_sex(rng: np.random.Generator, n: int) -> Drawn:
    site, sex = rng.permutation(n) % 12, rng.integers(2, size=n)
    return (2.0 * (site % 2) - 1) * (2 * sex - 1), {"site": levels(site), "sex": levels(sex, "FM")}


def _sites_by_age(rng: np.random.Generator, n: int) -> Drawn:
    site, age = rng.permutation(n) % 12, rng.normal(size=n)
    return (2 * (site % 2) - 1) * age, {"site": levels(site), "age": 50 + 10 * age}


def _four_curved(rng: np.random.Generator, n: int) -> Drawn:
    a, b, c, d = values = rng.normal(size=(4, n))
    cause = np.tanh(2 * values).sum(axis=0) + np.abs(a) * b + c * d * (a > 0)
    return cause / 2.28, dict(zip(("age", "icv", "motion", "snr"), values, strict=True))


def _unequal_sites(rng: np.random.Generator, n: int) -> Drawn:
    """The k-th of ten sites recruits in proportion to 1 / k, and has its own range of ages."""
    shares = 1 / np.arange(1, 11)
    site = np.searchsorted(np.cumsum(shares) / shares.sum(), (rng.permutation(n) + 0.5) / n)
    age = 0.8 * np.cos(2.0 * site) + 0.8 * rng.normal(size=n)
    return 0.7 * age + 0.6 * (site % 3 - 0.7), {"site": levels(site), "age": 50 + 10 * age}


def _puberty(rng: np.random.Generator, n: int) -> Drawn:
    """A step in age, which comes two years later in boys."""
    age, sex = rng.uniform(8, 18, n), rng.integers(2, size=n)
    return np.tanh(2 * (age - 12 - 2 * sex)), {"age": age, "sex": levels(sex, "FM")}


def _drift(rng: np.random.Generator, n: int) -> Drawn:
    """Each of three scanners drifts, and is reset in a year of its own."""
    scanner, year = rng.permutation(n) % 3, rng.uniform(0, 4, n)
    cause = ((year - scanner - 1) % 4 - 2) / (4 / 3) ** 0.5
    return cause, {"scanner": levels(scanner), "year": 2020 + year}


CAUSES: dict[str, tuple[Callable[[np.random.Generator, int], Drawn], set[str]]] = {
    "20 sites": (_twenty_sites, {"site"}),
    "12 sites x sex": (_sites_by_sex, {"site", "sex"}),
    "12 sites x age": (_sites_by_age, {"site", "age"}),
    "four curved": (_four_curved, {"age", "icv", "motion", "snr"}),
    "unequal sites": (_unequal_sites, {"site", "age"}),
    "puberty": (_puberty, {"age", "sex"}),
    "drift": (_drift, {"scanner", "year"}),
}
"""Further causes of a `Scenario`, each with the confounds that make it up."""


@dataclass(frozen=True)
class Scenario:
    """A simulated study with a known truth.

    It draws subjects as a biased study would recruit them, and as the population has them. Features depend
    on the target and the confounds in the same way in both (Rao Eq. 13).
    """

    n: int = 160
    n_features: int = 30
    target: str = "gaussian"
    """Or ceiling, skewed, heavy-tailed, count, classes or three classes."""
    prevalence: float = 0.5
    cause: str = "site"
    """What the target is tied to and the features carry: site, sites, age, curved age, sex x site,
    or one of the `CAUSES`."""
    tie: float = 0.6
    """The cause's correlation with the target before that is bent or cut. The population's is 0."""
    signal: float = 0.2
    effect: float = 0.3
    """The sizes of the target's and the cause's patterns in the features, whose noise has a size of 1."""
    slope_by_site: float = 0.0
    noisy_scanner: bool = False
    """A scanner twice as noisy has 20% of the sample, and 80% of a population that is given as a table."""
    reliability: float = 1.0
    n_bystanders: int = 0
    """Further candidates, which are tied to the target and absent from the features."""
    adjust_on_controls: bool = False
    preserved: bool = False
    """ComBat preserves a covariate that follows the target, and the sites' features differ in scale."""
    n_scans: int = 1
    """Of each person. Their noise correlates at 0.9."""
    families: bool = False
    """Families of one to four share half of the variance of the target's and the features' noise."""
    lognormal: bool = False
    """The features share a factor of noise, and are skewed."""
    design: str = "cross-validation"
    folds: int | None = None
    strategies: tuple[str, ...] = DEFAULT_STRATEGIES

    def study(self, rng: np.random.Generator, n_fresh: int) -> Sample:
        """Draw the `n` subjects, then `n_fresh` from the population, then as many recruited as before."""
        patterns = rng.normal(size=(4, self.n_features))
        people, features = zip(
            self._draw(rng, self.n, patterns, in_population=False, is_fresh=False),
            self._draw(rng, n_fresh, patterns, in_population=True, is_fresh=True),
            self._draw(rng, n_fresh, patterns, in_population=False, is_fresh=True),
            strict=True,
        )
        cohort = cohort_from(**pd.concat(people, ignore_index=True))
        if self.preserved:
            cohort = cohort.with_roles(preserve=cohort.confounds[-1:]).with_confounds([0])
        if self.noisy_scanner:
            table = self._draw(rng, 2000, patterns, in_population=True, is_fresh=True)[0]
            cohort = with_population(cohort, cohort_from(**table))
        if self.adjust_on_controls:
            cohort = cohort.with_roles(adjust_on=cohort.target.values == 0)
        return cohort, np.vstack(features)

    @property
    def carried(self) -> set[str]:
        """The confounds that the features depend on, given the target."""
        names = {"sites": {"site"}, "curved age": {"age"}, "sex x site": {"sex", "site"}}
        names |= {name: confounds for name, (_, confounds) in CAUSES.items()}
        has_effect = self.effect or self.slope_by_site or self.noisy_scanner or self.preserved
        return names.get(self.cause, {self.cause}) if has_effect else set()

    def _draw(
        self, rng: np.random.Generator, n: int, patterns: Array, *, in_population: bool, is_fresh: bool
    ) -> tuple[pd.DataFrame, Array]:
        noise, offsets = np.ones(n), np.zeros(1)
        if self.cause in CAUSES:
            cause, confounds = CAUSES[self.cause][0](rng, n)
        elif self.cause in ("age", "curved age"):
            age = rng.uniform(-1, 1, n) * 3**0.5 if self.cause == "curved age" else rng.normal(size=n)
            cause = (1 - age**2) / 0.8**0.5 if self.cause == "curved age" else age
            measured = self.reliability**0.5 * age + (1 - self.reliability) ** 0.5 * rng.normal(size=n)
            confounds = {"age": 50 + 10 * measured}
        elif self.cause == "sites":
            site = rng.permutation(n) % 6
            cause, confounds = (site - 2.5) / (35 / 12) ** 0.5, {"site": levels(site, "ABCDEF")}
            if self.design == "leave-one-site-out":  # each site has its own pattern, and fresh sites are new
                offsets = 2 * self.effect * rng.normal(size=(n, self.n_features))
                offsets = offsets if is_fresh else offsets[site]
        else:
            share = (0.8 if in_population else 0.2) if self.noisy_scanner else 0.5
            site, sex = 1.0 * (rng.permutation(n) < share * n), rng.integers(2, size=n)
            cause, confounds = 2 * site - 1, {"site": levels(site, "AB")}
            noise += site * self.noisy_scanner
            if self.cause == "sex x site":
                cause, confounds["sex"] = cause * (2 * sex - 1), levels(sex, "FM")

        groups = np.arange(n) // (1 if is_fresh else self.n_scans)
        if self.families and not is_fresh:
            groups = np.repeat(groups, rng.integers(1, 5, n))[:n]

        def related(likeness: float, width: int) -> Array:
            own = rng.normal(size=(n, width))
            if groups[-1] == n - 1:
                return own
            return (1 - likeness) ** 0.5 * own + likeness**0.5 * rng.normal(size=(n, width))[groups]

        if self.n_scans > 1:
            cause, confounds = cause[groups], {name: column[groups] for name, column in confounds.items()}
        latent = self.tie * cause + (1 - self.tie**2) ** 0.5 * related(0.5 if self.families else 1, 1)[:, 0]
        for number in range(self.n_bystanders):
            confounds[f"bystander {number + 1}"] = 0.4 * latent + rng.normal(size=n)
        if in_population:  # without even a chance correlation, the fresh subjects tell the truth more exactly
            latent = rng.permutation(latent)
            latent -= np.polyfit(cause, latent, 1)[0] * (cause - cause.mean())
        target, severity = self._target(latent)
        if self.preserved:
            confounds["covariate"], noise = latent + 0.8 * rng.normal(size=n), 1 + 0.4 * site
        slope = self.signal * (1 + self.slope_by_site * cause)
        features = np.outer(slope * severity, patterns[0]) + offsets
        # Half of the cause's pattern is the target's, so that a model cannot easily tell them apart.
        features += np.outer(self.effect * cause, 0.5 * patterns[0] + 0.75**0.5 * patterns[1])
        features += noise[:, None] * related(0.5 if self.families else 0.9, self.n_features)
        if self.lognormal:
            features = np.exp(0.4 * (features + rng.normal(size=(n, 1))))
        if self.families or self.n_scans > 1:  # nobody who is fresh is related to the study's subjects
            confounds["groups"] = groups + is_fresh * (self.n + in_population * n)
        return pd.DataFrame({"target": target, **confounds}), features

    def _target(self, latent: Array) -> tuple[Any, Array]:
        """The target, and the function of it that the features carry."""
        if self.target == "classes":
            classes = 1.0 * (latent > ndtri(1 - self.prevalence))
            return levels(classes, ("control", "patient")), 2 * (classes - self.prevalence)
        if self.target == "three classes":
            classes = 1.0 * np.searchsorted(ndtri([0.4, 0.75]), latent)
            return levels(classes, ("control", "mild", "severe")), 1.25 * (classes - 0.85)
        if self.target == "ceiling":  # 30% of the scores are at the top, and the brain saturates with them
            score = np.minimum(np.round(28.45 + 2 * latent), 30)
            return score, np.where(score == 30, 1.16, (score - 28.45) / 2)
        if self.target == "count":  # of symptoms: 40% have none
            count = np.floor(np.maximum(np.exp(0.8 * latent + 0.9) - 1, 0))
            return count, 1.4 * (np.log1p(count) - 0.75)
        if self.target == "heavy-tailed":
            return np.sinh(latent), np.sinh(latent) / 1.8
        return np.exp(0.5 * latent) if self.target == "skewed" else latent, latent
