"""Decomposed kernels on disk. Each is one flat array, because netCDF is slow to make many small ones."""

import math
from collections.abc import Iterable, Sequence

from nipype_confound.errors import InputError
from nipype_confound.methods.models.components import Components
from nipype_confound.methods.sample.splits import Split
from nipype_confound.store import netcdf


def write_kernels(
    path: netcdf.StrPath, kernels: Iterable[tuple[str, Split, Components]], notes: list[str]
) -> None:
    """Store each as it is made. `notes` is read last, so the making may add to it."""
    shapes = {}
    with netcdf.creating(path, "kernels", netcdf.Stored()) as file:
        for transform, split, components in kernels:
            name = f"{transform}_{split.key}"
            shapes[name] = {part: array.shape for part, array in vars(components).items()}
            places = _places(shapes[name])
            # A netCDF dimension of length 0 would be unlimited.
            file.dimensions[f"{name}_value"] = 1 + max(place.stop for place in places.values())
            variable = file.create_variable(name, (f"{name}_value",), float)
            for part, place in places.items():
                variable[place] = getattr(components, part).ravel()
            del components  # or it would be held while the next one is made
        netcdf.set_meta(file, {"notes": notes, "shapes": shapes})


def read_components(paths: Sequence[netcdf.StrPath], transform: str, split: Split) -> Components:
    name = f"{transform}_{split.key}"
    for path in paths:
        with netcdf.opening(path, "kernels") as file:
            if name in file:
                shapes = netcdf.read_meta(file)["shapes"][name]
                return Components(
                    **{
                        part: file[name][place].reshape(shapes[part])
                        for part, place in _places(shapes).items()
                    }
                )
    raise InputError(f"The kernel files hold no '{transform}' features for the split {split.key}.")


def _places(shapes: dict[str, Sequence[int]]) -> dict[str, slice]:
    places, start = {}, 0
    for part, shape in shapes.items():
        places[part] = slice(start, start := start + math.prod(shape))
    return places
