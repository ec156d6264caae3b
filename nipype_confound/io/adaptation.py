"""New sites' local subjects, read and checked for a model that is to be adapted to them.

In ``predict``, a subject of an adapted site gets that site's calibration, and one of a training site the
original prediction. If the local table had no site column, the adaptation serves every site that was not in
training. A model of the first release, or of ``bias-aware``, has no record of its training sites, so its
classes cannot be calibrated.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from nipype_confound.data.cohort import Array, Cohort, Variable, is_among
from nipype_confound.data.missing import about_filling
from nipype_confound.errors import InputError, listing
from nipype_confound.io.inputs import Inputs
from nipype_confound.io.participants.roster import without
from nipype_confound.io.prediction import NewSubjects, about_the_training_sample
from nipype_confound.io.screening import in_new_subjects, screened
from nipype_confound.io.suspects import Severity, Suspect, in_variable, spelled
from nipype_confound.io.tables.cells import fold
from nipype_confound.io.tables.expressions import as_argument
from nipype_confound.models.adaptation import Adapter, LocalSubjects, adapted_model
from nipype_confound.models.model import FittedModel, same_name
from nipype_confound.models.new_sites import FEWEST_PEOPLE, NewSite, is_training_sample
from nipype_confound.models.site_effects import LocalSite
from nipype_confound.options.table import AdaptOptions, FeatureOptions, ParticipantOptions


@dataclass(frozen=True, eq=False)
class AdaptedSite:
    """One site that a model was adapted to, with its subjects."""

    model: FittedModel
    """Whose last local site is this."""
    adapter: Adapter
    cohort: Cohort
    """With only the notes, warnings and exclusions that arose at this site."""

    @property
    def local(self) -> LocalSite:
        """What was learnt of the site."""
        return self.model.local_sites[-1]


@dataclass(frozen=True, eq=False)
class Adapted:
    """A model that was adapted to one site after another, with all their subjects."""

    sites: tuple[AdaptedSite, ...]
    inputs: Inputs

    @property
    def model(self) -> FittedModel:
        """The new model, which knows them all."""
        return self.sites[-1].model


def adapt_model(
    model: FittedModel,
    participants: ParticipantOptions,
    features: FeatureOptions,
    options: AdaptOptions,
    threads: int = 1,
) -> Adapted:
    """Read and screen local subjects, and have a model adapted to each of their sites in turn.

    Each site is screened and learnt from its own subjects alone, as if it had been given by itself.

    Parameters
    ----------
    model : FittedModel
    participants, features, options
        The options that say where the subjects are, and what may be assumed of them.
    threads : int
        For reading images.

    Returns
    -------
    Adapted
    """
    known, given = model.site_name, participants.site_column
    if known and given and not same_name(known, given):
        raise InputError(f"--site-column is '{given}', and the model's site is '{known}'. Rename the column.")
    site = NewSite(model, known or given or "")
    _refuse_unsuited(site, participants, options)
    subjects = NewSubjects.read(
        model,
        participants,
        features,
        site_column=site.column,
        needs_site=False,
        target=participants.target,
    )
    everyone, labels = subjects.inputs.cohort, _site_labels(subjects, is_named=given is not None)
    levels = sorted(set(labels))
    for level in levels:
        _refuse_too_few(everyone.take(np.flatnonzero(labels == level)), site.column, level, levels)
    for confound, unseen in subjects.unseen_levels():
        raise InputError(
            f"The model has not learnt the effect of {confound.name} {listing(unseen)}. Leave those subjects "
            f"out with --query {as_argument('{} != {}', confound.name, unseen[0])}."
        )
    confounds = subjects.confounds(np.ones(len(everyone), bool), average=False)
    targets = _coded(everyone.confounds[-1], model) if participants.target else None
    rows, values = (np.concatenate(part) for part in zip(*subjects.batches(threads), strict=True))
    values = values[np.argsort(rows)]
    if is_training_sample(model, model.standardised(values, confounds).mean(axis=0), len(values)):
        raise InputError(
            f"{about_the_training_sample(len(values))} Adapt it to subjects that it has not seen."
        )
    n_missing, is_scarce = subjects.gaps_in(values)
    inputs, sites = subjects.without_scarce(is_scarce), list[AdaptedSite]()
    for level in levels:
        rows = np.flatnonzero((labels == level) & ~is_scarce)
        own = replace(everyone.take(rows), notes=(), warnings=(), excluded=(), excluded_levels={})
        _refuse_too_few(own, site.column, level, levels)
        suspects = _suspects(
            site, own, values[rows], [confound.take(rows) for confound in confounds], participants
        )
        left = screened(own, suspects, participants.outliers)
        _refuse_too_few(left, site.column, level, levels)
        rows = rows[is_among(own.subjects, left.subjects)]
        local_subjects = LocalSubjects(
            values[rows],
            [confound.take(rows) for confound in confounds],
            None if targets is None else targets[rows],
            left.units,
            np.ones(len(left), bool) if left.controls is None else left.controls,
        )
        adapter = Adapter(site, local_subjects, level)
        model = adapted_model(adapter)
        warnings = (*left.warnings, *_warnings(adapter, model.local_sites[-1], participants))
        notes = (*left.notes, *_notes(site, level, participants))
        sites.append(AdaptedSite(model, adapter, replace(left, warnings=warnings, notes=notes)))
        site = NewSite(model, site.column)
    is_used = is_among(everyone.subjects, np.concatenate([each.cohort.subjects for each in sites]))
    on_filling = about_filling(n_missing[is_used], len(model.space.labels))
    cohort = _together(inputs.cohort, sites, on_filling, has_target=bool(participants.target))
    return Adapted(tuple(sites), inputs.narrowed(cohort))


def _suspects(
    site: NewSite, cohort: Cohort, values: Array, confounds: list[Variable], participants: ParticipantOptions
) -> list[Suspect]:
    suspects = list(in_new_subjects(site.model, values, confounds, cohort.subjects))
    if participants.target and not site.model.target.is_categorical:
        suspects += _in_targets(site, cohort, site.positions(values, confounds)[0][:, 0], suspects)
        in_target = in_variable(participants.target, cohort.confounds[-1].values, cohort.subjects)
        suspects += [suspect for suspect in in_target if suspect.code is not None]
    return suspects


def _together(cohort: Cohort, sites: Sequence[AdaptedSite], notes: Sequence[str], has_target: bool) -> Cohort:
    """The subjects who were used, with all that was said of their sites."""
    left = without(cohort, dict(pair for site in sites for pair in site.cohort.excluded))
    warned = defaultdict(list)
    for site in sites:
        for warning in site.cohort.warnings:
            warned[warning].append(site.local.level)
    warnings = [
        text if len(levels) == len(sites) else f"At {listing(levels)}: {text}"
        for text, levels in warned.items()
    ]
    return replace(
        left,
        target=left.confounds[-1] if has_target else left.target,  # type: ignore[arg-type]
        confounds=left.confounds[:-1] if has_target else left.confounds,
        warnings=(*cohort.warnings, *warnings),
        notes=(*left.notes, *dict.fromkeys(note for site in sites for note in site.cohort.notes), *notes),
    )


def _refuse_unsuited(site: NewSite, participants: ParticipantOptions, options: AdaptOptions) -> None:
    model, given = site.model, participants.target
    strategy, target = model.strategy, model.target.name
    if given and not site.can_be_calibrated:
        cause = "it has no held-out scores" if strategy == "bias-aware" else "an earlier release saved it"
        remedy = "Adapt another strategy's model" if strategy == "bias-aware" else "Train it again"
        if site.takes_terms:
            remedy += ", or pass --assume-alike in place of --target to learn the site from the features"
        raise InputError(
            f"This {strategy} model does not record where each class scored in training, since {cause}, so "
            f"the local subjects' classes cannot calibrate it. {remedy}."
        )
    if not given and not site.takes_terms:
        raise InputError(
            f"{strategy} takes no site's effect off the features, so it can learn a new site only from its "
            f"errors. Name the local subjects' '{target}' with --target. Without one, adapt a model of "
            "combat, adjusted or adjusted-train with --assume-alike, or use predict --unseen-level average."
        )
    if not given and not options.assume_alike:
        raise InputError(
            f"Without a target, any way in which the local subjects differ from the training's, in "
            f"'{target}' too, is taken for the scanner's and removed from every prediction. Name their "
            f"'{target}' with --target, or use predict --unseen-level average. If you know that they are "
            "like the training sites' subjects, as controls often are in a study of diagnosis, pass "
            "--assume-alike."
        )
    if given and options.assume_alike:
        raise InputError("--assume-alike is for adapting without --target. With a target, leave it out.")
    if any(same_name(given or "", confound.name) for confound in model.confounds):
        raise InputError(f"'{given}' is one of the model's confounds. Its target is '{target}'.")
    if participants.adjust_on and not (site.takes_terms or model.gap_line):
        raise InputError(
            f"--adjust-on chooses who gives the site's effect on the features, which {strategy} does not "
            "remove. To calibrate on some of the subjects, choose them with --query."
        )


def _site_labels(subjects: NewSubjects, is_named: bool) -> Array:
    column, labels, adapted = subjects.site_column, subjects.sites, subjects.model.local_sites
    if labels is None:
        if is_named or any(local.level for local in adapted):
            raise InputError(
                f"The local subjects' table needs a column '{column}', with the name of their site."
            )
        return np.full(len(subjects.inputs.cohort), "", object)
    subjects.refuse_empty_sites()
    return labels


def _refuse_too_few(cohort: Cohort, column: str, level: str, levels: Sequence[str]) -> None:
    units = {"": cohort.units}
    if cohort.controls is not None:
        units[" meet --adjust-on"] = cohort.units[cohort.controls]
    where, advice = "", "With fewer, use"
    if len(levels) > 1:
        where = f" at {column} {level}"
        advice = f"Leave that site out with --query {as_argument('{} != {}', column, level)}, and there use"
    for which, own in units.items():
        if (n_people := len(np.unique(own))) < FEWEST_PEOPLE:
            raise InputError(
                f"Too few local subjects{where}: {n_people}{which}, counting each person or group once. "
                f"adapt needs at least {FEWEST_PEOPLE}, and gains most of what it can with 10 to 20. "
                f"{advice} predict --unseen-level average."
            )


def _coded(target: Variable, model: FittedModel) -> Array:
    if not model.target.is_categorical:
        return target.values
    codes = {fold(level): code for code, level in enumerate(model.target.levels)}
    if others := [level for level in target.levels if fold(level) not in codes]:
        raise InputError(
            f"'{target.name}' holds {listing(others)}, and the model's classes are "
            f"{listing(model.target.levels, 20)}. Spell them alike."
        )
    return np.array([codes[fold(level)] for level in target.levels], float)[target.codes]


def _in_targets(site: NewSite, cohort: Cohort, predicted: Array, earlier: list[Suspect]) -> list[Suspect]:
    """Find mistyped targets. Among so few subjects, one would shift every later prediction."""
    target = cohort.confounds[-1]
    named = [who for suspect in earlier if suspect.severity is Severity.DECISIVE for who in suspect.subjects]
    is_sound = ~is_among(cohort.subjects, named)  # wrong features make the target look wrong too
    if not is_sound.any():
        return []
    errors, reach = target.values - predicted, site.largest_error
    if abs(np.median(errors[is_sound])) > reach:
        raise InputError(
            f"'{target.name}' has a median of {np.median(target.values):.4g}, where the model predicts "
            f"{np.median(predicted):.4g}. No scanner explains that. Check that it is the model's "
            f"'{site.model.target.name}', in the same units, and that the features are made as the training "
            "ones were."
        )
    return [
        Suspect(
            (cohort.subjects[row],),
            f"'{target.name}' is {spelled(target.values[row])}",
            f"the model predicts {spelled(predicted[row])}",
            Severity.DECISIVE,
        )
        for row in np.flatnonzero(is_sound & (np.abs(errors) > reach))
    ]


def _warnings(adapter: Adapter, local: LocalSite, participants: ParticipantOptions) -> Iterator[str]:
    site = adapter.site
    model, reach = site.model, site.prior(local.terms).reach
    if local.terms and model.adjustments[-1].on_controls and not participants.adjust_on:
        yield (
            f"{model.strategy} learnt each training site from the subjects of --adjust-on, and learns this "
            "one from every local subject. If they include patients, name the controls with --adjust-on."
        )
    if local.calibration and adapter.is_at_training_site:
        yield (
            f"The model was trained at {site.column} {local.level}, and cannot tell if these subjects were "
            "among those who trained it. If they were, their scores here are too good. So no interval is "
            "made narrower than the model's own."
        )
    if local.calibration and site.scale.has_slope and abs(local.calibration.seen_shift[0]) > 1.5 * reach:
        yield (
            f"The local subjects' errors average {local.calibration.seen_shift[0]:+.3g}, and 95% of sites "
            f"were expected within {reach:.3g}. A scanner can do that, but check the target's units, and "
            "that the features are made as the training ones were."
        )


def _notes(site: NewSite, level: str, participants: ParticipantOptions) -> Iterator[str]:
    model = site.model
    if participants.target and not same_name(participants.target, model.target.name):
        yield f"The local '{participants.target}' is taken to be the model's '{model.target.name}'."
    known = [*model.trained_levels(site.column), *(other.level for other in model.local_sites)]
    if level and any(same_name(each, level) for each in known):
        yield (
            f"The model already knew {site.column} {level}. The local subjects take the place of what it "
            "knew."
        )
    elif any(not other.level for other in model.local_sites):
        yield "This takes the place of the model's earlier adaptation, whose site had no name."
    if not (model.sites and len(model.sites.counts)):
        yield (
            "The model has no record of two or more training sites, so a new site is expected to differ as "
            "much as scanners commonly do."
        )
