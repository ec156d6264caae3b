"""A methods paragraph for a paper, built from the options that a run really used."""

import math
import os
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from nipype_confound import queries
from nipype_confound.data.cohort import Cause, Cohort
from nipype_confound.data.missing import MANY
from nipype_confound.evaluation.association import N_FLIPS
from nipype_confound.evaluation.audit import MOST_FEATURES, MOST_UNITS
from nipype_confound.evaluation.cautions import cheaper_nulls
from nipype_confound.evaluation.outside import EXTERNAL, N_FOLDS
from nipype_confound.evaluation.scorer import N_DRAWS
from nipype_confound.models.learners import AveragedRidges, GaussianProcess, Learner
from nipype_confound.models.strategies import STRATEGIES, Strategy
from nipype_confound.options.table import CORRECTED, SHORT_NAMES
from nipype_confound.report.brain_age import gap_methods
from nipype_confound.report.sample_size import curve_methods, repeats_methods
from nipype_confound.results import Results
from nipype_confound.wording import counted, percent, series, without_ids

Sentences = Iterator[str]
Options = Mapping[str, Any]
Step = Callable[[Results, Options], Sentences]
_POPULATION_METHODS = {
    "weighting": "weighting the test subjects to resemble it",
    "regression": "regressing the test errors on the target and the confounds, with splines and interactions "
    "where the sample allowed, and averaging over the population",
}
_FURTHER_VARIATION = {
    "holdout": ", and describe the one trained model",
    "external": ", and describe the models as they were trained",
    "cross-validation": ", with the variance multiplied by √2 because the folds share training subjects",
    "leave-one-site-out": " or of the sites, whichever gave the wider t interval",
    "bias-experiment": ", with the variance between the training samples added",
}
_SPELLINGS = {
    "python": "Python",
    "numpy": "NumPy",
    "scipy": "SciPy",
    "nibabel": "NiBabel",
    "nilearn": "Nilearn",
}
_KERNELS = {"linear": "a linear", "rbf": "a squared-exponential", "auto": "a linear or {}"}


def methods_paragraphs(results: Results) -> list[str]:
    """Describe an analysis for the methods section of a paper.

    Parameters
    ----------
    results : Results

    Returns
    -------
    list of str
        A paragraph each on the data, the models, the tests and the rest, where there is something to say.
    """
    paragraphs: list[list[Step]] = [[_subjects, _features, _filling, _audit]]
    if len(results.metrics):
        paragraphs.append([_design, _model, _averaged_model, _strategies, _offset_correction])
        paragraphs.append([_scores, curve_methods, _choice, _permutations, _reliance, _sensitivity])
    paragraphs.append([gap_methods, _maps, _partial_correlations, _power, _software])
    options = results.provenance["options"]
    texts = (
        " ".join(sentence for step in steps for sentence in step(results, options)) for steps in paragraphs
    )
    return list(filter(None, texts))


def _subjects(results: Results, options: Options) -> Sentences:
    cohort = results.cohort
    confounds = series(
        f"{c.name} ({counted(len(c.levels), 'level') if c.levels else 'continuous'})"
        for c in cohort.confounds
    )
    rows = counted(len(cohort), "scan" if options.get("repeated_scans") else "subject")
    selection = f', selected by the condition "{options["query"]}"' if options.get("query") else ""
    yield f"We analysed {rows}{selection}."
    if cohort.excluded:
        listed = len(cohort) + len(cohort.excluded)
        yield f"Of the {listed:,} listed, we excluded {len(cohort.excluded):,}: {_reasons(cohort)}."
    else:
        yield "Nobody who was listed was excluded."
    yield f"The target was {queries.target_text(results)}."
    bounds = zip(cohort.target.limits, ("less", "more"), strict=True)
    if capped := [f"{end:g} stood for {end:g} or {way}" for end, way in bounds if math.isfinite(end)]:
        held = ", and predictions were capped likewise" if queries.fitted_strategies(results) else ""
        yield f"It was censored: {series(capped)}. Values beyond were set to that limit{held}."
    yield f"As potential confounds we considered {confounds}."
    if cohort.groups is not None:
        yield f"Each of {counted(cohort.units.max() + 1, 'group')} of related rows was kept whole."


_CAUSES = {
    Cause.NOT_SELECTED: "did not meet the selection criteria",
    Cause.NO_ID: "had no identifier",
    Cause.UNMATCHED: "lacked a matching scan or record",
    Cause.MISSING: "had missing values",
    Cause.IMPLAUSIBLE: "had implausible values",
    Cause.EMPTY: "had empty features",
    Cause.TRAINED_ON: "had been used for training",
    Cause.OTHER: "could not be used for other reasons",
}


def _reasons(cohort: Cohort) -> str:
    """Count those left out under each cause, the commonest first."""
    counts = Counter(reason.cause for _, reason in cohort.excluded).most_common()
    return series(f"{count:,} {_CAUSES[cause]}" for cause, count in counts)


def _features(results: Results, options: Options) -> Sentences:
    space = results.space
    if space is None:
        return
    features, is_alone = space.description(), len(space.parts()) == 1
    if is_alone and options.get("freesurfer"):
        features = f"{len(space.labels):,} regional measures from FreeSurfer"
    if is_alone and options.get("atlas"):
        features = f"{len(space.labels):,} region means of the atlas {os.path.basename(options['atlas'])}"
    details = [
        options.get("mask") and f"within the mask {os.path.basename(options['mask'])}",
        f"where the mean image exceeded {options['mask_threshold']:g}" if "mask_threshold" in options else "",
        options.get("fwhm") and f"after smoothing by {options['fwhm']:g} mm FWHM",
    ]
    sentence = ", ".join([f"The features were {features}", *filter(None, details)]) + "."
    yield from without_ids([sentence], results.cohort.subjects)


def _filling(results: Results, options: Options) -> Sentences:
    if (table := results.filled).empty:
        return
    n_values, share = int(table["n_filled"].sum()), table["share"].sum() / len(results.cohort)
    yield (
        f"In {counted(len(table), 'subject')}, {counted(n_values, 'feature value')} "
        f"({f'{share:.2%}' if share >= 1e-4 else 'under 0.01%'} of all) {'were' if n_values > 1 else 'was'} "
        f"missing; subjects and features that lacked {MANY} were not used."
    )
    if queries.fitted_strategies(results):
        yield (
            "A missing value was replaced by the feature's mean in each training set, after any adjustment "
            "for confounds. No target or confound was imputed."
        )
    yield "Analyses of the whole cohort used the cohort's mean, given the confounds where those were removed."


def _audit(results: Results, options: Options) -> Sentences:
    if not (n_tests := len(results.audit)):
        return
    has_features = bool(results.audit["features_p_value"].count())
    features = " and with the features given the target" if has_features else ""
    yield (
        f"Each potential confound was tested for an association with the target{features} (Rao et al., "
        f"2017), whether linear, curved or in interaction. {_flips(n_tests)}"
    )
    if results.cohort.population:
        yield "Its association with the target was compared with the population's in the same way."
    if results.cohort.units.max() >= MOST_UNITS and has_features:
        yield f"The test of the features used a random {MOST_UNITS:,} independent subjects or groups."
    if has_features and results.space and len(results.space.labels) > MOST_FEATURES:
        yield f"A sample of {MOST_FEATURES:,} features stood for them all in that test."


def _flips(n_tests: int) -> str:
    corrected = ", corrected for the number of variables (Holm, 1979)" if n_tests > 1 else ""
    n_flips = max(N_FLIPS, 50 * n_tests - 1)
    return f"These p-values came from {n_flips:,} random sign flips of residuals{corrected}."


def _design(results: Results, options: Options) -> Sentences:
    if not queries.fitted_strategies(results):
        yield from _origin(results, options)
        return
    cohort, design, splits = results.cohort, results.provenance["design"], queries.rows_of(results, "splits")
    n_splits = splits["split"].nunique()
    n_train, n_test = (round((splits["role"] == role).sum() / n_splits) for role in ("train", "test"))
    pooling = "Errors were pooled over the folds. " + (
        "For the AUC, subjects were compared within a fold or, where folds were too small, after removing "
        "each model's lean towards its training mean."
        if cohort.target.is_categorical
        else "So was r. Each fold's predictions shift with its training mean, which would bias r, so that "
        "shift was removed first."
    )
    if design == "cross-validation":
        yield f"We used {options.get('folds', n_splits)}-fold cross-validation. {pooling}"
        yield from repeats_methods(results)
    elif design == "leave-one-site-out" and cohort.site:
        yield f"Each level of {cohort.site.name} was left out in turn. {pooling}"
    elif design == "holdout":
        chosen = "a random" if cohort.in_training is None else "a predefined"
        yield f"Models were trained on {n_train:,} subjects and tested on {n_test:,}, in {chosen} split."
    else:
        aim = (
            f", aiming at a target-confound correlation of {options['bias']:g} in the biased ones"
            if "bias" in options
            else ""
        )
        yield (
            "A population in which the target and the confounds were unrelated was drawn from the cohort and "
            f"halved. From each half we drew {n_splits // 2} biased and {n_splits // 2} unbiased training "
            f"samples of {n_train:,}{aim}. Models were tested on the other half, and their scores averaged."
        )
    if options.get("decorrelate_test"):
        yield "Test subjects were subsampled until the target and the confounds were unrelated."


def _origin(results: Results, options: Options) -> Sentences:
    """Say how predictions were made, as far as is known without their training sets."""
    design, n_splits = results.provenance["design"], queries.n_splits(results)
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


def _offset_correction(results: Results, options: Options) -> Sentences:
    if not options.get("correct_offset"):
        return
    what = (
        "The confounds' effect on the predicted log odds, given the class, was taken off in part"
        if results.cohort.target.gives_probabilities
        else "The mean error and part of the confounds' effect on the predictions, given the target, "
        "were taken off, and the predictions were rescaled"
    )
    folds = (
        "over the sites" if results.provenance["design"] == "leave-one-site-out" else f"in {N_FOLDS} folds"
    )
    yield f"{what} (the offset correction), by regressions that were cross-fitted {folds}."


def _declared(results: Results) -> list[Strategy]:
    """List the strategies that were fitted here and can be described, as one made by hand cannot."""
    return [STRATEGIES[name] for name in queries.fitted_strategies(results) if name in STRATEGIES]


def _declared_with(results: Results, learner: Learner) -> list[str]:
    """List the strategies that had a learner. The user's estimator counts as the GP wherever it stands."""
    replaced = [AveragedRidges()] if results.provenance["options"].get("estimator") else []
    learners = {each.name: each.learner for each in _declared(results)}
    return [
        name for name, own in learners.items() if (GaussianProcess() if own in replaced else own) == learner
    ]


def _model(results: Results, options: Options) -> Sentences:
    names = _declared_with(results, GaussianProcess())
    if (fits := results.fits[results.fits["strategy"].isin(names)]).empty:
        return
    others = [name for name in queries.strategies(results) if name not in names]
    model = f"Except in {series(others)}, the model" if others else "The model"
    if fits["log_marginal_likelihood"].isna().all():
        given = " ".join(options.get("estimator", "a scikit-learn estimator").split())
        yield f"{model} was {SHORT_NAMES.get(given, given)}."
    else:
        kernel = options.get("kernel") or "linear"
        yield (
            f"{model} was Gaussian process regression with {_kernel_name(results, kernel)} "
            "kernel on standardised features, with hyperparameters that maximised the marginal likelihood "
            "of each training set (Rao et al., 2017)."
        )
        yield from _kernel_choice(results, names, kernel)
        if len(results.blocks):
            yield (
                f"Each block of features ({series(results.blocks['block'].unique())}) had its own kernel. "
                "Their shares were chosen from a grid by the marginal likelihood, in each training set and "
                "for each permutation."
            )
        if results.cohort.target.gives_probabilities:
            yield "Its scores became probabilities by a logistic fit to held-out scores of the training set."
    if options.get("round_scores"):
        yield "Predictions were rounded to whole numbers."
    if options.get("score_range"):
        yield "Predictions were clipped to the range {:g} to {:g}.".format(*options["score_range"])
    elif "floor" in results.fits or "ceiling" in results.fits:
        ends = [
            f"a {end} of {results.fits[end].mode()[0]:g}"
            for end in ("floor", "ceiling")
            if end in results.fits
        ]
        yield f"Predictions were clipped where the training scores stopped, at {series(ends)}."


def _averaged_model(results: Results, options: Options) -> Sentences:
    if names := _declared_with(results, AveragedRidges()):
        kernel = STRATEGIES[names[0]].kernel(options.get("kernel"))
        calibrated = (
            " Its scores were calibrated by a logistic fit."
            if results.cohort.target.gives_probabilities
            else ""
        )
        yield (
            f"{series(names)} averaged Gaussian process fits with and without the confounds as fixed "
            f"effects, on {_kernel_name(results, kernel)} kernel, over a grid of penalties.{calibrated}"
        )
        yield from _kernel_choice(results, names, kernel)


def _curve(results: Results) -> str:
    """Name the curved kernel of ``--kernel auto``. Results from earlier releases name their own."""
    return results.provenance.get("auto_curve", "quadratic")


def _kernel_name(results: Results, kernel: str) -> str:
    return _KERNELS[kernel].format(_curve(results))


def _kernel_choice(results: Results, names: list[str], kernel: str) -> Sentences:
    fits = results.fits
    fits = fits[fits["strategy"].isin([name for name in names if STRATEGIES[name].uses_features])]
    if kernel == "linear" or "kernel_width" not in fits:
        return
    chosen = "The kernel was" if kernel == "auto" else "The kernel's width, one of four, was"
    yield f"{chosen} chosen by its likelihood, in each training set and for each permutation."
    if kernel == "auto":
        n_curved = fits["kernel_width"].count()
        yield f"The {_curve(results)} kernel won in {n_curved} of {counted(len(fits), 'fit')}."


def _strategies(results: Results, options: Options) -> Sentences:
    if not (used := _declared(results)):
        return
    listed = series(strategy.phrase(_in_effect(strategy, results, options)) for strategy in used)
    yield f"We {'compared the strategies' if len(used) > 1 else 'used the strategy'} {listed}."


def _in_effect(strategy: Strategy, results: Results, options: Options) -> Options:
    """Return the options that had an effect on a strategy, with the cost factor that a network used."""
    idle = ["density"] if results.cohort.target.gives_probabilities else []
    if all(confound.is_categorical for confound in results.cohort.confounds):
        idle += ["spline_df", "caliper"]
    options = {name: value for name, value in options.items() if name not in idle}
    if options.get("adjust_on"):
        options["adjust_on"] = f'"{options["adjust_on"]}"'
    if strategy.uses_option("cost_factor"):
        options["cost_factor"] = queries.rows_of(results, "fits", strategy=strategy.name)["cost_factor"].iloc[
            0
        ]
    return options


def _scores(results: Results, options: Options) -> Sentences:
    cohort = results.cohort
    population = (
        f"given by a reference table of {len(cohort.population.target.values):,} rows"
        if cohort.population
        else "in which the target and the confounds are unrelated"
    )
    target, metric = cohort.target, queries.headline(results)
    if metric.as_sampled:
        how = _POPULATION_METHODS[target.population_method]
        yield (
            f"The main outcome was the {metric.plain.label} in a population {population}, estimated by {how}."
        )
    for overlap in (each for each in queries.found(results, "overlap") if each.reason == "left out"):
        share = percent(overlap.estimate)
        yield f"It describes the {share} of that population in which the classes overlapped."
    if target.output_levels:
        yield (
            "The AUC was the mean of each class's against the rest, and subjects were called the class "
            "whose probability was the largest multiple of its prior probability."
        )
    if len(results.class_auc):
        yield (
            "The AUC of a pair of classes was the mean of the two that their probabilities gave among the "
            "pair's subjects (Hand and Till, 2001)."
        )
    if target.has_two_classes:
        cut = options.get("threshold", "prevalence")
        if cut == "prevalence":
            is_unsplit = queries.n_splits(results) == 1 and not queries.fitted_strategies(results)
            cut = "the prevalence among these subjects" if is_unsplit else "the training set's prevalence"
            cut += ", unless a model's probabilities implied another (by a factor of 1.5 in the odds)"
        else:
            cut = f"{float(cut):.3g}"
        yield f"Subjects were called positive from a probability of {cut}."
    yield (
        f"The 95% intervals used standard errors from {N_DRAWS} draws of a Bayesian bootstrap (Rubin, 1981) "
        f"of the test subjects{_FURTHER_VARIATION.get(results.provenance['design'], '')}."
    )


def _choice(results: Results, options: Options) -> Sentences:
    reasons = [each.reason for each in queries.found(results, "recommendation")]
    if "fixed" in reasons and queries.strategies(results)[1:]:
        yield f"The primary model, {results.headline}, was fixed before any score was seen."
    if any(each.verdict != "not estimable" for each in queries.found(results, "remedy")):
        words = queries.vocabulary(results)
        yield (
            f"Each {words.rival}'s difference from {results.baseline} on the same subjects was tested by a t "
            "test with such a standard error. It counted if its interval excluded 0 and its one-sided "
            f"p-value, corrected (Holm, 1979) for the {words.rivals} that were not clearly worse, was at "
            "most 0.05."
        )
        if "fixed" not in reasons:
            yield (
                f"We kept {results.baseline} unless a difference counted. The reported score allows for that "
                "choice by a bootstrap estimate of its optimism."
            )


def _reliance(results: Results, options: Options) -> Sentences:
    if len(results.reliance):
        yield (
            "We also tested whether each model's predictions were associated with each confound, given the "
            f"target. {_flips(results.reliance['confound'].nunique())}"
        )


def _sensitivity(results: Results, options: Options) -> Sentences:
    for row in results.sensitivity.head(1).itertuples():
        bound = {
            "features": "by how well a ridge regression on the features predicted that confound",
            "predictions": "by that confound's",
        }.get(row.measured_in, "only by 1")
        yield (
            "We found how strong an unmeasured confound would have to be to remove the partial correlation "
            f"of the target and the predictions of {row.strategy}, given the named confounds (Cinelli and "
            "Hazlett, 2020). Its partial R² with the target was a multiple of a named confound's, and that "
            f"with the predictions was bounded {bound}. The multiple's 90% interval came from a Bayesian "
            "bootstrap."
        )


def _permutations(results: Results, options: Options) -> Sentences:
    if not queries.n_permutations(results):
        return
    counts = sorted(set(results.nulls.groupby("strategy")["permutation"].max() + 1))
    yield (
        f"Each score was tested against chance by {series((f'{n:,}' for n in counts), 'or')} permutations, "
        "counting the true labelling, that kept the target's association with the confounds (Rao et al., "
        "2017)."
    )
    if queries.fitted_strategies(results):
        yield "Each permutation served all splits, and the models were refitted to it."
        on_controls = [name for name, traits in results.traits.items() if traits.adjusted_on_controls]
        if on_controls and results.cohort.controls is not None:
            yield (
                f"The exception was {series(on_controls)}, adjusted on controls, whose predictions were held "
                "fixed. Where they came from several splits, the permuted scores were spread by √2."
            )
        if "combat" in results.traits and results.cohort.preserved:
            yield "The permutations of combat also kept the association with its preserved covariates."
    else:
        yield "The predictions were held fixed."
        if results.provenance["design"] != EXTERNAL:
            yield (
                "Since cross-validated predictions depend on other subjects' targets, the permuted scores "
                "were spread about their mean by a factor of √2."
            )
    yield from cheaper_nulls(results.provenance.get("cheaper_nulls", ()))
    if len(queries.found(results, "signal")) > 1:
        whose = "The permutation p-values"
        if queries.found(results, "beats_headline"):
            whose = (
                "The primary model was tested first. The others' p-values counted only if its own did, and"
            )
        yield (
            f"{whose} were corrected for the number of {queries.vocabulary(results).models} by the maximum "
            "statistic (Westfall and Young, 1993)."
        )
    if not all(confound.is_categorical for confound in results.cohort.confounds):
        yield (
            "For continuous confounds, permutation was conditional (Berrett et al., 2020) and among "
            "neighbours."
        )


def _maps(results: Results, options: Options) -> Sentences:
    if queries.mapped_strategies(results):
        weights = ", as were the weight maps" if queries.mapped_strategies(results, "weight") else ""
        yield (
            "Activation patterns (Haufe et al., 2014), as each feature's correlation with the model's score, "
            f"were averaged over the splits{weights}."
        )


def _partial_correlations(results: Results, options: Options) -> Sentences:
    if "partial_map" not in results.maps:
        return
    has_numbers = any(not confound.is_categorical for confound in results.cohort.confounds)
    splines = " (continuous ones as natural cubic splines)" if has_numbers else ""
    yield (
        "Each feature's partial correlation with the target was computed in the whole cohort, given the "
        f"confounds{splines}."
    )
    if queries.has_map(results, "p_fwe_map"):
        yield (
            "Its two-sided p-value was corrected for all features by the maximum statistic over "
            f"{options['permutations']:,} restricted permutations, counting the true labelling."
        )


def _power(results: Results, options: Options) -> Sentences:
    if results.confounding_power.empty:
        return
    draws = f" over {options['draws']} draws" if "draws" in options else " over repeated draws"
    balanced = f", holding {series(options['balance_on'])} equal" if options.get("balance_on") else ""
    corrected = ""
    if len(results.confounding_power) > 1:
        corrected = ", and the p-values were corrected for the number of variables (Holm, 1979)"
    yield (
        "Confounding power (a reconstruction of Ferrari et al., 2019) was the fall in a linear "
        "classifier's AUC when the bias of its training set was reversed, divided by its AUC without bias, "
        f"averaged{draws} of equal class-by-level cells{balanced}. Its 95% interval and one-sided "
        f"p-value came from the variance between disjoint halves of the cohort{corrected}."
    )


def _software(results: Results, options: Options) -> Sentences:
    versions = dict(results.provenance["versions"])
    ours, nipype = versions.pop("nipype_confound"), versions.pop("nipype")
    others = series(f"{_SPELLINGS.get(name, name)} {version}" for name, version in versions.items())
    seed = f" with the random seed {options['seed']}" if "seed" in options else ""
    yield (
        f"The analysis ran in nipype_confound {ours}{seed}. It is built on Nipype {nipype} "
        f"(Gorgolewski et al., 2011), {others}."
    )


REFERENCES = {
    "Berrett et al., 2020": "Berrett TB, Wang Y, Barber RF, Samworth RJ (2020). The conditional permutation "
    "test for independence while controlling for confounders. Journal of the Royal Statistical Society, "
    "Series B 82, 175-197.",
    "Cinelli and Hazlett, 2020": "Cinelli C, Hazlett C (2020). Making sense of sensitivity: extending "
    "omitted variable bias. Journal of the Royal Statistical Society, Series B 82, 39-67.",
    "Cortes et al., 1994": "Cortes C, Jackel LD, Solla SA, Vapnik V, Denker JS (1994). Learning curves: "
    "asymptotic values and rate of convergence. Advances in Neural Information Processing Systems 6, "
    "327-334.",
    "Ferrari et al., 2019": "Ferrari E, Spera G, Palumbo L, Retico A (2019). Tools for assessing and "
    "mitigating confounding effects in Machine-Learning based studies of MRI data. Proceedings of the "
    "International Society for Magnetic Resonance in Medicine, abstract 4893.",
    "Gorgolewski et al., 2011": "Gorgolewski K, Burns CD, Madison C, Clark D, Halchenko YO, Waskom ML, "
    "Ghosh SS (2011). Nipype: a flexible, lightweight and extensible neuroimaging data processing framework "
    "in Python. Frontiers in Neuroinformatics 5, 13.",
    "Hand and Till, 2001": "Hand DJ, Till RJ (2001). A simple generalisation of the area under the ROC curve "
    "for multiple class classification problems. Machine Learning 45, 171-186.",
    "Haufe et al., 2014": "Haufe S, Meinecke F, Görgen K, Dähne S, Haynes JD, Blankertz B, Bießmann F "
    "(2014). On the interpretation of weight vectors of linear models in multivariate neuroimaging. "
    "NeuroImage 87, 96-110.",
    "Holm, 1979": "Holm S (1979). A simple sequentially rejective multiple test procedure. Scandinavian "
    "Journal of Statistics 6, 65-70.",
    "Johnson et al., 2007": "Johnson WE, Li C, Rabinovic A (2007). Adjusting batch effects in microarray "
    "expression data using empirical Bayes methods. Biostatistics 8, 118-127.",
    "Rao et al., 2017": "Rao A, Monteiro JM, Mourao-Miranda J, Alzheimer's Disease Initiative (2017). "
    "Predictive modelling using neuroimaging data in the presence of confounds. NeuroImage 150, 23-49.",
    "Rubin, 1981": "Rubin DB (1981). The Bayesian bootstrap. The Annals of Statistics 9, 130-134.",
    "Westfall and Young, 1993": "Westfall PH, Young SS (1993). Resampling-Based Multiple Testing. Wiley.",
}


def cited_in(text: str) -> list[str]:
    """Return the references of the works that a text cites."""
    return [reference for words, reference in REFERENCES.items() if words in text]
