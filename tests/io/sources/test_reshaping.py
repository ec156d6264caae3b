"""Long tables, and a small file for each subject. The values are simulated."""

import numpy as np
import pandas as pd
import pytest
from support.files import load, people, read_like, regions, save

from nipype_confound import InputError

WIDE = regions().rename_axis(columns="region")
PROFILES = pd.DataFrame(
    np.random.default_rng(0).uniform(0.2, 0.8, (12 * 2 * 3, 2)).round(4),
    pd.MultiIndex.from_product(
        [WIDE.index, ["ARC_L", "CST_R"], range(3)], names=["subjectID", "tractID", "nodeID"]
    ),
    ["dti_fa", "dti_md"],
)


def features(**options):
    inputs = load(**{"participants": people(), "target": "age", **options})
    return pd.DataFrame(inputs.table[1], inputs.cohort.subjects, inputs.table[0].labels)


def assert_profiles(found):
    assert found.shape == (12, 12)
    for (subject, tract, node), row in PROFILES.iterrows():
        assert [found.at[subject, f"{tract}_{node}_{name}"] for name in row.index] == list(row)


def test_pyafqs_table_gives_a_feature_for_each_tract_node_and_measure(tmp_path):
    long = PROFILES.reset_index()[["nodeID", "tractID", "dti_fa", "dti_md", "subjectID"]]
    long = long.assign(sessionID="unknown").sample(frac=1, random_state=0)
    assert_profiles(features(features=save(long, tmp_path / "tract_profiles.csv", index=True)))
    assert_profiles(features(features=PROFILES))
    space, values = load(participants=people(), target="age", features=PROFILES).table
    assert list(space.coordinates()["tractID"][2:4]) == ["ARC_L", "CST_R"]
    np.testing.assert_array_equal(read_like(space, load(False, features=PROFILES[6:12])), values[[1]])
    assert list(features(features=PROFILES.drop(PROFILES.index[9:12])).index[:2]) == ["sub-1", "sub-3"]
    with pytest.raises(InputError, match=r"'sub-1' has several for 'ARC_L', '0'"):
        features(features=pd.concat([PROFILES, PROFILES[:1]]))


def test_a_long_table_may_hold_the_participants_and_columns_that_describe_the_regions(tmp_path):
    long = WIDE.stack().rename("value").reset_index().merge(people())
    long = long.assign(label=long["region"].map(len) * 10 + long["region"].str.count("f"), lobe="cortex")
    path = save(long, tmp_path / "long.csv", sep=";", decimal=",")
    for participants in (None, path):
        found = features(participants=participants, features=path, confounds=["site"])
        assert list(found) == list(WIDE) and np.array_equal(found, WIDE)


def test_visits_stay_rows():
    visits = pd.concat({"1": PROFILES, "2": PROFILES + 1}, names=["session"]).reset_index()
    table = pd.concat([people().assign(session="1"), people().assign(session="2")])
    found = features(participants=table, features=visits, repeated_scans=True)
    assert list(found["ARC_L_0_dti_fa"][["sub-1_ses-1", "sub-1_ses-2"]]) == [
        PROFILES.iat[0, 0] + n for n in (0, 1)
    ]
    scanners = pd.concat({name: WIDE + i for i, name in enumerate("abcdef")}, names=["scanner"]).reset_index()
    table = scanners[["participant_id", "scanner"]].merge(people())
    found = features(participants=table, features=scanners, session_column="scanner", repeated_scans=True)
    assert found.shape == (72, 3)


FORMS = {
    "{}/stats/synthseg.vol.csv": lambda row: row.to_frame("orig").T.to_csv(index_label="subject"),
    "{}/stats/numbered.csv": lambda row: row.to_frame("001").T.to_csv(index_label="subject"),
    "{}/unnamed.csv": lambda row: row.to_frame("T1").T.to_csv(),
    "{}/mri/brainstemSsVolumes.v13.txt": lambda row: row.to_csv(sep=" ", header=False),
    "{}/colons.txt": lambda row: row.add_suffix(":").to_csv(sep=" ", header=False),
    "flat/{}.csv": lambda row: row.to_csv(header=False, sep=";", decimal=","),
    "flat/{}_volumes.tsv": lambda row: row.to_frame().T.to_csv(sep="\t", index=False),
    "flat/stats_{}.csv": lambda row: row.rename("value").to_csv(),
    "{}/pandas.csv": lambda row: row.rename_axis(None).rename(0).to_csv(),
}


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return path


@pytest.mark.parametrize("prefix", ["sub-", "P0"])
@pytest.mark.parametrize("form", FORMS)
def test_each_subjects_file_trains_and_predicts(tmp_path, form, prefix):
    ids = [own.replace("sub-", prefix) for own in WIDE.index]
    files = [write(tmp_path / form.format(own), FORMS[form](WIDE.iloc[i])) for i, own in enumerate(ids)]
    table = people().assign(participant_id=ids)
    space, values = load(participants=table[::-1], target="age", features=files).table
    assert list(space.labels) == list(WIDE) and np.array_equal(values, WIDE)
    for options in ({"participants": table}, {}):
        for rows in ([4], [4, 7]):
            if options or prefix == "sub-" or (len(rows) > 1 and "pandas" not in form):
                inputs = load(False, features=[files[row] for row in rows], **options)
                assert all(ids[row] in own for row, own in zip(rows, inputs.cohort.subjects, strict=True))
                np.testing.assert_array_equal(read_like(space, inputs), WIDE.iloc[rows])


@pytest.mark.parametrize("form", ["{0}/mri/{1}h.{2}-T1.v22.txt", "{0}_{1}h.{2}.txt"])
def test_a_subjects_hemispheres_and_structures_are_joined(tmp_path, form):
    for subject, row in WIDE.iterrows():
        for side, scale in (("l", 1), ("r", 2)):
            for name, own in (("hippoSfVolumes", row), ("amygNucVolumes", row.add_prefix("n") + 10)):
                write(
                    tmp_path / form.format(subject, side, name), (own * scale).to_csv(sep=" ", header=False)
                )
    files = tmp_path / form.format("*", "?", "*")
    found = features(features=files)
    assert found.shape == (12, 12)
    np.testing.assert_allclose(
        found[["lh_cuneus", "rh_ninsula"]], WIDE[["cuneus", "insula"]] * [1, 2] + [0, 20]
    )
    space, values = load(participants=people(), target="age", features=files).table
    for pattern, rows in (("*", range(12)), ("sub-3", [2])):
        inputs = load(False, features=tmp_path / form.format(pattern, "?", "*"))
        assert list(inputs.cohort.subjects) == list(WIDE.index[rows])
        np.testing.assert_array_equal(read_like(space, inputs), values[rows])


def test_a_damaged_list_is_named_and_a_table_of_subjects_is_no_list(tmp_path):
    with pytest.raises(InputError, match=r"sub-1/lh.txt: holds 'oops', which is not a number"):
        load(False, features=write(tmp_path / "sub-1/lh.txt", "CA1 3.2\nCA3 oops\n"))
    table = write(tmp_path / "table.txt", "code,1\nP1,2.5\nP2,3.5\n")
    assert list(load(False, features=table).cohort.subjects) == ["P1", "P2"]


def test_pyafqs_file_for_each_subject(tmp_path):
    for subject, own in PROFILES.groupby("subjectID"):
        text = own.reset_index().drop(columns="subjectID").to_csv()
        write(tmp_path / subject / "ses-1" / f"{subject}_ses-1_desc-profiles_tractography.csv", text)
    assert_profiles(features(features=tmp_path / "*/*/*.csv"))


def test_a_cell_that_is_an_id_outranks_the_path_and_head_size_is_no_region(tmp_path):
    for subject, other in zip(WIDE.index, WIDE.index[::-1], strict=True):
        write(tmp_path / other / "own.csv", WIDE.loc[[subject]].to_csv())
        write(
            tmp_path / subject / "vol.csv",
            f"subject,total intracranial,csf\norig,15{other[4:]:0>2}.5,{subject[4:]}.5",
        )
    assert np.array_equal(features(features=tmp_path / "*/own.csv"), WIDE)
    assert list(features(features=tmp_path / "*/vol.csv")) == ["csf"]
    assert list(features(features=tmp_path / "*/vol.csv", columns="*")) == ["total intracranial", "csf"]


def test_one_new_subjects_tables_keep_their_id(tmp_path):
    row = WIDE[:1].rename(index={"sub-1": "P17"})
    files = [save(row + i, tmp_path / f"{tissue}.csv") for i, tissue in enumerate(("gm", "wm", "csf"))]
    inputs = load(False, features=files)
    assert list(inputs.cohort.subjects) == ["P17"] and inputs.table[0].labels[3] == "wm_insula"
