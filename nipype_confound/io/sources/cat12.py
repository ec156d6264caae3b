"""CAT12's ``catROI_*.xml`` and ``catROIs_*.xml``, one for each subject, as tables.

Every atlas and measure is read, into columns such as ``lpba40_lHip_Vgm``. The ID is the rest of the file's
name, or its folders where those names repeat.
"""

import os
import re
from collections import defaultdict
from collections.abc import Sequence
from xml.etree import ElementTree

import pandas as pd

from nipype_confound.io.files import BadFile, refuse_files, why_unreadable
from nipype_confound.io.sources.atlases import NO_REGION
from nipype_confound.io.sources.scans import find_scans
from nipype_confound.io.tables.table import Table

_PREFIX = re.compile(r"^catROIs?_")


def is_region_file(source: object) -> bool:
    """Whether a source is the path of an XML file, as CAT12's region files are."""
    return isinstance(source, str) and source.lower().endswith(".xml")


def read_region_files(paths: Sequence[str]) -> list[Table]:
    """Read a table of the volumes and one of surface measures. A column is ``atlas_region_measure``."""
    rows: dict[str, dict[str, dict[str, float]]] = defaultdict(dict)
    problems = {}
    for path in paths:
        folder, name = os.path.split(path)
        kind = "catROIs" if name.startswith("catROIs_") else "catROI"
        try:
            rows[kind][os.path.join(folder, _PREFIX.sub("", name))] = _parse(path)
        except BadFile as error:
            problems[path] = error.reason
    refuse_files(problems)
    return [_table(kind, own) for kind, own in rows.items()]


def _table(kind: str, rows: dict[str, dict[str, float]]) -> Table:
    """A scan is known by its file's name, or by its folders where the names are all alike."""
    names = [os.path.basename(path)[:-4] for path in rows]
    if len(set(names)) < len(names):
        names = [scan.label for scan in find_scans(list(rows), may_pair=False)]
    frame = pd.concat([pd.DataFrame({"participant_id": names}), pd.DataFrame(list(rows.values()))], axis=1)
    prefixes = dict.fromkeys(re.sub(r"^(.*?)\0.*\0", r"\1_*_", name) for name in frame.columns[1:])
    note = f"The {kind} files hold {', '.join(map(repr, prefixes))}. Choose among them with --columns."
    frame.columns = [name.replace("\0", "_") for name in frame.columns]
    return Table(
        f"the {kind} files",
        frame,
        ("participant_id",),
        form="CAT12's XML",
        notes=(note,) * (len(prefixes) > 1),
    )


def _parse(path: str) -> dict[str, float]:
    """The keys are an atlas, a region and a measure, with a NUL between them."""
    try:
        atlases = [atlas for atlas in ElementTree.parse(path).getroot() if atlas.find("names") is not None]
    except (OSError, ElementTree.ParseError) as error:
        raise BadFile(path, why_unreadable(path) or "cut short, or not XML") from error
    found: dict[str, float] = {}
    for atlas in atlases:
        regions = [(item.text or "").strip() for item in atlas.iterfind("names/item")]
        for measure in atlas.iterfind("data/*"):
            cells = re.findall(r"[^\s\[\];,]+", measure.text or "")
            try:
                values = dict(zip(_distinct(regions), map(float, cells), strict=True))
            except ValueError:
                raise BadFile(
                    path, f"{atlas.tag} has {len(regions)} regions, and not as many numbers for {measure.tag}"
                ) from None
            found |= {
                f"{atlas.tag}\0{region}\0{measure.tag}": value
                for region, value in values.items()
                if not NO_REGION.fullmatch(region)
            }
    if not found:
        raise BadFile(path, "holds no regions. Give the catROI*.xml files in CAT12's label folder")
    return found


def _distinct(regions: Sequence[str]) -> list[str]:
    return [name if regions.count(name) == 1 else f"{name}-{i + 1}" for i, name in enumerate(regions)]
