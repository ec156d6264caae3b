"""The workflows from a cohort and its features to results."""

import json

from nipype import Workflow

from nipype_confound.execution.nodes import Job, Writer, boundary, fan_out, merge_node, same
from nipype_confound.execution.resources import Budget, plugin_name
from nipype_confound.interfaces.collect import CollectResults
from nipype_confound.interfaces.derivative import DescribeRun, WriteDerivative
from nipype_confound.interfaces.design import BuildKernels, DrawShuffles, MakeSplits
from nipype_confound.interfaces.estimator import SaveEstimator
from nipype_confound.interfaces.evaluation import AuditConfounds
from nipype_confound.interfaces.figures import DrawFigures
from nipype_confound.interfaces.partial import PartialCorrelations
from nipype_confound.interfaces.weights import DensityWeights
from nipype_confound.models.strategies import STRATEGIES, transforms_of
from nipype_confound.options.analysis import WeightOptions
from nipype_confound.options.settings import Settings
from nipype_confound.workflows.power import init_power_wf
from nipype_confound.workflows.strategy import init_strategy_wf

DATA = ("cohort_file", "features_file")
_COMPARED = (
    "splits_file",
    "shuffles_file",
    "weights_file",
    "kernel_files",
    "fit_files",
    "evaluation_files",
    "partial_file",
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
    """Make the splits, weights, shuffles and kernels once, and run every strategy on them.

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
    names, seed, estimator = settings.comparison.strategies, settings.seed, settings.own_model.loaded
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
            strategies=list(names),
            spline_df=settings.model.spline_df,
            kernel=settings.model.kernel,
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
