"""Small simulated cohorts on disk, and short ways to load them."""

import nibabel as nib
import numpy as np
import pandas as pd

from nipype_confound.interfaces.images import MaskImages
from nipype_confound.io.inputs import gather
from nipype_confound.io.new_subjects import rows_like
from nipype_confound.options.table import FeatureOptions, MaskOptions, ParticipantOptions
from nipype_confound.store.features import FeatureFile

SHAPE = (6, 7, 5)
AFFINE = np.array([[-2.0, 0, 0, 6], [0, 2, 0, -8], [0, 0, 3, -4], [0, 0, 0, 1]])


def groups(**options):
    return ParticipantOptions.pick(options), FeatureOptions.pick(options), MaskOptions.pick(options)


def load(need_target=True, **options):
    return gather(*groups(**options), need_target=need_target, need_features=False)


def reasons(cohort):
    """The words for each subject who was left out."""
    return {subject: reason.text for subject, reason in cohort.excluded}


def people(n=12):
    return pd.DataFrame(
        {
            "participant_id": [f"sub-{i}" for i in range(1, n + 1)],
            "age": 20.25 + 1.5 * np.arange(n),
            "sex": np.resize(["F", "M"], n),
            "site": np.resize(["Guys", "HH", "IOP"], n),
        }
    )


def regions(n=12):
    values = np.random.default_rng(0).uniform(1, 4, (n, 3)).round(4)
    return pd.DataFrame(values, columns=["insula", "cuneus", "fusiform"], index=people(n)["participant_id"])


def save(frame, path, **keywords):
    frame.to_csv(path, **{"index": frame.index.name is not None, **keywords})
    return path


def volume(number):
    """Positive inside, and zero on one face."""
    values = np.random.default_rng(number).uniform(0.1, 1, SHAPE).astype(np.float32)
    values[0] = 0
    return values


def save_image(path, values, affine=AFFINE):
    path.parent.mkdir(parents=True, exist_ok=True)
    nib.save(nib.Nifti1Image(values, affine), path)
    return str(path)


def volumes(folder, n=4, name="sub-{}_gm.nii.gz"):
    return [save_image(folder / name.format(i), volume(i)) for i in range(1, n + 1)]


def inside(numbers):
    """The features that default masking should give for these subjects' volumes."""
    return np.array([volume(number)[1:].ravel() for number in numbers])


def thickness(number, side):
    """A surface map whose first three vertices are the medial wall."""
    values = np.random.default_rng([number, side == "rh"]).uniform(1, 4, 20).astype(np.float32)
    values[:3] = 0
    return values


def cortex(numbers):
    return np.array([np.r_[thickness(n, "lh")[3:], thickness(n, "rh")[3:]] for n in numbers])


def save_surface(path, values):
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.suffix == ".gii":
        nib.save(nib.GiftiImage(darrays=[nib.gifti.GiftiDataArray(values)]), path)
    else:
        nib.save(nib.MGHImage(values.reshape(len(values), 1, 1, *values.shape[1:]), np.eye(4)), path)
    return str(path)


def save_stats(folder, number, thalamus="Left-Thalamus", sulcus="G_and_S_subcentral"):
    """A subject's stats files, in which every value tells the subject's number."""
    stats = folder / "stats"
    stats.mkdir(parents=True)
    measure = f"# Measure EstimatedTotalIntraCranialVol, eTIV, Estimated Total, {1e6 + number**2}, mm^3\n"
    (stats / "aseg.stats").write_text(
        f"{measure}# NRows 2\n# ColHeaders Index Volume_mm3 StructName\n"
        f"1 {7000 + number} {thalamus}\n2 {4000 + number} Left-Hippocampus\n"
    )
    for side, base in (("rh", 3), ("lh", 2)):
        (stats / f"{side}.aparc.stats").write_text(
            f"{measure}# ColHeaders StructName SurfArea ThickAvg\n"
            f"{sulcus} {500 + number} {base + number / 100}\n"
        )


def masked(folder, images, **options):
    folder.mkdir(exist_ok=True)
    return FeatureFile(MaskImages(images=images, **options).run(cwd=str(folder)).outputs.features_file)


def run(workflow, folder, plugin="Linear"):
    """Run a workflow, and give the outputs of its nodes by name."""
    workflow.base_dir = str(folder)
    workflow.config["execution"].update(
        crashdump_dir=str(folder), poll_sleep_duration=0.05, create_report=False
    )
    return {node.name: node.result.outputs for node in workflow.run(plugin)}


def read_like(space, inputs):
    """New subjects' features in a model's space, in the cohort's order."""
    rows = dict(rows_like(space, inputs))
    return np.array([rows[row] for row in range(len(inputs.cohort))], space.dtype)
