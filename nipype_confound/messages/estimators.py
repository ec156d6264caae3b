"""What is refused, and what is worth knowing, about a user's own estimator."""

from collections.abc import Sequence

from nipype_confound.errors import InputError


def part_takes_no_weights(name: str, part: str, strategy: str) -> InputError:
    within = part if part == name else f"{part}, inside your {name},"
    return InputError(
        f"{within} takes no sample_weight, which {strategy} needs. Use a model that does, or name the other "
        "strategies with --strategies."
    )


def fails_with_weights(name: str, fault: str, strategy: str) -> InputError:
    return InputError(
        f"{name} fails when it is given the sample_weight that {strategy} needs. Use another model, or name "
        f"the other strategies with --strategies. It said: {fault}"
    )


def not_saved(name: str, reason: str) -> str:
    return (
        f"Your {name} could not be saved ({reason}), so there is no file for it in models/. The results are "
        "not affected. To save it, define each of its classes and functions at the top level of a module."
    )


def holds_subjects(strategy: str, reason: str) -> str:
    return (
        f"models/ has no {strategy} model, because its file would give away training subjects: {reason}. The "
        "results are not affected. --save-subjects saves it anyway, to be shared only as the data would be."
    )


def baseline_is_built_in(strategy: str) -> str:
    return (
        f"Your estimator could not be fitted to the confounds alone, so {strategy} is the built-in Gaussian "
        "process. The other strategies use your estimator."
    )


def needs_trust(types: Sequence[str]) -> str:
    return f"To use the saved models, predict will need --trust {' '.join(types)}"


NOT_LINEAR = (
    "A model that is not linear was fitted to adjusted features. Adjustment takes off only a confound's mean "
    "effect, and such a model can read the confound back out of what is left, as from each site's spread or "
    "its repeated values. So do not take its plain scores to be free of the confounds: read its population "
    "score, its permutation p-value and its reliance on each confound."
)
