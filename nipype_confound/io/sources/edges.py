"""Connectivity as a source of features: Fisher's z, missing edges, and the regions' names and networks."""

import os
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import nibabel as nib
import numpy as np
import pandas as pd

from nipype_confound.data.cohort import Array, Cause, Reason
from nipype_confound.data.layouts import Grid
from nipype_confound.data.missing import LACKS_MANY, MANY, usable
from nipype_confound.data.spaces import FeatureSpace, MatrixSpace
from nipype_confound.errors import InputError, listing
from nipype_confound.io.participants.ids import match_subjects
from nipype_confound.io.participants.joining import Joined
from nipype_confound.io.participants.roster import Roster
from nipype_confound.io.sources.atlases import INDICES, NO_REGION, known_columns, read_labels, rows_of
from nipype_confound.io.sources.base import FeatureSource, LoadedFeatures, SourceRequest
from nipype_confound.io.sources.image_files import ImageFile
from nipype_confound.io.sources.matrices import (
    LARGEST_R,
    MatrixScans,
    find_matrices,
    fisher_z,
    from_array,
    is_numbered_by_conn,
    read_edges,
)
from nipype_confound.io.sources.matrix_files import MEAN_FD, mean_displacements, side_files
from nipype_confound.io.tables.cells import count, fold, quoted
from nipype_confound.io.tables.reading import read_table, split_datasets
from nipype_confound.io.tables.table import Table
from nipype_confound.options.base import Need
from nipype_confound.options.table import FeatureOptions, ParticipantOptions

_SCHAEFER = re.compile(r"(?:\d+Networks_)?[LR]H_([A-Za-z]+)_\w+")
_VOLUME = re.compile(r"(?<!\.dlabel)\.(nii|nii\.gz|mg[hz]|img|hdr)$")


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
    volumes = [each for each in sources if isinstance(each, str) and _VOLUME.search(each)]
    tables = [each for each in sources if not (isinstance(each, str) and _VOLUME.search(each))]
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


def with_regions(geometry: dict, table: pd.DataFrame | None) -> dict:
    """Add its regions' names, networks and positions to a matrix's geometry, as far as they are known."""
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


_EMPTY = Reason(Cause.EMPTY, "the matrix is zero or NaN everywhere")


class MatrixSource(FeatureSource):
    """Connectivity matrices, or the regions' time series, whose edges are the features.

    Parameters
    ----------
    matrices : MatrixScans
    options : FeatureOptions
    for_training : bool, default=True
        If False the edges stay as the files have them, for `edges_like`.
    """

    def __init__(self, matrices: MatrixScans, options: FeatureOptions, for_training: bool = True) -> None:
        super().__init__(matrices.name, matrices.scans, matrices.files)
        self._matrices, self._options, self._for_training = matrices, options, for_training
        self.meets = (Need.SCANS, Need.MATRICES, *([Need.SHEETS] if "variable" in matrices.reading else []))
        self._motion_files: list[str] = []
        self.extra_columns = (MEAN_FD,) if side_files(matrices.files, "motion") else ()

    def __str__(self) -> str:
        return str(self._matrices)

    @classmethod
    def find(cls, request: SourceRequest) -> list["MatrixSource"]:
        request.features, arrays = split_datasets(request.features)
        found = [*(from_array(name, array) for name, array in arrays), *find_matrices(request.features)]
        taken = {matrices.reading.get("variable") for matrices in found}
        sheets = tuple(name for name in request.features.feature_sheets if name not in taken)
        request.features = replace(request.features, feature_sheets=sheets)
        return [cls(matrices, request.features, request.for_training) for matrices in found]

    def join(self, joined: Joined | None, people: ParticipantOptions, needed: list[str]) -> Joined:
        joined = super().join(joined, people, needed)
        has_own_ids = people.participants and not self._options.subject_ids
        if has_own_ids and is_numbered_by_conn(self.cohort_files):
            self._check_numbers(joined.roster)
        return joined

    def _check_numbers(self, roster: Roster) -> None:
        """CONN counts its subjects, so one gap among the IDs would give each later subject another's file."""
        ids = {own for own in roster.table.column(roster.id_column).text if own}
        if any(own.casefold().startswith("subject0") for own in ids):
            return
        owners = match_subjects(ids, self.labels, str(self))
        fact = "CONN numbers its files by the subjects' order in its project"
        advice = "list the IDs in that order with --subject-ids"
        if not all(owners) and ids - set(owners):
            raise InputError(f"{fact}, and these numbers are not those of the IDs. To join them, {advice}.")
        roster.notes.append(f"{fact}. If those numbers are not the IDs, {advice}.")

    def read(self, rows: Sequence[int]) -> LoadedFeatures:
        matrices, options = self._matrices, self._options
        regions = read_regions(options.regions)
        if regions is None and matrices.regions is not None:
            regions = known_columns(read_table(matrices.regions.reset_index(drop=True), "regions"))
        edges = read_edges(matrices, rows, options)
        geometry, values = with_regions(edges.geometry, regions), edges.values
        if not self._for_training:
            return LoadedFeatures(MatrixSpace.of_all_edges(geometry), values, notes=edges.notes)
        geometry["fisher_z"] = geometry["correlations"] and not options.no_fisher_z
        space = MatrixSpace.of_all_edges(geometry)
        losses, columns, on_gaps = _without_gaps(space, values, options.missing_edges)
        values = _compacted(values, np.setdiff1d(np.arange(len(values)), list(losses)), columns)
        notes = [*matrices.notes, *edges.notes, *_on_values(space, values, matrices), *on_gaps]
        if geometry["fisher_z"]:
            fisher_z(values, out=values)
        return LoadedFeatures(space.take(columns), values, losses, notes)

    def add_column(self, name: str, roster: Roster, is_wanted: bool) -> None:
        if not is_wanted:
            roster.notes.append(
                f"Head motion is recorded beside {self}. To allow for it, add {name} to --confounds."
            )
            return
        used, means = sorted(set(self.rows(roster))), np.full(len(self.scans), np.nan)
        means[used] = mean_displacements([self.scans[row] for row in used])
        roster.lend(Table("the motion files", pd.DataFrame({name: means}), ()), self._link)
        roster.notes.append(
            f"'{name}' is the mean framewise displacement in mm, over all the volumes of a scan's runs. "
            "Where XCP-D filtered the motion, it is the filtered one."
        )
        self._motion_files = side_files((path for row in used for path in self.scans[row].files), "motion")

    def files(self, roster: Roster) -> list[str]:
        return [*self._motion_files, *super().files(roster)]


def _without_gaps(
    space: MatrixSpace, values: Array, choice: str | None
) -> tuple[dict[int, Reason], Array, list[str]]:
    """The subjects to leave out, the edges to keep, and notes. By default only what lacks many goes."""
    missing = np.isnan(values)
    is_empty, nobodys = np.asarray(missing.all(axis=1)), np.asarray(missing.all(axis=0))
    if is_empty.all():
        raise InputError("Every matrix is zero or NaN everywhere off its diagonal.")
    rows, columns, reason, lacking = ~is_empty, ~nobodys, Reason(Cause.MISSING, "has missing edges"), "some"
    if choice == "drop-subjects":
        rows = ~np.asarray(missing.any(axis=1, where=columns))
    elif choice == "drop-edges":
        columns = ~np.asarray(missing.any(axis=0, where=rows[:, None]))
    elif missing.any():
        (rows, columns), reason, lacking = usable(missing), LACKS_MANY, MANY
    if not (rows.any() and columns.any()):
        n_lacking = int(missing.any(axis=1, where=~nobodys).sum())
        raise InputError(
            f"So many edges are missing, in {count(n_lacking, 'subject')}, that nothing would be left. "
            "Leave out the subjects with the worst coverage, or change --missing-edges."
        )
    notes = [f"Left out {_edges(space, nobodys)} that no subject has."] if nobodys.any() else []
    if (patchy := ~columns & ~nobodys).any():
        notes.append(f"Left out {_edges(space, patchy)} that {lacking} of the subjects lack.")
    gaps = (missing[row] & columns for row in np.flatnonzero(~is_empty))
    if n_empty := Counter(name for row in gaps if row.any() for name in _emptied(space, row)):
        emptiest = listing((f"'{name}' ({n:,})" for name, n in n_empty.most_common()), 5)
        notes.append(f"Regions that are empty in some subjects: {emptiest}.")
    losses = {row: _EMPTY if is_empty[row] else reason for row in np.flatnonzero(~rows).tolist()}
    return losses, np.flatnonzero(columns), notes


def _emptied(space: MatrixSpace, missing: Array) -> Array:
    """The regions that lack most of their edges."""
    n_missing, n_all = (
        np.bincount(np.concatenate([end[which] for end in space.ends]), minlength=len(space.regions))
        for which in (missing, slice(None))
    )
    return space.regions[2 * n_missing > n_all]


def _edges(space: MatrixSpace, missing: Array) -> str:
    """Some edges, told by the regions that they mostly belong to."""
    regions = _emptied(space, missing)
    named = f"of {listing(quoted(regions), 3)}" if len(regions) else f"such as '{space.labels[missing][0]}'"
    return f"{count(int(missing.sum()), 'edge')} ({named})"


def _compacted(values: Array, rows: Array, columns: Array) -> Array:
    """``values[rows][:, columns]`` in the same memory, since a row only ever moves towards the start."""
    if (len(rows), len(columns)) == values.shape:
        return values
    kept = values.reshape(-1)[: len(rows) * len(columns)].reshape(len(rows), len(columns))
    for new, old in enumerate(rows):
        kept[new] = values[old, columns]
    return kept


def _on_values(space: MatrixSpace, values: Array, source: MatrixScans) -> list[str]:
    geometry, opening = space.geometry, f"{source}"[:1].upper() + f"{source}"[1:]
    if geometry["directed"]:
        return [
            f"{opening} are not symmetric, so both triangles are features: 'A -> B' is row A and column B."
        ]
    if not geometry["correlations"]:
        return [f"{opening} do not hold correlations, so their values are used as they are."]
    if not geometry["fisher_z"]:
        return []
    notes = []
    if not geometry["surely_correlations"]:
        notes.append(
            f"{opening} have a blank diagonal and stay within -1 to 1, so they are taken for correlations "
            "and get Fisher's z. If they have had it already, pass --no-fisher-z."
        )
    if n_perfect := sum(int((np.abs(row) > LARGEST_R).sum()) for row in values):
        notes.append(
            f"Fisher's z of 1 is infinite, so {count(n_perfect, 'such correlation')} became {LARGEST_R}."
        )
    return notes


def edges_like(trained: MatrixSpace, given: FeatureSpace, values: Array) -> Array:
    """Put new subjects' edges in a model's order and on its scale."""
    if not isinstance(given, MatrixSpace):
        raise InputError("The model was trained on edges. Give the new ones with --matrices or --timeseries.")
    ours, theirs = trained.geometry, given.geometry
    if theirs["directed"] and not ours["directed"]:
        raise InputError("The model was trained on symmetric matrices, and these are not symmetric.")
    needs_z = ours["fisher_z"] and not theirs["fisher_z"]
    is_beyond = np.fmax.reduce(values, axis=None) > 1 + 1e-5 and (
        needs_z or ours["correlations"] > ours["fisher_z"]
    )
    if (
        is_beyond
        or theirs["fisher_z"] > ours["fisher_z"]
        or theirs["surely_correlations"] > (ours["correlations"] or ours["surely_correlations"])
    ):
        kinds = ("correlations", "other values") if ours["correlations"] else ("other values", "correlations")
        raise InputError(
            f"The model was trained on matrices of {kinds[0]}, and these hold {kinds[1]}. "
            "Make them as those were made."
        )
    if "triangle" in ours and "triangle" in theirs:
        values = _in_order_of(ours, theirs, values)
    places = _places(trained, given)
    columns = given.to_matrix(np.arange(len(given.labels)), -1)[tuple(places[end] for end in trained.ends)]
    chosen = np.where(columns < 0, np.float32(np.nan), values[:, columns])
    return fisher_z(chosen, out=chosen) if needs_z else chosen


def _in_order_of(ours: Mapping[str, Any], theirs: Mapping[str, Any], values: Array) -> Array:
    """New vectors of edges are in the order of the model's, unless the values showed both orders."""
    triangles = (ours["triangle"], theirs["triangle"])
    if set(triangles) != {"lower", None}:
        return values
    if theirs["has_diagonal"]:
        raise InputError("The order of these vectors cannot be matched to the model's. Give square matrices.")
    order = np.lexsort(np.tril_indices(len(theirs["regions"]), -1))
    return values[:, order if ours["triangle"] else np.argsort(order)]


def _places(trained: MatrixSpace, given: MatrixSpace) -> Array:
    """Where each of a model's regions is among the new ones: by its name, or as the files had it."""
    ours, theirs, needed = trained.geometry, given.geometry, np.unique(trained.ends)
    if not theirs["named"] and not ours["named"] and len(given.regions) != len(trained.regions):
        raise InputError(
            f"The model's matrices had {len(trained.regions):,} regions, "
            f"and these have {len(given.regions):,}."
        )
    for key in ("regions", "in_files"):
        places = pd.Index(theirs[key]).get_indexer(pd.Index(ours[key]))
        if (places[needed] >= 0).all():
            return places
    lacking = trained.regions[needed[places[needed] < 0]]
    advice = "" if theirs["named"] else " Name their regions in order with --regions."
    raise InputError(
        f"The matrices lack {count(len(lacking), 'region')} of the model: "
        f"{listing(quoted(lacking), 4)}.{advice}"
    )
