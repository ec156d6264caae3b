"""What a saved model holds about sites. The names here are the stored format."""

from typing import Any

from nipype_confound.methods.sites.record import SiteRecord
from nipype_confound.store.adjustment import with_arrays

_RECORD = (
    *("site_name", "were_left_out", "target_mean", "target_sd", "anchors", "noise"),
    *("counts", "shifts", "variances", "slopes", "slope_precisions"),
)


def pack_record(record: SiteRecord | None) -> dict[str, Any] | None:
    return record and {name: getattr(record, name) for name in _RECORD}


def unpack_record(stored: dict[str, Any] | None) -> SiteRecord | None:
    return None if stored is None else SiteRecord(**with_arrays(stored))
