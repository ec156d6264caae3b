"""The bias-aware network over a range of k (Ferrari's Figure 5), beside instance weighting."""

from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd

from nipype_confound.data.cohort import Array, Cohort
from nipype_confound.data.splits import Split
from nipype_confound.evaluation.metrics import auc
from nipype_confound.models.gp.kernels import Components
from nipype_confound.models.network import Form, confound_levels, fit_network, representation
from nipype_confound.models.study import accumulate, empty_sum
from nipype_confound.models.transforms import Blocks, Transform

COST_FACTORS = (1.0, 2.0, 5.0, 10.0, 20.0, 50.0, 100.0)


def sweep_predictions(
    blocks: Blocks,
    n_features: int,
    cohort: Cohort,
    splits: Sequence[Split],
    *,
    cost_factors: Sequence[float] = COST_FACTORS,
    form: Form = "symmetric",
    seed: int = 0,
) -> pd.DataFrame:
    """Predict each test subject's probability of the positive class, for every k and for instance weighting.

    The ``weighted`` method is the same network with k = 1 and the weights P(y) / P(y | level).
    A test subject is ``under_represented`` if their class x level cell is so in the training set.
    """
    classes, levels = cohort.target.codes, confound_levels(cohort.confounds)
    parts = []
    for split, components in zip(splits, _components(blocks, n_features, cohort, splits), strict=True):
        train, test, shares = split.train, split.test, representation(classes, levels, among=split.train)
        subjects = {
            "participant_id": cohort.subjects[test],
            "condition": split.condition,
            "split": split.number,
            "observed": classes[test],
            "under_represented": shares[test] < 1,
        }
        training = components.train_scores, classes[train], levels[train]
        methods = [("bias-aware", float(k), None) for k in sorted(set(cost_factors))]
        for method, k, weights in [*methods, ("weighted", 1.0, 1 / shares[train])]:
            network = fit_network(*training, cost_factor=k, form=form, seed=seed, sample_weight=weights)
            predicted = network.probability(components.test_scores)
            parts.append(
                pd.DataFrame({**subjects, "method": method, "cost_factor": k, "predicted": predicted})
            )
    return pd.concat(parts, ignore_index=True)


def summarise_sweep(predictions: pd.DataFrame) -> pd.DataFrame:
    """Score a sweep, with one row for each condition, method and k over all the splits.

    ``error_share`` is the under-represented cells' share of the errors. It is fair when it equals
    ``subject_share``, their share of the test subjects.
    """
    groups = predictions.groupby(["condition", "method", "cost_factor"])
    return groups[["observed", "predicted", "under_represented"]].apply(_scores).reset_index()


def _scores(rows: pd.DataFrame) -> pd.Series:
    observed, predicted, rare = rows["observed"], rows["predicted"], rows["under_represented"]
    wrong = (predicted >= 0.5) != observed
    as_rows: Array = np.array([[observed], [predicted], [np.ones(len(rows))]])
    return pd.Series(
        {
            "auc": auc(*as_rows)[0],
            "error_rate": wrong.mean(),
            "error_rate_under_represented": wrong[rare].mean(),
            "error_rate_others": wrong[~rare].mean(),
            "error_share": rare[wrong].mean(),
            "subject_share": rare.mean(),
        }
    )


def _components(
    blocks: Blocks, n_features: int, cohort: Cohort, splits: Sequence[Split]
) -> Iterator[Components]:
    sums = [empty_sum(len(split.train), len(split.test), n_features) for split in splits]
    accumulate(
        [Transform().prepared(cohort, split, 1, blocks) for split in splits], blocks, sums, is_bounded=False
    )
    return (total.components() for total in sums)
