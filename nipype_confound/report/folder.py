"""The output folder of an analysis: its tables, maps, figures and report, as a BIDS derivative."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from nipype_confound.io.bids.derivative import describe, publishing
from nipype_confound.io.maps import write_images, write_inference
from nipype_confound.io.tables.table import write_tsv
from nipype_confound.report import html
from nipype_confound.results import Results


@contextmanager
def writing_folder(
    results: Results, out_dir: Path, drawn: Mapping[str, bytes] | None = None
) -> Iterator[tuple[Path, Path]]:
    """Write the output folder, in place of any earlier one, once the block has added its own files.

    Parameters
    ----------
    results : Results
    out_dir : Path
    drawn : mapping of str to bytes, optional
        As for `write_report`.

    Yields
    ------
    group, models : Path
        The folders for ``results.nc`` and the strategies' maps, and for their models.
    """
    with publishing(out_dir, results.provenance["command"]) as staging:
        group, models = staging / "group", staging / "models"
        group.mkdir()
        models.mkdir()
        yield group, models
        for name in dict.fromkeys([*results.table_names, "excluded"]):
            write_tsv(results.table(name), group / f"{name}.tsv")
        if results.space is not None:
            write_images(results.space.mask_images(), group / "mask")
            write_inference(results.maps, results.space, group)
        describe(staging, results.provenance)
        html.write_report(results, staging, drawn)
