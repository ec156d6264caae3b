"""A simulated cohort on the MNI grey-matter template, with a known effect and a site confound."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import nibabel as nib
import numpy as np
import pandas as pd
from scipy.ndimage import gaussian_filter

from nipype_confound._version import __version__
from nipype_confound.api.analysis import run_analysis
from nipype_confound.data.cohort import Array
from nipype_confound.errors import InputError
from nipype_confound.io.bids.derivative import check_folder
from nipype_confound.io.tables.table import write_tsv
from nipype_confound.numerics import stream
from nipype_confound.results import Results
from nipype_confound.store.locks import locked

_HIPPOCAMPI = ((-27, -20, -16), (27, -20, -16))
_MARKER = "SIMULATED.txt"


@dataclass(frozen=True)
class SimulatedCohort:
    """The files that `simulate_cohort` wrote."""

    participants: Path
    """A table of ``participant_id``, ``site``, ``sex``, ``score`` and ``diagnosis``."""
    images: list[Path]
    effect: Path
    """An image of where grey matter rises with the score."""


def simulate_cohort(
    folder: str | os.PathLike[str], *, n_subjects: int = 200, bias: float = 0.6, seed: int = 0
) -> SimulatedCohort:
    """Write simulated grey-matter maps of 4 mm voxels, and their participants table.

    Grey matter around both hippocampi rises with a memory ``score``, and a ``diagnosis`` marks the
    lower half of the scores. One of two sites shifts grey matter in a broad pattern of its own, and
    the site's correlation with the score is about `bias`. Sex affects nothing.

    Parameters
    ----------
    folder : str or path-like
        A new or empty folder, or one that this function filled before.
    n_subjects : int, default: 200
    bias : float, default: 0.6
        From 0 to below 1.
    seed : int, default: 0

    Returns
    -------
    SimulatedCohort
        The paths of the ``participants`` table, the ``images`` and the planted ``effect``.

    Examples
    --------
    >>> import tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     simulate_cohort(folder, n_subjects=3).images[0].name
    'sub-001_desc-simulated_GM.nii.gz'
    """
    folder = Path(folder)
    if not 0 <= bias < 1:
        raise InputError(f"bias must be at least 0 and below 1, not {bias}.")
    marker = folder / _MARKER
    if folder.exists() and any(folder.iterdir()) and not marker.exists():
        raise InputError(f"{folder} is not empty. Give the simulated cohort a folder of its own.")
    images = [folder / f"sub-{number:03d}_desc-simulated_GM.nii.gz" for number in range(1, n_subjects + 1)]
    cohort = SimulatedCohort(folder / "participants.tsv", images, folder / "planted_effect.nii.gz")
    recipe = f"Simulated by nipype_confound {__version__}: {n_subjects} subjects, bias {bias}, seed {seed}.\n"
    folder.mkdir(parents=True, exist_ok=True)
    marker.touch()
    with locked(folder / ".lock"):
        # Files that are already there keep their dates, so that an analysis of them can resume.
        if marker.read_text() != recipe or not all(
            map(Path.exists, [cohort.participants, cohort.effect, *images])
        ):
            marker.write_text("")
            for earlier in folder.glob("sub-*_desc-simulated_GM.nii.gz"):
                earlier.unlink()
            _write(cohort, bias, stream(seed, "simulation"))
            marker.write_text(recipe)
    return cohort


def _write(cohort: SimulatedCohort, bias: float, rng: np.random.Generator) -> None:
    from nilearn.datasets import load_mni152_gm_template

    n_subjects = len(cohort.images)
    template = load_mni152_gm_template(resolution=4)
    grey, affine = np.clip(template.get_fdata(), 0, 1), template.affine
    positions = nib.affines.apply_affine(affine, np.moveaxis(np.indices(grey.shape), 0, -1))
    effect = sum(np.exp(-((positions - centre) ** 2).sum(axis=-1) / (2 * 12**2)) for centre in _HIPPOCAMPI)
    scanner = _smooth_noise(rng, grey.shape, 4)
    sites = rng.permutation(n_subjects) % 2 * 2 - 1
    ability = bias * sites + np.sqrt(1 - bias**2) * rng.normal(size=n_subjects)
    for path, site, value in zip(cohort.images, sites, ability, strict=True):
        anatomy = value + 0.5 * rng.normal()  # the score is not all in the brain
        change = 0.12 * anatomy * effect + 0.02 * site * scanner + 0.08 * _smooth_noise(rng, grey.shape, 1.5)
        nib.save(nib.Nifti1Image(np.float32(grey * (grey > 0.05) * (1 + change)), affine), path)

    table = {
        "participant_id": [path.name.partition("_")[0] for path in cohort.images],
        "site": np.where(sites > 0, "North", "South"),
        "sex": rng.choice(["F", "M"], n_subjects),
        "score": np.round(50 + 10 * ability, 1),
        "diagnosis": np.where(ability < 0, "patient", "control"),
    }
    write_tsv(pd.DataFrame(table), cohort.participants)
    nib.save(nib.Nifti1Image(np.float32(effect * grey), affine), cohort.effect)


def run_demo(out_dir: str | os.PathLike[str], **options: Any) -> Results:
    """Simulate a biased cohort into the derivative's ``sourcedata`` folder, and analyse it."""
    check_folder(out_dir, "run")
    cohort = simulate_cohort(Path(out_dir) / "sourcedata" / "simulated", seed=options.get("seed", 0))
    inputs: dict[str, Any] = {
        "participants": cohort.participants,
        "images": cohort.images,
        "mask_threshold": 0.1,
    }
    title = "Simulated cohort: memory score from grey matter"
    return run_analysis(out_dir=out_dir, target="score", confounds=["site"], title=title, **inputs, **options)


def _smooth_noise(rng: np.random.Generator, shape: tuple[int, ...], width: float) -> Array:
    field = gaussian_filter(rng.standard_normal(shape, np.float32), width, mode="wrap")
    return field / field.std()
