"""The covariates whose effects ComBat keeps. None of them may carry the target into the features."""

import numpy as np
from scipy.stats import beta

from nipype_confound.data.cohort import Array, Cohort, Variable
from nipype_confound.data.encoding import design_of
from nipype_confound.errors import InputError, listing
from nipype_confound.io.people import variables
from nipype_confound.io.people.roster import Roster
from nipype_confound.io.tables.cells import fold
from nipype_confound.options.table import ParticipantOptions

_RESTATES = 0.9
"""The share of the target's variance from which covariates count as a copy of it."""
_WHY = (
    "ComBat needs each subject's value of what it keeps, so a test subject's target would enter their own "
    "features. To keep the target's signal, learn the sites from controls with --adjust-on, or use "
    "offset-corrected."
)


def preserved_covariates(
    roster: Roster, options: ParticipantOptions, cohort: Cohort, notes: list[str]
) -> tuple[Variable, ...]:
    """Those of ``--preserve`` that vary, each read as a confound is."""
    behind_target = set(map(fold, roster.columns_behind(options.target or "")))
    confounds, found = {confound.name: confound for confound in cohort.confounds}, {}
    site = cohort.site
    for name in options.preserve:
        column = roster.column(name)
        if behind_target.intersection(map(fold, roster.columns_behind(name))):
            raise InputError(f"--preserve cannot keep '{column.name}', which gives the target. {_WHY}")
        covariate = confounds.get(column.name) or variables.read_confound(column, options, notes)
        if np.ptp(covariate.values) == 0:
            notes.append(f"'{column.name}' is the same for every subject, so there is nothing to preserve.")
        elif site and _explained(covariate, [site]).min() > 1 - 1e-9:
            raise InputError(
                f"--preserve cannot keep '{column.name}': it is the same within each '{site.name}', "
                "so its effect cannot be told from the site's."
            )
        else:
            found[column.name] = covariate
    if found and _explained(cohort.target, list(found.values())).max() > _RESTATES:
        raise InputError(f"--preserve cannot keep {listing(found)}: that all but gives the target. {_WHY}")
    for name, covariate in found.items():
        if (
            name not in confounds
            and site
            and _is_tied(covariate, site)
            and _is_tied(covariate, cohort.target)
        ):
            raise InputError(
                f"'{name}' is tied to both '{cohort.target.name}' and '{site.name}', so by preserving it "
                "combat could beat chance on noise. Add it to --confounds too, so that tests allow for it."
            )
    return tuple(found.values())


def _is_tied(variable: Variable, other: Variable) -> bool:
    """By an F test at the 5% level, which for a variable of levels is shared among them."""
    shares, n_terms = _explained(variable, [other]), design_of([other]).shape[1]
    p_value = beta.sf(shares.max(), n_terms / 2, (len(variable.values) - n_terms - 1) / 2)
    return bool(p_value * max(len(shares) - 1, 1) < 0.05)


def _explained(variable: Variable, others: list[Variable]) -> Array:
    """The share of a variable's variance that others explain; of levels, each one's."""
    is_level = variable.codes == np.unique(variable.codes)[:, None] if variable.is_categorical else None
    rows = variable.values[None] if is_level is None else is_level.astype(float)
    design = np.column_stack([np.ones(rows.shape[1]), design_of(others)])
    residuals = rows.T - design @ np.linalg.lstsq(design, rows.T)[0]
    return 1 - residuals.var(axis=0) / rows.var(axis=1)
