import shutil

import numpy as np
import pandas as pd
import pytest
from support.files import load, people, save_stats

from nipype_confound import InputError


def test_versions_6_and_7_make_one_table(tmp_path):
    save_stats(tmp_path / "sub-1", 1, thalamus="Left-Thalamus-Proper", sulcus="G&S_subcentral")
    for number in (2, 3, 4):
        save_stats(tmp_path / f"sub-{number}", number)
    (tmp_path / "sub-4" / "stats" / "rh.aparc.stats").unlink()
    inputs = load(participants=people(4), freesurfer=tmp_path, target="age", confounds="eTIV")
    space, values = inputs.table
    cortical = [f"{side}_G_and_S_subcentral_thickness" for side in ("lh", "rh")]
    assert list(space.labels) == ["Left-Thalamus", "Left-Hippocampus", *cortical]
    np.testing.assert_array_equal(values[0], [7001, 4001, 2.01, 3.01])
    assert list(inputs.cohort.confounds[0].values) == [1e6 + 1, 1e6 + 4, 1e6 + 9, 1e6 + 16]
    assert np.argwhere(np.isnan(values)).tolist() == [[3, 3]]
    areas = load(participants=people(4), freesurfer=tmp_path, target="age", measures="area").table[1]
    assert list(areas[:, 0]) == [501, 502, 503, 504]


def test_absent_or_truncated_stats_are_named(tmp_path):
    save_stats(tmp_path / "sub-1", 1)
    with pytest.raises(InputError, match=r"no <subject>/stats/lh.aparc.a2009s.stats"):
        load(False, freesurfer=tmp_path, parcellation="aparc.a2009s")
    aseg = tmp_path / "sub-1" / "stats" / "aseg.stats"
    aseg.write_text("".join(aseg.read_text().splitlines(keepends=True)[:-1]))
    with pytest.raises(InputError, match=r"aseg.stats: cut short"):
        load(False, freesurfer=tmp_path)


def test_real_stats_agree_with_stats2table(shared, tmp_path):
    derivatives = shared / "data" / "aomic" / "derivatives"
    shutil.copytree(derivatives / "freesurfer" / "sub-0001", tmp_path / "sub-0001")
    shutil.copytree(shared / "data" / "freesurfer" / "v7.2.0_bert", tmp_path / "bert")
    space, values = load(False, freesurfer=tmp_path, measures=["thickness", "area", "volume", "aseg"]).table
    ours = dict(zip(space.labels, values.T, strict=True))
    space, values = load(False, features=derivatives / "fs_stats" / "*.tsv").table
    theirs = dict(zip((name.replace("-Proper", "") for name in space.labels), values[0], strict=True))
    common = ours.keys() & theirs.keys()
    assert len(common) > 6 * 34 + 45
    assert {name: ours[name][1] for name in common} == pytest.approx({name: theirs[name] for name in common})
    assert list(ours["Left-Thalamus"]) == [8066.3, 7311.5]


def test_every_named_stats_file_is_used_or_refused(tmp_path):
    for number in (1, 2, 3):
        save_stats(tmp_path / f"sub-{number}", number)
        stats = tmp_path / f"sub-{number}" / "stats"
        white = (stats / "aseg.stats").read_text().replace("Left-", "wm-lh-")
        (stats / "wmparc.stats").write_text(white)
        (stats / "lh.aparc.DKTatlas.stats").write_text((stats / "rh.aparc.stats").read_text())
    files = {"participants": people(3), "features": tmp_path / "*/stats/*.stats", "target": "age"}
    space, values = load(**files).table
    first = dict(zip(space.labels, values[0], strict=True))
    assert len(first) == 7 and first["wm-lh-Thalamus"] == 7001
    assert first["lh_G_and_S_subcentral_thickness"] == 2.01
    assert first["aparc.DKTatlas_lh_G_and_S_subcentral_thickness"] == 3.01
    with pytest.raises(InputError, match=r"wmparc.stats: holds volumes that --measures leaves out"):
        load(**files, measures="thickness")
    with pytest.raises(InputError, match=r"rh.aparc.stats: is not of the --parcellation"):
        load(**files, parcellation="aparc.DKTatlas")
    (stats / "lh.curv.stats").write_text("# ColHeaders StructName Integral\ninsula 21.5\n")
    with pytest.raises(InputError, match=r"lh.curv.stats: holds neither"):
        load(**files)


def test_contrast_subregions_and_samseg(tmp_path):
    for number in (1, 2, 3):
        (stats := tmp_path / f"sub-{number}" / "stats").mkdir(parents=True)
        (stats / "lh.w-g.pct.stats").write_text(
            "# ColHeaders Index SegId NVertices Area_mm2 StructName Mean StdDev SNR\n"
            f"1 1000 8949 5581.2 unknown 0.0 0.0 -nan\n2 1035 1629 1075.7 insula 2{number}.5 6.6 5.0\n"
        )
        (stats / "hipposubfields.rh.T1.v22.stats").write_text(f"# Volumes\n1 1  0 50{number}.5 CA1-body\n")
        (stats / "samseg.stats").write_text(
            f"# Measure Intra-Cranial, 150000{number}.0, mm^3\n# Measure Left-Putamen, 400{number}.5, mm^3\n"
        )
    inputs = load(participants=people(3), features=tmp_path / "*/stats/*", target="age")
    space, values = inputs.table
    expected = {"lh_insula_w-g.pct": 22.5, "rh_CA1-body": 502.5, "Left-Putamen": 4002.5}
    assert dict(zip(space.labels, values[1], strict=True)) == expected


def test_fastsurfer_needs_no_option(tmp_path):
    for number in (1, 2, 3):
        save_stats(tmp_path / f"sub-{number}", number)
        stats = tmp_path / f"sub-{number}" / "stats"
        (stats / "aseg+DKT.stats").write_text(
            (stats / "aseg.stats").read_text().replace("Left-Hip", "ctx-lh-")
        )
        for side in ("lh", "rh"):
            (stats / f"{side}.aparc.stats").rename(stats / f"{side}.aparc.DKTatlas.mapped.stats")
    for options in ({}, {"parcellation": "aparc.DKTatlas"}):
        values = load(participants=people(3), freesurfer=tmp_path, target="age", **options).table[1]
        assert list(values[1]) == [7002, 4002, 2.02, 3.02]
    with pytest.raises(InputError, match=r"among those that it has: aparc.DKTatlas.mapped\.$"):
        load(False, freesurfer=tmp_path, parcellation="aparc.a2009s")
    for path in [*tmp_path.glob("*/stats/?h.*"), *tmp_path.glob("*/stats/aseg.stats")]:
        path.unlink()
    space, values = load(participants=people(3), freesurfer=tmp_path, target="age").table
    assert dict(zip(space.labels, values[1], strict=True)) == {"Left-Thalamus": 7002, "ctx-lh-pocampus": 4002}
    with pytest.raises(InputError, match="Pass --measures aseg"):
        load(False, freesurfer=tmp_path, measures="thickness")


def test_stats_files_outside_a_stats_folder_keep_their_subjects(tmp_path):
    for number in (1, 2):
        save_stats(tmp_path / f"sub-{number}", number)
        for copy in (f"sub-{number}/aseg.stats", f"{number}_aseg.stats"):
            shutil.copy(tmp_path / f"sub-{number}/stats/aseg.stats", tmp_path / copy)
    for pattern, prefix in (("*/aseg.stats", "sub-"), ("*.stats", "")):
        inputs = load(False, features=tmp_path / pattern)
        found = dict(zip(inputs.cohort.subjects, inputs.table[1][:, 0], strict=True))
        assert found == {f"{prefix}1": 7001, f"{prefix}2": 7002}
    shutil.copy(tmp_path / "1_aseg.stats", tmp_path / "volumes.stats")
    with pytest.raises(InputError, match=r"volumes.stats: has been renamed"):
        load(False, features=tmp_path / "*.stats")


def test_head_size_is_no_region_in_any_version():
    sizes = [
        "IntraCranialVol",
        "EstimatedTotalIntraCranialVol",
        "SegmentedTotalIntracranialVol",
        "sTIV",
        "ICV",
    ]
    sizes += ["lh_eTIV_thickness", "SuperTentorialVol", "BrainVol-to-eTIV", "total intracranial", "eTIV.1"]
    regions = ["Left-Caudate", "Brain-Stem", "lh_insula_thickness"]
    values = np.random.default_rng(0).normal(4000, 300, (12, len(sizes + regions)))
    table = pd.DataFrame(values, people().participant_id, sizes + regions)
    assert (
        list(load(participants=people(), features=table, target="age", regions_only=True).table[0].labels)
        == regions
    )
