"""Features that are the columns of a table."""

from nipype_confound.spaces.base import FeatureSpace


class TableSpace(FeatureSpace):
    """The labels are the columns' names."""

    kind, noun = "table", "tabulated measures"
