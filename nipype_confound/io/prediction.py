"""New subjects, predicted by a saved model a few at a time."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pandas as pd

from nipype_confound.data.cohort import Array, Variable
from nipype_confound.data.spaces import FeatureSpace
from nipype_confound.errors import InputError
from nipype_confound.io.inputs import Inputs
from nipype_confound.io.placement import TRAINED, placed
from nipype_confound.io.screening import in_new_subjects
from nipype_confound.io.suspects import Suspect
from nipype_confound.io.trained import NewSubjects, site_column
from nipype_confound.messages import sites
from nipype_confound.models.adaptation import NewSite, are_unlike
from nipype_confound.models.model import Model, same_name
from nipype_confound.options.table import FeatureOptions, NewSiteOptions, ParticipantOptions

_SAME_MEAN = 0.01
"""In standard errors. Another sample would have to come this close in every feature."""


def predict_subjects(
    model: Model,
    space: FeatureSpace,
    participants: ParticipantOptions,
    features: FeatureOptions,
    new_site: NewSiteOptions,
    gap: bool = False,
    threads: int = 1,
    is_scored: bool = False,
) -> tuple[pd.DataFrame, Inputs]:
    """A table of predictions, and the inputs with their notes and exclusions.

    If the predictions are to be scored, the model's own training sample is refused.
    """
    average, site = new_site.unseen_level == "average", NewSite(model, site_column(model))
    needs_site = not (average or model.local_sites)
    if gap and model.predictor.gap_line is None:
        raise InputError(
            f"This {model.strategy} model was trained without --gap, so it cannot correct the age bias. "
            "Train it with --gap."
        )
    has_gap = model.predictor.gap_line is not None and (gap or participants.target)
    ages = [participants.target or model.target.name] if has_gap else []
    subjects = NewSubjects.read(
        model, space, participants, features, site_column=site.column, needs_site=needs_site, quantities=ages
    )
    if gap and ages[0] not in subjects.inputs.cohort.coordinates:
        raise InputError(
            f"--gap needs each subject's '{ages[0]}'. Give it in --participants, "
            "or name its column with --target."
        )
    cohort, placement = subjects.inputs.cohort, placed(subjects, average)
    confounds = subjects.confounds(placement.places != TRAINED, average)
    parts, positions, totals = [], np.zeros(len(cohort)), np.zeros(())
    suspects: list[Suspect] = []
    for batch, batch_values in subjects.batches(threads):
        for place in np.unique(placement.places[batch]):
            is_here = placement.places[batch] == place
            rows, values = batch[is_here], batch_values if is_here.all() else batch_values[is_here]
            own, local = (
                [confound.take(rows) for confound in confounds],
                model.local_sites[place] if place >= 0 else None,
            )
            harmonised = site.harmonised(values, own, local.terms if local else None)
            suspects += in_new_subjects(model, space, values, own, cohort.subjects[rows], harmonised)
            if len(cohort) == model.statistics.get("n_train"):
                totals = totals + model.standardised(values, own).sum(axis=0)
            forecast = (
                site.at_training_site(values, own) if place == TRAINED else site.forecast(values, own, local)
            )
            columns = model.columns_of(forecast.predicted, forecast.spread, forecast.margins)
            if ages and ages[0] in cohort.coordinates:
                columns |= site.gap_columns(forecast, cohort.coordinates[ages[0]][rows], local)
            parts.append(pd.DataFrame({"participant_id": cohort.subjects[rows], **columns}, rows))
            positions[rows] = forecast.positions[:, 0]
    has_trained = is_training_sample(model, totals / len(cohort), len(cohort))
    if has_trained and is_scored:
        way_out = "Score other subjects, or read these subjects' held-out scores in the report of their run."
        raise sites.training_sample(len(cohort), way_out)
    inputs = subjects.inputs.screened(suspects, participants.outliers)
    is_kept = np.isin(cohort.subjects, inputs.cohort.subjects)
    warnings = (
        *inputs.cohort.warnings,
        *([sites.is_training_sample(len(cohort))] if has_trained else []),
        *placement.warnings,
        *_other_unseen_levels(subjects, confounds),
        *_unlike_the_local_subjects(model, placement.places[is_kept], positions[is_kept]),
    )
    noted = replace(inputs.cohort, warnings=warnings, notes=inputs.cohort.notes + placement.notes)
    return pd.concat(parts).sort_index()[is_kept].reset_index(drop=True), replace(inputs, cohort=noted)


def is_training_sample(model: Model, means: Array, n_subjects: int) -> bool:
    """Tell whether subjects are exactly those that a model was trained on, from what it must store anyway.

    Parameters
    ----------
    model : Model
        The saved model.
    means : ndarray of shape (n_features,)
        The subjects' mean of each feature, after `Model.standardised`. In training it was 0.
    n_subjects : int
        Their number.

    Returns
    -------
    bool
        True if they have the training sample's size and means. False does not show that none of them
        trained the model.
    """
    feature_map = model.feature_map
    if feature_map is None or n_subjects != model.statistics.get("n_train"):
        return False
    # Any two cohorts that were each put in z scores or ranks have the same means.
    is_telling = np.ptp(feature_map.mean) * feature_map.inverse_sd.max() > _SAME_MEAN
    return bool(is_telling and (np.abs(means) * np.sqrt(n_subjects) < _SAME_MEAN).all())


def _other_unseen_levels(subjects: NewSubjects, recoded: list[Variable]) -> Iterator[str]:
    for given in subjects.inputs.cohort.confounds:
        own = next(confound for confound in recoded if same_name(confound.name, given.name))
        if given.is_categorical and not same_name(given.name, subjects.site_column) and (own.codes < 0).any():
            levels = [given.levels[code] for code in np.unique(given.codes[own.codes < 0])]
            yield sites.taken_as_average(given.name, levels, subjects.model.target.is_categorical)


def _unlike_the_local_subjects(model: Model, places: Array, positions: Array) -> Iterator[str]:
    for place, local in enumerate(() if model.target.is_categorical else model.local_sites):
        if local.calibration and are_unlike(local, own := positions[places == place]):
            yield sites.unlike_the_local_subjects(local.level, own.mean(), local.calibration.centre)
