"""Real preprocessing and the analysis in one graph: N4 and Atropos on small simulated heads."""

import nibabel as nib
import numpy as np
import pytest
from nipype import MapNode, Workflow
from nipype.interfaces import ants
from support.files import people, run, save, save_image

from nipype_confound import load_results
from nipype_confound.workflows import init_confound_wf

OFFSETS = np.indices((24, 24, 24)) - 11.5
RADIUS = np.linalg.norm(OFFSETS, axis=0)
AFFINE = np.diag([4.0, 4, 4, 1])


def head(age, rng):
    """White matter inside a shell of grey matter that thins with age, in fluid, under a bias field."""
    white, brain = (np.clip(edge - RADIUS + 0.5, 0, 1) for edge in (5, 9.5 - (age - 20) / 12))
    tissue = 30 + 40 * brain + 40 * white
    bias = np.exp(np.tensordot(rng.normal(0, 0.005, 3), OFFSETS, 1))
    return np.where(RADIUS < 11, tissue * bias + rng.normal(0, 2, RADIUS.shape), 0).astype(np.float32)


@pytest.mark.system
def test_age_is_recovered_from_atropos_posteriors(tmp_path, program):
    program("N4BiasFieldCorrection"), program("Atropos")
    rng = np.random.default_rng(0)
    table = people(20).sample(frac=1, random_state=0)
    heads = [
        save_image(tmp_path / f"head{i}.nii", head(age, rng), AFFINE) for i, age in enumerate(table["age"])
    ]
    mask = save_image(tmp_path / "mask.nii", (RADIUS < 11).astype(np.uint8), AFFINE)

    n4 = ants.N4BiasFieldCorrection(dimension=3, mask_image=mask, n_iterations=[10], shrink_factor=2)
    correct = MapNode(n4, "input_image", "correct")
    correct.inputs.input_image = heads
    atropos = ants.Atropos(
        dimension=3,
        mask_image=mask,
        initialization="KMeans",
        number_of_tissue_classes=3,
        n_iterations=3,
        convergence_threshold=0,
        use_random_seed=False,
        save_posteriors=True,
    )
    segment = MapNode(atropos, "intensity_images", "segment")
    analysis = init_confound_wf(
        out_dir=tmp_path / "out",
        participants=save(people(20), tmp_path / "people.csv"),
        subject_ids=list(table["participant_id"]),
        target="age",
        confounds=["sex"],
        fwhm=8,
        mask_threshold=0.2,
        strategies=["images-only"],
        permutations=0,
    )
    workflow = Workflow("study")
    workflow.connect(correct, "output_image", segment, "intensity_images")
    workflow.connect(segment, "posteriors", analysis, "inputnode.images")
    run(workflow, tmp_path)

    predictions = load_results(tmp_path / "out").predictions
    assert np.corrcoef(predictions["observed"], predictions["predicted"])[0, 1] > 0.9
    (weights,) = (tmp_path / "out" / "group").glob("*_weight.nii.gz")
    assert nib.load(weights).get_fdata()[(RADIUS > 7.5) & (RADIUS < 9)].mean() < 0, (
        "grey matter is lost with age"
    )
