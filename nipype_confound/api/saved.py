"""The functions that take a saved model."""

import os
from typing import Unpack

import pandas as pd

from nipype_confound.api.speaking import say
from nipype_confound.io.bids import derivative
from nipype_confound.io.prediction import predict_subjects
from nipype_confound.io.summary import summary_lines
from nipype_confound.io.tables.table import write_tsv
from nipype_confound.options.keywords import PredictKeywords
from nipype_confound.options.settings import Settings
from nipype_confound.options.signatures import with_options_of

StrPath = str | os.PathLike[str]


@with_options_of("predict")
def predict(
    model: StrPath, *, out_dir: StrPath | None = None, **options: Unpack[PredictKeywords]
) -> pd.DataFrame:
    """Apply a saved model to new subjects' ``features`` or ``images``; some need ``participants`` too."""
    settings = Settings.of("predict", options)
    if out_dir is not None:
        derivative.check_folder(out_dir, "predict")
    table, inputs = predict_subjects(model, settings.participants, settings.features)
    say(summary_lines(inputs), settings)
    if out_dir is not None:
        excluded = pd.DataFrame(inputs.cohort.excluded_columns())
        sources = [os.path.abspath(model), *inputs.sources]
        with derivative.publishing(out_dir, "predict") as staging:
            derivative.describe(
                staging, {"command": "predict", "options": settings.record(), "sources": sources}
            )
            write_tsv(table, staging / "group" / "predictions.tsv")
            write_tsv(excluded, staging / "group" / "excluded.tsv")
    return table
