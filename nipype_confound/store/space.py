"""A feature space, as the part of a file that labels its ``feature`` dimension."""

import xarray as xr

from nipype_confound.spaces import SPACES, FeatureSpace
from nipype_confound.store import netcdf
from nipype_confound.store.views import free_name, storable


def feature_labels(space: FeatureSpace) -> xr.Dataset:
    """The features, with their places and the user's further labels as coordinates."""
    coordinates = {
        free_name(name): ("feature", storable(values)) for name, values in space.coordinates().items()
    }
    return xr.Dataset(coords={"feature": space.labels, **coordinates})


def pack_space(space: FeatureSpace) -> netcdf.Stored:
    arrays = {f"space_{name}": (f"space_{name}_index", values) for name, values in space.arrays.items()}
    meta = {
        "kind": space.kind,
        "geometry": space.geometry,
        "arrays": list(space.arrays),
        "own_coordinates": {name: free_name(name) for name in space.own_coordinates},
    }
    return netcdf.Stored(feature_labels(space).assign(arrays), meta={"space": meta})


def unpack_space(stored: netcdf.Stored) -> FeatureSpace:
    dataset, meta = stored.dataset, stored.meta["space"]
    arrays = {name: dataset[f"space_{name}"].values for name in meta["arrays"]}
    own = {name: dataset[at].values for name, at in meta.get("own_coordinates", {}).items()}
    kind = "atlas" if "regions" in arrays else meta["kind"]  # version 1 calls it a table
    return SPACES[kind](dataset["feature"].values, meta["geometry"], arrays, own)
