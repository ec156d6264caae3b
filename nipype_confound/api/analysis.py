"""The functions that analyse a cohort or its predictions: check the inputs, and choose the route."""

from collections.abc import Sequence
from typing import Any

from nipype_confound.api import in_memory, say
from nipype_confound.api.check import check_before_reading, checked_folder, checked_work
from nipype_confound.execution.resources import (
    estimate_needs,
    is_quick,
    needs_graph,
    sized_budget,
    unsized_budget,
)
from nipype_confound.io.inputs import Inputs, checked_inputs, summary_lines
from nipype_confound.io.outside.reading import read_outside
from nipype_confound.models.checks import needs_met_by
from nipype_confound.options.base import refuse_idle
from nipype_confound.options.settings import Settings, StrPath, keywords, with_options_of
from nipype_confound.options.table import DEFAULT_STRATEGIES
from nipype_confound.results import Results


@with_options_of("run")
def run_analysis(
    *,
    participants: Any = (),
    target: str | None = None,
    confounds: str | Sequence[str] = (),
    features: Any = (),
    images: Any = (),
    design: str | None = None,
    strategies: str | Sequence[str] = DEFAULT_STRATEGIES,
    permutations: int = 500,
    estimator: Any = None,
    seed: int = 0,
    out_dir: StrPath | None = None,
    quiet: bool = False,
    **options: Any,
) -> Results:
    """Compare strategies for predicting a target from confounded features.

    The options are those of ``nipype-confound run``, with underscores. One that would have no effect is
    refused.

    Parameters
    ----------
    participants : path-like, pandas.DataFrame, or a sequence of them
        A row for each subject. Several tables are joined by ID. It may be left out if the first table of
        `features` has these columns.
    target : str
        The column to predict: a score, classes, or a condition such as ``"CDR > 0"``.
    confounds : str or sequence of str
        Columns, such as the site, whose tie to the target a model should get no credit for.
    features : path-like, pandas.DataFrame, xarray object, or a sequence of them
        Tables of region measures, indexed by subject.
    images : path-like or sequence of path-like
        Files or globs of volumes, surface maps or CIFTI maps.
    design : {'cross-validation', 'holdout', 'bias-experiment', 'leave-one-site-out'}, optional
        How subjects are split. The default is cross-validation, or holdout with `split_column`.
    strategies : str or sequence of str
        Those to compare. By default ``prior-corrected``, which is the model to report, ``images-only``,
        ``adjusted-train``, ``weighted`` and ``confounds-only``. ``"paper"`` is Rao's four, as published.
    permutations : int, default: 500
        The size of the permutation test, counting the true targets as one. 0 skips it.
    estimator : scikit-learn estimator or str, optional
        A model to replace the Gaussian process, or its name, such as ``"ridge"``.
    seed : int, default: 0
        The seed of every random draw.
    out_dir : path-like, optional
        The folder for the report, tables and models. By default no file is left.
    quiet : bool, default: False
        Print nothing.

    Returns
    -------
    Results
        The scores, findings, predictions and maps of every strategy.

    References
    ----------
    Rao et al. (2017), NeuroImage 150, 23-49.

    Examples
    --------
    On simulated subjects:

    >>> import numpy as np, pandas as pd
    >>> rng = np.random.default_rng(0)
    >>> people = pd.DataFrame({"score": rng.normal(size=60), "site": ["A", "B"] * 30}).rename("sub-{}".format)
    >>> features = pd.DataFrame({name: people["score"] + rng.normal(size=60) for name in ("left", "right")})
    >>> results = run_analysis(
    ...     participants=people, features=features, target="score", confounds="site",
    ...     strategies="weighted", folds=3, permutations=20, quiet=True,
    ... )
    >>> results.findings.query("question == 'signal'")["verdict"].item()
    'yes'
    """
    return _run(Settings.of("run", keywords(locals(), "out_dir")), out_dir)


@with_options_of("audit")
def run_audit(
    *,
    participants: Any = (),
    target: str | None = None,
    confounds: str | Sequence[str] = (),
    features: Any = (),
    images: Any = (),
    seed: int = 0,
    out_dir: StrPath | None = None,
    quiet: bool = False,
    **options: Any,
) -> Results:
    """Find which variables really are confounds, without fitting a model.

    Parameters
    ----------
    participants, target : as for `run_analysis`
    confounds : str or sequence of str
        The columns to judge.
    features, images : as for `run_analysis`
        Without either, only the associations with the target are tested.
    seed, out_dir, quiet : as for `run_analysis`

    Returns
    -------
    Results
        Its `audit` table has a verdict for each variable.

    Examples
    --------
    On simulated subjects:

    >>> import numpy as np, pandas as pd
    >>> rng = np.random.default_rng(0)
    >>> people = pd.DataFrame({"score": rng.normal(size=60), "site": ["A", "B"] * 30}).rename("sub-{}".format)
    >>> audit = run_audit(participants=people, target="score", confounds="site", nprocs=1, quiet=True).audit
    >>> audit["variable"].tolist()
    ['site']
    """
    return _run(Settings.of("audit", keywords(locals(), "out_dir")), out_dir)


@with_options_of("power")
def run_power(
    *,
    participants: Any = (),
    target: str | None = None,
    confounds: str | Sequence[str] = (),
    features: Any = (),
    images: Any = (),
    seed: int = 0,
    out_dir: StrPath | None = None,
    quiet: bool = False,
    **options: Any,
) -> Results:
    """Rank variables by how far they could mislead a classifier: their confounding power.

    Parameters
    ----------
    participants : as for `run_analysis`
    target : str
        A column of two classes, or a condition.
    confounds : str or sequence of str
        The columns to rank.
    features, images, seed, out_dir, quiet : as for `run_analysis`

    Returns
    -------
    Results
        Its `confounding_power` table has the ranking.

    References
    ----------
    Ferrari, Spera, Palumbo and Retico (2019).

    Examples
    --------
    On simulated subjects:

    >>> import numpy as np, pandas as pd
    >>> rng = np.random.default_rng(0)
    >>> people = pd.DataFrame({"score": rng.normal(size=60), "site": ["A", "B"] * 30}).rename("sub-{}".format)
    >>> features = pd.DataFrame({name: people["score"] + rng.normal(size=60) for name in ("left", "right")})
    >>> results = run_power(
    ...     participants=people, features=features, target="score > 0", confounds="site",
    ...     draws=10, nprocs=1, quiet=True,
    ... )
    >>> results.confounding_power["confound"].tolist()
    ['site']
    """
    return _run(Settings.of("power", keywords(locals(), "out_dir")), out_dir)


def _run(settings: Settings, out_dir: StrPath | None) -> Results:
    out_dir = checked_folder(out_dir, settings.command)
    warnings = check_before_reading(settings)
    # In a list, so that the graph can let go of a large table.
    held = [
        checked_inputs(settings.participants, settings.features, settings.masking, warnings, settings.command)
    ]
    work = checked_work(settings, held[0])
    needs = estimate_needs(work) if work else None
    budget = sized_budget(settings.resources, needs) if needs else unsized_budget(settings.resources)
    opening = summary_lines(held[0], in_full=not out_dir)
    say(opening, settings)
    said = {*held[0].cohort.warnings, *opening}
    if not needs_graph(settings.resources, out_dir) and (is_quick(work) if work else held[0].images is None):
        results = in_memory.analysed(held.pop(), settings, out_dir)
    else:
        from nipype_confound.api import in_graph  # it imports Nipype

        results = in_graph.analysed(held.pop(), settings, out_dir, budget, needs)
    later = [*results.cohort.warnings, *(() if out_dir else results.provenance["notes"])]
    say((line for line in later if line not in said), settings)
    return results


@with_options_of("evaluate")
def run_evaluation(
    *,
    predictions: Any = None,
    participants: Any = (),
    target: str | None = None,
    confounds: str | Sequence[str] = (),
    external: bool = False,
    permutations: int = 500,
    seed: int = 0,
    out_dir: StrPath | None = None,
    quiet: bool = False,
    **options: Any,
) -> Results:
    """Score predictions that any model made, and test whether they rest on the confounds.

    Parameters
    ----------
    predictions : path-like or pandas.DataFrame
        A row for each subject, and a column for each model.
    participants : path-like, pandas.DataFrame, or a sequence of them, optional
        The target and the confounds, if they are not among the `predictions`.
    target, confounds : as for `run_analysis`
    external : bool, default: False
        The models never saw any of these subjects, which allows a sharper test.
    permutations, seed, out_dir, quiet : as for `run_analysis`

    Returns
    -------
    Results
        Each model is a ``strategy`` in its tables.

    Examples
    --------
    On simulated subjects:

    >>> import numpy as np, pandas as pd
    >>> rng = np.random.default_rng(0)
    >>> people = pd.DataFrame({"score": rng.normal(size=60), "site": ["A", "B"] * 30}).rename("sub-{}".format)
    >>> predictions = pd.DataFrame({"network": people["score"] + rng.normal(size=60)})
    >>> results = run_evaluation(
    ...     predictions=predictions, participants=people, target="score", confounds="site",
    ...     external=True, permutations=20, quiet=True,
    ... )
    >>> results.findings.query("question == 'signal'")[["about", "verdict"]].values.tolist()
    [['network', 'yes']]
    """
    settings = Settings.of("evaluate", keywords(locals(), "out_dir"))
    out_dir = checked_folder(out_dir, settings.command)
    outside = read_outside(settings.outside, settings.participants, gap=settings.gap.gap)
    refuse_idle([settings.evaluation], needs_met_by(outside.cohort))
    say(summary_lines(Inputs(outside.cohort, account=outside.account)), settings)
    say(map(str, outside.plan.notes), settings)
    if not needs_graph(settings.resources, out_dir):
        return in_memory.evaluated(outside, settings, out_dir)
    from nipype_confound.api import in_graph

    return in_graph.evaluated(outside, settings, out_dir)
