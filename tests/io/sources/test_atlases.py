"""Label files as each tool writes them, for an atlas and for matrices. The values are simulated."""

import json

import numpy as np
import pytest
from support.files import load, save_image

from nipype_confound import InputError

NAMES = ["7Networks_LH_Vis_1", "Frontal region", "Area 4"]
VALUES = [1, 2, 5]


def lines(form, head="", foot="", values=VALUES):
    return head + "".join(form.format(*entry) + "\n" for entry in zip(values, NAMES, strict=True)) + foot


def fsl(kind, values):
    head = f"<atlas><header><type>{kind}</type></header><data>"
    return lines('<label index="{}" x="4" y="5" z="6">{}</label>', head, "</data></atlas>", values)


FILES = {
    "FreeSurferColorLUT.txt": lines("{}  {}   220 216 20 0", "#No. Label Name: R G B A\n0 Unknown 0 0 0 0\n"),
    "fsleyes.lut": lines("{} 0.47059 0.07059 1.0 {}"),
    "workbench.txt": lines("{1}\n{0} 120 18 134 255"),
    "itksnap.label": lines('  {}  255  0  0   1  1  1   "{}"', '# IDX -R-\n0 0 0 0 0 0 0 "Clear Label"\n'),
    "aal.nii.txt": lines("{0} {1} 200{0}\r"),
    "ROI_MNI_V4.txt": lines("F{0}G\t{1}\t{0}"),
    "dseg.tsv": lines("{}\t{}\t#ff0000", "index\tname\tcolor\n"),
    "reversed.txt": lines("{1}\t{0}", "name\tindex\n"),
    "lobes.csv": lines("{},frontal,{}", "id,region,label\n"),
    "headless.csv": lines("{}.0,L,{},20,30,40"),
    "colons.txt": lines("{}: {}"),
    "maxprob.xml": fsl("Probabilistic", [0, 1, 4]),
    "label.xml": fsl("Label", VALUES),
    "spm.xml": lines("<label><index>{}</index><name>{}</name></label>", "<atlas><data>", "</data></atlas>"),
    "neuromorphometrics.xml": lines(
        "<Label><Name>{1}</Name><Number>{0}</Number></Label>", "<List>", "</List>"
    ),
    "AAL3v1.nii.txt": lines("{0} {1} {0}").replace("region 2", "region"),
    "mmp.csv": lines("{1},same,{0}", "regionName,region,regionID\n"),
    "difumo.csv": lines("{},{},0.5", "Component,Difumo_names,GM\n"),
    "brainnet.node": lines("-38.6 -5.7 50.9 {} 1 {}"),
    "names.json": json.dumps(dict(zip(VALUES, NAMES, strict=True))),
    "values.json": json.dumps(dict(zip(NAMES, VALUES, strict=True))),
    "list.json": json.dumps(NAMES),
    "pandas.csv": lines("{},{}", ",0\n", values=range(3)),
    "row.csv": ",".join(NAMES),
    "list.txt": lines("{1}"),
    "background.csv": lines("{1}", "Background\n"),
}


def names_for(option, folder, name, text, values=VALUES):
    (labels := folder / name).write_text(text)
    atlas = save_image(folder / "atlas.nii", np.array([0, *values], np.int16).reshape(2, 2, 1))
    if option == "atlas_labels":
        image = save_image(folder / "sub-1.nii", np.ones((2, 2, 1), np.float32))
        return list(load(False, images=image, atlas=atlas, atlas_labels=labels).streamed.regions)
    np.savetxt(folder / "sub-1.txt", np.eye(3) + 0.5)
    regions = [labels, atlas] if option == "regions and volume" else labels
    return list(load(False, matrices=folder / "sub-1.txt", regions=regions).table[0].regions)


@pytest.mark.parametrize("option", ["atlas_labels", "regions", "regions and volume"])
@pytest.mark.parametrize("name", FILES)
def test_every_form_gives_the_names(tmp_path, option, name):
    assert names_for(option, tmp_path, name, FILES[name]) == NAMES


@pytest.mark.parametrize("option", ["atlas_labels", "regions and volume"])
def test_the_atlas_chooses_among_the_labels(tmp_path, option):
    assert names_for(option, tmp_path, "aal.txt", FILES["aal.nii.txt"], [2001, 2002, 2005]) == NAMES
    assert names_for(option, tmp_path, "lut.txt", FILES["fsleyes.lut"] + "3 0 0 0 Other\n") == NAMES
    assert names_for(option, tmp_path, "list.txt", "Unknown\na\nb\nc\nd\ne\n") == ["a", "b", "e"]


@pytest.mark.parametrize("option", ["atlas_labels", "regions"])
@pytest.mark.parametrize(
    "text",
    [
        lines("-38.6 -5.7 50.9 {} 1 {}"),
        lines("{0} 120 18 134 255"),
        lines("{1} 120 18 13{0}"),
        lines("{1}\tfrontal"),
        lines("{1},left"),
        lines("{} {}", foot="5 Another\n"),
        lines("{1}", foot="One too many\n"),
        FILES["workbench.txt"][:-18],
        "1 a\nb\n5 c\n",
    ],
)
def test_any_other_form_is_refused(tmp_path, option, text):
    with pytest.raises(InputError, match=r"labels.txt|--regions"):
        names_for(option, tmp_path, "labels.txt", text)
