import numpy as np
import pytest
from support.files import load, people

from nipype_confound import InputError


def save_regions(path, atlas, names, **measures):
    """Simulated, in CAT12's form."""
    path.parent.mkdir(parents=True, exist_ok=True)
    items = "".join(f"<item>{name}</item>" for name in names)
    data = "".join(f"<{name}>[{';'.join(map(str, values))}]</{name}>" for name, values in measures.items())
    path.write_text(f"<S><{atlas}><names>{items}</names><data>{data}</data></{atlas}></S>")


@pytest.mark.parametrize("name", ["label/{kind}_sub-{number}_T1w.xml", "sub-{number}/label/{kind}_T1.xml"])
def test_volumes_and_thickness_are_joined_by_subject(tmp_path, name):
    values = np.random.default_rng(0).uniform(2, 4, (12, 5)).round(3)
    for number, row in enumerate(values, start=1):
        save_regions(
            tmp_path / name.format(kind="catROI", number=number),
            "lpba40",
            ["lHip", "rHip"],
            Vgm=row[:2],
            Vwm=row[2:4],
        )
        save_regions(
            tmp_path / name.format(kind="catROIs", number=number),
            "aparc_DK40",
            ["lunknown", "linsula"],
            thickness=[number, row[4]],
        )
    inputs = load(participants=people(), features=tmp_path / "**" / "catROI*.xml", target="age")
    space, found = inputs.table
    assert list(space.names[[0, 3, 4]]) == [
        "lpba40_lHip_Vgm",
        "lpba40_rHip_Vwm",
        "aparc_DK40_linsula_thickness",
    ]
    assert "'lpba40_*_Vgm', 'lpba40_*_Vwm'" in " ".join(inputs.cohort.notes)
    np.testing.assert_array_equal(found, values)


def test_bad_files_are_named_together(tmp_path):
    save_regions(tmp_path / "catROI_sub-1.xml", "lpba40", ["lHip", "rHip"], Vgm=[1.5])
    (tmp_path / "catROI_sub-2.xml").write_text("<S><lpba40>")
    with pytest.raises(InputError, match=r"(?s)sub-1.xml: lpba40 has 2 regions.*sub-2.xml: cut short"):
        load(participants=people(), features=tmp_path / "*.xml", target="age")


def test_cat12s_own_files(shared):
    inputs = load(False, features=shared / "data" / "cat12" / "*.xml")
    values = dict(zip(inputs.table[0].names, inputs.table[1][0], strict=True))
    assert list(inputs.cohort.subjects) == ["IXI002-Guys-0828-T1"] and len(values) == 56 + 68
    assert values["lpba40_bBst_Vgm"] == 1.55304589176965
    assert values["aparc_DK40_rinsula_thickness"] == 3.92076771493511
