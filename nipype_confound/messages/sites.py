"""What is refused, or said, about a site that a saved model was not trained on."""

from collections.abc import Iterable

from nipype_confound.errors import InputError, listing

_REMEDIES = "Calibrate it to that site with `adapt`, or pass --unseen-level average for wider intervals."


def unadapted_site(column: str, levels: Iterable[str]) -> str:
    return (
        f"The model was not trained on {column} {listing(levels)}. At a new site all predictions may be off "
        f"alike, which the intervals do not allow for. {_REMEDIES}"
    )


def taken_as_average(column: str, levels: Iterable[str], are_classes: bool) -> str:
    whose = f"{column} {listing(levels)}" if column and (levels := list(levels)) else "these subjects' site"
    doubt = "The probabilities are drawn towards even odds" if are_classes else "The intervals are widened"
    return (
        f"The model was not trained on {whose}, which is taken as average. Those predictions may all be off "
        f"alike, so do not compare them with others. {doubt} to allow for that."
    )


def not_adapted_to(column: str, levels: Iterable[str], adapted: Iterable[str]) -> InputError:
    return InputError(
        f"The model is adapted to {column} {listing(adapted)}, and knows nothing of {listing(levels)}. "
        f"If that is the same site, spell it alike. Otherwise: {_REMEDIES}"
    )


def which_site(column: str, adapted: Iterable[str]) -> InputError:
    return InputError(
        f"The model is adapted to {listing(adapted)}. Say where each subject was scanned, in a column "
        f"'{column}' of --participants."
    )


def no_site_for(column: str, subjects: Iterable[str]) -> InputError:
    return InputError(
        f"'{column}' is empty for {listing(subjects)}. Fill it in, or leave them out with --query."
    )


def taken_as_local(level: str, n_subjects: int) -> str:
    site = f"'{level}', the site" if level else "the site"
    return f"Subjects taken to be from {site} that the model was adapted to: {n_subjects:,}."


def one_calibration_for(column: str, levels: list[str]) -> InputError:
    return InputError(
        f"The model was adapted to one site, which had no name, and these subjects come from {len(levels)} "
        f"new ones: {column} {listing(levels)}. Choose that site's subjects with --query, or adapt the model "
        "to each, with the site in the local subjects' table."
    )


def unlike_the_local_subjects(level: str, mean: float, local_mean: float) -> str:
    return (
        f"These subjects{f' from {level}' if level else ''} are unlike those that the model was adapted to: "
        f"before calibration their predictions average {mean:.3g}, against {local_mean:.3g}. The calibration "
        "and its intervals hold for people like the local subjects. Adapt to a random sample of these."
    )


def several_sites(column: str, levels: list[str]) -> InputError:
    return InputError(
        f"The local subjects come from {len(levels)} sites ({listing(levels)}), and adapt learns one at a "
        f"time. Choose it with --query \"{column} == '{levels[0]}'\", then adapt the new model to the next."
    )


def too_few_local(n_people: int, least: int, chosen_by: str = "") -> InputError:
    return InputError(
        f"Too few local subjects: {n_people}{f' meet {chosen_by}' if chosen_by else ''}, counting each "
        f"person or group once. adapt needs at least {least}, and gains most of what it can with 10 to 20. "
        "With fewer, use predict --unseen-level average."
    )


def needs_a_target(strategy: str, target: str) -> InputError:
    return InputError(
        f"{strategy} takes no site's effect off the features, so it can learn a new site only from its "
        f"errors. Name the local subjects' '{target}' with --target. Without one, adapt a model of combat, "
        "adjusted or adjusted-train with --assume-alike, or use predict --unseen-level average."
    )


def not_known_to_be_alike(target: str) -> InputError:
    return InputError(
        f"Without a target, any way in which the local subjects differ from the training's, in '{target}' "
        f"too, is taken for the scanner's and removed from every prediction. Name their '{target}' with "
        "--target, or use predict --unseen-level average. If you know that they are like the training "
        "sites' subjects, as controls often are in a study of diagnosis, pass --assume-alike."
    )


def alike_with_a_target() -> InputError:
    return InputError("--assume-alike is for adapting without --target. With a target, leave it out.")


def training_sample(n_subjects: int, way_out: str) -> InputError:
    return InputError(f"{is_training_sample(n_subjects)} {way_out}")


def is_training_sample(n_subjects: int) -> str:
    return (
        f"These {n_subjects:,} subjects are the model's training sample: they have its size, and its mean of "
        "every feature. Their errors and gaps are smaller than a new subject's."
    )


def no_record_of_classes(strategy: str, takes_terms: bool) -> InputError:
    cause = "it has no held-out scores" if strategy == "bias-aware" else "an earlier release saved it"
    remedy = "Adapt another strategy's model" if strategy == "bias-aware" else "Train it again"
    if takes_terms:
        remedy += ", or pass --assume-alike in place of --target to learn the site from the features"
    return InputError(
        f"This {strategy} model does not record where each class scored in training, since {cause}, so the "
        f"local subjects' classes cannot calibrate it. {remedy}."
    )


def other_classes(column: str, found: Iterable[str], known: Iterable[str]) -> InputError:
    return InputError(
        f"'{column}' holds {listing(found)}, and the model's classes are {listing(known, 20)}. "
        "Spell them alike."
    )


def another_target(column: str, trained: str, mean: float, predicted: float) -> InputError:
    return InputError(
        f"'{column}' has a median of {mean:.4g}, where the model predicts {predicted:.4g}. No scanner "
        f"explains that. Check that it is the model's '{trained}', in the same units, and that the features "
        "are made as the training ones were."
    )


def other_site_column(given: str, known: str) -> InputError:
    return InputError(f"--site-column is '{given}', and the model's site is '{known}'. Rename the column.")


def no_site_column(column: str) -> InputError:
    return InputError(f"The local subjects' table needs a column '{column}', with the name of their site.")


def confound_for_a_target(column: str, trained: str) -> InputError:
    return InputError(f"'{column}' is one of the model's confounds. Its target is '{trained}'.")


def idle_controls(strategy: str) -> InputError:
    return InputError(
        f"--adjust-on chooses who gives the site's effect on the features, which {strategy} does not remove. "
        "To calibrate on some of the subjects, choose them with --query."
    )


def far_shift(shift: float, reach: float) -> str:
    return (
        f"The local subjects' errors average {shift:+.3g}, and 95% of sites were expected within "
        f"{reach:.3g}. A scanner can do that, but check the target's units, and that the features are made "
        "as the training ones were."
    )


def other_name(column: str, trained: str) -> str:
    return f"The local '{column}' is taken to be the model's '{trained}'."


def trained_on_controls(strategy: str) -> str:
    return (
        f"{strategy} learnt each training site from the subjects of --adjust-on, and learns this one from "
        "every local subject. If they include patients, name the controls with --adjust-on."
    )


def at_a_training_site(column: str, level: str) -> str:
    return (
        f"The model was trained at {column} {level}, and cannot tell if these subjects were among those who "
        "trained it. If they were, their scores here are too good. So no interval is made narrower than "
        "the model's own."
    )


def replaces_site(column: str, level: str) -> str:
    return f"The model already knew {column} {level}. The local subjects take the place of what it knew."


REPLACES_UNNAMED = "This takes the place of the model's earlier adaptation, whose site had no name."
NO_RECORD = (
    "The model has no record of two or more training sites, so a new site is expected to differ as much as "
    "scanners commonly do."
)
NO_TARGET = (
    "As --assume-alike says, the local subjects are taken to resemble those from whom the training sites "
    "were learnt. If their mean target differs, every prediction at this site is off alike, and nothing "
    "here can show it."
)
