"""ComBat with controls, with preserved covariates, and at a further site."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from neuroCombat import neuroCombat
from support.files import load
from support.toy import first_rows_train, frames, levels, simulate

from nipype_confound import InputError
from nipype_confound.models.combat import terms_of_a_further_site
from nipype_confound.models.transforms import Harmonisation

COHORT, FEATURES = simulate(n=150, p=40, n_sites=3)
SITE, AGE = COHORT.confounds
SEX = levels("sex", np.random.default_rng(0).integers(2, size=150))
FEATURES = (FEATURES + SEX.values[:, None]) * (1 + 0.3 * SITE.values[:, None])
SPLIT = first_rows_train(150, 120)


def harmonised(cohort, features=FEATURES):
    """In the features' own units, with the transform and its map."""
    transform = Harmonisation().prepared(cohort, SPLIT, 1, lambda: np.array_split(features, 3, axis=1))
    rows, learnt = transform.apply(features)
    return rows / learnt.inverse_sd + learnt.adjusted_mean + learnt.mean, transform, learnt


@pytest.mark.parametrize("confounds", [(SITE,), (AGE, SITE)])
@pytest.mark.parametrize("controls", [None, np.arange(150) % 2 == 0])
def test_preserving_equals_neurocombat_of_the_fitted_rows(confounds, controls):
    rows = np.arange(0, 120, 1 if controls is None else 2)
    covariates = pd.DataFrame({"site": SITE.codes, "age": AGE.values, "sex": SEX.codes}).iloc[rows]
    expected = neuroCombat(FEATURES[rows].T, covariates, "site", ["sex"], ["age"])["data"].T
    cohort = replace(COHORT, confounds=confounds).with_roles(preserve=(AGE, SEX), adjust_on=controls)
    found, transform, learnt = harmonised(cohort)
    np.testing.assert_allclose(found[rows], expected, atol=1e-3)
    design, sites = transform.regressors.of((*confounds, AGE, SEX))
    again = learnt.apply(FEATURES, design, sites, transform.regressors.kept_columns)
    np.testing.assert_allclose(again, transform.apply(FEATURES)[0], atol=1e-10)


def test_a_confound_that_is_not_preserved_is_removed():
    found = harmonised(COHORT.with_roles(preserve=(SEX,)))[0][:120]
    design = np.column_stack([np.ones(150), AGE.values / 8, SEX.values])[:120]
    _, by_age, by_sex = np.linalg.lstsq(design, found)[0]
    assert np.abs(by_age).mean() < 0.03 and by_sex.mean() > 1


def test_no_target_and_no_patient_moves_the_terms():
    cohort = COHORT.with_roles(preserve=(AGE,), adjust_on=np.arange(150) < 90)
    others = replace(cohort, target=cohort.target.take(np.arange(150)[::-1]))
    changed = FEATURES + 5.0 * (np.arange(150) >= 90)[:, None]
    np.testing.assert_allclose(harmonised(others, changed)[0][:90], harmonised(cohort)[0][:90])


def test_a_training_site_taken_as_a_further_one_gets_the_terms_that_it_had():
    _, transform, learnt = harmonised(COHORT.with_roles(preserve=(SEX,)))
    rows = np.flatnonzero(SITE.codes[:120] == SITE.codes[0])
    design = transform.regressors.of((SITE.unknown(len(rows)), AGE.take(rows), SEX.take(rows)))[0]
    shift, scale = terms_of_a_further_site(learnt.residuals(FEATURES[rows], design), learnt.pooled_sd)
    np.testing.assert_allclose([shift, scale], [learnt.effects[0], learnt.site_scales[0]], atol=1e-10)


@pytest.mark.parametrize(
    ("target", "preserve", "message"),
    [
        ("y", "Y", "cannot keep 'y', which gives the target"),
        ("y > 21", "y", "which gives the target"),
        ("y", "y > 21", "which gives the target"),
        ("y", "months", "all but gives the target"),
        ("y > 21", "label", "all but gives the target"),
        ("y", "site", "cannot be told from the site's"),
        ("y", "tied", "Add it to --confounds"),
        ("y", "vendor", "cannot be told from the site's"),
    ],
)
def test_the_target_and_the_site_cannot_be_preserved(target, preserve, message):
    people = frames(COHORT, FEATURES)[0]
    people = people.assign(
        months=(12 * people["y"]).round(), label=people["y"] > 21, vendor=people["site"] == "A"
    )
    people["tied"] = people["y"] / people["y"].std() + 2 * people["vendor"]
    with pytest.raises(InputError, match=message):
        load(participants=people, target=target, confounds="site", preserve=preserve)
