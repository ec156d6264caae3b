"""The functions that take a saved model."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Unpack

import pandas as pd

from nipype_confound.api.speaking import say
from nipype_confound.errors import InputError
from nipype_confound.io.adaptation import adapt_model
from nipype_confound.io.bids import derivative
from nipype_confound.io.prediction import predict_subjects
from nipype_confound.io.summary import summary_lines
from nipype_confound.io.tables.table import write_tsv
from nipype_confound.options.keywords import AdaptKeywords, PredictKeywords
from nipype_confound.options.settings import Settings
from nipype_confound.options.signatures import with_options_of
from nipype_confound.report.adaptation import Adaptation
from nipype_confound.report.wording import printable
from nipype_confound.store.model import is_adapted_model, read_model

StrPath = str | os.PathLike[str]


@with_options_of("predict")
def predict(
    model: StrPath, *, out_dir: StrPath | None = None, **options: Unpack[PredictKeywords]
) -> pd.DataFrame:
    """Apply a saved model to new subjects' ``features`` or ``images``; some need ``participants`` too.

    With a ``target`` and an `out_dir`, the predictions are scored as well, for `load_results` to read there.
    If they cannot be, a warning says why.
    """
    return apply_model(model, out_dir, Settings.of("predict", options), must_score=False)


def apply_model(
    model: StrPath, out_dir: StrPath | None, settings: Settings, must_score: bool
) -> pd.DataFrame:
    """The command refuses a target that it cannot score. A program may pass its training options along."""
    if out_dir is not None:
        derivative.check_folder(out_dir, "predict")
    saved, space = read_model(model, settings.saved_model.trust)
    is_scored, results = False, None
    if settings.participants.target is not None and out_dir is not None:
        from nipype_confound.api import outside  # it needs Nipype

        with _unless_unscorable(must_score):
            outside.check_target(saved, settings)
            is_scored = True
    table, inputs = predict_subjects(
        saved,
        space,
        settings.participants,
        settings.features,
        settings.new_site,
        settings.gap.gap,
    )
    say(summary_lines(inputs), settings)
    if out_dir is None:
        return table
    sources = [os.path.abspath(model), *inputs.sources]
    if is_scored:
        with _unless_unscorable(must_score):
            results = outside.score_model(table, saved, settings, sources)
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


@contextmanager
def _unless_unscorable(must_score: bool) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        if must_score:
            raise
        print(printable(f"Warning: The predictions are not scored. {error}"), file=sys.stderr)


@with_options_of("adapt")
def adapt(model: StrPath, new_model: StrPath, **options: Unpack[AdaptKeywords]) -> Adaptation:
    """Calibrate a saved model to a new site, from a few local subjects and without the training data.

    The subjects are given as for `predict`, with their ``target``. A model that takes the site's effect off
    the features can do without one. `new_model` is written, and a report beside it.
    """
    settings = Settings.of("adapt", options)
    path = Path(os.path.abspath(os.path.expanduser(new_model)))
    saved, space = read_model(model, settings.saved_model.trust)
    _refuse_unsuited_path(path, model)
    adapted = adapt_model(saved, space, settings.participants, settings.features)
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
