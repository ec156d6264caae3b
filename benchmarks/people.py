"""Measure what concerns single people: their rescans, the call of their class, their weight and interval."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from cohorts import Sample, cohort_from, fit_split, levels
from harness import Estimate, Run, Tables, main
from sklearn.metrics import roc_auc_score

from nipype_confound.data.cohort import Array
from nipype_confound.data.splits import Split


@dataclass(frozen=True)
class Rescans:
    """A simulated study in which people have several scans, or families several members."""

    n_groups: int = 60
    sizes: tuple[int, ...] = (3,)
    """The groups take these in turn."""
    n_features: int = 68
    target_likeness: float = 1.0
    noise_likeness: float = 0.9
    """The correlations within a group, of the target and of the rest of the features."""
    signal: float = 0.2

    def draw(self, seed: int, classes: bool) -> tuple[Sample, Array, Array]:
        """Return the groups and then 500 new people, with masks of the groups' rows and their first rows."""
        rng = np.random.default_rng([seed, 5])
        sizes = np.r_[np.resize(self.sizes, self.n_groups), np.ones(500, int)]
        groups = np.repeat(np.arange(len(sizes)), sizes)

        def alike(correlation: float, width: int) -> Array:
            shared, own = rng.normal(size=(len(sizes), width))[groups], rng.normal(size=(len(groups), width))
            return correlation**0.5 * shared + (1 - correlation) ** 0.5 * own

        is_trained, site = groups < self.n_groups, rng.integers(2, size=len(sizes))[groups]
        target = alike(self.target_likeness, 1)[:, 0] + 0.8 * (site - 0.5) * is_trained
        features = np.column_stack([self.signal * target, 0.3 * site]) @ rng.normal(size=(2, self.n_features))
        features += alike(self.noise_likeness, self.n_features)
        cohort = cohort_from(levels(target > 0) if classes else target, groups, site=levels(site, "AB"))
        return (cohort, features), is_trained, is_trained & (np.diff(groups, prepend=-1) > 0)


RESCANS = {
    "three close rescans": Rescans(),
    "two, of 150 features": Rescans(100, (2,), 150, signal=0.12),
    "noisy rescans, of 600 features": Rescans(n_features=600, noise_likeness=0.4, signal=0.1),
    "a fifth have eight scans": Rescans(sizes=(1, 1, 1, 1, 8)),
    "the target drifts": Rescans(target_likeness=0.95),
    "the target swings": Rescans(sizes=(4,), target_likeness=0.5),
    "hardly any signal": Rescans(signal=0.05),
    "families": Rescans(sizes=(1, 2, 3, 4), target_likeness=0.3, noise_likeness=0.2),
    "twelve large groups": Rescans(12, (15,), target_likeness=0.3, noise_likeness=0.2),
}


def rescans(run: Run) -> Tables:
    """The error after training on all of each group's rows, over that after training on its first."""

    def error(sample: Sample, train: Array, test: Array, strategy: str, kernel: str) -> float:
        table = fit_split(sample, Split.of(train, test), strategy, kernel).tables["predictions"]
        if sample[0].target.is_categorical:
            return 1 - roc_auc_score(table["observed"], table["predicted"])
        return float(np.mean((table["observed"] - table["predicted"]) ** 2))

    models = [("images-only", "linear"), ("images-only", "auto"), ("weighted", "linear")]
    models += [
        ("images-confounds", "linear"),
        ("adjusted-train", "linear"),
        ("combat", "linear"),
        ("prior-corrected", "auto"),
    ]
    for classes, title in ((False, "a score, MSE"), (True, "two classes, 1 - AUC")):
        table = {}
        for name, study in run.chosen(RESCANS, ["three close"]):
            rows = []
            for seed in run.seeds(20, first=100):
                sample, every, first = study.draw(seed, classes)
                rows.append(
                    {
                        f"{strategy}, {kernel}": error(sample, every, ~every, strategy, kernel)
                        / error(sample, first, ~every, strategy, kernel)
                        for strategy, kernel in models + [("bias-aware", "linear")] * classes
                    }
                )
            table[name] = {model: Estimate.mean_of(ratios) for model, ratios in pd.DataFrame(rows).items()}
        yield title, table


if __name__ == "__main__":
    main(__doc__, [rescans])
