"""New subjects for a saved model: read in its terms, placed at its sites, and screened."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice

import numpy as np
import pandas as pd

from nipype_confound.data.cohort import Array, Variable, is_among
from nipype_confound.data.missing import LACKS_MANY, MANY, about_filling, lacks_many
from nipype_confound.errors import InputError, listing
from nipype_confound.io.inputs import Inputs, gather
from nipype_confound.io.new_subjects import options_like, rows_like
from nipype_confound.io.participants.roster import without
from nipype_confound.io.screening import in_new_subjects
from nipype_confound.io.suspects import Suspect
from nipype_confound.io.tables.cells import NAMES_SEX, fold, spelled_like
from nipype_confound.io.tables.table import UnknownColumnError
from nipype_confound.models.model import FittedModel, same_name, unlearnt_levels
from nipype_confound.models.new_sites import TRAINED, UNSEEN, NewSite, are_unlike, is_training_sample
from nipype_confound.options.table import FeatureOptions, MaskOptions, NewSiteOptions, ParticipantOptions

_VALUES_AT_ONCE = 2**23
_REMEDIES = "Calibrate it to that site with `adapt`, or pass --unseen-level average for wider intervals."


def predict_subjects(
    model: FittedModel,
    participants: ParticipantOptions,
    features: FeatureOptions,
    new_site: NewSiteOptions,
    gap: bool = False,
    threads: int = 1,
    is_scored: bool = False,
) -> tuple[pd.DataFrame, Inputs]:
    """Read and screen new subjects, a few at a time, and have a model predict them.

    Parameters
    ----------
    model : FittedModel
    participants, features, new_site
        The options that say where the subjects are, and what to do at an unseen site.
    gap : bool
        Whether the brain-age gap must be given.
    threads : int
        For reading images.
    is_scored : bool
        Whether the predictions will be scored. The model's own training sample is then refused.

    Returns
    -------
    predictions : DataFrame
        With ``n_filled`` if any subject lacks a few features. One who lacks many is left out.
    inputs : Inputs
        With the notes, warnings and exclusions.
    """
    average, site = new_site.unseen_level == "average", NewSite(model, model.site_name)
    if gap and model.gap_line is None:
        raise InputError(
            f"This {model.strategy} model was trained without --gap, so it cannot correct the age bias. "
            "Train it with --gap."
        )
    has_gap = model.gap_line is not None and (gap or participants.target)
    age = participants.target or model.target.name
    subjects = NewSubjects.read(
        model,
        participants,
        features,
        site_column=site.column,
        needs_site=not (average or model.local_sites),
        quantities=[age] if has_gap else [],
    )
    cohort = subjects.inputs.cohort
    ages = cohort.coordinates.get(age) if has_gap else None
    if gap and ages is None:
        raise InputError(
            f"--gap needs each subject's '{age}'. Give it in --participants, or name its column with "
            "--target."
        )
    placement, sites = _placed(subjects, average), subjects.sites
    confounds = subjects.confounds(placement.places != TRAINED, average)
    parts, positions, totals = [], np.zeros(len(cohort)), np.zeros(())
    suspects: list[Suspect] = []
    n_missing, is_scarce = np.zeros(len(cohort), int), np.zeros(len(cohort), bool)
    for batch, batch_values in subjects.batches(threads):
        n_missing[batch], is_scarce[batch] = subjects.gaps_in(batch_values)
        for place in np.unique(placement.places[batch]):
            is_here = placement.places[batch] == place
            rows, values = batch[is_here], batch_values if is_here.all() else batch_values[is_here]
            own, local = [confound.take(rows) for confound in confounds], site.local_site(place)
            harmonised = site.harmonised(values, own, local.terms if local else None)
            suspects += in_new_subjects(model, values, own, cohort.subjects[rows], harmonised)
            if len(cohort) == model.statistics.get("n_train"):
                totals = totals + model.standardised(values, own).sum(axis=0)
            known = (None if each is None else each[rows] for each in (ages, sites))
            columns, positions[rows] = site.predict(values, own, place, *known)
            parts.append(pd.DataFrame({"participant_id": cohort.subjects[rows], **columns}, rows))
    has_trained = is_training_sample(model, totals / len(cohort), len(cohort))
    if has_trained and is_scored:
        raise InputError(
            f"{about_the_training_sample(len(cohort))} Score other subjects, or read these subjects' "
            "held-out scores in the report of their run."
        )
    inputs = subjects.without_scarce(is_scarce)
    usable = set(inputs.cohort.subjects)
    suspects = [
        replace(suspect, subjects=left)
        for suspect in suspects
        if (left := tuple(filter(usable.__contains__, suspect.subjects)))
    ]
    inputs = inputs.screened(suspects, participants.outliers)
    is_kept = is_among(cohort.subjects, inputs.cohort.subjects)
    warnings = (
        *inputs.cohort.warnings,
        *([about_the_training_sample(len(cohort))] if has_trained else []),
        *placement.warnings,
        *(_taken_as_average(model, own.name, levels) for own, levels in subjects.unseen_levels()),
        *_unlike_the_local_subjects(model, placement.places[is_kept], positions[is_kept]),
    )
    on_filling = about_filling(n_missing[is_kept], len(model.space.labels))
    noted = replace(
        inputs.cohort, warnings=warnings, notes=(*inputs.cohort.notes, *placement.notes, *on_filling)
    )
    table = pd.concat(parts).sort_index().assign(**({"n_filled": n_missing} if on_filling else {}))
    return table[is_kept].reset_index(drop=True), replace(inputs, cohort=noted)


@dataclass(frozen=True, eq=False)
class NewSubjects:
    """New subjects, matched to their features and coded as a saved model needs them."""

    model: FittedModel
    site_column: str
    inputs: Inputs
    """The cohort's confounds are those that the model needs, and then any target."""

    @classmethod
    def read(
        cls,
        model: FittedModel,
        participants: ParticipantOptions,
        features: FeatureOptions,
        *,
        site_column: str,
        needs_site: bool,
        target: str | None = None,
        quantities: Sequence[str] = (),
    ) -> "NewSubjects":
        """Read the table of subjects, and find their features.

        Without `needs_site` the table may lack the site, even if the model uses it. Everyone needs a
        `target`. `quantities` are further columns, which may be absent or have gaps.
        """
        needed = [c for c in model.needed_confounds if needs_site or not same_name(c.name, site_column)]
        needed += [replace(model.target, name=target)] if target else []
        names = tuple(variable.name for variable in needed)
        may_be_lent = features.features or features.matrices or features.timeseries

        def refuse_without_participants() -> None:
            if names and not participants.participants:
                raise InputError(
                    f"{model.strategy} needs each subject's {listing(names)}. Give them with --participants."
                ) from None

        if not may_be_lent:
            refuse_without_participants()
        asked = replace(
            participants,
            target=None,
            confounds=names,
            categorical=tuple(variable.name for variable in needed if variable.is_categorical),
            continuous=tuple(variable.name for variable in needed if not variable.is_categorical),
            preserve=(),
        )
        try:
            inputs = gather(
                asked,
                options_like(model.space, features),
                MaskOptions(),
                need_target=False,
                need_features=model.feature_map is not None,
                labels=[site_column] if site_column else [],
                quantities=quantities,
            )
        except UnknownColumnError as error:
            if error.column in names:
                refuse_without_participants()
            raise
        cohort = inputs.cohort
        confounds = tuple(map(_spelled_like, cohort.confounds, needed))
        coordinates = dict(cohort.coordinates)
        if site_column in coordinates:
            known = [*model.trained_levels(site_column), *(local.level for local in model.local_sites)]
            labels = spelled_like(coordinates[site_column].astype(str), known, site_column)
            coordinates[site_column] = np.array(labels, object)
        cohort = replace(cohort, confounds=confounds, coordinates=coordinates)
        taken = "none" if model.feature_map is None else f"the model's {model.space.description()}"
        subjects = cls(model, site_column, replace(inputs, cohort=cohort, model_features=taken))
        for confound, _ in subjects.unseen_levels():
            _refuse_recoded(confound, model.trained_levels(confound.name))
        return subjects

    def unseen_levels(self) -> Iterator[tuple[Variable, list[str]]]:
        """Yield each confound, other than the site, that has levels which training lacked, with those."""
        for confound in self.inputs.cohort.confounds:
            seen = set(map(str.casefold, self.model.trained_levels(confound.name)))
            unseen = [level for level in confound.levels if level.casefold() not in seen]
            if seen and unseen and not same_name(confound.name, self.site_column):
                yield confound, unseen

    @property
    def sites(self) -> Array | None:
        """Each subject's site, with '' for an empty cell; None if there is no such column."""
        labels = self.inputs.cohort.coordinates.get(self.site_column)
        return None if labels is None else labels.astype(str).astype(object)

    def refuse_empty_sites(self) -> None:
        """Refuse subjects whose cell in the site's column is empty."""
        if self.sites is not None and len(nowhere := self.inputs.cohort.subjects[self.sites == ""]):
            raise InputError(
                f"'{self.site_column}' is empty for {listing(nowhere)}. Fill it in, or leave them out with "
                "--query."
            )

    def confounds(self, is_at_new_site: Array, average: bool) -> list[Variable]:
        """Return the confounds in the model's codes. With `average`, any may have an unseen level."""
        given = [c for c in self.inputs.cohort.confounds if not same_name(c.name, self.site_column)]
        labels = np.where(is_at_new_site, "", "" if self.sites is None else self.sites)
        levels, codes = np.unique(labels, return_inverse=True)
        given.append(Variable(self.site_column, codes, tuple(map(str, levels))))
        return self.model.recoded(given, [c.name for c in given] if average else [self.site_column])

    def gaps_in(self, values: Array) -> tuple[Array, Array]:
        """Return how many of the model's features each of a batch lacks, and whether that is too many."""
        missing = np.isnan(values)
        by_block = [missing[:, columns] for _, _, columns in self.model.space.placed_parts()]
        is_scarce = np.any([lacks_many(own.sum(axis=1), own.shape[1]) for own in by_block], axis=0)
        return missing.sum(axis=1), is_scarce

    def without_scarce(self, is_scarce: Array) -> Inputs:
        """Return the inputs less the subjects who lack many features, unless that is everyone."""
        cohort = self.inputs.cohort
        if is_scarce.all():
            raise InputError(
                f"{MANY.capitalize()} of the model's {self.model.space.description()} are missing for "
                f"{listing(cohort.subjects)}, which is too many to fill in. Measure them as in training, or "
                "train a model without them."
            )
        return self.inputs.narrowed(without(cohort, dict.fromkeys(cohort.subjects[is_scarce], LACKS_MANY)))

    def batches(self, threads: int) -> Iterator[tuple[Array, Array]]:
        """Yield a few rows of the cohort at a time, with their features in the model's space."""
        nothing = enumerate(np.empty((len(self.inputs.cohort), 0)))
        stream = (
            nothing if self.model.feature_map is None else rows_like(self.model.space, self.inputs, threads)
        )
        while batch := list(islice(stream, max(1, _VALUES_AT_ONCE // (1 + len(self.model.space.labels))))):
            rows, values = zip(*batch, strict=True)
            yield np.array(rows), np.array(values)


def _refuse_recoded(confound: Variable, trained: Sequence[str]) -> None:
    """Numbers for words, or other codes for the sexes, are no new levels to be taken as average."""
    are_codes = [all(level.lstrip("-").isdecimal() for level in own) for own in (confound.levels, trained)]
    is_other_sex = NAMES_SEX.search(fold(confound.name)) and (
        are_codes[0] or (len(confound.levels) > 1 and not set(confound.levels) & set(trained))
    )
    if are_codes[0] != are_codes[1] or is_other_sex:
        raise InputError(
            f"'{confound.name}' holds {listing(confound.levels)}, and the model was trained on "
            f"{listing(trained)}. Nothing says which is which, so recode the column as it was in training."
        )


def _spelled_like(new: Variable, known: Variable) -> Variable:
    """'male' becomes 'M' for a model that was trained on 'M'."""
    if not (new.is_categorical and known.is_categorical):
        return new
    levels, codes = np.unique(spelled_like(new.levels, known.levels, known.name), return_inverse=True)
    return replace(new, values=codes[new.codes].astype(float), levels=tuple(map(str, levels)))


@dataclass(frozen=True, eq=False)
class _Placement:
    places: Array
    """For each subject: `TRAINED`, `UNSEEN`, or a position among the model's `local_sites`."""
    warnings: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()


def _placed(subjects: NewSubjects, average: bool) -> _Placement:
    """Find each subject's site. Only a model whose score needs none takes a new one as average unasked."""
    model, column, labels = subjects.model, subjects.site_column, subjects.sites
    if labels is None:
        return _placed_without_labels(subjects, average)
    adapted = {local.level.casefold(): place for place, local in enumerate(model.local_sites)}
    if adapted and not average:
        subjects.refuse_empty_sites()
    known = dict.fromkeys(map(str.casefold, model.trained_levels(column)), TRAINED) | adapted
    places = np.array([known.get(label.casefold(), UNSEEN) if label else UNSEEN for label in labels])
    unseen = sorted(set(labels[places == UNSEEN]) - {""})
    if not (places == UNSEEN).any():
        return _Placement(places)
    if "" in adapted and len(unseen) == 1:
        is_local = (places == UNSEEN) & (labels != "")
        return _Placement(
            np.where(is_local, adapted[""], places), notes=(_taken_as_local("", is_local.sum()),)
        )
    if "" in adapted and not average:
        raise InputError(
            f"The model was adapted to one site, which had no name, and these subjects come from "
            f"{len(unseen)} new ones: {column} {listing(unseen)}. Choose that site's subjects with --query, "
            "or adapt the model to each, with the site in the local subjects' table."
        )
    if average:
        return _Placement(places, (_taken_as_average(model, column, unseen),))
    if adapted:
        raise InputError(
            f"The model is adapted to {column} {listing(local.level for local in model.local_sites)}, and "
            f"knows nothing of {listing(unseen)}. If that is the same site, spell it alike. "
            f"Otherwise: {_REMEDIES}"
        )
    if model.needs_known_level(column):
        raise unlearnt_levels(model.strategy, column, unseen, model.trained_levels(column))
    if not unseen:
        return _Placement(np.full(len(places), TRAINED))
    if model.allows_for_new_sites:
        return _Placement(
            np.where(labels == "", TRAINED, places), (_taken_as_average(model, column, unseen),)
        )
    warning = (
        f"The model was not trained on {column} {listing(unseen)}. At a new site all predictions may be off "
        f"alike, which the intervals do not allow for. {_REMEDIES}"
    )
    return _Placement(np.full(len(places), TRAINED), (warning,))


def _placed_without_labels(subjects: NewSubjects, average: bool) -> _Placement:
    model, n_subjects = subjects.model, len(subjects.inputs.cohort)
    adapted = [local.level for local in model.local_sites]
    if len(adapted) > 1:
        raise InputError(
            f"The model is adapted to {listing(adapted)}. Say where each subject was scanned, in a column "
            f"'{subjects.site_column}' of --participants."
        )
    if adapted:
        return _Placement(np.zeros(n_subjects, int), notes=(_taken_as_local(adapted[0], n_subjects),))
    if average:
        return _Placement(np.full(n_subjects, UNSEEN), (_taken_as_average(model, subjects.site_column, []),))
    return _Placement(np.full(n_subjects, TRAINED))


def about_the_training_sample(n_subjects: int) -> str:
    """Say that some subjects are the very ones that trained a model."""
    return (
        f"These {n_subjects:,} subjects are the model's training sample: they have its size, and its mean of "
        "every feature. Their errors and gaps are smaller than a new subject's."
    )


def _taken_as_average(model: FittedModel, column: str, levels: Sequence[str]) -> str:
    whose = f"{column} {listing(levels)}" if column and levels else "these subjects' site"
    are_classes = model.target.is_categorical
    doubt = "The probabilities are drawn towards even odds" if are_classes else "The intervals are widened"
    return (
        f"The model was not trained on {whose}, which is taken as average. Those predictions may all be off "
        f"alike, so do not compare them with others. {doubt} to allow for that."
    )


def _taken_as_local(level: str, n_subjects: int) -> str:
    site = f"'{level}', the site" if level else "the site"
    return f"Subjects taken to be from {site} that the model was adapted to: {n_subjects:,}."


def _unlike_the_local_subjects(model: FittedModel, places: Array, positions: Array) -> Iterator[str]:
    if model.target.is_categorical:
        return
    for place, local in enumerate(model.local_sites):
        if local.calibration and are_unlike(local, own := positions[places == place]):
            yield (
                f"These subjects{f' from {local.level}' if local.level else ''} are unlike those that the "
                f"model was adapted to: before calibration their predictions average {own.mean():.3g}, "
                f"against {local.calibration.centre:.3g}. The calibration and its intervals hold for people "
                "like the local subjects. Adapt to a random sample of these."
            )
