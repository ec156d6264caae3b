"""Finding the images of 2,000 subjects in a simulated sMRIPrep tree, against a plain glob.

python benchmarks/file_search.py [N_SUBJECTS]
"""

import glob
import sys
import tempfile
import timeit
from pathlib import Path

from nipype_confound.io.bids.dataset import find_images
from nipype_confound.options.table import BidsOptions

SPACE = "MNI152NLin2009cAsym"
VOLUMES = (
    "desc-preproc_T1w",
    "desc-brain_mask",
    "dseg",
    *(f"label-{x}_probseg" for x in ("GM", "WM", "CSF")),
)
NAMES = [
    *(f"{space}{name}.nii.gz" for space in ("", f"space-{SPACE}_") for name in VOLUMES),
    *(f"{space}{name}.json" for space in ("", f"space-{SPACE}_") for name in VOLUMES[:2]),
    *(
        f"hemi-{side}_{name}.surf.gii"
        for side in "LR"
        for name in ("pial", "white", "midthickness", "inflated")
    ),
]


def make_tree(root: Path, n_subjects: int) -> None:
    for number in range(n_subjects):
        folder = root / f"sub-{number:04}" / "anat"
        folder.mkdir(parents=True)
        for name in NAMES:
            (folder / f"sub-{number:04}_{name}").touch()


def main(n_subjects: int = 2000) -> None:
    with tempfile.TemporaryDirectory() as root:
        make_tree(Path(root), n_subjects)

        def plain() -> list[str]:
            return sorted(glob.glob(f"{root}/sub-*/anat/*_space-{SPACE}_label-GM_probseg.nii.gz"))

        def ours() -> list[str]:
            return [file.path for file in find_images(root, BidsOptions(space=SPACE))]

        assert ours() == plain()
        floor, taken = (min(timeit.repeat(search, number=1, repeat=5)) for search in (plain, ours))
    print(f"{n_subjects:,} subjects with {len(NAMES)} files each")
    print(f"glob {floor:.3f} s, by entities {taken:.3f} s: {taken / floor:.1f} times the glob")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
