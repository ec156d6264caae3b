"""What all of our interfaces share."""

import hashlib
import os
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

import pandas as pd
from nipype.interfaces.base import (
    BaseInterfaceInputSpec,
    InputMultiObject,
    SimpleInterface,
    isdefined,
    traits,
)
from threadpoolctl import threadpool_limits

from nipype_confound._version import __version__
from nipype_confound.options.base import Declaration, Options

Group = TypeVar("Group", bound=Options)


@cache
def code_version() -> str:
    """The release and a digest of its source, since Nipype's cache does not look at code."""
    sources = sorted(Path(__file__).parents[1].rglob("*.py"))
    digest = hashlib.sha256(b"".join(source.read_bytes() for source in sources))
    return f"{__version__}+{digest.hexdigest()[:12]}"


class InputSpec(BaseInterfaceInputSpec):
    code_version = traits.Str(code_version(), usedefault=True, desc="re-runs the node after an upgrade")
    num_threads = traits.Int(1, usedefault=True, nohash=True, desc="threads that the node may use")


def option_traits(*groups: type[Options]) -> Any:
    """A base for an input spec, with one trait for each option in the groups."""
    declared = {name: item for group in groups for name, item in group.declarations().items()}
    name = "_" + "".join(group.__name__ for group in groups)
    metaclass: Any = type(InputSpec)
    return metaclass(name, (InputSpec,), {name: _trait(item) for name, item in declared.items()})


def _trait(declared: Declaration) -> Any:
    kinds = {int: traits.CInt, float: traits.CFloat, bool: traits.Bool, str: traits.CStr}
    make = kinds.get(declared.kind, traits.CStr)
    # Nipype hashes any text that names a file by that file; only paths should be treated so.
    metadata = {"desc": declared.help, "hash_files": declared.kind is os.PathLike}
    if declared.many:
        return InputMultiObject(traits.Enum(*declared.choices) if declared.choices else make(), **metadata)
    return traits.Enum(*declared.choices, **metadata) if declared.choices else make(**metadata)


def labelled(table: pd.DataFrame, **labels: str | int) -> pd.DataFrame:
    """A table with some constant columns put in front."""
    return table.assign(**labels)[[*labels, *table.columns]]


class Step(SimpleInterface):
    """An interface that does its work in `_outputs_in`, with BLAS held to `num_threads`."""

    def _run_interface(self, runtime: Any) -> Any:
        with threadpool_limits(self.inputs.num_threads):
            self._results.update(self._outputs_in(Path(runtime.cwd)))
        return runtime

    def _outputs_in(self, folder: Path) -> dict[str, Any]:
        """Load, compute and save into `folder`; return the values of the outputs."""
        raise NotImplementedError

    def _given(self, name: str, default: Any = None) -> Any:
        """An input's value, or `default` where it is not set."""
        value = getattr(self.inputs, name)
        return value if isdefined(value) else default

    def _options(self, group: type[Group]) -> Group:
        """The inputs that belong to one group of options."""
        return group.pick({name: self._given(name) for name in group.declarations()})
