"""The workflow that scores predictions made elsewhere."""

from nipype import Workflow

from nipype_confound.execution.nodes import Job, boundary, same
from nipype_confound.execution.resources import Budget
from nipype_confound.interfaces.outside import SCORING_OPTIONS, ScorePredictions
from nipype_confound.options.settings import Settings
from nipype_confound.workflows.analysis import init_analysis_wf

_GIVEN = ("cohort_file", "splits_file", "fit_file")


def init_outside_wf(*, settings: Settings, budget: Budget, out_dir: str | None, name: str) -> Workflow:
    """The analysis of every command, with given predictions in the place of the strategies' fits.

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
