"""Everyday jobs, each beside the released commit or a simpler job, in one run.

    python benchmarks/everyday.py SCRATCH_FOLDER DATA_FOLDER [--only abide|small|weighted|levels|large]

DATA_FOLDER holds ``abide/``; the other cohorts are simulated. Needs Linux, git and 20 minutes on two cores.
"""

import argparse
import subprocess
import sys
from pathlib import Path

import numpy as np
from cohorts import cohort_of, problems
from timing import checkout, measure, seconds, simulate_images, simulate_sites

from nipype_confound.data.cohort import Variable
from nipype_confound.data.permutations import draw_permutations
from nipype_confound.data.splits import make_plan
from nipype_confound.options.table import DesignOptions

RELEASE = "e4a20cf"
SMALL_JOB = """
import sys, timeit, pandas, statistics
from nipype_confound import run_analysis
people = pandas.read_csv(sys.argv[1] + "/participants.tsv", sep="\\t", index_col=0)
regions = pandas.read_csv(sys.argv[1] + "/regions.csv", index_col=0)
options = dict(target="score", confounds="site", strategies="images-only", permutations=0, quiet=True)
times = timeit.repeat(lambda: run_analysis(participants=people, features=regions, **options), "gc.enable()",
                      number=1, repeat=8, globals={"gc": __import__("gc")})
print(statistics.median(times[1:]))
"""


def abide(scratch: Path, data: Path) -> None:
    inputs = [
        *("--participants", data / "abide/Phenotypic_V1_0b_preprocessed1.csv", "--quiet"),
        *("--features", *sorted(data.glob("abide/?h.aparc_table_thickness.tsv"))),
        *("--target", "DX_GROUP", "--positive-class", 1, "--confounds", "SITE_ID", "SEX", "AGE_AT_SCAN"),
    ]
    ours = measure("run", scratch / "abide", *inputs)
    released = measure("run", scratch / "abide-released", *inputs, tree=checkout(RELEASE, scratch))
    print(f"ABIDE: {ours}; {ours.seconds / released.seconds:.2f} of the release's {released.seconds:.1f} s")


def small(scratch: Path, data: Path) -> None:
    simulate_sites(scratch / "small", 100, 30, 3)
    ours, released = (
        float(subprocess.check_output([sys.executable, "-c", SMALL_JOB, scratch / "small"], cwd=tree))
        for tree in (None, checkout(RELEASE, scratch))
    )
    print(f"run_analysis again: {ours:.2f} s; {ours / released:.2f} of the release's {released:.2f} s")


def weighted(scratch: Path, data: Path) -> None:
    for n_subjects in (800, 4000):
        inputs = simulate_images(scratch / f"small-images-{n_subjects}", n_subjects, 5000)
        ours, plain = (
            measure("run", scratch / "weighted", *inputs, "--strategies", name, "--quiet")
            for name in ("weighted", "images-only")
        )
        ratio = ours.seconds / plain.seconds
        print(f"weighted, {n_subjects:,} subjects x 5,000 voxels: {ours}; {ratio:.1f} times images-only")
        print(f"  One split's 500 refits alone: {refits_ratio(n_subjects):.1f} times")


def refits_ratio(n_subjects: int) -> float:
    """Of `weighted` to `images-only`, without the kernels and the scoring. Sex is tied to the score."""
    rng = np.random.default_rng(0)
    sex = rng.integers(2, size=n_subjects)
    score = sex + rng.normal(size=n_subjects)
    cohort = cohort_of(Variable("score", score), Variable("sex", 1.0 * sex, ("F", "M")))
    features = np.column_stack([score, sex]) @ rng.normal(0, 0.1, (2, 5000))
    features += rng.normal(size=features.shape)
    plan = make_plan(cohort, DesignOptions(design="holdout", train_size=n_subjects * 9 // 10), 0)
    shuffled = score[draw_permutations(cohort, plan, "observed", 500, 0)]
    fitters = problems(cohort, features, plan.splits[0], ["weighted", "images-only"])

    def refits(name: str) -> float:
        fitter = fitters[name]
        return min(seconds(lambda: fitter.predict(shuffled, quickly=name == "weighted")) for _ in range(3))

    return refits("weighted") / refits("images-only")


def levels(scratch: Path, data: Path) -> None:
    for n_sites in (50, 100, 200):
        inputs = simulate_sites(scratch / f"levels-{n_sites}", 1200, 20, n_sites)
        print(f"1,200 subjects x 20 regions, {n_sites} sites:", measure("run", scratch / "levels", *inputs))


def large(scratch: Path, data: Path) -> None:
    inputs = [*simulate_sites(scratch / "sites-50000", 50_000, 500, 20), "age", "--memory-gb", 4]
    print("50,000 subjects x 500 regions, 20 sites and age:", measure("run", scratch / "large", *inputs))


if __name__ == "__main__":
    parts = {part.__name__: part for part in (abide, small, weighted, levels, large)}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("scratch", type=Path)
    parser.add_argument("data", type=Path)
    parser.add_argument("--only", choices=parts)
    arguments = parser.parse_args()
    for name, part in parts.items():
        if arguments.only in (None, name):
            part(arguments.scratch.absolute(), arguments.data.absolute())
