"""Where each new subject stands for a saved model: at a training site, an adapted one, or an unseen one."""

from dataclasses import dataclass

import numpy as np

from nipype_confound.data.cohort import Array
from nipype_confound.io.trained import NewSubjects
from nipype_confound.messages import sites
from nipype_confound.models.model import unlearnt_levels

TRAINED, UNSEEN = -1, -2


@dataclass(frozen=True, eq=False)
class Placement:
    places: Array
    """`TRAINED`, `UNSEEN`, or a position among the model's `local_sites`."""
    warnings: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()


def placed(subjects: NewSubjects, average: bool) -> Placement:
    """A model that needs no site takes an unseen one as average. Any other must be asked to `average`."""
    model, column, labels = subjects.model, subjects.site_column, subjects.sites
    if labels is None:
        return _without_labels(subjects, average)
    adapted = {local.level.casefold(): place for place, local in enumerate(model.local_sites)}
    if adapted and not average and (is_empty := labels == "").any():
        raise sites.no_site_for(column, subjects.inputs.cohort.subjects[is_empty])
    known = dict.fromkeys(map(str.casefold, model.trained_levels(column)), TRAINED) | adapted
    places = np.array([known.get(label.casefold(), UNSEEN) if label else UNSEEN for label in labels])
    unseen = sorted(set(labels[places == UNSEEN]) - {""})
    if not (places == UNSEEN).any():
        return Placement(places)
    if "" in adapted and len(unseen) == 1:
        is_local = (places == UNSEEN) & (labels != "")
        return Placement(
            np.where(is_local, adapted[""], places), (), (sites.taken_as_local("", is_local.sum()),)
        )
    if "" in adapted and not average:
        raise sites.one_calibration_for(column, unseen)
    if average:
        return Placement(places, (sites.taken_as_average(column, unseen, model.target.is_categorical),))
    if adapted:
        raise sites.not_adapted_to(column, unseen, [local.level for local in model.local_sites])
    if len(model.seen_codes(column)):
        raise unlearnt_levels(model.strategy, column, unseen, model.trained_levels(column))
    if unseen and model.allows_for_new_sites:
        warning = sites.taken_as_average(column, unseen, model.target.is_categorical)
        return Placement(np.where(labels == "", TRAINED, places), (warning,))
    return Placement(np.full(len(places), TRAINED), (sites.unadapted_site(column, unseen),) if unseen else ())


def _without_labels(subjects: NewSubjects, average: bool) -> Placement:
    model, n_subjects = subjects.model, len(subjects.inputs.cohort)
    if average and not model.local_sites:
        warning = sites.taken_as_average(subjects.site_column, [], model.target.is_categorical)
        return Placement(np.full(n_subjects, UNSEEN), (warning,))
    if len(model.local_sites) > 1:
        raise sites.which_site(subjects.site_column, [local.level for local in model.local_sites])
    if model.local_sites:
        return Placement(
            np.zeros(n_subjects, int), (), (sites.taken_as_local(model.local_sites[0].level, n_subjects),)
        )
    return Placement(np.full(n_subjects, TRAINED))
