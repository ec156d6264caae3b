"""Decomposed kernels on disk: one set of arrays for each feature transform and split."""

from collections.abc import Iterable, Sequence

from nipype_confound.errors import InputError
from nipype_confound.io import store
from nipype_confound.methods.components import Components
from nipype_confound.methods.splits import Split

_DIMS = {
    "basis": ("train", "component"),
    "eigenvalues": ("component",),
    "test_scores": ("test", "component"),
    "test_norms": ("test",),
}


def write_kernels(
    path: store.StrPath, kernels: Iterable[tuple[str, Split, Components]], notes: list[str]
) -> None:
    """Store each as it is made. `notes` is read last, so the making may add to it."""
    with store.creating(path, "kernels", store.Stored()) as file:
        for transform, split, components in kernels:
            group = file.create_group(f"{transform}_{split.key}")
            for name, dims in _DIMS.items():
                store.add_array(group, name, dims, getattr(components, name))
            del components  # or it would be held while the next one is made
        store.set_meta(file, {"notes": notes})


def read_components(paths: Sequence[store.StrPath], transform: str, split: Split) -> Components:
    for path in paths:
        with store.opening(path, "kernels") as file:
            if group := file.get(f"{transform}_{split.key}"):
                return Components(**{name: group[name][...] for name in _DIMS})
    raise InputError(f"The kernel files hold no '{transform}' features for the split {split.key}.")
