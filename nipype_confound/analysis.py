"""The analysis of a cohort in memory. The workflows make the same calls, each in a node of its own."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from nipype_confound.anatomy.peaks import peaks_table
from nipype_confound.data.cohort import Array, Cohort, Variable
from nipype_confound.data.features import Features, as_features
from nipype_confound.data.permutations import (
    PermutationReader,
    draw_all_permutations,
    draw_permutations,
    permutation_reader,
    weak_permutation_warnings,
)
from nipype_confound.data.spaces import FeatureSpace
from nipype_confound.data.splits import Plan
from nipype_confound.data.targets import as_target
from nipype_confound.errors import InputError
from nipype_confound.evaluation import cautions
from nipype_confound.evaluation.audit import audit, balance_table, spread_sample
from nipype_confound.evaluation.comparison import headline_strategy
from nipype_confound.evaluation.findings import conclude, worded_audit
from nipype_confound.evaluation.intervals import Estimate
from nipype_confound.evaluation.maps import partial_correlations
from nipype_confound.evaluation.metrics import Key
from nipype_confound.evaluation.power.measure import confounding_power
from nipype_confound.evaluation.sample_size import curve_table, with_subjects_needed
from nipype_confound.evaluation.scorer import Scorer
from nipype_confound.evaluation.scores import score
from nipype_confound.io.bids.derivative import software_versions
from nipype_confound.models.checks import checked_plan, curve_plans
from nipype_confound.models.cross_predict import StrategyFitter, cross_predict
from nipype_confound.models.predictions import (
    ModelTraits,
    Predictions,
    StepResult,
    count_missing,
    labelled,
    stacked,
    traits_in,
    with_subjects,
)
from nipype_confound.models.strategies import strategies_of, transforms_of
from nipype_confound.models.study import Study, block_width
from nipype_confound.models.weights import training_weights
from nipype_confound.options.base import refuse_unknown
from nipype_confound.options.settings import Settings
from nipype_confound.options.table import (
    ComparisonOptions,
    CurveOptions,
    DesignOptions,
    EstimatorOptions,
    EvaluationOptions,
    GapOptions,
    ModelOptions,
    PowerOptions,
    SeedOptions,
)
from nipype_confound.results import Results

_OPTIONS = (
    DesignOptions,
    ComparisonOptions,
    CurveOptions,
    ModelOptions,
    EstimatorOptions,
    GapOptions,
    EvaluationOptions,
    PowerOptions,
    SeedOptions,
)


def cohort_of(
    people: pd.DataFrame, target: str, confounds: Sequence[str], groups: str | None = None
) -> Cohort:
    """Make a cohort of a clean table, in its order. `run_analysis` reads and screens a messy one.

    Parameters
    ----------
    people : DataFrame
        Indexed by subject, with no missing value. A numeric column is a quantity, and any other has levels.
    target : str
    confounds : sequence of str
    groups : str, optional
        The column of families, or of people who were scanned more than once.

    Returns
    -------
    Cohort
    """

    def variable(name: str) -> Variable:
        if (column := people[name]).isna().any():
            raise InputError(f"'{name}' has missing values. Drop those subjects.")
        if column.dtype.kind in "iuf":
            return Variable(name, column.to_numpy(float))
        codes, levels = pd.factorize(column, sort=True)
        return Variable(name, codes.astype(float), tuple(map(str, levels)))

    subjects, scans = np.array(people.index.astype(str), object), people.index.to_numpy()
    units = pd.factorize(variable(groups).values)[0] if groups else None
    return Cohort(subjects, scans, as_target(variable(target)), tuple(map(variable, confounds)), units)


def analyse(
    features: Features | pd.DataFrame | xr.DataArray | Array, cohort: Cohort, **options: Any
) -> Results:
    """Audit the confounds, and fit, test and compare the strategies, with no files and no graph.

    Parameters
    ----------
    features : Features, DataFrame, DataArray or ndarray
        Subjects by features.
    cohort : Cohort
    **options
        Those of `run_analysis` that say what is fitted and how it is tested.

    Returns
    -------
    Results
        What `run_analysis` gives for the same cohort and features.

    Examples
    --------
    >>> rng = np.random.default_rng(0)
    >>> people = pd.DataFrame({"score": rng.normal(size=40), "site": ["A", "B"] * 20})
    >>> features = rng.normal(size=(40, 5)) + people[["score"]].to_numpy()
    >>> cohort = cohort_of(people, "score", ["site"])
    >>> results = analyse(features, cohort, strategies=["weighted"], permutations=20)
    >>> results.findings.query("question == 'signal'")["verdict"].item()
    'yes'
    """
    refuse_unknown(options, _OPTIONS)
    named = {"target": cohort.target.name, "confounds": [confound.name for confound in cohort.confounds]}
    settings = Settings.of("run", named | options)
    fits, others = fit_strategies(as_features(features, cohort), cohort, settings)
    provenance = {"options": settings.record()}
    return evaluate(
        fits, options=settings.evaluation, seed=settings.seed, others=others, provenance=provenance
    )


def fit_strategies(
    features: Features, cohort: Cohort, settings: Settings, *, with_models: bool = False
) -> tuple[list[Predictions], list[StepResult]]:
    """Do all of `analyse` but the scoring.

    Parameters
    ----------
    features : Features
    cohort : Cohort
    settings : Settings
    with_models : bool, default: False
        Also fit each strategy's model for new subjects, unless its adjustment needs the test subjects.

    Returns
    -------
    predictions, others : list
        For `evaluate`.
    """
    plan, seed, model = checked_plan(cohort, settings), settings.seed, settings.model
    study = Study(cohort, plan, features, model.spline_df)
    strategies, n_shuffles = strategies_of(settings), settings.comparison.n_shuffles
    drawn = draw_all_permutations(cohort, plan, n_shuffles, seed) if n_shuffles else {}
    kernels, outliers = study.kernels(
        transforms_of(each for each in strategies if each.uses_kernels), plan.fitted(with_models)
    )
    predictions = [
        cross_predict(
            features,
            cohort,
            plan,
            strategy,
            options=model,
            permutations=settings.comparison.permutations,
            seed=seed,
            gap=settings.gap.gap,
            with_model=with_models and not ModelTraits.of(strategy).adjusted_with_tests,
            threshold=settings.evaluation.threshold,
            save_subjects=settings.own_model.save_subjects,
            shuffles=permutation_reader(drawn),
            kernels=kernels,
        )
        for strategy in strategies
    ]
    others = [weigh_splits(cohort, plan, model), *describe_cohort(features, cohort, settings)]
    if settings.curve.learning_curve:
        headline = headline_strategy(strategies)
        fitter = StrategyFitter.of(study, headline, model, seed)
        others.append(learning_curve(fitter, predictions[strategies.index(headline)], settings.evaluation))
    if transforms_of(strategies):
        others.append(
            StepResult(maps=correlate_features(study, n_shuffles, permutation_reader(drawn), seed)[0])
        )
    others.append(StepResult(warnings=[*weak_permutation_warnings(drawn, cohort, plan), *outliers]))
    return predictions, others


def describe_cohort(features: Features | None, cohort: Cohort, settings: Settings) -> list[StepResult]:
    """Audit the confounds and, unless the command is ``audit``, measure their power over two classes."""
    steps = [StepResult(notes=features.notes), count_missing(cohort, features)] if features else []
    steps.append(audit_confounds(cohort, features, settings.seed))
    if features and cohort.target.has_two_classes and settings.command != "audit":
        skip_small = settings.command != "power"
        steps.append(measure_power(cohort, features, settings.power, settings.seed, skip_small=skip_small))
    return steps


def evaluate(
    predictions: Sequence[Predictions],
    *,
    options: EvaluationOptions | None = None,
    seed: int = 0,
    others: Sequence[StepResult] = (),
    provenance: Mapping[str, Any] | None = None,
) -> Results:
    """Score, test and compare models' predictions of one cohort, and reach the findings.

    Parameters
    ----------
    predictions : sequence of Predictions
        From `cross_predict`, or from `outside_predictions` for a model that was trained elsewhere. They
        share a cohort and a plan.
    options : EvaluationOptions, optional
    seed : int
        Of the bootstrap and the tests of reliance.
    others : sequence of StepResult
        What else belongs in the results, such as the audit.
    provenance : mapping, optional
        What to record of the command, options and sources. Its ``baseline`` names the model that
        the others are compared with, in place of ``images-only``.

    Returns
    -------
    Results
    """
    options, first = options or EvaluationOptions(), predictions[0]
    scores = [score(each, options, seed) for each in predictions]
    cheaper = [each.strategy for each in predictions if each.has_cheaper_null]
    return collect_results(
        first.cohort,
        [*predictions, *scores, *others],
        plan=first.plan,
        space=first.space,
        options=options,
        seed=seed,
        provenance={**(provenance or {}), "cheaper_nulls": cheaper},
    )


def learning_curve(
    fitter: StrategyFitter, predictions: Predictions, options: EvaluationOptions | None = None
) -> StepResult:
    """Refit a strategy to parts of each training set, and forecast its population score with more subjects.

    Parameters
    ----------
    fitter : StrategyFitter
    predictions : Predictions
        The same strategy's, from the whole training sets. Every size is scored on their test subjects.
    options : EvaluationOptions, optional

    Returns
    -------
    StepResult
        With the table ``learning_curve``, or with a note where the population has no score.
    """
    cohort, plan, seed = predictions.cohort, predictions.plan, fitter.seed
    smaller = curve_plans(cohort, plan, fitter.strategy, fitter.options, seed)
    scorer, key = Scorer(cohort, plan, "observed", options), Key(cohort.target.headline.in_population.name)

    def scored(predicted: Array) -> Estimate | None:
        return scorer.resampled(predicted[scorer.is_scored], seed, strata=False).get(key)

    def size(plans: Sequence[Plan]) -> int:
        return round(float(np.mean([len(split.train) for each in plans for split in each.splits])))

    if (whole := scored(predictions.values())) is None:
        return StepResult(notes=["There is no learning curve, because the population has no score."])
    scores = {
        size(plans): list(filter(None, (scored(fitter.on_plan(each)) for each in plans))) for plans in smaller
    }
    table = curve_table(scorer, key, scores | {size([plan]): [whole]})
    return StepResult(tables={"learning_curve": table.assign(strategy=fitter.name, metric=key.metric)})


def audit_confounds(cohort: Cohort, features: Features | None = None, seed: int = 0) -> StepResult:
    """Judge whether each of the cohort's confounds is one, in the sense of Rao et al. (2017).

    Parameters
    ----------
    cohort : Cohort
    features : Features, optional
        Without them, only the associations with the target are measured.
    seed : int

    Returns
    -------
    StepResult
        With the table ``audit``.
    """
    sample = spread_sample(features) if features else None
    return StepResult(tables={"audit": worded_audit(audit(cohort, sample, seed), cohort)})


def measure_power(
    cohort: Cohort, features: Features, options: PowerOptions, seed: int = 0, *, skip_small: bool = False
) -> StepResult:
    """Measure how far each confound could mislead a classifier of the target (Ferrari et al. 2019).

    Parameters
    ----------
    cohort : Cohort
        Of two classes.
    features : Features
    options : PowerOptions
    seed : int
    skip_small : bool
        Leave out with a note, and do not refuse, a confound whose cells are too small.

    Returns
    -------
    StepResult
        With the table ``confounding_power``, and those that trace it.
    """
    blocks = features.blocks(block_width(len(cohort)))
    power = confounding_power(blocks, features.shape[1], cohort, options, seed=seed, skip_small=skip_small)
    return StepResult(tables=power.tables, notes=power.notes)


def weigh_splits(cohort: Cohort, plan: Plan, options: ModelOptions) -> StepResult:
    """Weigh each training set by P(y) / P(y | c), and measure its balance (Rao Eq. 28-32).

    Returns
    -------
    StepResult
        With the tables ``weights`` and ``balance``.
    """
    parts = []
    for split in plan.splits:
        sample = cohort.take(split.train)
        values = training_weights(sample, sample.target.values[None], options, options.spline_df)[0]
        weights = pd.DataFrame({"participant_id": sample.subjects, **split.labels, "weight": values})
        parts.append({"weights": weights, "balance": labelled(balance_table(sample, values), **split.labels)})
    return StepResult(tables=stacked(parts))


def correlate_features(
    study: Study, n_shuffles: int, shuffles: PermutationReader | None = None, seed: int = 0
) -> tuple[xr.Dataset, Array]:
    """Correlate each feature with the target given the confounds, and correct for all the features.

    Parameters
    ----------
    study : Study
    n_shuffles : int
    shuffles : callable, optional
        Those of the permutation test. They are drawn here if there are none, or if they keep each
        subject within its sets, which do not matter to a correlation over the whole cohort.
    seed : int

    Returns
    -------
    maps : xarray.Dataset
        ``partial_map`` and ``p_fwe_map``.
    maxima : ndarray
        The largest absolute correlation under each shuffle.
    """
    cohort, condition = study.cohort, next(iter(study.plan.conditions))
    if shuffles is None or study.plan.drawn_by_target:
        whole = replace(study.plan, drawn_by_target=False)
        drawn = draw_permutations(cohort, whole, condition, n_shuffles, seed) if n_shuffles else np.empty(0)
        some: Callable[[slice], Array] = drawn.__getitem__
    else:
        some = partial(shuffles, condition)
    found = partial_correlations(cohort, study.features.blocks, some, n_shuffles, study.spline_df)
    dims, levels = ("level", "feature"), cohort.target.output_levels
    maps = xr.Dataset({"partial_map": (dims, found.partial), "p_fwe_map": (dims, found.p_fwe)})
    maps = maps.assign_coords(level=np.array(levels, dtype=object)) if levels else maps.squeeze("level")
    return maps, found.maxima


def collect_results(
    cohort: Cohort,
    steps: Sequence[StepResult],
    *,
    plan: Plan | None = None,
    space: FeatureSpace | None = None,
    options: EvaluationOptions | None = None,
    seed: int = 0,
    provenance: Mapping[str, Any] | None = None,
) -> Results:
    """Join the steps' tables and maps, reach the findings, and gather the warnings.

    Parameters
    ----------
    cohort : Cohort
    steps : sequence of StepResult
        Each model's `Predictions` and their scores, and any other step's result.
    plan : Plan, optional
        None where nothing was predicted.
    space : FeatureSpace, optional
    options, seed
        Those that the predictions were scored with. The baselines are scored alike, so that draws pair up.
    provenance : mapping, optional
        As for `evaluate`.

    Returns
    -------
    Results
    """
    record = {"command": "run", "options": {}, "sources": [], "cheaper_nulls": [], **(provenance or {})}
    tables = stacked([step.tables for step in steps])
    tables["excluded"] = pd.DataFrame(cohort.excluded_columns(), dtype=object)
    notes = [*cohort.notes, *(note for step in steps for note in step.notes)]
    notes += cautions.cheaper_nulls(record["cheaper_nulls"])
    warnings = [*cohort.warnings, *(warning for step in steps for warning in step.warnings)]
    if "audit" in tables:
        warnings += cautions.poor_overlap(tables["audit"])
    maps, scorers = xr.Dataset(), {}
    if plan:
        tables["splits"] = _splits_table(cohort, plan)
        scorers = {name: Scorer(cohort, plan, name, options) for name in plan.conditions}
        notes += [*plan.notes, *cautions.scored_with_tests(traits_in(tables))]
        record["traits"] = {name: vars(model) for name, model in traits_in(tables).items()}
        warnings += cautions.about_the_fits(next(iter(scorers.values())), plan, tables)
        if len(maps := _joined_maps(steps, plan)):
            tables["peaks"] = peaks_table(maps, space)
    tables |= conclude(tables, scorers, seed, record.get("baseline"))
    if "predictions" in tables:
        tables["predictions"] = with_subjects(tables["predictions"], cohort)
    audited = tables.get("audit", pd.DataFrame())
    tables["findings"] = with_subjects_needed(tables["findings"], audited, len(cohort))
    tables = {name: table for name, table in tables.items() if name not in ("draws", "traits")}
    record |= {
        "design": plan and plan.design,
        "versions": software_versions(),
        "notes": list(dict.fromkeys(notes)),
        "warnings": list(dict.fromkeys(warnings)),
    }
    return Results(tables, cohort, space, maps, record)


def _splits_table(cohort: Cohort, plan: Plan) -> pd.DataFrame:
    parts = [
        pd.DataFrame({"participant_id": cohort.subjects[rows], **split.labels, "role": role})
        for split in plan.splits
        for role, rows in (("train", split.train), ("test", split.test))
        if len(rows)
    ]
    return pd.concat(parts, ignore_index=True)


def _joined_maps(steps: Sequence[StepResult], plan: Plan) -> xr.Dataset:
    """Stack the strategies' maps, and put those that belong to no strategy beside them."""
    fits = [step for step in steps if isinstance(step, Predictions) and len(step.maps)]
    if not fits:
        return xr.Dataset()
    maps = xr.concat([fit.maps for fit in fits], "strategy").transpose(
        "condition", ..., "strategy", "feature"
    )
    for step in steps:
        if step not in fits:
            maps = maps.assign(step.maps.variables)
    strategies = np.array([fit.strategy for fit in fits], dtype=object)
    return maps.assign_coords(strategy=strategies, condition=np.array(list(plan.conditions), dtype=object))
