"""What all of our interfaces share: options as traits, a cache that sees enough, and the lineage check."""

import contextlib
import hashlib
import inspect
import io
import math
import os
import pickletools
import re
import sys
import uuid
from collections.abc import Collection, Iterable
from contextlib import ExitStack
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any, TypeVar

import cloudpickle
from nipype.interfaces.base import (
    BaseInterfaceInputSpec,
    Directory,
    File,
    InputMultiObject,
    SimpleInterface,
    Undefined,
    isdefined,
    traits,
)

from nipype_confound._version import __version__
from nipype_confound.errors import InputError
from nipype_confound.execution.nodes import recording_failure
from nipype_confound.execution.resources import limited_threads
from nipype_confound.io.files import expand_all, flatten
from nipype_confound.io.sources.scans import companions
from nipype_confound.options.base import Declaration, Need, Options
from nipype_confound.store import netcdf
from nipype_confound.store.hdf5 import digest
from nipype_confound.store.lineage import (
    COHORT_SOURCE,
    OF_ONE_STRATEGY,
    Lineage,
    agreed,
    lineage_of,
    without,
)

_CLASS_TAG = re.compile(r"[0-9a-f]{32}")


def file_states(paths: Iterable[str]) -> list[tuple[str, int, int]]:
    """Return the name, size and time of each file and of its companions."""
    found = (path for named in paths for path in _with_companions(named) if os.path.isfile(path))
    return [(path, (stat := os.stat(path)).st_size, stat.st_mtime_ns) for path in found]


def estimator_digest(estimator: Any) -> str:
    """Return a digest of an estimator's parameters and code, of which a pickle holds only the name.

    The user's own modules count by the code that is loaded, and installed packages by their versions. An
    estimator whose code cannot be captured gets a new digest each time, so that it is never taken for known.
    """
    if (pickled := with_its_code(estimator)) is None:
        return uuid.uuid4().hex
    total = hashlib.sha256()
    for opcode, argument, _ in pickletools.genops(io.BytesIO(pickled)):
        if isinstance(argument, str):
            package = sys.modules.get(argument.partition(".")[0])
            # cloudpickle tags each class with a number that is new in every process.
            argument = _CLASS_TAG.sub("", argument) + str(getattr(package, "__version__", ""))
        total.update(repr((opcode.name, argument)).encode())
    return digest(total.hexdigest())


def with_its_code(estimator: Any) -> bytes | None:
    """Pickle an estimator with what it needs of the user's own modules, so that any process can load it."""
    with ExitStack() as registered:
        for module in filter(_is_users, list(sys.modules.values())):
            if module.__name__ not in cloudpickle.list_registry_pickle_by_value():
                cloudpickle.register_pickle_by_value(module)
                registered.callback(cloudpickle.unregister_pickle_by_value, module)
        try:
            return cloudpickle.dumps(estimator)
        except Exception:  # any object among a module's globals may refuse in a way of its own
            return None


def _with_companions(path: str) -> list[str]:
    """A BIDS sidecar says how a table is read."""
    sidecars = [f"{path.removesuffix('.tsv')}.json"] if path.endswith(".tsv") else []
    return [path, *companions(path), *sidecars]


def _is_users(module: Any) -> bool:
    """Whether a module is neither Python's, nor installed, nor ours."""
    if not isinstance(module, ModuleType) or sys.modules.get(module.__name__) is not module:
        return False
    path, package = vars(module).get("__file__"), module.__name__.partition(".")[0]
    is_known = package in sys.stdlib_module_names or package == "nipype_confound"
    return bool(path) and not is_known and not re.search(r"[/\\](site|dist)-packages[/\\]", str(path))


class Number(traits.BaseRange):
    """A range that takes a number in any spelling, such as ``"5"`` or ``5.0``, but never rounds it."""

    def __init__(self, kind: type, low: float, high: float, value: Any, **metadata: Any) -> None:
        self._kind = kind
        lowest, highest = (kind(end) if math.isfinite(end) else None for end in (low, high))
        super().__init__(low if lowest is highest is None else lowest, highest, value, **metadata)

    def validate(self, owner: Any, name: str, value: Any) -> Any:
        with contextlib.suppress(TypeError, ValueError, OverflowError):
            if (number := self._kind(value)) == value or float(number) == float(value):
                return super().validate(owner, name, number)
        return self.error(owner, name, value)


class NestedFiles(File):
    """Files or globs in a list of any nesting, which is what preprocessing interfaces give."""

    info_text = "a file, a glob, or a list of them in any nesting"

    def validate(self, owner: Any, name: str, value: Any, return_pathlike: bool = False) -> Any:
        if isinstance(value, list | tuple):
            return [self.validate(owner, name, item) for item in value if item not in (None, Undefined)]
        return super().validate(owner, name, value, return_pathlike)


def _trait(declared: Declaration) -> Any:
    # Nipype hashes any text that names a file by that file; only paths should be treated so.
    metadata: dict[str, Any] = {"desc": declared.help, "hash_files": declared.kind is os.PathLike}
    if declared.many:
        return InputMultiObject(_single(declared, None), **metadata)
    return _single(declared, declared.default, usedefault=declared.default is not None, **metadata)


def _single(declared: Declaration, default: Any, **metadata: Any) -> Any:
    if declared.choices:
        return traits.Enum(default or declared.choices[0], declared.choices, **metadata)
    if declared.kind in (int, float):
        return Number(declared.kind, declared.low, declared.high, default, **metadata)
    if declared.kind is os.PathLike:
        return (Directory if declared.metavar == "DIR" else File)(**metadata)
    if declared.kind is bool:
        return traits.Bool(default, **metadata)
    return traits.CStr("" if default is None else default, **metadata)


Group = TypeVar("Group", bound=Options)
NODE_FILES = {
    **{f"{kind}_file": kind for kind in ("cohort", "features", "splits", "weights", "shuffles", "fit")},
    **{f"{kind}_file": kind for kind in ("audit", "power", "partial", "curve")},
    **{"kernel_files": "kernels", "null_files": "null"},
    **{"features_files": "features", "fit_files": "fit", "evaluation_files": "evaluation"},
}
"""The inputs that take another node's file, and the kind of file that each takes."""


@cache
def code_version() -> str:
    """Return the release and a digest of its source, since Nipype's cache does not look at code."""
    sources = sorted(Path(__file__).parents[1].rglob("*.py"))
    checksum = hashlib.sha256(b"".join(source.read_bytes() for source in sources))
    return f"{__version__}+{checksum.hexdigest()[:12]}"


class InputSpec(BaseInterfaceInputSpec):
    """The inputs of every interface, with a hash that sees all that decides a result."""

    code_version = traits.Str(code_version(), usedefault=True, desc="re-runs the node after an upgrade")
    num_threads = traits.Range(
        low=1, value=1, usedefault=True, nohash=True, desc="threads that the node may use"
    )

    def get_hashval(self, hash_method: str | None = None) -> tuple[Any, str]:
        """Extend Nipype's hash, which misses files' names, their companions and what a glob finds."""
        values, hashed = super().get_hashval(hash_method)
        try:
            unseen = self.unseen()
        except InputError:  # the node says what is wrong when it runs
            unseen = []
        hashed = digest(hashed, unseen) * 2  # Nipype expects 32 digits
        return [*values, ("unseen", hashed)], hashed

    def unseen(self) -> list[Any]:
        """Return what decides the result beside the traits' values."""
        return file_states(self.users_files())

    def users_files(self) -> Iterable[str]:
        """Return the files that are read, other than those of other nodes."""
        given = self.trait_get(hash_files=True)
        named = [path for path in flatten([given[name] for name in sorted(given)]) if isinstance(path, str)]
        return named + expand_all(
            [path for path in flatten(given.get("participants")) if isinstance(path, str)]
        )


def option_traits(
    *groups: type[Options],
    only: Collection[str] = (),
    command: str | None = None,
    unmet: Collection[Need] = (),
) -> Any:
    """Make a base for an input spec, with a trait for each option in the groups.

    Parameters
    ----------
    *groups : subclasses of Options
    only : collection of str, optional
        Take just these options.
    command : str, optional
        Take just those that this command offers, less those with an `unmet` need.
    unmet : collection of Need, optional

    Returns
    -------
    type
    """
    declared = {
        name: _trait(each)
        for group in groups
        for name, each in (group.offered(command, unmet) if command else group.declarations()).items()
        if name in only or not only
    }
    metaclass: Any = type(InputSpec)
    return metaclass("_" + "".join(group.__name__ for group in groups), (InputSpec,), declared)


def _with_traits(docstring: str, input_spec: Any, output_spec: Any) -> str:
    """Put the sections Parameters and Returns before any others of a docstring."""
    lines = []
    for title, spec in (("Parameters", input_spec), ("Returns", output_spec)):
        declared = spec.class_traits(transient=None)
        lines += [title, "-" * len(title)]
        for name in sorted(declared, key=lambda name: (not declared[name].mandatory, name)):
            lines += [
                name + (" : required" if declared[name].mandatory else ""),
                f"    {declared[name].desc}",
            ]
        lines.append("")
    opening, *rest = re.split(r"\n\n(?=\w+\n---)", inspect.cleandoc(docstring), maxsplit=1)
    return "\n".join([opening, "", *lines, *rest])


class Step(SimpleInterface):
    """An interface that does its work in `_outputs_in`, with BLAS held to `num_threads`.

    First it refuses input files that do not belong together. Every file that it writes records their lineage.
    A subclass's docstring gets its Parameters and Returns from the specifications.
    """

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        if cls.__doc__ and cls.input_spec and cls.output_spec:
            cls.__doc__ = _with_traits(cls.__doc__, cls.input_spec, cls.output_spec)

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
        return group.pick(self.inputs.get_traitsfree())
