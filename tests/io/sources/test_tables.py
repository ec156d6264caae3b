import numpy as np
import pandas as pd
import pytest
import xarray as xr
from support.files import load, people, reasons, regions, save

from nipype_confound import InputError
from nipype_confound.io.tables.table import write_tsv

MODEL = {"target": "age", "confounds": ["sex", "site"]}


def assert_clean(inputs):
    space, values = inputs.table
    assert list(inputs.cohort.subjects) == list(people()["participant_id"])
    assert list(inputs.cohort.target.values) == list(people()["age"])
    assert [confound.levels for confound in inputs.cohort.confounds] == [("F", "M"), ("Guys", "HH", "IOP")]
    assert list(space.labels) == list(regions().columns)
    np.testing.assert_array_equal(values, regions())
    assert not inputs.cohort.excluded


def csv(frame, **keywords):
    return frame.to_csv(index=False, **keywords)


SAVED_AS = {
    "commas": csv,
    "tabs": lambda frame: csv(frame, sep="\t"),
    "spaces": lambda frame: csv(frame, sep=" ").replace(" ", "   "),
    "decimal commas": lambda frame: csv(frame, sep=";", decimal=","),
    "quoted decimal commas": lambda frame: csv(frame, decimal=","),
    "BOM and CRLF": lambda frame: "\ufeff" + csv(frame, lineterminator="\r\n"),
    "CR": lambda frame: csv(frame, lineterminator="\r"),
    "blank rows": lambda frame: "\n" + csv(frame).replace("\n", "\n,,,\n\n"),
    "title": lambda frame: 'Study "A", wave 2\n\n' + csv(frame),
    "padded title": lambda frame: "Exported,2024,,\n,,,\n" + csv(frame),
    "separator hint": lambda frame: "sep=;\n" + csv(frame, sep=";"),
    "spaces around cells": lambda frame: csv(frame).replace(",", " , "),
    "last separator": lambda frame: csv(frame).replace("\n", ",\n"),
    "blank first column": lambda frame: "".join(f",{line}\n" for line in csv(frame).splitlines()),
    "pandas row numbers": lambda frame: frame.to_csv(),
    "R row names": lambda frame: frame.set_index("participant_id").to_csv(sep="\t", index_label=False),
    "joined files": lambda frame: csv(frame[:5]) + csv(frame[5:]),
    "reversed": lambda frame: csv(frame[::-1]),
    "exponents": lambda frame: csv(frame, float_format="%.6E"),
}


@pytest.mark.parametrize("form", SAVED_AS)
def test_any_way_of_saving_gives_the_clean_result(tmp_path, form):
    for name, frame in (("people", people()), ("regions", regions().reset_index())):
        (tmp_path / name).write_bytes(SAVED_AS[form](frame).encode())
    assert_clean(load(participants=tmp_path / "people", features=tmp_path / "regions", **MODEL))


def test_workbooks_with_a_title(tmp_path):
    for name, frame in (("people.xlsx", people()), ("regions.xlsx", regions().reset_index())):
        with pd.ExcelWriter(tmp_path / name) as book:
            pd.DataFrame(columns=["Our study"]).to_excel(book, index=False)
            frame.to_excel(book, index=False, startrow=2, startcol=1)
    assert_clean(load(participants=tmp_path / "people.xlsx", features=tmp_path / "regions.xlsx", **MODEL))


def test_data_in_memory():
    indexed = people().set_index("participant_id").rename_axis("subject")
    array = xr.DataArray(regions().to_numpy(), {"subject": list(indexed.index), "region": list(regions())})
    assert_clean(load(participants=people(), features=regions()[::-1], **MODEL))
    assert_clean(load(participants=indexed.to_xarray(), features=array.T, **MODEL))
    assert_clean(load(features=array.assign_coords(indexed.to_xarray().data_vars), **MODEL))
    with pytest.raises(InputError, match="indexed by subject, not ndarray"):
        load(participants=people(), features=regions().to_numpy(), **MODEL)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("sub-3,23.25,", "sub-3,23,25,", "line 4 has 5 cells and the header has 4"),
        ("sub-1,20.25,", "sub-1,20,25,", "line 2 has 5 cells"),
        ("sub-3,23.25,", "sub-3,", "line 4 has 3 cells"),
        ("23.25", '"23,25"', "'age' holds '23,25', where a separator"),
        ("23.25", '"1,23.5"', "no thousands separators"),
        ("23.25", "55-60", "column 'age' holds '55-60', which is not a number"),
        ("23.25", "inf", "holds 'inf'"),
        ("23.25", "-9999.0", "holds -9999 for 1 subject.*--na-values -9999"),
        ("23.25", '"23.25', "quotation mark|cells and the header"),
        ("sub-3,", "sub-2,", "holds 'sub-2' more than once"),
        (",age,", ",Age (y),", r"no column 'age'. Nearest: Age \(y\)"),
        (",site", ",sex", "2 columns named 'sex'"),
    ],
)
def test_what_cannot_be_read_surely_is_refused_with_its_cause(tmp_path, old, new, message):
    (tmp_path / "people.csv").write_text(csv(people()).replace(old, new))
    with pytest.raises(InputError, match=message):
        load(participants=tmp_path / "people.csv", **MODEL)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (csv(people()).encode("utf-16-le"), "not UTF-8"),
        (b"", "the file is empty"),
        (b"\n\n", "is empty"),
        (b"participant_id,age\n", "no rows"),
        (regions().to_csv(header=False).encode(), "needs a header row"),
    ],
    ids=["UTF-16 without BOM", "empty", "blank", "header alone", "no header"],
)
def test_files_that_hold_no_table(tmp_path, content, message):
    (tmp_path / "people.csv").write_bytes(content)
    with pytest.raises(InputError, match=message):
        load(participants=tmp_path / "people.csv", **MODEL)


def test_thousands_separators_are_never_read_as_decimals(tmp_path):
    volumes = (regions() * 1000).round().map("{:,.0f}".format)
    with pytest.raises(InputError, match="thousands"):
        load(participants=people(), features=save(volumes, tmp_path / "v.tsv", sep="\t"), **MODEL)
    mixed = volumes.assign(cuneus="2,5", fusiform="2.5")
    with pytest.raises(InputError, match="thousands"):
        load(participants=people(), features=save(mixed, tmp_path / "v.csv", sep=";"), **MODEL)


def test_tables_join_by_columns_and_by_rows():
    total = pd.Series(1e6 + np.arange(12) ** 2, regions().index)
    left, right = regions()[["insula"]].assign(eTIV=total), regions().iloc[:, 1:].assign(eTIV=total)
    tables = [left, right[:5], right[5:]]
    assert list(load(participants=people(), features=tables, **MODEL).table[0].labels).count("eTIV") == 1
    assert_clean(load(participants=people(), features=tables, exclude_columns="etiv", **MODEL))
    inputs = load(
        participants=people(), features=tables, target="age", confounds="eTIV", columns=["*u*", "eTIV"]
    )
    assert list(inputs.cohort.confounds[0].values) == list(total)
    np.testing.assert_array_equal(inputs.table[1], regions())
    with pytest.raises(InputError, match="column 'insula' disagree"):
        load(participants=people(), features=[left, left + 1], **MODEL)
    with pytest.raises(InputError, match=r"no column matches 'insual'. Nearest: insula"):
        load(participants=people(), features=left, columns="insual", **MODEL)


def test_the_target_is_never_a_feature_even_under_another_name(tmp_path):
    both = (
        people()
        .join(regions(), on="participant_id")
        .assign(years=lambda frame: frame["age"], rater="x", MRI_ID=range(12))
    )
    both.loc[3, "years"] = np.nan
    path = save(both, tmp_path / "both.csv")
    for inputs in (load(participants=path, features=path, **MODEL), load(features=path, **MODEL)):
        assert_clean(inputs)
        assert "describe the subjects: age, sex, site, years, MRI_ID." in inputs.cohort.notes[0]
        assert "hold no numbers: rater" in inputs.cohort.notes[1]


def test_everyone_left_out_has_a_reason():
    table = people()
    table.loc[1, "age"], table.loc[2, "sex"], table.loc[3, "participant_id"] = -9999, "n/a", None
    features = regions().assign(a=1.5, b=2.5).drop("sub-5").rename({"sub-4": "stranger"})
    features.loc["sub-6", ["cuneus", "a"]], features.loc["sub-7"] = np.nan, 0
    inputs = load(
        participants=table, features=features, na_values=-9999, query="~(age > 36) or age.isna()", **MODEL
    )
    assert reasons(inputs.cohort) == {
        "sub-2": "no value for 'age'",
        "sub-3": "no value for 'sex'",
        "stranger": "not in the participants",
        "sub-5": "not in the features",
        "sub-6": "lacks over 20% of the features",
        "sub-7": "every feature is zero",
        "sub-12": "not selected by --query",
    }
    np.testing.assert_array_equal(inputs.table[1], features.loc[inputs.cohort.subjects])


def test_a_column_without_a_name_is_pointed_out(tmp_path):
    path = save(regions().rename(columns={"cuneus": ""}), tmp_path / "regions.csv")
    assert "column 3 has no name" in load(participants=people(), features=path, **MODEL).cohort.notes[0]


def test_a_real_volume_of_999_is_not_a_missing_value():
    features = regions().assign(pallidum=[999, *range(1100, 2200, 100)])
    assert load(participants=people(), features=features, **MODEL).table[1][0, -1] == 999


def test_written_tables_keep_numbers_and_defuse_formulas(tmp_path):
    text = ["=1+1", "@x", "-a", "-1", "<script>", None]
    write_tsv(pd.DataFrame({"+level": text, "value": [-0.1 - 0.2, 1, 2, 3, 4, np.nan]}), tmp_path / "t.tsv")
    assert (tmp_path / "t.tsv").read_text().splitlines() == [
        *("'+level\tvalue", "'=1+1\t-0.30000000000000004", "'@x\t1.0", "'-a\t2.0"),
        *("-1\t3.0", "<script>\t4.0", "n/a\tn/a"),
    ]
