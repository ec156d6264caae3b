"""Imports point down the layers."""

import ast
from pathlib import Path

import pytest

import nipype_confound

PACKAGE = Path(nipype_confound.__file__).parent
LAYERS = [
    {"__init__", "__main__", "cli", "demo"},
    {"api"},
    {"workflows"},
    {"interfaces", "estimators"},
    {"report", "plotting", "analysis"},
    {"results"},
    {"execution"},
    {"io"},
    {"store"},
    {"data", "models", "evaluation", "numerics"},
    {"messages"},
    {"options"},
    {"errors", "_version", "wording"},
]
DEPTH = {name: depth for depth, layer in enumerate(LAYERS) for name in layer}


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
            if parts[0] == "nipype_confound":
                assert DEPTH[parts[1]] >= DEPTH[layer], f"{path.name} imports {'.'.join(parts)}"
            if DEPTH[layer] >= DEPTH["io"]:
                assert parts[0] not in ("nipype", "matplotlib"), f"{path.name} imports {parts[0]}"


def test_every_module_has_a_layer():
    assert {path.relative_to(PACKAGE).parts[0].removesuffix(".py") for path in PACKAGE.rglob("*.py")} == set(
        DEPTH
    )
