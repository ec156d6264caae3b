"""Every use of Nipype's private parts. tests/execution/test_nipype_private.py checks what each relies on.

Our plugins need none: they implement `PluginBase.run`. Nor do interfaces, whose ``_run_interface`` and
``_results`` are the documented way to write one.
"""

from pathlib import Path
from typing import Any

from nipype import Node, Workflow
from nipype.pipeline.plugins.tools import report_crash


class HookedNode(Node):
    """A node with hooks at three points of its run."""

    def before_inputs(self) -> None:
        """Called before the connected inputs are fetched, and so before they are hashed."""

    def digest(self, nipypes_digest: str, inputs: Any) -> str:
        """The 32 hexadecimal digits under which the node's result is cached."""
        return nipypes_digest

    def after_work(self) -> None:
        """Called once the interface has succeeded and its result is saved; not when the cache serves it."""

    @property
    def result_file(self) -> Path:
        return Path(self.output_dir(), f"result_{self.name}.pklz")

    def set_memory(self, mem_gb: float) -> None:
        self._mem_gb = mem_gb

    def _get_inputs(self) -> None:
        self.before_inputs()
        super()._get_inputs()

    def _get_hashval(self) -> tuple[Any, str]:
        is_new = self._hashvalue is None  # type: ignore[has-type]
        inputs, digest = super()._get_hashval()
        if is_new:
            self._hashvalue = self.digest(digest, inputs)
        return inputs, self._hashvalue

    def _run_interface(self, execute: bool = True, updatehash: bool = False) -> Any:
        result = super()._run_interface(execute=execute, updatehash=updatehash)
        if execute:
            self.after_work()
        return result


def all_nodes(workflow: Workflow) -> set[Node]:
    """The nodes themselves, those of nested workflows too."""
    return workflow._get_all_nodes()


def write_crash_file(node: Node, traceback: str) -> None:
    """Keep a failed node's inputs and traceback in the workflow's ``crashdump_dir``."""
    report_crash(node, traceback=[traceback])
