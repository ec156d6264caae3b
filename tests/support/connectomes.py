"""Small simulated connectomes, and the files that hold them."""

import nibabel as nib
import numpy as np
import pandas as pd
from nibabel.cifti2 import BrainModelAxis, ParcelsAxis

REGIONS = ["LH_Vis_1", "LH_Default_1", "RH_Vis_1", "RH_Default_1", "Thalamus"]
CORTEX = BrainModelAxis.from_mask(np.ones(10), name="cortex_left")
PARCELS = ParcelsAxis.from_brain_models([(name, CORTEX[2 * i : 2 * i + 2]) for i, name in enumerate(REGIONS)])


def series(number, length=60):
    rng = np.random.default_rng(number)
    return pd.DataFrame(
        rng.normal(size=(length, 5)) + rng.normal(size=(length, 1)) * [1, -1, 1, -1, 0.5], columns=REGIONS
    )


def matrix(number):
    return series(number).corr()


def edges(numbers, transform=np.arctanh):
    return np.array([transform(matrix(number).to_numpy()[np.triu_indices(5, 1)]) for number in numbers])


def relmat(frame, path):
    """As XCP-D writes it."""
    path.parent.mkdir(parents=True, exist_ok=True)
    frame.to_csv(path, sep="\t", na_rep="n/a", index_label="Node")
    return str(path)


def relmats(folder, n=12, changed=None):
    """The files of subjects 1 to `n`, some of whom have the matrices in `changed`."""
    frames = {number: matrix(number) for number in range(1, n + 1)} | (changed or {})
    return [relmat(frame, folder / f"sub-{number}_relmat.tsv") for number, frame in frames.items()]


def without_region(number, region):
    frame = matrix(number).copy()
    frame.loc[region] = frame[region] = np.nan
    return frame


def save_cifti(path, values, *axes):
    nib.Cifti2Image(np.asarray(values, np.float32), axes).to_filename(path)
    return str(path)
