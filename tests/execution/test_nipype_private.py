"""What execution/nipype_private.py relies on. If Nipype changes it, these tests say so."""

import ast
import inspect
from pathlib import Path

import nipype
import pytest
from nipype import MapNode, Node, Workflow
from nipype.interfaces.utility import Merge
from nipype.pipeline import plugins

import nipype_confound
from nipype_confound.execution import nipype_private
from nipype_confound.execution.nipype_private import HookedNode, all_nodes, write_crash_file

CHANGED = f"Nipype {nipype.__version__} has changed a private part: adapt execution/nipype_private.py."


@pytest.mark.parametrize(
    ("owner", "name", "parameters"),
    [
        (Node, "_get_inputs", ["self"]),
        (Node, "_get_hashval", ["self"]),
        (Node, "_run_interface", ["self", "execute", "updatehash"]),
        (Workflow, "_get_all_nodes", ["self"]),
    ],
)
def test_the_methods_exist(owner, name, parameters):
    assert hasattr(owner, name), CHANGED
    assert list(inspect.signature(getattr(owner, name)).parameters) == parameters, CHANGED


def test_the_hooks_are_called_in_order_and_decide_the_cache(tmp_path):
    calls = []

    class Watched(HookedNode):
        def before_inputs(self):
            calls.append("inputs")

        def digest(self, nipypes_digest, inputs):
            calls.append("digest")
            return "0" * 32

        def after_work(self):
            calls.append("work" if self.result_file.exists() else "no result")

        def __reduce__(self):
            return str, ()

    for value, expected in ((1, ["inputs", "digest", "work"]), (2, ["inputs", "digest"])):
        calls.clear()
        node = Watched(Merge(1), "merge", base_dir=str(tmp_path))
        node.inputs.in1 = value
        assert node.run().outputs.out == [1], CHANGED
        assert list(dict.fromkeys(calls)) == expected and calls.count("digest") == 1, CHANGED


def test_memory_nested_workflows_and_crash_files(tmp_path):
    node, inner, outer = HookedNode(Merge(1), "merge"), Workflow("inner"), Workflow("outer")
    inner.add_nodes([node])
    outer.add_nodes([inner])
    node.set_memory(3)
    assert node.mem_gb == 3 and all_nodes(outer) == {node}, CHANGED

    node.base_dir = str(tmp_path)
    node.config = {"execution": {"crashdump_dir": str(tmp_path), "crashfile_format": "txt"}}
    write_crash_file(node, "the fault")
    assert ["the fault" in path.read_text() for path in tmp_path.glob("crash-*.txt")] == [True], CHANGED


def test_no_other_module_uses_a_private_name_of_nipypes_engine():
    engine = (
        MapNode(Merge(1), ["in1"], "node"),
        Workflow("workflow"),
        plugins.SLURMPlugin(),
        plugins.MultiProcPlugin,
    )
    private = {name for each in engine for name in dir(each) if name[0] == "_" and name[1] != "_"}
    private -= {"_run_interface"}  # also the documented way to write an interface
    for path in set(Path(nipype_confound.__file__).parent.rglob("*.py")) - {Path(nipype_private.__file__)}:
        source = path.read_text(encoding="utf-8")
        for part in ast.walk(ast.parse(source)):
            if isinstance(part, ast.Attribute) and part.attr in private:
                is_its_own = ast.unparse(part.value) == "self" and "execution" not in path.parts
                assert is_its_own, f"{path.name} uses {part.attr}: move that to execution/nipype_private.py"
            if isinstance(part, ast.ImportFrom) and part.module.split(".")[0] == "nipype":
                assert not any(alias.name[0] == "_" for alias in part.names), path.name
