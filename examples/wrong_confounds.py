"""What goes wrong if a mediator or a collider is named as a confound, in two simulated cohorts.

    python examples/wrong_confounds.py

Both are random samples of their population, so the plain MSE is the true one, and there is nothing to
remedy. "mean" is a model that has learnt nothing: it predicts the training subjects' mean.
"""

import numpy as np
import pandas as pd

from nipype_confound import Results, run_analysis

N_SUBJECTS = 1000


def with_a_mediator(rng: np.random.Generator) -> tuple[pd.DataFrame, np.ndarray]:
    """Memory goes with the regions by way of the whole brain's atrophy, and in no other way."""
    memory = rng.normal(size=N_SUBJECTS)
    atrophy = -0.7 * memory + 0.7 * rng.normal(size=N_SUBJECTS)
    regions = -0.5 * atrophy[:, None] + rng.normal(size=(N_SUBJECTS, 20))
    return pd.DataFrame({"memory": memory, "atrophy": atrophy}), regions


def with_a_collider(rng: np.random.Generator) -> tuple[pd.DataFrame, np.ndarray]:
    """Memory has nothing to do with the regions. Poor memory and a poor scan each lead to a referral."""
    memory, health = rng.normal(size=(2, N_SUBJECTS))
    regions = 0.5 * health[:, None] + rng.normal(size=(N_SUBJECTS, 20))
    referred = np.where(memory + health + 0.5 * rng.normal(size=N_SUBJECTS) < 0, "yes", "no")
    return pd.DataFrame({"memory": memory, "referred": referred}), regions


def analysed(people: pd.DataFrame, regions: np.ndarray) -> Results:
    subjects = [f"sub-{number:04d}" for number in range(N_SUBJECTS)]
    return run_analysis(
        participants=people.set_axis(subjects),
        features=pd.DataFrame(regions, subjects).add_prefix("region_"),
        target="memory",
        confounds=people.columns.drop("memory"),
        strategies=["images-only", "adjusted-train"],
        folds=5,
        permutations=100,
        nprocs=1,
        quiet=True,
    )


if __name__ == "__main__":
    for simulate in (with_a_mediator, with_a_collider):
        results = analysed(*simulate(np.random.default_rng(0)))
        mean = results.baselines.query("baseline == 'mean'").assign(strategy="mean")
        errors = pd.concat([results.metrics, mean]).query("metric in ['mse', 'population_mse']")
        verdicts = results.findings.query("question in ['confound', 'signal']")
        print(f"\n{simulate.__doc__}\n")
        print(errors.pivot(index="strategy", columns="metric", values="value").round(2), end="\n\n")
        print(verdicts[["question", "about", "verdict", "p_value"]].round(3).to_string(index=False))
