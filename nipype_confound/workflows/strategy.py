"""The workflow for one strategy: fit, permute, evaluate."""

from nipype import Workflow

from nipype_confound.execution.nodes import Job, boundary, fan_out, same
from nipype_confound.execution.resources import Budget
from nipype_confound.interfaces.evaluation import StratifiedEvaluation
from nipype_confound.interfaces.gpr import WeightedGPR
from nipype_confound.interfaces.permutation import RestrictedPermutation
from nipype_confound.models.strategies import Strategy, strategy_options
from nipype_confound.options.settings import Settings

_STUDY = ("features_file", "cohort_file", "splits_file", "kernel_files", "estimator_file")


def init_strategy_wf(*, strategy: Strategy, settings: Settings, budget: Budget) -> Workflow:
    """Fit one strategy to every split and shuffle, and score it.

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
    """
    inputnode = boundary("inputnode", *_STUDY, "weights_file", "shuffles_file")
    outputnode = boundary("outputnode", "fit_file", "model_files", "map_files", "evaluation_file")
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
    if not settings.comparison.n_shuffles:
        return workflow

    is_slow = strategy.is_slow or strategy.confounds_as_predictors or budget.is_large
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
