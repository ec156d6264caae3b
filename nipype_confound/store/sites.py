"""What a saved model holds about sites. The names here are the stored format."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import xarray as xr

from nipype_confound.methods.sites.calibration import Calibration
from nipype_confound.methods.sites.local import FeatureTerms, LocalSite
from nipype_confound.methods.sites.record import SiteRecord
from nipype_confound.store.adjustment import with_arrays

_RECORD = (
    *("site_name", "were_left_out", "seen", "anchors", "noise"),
    *("counts", "shifts", "variances", "slopes", "slope_precisions"),
)
_LOCAL = ("column", "level", "n_people", "spread", "gap_shift")
_CALIBRATION = ("shift", "shift_variance", "seen_shift", "centre", "slope", "slope_variance", "margin")


def pack_record(record: SiteRecord | None) -> dict[str, Any] | None:
    return None if record is None else _picked(record, _RECORD)


def unpack_record(stored: dict[str, Any] | None) -> SiteRecord | None:
    return None if stored is None else SiteRecord(**with_arrays(stored))


def pack_local_sites(sites: Sequence[LocalSite]) -> tuple[list[dict[str, Any]], dict[str, Any]]:
    """Their few numbers, and their arrays over features."""
    meta = [
        _picked(site, _LOCAL)
        | {
            "terms": site.terms and _picked(site.terms, ("n_people", "doubt")),
            "calibration": site.calibration and _picked(site.calibration, _CALIBRATION),
        }
        for site in sites
    ]
    terms = [site.terms for site in sites if site.terms]
    arrays = {
        f"local_{name}": (("local_site", "feature"), np.array([getattr(each, name) for each in terms]))
        for name in ("shift", "scale")
        if terms
    }
    return meta, arrays


def unpack_local_sites(meta: Sequence[dict[str, Any]], dataset: xr.Dataset) -> tuple[LocalSite, ...]:
    rows = iter(range(len(meta)))

    def terms(stored: dict[str, Any]) -> FeatureTerms:
        row = next(rows)
        return FeatureTerms(dataset["local_shift"].values[row], dataset["local_scale"].values[row], **stored)

    return tuple(
        LocalSite(
            **{name: site[name] for name in _LOCAL},
            terms=site["terms"] and terms(site["terms"]),
            calibration=site["calibration"] and Calibration(**with_arrays(site["calibration"])),
        )
        for site in meta
    )


def _picked(source: object, names: Sequence[str]) -> dict[str, Any]:
    return {name: getattr(source, name) for name in names}
