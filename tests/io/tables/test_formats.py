import gzip
import json

import numpy as np
import pandas as pd
import pyreadstat
import pytest
import xarray as xr
from support.files import load, masked, people, regions, save, volumes

from nipype_confound import InputError

MODEL = {"target": "age", "confounds": ["sex", "site"]}
SWISS = people().replace("HH", "Zürich")


def assert_read(inputs, features=None):
    cohort = inputs.cohort
    assert list(cohort.subjects) == list(SWISS["participant_id"])
    assert list(cohort.target.values) == list(SWISS["age"])
    assert [cohort.site.levels[code] for code in cohort.site.codes] == list(SWISS["site"])
    np.testing.assert_array_equal(inputs.table[1], regions() if features is None else features)
    assert not cohort.excluded


def labelled(write):
    def writer(path):
        coded = SWISS.assign(site=np.resize([1.0, 2, 3], 12))
        labels = {"site": {1: "Guys", 2: "Zürich", 3: "IOP"}, "age": {99: "unknown"}}
        write(coded, str(path), variable_value_labels=labels)

    return writer


WRITERS = {
    "p.csv": lambda path: SWISS.to_csv(path, sep=";", decimal=",", index=False, encoding="cp1252"),
    "p.txt": lambda path: SWISS.to_csv(path, sep="\t", index=False, encoding="utf-16"),
    "p.tsv.gz": lambda path: SWISS.to_csv(path, sep="\t", index=False),
    "p.sav": labelled(pyreadstat.write_sav),
    "p.dta": labelled(pyreadstat.write_dta),
}


@pytest.mark.parametrize("name", WRITERS)
def test_each_format_gives_the_clean_result(tmp_path, name):
    WRITERS[name](tmp_path / name)
    assert_read(load(participants=tmp_path / name, features=regions(), **MODEL))


def test_labelled_numbers_are_a_quantity_on_request(tmp_path):
    WRITERS["p.sav"](tmp_path / "p.sav")
    with pytest.raises(InputError, match=r"3 classes.*--continuous 'site'"):
        load(participants=tmp_path / "p.sav", target="site")
    cohort = load(participants=tmp_path / "p.sav", target="site", continuous="site").cohort
    assert list(cohort.target.values[:3]) == [1, 2, 3]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("p.sav", b"text", "not a readable SPSS file"),
        ("p.xlsx", b"text", "not a readable workbook"),
        ("p.csv.gz", gzip.compress(b"a,b\n" * 99, mtime=0)[:-9], "truncated"),
        ("catROI_sub-1.xml", b"<S/>", "holds no regions"),
        ("p.rds", b"X\n", "R's own format"),
        ("p.nii.gz", b"n+1", "--images"),
    ],
)
def test_other_files_are_refused_for_what_they_are(tmp_path, name, content, message):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError, match=message):
        load(participants=people(), features=tmp_path / name, **MODEL)


def test_any_sheet_of_a_workbook(tmp_path):
    book = tmp_path / "study.xlsx"
    with pd.ExcelWriter(book) as writer:
        pd.DataFrame({"variable": ["age", "sex"], "meaning": ["years", "F or M"]}).to_excel(
            writer, sheet_name="README", index=False
        )
        regions().to_excel(writer, sheet_name="lh")
        (regions() / 2).to_excel(writer, sheet_name="rh")
        SWISS.to_excel(writer, sheet_name="people", index=False)
        SWISS.assign(age=SWISS["age"] + 2).to_excel(writer, sheet_name="later", index=False)
    inputs = load(participants=book, sheet="people", features=book, feature_sheets=["lh", "RH"], **MODEL)
    assert_read(inputs, np.hstack([regions(), regions() / 2]))
    with pytest.raises(InputError, match=r"'people', 'later' fit equally well. Choose with --sheet"):
        load(participants=book, **MODEL)
    with pytest.raises(InputError, match=r"'lh', 'rh', .* Choose with --feature-sheets"):
        load(participants=SWISS, features=book, **MODEL)
    with pytest.raises(InputError, match=r"fit equally well. Save the right one as a file of its own"):
        load(participants=SWISS, population=book, **MODEL)
    assert load(participants=book, sheet="later", **MODEL).cohort.target.values[0] == 22.25
    with pytest.raises(InputError, match="no sheet 'data', only 'README'"):
        load(participants=book, sheet="data", **MODEL)
    with pytest.raises(InputError, match="--sheet chooses from a workbook"):
        load(participants=SWISS, sheet="data", **MODEL)


def test_a_codebook_a_summary_or_a_note_is_no_rival_to_the_data(tmp_path):
    with pd.ExcelWriter(tmp_path / "f.xlsx") as writer:
        regions().describe().T.to_excel(writer, sheet_name="summary")
        pd.DataFrame({"note": ["Exported in May"]}).to_excel(writer, sheet_name="README", index=False)
        regions().to_excel(writer, sheet_name="data")
    with pd.ExcelWriter(tmp_path / "p.xlsx") as writer:
        pd.DataFrame({"column": ["sex", "sex"], "code": [1, 2]}).to_excel(writer, sheet_name="codes")
        SWISS.to_excel(writer, sheet_name="people", index=False)
    inputs = load(participants=tmp_path / "p.xlsx", features=tmp_path / "f.xlsx", **MODEL)
    assert_read(inputs)
    assert "sheet 'data' is read, and not 'summary', 'README'" in " ".join(inputs.cohort.notes)


@pytest.mark.parametrize(("thousands", "decimal"), [",.", ".,", "'.", " ,"])
def test_thousands_are_read_where_only_one_reading_is_possible(tmp_path, thousands, decimal):
    values = (1000 * regions()).round(1).assign(cuneus=lambda frame: frame["cuneus"].round())
    marks = str.maketrans(",.", thousands + decimal)
    text = values.map(lambda number: f"{number:,}".removesuffix(".0").translate(marks))
    assert_read(load(participants=SWISS, features=save(text, tmp_path / "f.csv", sep=";"), **MODEL), values)


@pytest.mark.parametrize("label", ["Mean", "Group average", "Total (n=12)", "everyone"])
def test_summary_rows_are_no_subjects(tmp_path, label):
    table = SWISS.join(regions(), on="participant_id").set_index("participant_id")
    summaries = (
        table.select_dtypes("number").agg(["mean", "std"]).set_axis([label, "SD"]).assign(sex="F", site="HH")
    )
    inputs = load(features=save(pd.concat([table, summaries]), tmp_path / "f.csv", index=True), **MODEL)
    assert_read(inputs)
    assert f"'{label}'" in " ".join(note for note in inputs.cohort.notes if "summary rows" in note)
    joined = load(participants=SWISS, features=tmp_path / "f.csv", **MODEL)
    assert list(joined.cohort.subjects) == list(table.index)


def test_subjects_whose_ids_look_like_summaries_stay():
    for ids in (["SD", "MAX", *(f"A{letter}" for letter in "BCDEFGHIJK")], [f"SD_{n}" for n in range(12)]):
        assert len(load(participants=SWISS.assign(participant_id=ids), **MODEL).cohort) == 12


@pytest.mark.parametrize("n_rows", [1, 2])
def test_descriptions_under_the_header_are_no_subjects(tmp_path, n_rows):
    table = SWISS.join(regions(), on="participant_id")
    described = pd.DataFrame([[f"What {name} means" for name in table]] * n_rows, columns=table.columns)
    assert_read(load(features=save(pd.concat([described, table]), tmp_path / "f.txt", sep="\t"), **MODEL))


def test_a_sidecar_says_which_numbers_are_levels(tmp_path):
    path = save(people().assign(hand=np.resize([1, 2, 3], 12)), tmp_path / "participants.tsv", sep="\t")
    described = {
        "hand": {"Levels": {"1": "right", "2": "left", "3": "both"}},
        "age": {"Levels": {"89+": "old"}},
    }
    (tmp_path / "participants.json").write_text(json.dumps(described))
    hand, age = load(participants=path, target="sex", confounds=["hand", "age"]).cohort.confounds
    assert (hand.levels, age.levels) == (("1", "2", "3"), ())
    assert (
        not load(participants=path, target="sex", confounds="hand", continuous="hand")
        .cohort.confounds[0]
        .levels
    )
    assert not load(participants=path, target="hand").cohort.target.levels


@pytest.mark.parametrize("on_disk", [False, True])
def test_a_users_coordinates_stay_with_their_subjects_and_features(tmp_path, on_disk):
    array = xr.DataArray(regions().to_numpy(), {"subject": list(regions().index), "region": list(regions())})
    array = array.assign_coords(
        network=("region", ["salience", "visual", "ventral"]), batch=("subject", range(12))
    )
    source = array[::-1]
    if on_disk:
        source.rename("thickness").to_netcdf(source := tmp_path / "own.nc", engine="h5netcdf")
    extra = regions()[["insula"]].rename(columns={"insula": "pallidum"}) ** 2
    inputs = load(participants=people()[2:], features=[source, extra], exclude_columns="cuneus", **MODEL)
    space, values = inputs.table
    assert list(space.labels) == ["insula", "fusiform", "pallidum"]
    assert list(space.own_coordinates["network"]) == ["salience", "ventral", ""]
    assert list(inputs.cohort.coordinates["batch"]) == list(range(2, 12))
    np.testing.assert_array_equal(values[:, :2], regions().iloc[2:, [0, 2]])


def test_a_features_file_of_images_keeps_its_space(tmp_path):
    features = masked(tmp_path, volumes(tmp_path, 6))
    inputs = load(participants=people()[1:], features=features.path, **MODEL)
    assert inputs.table[0].geometry == features.space.geometry and inputs.table[0].kind == "volume"
    np.testing.assert_array_equal(inputs.table[1], features.read()[1:])
    space, values = load(participants=people(), features=[features.path, regions()[1:]], **MODEL).table
    assert {name: part.kind for name, part in space.parts().items()} == {
        "features": "table",
        "volume": "volume",
    }
    np.testing.assert_array_equal(values, np.c_[regions()[1:6].astype("float32"), features.read()[1:]])
    with pytest.raises(InputError, match="--columns cannot choose"):
        load(participants=people(), features=features.path, columns="*", **MODEL)


@pytest.mark.parametrize("separator", [",", "\t", " "])
def test_a_table_may_have_lines_of_any_length(tmp_path, separator):
    wide = regions().rename(columns=lambda name: f"{name}_{'long' * 15_000}")
    wide.to_csv(path := tmp_path / "wide.txt", sep=separator)
    assert len(path.read_text().partition("\n")[0]) > 2**17
    np.testing.assert_array_equal(load(participants=people(), features=path, **MODEL).table[1], wide)


def test_a_table_that_gives_no_feature_is_not_dropped(tmp_path):
    labels = save(people()[["participant_id"]].assign(volume=np.nan), tmp_path / "labels.csv")
    with pytest.raises(InputError, match=r"labels.csv holds nothing but IDs"):
        load(participants=people(), features=[regions(), labels], **MODEL)
    (regions() ** 2).add_prefix("area_").to_csv(areas := tmp_path / "areas.csv")
    inputs = load(participants=people(), features=[regions(), areas], exclude_columns="area_*", **MODEL)
    assert "No column of areas.csv is among the features." in inputs.cohort.notes
