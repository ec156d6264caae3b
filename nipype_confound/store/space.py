"""A feature space, as the part of a file that labels its ``feature`` dimension."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import xarray as xr

from nipype_confound.methods.sample.cohort import Array
from nipype_confound.spaces import SPACES, BlockSpace, FeatureSpace
from nipype_confound.store import netcdf
from nipype_confound.store.views import free_name, storable


def feature_labels(space: FeatureSpace) -> xr.Dataset:
    """The features, with their places and the user's further labels as coordinates."""
    coordinates = {
        free_name(name): ("feature", storable(values)) for name, values in space.coordinates().items()
    }
    return xr.Dataset(coords={"feature": space.labels, **coordinates})


def pack_space(space: FeatureSpace) -> netcdf.Stored:
    parts = space.parts()
    prefixes = ["space"] if len(parts) == 1 else [f"space{number}" for number in range(len(parts))]
    arrays = {
        f"{prefix}_{name}": (f"{prefix}_{name}_index", values)
        for prefix, part in zip(prefixes, parts.values(), strict=True)
        for name, values in part.arrays.items()
    }
    blocks = [
        _described(part) | {"name": name, "size": len(part.labels), "numbered": not len(part.names)}
        for name, part in parts.items()
    ]
    meta = _described(space) | ({"blocks": blocks} if len(parts) > 1 else {})
    return netcdf.Stored(feature_labels(space).assign(arrays), meta={"space": meta})


def unpack_space(stored: netcdf.Stored) -> FeatureSpace:
    dataset, meta = stored.dataset, stored.meta["space"]
    labels = dataset["feature"].values
    if "blocks" not in meta:
        return _restored(dataset, meta, "space", labels, slice(None))
    blocks, start = {}, 0
    for number, block in enumerate(meta["blocks"]):
        columns = slice(start, start + block["size"])
        own = labels_within(block, labels[columns])
        blocks[block["name"]], start = _restored(dataset, block, f"space{number}", own, columns), columns.stop
    return BlockSpace(labels, blocks=blocks)


def labels_within(block: Mapping[str, Any], labels: Array) -> Array:
    """A block's own labels, from those that start with its name."""
    own = [label.removeprefix(f"{block['name']}:") for label in labels]
    return np.array(own, np.int64 if block["numbered"] else object)


def _described(space: FeatureSpace) -> dict[str, Any]:
    return {
        "kind": space.kind,
        "geometry": space.geometry,
        "arrays": list(space.arrays),
        "own_coordinates": {name: free_name(name) for name in space.own_coordinates},
    }


def _restored(
    dataset: xr.Dataset, meta: Mapping[str, Any], prefix: str, labels: Array, columns: slice
) -> FeatureSpace:
    arrays = {name: dataset[f"{prefix}_{name}"].values for name in meta["arrays"]}
    own = {name: dataset[at].values[columns] for name, at in meta["own_coordinates"].items()}
    return SPACES[meta["kind"]](labels, meta["geometry"], arrays, own)
