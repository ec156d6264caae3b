"""Cross-validation of one strategy on arrays, without files or a workflow."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from nipype_confound.data.cohort import Array, Cohort, Variable
from nipype_confound.data.splits import Plan, Split
from nipype_confound.data.targets import as_target
from nipype_confound.models.fitting import SplitFitter
from nipype_confound.models.gp.kernels import Candidates, Components, FeatureStack
from nipype_confound.models.sklearn_adapter import as_estimator
from nipype_confound.models.strategies import STRATEGIES
from nipype_confound.models.transforms import TRANSFORMS
from nipype_confound.options.table import ModelOptions


def cohort_of(target: Array, *confounds: Variable, **others: Any) -> Cohort:
    rows = np.arange(len(target))
    return Cohort(rows, rows, as_target(Variable("target", target)), confounds, **others)


def levels(name: str, codes: Array) -> Variable:
    return Variable(name, 1.0 * codes, tuple(map(str, range(int(codes.max()) + 1))))


def fitters(
    cohort: Cohort, features: Array, plan: Plan, strategy: str, model: str = "gp"
) -> Iterator[tuple[Split, SplitFitter]]:
    """`model` is "gp", "rbf" for the curved GP, or an estimator's short name."""
    chosen, options = STRATEGIES[strategy], ModelOptions(kernel="rbf" if model == "rbf" else "linear")
    estimator = None if model in ("gp", "rbf") else as_estimator(model, for_classes=False)
    for split in plan.splits:
        stack = FeatureStack(len(split.train))
        stack.add(TRANSFORMS[str(chosen.transform)](cohort, split, 1, lambda: [features]).apply(features)[0])
        given: Any = stack.features()
        if estimator is None:
            given = Candidates.of([stack], "rbf") if model == "rbf" else Components.from_features(*given)
        yield split, SplitFitter(cohort, split, chosen, given, options, 0, estimator)
