import numpy as np
import pytest
from support.files import AFFINE, load, masked, people, read_like, regions, save_image, volume, volumes

from nipype_confound import InputError


def test_columns_are_matched_by_name_and_extra_ones_ignored():
    space, _ = load(participants=people(), features=regions(), target="age").table
    new = regions().iloc[:1, ::-1].rename(columns=str.upper).assign(gap=np.nan, code=-9999, remark="89+")
    np.testing.assert_array_equal(read_like(space, load(False, features=new)), regions()[:1])
    with pytest.raises(InputError, match="lack 1 column of the model: 'cuneus'"):
        read_like(space, load(False, features=new.drop(columns="CUNEUS")))
    with pytest.raises(InputError, match="'cuneus' of 'sub-1'"):
        read_like(space, load(False, features=new.assign(CUNEUS=-9999)))


def test_one_new_subject_keeps_its_confounds():
    options = {
        "participants": people(1).assign(scanner=2.0),
        "features": regions(1),
        "categorical": "scanner",
    }
    cohort = load(False, confounds=["age", "site", "scanner"], **options).cohort
    assert np.isnan(cohort.target.values).all()
    assert [(c.levels, c.values[0]) for c in cohort.confounds] == [((), 20.25), (("Guys",), 0), (("2",), 0)]


@pytest.mark.parametrize("with_atlas", [False, True])
def test_images_are_read_as_in_training(tmp_path, with_atlas):
    files = volumes(tmp_path)
    atlas = {"atlas": save_image(tmp_path / "atlas.nii", np.ceil(3 * volume(7)))} if with_atlas else {}
    trained = masked(tmp_path, files, fwhm=4, mask_threshold=0.5, **atlas)
    inputs = load(False, images=files[2])
    assert list(inputs.cohort.subjects) == ["sub-3"]
    np.testing.assert_array_equal(read_like(trained.space, inputs), trained.read()[2:3])


def test_images_unlike_the_training_ones_are_refused(tmp_path):
    space, holed = masked(tmp_path, volumes(tmp_path)).space, volume(1)
    holed[2, 2, 2] = np.nan
    with pytest.raises(InputError, match=r"moved.nii does not match the model's images: is shifted"):
        read_like(
            space, load(False, images=save_image(tmp_path / "moved.nii", volume(1), AFFINE + np.eye(4, k=3)))
        )
    assert (
        np.isnan(read_like(space, load(False, images=save_image(tmp_path / "holed.nii", holed)))).sum() == 1
    )
    with pytest.raises(InputError, match="trained on volume images"):
        read_like(space, load(False, features=regions()))
