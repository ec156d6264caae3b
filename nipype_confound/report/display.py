"""The results that a user is given, which show themselves in a terminal and in a notebook."""

import os
from pathlib import Path

from nipype_confound.errors import InputError, listing
from nipype_confound.report.text import summary
from nipype_confound.results import ResultData


class Results(ResultData):
    """The tables of an analysis as DataFrames, and `dataset`, their labelled xarray view.

    Get one from `run_analysis` or `load_results`. In a notebook it shows itself as HTML.
    """

    def __repr__(self) -> str:
        return summary(self)

    def _repr_html_(self) -> str:
        from nipype_confound.report.html import notebook_html  # only here, because it imports matplotlib

        return notebook_html(self)


def load_results(path: str | os.PathLike[str]) -> Results:
    """Read the results in an output folder, or a ``results.nc`` itself."""
    path = Path(path).expanduser()
    if path.is_dir():
        if not (path / "group" / "results.nc").exists():
            inner = sorted(found.parents[1].name for found in path.glob("*/group/results.nc"))
            advice = f" Name one of its folders: {listing(inner, 20)}." if inner else ""
            raise InputError(f"{path} holds no results: it has no group/results.nc.{advice}")
        path = path / "group" / "results.nc"
    return Results.read(path)
