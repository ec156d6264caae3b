"""Which variables are confounds in Rao's sense: they affect the features, and the sample misrepresents
their association with the target."""

from dataclasses import asdict, dataclass

import numpy as np
import pandas as pd

from nipype_confound.errors import listing
from nipype_confound.methods.evidence.association import Association, association, given_the_target
from nipype_confound.methods.numerics.regression import standardised
from nipype_confound.methods.numerics.seeds import stream
from nipype_confound.methods.remedies.balance import effective_sample_size
from nipype_confound.methods.remedies.weighting import density_weights
from nipype_confound.methods.sample.cohort import Array, Cohort, Population, Variable
from nipype_confound.methods.sample.encoding import binned, design_of
from nipype_confound.options.analysis import WeightOptions

MOST_FEATURES, MOST_UNITS = 2000, 3000
"""The effect on the features is measured on a sample of at most this size."""
POOR_OVERLAP = 0.95
_LEVEL = 0.05


@dataclass(frozen=True)
class AuditRow:
    """One row of the audit. NaN stands for what could not be measured without features."""

    variable: str
    target_r: float
    """The multiple correlation with the target, less what chance would give."""
    target_p_value: float
    bias_p_value: float
    """For a difference from the population's association, which without a table is none."""
    features_r2: float
    features_p_value: float
    own_p_value: float
    """For its effect on the features once the other variables are allowed for too."""
    overlap: float
    """The share of the population in combinations of target and variable that the sample has."""
    gaps: str
    effective_sample_size: float
    is_confound: bool
    """Also true where it may be one."""
    verdict: str


def audit(cohort: Cohort, features: Array | None, seed: int) -> pd.DataFrame:
    """One `AuditRow` for each of the cohort's confounds. `features` is (subjects, a sample of features)."""
    units = cohort.units
    rows = np.flatnonzero(np.isin(units, stream(seed, "audit").permutation(units.max() + 1)[:MOST_UNITS]))
    sample = cohort.take(rows)
    findings = []
    for index, variable in enumerate(sample.confounds):
        effect = own = Association(np.nan, np.nan)
        if features is not None:
            others = [other for other in sample.confounds if other is not variable]
            effect = given_the_target(features[rows].astype(float), variable, sample, seed)
            own = (
                given_the_target(features[rows].astype(float), variable, sample, seed, others)
                if others
                else effect
            )
        findings.append(asdict(_finding(cohort.with_confounds([index]), effect, own, seed)))
    return pd.DataFrame(findings)


def overlap(target: Variable, variable: Variable) -> tuple[float, list[str]]:
    """The population's share in occupied cells of target x variable, and the notable empty cells.

    Numbers are cut into thirds. A cell is notable if it would hold three subjects without any bias.
    """
    ranges, levels = binned(target, 3), binned(variable, 3)
    counts = np.zeros((len(levels.levels), len(ranges.levels)))
    np.add.at(counts, (levels.codes, ranges.codes), 1)
    expected = np.outer(counts.sum(axis=1), counts.sum(axis=0)) / counts.sum()
    empty = np.argwhere((counts == 0) & (expected >= 3))
    gaps = [f"{variable.name} {levels.levels[i]} has no {target.name} {ranges.levels[j]}" for i, j in empty]
    return float(expected[counts > 0].sum() / counts.sum()), gaps


def _finding(cohort: Cohort, effect: Association, own: Association, seed: int) -> AuditRow:
    (variable,), target = cohort.confounds, cohort.target.values.astype(float)
    nothing = np.empty((len(cohort), 0))
    related = association(target[:, None], design_of([variable], 2), nothing, cohort.units, seed)
    bias = related if cohort.population is None else _difference_from(cohort.population, cohort, seed)
    share, gaps = overlap(cohort.target, variable)
    weights = density_weights(cohort, target[None], WeightOptions())[0]
    is_biased, may_affect = bias.p_value <= _LEVEL, not effect.p_value > _LEVEL
    return AuditRow(
        variable=variable.name,
        target_r=float(np.sqrt(related.partial_r2)),
        target_p_value=related.p_value,
        bias_p_value=bias.p_value,
        features_r2=effect.partial_r2,
        features_p_value=effect.p_value,
        own_p_value=own.p_value,
        overlap=share,
        gaps=listing(gaps),
        effective_sample_size=effective_sample_size(weights),
        is_confound=is_biased and (may_affect or share < POOR_OVERLAP),
        verdict=_verdict(cohort, is_biased, effect, own, share),
    )


def _difference_from(population: Population, cohort: Cohort, seed: int) -> Association:
    """Whether the variable's slope on the target differs between the sample and the population's table."""
    ours, theirs = cohort.confounds[0], population.confounds[0]
    design = design_of([Variable(ours.name, np.r_[ours.values, theirs.values], ours.levels)])
    target = np.r_[standardised(cohort.target.values), standardised(population.target.values)]
    in_sample = (np.arange(len(target)) < len(cohort))[:, None]
    units = np.r_[cohort.units, cohort.units.max() + 1 + np.arange(len(theirs.values))]
    return association(target[:, None], design * in_sample, np.hstack([design, in_sample]), units, seed)


def _verdict(cohort: Cohort, is_biased: bool, effect: Association, own: Association, share: float) -> str:
    name, target, has_table = cohort.confounds[0].name, cohort.target.name, cohort.population is not None
    tie = (
        f"its association with {target} differs from your population's"
        if has_table
        else f"it is associated with {target}"
    )
    proviso = (
        ""
        if has_table
        else f" If it is just as associated with {target} in your population, it is no confound."
    )
    if not is_biased:
        alike = (
            f"its association with {target} is like your population's"
            if has_table
            else f"no association with {target} was found"
        )
        unless = "" if has_table else " It would be one only if your population had an association."
        few = f" With {len(cohort)} subjects, only a strong bias would show." if len(cohort) < 50 else ""
        return f"{name} shows no sign of being a confound: {alike}.{unless}{few}"
    if np.isnan(effect.p_value):
        return f"{name} is a confound if it affects the features, since {tie}.{proviso}"
    if effect.p_value <= _LEVEL < own.p_value:
        return (
            f"{name} may be a confound: {tie}, but its effect on the features cannot be told apart from "
            f"that of the other variables.{proviso}"
        )
    if effect.p_value <= _LEVEL:
        return f"{name} is a confound: it affects the features, and {tie}.{proviso}"
    if share < POOR_OVERLAP:
        return (
            f"{name} may be a confound: {tie} so closely that their effects on the features cannot be "
            f"told apart.{proviso}"
        )
    return (
        f"{name} shows no sign of being a confound: {tie}, but no effect of its own on the features was "
        "found."
    )
