"""The functions that take a saved model."""

import os
from pathlib import Path
from typing import Unpack

import pandas as pd

from nipype_confound.api.speaking import say
from nipype_confound.errors import InputError
from nipype_confound.io.adaptation import adapt_model
from nipype_confound.io.bids import derivative
from nipype_confound.io.inputs import summary_lines
from nipype_confound.io.prediction import predict_subjects
from nipype_confound.io.tables.table import write_tsv
from nipype_confound.options.keywords import AdaptKeywords, PredictKeywords
from nipype_confound.options.settings import Settings, with_options_of
from nipype_confound.report.adaptation import Adaptation
from nipype_confound.store.model import is_adapted_model, read_model

StrPath = str | os.PathLike[str]


@with_options_of("predict")
def predict(
    model: StrPath, *, out_dir: StrPath | None = None, **options: Unpack[PredictKeywords]
) -> pd.DataFrame:
    """Apply a saved model to new subjects' ``features`` or ``images``; some need ``participants`` too.

    With a ``target`` and an `out_dir`, the predictions are scored as well, for `load_results` to read there.
    A target that cannot be scored is refused.

    Parameters
    ----------
    model : path-like
        A file from an output folder's ``models``, or from `adapt`.
    out_dir : path-like, optional
        The folder to write. By default nothing is written.
    **options
        Those of ``nipype-confound predict``, with underscores.

    Returns
    -------
    pandas.DataFrame
        A row for each subject: their prediction, with its interval or its class.
    """
    settings = Settings.of("predict", options)
    if out_dir is not None:
        derivative.check_folder(out_dir, "predict")
    saved, space = read_model(model, settings.saved_model.trust)
    is_scored = settings.participants.target is not None and out_dir is not None
    if is_scored:
        from nipype_confound.api import analysis as outside  # it needs Nipype

        outside.check_target(saved, settings)
    table, inputs = predict_subjects(
        saved,
        space,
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
    results = outside.score_model(table, saved, settings, sources) if is_scored else None
    with derivative.publishing(out_dir, "predict") as staging:
        if results is None:
            derivative.describe(
                staging, {"command": "predict", "options": settings.record(), "sources": sources}
            )
            write_tsv(pd.DataFrame(inputs.cohort.excluded_columns()), staging / "group" / "excluded.tsv")
        else:
            outside.write_scores(results, staging)
        write_tsv(table, staging / "group" / "predictions.tsv")
    return table


@with_options_of("adapt")
def adapt(model: StrPath, new_model: StrPath, **options: Unpack[AdaptKeywords]) -> Adaptation:
    """Calibrate a saved model to a new site, from a few local subjects and without the training data.

    The subjects are given as for `predict`, with their ``target``. A model that takes the site's effect off
    the features can do without one, if you pass ``assume_alike``.

    Parameters
    ----------
    model : path-like
        A file from an output folder's ``models``, or from an earlier `adapt`.
    new_model : path-like
        The ``.nc`` file to write. Its report goes beside it.
    **options
        Those of ``nipype-confound adapt``, with underscores.

    Returns
    -------
    Adaptation
        The two files, and a check on the local subjects.
    """
    settings = Settings.of("adapt", options)
    path = Path(os.path.abspath(os.path.expanduser(new_model)))
    saved, space = read_model(model, settings.saved_model.trust)
    _refuse_unsuited_path(path, model)
    adapted = adapt_model(saved, space, settings.participants, settings.features, settings.adapting)
    say(summary_lines(adapted.inputs), settings)
    return Adaptation.saved(adapted, space, path)


def _refuse_unsuited_path(path: Path, model: StrPath) -> None:
    """Only an earlier adaptation is replaced: a trained model cannot be made again without its data."""
    if path.suffix != ".nc" or path.is_dir():
        raise InputError(f"The new model is one file, whose name ends in .nc, not {path}.")
    if path.exists() and path.samefile(model):
        raise InputError(f"{path} is the model to adapt. Give the new one another name.")
    for own in (path, Adaptation.report_beside(path)):
        if own.exists() and not (is_adapted_model(own) if own is path else Adaptation.is_report(own)):
            raise InputError(f"{own} exists, and adapt did not write it. Give the new model another name.")
    existing = next(folder for folder in path.parents if os.path.lexists(folder))
    if not existing.is_dir() or not os.access(existing, os.W_OK):
        raise InputError(f"Cannot write {path}: {existing} is not a folder that you may write in.")
