"""FreeSurfer's longitudinal stream, which leaves three folders that could each pass for a scan."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import PurePath

import numpy as np

from nipype_confound.errors import listing
from nipype_confound.io.tables.cells import count
from nipype_confound.io.tables.table import Table

_MARK = ".long."


def chosen_runs(folders: Sequence[str]) -> tuple[list[bool], str]:
    """Which of the folders to use, and a note if that is not all of them.

    The streams are never mixed. The ``.long.`` runs are used, unless most time points lack one.
    """
    runs = [folder.partition(_MARK) for folder in dict.fromkeys(folders) if _MARK in folder]
    if not runs:
        return [True] * len(folders), ""
    finished, bases = {visit for visit, _, _ in runs}, {base for _, _, base in runs}
    lacking = [f for f in dict.fromkeys(folders) if _MARK not in f and f not in finished and f not in bases]
    if len(lacking) > len(finished):
        return [_MARK not in folder and folder not in bases - finished for folder in folders], (
            f"{len(lacking):,} time points have no .long. run, so the cross-sectional runs are used, "
            f"and not the {count(len(runs), '.long. run')} or the base templates."
        )
    note = f"the {count(len(runs), '.long. run')} are used, and no cross-sectional run or base template."
    return [_MARK in folder for folder in folders], note + (
        f" There is no .long. run of {listing(lacking)}." if lacking else ""
    )


def one_stream(table: Table) -> Table:
    """A table whose rows are FreeSurfer's folders, with each time point once and under its own name."""
    name = table.id_columns[0]
    folders = table.column(name).text
    is_used, note = chosen_runs(list(folders))
    if not note:
        return table
    parts = [folder.partition(_MARK) for folder in folders]
    renamed = {name: [visit for visit, _, _ in parts], "base_id": [base for _, _, base in parts]}
    frame = table.frame.assign(**renamed)[np.array(is_used)]
    return replace(table.changed(frame, note), extras=table.extras | {"base_id"})


def one_stream_of_files(paths: Sequence[str]) -> tuple[list[str], str]:
    """The same for files inside the subjects' folders, such as ``*/surf/lh.thickness.fsaverage.mgh``."""
    split = [PurePath(path).parts for path in paths]
    depths = {i - len(parts) for parts in split for i, part in enumerate(parts[:-1]) if _MARK in part}
    if len(depths) != 1 or any(len(parts) < -min(depths) for parts in split):
        return list(paths), ""
    folders = [parts[min(depths)] for parts in split]
    is_used, note = chosen_runs(folders)
    return [path for path, used in zip(paths, is_used, strict=True) if used], note
