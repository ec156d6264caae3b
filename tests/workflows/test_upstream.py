"""Nipype's own preprocessing interfaces, connected with no glue.

SPM, CAT12 and FreeSurfer are not run. Their real interface classes list the outputs, and only the
external call is replaced, by a function that writes simulated files where the program would.
"""

import os
import re
from pathlib import Path

import numpy as np
import pytest
from nipype import MapNode, Node, Workflow
from nipype.interfaces import cat12, freesurfer, spm
from support.files import (
    cortex,
    groups,
    inside,
    people,
    regions,
    run,
    save,
    save_image,
    save_stats,
    save_surface,
    thickness,
    volume,
    volumes,
)

from nipype_confound.interfaces.inputs import LoadCohort, LoadTables
from nipype_confound.store.cohort import read_cohort
from nipype_confound.store.features import FeatureFile
from nipype_confound.workflows.features import init_features_wf

ORDER = (3, 1, 2)
SUBJECTS = [f"sub-{number}" for number in ORDER]


def number_of(path):
    return int(re.findall(r"sub-(\d)", str(path))[-1])


def write_class(folder, prefix, source, tissue=1):
    """Grey matter is the subject's volume, and the other classes are something else."""
    save_image(Path(folder, prefix + Path(source).name), volume(number_of(source) + 100 * (tissue - 1)))


def segment(inputs):
    for path in inputs.channel_files:
        Path(path.replace(".nii", "_seg8.mat")).touch()
        for tissue in (1, 2):
            write_class(Path(path).parent, f"mwc{tissue}", path, tissue)


def normalise(inputs):
    Path(Path(inputs.template_file).stem + "_2mni.mat").touch()
    for path in inputs.apply_to_files:
        write_class(".", "smw", path)


def smooth(inputs):
    for path in inputs.in_files:
        write_class(Path(path).parent, "s", path)


def cat_segment(inputs):
    (path,) = inputs.in_files
    folder, name = Path(path).parent, Path(path).stem
    for prefix in ("mwp1", "mwp2", "mwp3", "wmi"):
        write_class(folder / "mri", prefix, path)
    others = [f"surf/{side}.{kind}.{name}.gii" for side in ("lh", "rh") for kind in ("central", "sphere")]
    for other in (*others, f"report/cat_{name}.xml", f"label/catROIs_{name}.xml", f"label/catROI_{name}.xml"):
        (folder / other).parent.mkdir(exist_ok=True)
        (folder / other).touch()


def recon_all(inputs):
    save_stats(Path(inputs.subjects_dir, inputs.subject_id), number_of(inputs.subject_id))


def mris_preproc(inputs):
    frames = np.stack([thickness(number_of(subject), inputs.hemi) for subject in inputs.subjects], axis=-1)
    save_surface(Path(f"concat_{inputs.hemi}_{inputs.target}.mgz").absolute(), frames)


@pytest.fixture
def pipeline(tmp_path, monkeypatch):
    """Run an upstream node into our workflow, and give the features in the cohort's order."""
    monkeypatch.setattr(spm.base.Info, "getinfo", lambda *_, **__: {"name": "SPM12", "release": "7771"})

    def connect_and_run(node, program, connections, **options):
        def call(self, runtime, **_):
            program(self.inputs)
            runtime.returncode = 0
            return runtime

        monkeypatch.setattr(type(node.interface), "_run_interface", call)
        participants, features, masking = groups(
            participants=save(people(3), tmp_path / "p.csv"), target="age", **options
        )
        ours = init_features_wf(participants=participants, features=features, masking=masking)
        workflow = Workflow("study")
        workflow.connect(
            [(node, ours, [(output, f"inputnode.{field}") for output, field in connections.items()])]
        )
        outputs = run(workflow, tmp_path)
        cohort = read_cohort(outputs["load"].cohort_file)
        assert list(cohort.subjects) == sorted(SUBJECTS)
        return FeatureFile(outputs["assemble"].features_file, cohort.scans).read()

    return connect_and_run


@pytest.fixture
def scans(tmp_path):
    files = volumes(tmp_path / "raw", 3, "sub-{}_T1w.nii")
    return [files[number - 1] for number in ORDER]


@pytest.mark.parametrize("mapped", [False, True])
def test_new_segment(pipeline, scans, mapped):
    interface = spm.NewSegment(tissues=[((scans[0], n), 1, (False, False), (False, True)) for n in (1, 2)])
    node = MapNode(interface, "channel_files", "segment") if mapped else Node(interface, "segment")
    node.inputs.channel_files = scans
    np.testing.assert_array_equal(
        pipeline(node, segment, {"modulated_class_images": "images"}), inside([1, 2, 3])
    )


def test_dartel(pipeline, scans):
    interface = spm.DARTELNorm2MNI(
        template_file=scans[0], flowfield_files=scans, apply_to_files=scans, modulate=True
    )
    values = pipeline(Node(interface, "dartel"), normalise, {"normalized_files": "images"})
    np.testing.assert_array_equal(values, inside([1, 2, 3]))


def test_smooth(pipeline, scans):
    values = pipeline(Node(spm.Smooth(in_files=scans), "smooth"), smooth, {"smoothed_files": "images"})
    np.testing.assert_array_equal(values, inside([1, 2, 3]))


def test_cat12(pipeline, scans):
    node = MapNode(cat12.CAT12Segment(), "in_files", "cat12")
    node.inputs.in_files = scans
    np.testing.assert_array_equal(
        pipeline(node, cat_segment, {"gm_modulated_image": "images"}), inside([1, 2, 3])
    )


@pytest.mark.parametrize(
    "connections",
    [{"subjects_dir": "freesurfer"}, {"aseg_stats": "aseg_stats", "aparc_stats": "aparc_stats"}],
)
def test_recon_all(pipeline, tmp_path, connections):
    node = MapNode(freesurfer.ReconAll(subjects_dir=tmp_path), "subject_id", "recon")
    node.inputs.subject_id = SUBJECTS
    expected = [[7000 + n, 4000 + n, 2 + n / 100, 3 + n / 100] for n in (1, 2, 3)]
    np.testing.assert_array_equal(pipeline(node, recon_all, connections), expected)


def test_mris_preproc(pipeline):
    node = MapNode(freesurfer.MRISPreproc(target="fsaverage", subjects=SUBJECTS), "hemi", "stack")
    node.inputs.hemi = ["rh", "lh"]
    values = pipeline(node, mris_preproc, {"out_file": "images"}, subject_ids=SUBJECTS)
    np.testing.assert_array_equal(values, cortex([1, 2, 3]))


def test_the_cache_sees_the_files_behind_a_glob(tmp_path):
    files, table = volumes(tmp_path / "maps", 3), save(people(4), tmp_path / "people.csv")

    def features():
        participants, features, masking = groups(participants=table, target="age", images=tmp_path / "maps/*")
        workflow = init_features_wf(participants=participants, features=features, masking=masking)
        path = run(workflow, tmp_path)["assemble"].features_file
        return os.stat(path).st_mtime_ns, FeatureFile(path).read()

    assert features()[0] == features()[0]
    save_image(Path(files[0]), volume(8))
    save_image(tmp_path / "maps/sub-4_gm.nii.gz", volume(4))
    np.testing.assert_array_equal(features()[1], inside([8, 2, 3, 4]))


def test_tables_and_cohort_load_as_separate_nodes(tmp_path):
    table = save(regions().rename(lambda name: name.removeprefix("sub-")), tmp_path / "regions.csv")
    tables = Node(LoadTables(features=table), "tables")
    cohort = Node(
        LoadCohort(participants=save(people(3), tmp_path / "people.csv"), confounds=["sex"]), "cohort"
    )
    workflow = Workflow("by_hand")
    workflow.connect(tables, "features_file", cohort, "features_file")
    outputs = run(workflow, tmp_path)
    loaded = read_cohort(outputs["cohort"].cohort_file)
    assert (list(loaded.subjects), list(loaded.scans)) == (["sub-1", "sub-2", "sub-3"], ["1", "2", "3"])
    np.testing.assert_array_equal(
        FeatureFile(outputs["tables"].features_file, loaded.scans).read(), regions()[:3]
    )
