"""The methods paragraph's sentences on where predictions came from, and how they were tested."""

from collections.abc import Iterator, Mapping
from typing import Any

from nipype_confound import queries
from nipype_confound.evaluation.outside import EXTERNAL, N_FOLDS
from nipype_confound.options.table import CORRECTED
from nipype_confound.results import Results
from nipype_confound.wording import counted, series


def models(results: Results, options: Mapping[str, Any]) -> Iterator[str]:
    design, n_splits = results.provenance["design"], results.predictions["split"].nunique()
    names, site = queries.strategies(results), results.cohort.site
    given = [name for name in names if not (options.get("correct_offset") and name.endswith(CORRECTED))]
    origin = {
        EXTERNAL: ", made by a saved model that was not refitted"
        if results.provenance["command"] == "predict"
        else ", made without training on any of these subjects",
        "cross-validation": f", from {n_splits:,}-fold cross-validation"
        if n_splits > 1
        else ", treating them as cross-validated in unknown folds",
        "leave-one-site-out": f", made with each level of {site and site.name} left out in turn",
        "bias-experiment": ", from biased and unbiased training samples",
    }[design]
    yield f"We scored the predictions of {counted(len(given), 'model')} ({series(given)}){origin}."
    if options.get("correct_offset"):
        what = (
            "The confounds' effect on the predicted log odds, given the class, was taken off in part"
            if results.cohort.target.gives_probabilities
            else "The mean error and part of the confounds' effect on the predictions, given the target, "
            "were taken off, and the predictions were rescaled"
        )
        folds = "over the sites" if design == "leave-one-site-out" else f"in {N_FOLDS} folds"
        yield f"{what} (the offset correction), by regressions that were cross-fitted {folds}."


def tests(results: Results, options: Mapping[str, Any]) -> Iterator[str]:
    if any(finding.verdict != "not estimable" for finding in queries.found(results, "remedy")):
        yield (
            f"A model counted as different from {results.baseline} if their paired interval excluded 0 and "
            "its one-sided p-value, corrected (Holm, 1979) for the other models, was at most 0.05."
        )
    if not (labellings := queries.n_labellings(results)):
        return
    yield (
        f"Each score was tested against chance by {labellings:,} permutations, counting the true labelling, "
        "that kept the target's association with the confounds (Rao et al., 2017). The predictions were held "
        "fixed."
    )
    if results.provenance["design"] != EXTERNAL:
        yield (
            "Since cross-validated predictions depend on other subjects' targets, the permuted scores were "
            "spread about their mean by a factor of √2."
        )
    if len(queries.found(results, "signal")) > 1:
        yield (
            "The permutation p-values were corrected for the models by the maximum statistic (Westfall and "
            "Young, 1993)."
        )
    if not all(confound.is_categorical for confound in results.cohort.confounds):
        yield "Continuous confounds were kept by conditional permutation (Berrett et al., 2020)."
