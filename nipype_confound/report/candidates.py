"""The audit's findings in words: whether each candidate is a confound."""

import pandas as pd

from nipype_confound.errors import listing
from nipype_confound.methods.evidence.audit import overlap
from nipype_confound.methods.evidence.findings import Finding, about_a_candidate, may_be_confound
from nipype_confound.methods.sample.cohort import Cohort
from nipype_confound.report.wording import p_text


def worded_audit(audit: pd.DataFrame, cohort: Cohort) -> pd.DataFrame:
    """The audit with its ``gaps``, ``is_confound`` and ``verdict``."""
    table, findings = audit.copy(), [about_a_candidate(row) for row in audit.itertuples()]
    gaps = [
        listing(
            f"{c.name} {level} has no {cohort.target.name} {part}"
            for level, part in overlap(cohort.target, c)[1]
        )
        for c in cohort.confounds
    ]
    place = list(table.columns).index("effective_sample_size")
    table.insert(place, "gaps", gaps)
    table.insert(place + 2, "is_confound", [may_be_confound(finding) for finding in findings])
    table.insert(place + 3, "verdict", [sentence(finding, cohort) for finding in findings])
    return table


def sentence(finding: Finding, cohort: Cohort) -> str:
    name, target = finding.about, cohort.target.name
    tie = f"it is associated with {target}"
    proviso = f" The population is taken to be one in which {name} and {target} are unrelated."
    unfound = (
        f"no association with {target} was found, though a correlation of up to {finding.high:.2f} is "
        "compatible with the data."
    )
    if cohort.population is not None:
        tie, proviso = f"its association with {target} differs from your population's", ""
        unfound = (
            f"its association with {target} was not found to differ from your population's, though the "
            f"correlations could differ by up to {finding.high:.2f}."
        )
    if finding.verdict == "yes":
        return (
            f"{name} is a confound: {tie}, and it shows in the features among subjects with the same "
            f"{target}.{proviso}"
        )
    return {
        "no bias": f"{name} shows no sign of being a confound in this sample: {unfound}",
        "no features": f"{name} is a confound if it affects the features, since {tie}.{proviso}",
        "several tested": f"{name} is not shown to be a confound: with this many candidates, chance could "
        f"give evidence as strong (corrected p = {p_text(finding.p_value)}). The bias could be a "
        f"correlation of up to {finding.high:.2f}.",
        "shared": f"{name} may be a confound: {tie}, but its association with the features cannot be told "
        f"apart from that of the other variables.{proviso}",
        "poor overlap": f"{name} may be a confound: {tie} so closely that their associations with the "
        f"features cannot be told apart.{proviso}",
        "not in features": f"{name} shows no sign of being a confound: {tie}, but it was not found in the "
        f"features, given {target}. It could explain up to {finding.high:.1%} of their remaining variance.",
    }[str(finding.reason)]
