"""Options for scoring predictions that were made elsewhere."""

from dataclasses import dataclass
from os import PathLike
from typing import Any

from nipype_confound.options.analysis import ComparisonOptions
from nipype_confound.options.base import Options, option

CORRECTED = "-offset-corrected"
"""What a model's name gains when its predictions are corrected."""


@dataclass(frozen=True, kw_only=True)
class OutsideOptions(Options):
    """predictions"""

    predictions: Any = option(
        None,
        "table of IDs and a column for each model, or a run's group/predictions.tsv",
        kind=PathLike,
        metavar="FILE",
    )
    prediction_columns: tuple[str, ...] = option(
        (), "the models to score, by name or as 'cnn_*' (default: every column of predictions)", metavar="COL"
    )
    prediction_id_column: str | None = option(None, "the predictions' column of IDs", metavar="COL")
    prediction_sheet: str | None = option(
        None, "the sheet to read, if the predictions are in a workbook", metavar="NAME"
    )
    fold_column: str | None = option(
        None, "column of the fold in which each subject was predicted, in either table", metavar="COL"
    )
    external: bool = option(
        False,
        "the models never saw any of these subjects, which allows a sharper test (default: they may have "
        "been cross-validated on them)",
        kind=bool,
    )
    baseline: str | None = option(
        None, "the model that the others are compared with (default: the first)", metavar="NAME"
    )
    correct_offset: bool = option(
        False, "also score each model with the confounds' effect on its predictions taken off", kind=bool
    )
    permutations: int = option(
        ComparisonOptions.permutations,
        "labellings in the test, counting the true one; 0 skips it",
        kind=int,
        low=0,
        high=100_000,
        metavar="N",
    )
