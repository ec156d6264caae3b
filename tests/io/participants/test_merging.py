"""Several tables of people, and top-coded values in them. All values are simulated."""

import numpy as np
import pandas as pd
import pytest
from support.files import load, people, reasons, regions, save, volumes

from nipype_confound import adapt, predict, run_analysis, run_evaluation
from nipype_confound.errors import InputError
from nipype_confound.interfaces import LoadCohort, LoadTables

ASKED = {"target": "age", "confounds": ["sex", "cjv"]}


def cjv(numbers):
    return [0.3 + (7 * number % 12) / 100 for number in numbers]


def quality(numbers=range(12, 0, -1), name="sub-{}_T1w"):
    names = [name.format(number) for number in numbers]
    return pd.DataFrame({"bids_name": names, "cjv": cjv(numbers), "cnr": np.linspace(3, 4, len(names))})


def values(cohort, name):
    return next(each.values for each in (cohort.target, *cohort.confounds) if each.name == name).tolist()


@pytest.mark.parametrize("order", [1, -1])
def test_a_confound_comes_from_mriqc_and_nothing_of_it_is_a_feature(tmp_path, order):
    tables = [
        save(people(), tmp_path / "people.csv"),
        save(quality([*range(14, 1, -1)]), tmp_path / "qc.csv"),
    ]
    inputs = load(participants=tables[::order], images=volumes(tmp_path, 12), query="cnr > 0", **ASKED)
    assert list(inputs.cohort.subjects) == [f"sub-{number}" for number in range(2, 13)]
    assert values(inputs.cohort, "cjv") == pytest.approx(cjv(range(2, 13)))
    assert list(reasons(inputs.cohort)) == ["sub-1"] and inputs.table is None
    assert set(map(str, tables)) <= set(inputs.sources)
    assert "Matched in qc.csv, for example: sub-2 = sub-2_T1w" in "\n".join(inputs.account)


def test_each_table_keeps_its_own_notation_and_its_name_in_a_refusal(tmp_path):
    scores = pd.DataFrame({"subject": range(1, 13), "cjv": cjv(range(1, 13))})
    tables = [people(), save(scores, tmp_path / "qc.csv", sep=";", decimal=",")]
    assert values(load(participants=tables, **ASKED).cohort, "cjv") == pytest.approx(cjv(range(1, 13)))
    save(scores.assign(cjv=[*scores.cjv[1:], "failed"]), tables[1])
    with pytest.raises(InputError, match=r"qc\.csv: column 'cjv' holds 'failed'"):
        load(participants=tables, **ASKED)


def test_each_sites_table_adds_its_people(tmp_path):
    everyone = people().assign(cjv=cjv(range(12)))
    for site, own in everyone.groupby("site"):
        (tmp_path / site).mkdir()
        save(own.rename(columns=str.upper) if site == "HH" else own, tmp_path / site / "participants.csv")
    cohort = load(participants=tmp_path / "*" / "participants.csv", features=regions(), **ASKED).cohort
    assert values(cohort, "age") == everyone.age.tolist() and not cohort.excluded


def test_each_waves_table_adds_its_visits():
    waves = [people().assign(visit=f"v{wave}", age=people().age + wave) for wave in (1, 2)]
    cohort = load(participants=waves, target="age", confounds="sex", repeated_scans=True).cohort
    assert list(cohort.subjects[:2]) == ["sub-1_ses-v1", "sub-1_ses-v2"]
    assert values(cohort, "age")[:2] == [21.25, 22.25] and len(np.unique(cohort.groups)) == 12


@pytest.mark.parametrize("has_visits", [False, True])
def test_a_scan_gets_the_quality_of_its_own_session(tmp_path, has_visits):
    first, second = (quality(name=f"sub-{{}}_ses-{session}_T1w") for session in (1, 2))
    table = pd.concat([people().assign(session_id=f"ses-{n}") for n in (1, 2)]) if has_visits else people()
    tables = [table, pd.concat([first.assign(cjv=first.cjv + 0.2), second])]
    cohort = load(participants=tables, images=volumes(tmp_path, 12, "sub-{}_ses-2_gm.nii"), **ASKED).cohort
    assert values(cohort, "cjv") == pytest.approx(cjv(range(1, 13)))


def test_a_table_of_people_serves_each_of_their_scans():
    scans = pd.concat([quality(name=f"sub-{{}}_ses-{session}") for session in (1, 2)])
    tables = [scans.rename(columns={"bids_name": "participant_id"}), people()]
    assert values(load(participants=tables, **ASKED).cohort, "age") == np.repeat(people().age, 2).tolist()


def test_a_column_in_two_tables_is_filled_in_and_must_agree():
    first = people().assign(age=lambda table: table.age.mask(table.index < 2), note="a")
    second = people().assign(cjv=cjv(range(12)), sex=np.resize([2, 1], 12), note="b")
    cohort = load(participants=[first, second], **ASKED).cohort
    assert values(cohort, "age") == people().age.tolist() and cohort.confounds[0].levels == ("F", "M")
    with pytest.raises(InputError, match=r"disagree about 'age' for 10 subjects, such as 'sub-3'"):
        load(participants=[first, second.assign(age=second.age + 1)], **ASKED)
    with pytest.raises(InputError, match="disagree about 'sex' for at least"):
        load(participants=[first, second.assign(sex=list("FFMM") * 3)], target="age", confounds="cjv")
    with pytest.raises(InputError, match="No subject of the participants' table 1 is in"):
        load(participants=[first, quality(name="other-x{}")], **ASKED)


@pytest.mark.parametrize(
    "cell", ["89+", ">89", ">= 89", "\u226589", "89 or older", "89 years and over", "Over 89"]
)
def test_a_top_coded_confound_is_read_at_its_bound(cell):
    table = people().assign(score=cjv(range(12)), age=[*people().age[:10] + 50, cell, cell])
    cohort = load(participants=table, target="score", confounds="age").cohort
    assert values(cohort, "age") == [*(people().age[:10] + 50), 89, 89]
    assert f"For 2 subjects, 'age' is given only as '{cell}', which is read as 89." in cohort.notes


def test_a_censored_target_is_capped_for_everyone_and_ranges_are_no_bounds():
    ages = ["<21", 25, 30, 35, 40, 45, 50, 55, 60, 65, "70+", 72]
    target = load(participants=people().assign(age=ages), target="age", confounds="sex").cohort.target
    assert target.values.tolist() == [21, *ages[1:10], 70, 70] and target.limits == (21, 70)
    for cells in (["40+", *ages[1:]], ["0", "1+", "2+", "3+"] * 3):
        with pytest.raises(InputError, match="which is not a number"):
            load(participants=people().assign(age=cells), target="age", confounds="sex")
    for cells, levels in ((["<65", "65+"] * 6, {"<65", "65+"}), (["0", "1", "2+"] * 4, {"0", "1", "2+"})):
        table = people().assign(band=cells)
        cohort = load(participants=table, target="age", confounds="band", categorical="band").cohort
        assert set(cohort.confounds[0].levels) == levels


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ("years > 80", [1, 2, 3]),
        ("years > 89", [3]),
        ("years < 89", [1]),
        ("not years > 95", [1]),
        ("years / 10 >= 8.9", [2, 3]),
        ("not years.between(91, 95)", [1]),
        ("years != 93", [1]),
        ("years != '89+'", [1, 3]),
    ],
)
def test_a_condition_is_unknown_only_where_a_bound_leaves_it_open(query, expected):
    table = people(3).assign(years=[85, "89+", ">89"])
    cohort = load(need_target=False, participants=table, query=query).cohort
    assert list(cohort.subjects) == [f"sub-{number}" for number in expected]


def test_every_command_joins_tables_and_stops_at_the_bound(tmp_path, capsys):
    rng, ids = np.random.default_rng(0), pd.Index([f"sub-{i}" for i in range(60)], name="participant_id")
    age = rng.uniform(60, 100, 60).round()
    features = (
        pd.DataFrame(age[:, None] + rng.normal(0, 2, (60, 3)), ids).add_prefix("region").assign(gap=np.nan)
    )
    tables = [
        save(
            pd.DataFrame({"age": [f"{own:g}" if own < 89 else "89+" for own in age]}, ids), tmp_path / "a.csv"
        ),
        save(
            pd.DataFrame({"bids_name": ids + "_T1w", "cjv": rng.normal(1, 0.1, 60)})[::-1], tmp_path / "b.csv"
        ),
    ]
    given = {"participants": tables, "target": "age"}
    quick = {"confounds": "cjv", "permutations": 0, "quiet": True, "nprocs": 1, "seed": 2**127 + 1}
    own = {
        "strategies": "adjusted-train",
        "folds": 2,
        "estimator": "sklearn.linear_model:Ridge",
        "out_dir": tmp_path / "out",
    }
    results = run_analysis(**given, **quick, **own, features=features.iloc[:40, :3])
    observed, predicted = results.predictions[["observed", "predicted"]].to_numpy().T
    assert sorted(observed) == sorted(np.minimum(age[:40], 89)) and predicted.max() <= 89
    (model,) = (tmp_path / "out" / "models").glob("*.nc")
    new = predict(model, participants=tables, features=features[40:], quiet=True)
    assert len(new) == 20 and new["predicted_high"].max() == 89
    adapt(model, tmp_path / "new.nc", **given, features=features[40:])
    assert "Features: the model's 3 " in (said := capsys.readouterr().err) and "nan" not in said

    noise = rng.normal(0, 3, 60)
    scored = run_evaluation(
        **given, **quick, predictions=pd.DataFrame({"network": age + noise}, ids), external=True
    )
    errors = scored.predictions["predicted"] - scored.predictions["observed"]
    assert sorted(errors) == pytest.approx(sorted(np.minimum(age + noise, 89) - np.minimum(age, 89)))

    file = LoadTables(features=save(features.iloc[:, :3], tmp_path / "f.csv")).run(cwd=tmp_path).outputs
    node = LoadCohort(features_file=file.features_file, confounds="cjv", **given)
    assert node.run(cwd=tmp_path).outputs.cohort_file


def test_full_width_digits_failed_formulas_and_fences_are_read(tmp_path):
    features = regions().astype(object)
    features.iloc[0, 0], features.iloc[1, 0] = "\uff12\uff0e\uff15", "#DIV/0!"
    (path := tmp_path / "regions.csv").write_text(f"```csv\n{features.to_csv()}```\n", encoding="utf-8")
    inputs = load(participants=people(), features=path, target="age", confounds="sex")
    assert inputs.table[1][0, 0] == 2.5 and np.argwhere(np.isnan(inputs.table[1])).tolist() == [[1, 0]]
