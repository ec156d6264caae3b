"""What a column's name suggests about its role. A suggestion is never enough to decide a join."""

import re
from collections.abc import Iterable, Sequence

CUSTOMARY_IDS = (
    *("participantid", "subjectid", "subject", "participant", "subjid", "subid", "sub", "eid", "id"),
    *("scanid", "fileid", "imageid", "ptid", "rid"),
)
SESSIONS = (
    *(
        "sessionid",
        "session",
        "ses",
        "visit",
        "timepoint",
        "eventname",
        "redcapeventname",
        "viscode2",
        "viscode",
    ),
    *("visitid", "visitcode", "visitname", "visitlabel", "visitnumber", "visitno", "sessionlabel", "sessid"),
    *("sessionnumber", "eventid", "event", "wave", "instance", "tp"),
)
_PERSON = re.compile(r"(src)?(participant|subj?|subject|patient)(id|key|code|label)?|eid|ptid|rid|patno|iid")
_IDENTIFIER = re.compile(
    r"(?i:(^|[\W_])(g?u?u?id|no|nr|mrn)|(record|scan|image|series|study|subj|subject|patient|mri?|fam|family)"
    r"[\W_]?(u?id|num|number|code|key)|^([fi]id|fsid|record|accession.*))$|([a-z\d]|(?<!FL)U)ID$"
)
_ROW_NUMBER = re.compile(r"(index|idx|row|line|serial|s|sl|sr)?(no|nr|num|number)?|[xn]1?|v1|obs|level0")
_NOT_OWN_ID = re.compile(
    r"twin|sib|mother|father|parent|spouse|partner|match|pair|fam|^fid$|rater|examiner|operator|site|scanner"
    r"|collection|dataset|date|time|order|rank|^age|score"
)
_OCCASION = re.compile(r"visit|sess|event|timep|^time$|wave|follow|occasion|phase|assessment|round$")
_UNNAMED = re.compile(r"(Unnamed: \d+(\.\d+)?)?")


def squeezed(name: str) -> str:
    return re.sub(r"[\W_]", "", name.casefold())


def named(names: Iterable[str], customary: Sequence[str]) -> list[str]:
    """Those of the names that are customary ones, in the customary order."""
    found = dict.fromkeys(name for name in names if squeezed(name) in customary)
    return sorted(found, key=lambda name: customary.index(squeezed(name)))


def is_unnamed(name: str) -> bool:
    return bool(_UNNAMED.fullmatch(name))


def names_a_person(name: str) -> bool:
    return bool(_PERSON.fullmatch(squeezed(name)))


def names_an_identifier(name: str) -> bool:
    """
    >>> [names_an_identifier(name) for name in ("IMAGEUID", "record_id", "FID", "choroid", "CC_Mid")]
    [True, True, True, False, False]
    """
    return bool(_IDENTIFIER.search(name)) or names_a_person(name) or squeezed(name) in CUSTOMARY_IDS


def names_a_row_number(name: str) -> bool:
    return bool(_ROW_NUMBER.fullmatch(squeezed(name)))


def hints_at_a_session(name: str) -> bool:
    return bool(_OCCASION.search(squeezed(name)))


def names_something_else(name: str) -> bool:
    """Whether the column could resemble the subjects' own IDs without being them, as a twin's ID does."""
    return bool(_NOT_OWN_ID.search(squeezed(name))) or squeezed(name) in SESSIONS
