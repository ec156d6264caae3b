"""Results of small simulated cohorts, each computed once."""

from dataclasses import replace

import numpy as np
import pytest
from support.report_cohorts import tables

from nipype_confound import run_analysis

_QUICK = {"nprocs": 1, "quiet": True, "target": "y"}


@pytest.fixture(scope="session")
def validated():
    """Cross-validation of a score, with a site whose name and levels are awkward text."""
    data = tables(awkward=True)
    strategies = ["images-only", "adjusted", "weighted", "confounds-only"]
    title = "Simulated <b>cohort</b>"
    return run_analysis(**data, **_QUICK, strategies=strategies, folds=3, permutations=20, title=title)


@pytest.fixture(scope="session")
def experiment():
    """A bias experiment on two classes."""
    options = {"design": "bias-experiment", "samples": 2, "train_size": 40, "permutations": 0, "draws": 10}
    data = tables(n=240, classes=True)
    return run_analysis(**data, **_QUICK, **options, strategies=["images-only", "weighted"])


@pytest.fixture(scope="session")
def altered():
    """Results with other options, or with some columns of a table set for the rows that a query selects."""

    def alter(results, table=None, where=None, options=None, **values):
        changed = dict(results.tables)
        if table:
            changed[table] = rows = results.table(table)
            selected = rows.eval(where) if where else np.ones(len(rows), bool)
            rows.loc[selected, list(values)] = list(values.values())
        provenance = {**results.provenance, "options": results.provenance["options"] | (options or {})}
        return replace(results, tables=changed, provenance=provenance)

    return alter
