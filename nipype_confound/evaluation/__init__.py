"""From predictions to scores, intervals, p-values and verdicts.

`scores.score` evaluates one model, and `findings.conclude` compares them all. In the order of that work:

scores
    One model's tables.
scorer
    `Scorer`: every metric over a plan's splits, true, permuted and resampled; and the baselines.
regression, classification
    The metrics of a score, and of classes, on one test set.
population
    The population AUC and the population MSE.
metrics
    Each metric's declaration and formula.
intervals
    Intervals, permutation p-values and corrections for several tests.
association
    Tests of conditional association, such as a model's reliance on a confound.
sensitivity
    How strong a confound that was not measured would have to be.
comparison
    Models against the baseline, and the choice of one.
findings, cautions
    The verdicts, and the warnings.
sample_size
    The learning curve's forecast, and how many subjects would settle an unclear verdict.

Beside those:

audit
    Which variables are confounds, and how far weighting balances them.
power
    The confounding power of Ferrari et al. (2019).
maps
    Each feature's partial correlation with the target, and a map's peaks.
brain_age
    The brain-age gap.
outside
    Predictions that were made elsewhere.
"""
