"""What each file was made from, and the one check that several files belong together.

A lineage maps each aspect, such as ``"target"`` or ``"splits"``, to a mark. A file has the marks of its own
content and those of all its inputs. Files belong together when no aspect has two marks among them.
"""

import json
from collections.abc import Callable, Iterable, Mapping
from itertools import combinations
from typing import Any

import numpy as np

from nipype_confound.data.cohort import Role, Variable
from nipype_confound.errors import InputError, listing
from nipype_confound.models.strategies import Strategy
from nipype_confound.options.table import ParticipantOptions
from nipype_confound.store import netcdf
from nipype_confound.store.cohort import read_cohort, read_plan, read_weights
from nipype_confound.store.features import features_digest
from nipype_confound.store.hdf5 import digest
from nipype_confound.store.integrity import weights_content

Lineage = dict[str, str]
"""A mark is some words for a message, then ``#`` and a digest; either may be absent."""

OF_ONE_STRATEGY = ("strategy", "weights", "model options", "estimator")
"""The aspects in which the fits of a comparison differ by design."""
COHORT_SOURCE = "cohort's features"
"""The features that a cohort was matched to. It takes only their IDs, so it serves other features too."""


def lineage_of(path: netcdf.StrPath, kind: str) -> Lineage:
    """Return a file's lineage. One of format 1, or a user's own, has only its own content's marks."""
    return dict(_lineage_of(path, kind))


@netcdf.until_changed
def _lineage_of(path: netcdf.StrPath, kind: str) -> Lineage:
    inherited: Lineage = {}
    if kind not in ("features", "weights") or netcdf.is_as_written(path):
        with netcdf.opening(path, kind) as file:
            inherited = netcdf.read_lineage(file)
    elif kind == "weights":
        with netcdf.open_with_xarray(path) as dataset:
            inherited = json.loads(dataset.attrs.get("lineage", "{}"))
    return inherited | _OWN_MARKS.get(kind, lambda _: {})(path)


def agreed(lineages: Mapping[str, Lineage]) -> Lineage:
    """Join the marks of several named sources, refusing any two that disagree."""
    quarrels = []
    for (first, ours), (second, theirs) in combinations(lineages.items(), 2):
        if aspects := [aspect for aspect in ours if theirs.get(aspect, ours[aspect]) != ours[aspect]]:
            differences = listing(_difference(aspect, ours[aspect], theirs[aspect]) for aspect in aspects)
            quarrels.append(f"{first} and {second} do not belong together. They differ in {differences}.")
    if quarrels:
        raise InputError(
            "\n".join([*quarrels, "Make them from the same upstream files, with the same options."])
        )
    return {aspect: mark for lineage in lineages.values() for aspect, mark in lineage.items()}


def only(lineage: Lineage, aspects: Iterable[str]) -> Lineage:
    """Return a lineage's marks of some aspects."""
    return {aspect: lineage[aspect] for aspect in aspects if aspect in lineage}


def without(lineage: Lineage, aspects: Iterable[str]) -> Lineage:
    """Return a lineage's marks of all but some aspects."""
    return only(lineage, [aspect for aspect in lineage if aspect not in set(aspects)])


def options_mark(options: Mapping[str, Any]) -> str:
    """
    >>> options_mark({"spline_df": 1, "density": "gaussian"})
    'density=gaussian spline_df=1'
    """
    return " ".join(f"{name}={value}" for name, value in sorted(options.items())) or "none"


def spline_mark(strategies: Iterable[Strategy], spline_df: int) -> Lineage:
    """Mark the one option that kernels depend on, where they are of adjusted features."""
    return {"spline_df": str(spline_df)} if any(each.adjusts_features for each in strategies) else {}


def _difference(aspect: str, first: str, second: str) -> str:
    words = [mark.rpartition("#")[0] if "#" in mark else mark for mark in (first, second)]
    return f"the {aspect}" + (
        f" ({words[0]} against {words[1]})" if all(words) and words[0] != words[1] else ""
    )


def _of_cohort(path: netcdf.StrPath) -> Lineage:
    cohort = read_cohort(path)
    members = (cohort.population.target, *cohort.population.confounds) if cohort.population else ()
    absent: dict[str, Role | None] = {
        option: None if kind.selects else () for option, kind in ParticipantOptions.roles().items()
    }
    return {
        "subjects": f"{len(cohort):,}#{digest(cohort.subjects)}",
        "target": _variables_mark([cohort.target]),
        "confounds": _variables_mark(cohort.confounds),
        "groups": f"#{digest(cohort.groups)}",
        **{option: _role_mark(role) for option, role in (absent | dict(cohort.roles)).items()},
        "site_column": f"{cohort.site.name if cohort.site else 'none'}#",
        "population": f"#{digest(*(member.values for member in members))}",
    }


def _role_mark(role: Role | None) -> str:
    return _variables_mark(role) if isinstance(role, tuple) else f"#{digest(role)}"


def _variables_mark(variables: Iterable[Variable]) -> str:
    variables = list(variables)
    parts = [part for variable in variables for part in (variable.values, variable.levels)]
    return f"{' + '.join(variable.name for variable in variables)}#{digest(*parts)}"


def _of_splits(path: netcdf.StrPath) -> Lineage:
    plan = read_plan(path)
    content = digest(np.array([split.roles for split in plan.splits]), [split.key for split in plan.splits])
    return {"splits": f"{len(plan.splits)} of {plan.design}#{content}"}


def _of_weights(path: netcdf.StrPath) -> Lineage:
    given = read_weights(path)
    if given.is_changed:
        return {"weights": f"your own#{weights_content(given.weights)}"}
    return {"weights": options_mark(given.recipe)} if given.recipe else {}


_OWN_MARKS: dict[str, Callable[[netcdf.StrPath], Lineage]] = {
    "features": lambda path: {"features": f"#{features_digest(path)}"},
    "cohort": _of_cohort,
    "splits": _of_splits,
    "weights": _of_weights,
}
