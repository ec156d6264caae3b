"""What is known of a matrix's regions beside their order: names, networks and coordinates."""

import os
import re
from collections.abc import Sequence
from typing import Any

import nibabel as nib
import numpy as np
import pandas as pd

from nipype_confound.data.layouts import Grid
from nipype_confound.errors import InputError, listing
from nipype_confound.io.images.atlas import INDICES, NO_REGION, known_columns, read_labels, rows_of
from nipype_confound.io.images.reader import ImageFile
from nipype_confound.io.tables.cells import fold, quoted
from nipype_confound.io.tables.sources import read_table

_SCHAEFER = re.compile(r"(?:\d+Networks_)?[LR]H_([A-Za-z]+)_\w+")
_VOLUMES = (".nii", ".nii.gz", ".mgz", ".mgh", ".img", ".hdr")


def read_regions(sources: Sequence[Any]) -> pd.DataFrame | None:
    """Read the files of ``--regions``.

    Parameters
    ----------
    sources : sequence of str or DataFrame
        A label file, an atlas volume, or one of each. Of both, the regions that they share.

    Returns
    -------
    DataFrame or None
        One row for each region, with the columns that `read_labels` gives.
    """
    volumes = [each for each in sources if isinstance(each, str) and each.endswith(_VOLUMES)]
    tables = [each for each in sources if not (isinstance(each, str) and each.endswith(_VOLUMES))]
    if len(volumes) > 1 or len(tables) > 1:
        raise InputError("--regions takes one table, one atlas volume, or one of each.")
    table = read_labels(tables[0]) if tables else None
    if not volumes:
        return table
    centres = _centres(volumes[0])
    if table is None:
        return centres.reset_index()
    is_listed = centres.index.isin(table.filter(INDICES).to_numpy().ravel())
    centres = centres[is_listed] if is_listed.any() else centres
    rows = rows_of(table, centres.index.to_numpy(), "The table of --regions")
    return rows.assign(**{axis: centres[axis].to_numpy() for axis in "xyz"})


def from_coordinates(frame: pd.DataFrame) -> pd.DataFrame:
    """Take what an array's coordinates say of its regions.

    Parameters
    ----------
    frame : DataFrame
        One column for each coordinate.

    Returns
    -------
    DataFrame
        With the columns that `read_labels` gives.
    """
    return known_columns(read_table(frame.reset_index(drop=True), "regions"))


def described(geometry: dict, table: pd.DataFrame | None) -> dict:
    """A matrix's geometry with its regions' names, networks and positions, as far as they are known."""
    regions, further = geometry["regions"], {}
    if table is not None:
        rows = _rows_for(regions, geometry["named"], table)
        regions = list(rows["name"]) if "name" in rows else regions
        if twice := list(pd.Index(regions)[pd.Index(regions).duplicated()].unique()):
            raise InputError(f"--regions names more than one region {listing(quoted(twice))}.")
        if "network" in rows:
            further["networks"] = list(rows["network"])
        if set("xyz") <= set(rows) and np.isfinite(positions := rows[list("xyz")].to_numpy(float)).all():
            further["positions"] = positions.round(2).tolist()
    networks = [found[1] if (found := _SCHAEFER.fullmatch(name)) else "" for name in regions]
    inferred = {"networks": networks} if any(networks) else {}
    return geometry | inferred | further | {"regions": regions, "in_files": geometry["regions"]}


def _rows_for(regions: Sequence[str], are_named: bool, table: pd.DataFrame) -> pd.DataFrame:
    """Regions are found by their names or codes. Only those that have neither go by their order."""
    keys = [table["name"]] if "name" in table else []
    keys += [table[own].map("{:.0f}".format) for own in INDICES if own in table]
    wanted = [re.sub(r"^(\d+)\.0+$", r"\1", fold(name)) for name in regions]
    found = [table.set_axis(key.map(fold).to_numpy()) for key in keys]
    for rows in found if are_named else ():
        if set(wanted) <= set(rows.index) and len(rows := rows.loc[wanted].drop_duplicates()) == len(wanted):
            return rows
    if are_named and ("name" in table or (found and all(map(str.isdecimal, wanted)))):
        known = max((set(rows.index) for rows in found), key=lambda own: len(own.intersection(wanted)))
        lacking = [name for name, own in zip(regions, wanted, strict=True) if own not in known]
        fault = f"has no row for {listing(quoted(lacking), 4)}" if lacking else "has two rows for one region"
        raise InputError(
            f"--regions {fault}. Its names or its 'index' must be those in the matrices, "
            "and an atlas volume must hold every region."
        )
    if "index" in table:
        table = table.drop_duplicates([own for own in ("index", "name") if own in table])
    if len(table) == len(regions) + 1:  # one is the background
        if "index" in table:
            table = table[table["index"] != 0]
        elif "name" in table and NO_REGION.fullmatch(table["name"].iloc[0]):
            table = table[1:]
    if len(table) != len(regions):
        raise InputError(f"--regions has {len(table):,} regions, and the matrices have {len(regions):,}.")
    return table.sort_values("index", kind="stable") if "index" in table else table


def _centres(path: str) -> pd.DataFrame:
    """The mean position of each region's voxels, by its value."""
    file = ImageFile(path)
    if not isinstance(file.layout, Grid) or file.n_frames != 1:
        raise InputError(
            f"--regions: {os.path.basename(path)} is not a single volume, so it gives no coordinates."
        )
    (volume,) = file.frames()
    voxels = np.nonzero(volume > 0.5)
    if not len(voxels[0]) or np.abs(volume[voxels] - volume[voxels].round()).max() > 0.01:
        raise InputError(f"{path}: an atlas must hold whole numbers. This one may have been interpolated.")
    places = pd.DataFrame(
        nib.affines.apply_affine(file.layout.affine, np.transpose(voxels)), columns=list("xyz")
    )
    return places.groupby(volume[voxels].round().astype(int)).mean().rename_axis("index")
