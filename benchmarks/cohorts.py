"""The real and simulated cohorts on which remedies are compared, and a quick way to fit them."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from nipype_confound.data.cohort import Array, Cohort, Variable
from nipype_confound.data.splits import Split, make_plan
from nipype_confound.data.targets import as_target
from nipype_confound.io.inputs import gather
from nipype_confound.models.fitting import SplitFitter
from nipype_confound.models.gp.kernels import Components
from nipype_confound.models.strategies import STRATEGIES
from nipype_confound.models.study import accumulate, block_width, empty_sum
from nipype_confound.models.transforms import TRANSFORMS
from nipype_confound.options.table import (
    DesignOptions,
    FeatureOptions,
    MaskOptions,
    ModelOptions,
    ParticipantOptions,
)


@dataclass(frozen=True)
class Setting:
    name: str
    load: Callable[[int], tuple[Cohort, Array]]
    """From a seed, which only a simulation uses."""
    train_size: int
    bias: float = 0.55

    def experiments(self, n_seeds: int):
        """Yield the cohort, its features and each split of the bias experiment: 8 a seed and condition."""
        options = DesignOptions(design="bias-experiment", train_size=self.train_size, bias=self.bias)
        for seed in range(n_seeds):
            cohort, features = self.load(seed)
            for split in make_plan(cohort, options, seed).splits:
                yield cohort, features, split


def components_of(cohort: Cohort, features: Array, split: Split, transform: str | None) -> Components:
    if transform is None:
        return Components.empty(len(split.train), len(split.test))

    def blocks():
        width = block_width(len(cohort))
        return (features[:, start : start + width] for start in range(0, features.shape[1], width))

    total = empty_sum(len(split.train), len(split.test), features.shape[1])
    accumulate([TRANSFORMS[transform](cohort, split, 1, blocks)], blocks, [total], is_bounded=False)
    return total.components()


def problems(cohort: Cohort, features: Array, split: Split, names: list[str]) -> dict[str, SplitFitter]:
    """What the workflow's nodes fit, without the files between them."""
    transforms = {STRATEGIES[name].transform for name in names}
    components = {transform: components_of(cohort, features, split, transform) for transform in transforms}
    return {
        name: SplitFitter(
            cohort, split, STRATEGIES[name], components[STRATEGIES[name].transform], ModelOptions(), 0
        )
        for name in names
    }


def cohort_of(target: Variable, *confounds: Variable, groups: Array | None = None) -> Cohort:
    subjects = np.array([f"sub-{number:05d}" for number in range(len(target.values))], dtype=object)
    return Cohort(subjects, subjects, as_target(target), confounds, groups)


def settings(data: Path) -> tuple[list[Setting], list[Setting]]:
    """The six settings of the headline, and further ones that guard against choosing for those alone."""

    def real(tables: list[str], participants: str, **options):
        people = ParticipantOptions(participants=data / participants, **options)
        inputs = gather(people, FeatureOptions(features=[data / name for name in tables]), MaskOptions())
        return lambda seed: (inputs.cohort, inputs.table[1])

    def ixi(source: str, query: str, confound: str = "site"):
        table, key = {
            "ANTs": ("ixi/antsxnetThickness.csv", "scan_id"),
            "classic": ("ixi/antsThickness.csv", "scan_id"),
            "FreeSurfer": ("ixi/IXI_aparc_thickness.csv", "participant_id"),
        }[source]
        return real(
            [table], "ixi/participants.tsv", id_column=key, query=query, target="age", confounds=confound
        )

    def abide(query: str, target: str, confound: str):
        tables = [
            "abide/aseg_table.tsv",
            *(f"abide/{side}.aparc_table_thickness.tsv" for side in ("lh", "rh")),
        ]
        options = {"id_column": "FILE_ID", "na_values": "-9999", "target": target, "confounds": confound}
        return real(tables, "abide/Phenotypic_V1_0b_preprocessed1.csv", query=query, **options)

    older, everyone = "age > 47 and site != 'IOP'", "site != 'IOP'"
    headline = [
        Setting("IXI, ANTs, over 47", ixi("ANTs", older), 74),
        Setting("IXI, FreeSurfer, over 47", ixi("FreeSurfer", older), 74),
        Setting("IXI, ANTs, all ages", ixi("ANTs", everyone), 100),
        Setting("IXI, FreeSurfer, all ages", ixi("FreeSurfer", everyone), 100),
        Setting(
            "ABIDE, age, NYU and UM_1", abide("SITE_ID in ['NYU', 'UM_1']", "AGE_AT_SCAN", "SITE_ID"), 50
        ),
        Setting("simulated, 30,000 voxels", lambda seed: simulated(seed, 30_000), 100),
    ]
    further = [
        Setting("IXI, classic ANTs, all ages", ixi("classic", everyone), 100),
        Setting("IXI, ANTs, sex as confound", ixi("ANTs", everyone, "sex"), 100),
        Setting("ABIDE, age, NYU and USM", abide("SITE_ID in ['NYU', 'USM']", "AGE_AT_SCAN", "SITE_ID"), 40),
        Setting(
            "ABIDE, age, 20 sites, sex as confound",
            abide("AGE_AT_SCAN < 40", "AGE_AT_SCAN", "SEX"),
            150,
            0.35,
        ),
        Setting("ABIDE, IQ, age as confound", abide("AGE_AT_SCAN < 40", "FIQ", "AGE_AT_SCAN"), 150),
        Setting("simulated, 100 regions, weak signal", lambda seed: simulated(seed, 100, signal=0.6), 100),
    ]
    return headline, further


def simulated(seed: int, n_features: int, signal: float = 1.5) -> tuple[Cohort, Array]:
    """400 simulated subjects: 20 shared factors, a pattern for the target, one for the site, and noise."""
    rng = np.random.default_rng([seed, n_features])
    target, site = rng.normal(size=400), rng.permutation(400) % 2
    factors = np.column_stack(
        [signal * target + rng.normal(size=400), 2.0 * site, rng.normal(size=(400, 20))]
    )
    patterns = rng.normal(size=(22, n_features)).astype(np.float32)
    features = 0.15 * factors.astype(np.float32) @ patterns + rng.standard_normal(
        (400, n_features), np.float32
    )
    return cohort_of(Variable("score", 50 + 10 * target), Variable("site", site, ("A", "B"))), features
