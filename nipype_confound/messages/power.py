"""Why a confounding power cannot be measured as asked."""

from collections.abc import Iterable, Sequence

from nipype_confound.errors import InputError, listing
from nipype_confound.messages.notes import SmallCells
from nipype_confound.options.base import flag, nearest
from nipype_confound.options.table import PowerOptions


def needs_two_classes(target: str) -> InputError:
    return InputError(
        f"Confounding power is defined for two classes, and '{target}' is not a two-class target. "
        "Use `audit` to find the confounds of a score."
    )


def no_candidates() -> InputError:
    return InputError("Confounding power needs candidates to rank. Name them with --confounds.")


def small_cells(facts: Iterable[SmallCells]) -> InputError:
    advice = (
        "Leave it out of --confounds, choose other levels or ranges with --compare, or lower --min-cell-size."
    )
    return InputError("\n".join([*map(str, facts), advice]))


def unknown_candidate(option: str, text: str, known: Sequence[str]) -> InputError:
    return InputError(
        f"{flag(option)} {text}: expected {PowerOptions.declarations()[option].metavar}, where COL is one of "
        f"--confounds. Nearest: {nearest(text.partition('=')[0], known)}."
    )


def named_twice(option: str, confound: str) -> InputError:
    return InputError(f"{flag(option)} names '{confound}' more than once. Keep one.")


def intervals_of_levels(confound: str) -> InputError:
    return InputError(f"--intervals: '{confound}' has levels, not values. Use --compare {confound}=A,B.")


def not_two_levels(confound: str, text: str, levels: Iterable[str]) -> InputError:
    return InputError(
        f"--compare {confound}={text}: expected two different levels with a comma between them. "
        f"The levels are {listing(levels, most=30)}."
    )


def not_two_ranges(confound: str, text: str) -> InputError:
    return InputError(
        f"--compare {confound}={text}: expected two ranges LOW:HIGH that do not overlap, "
        f"as in {confound}=:12,20:30. If its values are codes, list it under --categorical."
    )


def not_two_intervals(confound: str, text: str) -> InputError:
    return InputError(
        f"--intervals {confound}={text}: expected START,WIDTH,DISTANCE, with a width above 0 and a distance "
        "of at least 0."
    )
