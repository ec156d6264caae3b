"""What a model has learnt about one site from local subjects."""

from dataclasses import dataclass

from nipype_confound.methods.sample.cohort import Array
from nipype_confound.methods.sites.calibration import Calibration


@dataclass(frozen=True, eq=False)
class FeatureTerms:
    """A site's effect on each feature, beside that of an average site."""

    shift: Array
    scale: Array
    n_people: int
    doubt: float = 0
    """The variance that the shift's own error adds to a prediction."""


@dataclass(frozen=True, eq=False)
class LocalSite:
    column: str
    level: str
    """Empty where the local subjects' table named no site."""
    n_people: int
    terms: FeatureTerms | None
    """For a model that takes the site's effect off the features."""
    calibration: Calibration | None
    """Where the local subjects' targets were known."""
    spread: float
    """The standard deviation of their predictions before the calibration."""
    gap_shift: float = 0
    """What the site adds to a corrected gap, for a model that has one."""
