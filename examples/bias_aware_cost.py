"""Trained where sex and site nearly coincide, does a network learn sex or site, and does MSLF_c help?

Ferrari et al. (2019) found 83% of a plain network's errors in the under-represented group, and 54%
with their cost. This repeats the experiment on ABIDE I (Di Martino et al. 2014; CC BY-NC-SA):

    python examples/bias_aware_cost.py ABIDE_FOLDER [--figure sweep.png]

The folder holds Phenotypic_V1_0b_preprocessed1.csv and the FreeSurfer tables aseg_table.tsv and
?h.aparc_table_thickness.tsv.
"""

import argparse
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

from nipype_confound.data.cohort import Array, Cohort
from nipype_confound.data.splits import Split
from nipype_confound.evaluation.power.cost_sweep import summarise_sweep, sweep_predictions
from nipype_confound.io.inputs import gather
from nipype_confound.models.network import Form
from nipype_confound.options.table import FeatureOptions, MaskOptions, ParticipantOptions
from nipype_confound.plotting import plot_cost_sweep

# The two sites with most female subjects. They are still few, which limits the sizes below.
SITES = ("NYU", "UM_1")
COMMON, RARE, TESTED = 18, 2, 5


def load(folder: Path) -> tuple[Array, Cohort]:
    participants = ParticipantOptions(
        participants=folder / "Phenotypic_V1_0b_preprocessed1.csv",
        id_column="FILE_ID",
        target="SEX",
        positive_class="2",
        confounds=("SITE_ID",),
        categorical=("SEX",),
        query=f"SITE_ID in {list(SITES)}",
    )
    tables = ["aseg_table.tsv", "lh.aparc_table_thickness.tsv", "rh.aparc_table_thickness.tsv"]
    inputs = gather(participants, FeatureOptions(features=[folder / name for name in tables]), MaskOptions())
    return inputs.table[1], inputs.cohort


def biased_splits(cohort: Cohort, n_draws: int, rng: np.random.Generator) -> Iterator[Split]:
    """Train with 90% of each class from one site. Test on equal numbers from all four cells."""
    classes, sites = cohort.target.codes, cohort.confounds[0].codes
    for number in range(n_draws):
        train, test = np.zeros((2, len(cohort)), bool)
        for label, site in np.ndindex(2, 2):
            members = rng.permutation(np.flatnonzero((classes == label) & (sites == site)))
            test[members[:TESTED]] = True
            train[members[TESTED:][: COMMON if label == site else RARE]] = True
        yield Split.of(train, test, number, "biased")


def experiment(features: Array, cohort: Cohort, form: Form, n_draws: int) -> pd.DataFrame:
    """Each site takes a turn as level 0, where the positive class is the rare one, as the paper has it."""
    site, rng, predictions = cohort.confounds[0], np.random.default_rng(0), []
    for coding in (site, replace(site, values=1 - site.values, levels=site.levels[::-1])):
        coded = replace(cohort, confounds=(coding,))
        splits = list(biased_splits(coded, n_draws, rng))
        predictions.append(sweep_predictions(lambda: [features], features.shape[1], coded, splits, form=form))
    return summarise_sweep(pd.concat(predictions, ignore_index=True))


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("abide", type=Path)
    parser.add_argument("--draws", type=int, default=50, help="training sets for each direction of the bias")
    parser.add_argument("--figure", type=Path, help="where to save the sweep over k")
    arguments = parser.parse_args()

    features, cohort = load(arguments.abide)
    print(f"Sex from {features.shape[1]} FreeSurfer measures, biased by site ({' and '.join(SITES)}).")
    print("Under-represented share of errors in the paper: 0.83 with k = 1, and 0.54 with their cost.")
    _, axes = plt.subplots(2, figsize=(8, 7), layout="constrained")
    for form, ax in zip(("symmetric", "printed"), axes, strict=True):
        sweep = experiment(features, cohort, form, arguments.draws)
        print(f"\nThe {form} form\n{sweep.drop(columns='condition').round(2).to_string(index=False)}")
        plot_cost_sweep(sweep, ax).set_title(f"ABIDE I, the {form} form")
    if arguments.figure:
        plt.savefig(arguments.figure)


if __name__ == "__main__":
    main()
