import numpy as np
import pandas as pd
import pytest
from support.files import load, people, regions, volumes

from nipype_confound import InputError
from nipype_confound.data.cohort import Cause


def visits(column, names=("baseline", "year_2")):
    """Two visits, at the second of which everyone is 50 years older and every feature is 1 larger."""
    participants = [
        people().assign(**{column: name}, age=people()["age"] + 50 * i) for i, name in enumerate(names)
    ]
    features = [(regions() + i).assign(**{column: name}).reset_index() for i, name in enumerate(names)]
    return pd.concat(participants, ignore_index=True), pd.concat(features[::-1], ignore_index=True)


@pytest.mark.parametrize(
    "column", ["eventname", "VISCODE", "redcap_event_name", "Visit", "ses", "MR_visit", "stage"]
)
def test_each_visit_meets_its_own_scan(column):
    participants, features = visits(column)
    options = {"participants": participants, "target": "age"}
    inputs = load(features=features, repeated_scans=True, **options)
    later = inputs.cohort.target.values > 60
    np.testing.assert_array_equal(inputs.table[1][later], regions() + 1)
    np.testing.assert_array_equal(inputs.table[1][~later], regions())
    assert f"sessions in '{column}'" in inputs.account[0]
    first = load(features=features, query=f"{column} == 'baseline'", **options)
    np.testing.assert_array_equal(first.table[1], regions())
    assert first.cohort.excluded[0] == ("sub-1_ses-year_2", (Cause.NOT_SELECTED, "not selected by --query"))
    with pytest.raises(InputError, match="only at other sessions"):
        load(features=features[:12], query=f"{column} == 'baseline'", **options)


def test_an_option_names_a_column_that_nothing_marks_as_sessions(tmp_path):
    participants, _ = visits("stage", names=(1, 2))
    first, second = (volumes(tmp_path, 12, f"sub-{{}}_ses-{n}_gm.nii") for n in (1, 2))
    options = {"participants": participants, "images": first + second, "target": "age", "query": "stage == 2"}
    assert load(session_column="stage", **options).images == [[path] for path in second]


def test_scans_of_an_unknown_occasion_are_a_warning():
    participants, features = visits("phase")
    (warning,) = load(participants=participants[:12], features=features[:12], target="age").cohort.warnings
    assert "'phase' is 'baseline' in the participants and 'year_2' in the features" in warning


def test_visits_with_no_scan_of_their_own_are_refused():
    with pytest.raises(InputError, match="24 visits share their scan"):
        load(participants=visits("phase")[0], features=regions(), target="age", repeated_scans=True)


def test_other_sessions_are_joined_only_on_request(tmp_path):
    participants, features = visits("eventname")
    options = {"participants": participants[:12], "features": features[:12], "target": "age"}
    with pytest.raises(InputError, match=r"'baseline', against 'year_2'.*--session-column none"):
        load(**options)
    np.testing.assert_array_equal(load(session_column="none", **options).table[1], regions() + 1)
    images = volumes(tmp_path, 12, "sub-{}_ses-02_gm.nii")
    assert len(load(participants=people().assign(visit=2), images=images, target="age").cohort) == 12
    with pytest.raises(InputError, match="No subject has the same session"):
        load(participants=people().assign(visit=1), images=images, target="age")
    (warning,) = load(participants=people().assign(visit="bl"), images=images, target="age").cohort.warnings
    assert "joined by ID alone" in warning
    with pytest.raises(InputError, match="no column 'evnt'"):
        load(session_column="evnt", **options)


@pytest.mark.parametrize("name", ["SES", "ses", "visit"])
def test_a_column_named_like_a_session_costs_nobody_their_scan(name):
    participants = people().assign(**{name: np.resize([1, 2, 3, None, 5], 12)})
    inputs = load(participants=participants, features=regions(), target="age")
    np.testing.assert_array_equal(inputs.table[1], regions())
    assert ("is not read as a session" in inputs.account[0]) == (name != "visit")


def test_the_column_that_tells_the_rows_apart_is_the_session():
    participants, features = visits("VISCODE")
    participants["ses"] = np.resize([1, 2, 3], 24)
    inputs = load(participants=participants, features=features, target="age", repeated_scans=True)
    assert len(inputs.cohort) == 24 and "sessions in 'VISCODE'" in inputs.account[0]


def test_values_spread_over_events_are_brought_together():
    enrolment = people().drop(columns="age").assign(redcap_event_name="enrol")
    scanning = people()[["participant_id", "age"]].assign(redcap_event_name="mri")
    options = {"features": regions(), "target": "age", "confounds": "sex", "query": "site != 'IOP'"}
    cohort = load(participants=pd.concat([enrolment, scanning]), **options).cohort
    expected = people().query("site != 'IOP'")
    assert list(cohort.target.values) == list(expected["age"])
    assert list(cohort.confounds[0].codes) == list(expected["sex"] == "M")
    with pytest.raises(InputError, match=r"spread over several rows.*more than one value"):
        load(participants=pd.concat([enrolment, enrolment.assign(sex="F"), scanning]), **options)


def test_losing_many_matched_subjects_is_a_warning():
    def warnings(participants, features=None, **options):
        features = regions() if features is None else features
        return load(participants=participants, features=features, target="age", **options).cohort.warnings

    sparse = people().assign(iq=np.resize([100, None, 110.5, 95], 12))
    assert warnings(sparse, confounds="iq") == (
        "Only 9 of the 12 matched subjects are used. Left out: no value for 'iq' (3).",
    )
    assert not warnings(sparse, query="age > 30") + warnings(sparse, regions()[:4])
    respelled = regions().rename(lambda name: name.replace("sub-1", "X1"))
    assert "Only 8 subjects match" in warnings(people(), respelled)[0]
