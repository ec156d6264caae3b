"""The figures show their tables' numbers, and users' text as it was typed. The data are simulated."""

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from matplotlib.text import Text
from support.cells import cohort_of, shifted

from nipype_confound.data.cohort import Variable
from nipype_confound.evaluation.power.measure import confounding_power
from nipype_confound.options.table import PowerOptions
from nipype_confound.plotting import power as figures

NAME = "_income $^$"  # not valid as mathematics, and hidden from a legend by default
PLOTS = [
    (figures.plot_confounding_power, "confounding_power", "cp"),
    (figures.plot_power_by_distance, "power_by_distance", "cp"),
    (figures.plot_auc_by_bias, "auc_by_bias", "auc_reversed_bias"),
]


@pytest.fixture(scope="module")
def tables():
    income, classes = np.linspace(0, 4, 200), np.arange(200) % 2
    cohort, options = cohort_of(classes, Variable(NAME, income)), PowerOptions(draws=10, max_cell_size=10)
    return confounding_power([shifted(classes, income)], 10, cohort, options, seed=0).tables


def drawn(plot, table):
    ax = Figure().subplots()
    assert plot(table, ax) is ax
    ax.figure.draw_without_rendering()
    return ax, [list(values) for line in ax.lines for values in line.get_data()]


@pytest.mark.parametrize(("plot", "name", "column"), PLOTS)
def test_power_figures(tables, plot, name, column):
    ax, series = drawn(plot, tables[name])
    assert tables[name][column].tolist() in series
    assert any(NAME in text.get_text().replace("\\$", "$") for text in ax.findobj(Text))
    drawn(plot, tables[name][:0])


def test_cost_sweep_draws_the_first_condition():
    rows = [("bias-aware", 1, 0.7, 0.9), ("bias-aware", 10, 0.8, 0.6), ("weighted", 1, 0.75, 0.65)]
    biased = pd.DataFrame(rows, columns=["method", "cost_factor", "auc", "error_share"])
    table = pd.concat([biased.assign(condition="biased"), biased.assign(condition="unbiased")])
    _, series = drawn(figures.plot_cost_sweep, table.assign(subject_share=0.5))
    assert all(values in series for values in ([0.9, 0.6], [0.7, 0.8], [0.65, 0.65], [0.5, 0.5]))
