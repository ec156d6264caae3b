"""The figures show their tables' numbers in the right places. The data are simulated."""

from itertools import pairwise

import numpy as np
import pytest
from matplotlib.colors import to_hex
from matplotlib.figure import Figure
from scipy.stats import binomtest, ttest_1samp
from sklearn.calibration import calibration_curve
from sklearn.metrics import confusion_matrix
from support.report_cohorts import SCRIPT, SITE, with_map

from nipype_confound import InputError, plotting
from nipype_confound.data.layouts import Mesh
from nipype_confound.data.spaces import SurfaceSpace, TableSpace
from nipype_confound.models.strategies import STRATEGIES
from nipype_confound.plotting import scores, style
from nipype_confound.plotting.predictions import calibration_bins


def drawn(plot, *arguments, **options):
    ax = Figure().subplots()
    assert plot(*arguments, ax=ax, **options) is ax
    return ax


def row_names(ax):
    return [label.get_text() for label in ax.get_yticklabels()]


def intervals(ax, series=0):
    """Each row's value, low and high."""
    lines, points = ax.collections[2 * series : 2 * series + 2]
    return np.c_[points.get_offsets()[:, 0], [segment[:, 0] for segment in lines.get_segments()]]


def test_every_strategy_has_its_own_colour():
    assert set(plotting.COLOURS) == set(STRATEGIES)
    assert len(set(plotting.COLOURS.values())) == len(STRATEGIES)


def test_scores(validated, experiment):
    ax = drawn(plotting.plot_scores, validated)
    for series, metric in enumerate(("population_mse", "mse")):
        rows = validated.metrics[validated.metrics["metric"] == metric]
        np.testing.assert_allclose(intervals(ax, series), rows[["value", "low", "high"]])
        assert row_names(ax) == list(rows["strategy"])
    colours = [to_hex(colour).upper() for colour in ax.collections[1].get_facecolors()]
    assert colours == [plotting.COLOURS[name] for name in row_names(ax)]

    rows = experiment.metrics.query("metric == 'population_auc' and condition == 'unbiased'")
    ax = drawn(plotting.plot_confounding_penalty, experiment)
    np.testing.assert_allclose(intervals(ax, 1), rows[["value", "low", "high"]])


def test_differences(validated):
    points = drawn(plotting.plot_differences, validated, "mae").collections[1].get_offsets()[:, 0]
    values = validated.metrics.query("metric == 'mae'")["value"]
    np.testing.assert_allclose(points, values - values.iloc[0])


def test_signed_differences(validated):
    ax = drawn(plotting.plot_signed_differences, validated, SITE, level=SCRIPT)
    rows = validated.strata.query("metric == 'signed_difference_mse' and level == @SCRIPT")
    np.testing.assert_allclose(intervals(ax, 1)[:, 0], rows.query("target_range == 'high'")["value"])


def test_scores_by_level_are_sorted_with_their_size_interval_and_chance(validated):
    ax = drawn(plotting.plot_scores_by_level, validated, SITE, strategies=["adjusted"])
    rows, site = validated.predictions.query("strategy == 'adjusted'"), validated.cohort.site
    levels = rows["participant_id"].map(dict(zip(validated.cohort.subjects, site.codes, strict=True)))
    errors = ((rows["predicted"] - rows["observed"]) ** 2).groupby(levels).mean().sort_values()
    guesses = ((rows["observed"].mean() - rows["observed"]) ** 2).groupby(levels).mean()
    np.testing.assert_allclose(ax.lines[0].get_xdata(), errors)
    np.testing.assert_allclose(ax.lines[1].get_xdata(), guesses[errors.index])
    np.testing.assert_allclose([float(text.get_text()) for text in ax.texts], errors, rtol=0.05)
    for name, code, line in zip(row_names(ax), errors.index, ax.collections[0].get_segments(), strict=True):
        assert name.endswith(f"{site.levels[code][-5:]} (n = {(site.codes == code).sum()})")
        ends = validated.strata.query("strategy == 'adjusted' and metric == 'mse' and target_range.isna()")
        np.testing.assert_allclose(
            line[:, 0], ends.set_index("level").loc[site.levels[code], ["low", "high"]].astype(float)
        )


def test_the_area_under_each_roc_curve_is_its_auc(experiment):
    ax = drawn(plotting.plot_roc, experiment, condition="unbiased")
    areas = [np.trapezoid(line.get_ydata(), line.get_xdata()) for line in ax.lines[:-1]]
    aucs = experiment.metrics.query("metric == 'auc' and condition == 'unbiased'")["value"]
    np.testing.assert_allclose(areas, aucs, atol=0.003)


def test_only_the_biased_samples_differ_by_site(experiment):
    def gap(condition):
        ax = drawn(plotting.plot_target_by_confound, experiment, "site", condition=condition)
        return np.ptp([segment[1, 0] for segment in ax.collections[0].get_segments()])

    assert gap("biased") > gap("unbiased") + 0.15


def test_balance_and_weights(validated):
    ax = drawn(plotting.plot_balance, validated)
    expected = validated.balance.query("confound == 'age'")["after"].abs().mean()
    assert ax.lines[3].get_xdata()[row_names(ax).index("age (r)")] == pytest.approx(expected)

    shown = np.concatenate([line.get_ydata() for line in drawn(plotting.plot_weights, validated).lines[:-1]])
    np.testing.assert_allclose(np.sort(shown), np.sort(validated.weights.query("split == 0")["weight"]))


def test_predictions_keep_each_subject_whole(validated):
    ax = drawn(plotting.plot_predictions, validated, "adjusted")
    rows = validated.predictions.query("strategy == 'adjusted'")
    shown = {tuple(point) for line in ax.lines[:-1] for point in line.get_xydata()}
    assert shown == set(zip(rows["observed"], rows["predicted"], strict=True))


def test_a_biobank_is_thinned_but_keeps_its_extremes():
    values = np.random.default_rng(0).normal(size=50_000)
    shown = style.scatter_subjects(Figure().subplots(), values, values).get_ydata()
    assert len(shown) <= style.MOST_POINTS
    assert (shown.min(), shown.max()) == (values.min(), values.max())


def test_regions_are_ranked_by_their_pattern(validated):
    space = TableSpace(np.array(["a", "b", "c"], dtype=object))
    ax = drawn(plotting.plot_regions, with_map(validated, space, [0.1, -0.5, 0.2]), "weight")
    assert row_names(ax) == ["b", "c", "a"]
    np.testing.assert_allclose(ax.lines[-1].get_xdata(), [-1, 0.4, 0.2])


def test_one_vertex_among_thousands_stays_visible_in_its_hemisphere(validated):
    labels = np.arange(1000, 5000)
    space = SurfaceSpace(labels, Mesh(("L", "R"), (2500, 2500), ".mgh").geometry())
    ax = drawn(plotting.plot_vertices, with_map(validated, space, -0.5 * (labels == 2600)))
    (outline,) = ax.collections[0].get_paths()
    vertex, depth = outline.vertices[outline.vertices[:, 1].argmax()]
    assert ax.yaxis_inverted() and depth == 0.45  # the foot of its row
    assert vertex == pytest.approx(2600, abs=25)


@pytest.mark.parametrize(
    ("plot", "options", "message"),
    [
        (plotting.plot_predictions, {"strategy": "combat"}, "no strategy 'combat'.*images-only"),
        (plotting.plot_scores, {"condition": "biased"}, "no condition 'biased'.*observed"),
        (plotting.plot_weights, {"confound": "sex"}, "no confound 'sex'.*age"),
        (plotting.plot_nulls, {"metric": "auc"}, "no metric 'auc'.*mse"),
        (plotting.plot_regions, {"strategies": ["confounds-only"]}, "no map for 'confounds-only'"),
        (plotting.plot_confounding_power, {}, "no table 'confounding_power'"),
        (plotting.plot_roc, {}, "two classes"),
        (plotting.plot_slices, {}, "did not come from volumes"),
    ],
)
def test_asking_for_what_is_not_there_says_what_is(validated, plot, options, message):
    with pytest.raises(InputError, match=message):
        drawn(plot, validated, **options)


def test_the_confusion_matrix_has_the_observed_classes_in_its_rows(experiment):
    ax = drawn(plotting.plot_confusion, experiment, "weighted", condition="unbiased")
    rows = experiment.predictions.query("strategy == 'weighted' and condition == 'unbiased'")
    priors = experiment.fits.query("strategy == 'weighted' and condition == 'unbiased'").set_index("split")
    expected = confusion_matrix(rows["observed"], rows["predicted"] >= rows["split"].map(priors["prior_yes"]))
    shown = {text.get_position()[::-1]: int(text.get_text()) for text in ax.texts}
    assert shown == dict(np.ndenumerate(expected))
    assert row_names(ax) == ["no", "yes"]


def test_a_far_strategy_is_an_arrow_and_does_not_squash_the_rest(validated, altered):
    where = "strategy == 'confounds-only' and metric == 'population_mse'"
    ax = drawn(plotting.plot_scores, altered(validated, "metrics", where, value=5e3, low=4e3, high=6e3))
    near = validated.metrics.query("metric == 'population_mse' and strategy != 'confounds-only'")
    low, high = ax.get_xlim()
    assert low < near["low"].min() < near["high"].max() < high < 20 * near["high"].max()
    assert (ax.texts[0].get_text(), round(ax.texts[0].get_position()[1])) == ("5000", 3)


def test_panels_that_share_an_axis_keep_each_others_range():
    first, second = Figure().subplots(1, 2, sharex=True)
    scores.fit_axis(first, (100, 110))
    scores.fit_axis(second, (120, 130))
    assert first.get_xlim() == pytest.approx((99.4, 130.6))


def test_calibration_agrees_with_scikit_learn_and_scipy():
    rng = np.random.default_rng(0)
    predicted, units = rng.uniform(size=400), np.arange(400)
    observed = 1.0 * (rng.uniform(size=400) < predicted**2)
    bins = calibration_bins(predicted, observed, units, True)
    expected = calibration_curve(observed, predicted, n_bins=5, strategy="quantile")
    np.testing.assert_allclose(bins[["observed", "predicted"]].T, expected)
    wilson = binomtest(round(80 * expected[0][2]), 80).proportion_ci(method="wilson")
    np.testing.assert_allclose(bins.loc[2, ["low", "high"]], wilson)
    twice = calibration_bins(*(np.tile(each, 2) for each in (predicted, observed, units)), True)
    np.testing.assert_allclose(twice, bins)

    values = rng.normal(size=400)
    student = ttest_1samp(values[np.argsort(predicted)[:80]], 0).confidence_interval()
    np.testing.assert_allclose(
        calibration_bins(predicted, values, units, False).loc[0, ["low", "high"]], student
    )


def test_the_calibration_plot_has_predictions_across_and_outcomes_up(validated):
    line = drawn(plotting.plot_calibration, validated, strategies=["adjusted"]).lines[0]
    rows = validated.predictions.query("strategy == 'adjusted'").sort_values("predicted")
    np.testing.assert_allclose(line.get_xydata()[0], rows[["predicted", "observed"]][:40].mean())


@pytest.mark.parametrize("ends", [(0, 1), (1.50e6, 1.51e6), (-3e-7, 2e-7), (4e9, 9e10)])
@pytest.mark.parametrize("inches", [1.2, 4], ids=["narrow", "one column"])
def test_tick_labels_are_whole_numbers_and_never_touch(ends, inches):
    ax = style.prepare_axes(Figure((inches, 2)).subplots())
    ax.set_xlim(ends)
    labels = ax.get_xticklabels()
    values = [float(label.get_text().replace("\N{MINUS SIGN}", "-")) for label in labels]
    np.testing.assert_allclose(values, ax.get_xticks(), atol=1e-12)
    assert len({label.get_text() for label in labels}) == len(labels) > 0
    assert all(a.x1 < b.x0 for a, b in pairwise(label.get_window_extent() for label in labels))
