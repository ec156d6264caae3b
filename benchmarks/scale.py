"""How time and memory grow with subjects, voxels and permutations, on simulated data.

    python benchmarks/scale.py SCRATCH_FOLDER [--only tables|growth|images]

Needs Linux, about 20 GB of disk and 20 minutes on two cores.
"""

import argparse
from pathlib import Path

from timing import N_VOXELS, Measured, against_floor, floor, measure, simulate_images, simulate_table


def run(scratch: Path, inputs: list[object], *options: object, strategy: str = "images-only") -> Measured:
    """Ten-fold cross-validation, with 500 permutations unless the options say otherwise."""
    return measure("run", scratch / "scale", *inputs, "--strategies", strategy, "--quiet", *options)


def tables(scratch: Path) -> None:
    for n_subjects in (12_500, 25_000, 50_000):
        inputs = simulate_table(scratch / f"table-{n_subjects}", n_subjects, 500)
        print(f"{n_subjects:,} subjects x 500 regions:", run(scratch, inputs, "--memory-gb", 2), flush=True)


def growth(scratch: Path) -> None:
    for n_voxels in (N_VOXELS // 10, N_VOXELS):
        inputs = simulate_images(
            scratch / ("images-400" if n_voxels == N_VOXELS else "images-small"), 400, n_voxels
        )
        print(f"400 subjects x {n_voxels:,} voxels:", run(scratch, inputs), flush=True)
    print("The same with 5,000 permutations:", run(scratch, inputs, "--permutations", 5000), flush=True)


def images(scratch: Path) -> None:
    folder = scratch / "images-4000"
    measured = run(scratch, simulate_images(folder, 4000), "--memory-gb", 6)
    print(
        f"4,000 subjects x {N_VOXELS:,} voxels:", against_floor(measured, floor(folder, 10, 4000, 3600, 10))
    )


if __name__ == "__main__":
    parts = {part.__name__: part for part in (tables, growth, images)}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("scratch", type=Path)
    parser.add_argument("--only", choices=parts)
    arguments = parser.parse_args()
    for name, part in parts.items():
        if arguments.only in (None, name):
            part(arguments.scratch)
