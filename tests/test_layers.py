"""Imports point down the layers."""

import ast
import subprocess
import sys
from pathlib import Path

import pytest

import nipype_confound

PACKAGE = Path(nipype_confound.__file__).parent
LAYERS = [
    {"__init__", "__main__", "cli", "demo"},
    {"api"},
    {"workflows"},
    {"interfaces", "estimators"},
    {"report"},
    {"plotting"},
    {"analysis"},
    {"queries"},
    {"results", "anatomy"},
    {"execution"},
    {"io"},
    {"store"},
    {"data", "models", "evaluation", "numerics"},
    {"options"},
    {"errors", "_version", "wording"},
]
DEPTH = {name: depth for depth, layer in enumerate(LAYERS) for name in layer}
DISPLAY = {("results", "summary"), ("results", "notebook_html")}
"""The only imports that point up: `Results` makes them when it is asked to show itself."""


def imports(path):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name.split(".") for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0, "imports are absolute"
            yield from (f"{node.module}.{alias.name}".split(".") for alias in node.names)


@pytest.mark.parametrize("layer", sorted(DEPTH))
def test_a_layer_imports_only_from_its_own_depth_or_below(layer):
    paths = [*PACKAGE.glob(f"{layer}.py"), *PACKAGE.glob(f"{layer}/**/*.py")]
    assert paths
    for path in paths:
        for parts in imports(path):
            if parts[0] == "nipype_confound" and (layer, parts[-1]) not in DISPLAY:
                assert DEPTH[parts[1]] >= DEPTH[layer], f"{path.name} imports {'.'.join(parts)}"
            if DEPTH[layer] >= DEPTH["analysis"] and layer != "execution":
                assert parts[0] not in ("nipype", "matplotlib"), f"{path.name} imports {parts[0]}"


def test_every_module_has_a_layer():
    assert {path.relative_to(PACKAGE).parts[0].removesuffix(".py") for path in PACKAGE.rglob("*.py")} == set(
        DEPTH
    )


def test_an_analysis_in_memory_prints_its_results_without_nipype_or_matplotlib():
    program = """
import sys, numpy as np, pandas as pd
from nipype_confound import Results
from nipype_confound.analysis import analyse, cohort_of
values = np.random.default_rng(0).normal(size=(40, 4))
cohort = cohort_of(pd.DataFrame({"score": values[:, 0], "site": ["A", "B"] * 20}), "score", ["site"])
results = analyse(values, cohort, strategies=["images-only"], folds=2, permutations=0)
assert type(results) is Results and "Predicting score" in repr(results)
assert not {"nipype", "matplotlib", "nilearn"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", program], check=True)
