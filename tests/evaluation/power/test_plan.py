"""What is compared and what is refused, on simulated cohorts."""

from dataclasses import replace

import numpy as np
import pytest
from support.cells import cohort_of, four_cells, site

from nipype_confound import InputError
from nipype_confound.data.cohort import Variable
from nipype_confound.data.targets import Score
from nipype_confound.evaluation.power.cells import plan_power
from nipype_confound.options.table import PowerOptions

CLASSES = np.arange(180) % 2
COHORT = cohort_of(
    CLASSES, site(np.arange(180) // 60, ["A", "Leeds, UK", "C"]), Variable("age", np.arange(180.0))
)


def headlines(cohort, **options):
    plans, _ = plan_power(cohort, PowerOptions(**options))
    return [
        (plan.headline.first.label, plan.headline.second.label, plan.headline.cells.size) for plan in plans
    ]


def test_defaults_and_named_comparisons():
    assert headlines(COHORT) == [("A", "Leeds, UK", 30), ("<60", ">=120", 30)]
    named = headlines(COHORT, compare=["site=Leeds, UK,C", "age=100:140,:24"])
    assert named == [("Leeds, UK", "C", 30), ("<24", "100 to <140", 12)]


@pytest.mark.parametrize("n_low", [24, 90, 156])
def test_tied_values_stay_on_one_side(n_low):
    dose = Variable("dose", (np.arange(180) >= n_low).astype(float))
    assert headlines(cohort_of(CLASSES, dose)) == [("<1", ">=1", min(n_low, 180 - n_low) // 2)]


def test_small_cells_are_refused_with_their_counts():
    classes, levels = four_cells(40, 3, 25, 12)
    with pytest.raises(
        InputError, match="control has 40 at A and 3 at B; diagnosis patient has 25 at A and 12"
    ):
        plan_power(cohort_of(classes, site(levels)), PowerOptions())


def test_a_group_counts_once():
    classes, levels = four_cells(18, 18, 18, 18)
    with pytest.raises(InputError, match=r"has 9 at A.*one subject from each group"):
        plan_power(cohort_of(classes, site(levels), groups=np.arange(72) // 2), PowerOptions())


@pytest.mark.parametrize("constant", [Variable("x", np.ones(180)), Variable("x", np.zeros(180), ("only",))])
def test_a_constant_candidate_is_refused(constant):
    with pytest.raises(InputError, match="'x' cannot be measured"):
        plan_power(cohort_of(CLASSES, constant), PowerOptions())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"compare": "sight=A,C"}, "Nearest: site"),
        ({"compare": "site"}, "expected COL=A,B"),
        ({"compare": "site=A,Z"}, "The levels are A, Leeds"),
        ({"compare": "site=A,A"}, "two different levels"),
        ({"compare": ["site=A,C", "site=C,A"]}, "more than once"),
        ({"compare": "age=:50,40:"}, "do not overlap"),
        ({"compare": "age=young,old"}, "LOW:HIGH"),
        ({"compare": "age=500:600,700:"}, "has 0 at 500 to <600"),
        ({"intervals": "age=0,0,5"}, "width above 0"),
        ({"intervals": "age=0,20"}, "START,WIDTH,DISTANCE"),
        ({"intervals": "site=0,1,0"}, "has levels"),
        ({"balance_on": "sex"}, "one of --confounds"),
        ({"balance_on": "site"}, "Balancing on site leaves 0"),
    ],
)
def test_refusals_say_what_is_wrong(options, message):
    with pytest.raises(InputError, match=message):
        plan_power(COHORT, PowerOptions(**options))


def test_it_needs_two_classes_and_a_candidate():
    with pytest.raises(InputError, match="'score' is not a two-class"):
        plan_power(replace(COHORT, target=Score("score", np.arange(180.0))), PowerOptions())
    with pytest.raises(InputError, match="--confounds"):
        plan_power(cohort_of(CLASSES), PowerOptions())
