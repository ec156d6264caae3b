"""The workflows from a cohort and its features, or its predictions, to results."""

import json

from nipype import Workflow

from nipype_confound.evaluation.comparison import headline_strategy
from nipype_confound.execution.nodes import Job, Writer, boundary, fan_out, merge_node, same
from nipype_confound.execution.resources import Budget, plugin_name
from nipype_confound.interfaces.design import BuildKernels, DensityWeights, DrawShuffles, MakeSplits
from nipype_confound.interfaces.evaluation import (
    SCORING_OPTIONS,
    AuditConfounds,
    PartialCorrelations,
    ScorePredictions,
    StratifiedEvaluation,
)
from nipype_confound.interfaces.fitting import (
    LearningCurve,
    RestrictedPermutation,
    SaveEstimator,
    WeightedGPR,
)
from nipype_confound.interfaces.outputs import CollectResults, DescribeRun, DrawFigures, WriteDerivative
from nipype_confound.interfaces.power import ConfoundingPower
from nipype_confound.models.predictions import ModelTraits
from nipype_confound.models.strategies import (
    STRATEGIES,
    Strategy,
    strategies_of,
    strategy_names,
    strategy_options,
    transforms_of,
)
from nipype_confound.options.settings import Settings
from nipype_confound.options.table import PowerOptions, WeightOptions


def init_power_wf(
    *, power: PowerOptions, seed: int, threads: int = 1, is_optional: bool = False, name: str = "power_wf"
) -> Workflow:
    """Measure the confounding power of each of a cohort's confounds (Ferrari et al. 2019).

    Parameters
    ----------
    power : PowerOptions
    seed : int
    threads : int, default: 1
    is_optional : bool, default: False
        Give a note, and no refusal, for a candidate whose cells are too small, and no output for a target
        that is not two classes.
    name : str, default: 'power_wf'

    Returns
    -------
    nipype.Workflow

    Inputs
    ------
    features_file
        The subject x feature array.
    cohort_file
        A cohort with two classes.

    Outputs
    -------
    power_file
        The ranking, and the power by pair of levels, by distance and by training bias.
    """
    inputnode = boundary("inputnode", "features_file", "cohort_file")
    outputnode = boundary("outputnode", "power_file")
    interface = ConfoundingPower(
        **power.values(), seed=seed, skip_small=is_optional, skip_scores=is_optional, num_threads=threads
    )
    measure = Job(interface, "confounding_power", threads=threads, mem_gb=1)

    workflow = Workflow(name=name)
    workflow.connect(
        [
            (inputnode, measure, [("features_file", "features_file"), ("cohort_file", "cohort_file")]),
            (measure, outputnode, [("power_file", "power_file")]),
        ]
    )
    return workflow


_STUDY = ("features_file", "cohort_file", "splits_file", "kernel_files", "estimator_file")


def init_strategy_wf(*, strategy: Strategy, settings: Settings, budget: Budget) -> Workflow:
    """Fit one strategy to every split and permutation, and score it.

    Parameters
    ----------
    strategy : Strategy
        The workflow is named after it. Its nodes get only the options that it uses.
    settings, budget : as for `init_analysis_wf`

    Returns
    -------
    nipype.Workflow

    Inputs
    ------
    features_file, cohort_file, splits_file, kernel_files, estimator_file, weights_file, shuffles_file
        What all the strategies share.

    Outputs
    -------
    fit_file, model_files, map_files
        From the true targets.
    evaluation_file
        The metrics, with p-values if there are permutations.
    curve_file
        The learning curve, if one is asked for and this strategy is the headline.
    """
    inputnode = boundary("inputnode", *_STUDY, "weights_file", "shuffles_file")
    outputnode = boundary("outputnode", "fit_file", *_FILES, "evaluation_file", "curve_file")
    values = settings.model.values()
    model = {
        name: values[name] for name in values if name not in strategy_options() or strategy.uses_option(name)
    }
    model |= {"strategy": strategy.name, "seed": settings.seed}
    fit = Job(
        WeightedGPR(
            **model,
            threshold=settings.evaluation.threshold,
            gap=settings.gap.gap,
            save_model=not ModelTraits.of(strategy).adjusted_with_tests,
            save_subjects=settings.own_model.save_subjects,
        ),
        "fit",
        threads=budget.threads,
        mem_gb=budget.weighted_fit_gb if strategy.weighter else budget.fit_gb,
    )
    scoring = StratifiedEvaluation(**settings.evaluation.values(), seed=settings.seed)
    evaluate = Job(scoring, "evaluate", threads=budget.threads, mem_gb=budget.table_gb)

    weights = ["weights_file"] if strategy.has_density_weights else []
    workflow = Workflow(strategy.name.replace("-", "_") + "_wf")
    workflow.connect([
        (inputnode, fit, same(*_STUDY, *weights)),
        (inputnode, evaluate, same("cohort_file", "splits_file")),
        (fit, evaluate, same("fit_file")),
        (fit, outputnode, same("fit_file", "model_files", "map_files")),
        (evaluate, outputnode, same("evaluation_file")),
    ])  # fmt: skip
    if settings.curve.learning_curve and strategy.name == _headline(settings):
        interface = LearningCurve(**model, **settings.evaluation.values())
        curve = Job(interface, "curve", threads=budget.threads, mem_gb=budget.kernel_gb + fit.mem_gb)
        workflow.connect([
            (inputnode, curve, same(*DATA, "splits_file", "estimator_file", *weights)),
            (fit, curve, same("fit_file")),
            (curve, outputnode, same("curve_file")),
        ])  # fmt: skip
    if not settings.comparison.n_shuffles:
        return workflow

    is_curved = strategy.kernel(settings.model.kernel) != "linear"
    is_slow = strategy.is_slow or strategy.confounds_as_predictors or is_curved or budget.is_large
    n_parts = budget.n_jobs if is_slow or settings.own_model.loaded is not None else 1

    def make_permuter(part: int) -> Job:
        interface = RestrictedPermutation(
            **model, permutations=settings.comparison.permutations, part=part, n_parts=n_parts
        )
        return Job(interface, f"permute_{part}", threads=budget.threads, mem_gb=budget.fit_gb)

    permuters, nulls, connections = fan_out(make_permuter, n_parts, "null_file", "nulls")
    workflow.connect([
        *[(inputnode, permuter, same(*_STUDY, "shuffles_file")) for permuter in permuters],
        *connections,
        (nulls, evaluate, [("out", "null_files")]),
    ])  # fmt: skip
    return workflow


def _headline(settings: Settings) -> str:
    return headline_strategy(strategies_of(settings)).name


DATA = ("cohort_file", "features_file")
_COMPARED = (
    "splits_file",
    "shuffles_file",
    "weights_file",
    "kernel_files",
    "fit_files",
    "evaluation_files",
    "partial_file",
    "curve_file",
)
_SHARED = (*DATA, *_COMPARED[:4], "estimator_file")
_FILES = ("model_files", "map_files")
_MOST_DRAWING = 4
"""Processes that draw the report's figures. Each must first import matplotlib."""


def init_analysis_wf(
    *,
    settings: Settings,
    budget: Budget,
    out_dir: str | None,
    with_power: bool = True,
    name: str = "analysis_wf",
) -> Workflow:
    """Audit the confounds, do what the command asks besides, and write the results.

    Parameters
    ----------
    settings : Settings
    budget : Budget
        The threads and memory of each node, and into how many nodes a slow step is divided.
    out_dir : str or None
        The folder to write. With None, the results stay in the work folder.
    with_power : bool, default: True
        Whether to measure confounding power. False saves a node where the target is not two classes.
    name : str, default: 'analysis_wf'

    Returns
    -------
    nipype.Workflow

    Inputs
    ------
    cohort_file, features_file
        The subjects and their features.
    record
        Where they came from.

    Outputs
    -------
    results_file
        What `load_results` reads.
    report
        The HTML report, where there is an `out_dir`.
    """
    inputnode = boundary("inputnode", *DATA, "record")
    outputnode = boundary("outputnode", "results_file", "report")
    audit = Job(AuditConfounds(seed=settings.seed), "audit", threads=budget.threads, mem_gb=budget.table_gb)
    describe = Job(
        DescribeRun(command=settings.command, options=json.dumps(settings.record())), "describe", mem_gb=0.3
    )
    describe.run_without_submitting = True
    collect = Job(CollectResults(), "collect", mem_gb=budget.table_gb)

    workflow = Workflow(name)
    workflow.connect([
        (inputnode, audit, same(*DATA)),
        (inputnode, collect, same(*DATA)),
        (inputnode, describe, same("record")),
        (describe, collect, same("provenance")),
        (audit, collect, same("audit_file")),
        (collect, outputnode, same("results_file")),
    ])  # fmt: skip
    if with_power and settings.command != "audit":
        power_wf = init_power_wf(
            power=settings.power,
            seed=settings.seed,
            threads=budget.threads,
            is_optional=settings.command != "power",
        )
        workflow.connect([
            (inputnode, power_wf, same(*DATA, into="inputnode")),
            (power_wf, collect, same("power_file", out_of="outputnode")),
        ])  # fmt: skip
    if out_dir:
        write = Writer(WriteDerivative(out_dir=out_dir), "write", mem_gb=budget.table_gb)
        workflow.connect([(collect, write, same("results_file")), (write, outputnode, same("report"))])
        if budget.n_jobs > 1 and settings.command == "run" and plugin_name(settings.resources) == "MultiProc":
            n_parts = min(budget.n_jobs, _MOST_DRAWING)

            def make_drawer(part: int) -> Job:
                return Job(DrawFigures(part=part, n_parts=n_parts), f"draw_{part}", mem_gb=budget.table_gb)

            drawers, figures, connections = fan_out(make_drawer, n_parts, "figure_files", "figures")
            workflow.connect([
                *[(collect, drawer, same("results_file")) for drawer in drawers],
                *connections,
                (figures, write, [("out", "figure_files")]),
            ])  # fmt: skip
    if settings.command == "run":
        comparison_wf = init_comparison_wf(settings=settings, budget=budget)
        workflow.connect([
            (inputnode, comparison_wf, same(*DATA, into="inputnode")),
            (comparison_wf, collect, same(*_COMPARED, out_of="outputnode")),
            *([(comparison_wf, write, same(*_FILES, out_of="outputnode"))] if out_dir else []),
        ])  # fmt: skip
    return workflow


def init_comparison_wf(*, settings: Settings, budget: Budget, name: str = "comparison_wf") -> Workflow:
    """Make the splits, weights, permutations and kernels once, and run every strategy on them.

    Parameters
    ----------
    settings, budget : as for `init_analysis_wf`
    name : str, default: 'comparison_wf'

    Returns
    -------
    nipype.Workflow

    Inputs
    ------
    cohort_file, features_file
        The subjects and their features.

    Outputs
    -------
    splits_file, shuffles_file, weights_file, kernel_files
        What the strategies share.
    fit_files, evaluation_files, model_files, map_files
        From each strategy in turn.
    """
    names, seed, estimator = strategy_names(settings), settings.seed, settings.own_model.loaded
    inputnode = boundary("inputnode", *DATA)
    shared = boundary("shared", *_SHARED)
    outputnode = boundary("outputnode", *_COMPARED, *_FILES)
    split = Job(MakeSplits(**settings.design.values(), seed=seed), "split")
    weighting = WeightOptions.pick(settings.model.values()).values()
    weigh = Job(
        DensityWeights(**weighting, spline_df=settings.model.spline_df), "weigh", mem_gb=budget.table_gb
    )
    strategy_wfs = [
        init_strategy_wf(strategy=STRATEGIES[name], settings=settings, budget=budget) for name in names
    ]
    users = [weigh]

    workflow = Workflow(name)
    workflow.connect([
        (inputnode, split, same("cohort_file")),
        (inputnode, shared, same(*DATA)),
        (split, shared, same("splits_file")),
        (weigh, shared, same("weights_file")),
        (shared, outputnode, same(*_COMPARED[:4])),
        *[(shared, each, same(*_SHARED, into="inputnode")) for each in strategy_wfs],
    ])  # fmt: skip
    for output in ("fit_file", "evaluation_file", *_FILES):
        plural = output.removesuffix("s") + "s"
        merge, connections = merge_node(strategy_wfs, f"outputnode.{output}", plural)
        workflow.connect([*connections, (merge, outputnode, [("out", plural)])])

    if settings.curve.learning_curve:
        headline_wf = strategy_wfs[names.index(_headline(settings))]
        workflow.connect([(headline_wf, outputnode, same("curve_file", out_of="outputnode"))])
    if estimator is not None:
        save = Job(SaveEstimator.of(estimator), "estimator", mem_gb=0.3)
        save.run_without_submitting = True
        workflow.connect([(save, shared, same("estimator_file"))])
    if settings.comparison.n_shuffles:
        shuffles = DrawShuffles(permutations=settings.comparison.permutations, seed=seed)
        users.append(Job(shuffles, "shuffle", mem_gb=budget.table_gb))
        workflow.connect([(users[-1], shared, same("shuffles_file"))])
    if transforms_of(names):
        test = PartialCorrelations(
            permutations=settings.comparison.permutations,
            spline_df=settings.model.spline_df,
            seed=seed,
            write_maps=False,
        )
        partial = Job(test, "partial", threads=budget.threads, mem_gb=budget.table_gb)
        workflow.connect([
            (shared, partial, same(*DATA, "splits_file", "shuffles_file")),
            (partial, outputnode, same("partial_file")),
        ])  # fmt: skip

    def make_builder(part: int) -> Job:
        interface = BuildKernels(
            strategies=names,
            spline_df=settings.model.spline_df,
            memory_gb=budget.kernel_pass_gb,
            part=part,
            n_parts=budget.n_jobs,
        )
        return Job(interface, f"kernels_{part}", threads=budget.threads, mem_gb=budget.kernel_gb)

    if transforms_of(names) and estimator is None:
        builders, kernels, connections = fan_out(make_builder, budget.n_jobs, "kernel_file", "kernels")
        users += builders
        workflow.connect([
            *[(inputnode, builder, same("features_file")) for builder in builders],
            *connections,
            (kernels, shared, [("out", "kernel_files")]),
        ])  # fmt: skip
    for user in users:
        workflow.connect([(inputnode, user, same("cohort_file")), (split, user, same("splits_file"))])
    return workflow


_GIVEN = ("cohort_file", "splits_file", "fit_file")


def init_outside_wf(*, settings: Settings, budget: Budget, out_dir: str | None, name: str) -> Workflow:
    """Score predictions that were made elsewhere, audit the confounds, and write the results.

    Parameters
    ----------
    settings, budget, out_dir : as for `init_analysis_wf`
    name : str

    Returns
    -------
    nipype.Workflow

    Inputs
    ------
    cohort_file, splits_file, fit_file
        The subjects, their folds and each model's predictions.
    record
        Where they came from.
    """
    inputnode = boundary("inputnode", *_GIVEN, "record")
    values = settings.outside.values() | settings.evaluation.values() | settings.randomness.values()
    scoring = ScorePredictions(**{option: values[option] for option in SCORING_OPTIONS})
    score = Job(scoring, "score", threads=budget.threads, mem_gb=budget.table_gb)
    analysis_wf = init_analysis_wf(settings=settings, budget=budget, out_dir=out_dir, with_power=False)

    workflow = Workflow(name)
    workflow.connect([
        (inputnode, score, same(*_GIVEN)),
        (inputnode, analysis_wf, same("cohort_file", "record", into="inputnode")),
        (inputnode, analysis_wf, same("splits_file", into="collect")),
        (score, analysis_wf, [("evaluation_file", "collect.evaluation_files")]),
    ])  # fmt: skip
    return workflow
