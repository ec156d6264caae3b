"""The settings in which `prior-corrected` is measured. The held-out ones share no features with the rest."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
from cohorts import Setting, cohort_of, simulated

from nipype_confound.data.cohort import Array, Cohort, Variable
from nipype_confound.data.targets import as_target
from nipype_confound.io.inputs import gather
from nipype_confound.options.table import FeatureOptions, MaskOptions, ParticipantOptions

Load = Callable[[int], tuple[Cohort, Array]]
OLDER, TWO_SITES = "age > 47 and site != 'IOP'", "site != 'IOP'"
NYU_UM, UNDER_40 = "SITE_ID in ['NYU', 'UM_1']", "AGE_AT_SCAN < 40"
_ANATOMY = ("aseg_table.tsv", "lh.aparc_table_thickness.tsv", "rh.aparc_table_thickness.tsv")
_SIZES = tuple(f"{side}.aparc_table_{measure}.tsv" for side in ("lh", "rh") for measure in ("area", "volume"))


def setting_groups(data: Path) -> dict[str, list[Setting]]:
    """The strategy's form and constants were chosen without the held-out settings.

    The limits are unlike the rest, in their size or in a signal that is spread evenly over the features.
    They ruled out forms that suit only small samples of brains.
    """
    ants, classic, freesurfer = (
        ixi(data, "antsxnetThickness.csv", "scan_id"),
        ixi(data, "antsThickness.csv", "scan_id"),
        ixi(data, "IXI_aparc_thickness.csv", "participant_id"),
    )
    anatomy, sizes, edges, young = abide(data), abide(data, _SIZES), connectivity(data), aomic(data)
    return {
        "tuning": [
            Setting("IXI ANTs: age | site, over 47", ants("age", "site", OLDER), 60),
            Setting("IXI ANTs: age | site", ants("age", "site"), 80),
            Setting("IXI ANTs: age | sex", ants("age", "sex"), 80),
            Setting("IXI ANTs: age | site, sex", ants("age", ["site", "sex"]), 80),
            Setting("ABIDE anatomy: age | site", anatomy("AGE_AT_SCAN", "SITE_ID", NYU_UM), 40),
            Setting("ABIDE anatomy: age | 20 sites", anatomy("AGE_AT_SCAN", "SITE_ID"), 100),
            Setting("ABIDE anatomy: IQ | age", anatomy("FIQ", "AGE_AT_SCAN"), 120),
            Setting("simulated, 5,000 voxels: score | site", lambda seed: simulated(seed, 5000), 80),
            Setting("IXI ANTs: sex | site", ants("sex", "site"), 80),
            Setting("IXI ANTs: sex | age", ants("sex", "age"), 80),
            Setting("IXI ANTs: older half | site", halved(ants("age", "site")), 80),
            Setting("ABIDE anatomy: autism | age", anatomy("DX_GROUP", "AGE_AT_SCAN"), 120),
            Setting(
                "ABIDE anatomy: older half | site", halved(anatomy("AGE_AT_SCAN", "SITE_ID", NYU_UM)), 40
            ),
            Setting("simulated, 5,000 voxels: class | site", halved(lambda seed: simulated(seed, 5000)), 80),
            Setting("IXI FreeSurfer: age | site, over 47", freesurfer("age", "site", OLDER), 60),
            Setting("IXI FreeSurfer: age | site", freesurfer("age", "site"), 80),
            Setting("IXI FreeSurfer: age | sex", freesurfer("age", "sex"), 80),
            Setting("IXI classic ANTs: age | site", classic("age", "site"), 80),
            Setting("ABIDE connectivity: age | site", edges("AGE_AT_SCAN", "SITE_ID", NYU_UM), 40),
            Setting("ABIDE connectivity: age | motion", edges("AGE_AT_SCAN", "func_mean_fd"), 100),
            Setting("ABIDE connectivity: IQ | age", edges("FIQ", "AGE_AT_SCAN"), 100),
            Setting("simulated, 100 regions: score | site", lambda seed: simulated(seed, 100, 0.6), 80),
            Setting("IXI FreeSurfer: sex | age", freesurfer("sex", "age"), 80),
            Setting("IXI FreeSurfer: older half | site", halved(freesurfer("age", "site")), 80),
            Setting("IXI classic ANTs: sex | site", classic("sex", "site"), 80),
            Setting("ABIDE connectivity: autism | site", edges("DX_GROUP", "SITE_ID", NYU_UM), 50),
            Setting("ABIDE connectivity: autism | age", edges("DX_GROUP", "AGE_AT_SCAN"), 100),
            Setting("simulated, 100 regions: class | site", halved(lambda seed: simulated(seed, 100)), 80),
        ],
        "held-out": [
            Setting("ABIDE areas and volumes: age | site", sizes("AGE_AT_SCAN", "SITE_ID", NYU_UM), 40),
            Setting("ABIDE areas and volumes: age | motion", sizes("AGE_AT_SCAN", "func_mean_fd"), 120),
            Setting("ABIDE areas and volumes: age | IQ", sizes("AGE_AT_SCAN", "FIQ"), 120),
            Setting("ABIDE areas and volumes: IQ | age", sizes("FIQ", "AGE_AT_SCAN"), 120),
            Setting("AOMIC: Raven's score | sex", young("raven_score", "sex"), 40),
            Setting("AOMIC: BMI | sex", young("BMI", "sex"), 40),
            Setting("simulated, curved: score | 4 sites", lambda seed: curved(seed, n_sites=4), 100),
            Setting("simulated, curved: score | age", curved, 100),
            Setting(
                "ABIDE areas and volumes: older half | site",
                halved(sizes("AGE_AT_SCAN", "SITE_ID", NYU_UM)),
                40,
            ),
            Setting("ABIDE areas and volumes: older half | IQ", halved(sizes("AGE_AT_SCAN", "FIQ")), 120),
            Setting("ABIDE areas and volumes: higher IQ | age", halved(sizes("FIQ", "AGE_AT_SCAN")), 120),
            Setting("AOMIC: sex | BMI", young("sex", "BMI"), 40),
            Setting("simulated, curved: class | 4 sites", halved(lambda seed: curved(seed, n_sites=4)), 100),
            Setting("simulated, curved: class | age", halved(curved), 100),
        ],
        "limits": [
            Setting(
                "simulated, 30 telling features: score | site", lambda seed: spread_out(seed, 30, 0.3), 80
            ),
            Setting(
                "simulated, hidden signal: score | site", lambda seed: spread_out(seed, 40, 0.6, 1.5), 100
            ),
            Setting("simulated, hardly any noise: score | site", lambda seed: spread_out(seed, 10, 0.05), 80),
            Setting("ABIDE anatomy: age | motion, 300", anatomy("AGE_AT_SCAN", "func_mean_fd"), 300),
            Setting(
                "simulated, hidden signal: class | site",
                halved(lambda seed: spread_out(seed, 40, 0.6, 1.5)),
                100,
            ),
            Setting("ABIDE anatomy: autism | age, 300", anatomy("DX_GROUP", "AGE_AT_SCAN"), 300),
        ],
    }


def tables(paths: list[Path], participants: Path, **options) -> Load:
    @cache
    def read() -> tuple[Cohort, Array]:
        people = ParticipantOptions(participants=participants, **options)
        inputs = gather(people, FeatureOptions(features=paths), MaskOptions())
        return inputs.cohort, inputs.table[1]

    return lambda seed: read()


def ixi(data: Path, table: str, key: str) -> Callable[..., Load]:
    def choose(target: str, confounds: str | list[str], query: str = TWO_SITES) -> Load:
        options = {"id_column": key, "target": target, "confounds": confounds, "query": query}
        return tables([data / "ixi" / table], data / "ixi/participants.tsv", **options)

    return choose


def aomic(data: Path) -> Callable[..., Load]:
    paths = sorted((data / "aomic/derivatives/fs_stats").glob("*measure-volume*.tsv"))
    participants = data / "aomic/participants.tsv"
    return lambda target, confound: tables(paths, participants, target=target, confounds=confound)


def abide(data: Path, names: tuple[str, ...] = _ANATOMY) -> Callable[..., Load]:
    def choose(target: str, confounds: str, query: str = UNDER_40) -> Load:
        return tables(
            [data / "abide" / name for name in names],
            data / "abide/Phenotypic_V1_0b_preprocessed1.csv",
            id_column="FILE_ID",
            na_values="-9999",
            target=target,
            confounds=confounds,
            query=query,
        )

    return choose


def connectivity(data: Path) -> Callable[..., Load]:
    """The 6,670 correlations between AAL regions, of the subjects who have them all."""

    def choose(*variables: str) -> Load:
        @cache
        def read() -> tuple[Cohort, Array]:
            cohort, stored = (
                abide(data)(*variables)(0)[0],
                np.load(data / "abide/connectivity/aal116_pearson.npz"),
            )
            pairs = zip(stored["ids"], stored["r"].astype(np.float32), strict=True)
            edges = {name: row for name, row in pairs if np.isfinite(row).all()}
            cohort = cohort.take(np.flatnonzero([name in edges for name in cohort.subjects]))
            return cohort, np.array([edges[name] for name in cohort.subjects])

        return lambda seed: read()

    return choose


def spread_out(seed: int, n_features: int, noise: float, nuisance: float = 0) -> tuple[Cohort, Array]:
    """500 simulated subjects whose score is a sum of all features, under three `nuisance` factors."""
    rng = np.random.default_rng([seed, n_features])
    features, site = rng.normal(size=(500, n_features)), rng.permutation(500) % 2
    score = features @ rng.normal(size=n_features) / n_features**0.5 + noise * rng.normal(size=500)
    factors = np.column_stack([0.4 * site, nuisance * rng.normal(size=(500, 3))])
    features += factors @ rng.normal(size=(4, n_features))
    return cohort_of(Variable("score", score), Variable("site", site, ("A", "B"))), features


def curved(seed: int, n_sites: int = 0) -> tuple[Cohort, Array]:
    """600 simulated subjects with 300 correlated features, in which a skewed score levels off.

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
        return cohort_of(Variable("score", score), Variable("site", site, tuple("ABCD"[:n_sites]))), features
    age = rng.uniform(-1, 1, 600)
    features += np.outer(age, 0.15 * effect + 0.4 * other)
    return cohort_of(Variable("score", score), Variable("age", 60 + 20 * age)), features


def halved(load: Load) -> Load:
    """The same subjects, with the target cut into two classes at its median."""

    def cut(seed: int) -> tuple[Cohort, Array]:
        cohort, features = load(seed)
        is_high = cohort.target.values > np.median(cohort.target.values)
        return replace(cohort, target=as_target(Variable("half", is_high * 1.0, ("low", "high")))), features

    return cut
