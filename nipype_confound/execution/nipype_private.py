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
        """Choose the key under which the node's result is cached.

        Parameters
        ----------
        nipypes_digest : str
            Nipype's hash of the inputs.
        inputs : list
            The inputs as Nipype hashed them.

        Returns
        -------
        str
            32 hexadecimal digits; by default, Nipype's.
        """
        return nipypes_digest

    def after_work(self) -> None:
        """Called once the interface has succeeded and its result is saved; not when the cache serves it."""

    @property
    def result_file(self) -> Path:
        """The file in which Nipype saves the node's result."""
        return Path(self.output_dir(), f"result_{self.name}.pklz")

    def set_memory(self, mem_gb: float) -> None:
        """Change the node's ``mem_gb``, which Nipype makes read-only.

        Parameters
        ----------
        mem_gb : float
            The estimate in GiB.
        """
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
    """List a workflow's nodes.

    Parameters
    ----------
    workflow : nipype.Workflow
        The workflow, with any that are nested in it.

    Returns
    -------
    set of nipype.Node
        The nodes themselves, not copies.
    """
    return workflow._get_all_nodes()


def write_crash_file(node: Node, traceback: str) -> None:
    """Save a failed node's inputs and traceback in the workflow's ``crashdump_dir``.

    Parameters
    ----------
    node : nipype.Node
        The node that failed.
    traceback : str
        Its traceback.
    """
    report_crash(node, traceback=[traceback])
