"""Local subjects, read and checked, and the model that is adapted to them."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from nipype_confound.data.cohort import Array, Cohort, Variable
from nipype_confound.data.spaces import FeatureSpace
from nipype_confound.io.inputs import Inputs
from nipype_confound.io.prediction import is_training_sample
from nipype_confound.io.screening import in_new_subjects
from nipype_confound.io.suspects import Gravity, Suspect, in_variable, spelled
from nipype_confound.io.tables.cells import fold
from nipype_confound.io.trained import NewSubjects, site_column
from nipype_confound.messages import sites
from nipype_confound.models.adaptation import FEWEST_PEOPLE, Adapter, LocalSubjects, NewSite
from nipype_confound.models.model import Model, same_name
from nipype_confound.models.site_effects import LocalSite
from nipype_confound.options.table import AdaptOptions, FeatureOptions, ParticipantOptions

_NO_SCANNER_EXPLAINS = 10
"""An error of this many standard deviations, those within and between sites together."""


@dataclass(frozen=True, eq=False)
class Adapted:
    model: Model
    """The new one, whose last local site is this."""
    adapter: Adapter
    inputs: Inputs

    @property
    def local(self) -> LocalSite:
        return self.model.local_sites[-1]


def adapt_model(
    model: Model,
    space: FeatureSpace,
    participants: ParticipantOptions,
    features: FeatureOptions,
    options: AdaptOptions,
    threads: int = 1,
) -> Adapted:
    known, given = site_column(model), participants.site_column
    if known and given and not same_name(known, given):
        raise sites.other_site_column(given, known)
    site = NewSite(model, known or given or "")
    _refuse_unsuited(site, participants, options)
    subjects = NewSubjects.read(
        model,
        space,
        participants,
        features,
        site_column=site.column,
        needs_site=False,
        target=participants.target,
    )
    cohort, level = subjects.inputs.cohort, _one_site(subjects, is_named=given is not None)
    _refuse_too_few(cohort)
    confounds = subjects.confounds(np.ones(len(cohort), bool), average=False)
    targets = _coded(cohort.confounds[-1], model) if participants.target else None
    rows, values = (np.concatenate(part) for part in zip(*subjects.batches(threads), strict=True))
    values = values[np.argsort(rows)]
    if is_training_sample(model, model.standardised(values, confounds).mean(axis=0), len(values)):
        raise sites.training_sample(len(values), "Adapt it to subjects that it has not seen.")

    suspects = list(in_new_subjects(model, space, values, confounds, cohort.subjects))
    if targets is not None and not model.target.is_categorical:
        suspects += _in_targets(site, cohort, site.positions(values, confounds)[0][:, 0], suspects)
        in_target = in_variable(participants.target or "", targets, cohort.subjects)
        suspects += [suspect for suspect in in_target if suspect.code is not None]
    inputs = subjects.inputs.screened(suspects, participants.outliers)
    _refuse_too_few(left := inputs.cohort)
    kept = np.flatnonzero(np.isin(cohort.subjects, left.subjects))
    local_subjects = LocalSubjects(
        values[kept],
        [confound.take(kept) for confound in confounds],
        None if targets is None else targets[kept],
        left.units,
        np.ones(len(left), bool) if left.controls is None else left.controls,
    )
    adapter = Adapter(site, local_subjects, level)
    local = adapter.learn(adapter.everyone)
    if _is_training_site(site, level):
        local = _no_surer_than(model, local)
    others = [
        other for other in model.local_sites if level and other.level and not same_name(other.level, level)
    ]
    noted = replace(
        left,
        target=left.confounds[-1] if participants.target else left.target,  # type: ignore[arg-type]
        confounds=left.confounds[:-1] if participants.target else left.confounds,
        warnings=(*left.warnings, *_warnings(site, local, participants)),
        notes=(*left.notes, *_notes(site, local, participants)),
    )
    return Adapted(replace(model, local_sites=(*others, local)), adapter, replace(inputs, cohort=noted))


def _refuse_unsuited(site: NewSite, participants: ParticipantOptions, options: AdaptOptions) -> None:
    model = site.model
    if participants.target and not site.can_be_calibrated:
        raise sites.no_record_of_classes(model.strategy, site.takes_terms)
    if not participants.target and not site.takes_terms:
        raise sites.needs_a_target(model.strategy, model.target.name)
    if not participants.target and not options.assume_alike:
        raise sites.not_known_to_be_alike(model.target.name)
    if participants.target and options.assume_alike:
        raise sites.alike_with_a_target()
    if any(same_name(participants.target or "", confound.name) for confound in model.confounds):
        raise sites.confound_for_a_target(participants.target or "", model.target.name)
    if participants.adjust_on and not (site.takes_terms or model.predictor.gap_line):
        raise sites.idle_controls(model.strategy)


def _one_site(subjects: NewSubjects, is_named: bool) -> str:
    column, labels, adapted = subjects.site_column, subjects.sites, subjects.model.local_sites
    if labels is None:
        if is_named or any(local.level for local in adapted):
            raise sites.no_site_column(column)
        return ""
    if (labels == "").any():
        raise sites.no_site_for(column, subjects.inputs.cohort.subjects[labels == ""])
    if len(levels := sorted(set(labels))) > 1:
        raise sites.several_sites(column, levels)
    return levels[0]


def _is_training_site(site: NewSite, level: str) -> bool:
    return any(same_name(level, known) for known in site.model.trained_levels(site.column))


def _no_surer_than(model: Model, local: LocalSite) -> LocalSite:
    """Subjects who trained a model have errors that are too small, and would give too narrow an interval."""
    if local.calibration is None or model.predictor.margin is None:
        return local
    margin = float(np.fmax(local.calibration.margin, model.predictor.margin))
    return replace(local, calibration=replace(local.calibration, margin=margin))


def _refuse_too_few(cohort: Cohort) -> None:
    if (n_people := len(np.unique(cohort.units))) < FEWEST_PEOPLE:
        raise sites.too_few_local(n_people, FEWEST_PEOPLE)
    if (
        cohort.controls is not None
        and (n_people := len(np.unique(cohort.units[cohort.controls]))) < FEWEST_PEOPLE
    ):
        raise sites.too_few_local(n_people, FEWEST_PEOPLE, "--adjust-on")


def _coded(target: Variable, model: Model) -> Array:
    if not model.target.is_categorical:
        return target.values
    codes = {fold(level): code for code, level in enumerate(model.target.levels)}
    if others := [level for level in target.levels if fold(level) not in codes]:
        raise sites.other_classes(target.name, others, model.target.levels)
    return np.array([codes[fold(level)] for level in target.levels], float)[target.codes]


def _in_targets(site: NewSite, cohort: Cohort, predicted: Array, earlier: list[Suspect]) -> list[Suspect]:
    """Among so few, one mistyped target would shift every later prediction."""
    target, prior = cohort.confounds[-1], site.prior(None)
    named = [who for suspect in earlier if suspect.gravity is Gravity.DECISIVE for who in suspect.subjects]
    is_sound = ~np.isin(cohort.subjects, named)  # wrong features make the target look wrong too
    if not is_sound.any():
        return []
    errors, reach = (
        target.values - predicted,
        _NO_SCANNER_EXPLAINS * np.sqrt(prior.noise + prior.shift_variance),
    )
    if abs(np.median(errors[is_sound])) > reach:
        raise sites.another_target(
            target.name, site.model.target.name, np.median(target.values), np.median(predicted)
        )
    return [
        Suspect(
            (cohort.subjects[row],),
            f"'{target.name}' is {spelled(target.values[row])}",
            f"the model predicts {spelled(predicted[row])}",
            Gravity.DECISIVE,
        )
        for row in np.flatnonzero(is_sound & (np.abs(errors) > reach))
    ]


def _warnings(site: NewSite, local: LocalSite, participants: ParticipantOptions) -> Iterator[str]:
    model, reach = site.model, site.prior(local.terms).reach
    if local.terms and model.regressors and model.regressors.on_controls and not participants.adjust_on:
        yield sites.trained_on_controls(model.strategy)
    if local.calibration and _is_training_site(site, local.level):
        yield sites.at_a_training_site(site.column, local.level)
    if local.calibration and site.scale.has_slope and abs(local.calibration.seen_shift[0]) > 1.5 * reach:
        yield sites.far_shift(local.calibration.seen_shift[0], reach)


def _notes(site: NewSite, local: LocalSite, participants: ParticipantOptions) -> Iterator[str]:
    model = site.model
    if participants.target and not same_name(participants.target, model.target.name):
        yield sites.other_name(participants.target, model.target.name)
    known = [*model.trained_levels(site.column), *(other.level for other in model.local_sites)]
    if local.level and any(same_name(level, local.level) for level in known):
        yield sites.replaces_site(site.column, local.level)
    elif any(not other.level for other in model.local_sites):
        yield sites.REPLACES_UNNAMED
    if not (model.sites and len(model.sites.counts)):
        yield sites.NO_RECORD
