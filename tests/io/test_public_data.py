"""The public tables and images, against what plain pandas and nibabel read from them."""

import nibabel as nib
import numpy as np
import pandas as pd
import pytest
from support.files import load, masked

from nipype_confound import InputError

PHENOTYPES = "abide/Phenotypic_V1_0b_preprocessed1.csv"


@pytest.fixture
def data(shared):
    return shared / "data"


@pytest.mark.parametrize(
    ("pattern", "participants", "id_column", "target", "n_subjects"),
    [
        ("ixi/antsxnetThickness.csv", "ixi/participants.tsv", "scan_id", "age", 561),
        ("ixi/antsThickness.csv", "ixi/participants.tsv", "scan_id", "age", 557),
        ("ixi/IXI_aparc_thickness.csv", "ixi/participants.tsv", None, "age", 556),
        ("abide/*.tsv", PHENOTYPES, "FILE_ID", "DX_GROUP", 1027),
        ("aomic/derivatives/fs_stats/*.tsv", "aomic/participants.tsv", None, "age", 224),
    ],
)
def test_feature_tables(data, pattern, participants, id_column, target, n_subjects):
    inputs = load(
        features=data / pattern, participants=data / participants, id_column=id_column, target=target
    )
    ours = pd.DataFrame(inputs.table[1], inputs.cohort.subjects, inputs.table[0].labels)
    assert len(ours) == n_subjects
    for path in data.glob(pattern):
        plain = pd.read_csv(path, sep="\t" if path.suffix == ".tsv" else ",", index_col=0)
        np.testing.assert_allclose(ours[plain.columns], plain.loc[ours.index], rtol=1e-14)


def test_abide_numbers_find_their_rows(data):
    cohort = load(features=data / "abide/aseg_table.tsv", participants=data / PHENOTYPES, target="SEX").cohort
    plain = pd.read_csv(data / PHENOTYPES).query("FILE_ID != 'no_filename'")
    assert list(cohort.subjects) == [str(number) for number in sorted(plain["SUB_ID"])]


def test_phenotypes_and_features_in_one_table(data):
    path = data / "abide/FS_features_ABIDE_males.csv"
    with pytest.raises(InputError, match=r"'FIQ' holds -9999.*--na-values -9999"):
        load(features=path, target="AGE_AT_SCAN", confounds="FIQ")
    inputs = load(features=path, target="AGE_AT_SCAN", confounds="FIQ", na_values=-9999, columns="*_ThickAvg")
    plain = pd.read_csv(path, sep=";", index_col=0).query("FIQ > 0")
    assert set(inputs.cohort.subjects) == set(plain.index)
    assert any("'FIQ' is 0 for 27 subjects" in note for note in inputs.cohort.notes)
    np.testing.assert_allclose(inputs.table[1], plain.loc[inputs.cohort.subjects].filter(like="_ThickAvg"))


@pytest.mark.parametrize(
    ("dataset", "target"), [("ds000030", "age"), ("ds000117", "age"), ("ds000228", "ToM Booklet-Matched")]
)
def test_participants_files(data, dataset, target):
    path = data / "bids_tables" / dataset / "participants.tsv"
    cohort, plain = load(participants=path, target=target).cohort, pd.read_csv(path, sep="\t", index_col=0)
    assert dict(zip(cohort.subjects, cohort.target.values, strict=True)) == plain[target].dropna().to_dict()


@pytest.mark.parametrize(
    ("dataset", "target", "message"),
    [("ds000221", "age (5-year bins)", "holds '55-60'"), ("ds000248", "age", "no value for 'age'")],
)
def test_participants_files_with_no_usable_age(data, dataset, target, message):
    with pytest.raises(InputError, match=message):
        load(participants=data / "bids_tables" / dataset / "participants.tsv", target=target)


def test_grey_matter_maps_go_through_masking_and_back_unchanged(data, tmp_path):
    vbm = data / "aomic/derivatives/vbm"
    files = sorted(vbm.glob("subset/*/*_mod.nii.gz"))
    features = masked(tmp_path, files)
    assert len(files) == 10
    assert "nearly empty" in features.notes[0]
    for path, values in zip(files, features.read(), strict=True):
        image, original = features.space.to_volume(values), nib.load(path)
        assert np.array_equal(image.dataobj, original.dataobj) and np.array_equal(
            image.affine, original.affine
        )
    with pytest.raises(InputError, match=r"(?s)'sub-0001' has 2 images.*_mod.nii.gz.*_probseg.nii.gz"):
        load(participants=data / "aomic/participants.tsv", images=vbm / "subset/*/*.nii.gz", target="age")


def test_atlas_means_agree_with_nilearn(data, tmp_path):
    from nilearn.image import resample_to_img

    image = next(data.glob("aomic/derivatives/vbm/subset/sub-0001/*_mod.nii.gz"))
    atlas = data / "atlases/atlas_schaefer_200.nii.gz"
    features = masked(tmp_path, image, atlas=atlas, atlas_labels=data / "atlases/labels_schaefer_200.csv")
    labels, values = resample_to_img(atlas, image, "nearest").get_fdata(), nib.load(image).get_fdata()
    np.testing.assert_allclose(features.read()[0], [values[labels == i].mean() for i in range(1, 201)])
    assert features.space.labels[0] == "7Networks_LH_Vis_1"


def test_fsaverage_thickness(data, tmp_path):
    features = masked(tmp_path, str(data / "freesurfer/mgh_subject12345/surf/?h.*.mgh"))
    assert features.shape == (1, 149_955 + 149_926)
