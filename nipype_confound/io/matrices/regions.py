"""What is known of a matrix's regions beside their order: names, networks and coordinates."""

import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import nibabel as nib
import numpy as np
import pandas as pd

from nipype_confound.errors import InputError, listing
from nipype_confound.io.files import refuse_unreadable, text_of
from nipype_confound.io.images.atlas import read_labels
from nipype_confound.io.images.reader import ImageFile
from nipype_confound.io.tables.cells import fold, quoted
from nipype_confound.io.tables.sources import read_table
from nipype_confound.io.tables.table import Table
from nipype_confound.spaces.grid import Grid

_SPELLINGS = {
    "name": ("name", "roiname", "roi name", "region", "label_name", "node", "label", "labels"),
    "network": ("network", "networks", "network_label", "community_yeo", "community"),
    "index": ("index", "id", "roiid", "roi label", "value", "number", "label"),
    **{
        axis: (axis, f"mni_{axis}", f"{axis}_mni", f"{axis}.mni", own)
        for axis, own in zip("xyz", "ras", strict=True)
    },
}
_TEXT = ("name", "network")
_SCHAEFER = re.compile(r"(?:\d+Networks_)?[LR]H_([A-Za-z]+)_\w+")
_VOLUMES = (".nii", ".nii.gz", ".mgz", ".mgh", ".img")


def read_regions(sources: Sequence[Any]) -> pd.DataFrame | None:
    """A table, an atlas volume or one of each, as one row for each region."""
    volumes = [each for each in sources if isinstance(each, str) and each.endswith(_VOLUMES)]
    tables = [each for each in sources if not (isinstance(each, str) and each.endswith(_VOLUMES))]
    if len(volumes) > 1 or len(tables) > 1:
        raise InputError("--regions takes one table, one atlas volume, or one of each.")
    table = _read_table(tables[0]) if tables else None
    if not volumes:
        return table
    centres = _centres(volumes[0])
    if table is None:
        return centres.reset_index()
    if "index" not in table and len(table) != len(centres):
        raise InputError(
            f"--regions: the table has {len(table):,} rows and no 'index', "
            f"and the atlas {len(centres):,} regions."
        )
    placed = centres.reindex(table["index"]) if "index" in table else centres
    return table.assign(**{axis: placed[axis].to_numpy() for axis in "xyz"})


def known_columns(frame: pd.DataFrame) -> pd.DataFrame:
    return _known_columns(read_table(frame.reset_index(drop=True), "regions"))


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
    keys += [table["index"].map("{:.0f}".format)] if "index" in table else []
    for key in keys if are_named else ():
        rows = table.set_axis(key.map(fold).to_numpy())
        if rows.index.is_unique and set(map(fold, regions)) <= set(rows.index):
            return rows.loc[list(map(fold, regions))]
    if are_named and "name" in table:
        lacking = [name for name in regions if fold(name) not in set(table["name"].map(fold))]
        fault = f"has no row for {listing(quoted(lacking), 4)}" if lacking else "has two rows of one name"
        raise InputError(f"--regions {fault}. Its names or its 'index' must be those in the matrices.")
    if len(table) == len(regions) + 1 and "index" in table:
        table = table[table["index"] != 0]  # the background
    if len(table) != len(regions):
        raise InputError(f"--regions has {len(table):,} regions, and the matrices have {len(regions):,}.")
    return table.sort_values("index", kind="stable") if "index" in table else table


def _read_table(source: Any) -> pd.DataFrame:
    if isinstance(source, str) and source.lower().endswith((".txt", ".lut", ".ctab")):
        refuse_unreadable([source])
        lines = [line.strip() for line in text_of(Path(source)).splitlines() if line.strip()]
        if lines and not set(map(fold, re.split(r"[\s,;]+", lines[0]))) & {"x", *_SPELLINGS["name"]}:
            labels = read_labels(source)
            return pd.DataFrame(
                {"index": labels.keys(), "name": labels.values()} if labels else {"name": lines}
            )
    table = read_table(source, "regions")
    known = _known_columns(table)
    if "name" not in known and "network" not in known and not set("xyz") <= set(known):
        raise InputError(
            f"{table.name} needs a column 'name' or 'network', or the columns 'x', 'y' and 'z'; "
            f"it has {listing(table.frame.columns)}."
        )
    return known


def _known_columns(table: Table) -> pd.DataFrame:
    known = {}
    for role, spellings in _SPELLINGS.items():
        for column in (table.column(name) for name in spellings if table.find(name)):
            if role == "network" or column.is_numeric != (role in _TEXT):
                known[role] = column.text if role in _TEXT else column.numbers
                break
    return pd.DataFrame(known, index=range(len(table)))


def _centres(path: str) -> pd.DataFrame:
    """The mean position of each region's voxels, by its value."""
    file = ImageFile(path)
    if not isinstance(file.layout, Grid) or file.n_frames != 1:
        raise InputError(
            f"--regions: {os.path.basename(path)} is not a single volume, so it gives no coordinates."
        )
    (volume,) = file.frames()
    voxels = np.nonzero(volume > 0.5)
    places = pd.DataFrame(
        nib.affines.apply_affine(file.layout.affine, np.transpose(voxels)), columns=list("xyz")
    )
    return places.groupby(volume[voxels].round().astype(int)).mean().rename_axis("index")
