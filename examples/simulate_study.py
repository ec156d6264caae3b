"""Write the simulated study of docs/tutorial.md: a participants table, and FreeSurfer's thickness tables.

    python examples/simulate_study.py FOLDER

The temporal cortex is thinner in people with poor memory, and all of the cortex thins with age. The clinic
recruited people with poorer memory than the campus did, and its scanner measures the frontal cortex as
thinner. Sex affects nothing. As in a real study, two scores are missing and one scan was lost.
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd

TEMPORAL = "entorhinal fusiform inferiortemporal middletemporal parahippocampal superiortemporal temporalpole"
FRONTAL = (
    "caudalmiddlefrontal frontalpole lateralorbitofrontal medialorbitofrontal parsopercularis parsorbitalis "
    "parstriangularis rostralmiddlefrontal superiorfrontal"
)
OTHERS = (
    "bankssts caudalanteriorcingulate cuneus inferiorparietal insula isthmuscingulate lateraloccipital "
    "lingual paracentral pericalcarine postcentral posteriorcingulate precentral precuneus "
    "rostralanteriorcingulate superiorparietal supramarginal transversetemporal"
)
REGIONS = sorted(f"{TEMPORAL} {FRONTAL} {OTHERS}".split())
N_SUBJECTS = 300


def write_study(folder: Path) -> None:
    rng = np.random.default_rng(0)
    subjects = [f"sub-{number:03d}" for number in range(1, N_SUBJECTS + 1)]
    at_clinic, age = rng.permutation(N_SUBJECTS) % 2, rng.uniform(60, 85, N_SUBJECTS)
    ability = 0.6 * (1 - 2 * at_clinic) - 0.03 * (age - 72) + 0.75 * rng.normal(size=N_SUBJECTS)
    memory = np.round(50 + 10 * ability).astype(int)
    people = pd.DataFrame(
        {
            "participant_id": subjects,
            "site": np.where(at_clinic, "clinic", "campus"),
            "sex": rng.choice(["F", "M"], N_SUBJECTS),
            "age": age.round(1),
            "memory": memory,
            "diagnosis": np.where(memory < 42, "impaired", "healthy"),
        }
    )
    people.loc[[16, 141], "memory"] = -999
    folder.mkdir(parents=True, exist_ok=True)
    people.to_csv(folder / "participants.csv", index=False)

    anatomy = ability + 0.5 * rng.normal(size=N_SUBJECTS)  # the score is not all in the brain
    expected = (
        rng.uniform(2.2, 2.9, len(REGIONS))
        + 0.06 * np.outer(anatomy, np.isin(REGIONS, TEMPORAL.split()))
        - 0.15 * np.outer(at_clinic, np.isin(REGIONS, FRONTAL.split()))
        - 0.003 * (age[:, None] - 72)
    )
    for side in ("lh", "rh"):
        thickness = pd.DataFrame(
            expected + rng.normal(0, 0.12, expected.shape),
            index=pd.Index(subjects, name=f"{side}.aparc.thickness"),
            columns=[f"{side}_{region}_thickness" for region in REGIONS],
        )
        thickness.drop("sub-230").to_csv(folder / f"{side}.tsv", sep="\t", float_format="%.3f")


if __name__ == "__main__":
    write_study(Path(sys.argv[1] if len(sys.argv) > 1 else "study"))
