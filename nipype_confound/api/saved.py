"""The functions that take a saved model."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd

from nipype_confound.analysis import audit_confounds, evaluate
from nipype_confound.api import say
from nipype_confound.errors import InputError, listing
from nipype_confound.evaluation.outside import outside_predictions
from nipype_confound.io.adaptation import adapt_model
from nipype_confound.io.bids import derivative
from nipype_confound.io.inputs import summary_lines
from nipype_confound.io.outside.reading import people_like, read_predicted
from nipype_confound.io.prediction import predict_subjects
from nipype_confound.io.tables.table import write_tsv
from nipype_confound.models.model import FittedModel
from nipype_confound.models.predictions import labelled
from nipype_confound.options.base import Need
from nipype_confound.options.settings import Settings, StrPath, keywords, with_options_of
from nipype_confound.options.table import EvaluationOptions
from nipype_confound.report.adaptation import (
    Adaptation,
    is_adaptation_report,
    report_beside,
    write_adaptation_report,
)
from nipype_confound.results import Results, load_results
from nipype_confound.store.model import is_adapted_model, read_model, write_model


@with_options_of("predict")
def predict(
    model: StrPath,
    *,
    features: Any = (),
    images: Any = (),
    participants: Any = (),
    target: str | None = None,
    out_dir: StrPath | None = None,
    quiet: bool = False,
    **options: Any,
) -> pd.DataFrame:
    """Apply a saved model to new subjects.

    With a `target` and an `out_dir`, the predictions are scored as well, for `load_results` to read there.
    A target that cannot be scored is refused.

    Parameters
    ----------
    model : path-like
        A run's output folder, for its headline model; or a file from its ``models``, or from `adapt`.
    features, images : as for `run_analysis`
        The kinds of features that the model was trained on.
    participants : path-like, pandas.DataFrame, or a sequence of them, optional
        The subjects' confounds, for a strategy that needs them, and any target.
    target : str, optional
        The column of true values.
    out_dir : path-like, optional
        The folder to write. By default nothing is written.
    quiet : bool, default: False
        Print nothing.

    Returns
    -------
    pandas.DataFrame
        A row for each subject: their prediction, with its interval or its class.

    Examples
    --------
    >>> from nipype_confound.interfaces.example import ExampleStudy
    >>> study = ExampleStudy()
    >>> predict(study.fit.model_files[0], images=study.images[:2], quiet=True)["participant_id"].tolist()
    ['sub-000', 'sub-001']
    """
    given = keywords(locals(), "model", "out_dir")
    is_scored = target is not None and out_dir is not None
    settings = Settings.of("predict", given, {Need.SCORING: is_scored})
    if out_dir is not None:
        derivative.check_folder(out_dir, "predict")
    model = _model_file(model)
    saved = read_model(model, settings.saved_model.trust)
    if is_scored:
        people_like(saved, settings.participants)  # it refuses an unreadable target before the work
    table, inputs = predict_subjects(
        saved,
        settings.participants,
        settings.features,
        settings.new_site,
        settings.gap.gap,
        is_scored=is_scored,
    )
    say(summary_lines(inputs), settings)
    if out_dir is None:
        return table
    sources = [os.path.abspath(model), *inputs.sources]
    results = score_model(table, saved, settings, sources) if is_scored else None
    with derivative.publishing(out_dir, "predict") as staging:
        if results is None:
            derivative.describe(
                staging, {"command": "predict", "options": settings.record(), "sources": sources}
            )
            write_tsv(pd.DataFrame(inputs.cohort.excluded_columns()), staging / "group" / "excluded.tsv")
        else:
            _write_scores(results, staging)
        write_tsv(table, staging / "group" / "predictions.tsv")
    return table


def _model_file(model: StrPath) -> StrPath:
    """An output folder stands for the model that its findings recommend."""
    if not (folder := Path(model).expanduser()).is_dir():
        return model
    name = load_results(folder).headline
    if not (path := folder / "models" / f"{name}.nc").exists():
        others = listing(sorted(each.name for each in folder.glob("models/*.nc")), 20)
        raise InputError(
            f"{folder} holds no model of {name}, its headline. Name a file from its models/: {others}."
            if others
            else f"{folder} holds no saved model."
        )
    return path


def score_model(
    table: pd.DataFrame, model: FittedModel, settings: Settings, sources: Sequence[str]
) -> Results:
    """Score a saved model's predictions as those of a fixed model, which is not refitted."""
    people = people_like(model, settings.participants)
    outside = read_predicted(table, model, people)
    options = EvaluationOptions.pick({"threshold": model.threshold} if model.target.has_two_classes else {})
    provenance = {
        "command": settings.command,
        "options": replace(settings, participants=people).record()
        | options.values()
        | {"seed": settings.seed},
        "sources": list(dict.fromkeys([*sources, *outside.sources])),
        "baseline": outside.baseline,
    }
    (scored,) = outside_predictions(outside.predictions, outside.cohort, outside.plan, seed=settings.seed)
    if model.target.output_levels:  # no option holds the thresholds of several classes
        priors = pd.DataFrame(model.threshold, model.target.prior_columns, [0]).T
        fits = labelled(priors, **outside.plan.splits[0].labels, strategy=scored.strategy)
        scored = replace(scored, tables={**scored.tables, "fits": fits})
    return evaluate(
        [scored],
        options=options,
        seed=settings.seed,
        others=[audit_confounds(outside.cohort, seed=settings.seed)],
        provenance=provenance,
    )


def _write_scores(results: Results, staging: Path) -> None:
    """Put the scores in the folder of `predict`, whose own ``predictions.tsv`` has everyone."""
    from nipype_confound.report.html import write_report

    derivative.describe(staging, results.provenance)
    results.write(staging / "group" / "results.nc")
    for name in dict.fromkeys([*results.table_names, "excluded"]):
        if name != "predictions":
            write_tsv(results.table(name), staging / "group" / f"{name}.tsv")
    write_report(results, staging)


@with_options_of("adapt")
def adapt(
    model: StrPath,
    new_model: StrPath,
    *,
    features: Any = (),
    images: Any = (),
    participants: Any = (),
    target: str | None = None,
    quiet: bool = False,
    **options: Any,
) -> Adaptation:
    """Calibrate a saved model to a new site, from a few local subjects and without the training data.

    Subjects of several sites give the model that one call for each site would.

    Parameters
    ----------
    model : path-like
        As for `predict`.
    new_model : path-like
        The ``.nc`` file to write. Its report goes beside it.
    features, images, participants : as for `predict`
    target : str, optional
        The column of true values. A model that takes the site's effect off the features can do without
        one, if you pass `assume_alike`.
    quiet : bool, default: False
        Print nothing.

    Returns
    -------
    Adaptation
        The two files, and a check on the local subjects.

    Examples
    --------
    >>> from nipype_confound.interfaces.example import ExampleStudy
    >>> study = ExampleStudy()
    >>> local = {"participants": study.participants, "query": "site == 'North'", "images": study.images}
    >>> done = adapt(study.fit.model_files[0], study.folder / "north.nc", target="score", quiet=True, **local)
    >>> Path(done.model_file).name
    'north.nc'
    """
    settings = Settings.of("adapt", keywords(locals(), "model", "new_model"))
    path = Path(os.path.abspath(os.path.expanduser(new_model)))
    model = _model_file(model)
    saved = read_model(model, settings.saved_model.trust)
    _refuse_unsuited_path(path, model)
    adapted = adapt_model(saved, settings.participants, settings.features, settings.adapting)
    say(summary_lines(adapted.inputs), settings)
    adaptation = write_adaptation_report(adapted, path)
    write_model(path, adapted.model)
    return adaptation


def _refuse_unsuited_path(path: Path, model: StrPath) -> None:
    """Only an earlier adaptation is replaced: a trained model cannot be made again without its data."""
    if path.suffix != ".nc" or path.is_dir():
        raise InputError(f"The new model is one file, whose name ends in .nc, not {path}.")
    if path.exists() and path.samefile(model):
        raise InputError(f"{path} is the model to adapt. Give the new one another name.")
    for own in (path, report_beside(path)):
        if own.exists() and not (is_adapted_model(own) if own is path else is_adaptation_report(own)):
            raise InputError(f"{own} exists, and adapt did not write it. Give the new model another name.")
    existing = next(folder for folder in path.parents if os.path.lexists(folder))
    if not existing.is_dir() or not os.access(existing, os.W_OK):
        raise InputError(f"Cannot write {path}: {existing} is not a folder that you may write in.")
