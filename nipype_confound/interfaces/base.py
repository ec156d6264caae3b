"""What all of our interfaces share."""

import hashlib
from collections.abc import Collection, Iterable
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

from nipype.interfaces.base import BaseInterfaceInputSpec, SimpleInterface, isdefined, traits

from nipype_confound._version import __version__
from nipype_confound.errors import InputError
from nipype_confound.execution.nodes import limited_threads, recording_failure
from nipype_confound.interfaces.hashing import file_states
from nipype_confound.interfaces.traits import traits_of
from nipype_confound.io.files import flatten
from nipype_confound.options.base import Options
from nipype_confound.store import netcdf
from nipype_confound.store.digest import digest
from nipype_confound.store.lineage import (
    COHORT_SOURCE,
    OF_ONE_STRATEGY,
    Lineage,
    agreed,
    lineage_of,
    without,
)

Group = TypeVar("Group", bound=Options)
NODE_FILES = {
    **{f"{kind}_file": kind for kind in ("cohort", "features", "splits", "weights", "shuffles", "fit")},
    **{f"{kind}_file": kind for kind in ("audit", "power", "partial")},
    **{"kernel_files": "kernels", "null_files": "null"},
    **{"features_files": "features", "fit_files": "fit", "evaluation_files": "evaluation"},
}
"""The inputs that take another node's file, and the kind of file that each takes."""


@cache
def code_version() -> str:
    """The release and a digest of its source, since Nipype's cache does not look at code."""
    sources = sorted(Path(__file__).parents[1].rglob("*.py"))
    checksum = hashlib.sha256(b"".join(source.read_bytes() for source in sources))
    return f"{__version__}+{checksum.hexdigest()[:12]}"


class InputSpec(BaseInterfaceInputSpec):
    code_version = traits.Str(code_version(), usedefault=True, desc="re-runs the node after an upgrade")
    num_threads = traits.Range(
        low=1, value=1, usedefault=True, nohash=True, desc="threads that the node may use"
    )

    def get_hashval(self, hash_method: str | None = None) -> tuple[Any, str]:
        """Nipype's own hash sees neither the names of files, nor their companions, nor what a glob finds."""
        values, hashed = super().get_hashval(hash_method)
        try:
            unseen = self.unseen()
        except InputError:  # the node says what is wrong when it runs
            unseen = []
        hashed = digest(hashed, unseen) * 2  # Nipype expects 32 digits
        return [*values, ("unseen", hashed)], hashed

    def unseen(self) -> list[Any]:
        """What decides the result beside the traits' values."""
        return file_states(self.users_files())

    def users_files(self) -> Iterable[str]:
        """The files that are read, other than those of other nodes."""
        given = self.trait_get(hash_files=True)
        return [path for path in flatten([given[name] for name in sorted(given)]) if isinstance(path, str)]


def option_traits(*groups: type[Options], only: Collection[str] = ()) -> Any:
    """A base for an input spec, with one trait for each option in the groups, or for `only` some."""
    declared = {
        name: trait
        for group in groups
        for name, trait in traits_of(group).items()
        if name in only or not only
    }
    metaclass: Any = type(InputSpec)
    return metaclass("_" + "".join(group.__name__ for group in groups), (InputSpec,), declared)


class Step(SimpleInterface):
    """An interface that does its work in `_outputs_in`, with BLAS held to `num_threads`.

    First it refuses input files that do not belong together. Every file that it writes records their lineage.
    """

    def _run_interface(self, runtime: Any) -> Any:
        with (
            recording_failure(runtime),
            limited_threads(self.inputs.num_threads),
            netcdf.stamping(self._handed_on(self._lineage())),
        ):
            self._results.update(self._outputs_in(Path(runtime.cwd)))
        return runtime

    def _outputs_in(self, folder: Path) -> dict[str, Any]:
        """Load, compute and save into `folder`; return the values of the outputs."""
        raise NotImplementedError

    def _own_marks(self) -> Lineage:
        """The marks of this node's options, where its files' users must agree on them."""
        return {}

    def _handed_on(self, lineage: Lineage) -> Lineage:
        """The part of the inputs' lineage that the outputs depend on."""
        return lineage

    def _lineage(self) -> Lineage:
        lineages, names = {}, self.inputs.copyable_trait_names()
        for name in (name for name in NODE_FILES if name in names):
            for path in flatten(self._given(name)):
                lineages[f"{name} {path}"] = lineage_of(path, NODE_FILES[name])
        lineages[f"the inputs of {type(self).__name__}"] = self._own_marks()
        matched = {lineage.pop(COHORT_SOURCE, None) for lineage in lineages.values()} - {None}
        for name, lineage in lineages.items():
            if name.startswith("features_file") and lineage["features"] in matched:
                # A cohort that was loaded from adjusted features need not be the one that adjusted them.
                lineages[name] = {"features": lineage["features"]}
            elif "fit_files" in names:
                lineages[name] = without(lineage, OF_ONE_STRATEGY)
        return agreed(lineages)

    def _given(self, name: str, default: Any = None) -> Any:
        """An input's value, or `default` where it is not set."""
        value = getattr(self.inputs, name)
        return value if isdefined(value) else default

    def _options(self, group: type[Group]) -> Group:
        """The inputs that belong to one group of options."""
        return group.pick({name: self._given(name) for name in group.declarations()})
