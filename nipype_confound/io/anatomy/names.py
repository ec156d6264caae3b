"""Regions' names, as FreeSurfer, ENIGMA, ANTs, CAT12 and others spell them in a table's header."""

import re
from collections.abc import Collection
from dataclasses import dataclass

_SIDES = {"l": "L", "lh": "L", "left": "L", "r": "R", "rh": "R", "right": "R"}
_FILLERS = {"and", "ctx", "proper", "7networks", "17networks"}
_ABBREVIATIONS = {
    **{"thal": "thalamus", "caud": "caudate", "put": "putamen", "pal": "pallidum", "hippo": "hippocampus"},
    **{"amyg": "amygdala", "accumb": "accumbensarea", "latvent": "lateralventricle"},
    **{"accumbens": "accumbensarea", "thalamusproper": "thalamus", "entorhil": "entorhinal"},
    **{"supramargil": "supramarginal"},
}
"""ENIGMA's, and two misspellings that circulate in its tables."""
_MEASURES = {
    **{"thickavg": "thickness", "thick": "thickness", "surfavg": "area", "surfarea": "area"},
    **{"grayvol": "volume", "vol": "volume"},
}


@dataclass(frozen=True)
class Reading:
    side: str
    """L, R, or nothing for a structure on the midline."""
    region: str
    measure: str
    """What else the name says, such as ``thickness``."""


def region_key(name: str) -> str:
    """An atlas's name for a region, without its side or punctuation.

    >>> region_key("7Networks_LH_Vis_1"), region_key("G&S_subcentral") == region_key("G_and_S_subcentral")
    ('vis1', True)
    """
    joined = "".join(_parted(name)[1])
    return _ABBREVIATIONS.get(joined, joined)


def side_of(name: str) -> str:
    sides = _parted(name)[0]
    return sides.pop() if len(sides) == 1 else ""


def read_name(name: str, regions: Collection[str]) -> Reading | None:
    """The longest run of whole words that is the key of one of the `regions`.

    >>> read_name("L_precuneus_thickavg", {"cuneus", "precuneus"})
    Reading(side='L', region='precuneus', measure='thickness')
    >>> read_name("Rhippo", {"hippocampus"})
    Reading(side='R', region='hippocampus', measure='')
    """
    sides, words = _parted(name)
    if len(sides) > 1:  # an edge, or a difference between the sides
        return None
    for length in range(min(len(words), 8), 0, -1):
        for start in range(len(words) - length + 1):
            joined, rest = "".join(words[start : start + length]), words[:start] + words[start + length :]
            spellings = [("".join(sides), joined)]
            if not sides and joined[0] in "lr":  # ENIGMA's Lhippo, and CAT12's lbankssts
                spellings.append((joined[0].upper(), joined[1:]))
            for side, spelling in spellings:
                if (region := _ABBREVIATIONS.get(spelling, spelling)) in regions:
                    return Reading(side, region, " ".join(_MEASURES.get(word, word) for word in rest))
    return None


def _parted(name: str) -> tuple[set[str], list[str]]:
    words = [word for word in re.findall(r"[^\W_]+", name.casefold()) if word not in _FILLERS]
    return {_SIDES[word] for word in words if word in _SIDES}, [word for word in words if word not in _SIDES]
