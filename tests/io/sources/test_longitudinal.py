import numpy as np
import pandas as pd
import pytest
from support.files import load, people, save_stats, save_surface, thickness

STYLES = {"BIDS": ("sub-{n}", "sub-{n}_ses-{visit}", ""), "tutorial": ("OAS_{n}", "OAS_{n}_MR{visit}", "MR")}


def folders(style):
    """Each folder's number: 10 n + the visit for a .long. run, and over 100 for any other."""
    base, scan, _ = STYLES[style]
    found = {}
    for n in range(1, 5):
        found[base.format(n=n)] = 100 + n
        for visit in (1, 2):
            name = scan.format(n=n, visit=visit)
            found |= {name: 200 + n, f"{name}.long.{base.format(n=n)}": 10 * n + visit}
    return found


def visits(style):
    base, _, prefix = STYLES[style]
    rows = [(base.format(n=n), f"{prefix}{visit}", 10 * n + visit) for n in range(1, 5) for visit in (1, 2)]
    return pd.DataFrame(rows, columns=["participant_id", "session_id", "age"])


@pytest.mark.parametrize("style", STYLES)
@pytest.mark.parametrize("route", ["freesurfer", "features", "images"])
def test_each_visit_takes_its_long_run_once(tmp_path, style, route):
    numbers = folders(style)
    for name, number in numbers.items():
        save_stats(tmp_path / name, number)
        save_surface(tmp_path / name / "surf" / "lh.thickness.mgh", thickness(number, "lh"))
    table = pd.DataFrame(
        {"Measure:volume": list(numbers), "Left-Thalamus": 7000 + np.array([*numbers.values()])}
    )
    source = {"freesurfer": tmp_path, "features": table, "images": tmp_path / "*" / "surf" / "lh.*"}[route]
    inputs = load(participants=visits(style), target="age", repeated_scans=True, **{route: source})
    found = (
        [numbers[paths[0].split("/")[-3]] for paths in inputs.images]
        if inputs.images
        else inputs.table[1][:, 0] - 7000
    )
    assert list(found) == list(inputs.cohort.target.values) == list(visits(style)["age"])
    assert any("the 8 .long. runs are used" in note for note in inputs.cohort.notes)
    assert not inputs.cohort.excluded


def test_a_few_long_runs_do_not_displace_a_cross_sectional_study(tmp_path):
    for number in range(1, 7):
        save_stats(tmp_path / f"sub-{number}", number)
    save_stats(tmp_path / "template", 50)
    save_stats(tmp_path / "sub-1.long.template", 60)
    inputs = load(participants=people(6), freesurfer=tmp_path, target="age")
    assert list(inputs.table[1][:, 0] - 7000) == [1, 2, 3, 4, 5, 6]
    assert "the cross-sectional runs are used" in inputs.cohort.notes[0]
