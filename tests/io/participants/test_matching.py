"""Who is joined to whom. Each subject's features and target tell the subject's number."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.files import load, reasons, save, volumes

from nipype_confound import InputError

N = 24
NUMBERS = np.arange(1, N + 1)
IDS = [f"sub-{number:03}" for number in NUMBERS]
SHUFFLED = np.random.default_rng(0).permutation(N)
NOISE = np.random.default_rng(1).uniform(0.1, 0.9, (2, N))


def scores(**ids):
    return pd.DataFrame({**ids, "score": NUMBERS + NOISE[0]})


def brains(**ids):
    # The multiplier scrambles the order, or the feature would be withheld as a recoding of the target.
    return pd.DataFrame({**ids, "insula": NUMBERS * 7 % 29 + NOISE[1]})


def joined(folder, participants, features, **options):
    paths = save(participants, folder / "p.csv"), save(features, folder / "f.csv")
    return load(participants=paths[0], features=paths[1], target="score", **options)


def assert_own_brains(inputs, n_subjects=N):
    space, values = inputs.table
    numbers = inputs.cohort.target.values.astype(int)
    assert len(numbers) == n_subjects
    assert list(values[:, list(space.labels).index("insula")].astype(int)) == list(numbers * 7 % 29)


@pytest.mark.parametrize("counter", ["X", "index"])
@pytest.mark.parametrize("name", ["study_id", "names"])
def test_a_column_that_spells_the_ids_beats_row_numbers(tmp_path, counter, name):
    inputs = joined(tmp_path, scores(**{counter: SHUFFLED + 1, name: IDS}), brains(participant_id=IDS))
    assert_own_brains(inputs)
    assert f"the IDs are taken from '{name}', not '{counter}'" in inputs.cohort.notes[0]
    inputs = joined(tmp_path, scores(participant_id=IDS), brains(**{counter: range(N), name: IDS}))
    assert_own_brains(inputs)
    assert list(inputs.table[0].labels) == ["insula"]


@pytest.mark.parametrize("own", ["record_id", "No", "ID"])
@pytest.mark.parametrize("other", ["buddy", "related_id"])
def test_bare_numbers_are_not_displaced_by_a_column_of_whole_ids(tmp_path, own, other):
    tables = scores(**{own: NUMBERS, other: np.take(IDS, SHUFFLED)}), brains(participant_id=IDS)
    with pytest.raises(InputError, match=f"(?s)two ways.*'{own}'.*'{other}'"):
        joined(tmp_path, *tables)
    assert_own_brains(joined(tmp_path, *tables, id_column=own))


def test_a_column_that_is_named_for_subjects_beats_a_counter(tmp_path):
    images = volumes(tmp_path, N, "sub-{:03}_gm.nii")
    inputs = load(participants=scores(ID=SHUFFLED + 1, subject=IDS), images=images, target="score")
    assert inputs.images == [[images[int(score) - 1]] for score in inputs.cohort.target.values]


def test_rivals_are_refused_with_both_names_and_an_option_settles_it(tmp_path):
    tables = scores(subject=SHUFFLED + 1, study_id=IDS), brains(participant_id=IDS)
    with pytest.raises(
        InputError, match=r"(?s)two ways.*'subject' of p.csv.*'study_id' of p.csv.*--id-column"
    ):
        joined(tmp_path, *tables)
    assert_own_brains(joined(tmp_path, *tables, id_column="study_id"))
    tables = scores(participant_id=IDS), brains(scan_id=np.take(IDS, SHUFFLED), image_id=IDS)
    with pytest.raises(InputError, match=r"(?s)'scan_id' of f.csv.*'image_id' of f.csv.*--feature-id-column"):
        joined(tmp_path, *tables)
    assert_own_brains(joined(tmp_path, *tables, feature_id_column="image_id"))


@pytest.mark.parametrize("other", ["twin_id", "matched_control", "buddy", "scan_id"])
def test_a_column_of_other_peoples_ids_does_not_displace_the_subjects_own(tmp_path, other):
    participants = scores(**{other: np.take(IDS, SHUFFLED)}, participant_id=IDS)
    assert_own_brains(joined(tmp_path, participants, brains(subject=IDS)))


@pytest.mark.parametrize(
    ("own", "its", "message"),
    [
        ({"No": NUMBERS}, {"subject": IDS}, "may only number the rows.*--id-column 'No'"),
        ({"subject": IDS}, {"index": NUMBERS - 1}, "may only number the rows.*--feature-id-column 'index'"),
        (
            {"record_id": NUMBERS, "study_id": [f"P{n}x" for n in NUMBERS]},
            {"subject": IDS},
            "count the records",
        ),
        ({"subject": IDS}, {"name": [f"LH_Vis_{n}" for n in NUMBERS]}, "only a small number"),
        ({"subject": IDS}, {"name": [f"ROI_{n:03}" for n in NUMBERS]}, "No subject of p.csv"),
    ],
)
def test_a_guess_with_nothing_to_support_it_is_refused(tmp_path, own, its, message):
    with pytest.raises(InputError, match=message):
        joined(tmp_path, scores(**own), brains(**its))


@pytest.mark.parametrize(
    ("own", "its"),
    [
        ({"ID": NUMBERS}, {"subject": IDS}),
        ({"record_id": NUMBERS}, {"record_id": NUMBERS}),
        ({"participant_id": IDS}, {"lh.aparc.thickness": NUMBERS}),
        ({"participant_id": IDS}, {"name": [f"subject_{n}" for n in NUMBERS]}),
        ({"code": NUMBERS / 100 + 1}, {"scan": NUMBERS / 100 + 1, "area": 900 + 7 * SHUFFLED}),
        ({"collection_id": 7, "subjectkey": IDS}, {"study": "A", "src_subject_id": IDS}),
    ],
)
def test_a_reading_without_rivals_stands(tmp_path, own, its):
    assert_own_brains(joined(tmp_path, scores(**own), brains(**its)))


def test_a_phantom_does_not_stand_in_for_a_subject_without_a_scan(tmp_path):
    inputs = joined(tmp_path, scores(subject=IDS), brains(subject=[*IDS[:2], "phantom_3", *IDS[3:]]))
    assert reasons(inputs.cohort) == {"phantom_3": "not in p.csv", "sub-003": "not in f.csv"}


def test_one_id_for_two_people_is_refused_even_if_one_lacks_a_score(tmp_path):
    both = pd.concat([scores(subject=IDS).assign(site="A"), scores(subject=IDS).assign(site="B", score=None)])
    with pytest.raises(InputError, match="more than once, like 23 other IDs: once for each 'site'"):
        joined(tmp_path, both, brains(subject=IDS), confounds="site")


def test_tables_that_disagree_about_sex_are_refused(tmp_path):
    sex = np.resize(["F", "M"], N)
    participants = scores(subject=IDS, sex=sex)
    assert not joined(tmp_path, participants, brains(subject=IDS, sex=(sex == "F") + 1)).cohort.warnings
    with pytest.raises(InputError, match="disagree about 'sex'"):
        joined(tmp_path, participants, brains(subject=IDS, sex=sex[SHUFFLED]))


def test_tables_of_another_shape_are_refused_for_what_they_are(tmp_path):
    regions = [f"LH_Vis_{n}" for n in range(1, 5)]
    options = {"participants": scores(participant_id=IDS), "target": "score"}
    matrix = pd.DataFrame(np.eye(4) + 0.25, pd.Index(regions, name="Node"), regions)
    with pytest.raises(InputError, match=r"one subject's file \('sub-002'\).*--matrices"):
        load(features=save(matrix, tmp_path / "sub-002_relmat.csv"), **options)
    wide = pd.DataFrame(np.ones((4, N)) / 3, pd.Index(regions, name="region"), IDS)
    with pytest.raises(InputError, match="a column for each subject"):
        load(features=save(wide, tmp_path / "wide.csv"), **options)


SPELLINGS = ("sub-{:03}", "sub-{}", "SUB_{:02}", "{:03}", "{}")
DECOYS = {
    "counter": lambda rng: rng.permutation(N) + 1,
    "from zero": lambda rng: rng.permutation(N),
    "accession": lambda rng: 30_000 + 7 * rng.permutation(N),
    "padded": lambda rng: [f"{number:03}" for number in rng.permutation(N) + 1],
    "region": lambda rng: [f"LH_Vis_{number}" for number in rng.permutation(N) + 1],
    "constant": lambda rng: [1] * N,
    "codes": lambda rng: rng.integers(1, 6, N),
}
DECOY_NAMES = ("record_id", "No", "X", "ID", "index", "IMAGEUID", "Node", "SES", "order", "family_id")


def decoyed(names, kinds):
    decoys = st.dictionaries(st.sampled_from(DECOY_NAMES), st.sampled_from(kinds), max_size=3)
    return st.tuples(st.sampled_from(names), st.sampled_from(SPELLINGS), decoys)


def test_each_subject_gets_their_own_features_or_the_input_is_refused(tmp_path):
    outcomes = []

    @settings(max_examples=150)
    @given(
        decoyed(
            ["participant_id", "subject", "study_id", "names"], [kind for kind in DECOYS if kind != "region"]
        ),
        decoyed(["participant_id", "Subject", "scan_id", "names"], list(DECOYS)),
        st.integers(0, 2**32),
    )
    def join(own, its, seed):
        rng, tables = np.random.default_rng(seed), []
        for make, (name, spelling, decoys) in ((scores, own), (brains, its)):
            columns = {name: [spelling.format(number) for number in NUMBERS]}
            columns |= {decoy: DECOYS[kind](rng) for decoy, kind in decoys.items()}
            order = rng.permutation(list(columns))
            tables.append(make(**{str(key): columns[key] for key in order}).sample(frac=1, random_state=rng))
        try:
            inputs = joined(tmp_path, *tables)
        except InputError:
            outcomes.append(False)
        else:
            outcomes.append(True)
            assert_own_brains(inputs)

    join()
    assert np.mean(outcomes) > 0.4
