"""New subjects, matched to their features and coded as a saved model needs them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice

import numpy as np

from nipype_confound.data.cohort import Array, Variable
from nipype_confound.data.spaces import FeatureSpace
from nipype_confound.errors import InputError, listing
from nipype_confound.io.inputs import Inputs, gather
from nipype_confound.io.new_subjects import options_like, rows_like
from nipype_confound.io.participants.cohort import likeliest_site
from nipype_confound.io.tables.cells import spelled_like
from nipype_confound.models.model import Model, same_name
from nipype_confound.options.table import FeatureOptions, MaskOptions, ParticipantOptions

_VALUES_AT_ONCE = 2**23


def site_column(model: Model) -> str:
    """The name of the model's site, or ''. The first release did not save it, so there it is found anew."""
    if model.local_sites:
        return model.local_sites[0].column
    if model.sites:
        return model.sites.site_name
    if model.regressors and model.regressors.site is not None:
        return model.confounds[model.regressors.site].name
    return likeliest_site(model.confounds)


@dataclass(frozen=True, eq=False)
class NewSubjects:
    model: Model
    space: FeatureSpace
    site_column: str
    inputs: Inputs
    """The cohort's confounds are those that the model needs, and then any target."""

    @classmethod
    def read(
        cls,
        model: Model,
        space: FeatureSpace,
        participants: ParticipantOptions,
        features: FeatureOptions,
        *,
        site_column: str,
        needs_site: bool,
        target: str | None = None,
        quantities: Sequence[str] = (),
    ) -> "NewSubjects":
        """Without `needs_site` the table may lack the site, even if the model uses it.

        Everyone needs a `target`. `quantities` are further columns, which may be absent or have gaps.
        """
        needed = [c for c in model.needed_confounds if needs_site or not same_name(c.name, site_column)]
        needed += [replace(model.target, name=target)] if target else []
        names = tuple(variable.name for variable in needed)
        may_be_lent = features.features or features.matrices or features.timeseries
        if names and participants.participants is None and not may_be_lent:
            raise InputError(
                f"{model.strategy} needs each subject's {listing(names)}. Give them with --participants."
            )
        asked = replace(
            participants,
            target=None,
            confounds=names,
            categorical=tuple(variable.name for variable in needed if variable.is_categorical),
            continuous=tuple(variable.name for variable in needed if not variable.is_categorical),
            preserve=(),
        )
        inputs = gather(
            asked,
            options_like(space, features),
            MaskOptions(),
            need_target=False,
            need_features=model.feature_map is not None,
            labels=[site_column] if site_column else [],
            quantities=quantities,
        )
        cohort = inputs.cohort
        confounds = tuple(map(_spelled_like, cohort.confounds, needed))
        coordinates = dict(cohort.coordinates)
        if site_column in coordinates:
            known = [*model.trained_levels(site_column), *(local.level for local in model.local_sites)]
            labels = spelled_like(coordinates[site_column].astype(str), known, site_column)
            coordinates[site_column] = np.array(labels, object)
        cohort = replace(cohort, confounds=confounds, coordinates=coordinates)
        return cls(model, space, site_column, replace(inputs, cohort=cohort))

    @property
    def sites(self) -> Array | None:
        """Each subject's site, with '' for an empty cell; None if there is no such column."""
        labels = self.inputs.cohort.coordinates.get(self.site_column)
        return None if labels is None else labels.astype(str).astype(object)

    def confounds(self, is_at_new_site: Array, average: bool) -> list[Variable]:
        """In the model's codes. With `average`, another confound may have an unseen level too."""
        given = [c for c in self.inputs.cohort.confounds if not same_name(c.name, self.site_column)]
        labels = np.where(is_at_new_site, "", "" if self.sites is None else self.sites)
        levels, codes = np.unique(labels, return_inverse=True)
        given.append(Variable(self.site_column, codes, tuple(map(str, levels))))
        return self.model.recoded(given, [c.name for c in given] if average else [self.site_column])

    def batches(self, threads: int) -> Iterator[tuple[Array, Array]]:
        """A few rows of the cohort at a time, with their features in the model's space."""
        nothing = enumerate(np.empty((len(self.inputs.cohort), 0)))
        stream = nothing if self.model.feature_map is None else rows_like(self.space, self.inputs, threads)
        while batch := list(islice(stream, max(1, _VALUES_AT_ONCE // (1 + len(self.space.labels))))):
            rows, values = zip(*batch, strict=True)
            yield np.array(rows), np.array(values)


def _spelled_like(new: Variable, known: Variable) -> Variable:
    """'male' becomes 'M' for a model that was trained on 'M'."""
    if not (new.is_categorical and known.is_categorical):
        return new
    levels, codes = np.unique(spelled_like(new.levels, known.levels, known.name), return_inverse=True)
    return replace(new, values=codes[new.codes].astype(float), levels=tuple(map(str, levels)))
