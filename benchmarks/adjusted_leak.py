"""What models read back out of adjusted noise, in simulation: python benchmarks/adjusted_leak.py [COHORTS]

The features know nothing of the target, which is tied to the site. The figure is the correlation of held-out
predictions with the target, under adjusted-train. Then, for one case, how often the permutation test errs.
"""

import sys

import numpy as np
from held_out_fits import cohort_of, fitters, levels

from nipype_confound.data.permutations import draw_permutations
from nipype_confound.data.splits import make_plan
from nipype_confound.evaluation.intervals import permutation_p
from nipype_confound.numerics import stream
from nipype_confound.options.table import DesignOptions

SHAPE = (200, 20)
FEATURES = {
    "normal, with a site's shift": lambda rng, site: rng.normal(size=SHAPE) + site[:, None],
    "twice as spread at one site": lambda rng, site: rng.normal(size=SHAPE) * (1 + site[:, None]),
    "counts, alike at both sites": lambda rng, site: 1.0 * rng.poisson(1, SHAPE),
}


def predictions(kind: str, model: str, number: int, n_shuffles: int = 0):
    """The true targets and their shuffles, and the predictions of each."""
    rng, site = stream(number, kind), np.arange(SHAPE[0]) % 2
    cohort = cohort_of(2.5 * site + rng.normal(size=len(site)), levels("site", site))
    plan, targets = make_plan(cohort, DesignOptions(folds=3), number), cohort.target.values[None]
    if n_shuffles:
        targets = np.vstack(
            [targets, targets[0, draw_permutations(cohort, plan, "observed", n_shuffles, number)]]
        )
    predicted = np.empty(targets.shape)
    for split, fitter in fitters(cohort, FEATURES[kind](rng, site), plan, "adjusted-train", model):
        predicted[:, split.test] = fitter.predict(targets)
    return targets, predicted


if __name__ == "__main__":
    n_cohorts = int(sys.argv[1]) if len(sys.argv) > 1 else 20
    for kind in FEATURES:
        for model in ("gp", "ridge", "rbf", "svr", "forest"):
            r = [np.corrcoef(*predictions(kind, model, number))[0, 1] for number in range(n_cohorts)]
            print(f"{kind}; {model}: r = {np.mean(r):.2f} (SD {np.std(r):.2f})", flush=True)
    n_false, kind = 0, "twice as spread at one site"
    for number in range(10 * n_cohorts):
        scores = -(np.subtract(*predictions(kind, "svr", number, n_shuffles=19)) ** 2).mean(axis=1)
        n_false += permutation_p(scores[0], scores[1:]) <= 0.05
    print(f"{kind}; svr: p <= 0.05 in {n_false} of {10 * n_cohorts}")
