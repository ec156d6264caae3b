"""New subjects, read as a saved model needs them and predicted a few at a time."""

from dataclasses import replace
from itertools import islice

import numpy as np
import pandas as pd

from nipype_confound.errors import InputError, listing
from nipype_confound.io.inputs import Inputs, gather
from nipype_confound.io.new_subjects import options_like, rows_like
from nipype_confound.io.suspects.base import Suspect
from nipype_confound.io.suspects.trained import in_new_subjects
from nipype_confound.methods.model import Model
from nipype_confound.options.inputs import FeatureOptions, MaskOptions, ParticipantOptions
from nipype_confound.store import netcdf
from nipype_confound.store.model import read_model

_VALUES_AT_ONCE = 2**23


def predict_subjects(
    model_file: netcdf.StrPath, participants: ParticipantOptions, features: FeatureOptions, threads: int = 1
) -> tuple[pd.DataFrame, Inputs]:
    """A table of predictions, and the inputs with their notes and exclusions."""
    model, space = read_model(model_file)
    uses_features = model.feature_map is not None
    asked = _asking_for_confounds(
        model, participants, may_be_lent=bool(features.features or features.matrices or features.timeseries)
    )
    inputs = gather(
        asked, options_like(space, features), MaskOptions(), need_target=False, need_features=uses_features
    )
    cohort = inputs.cohort
    confounds = model.recoded(cohort.confounds)
    stream = rows_like(space, inputs, threads) if uses_features else enumerate(np.empty((len(cohort), 0)))
    parts = []
    suspects: list[Suspect] = []
    while batch := list(islice(stream, max(1, _VALUES_AT_ONCE // len(space.labels)))):
        rows, values = (np.array(part) for part in zip(*batch, strict=True))
        own = [confound.take(rows) for confound in confounds]
        suspects += in_new_subjects(model, space, values, own, cohort.subjects[rows])
        parts.append(
            pd.DataFrame({"participant_id": cohort.subjects[rows], **model.table_columns(values, own)}, rows)
        )
    inputs = inputs.screened(suspects, participants.outliers)
    table = pd.concat(parts).sort_index()
    return table[table["participant_id"].isin(inputs.cohort.subjects)].reset_index(drop=True), inputs


def _asking_for_confounds(model: Model, options: ParticipantOptions, may_be_lent: bool) -> ParticipantOptions:
    names = tuple(confound.name for confound in model.needed_confounds)
    if names and options.participants is None and not may_be_lent:
        raise InputError(
            f"{model.strategy} needs each subject's {listing(names)}. Give them with --participants."
        )
    categorical = tuple(confound.name for confound in model.needed_confounds if confound.is_categorical)
    continuous = tuple(name for name in names if name not in categorical)
    return replace(options, target=None, confounds=names, categorical=categorical, continuous=continuous)
