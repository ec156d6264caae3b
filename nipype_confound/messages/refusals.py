"""Why a design, a strategy or a saved model cannot serve some subjects, and what to do about it."""

from collections.abc import Iterable

from nipype_confound.errors import InputError, listing


def no_confound() -> InputError:
    return InputError(
        "No confound varies among these subjects. Name at least one that does with --confounds."
    )


def no_site(user: str) -> InputError:
    return InputError(
        f"{user} needs to know which confound is the site. Name it with "
        "--site-column; it must be among the --confounds."
    )


def split_column_outside_holdout(design: str) -> InputError:
    return InputError(f"--split-column belongs to --design holdout, not {design}.")


def idle_train_size() -> InputError:
    return InputError("--train-size belongs to bias-experiment, and to holdout without --split-column.")


def too_many_folds(n_folds: int, n_units: int) -> InputError:
    return InputError(f"{n_folds} folds need as many subjects or groups, not {n_units}. Lower --folds.")


def divided_groups(design: str, related: Iterable[str], n_left: int) -> InputError:
    return InputError(
        f"{design} divides groups between train and test. Without the test subjects' own scans and relatives "
        f"({listing(related, 4)}), {n_left:,} are left to train on. Keep each person or family on one side, "
        "as cross-validation does. If they are unrelated, pass --groups none."
    )


def train_size_unfit(size: int, least: int, n_half: int, n_population: int, n_subjects: int) -> InputError:
    return InputError(
        f"Target and confounds are unrelated in {n_population} of the {n_subjects} subjects, which gives "
        f"halves of {n_half}. --train-size must be below that and at least {least}, not {size}."
    )


def no_unrelated_subset(target: str, n_tested: int) -> InputError:
    return InputError(
        f"--decorrelate-test finds no usable subset of the {n_tested} test subjects in which '{target}' is "
        "unrelated to the confounds: they are too few, or overlap too little."
    )


def split_too_small(number: int, n_train: int, n_test: int, least: int) -> InputError:
    return InputError(
        f"Split {number} has {n_train} training and {n_test} test subjects; it needs at least {least} and 1."
    )


def constant_in_training(target: str, number: int) -> InputError:
    return InputError(f"'{target}' has only one value in the training set of split {number}.")


def too_few_controls(n_controls: int, least: int) -> InputError:
    return InputError(
        f"--adjust-on leaves {n_controls} subjects in a training set; at least {least} are needed."
    )


def too_few_pairs(strategy: str, n_pairs: int, number: int) -> InputError:
    return InputError(
        f"{strategy} finds {n_pairs} pairs in split {number}: the classes do not overlap in the confounds. "
        "Widen --caliper, or leave this strategy out."
    )


def range_for_classes(target: str, noun: str) -> InputError:
    return InputError(f"--score-range and --round-scores are for a score, and '{target}' has {noun}.")


def outside_score_range(target: str, lowest: float, highest: float) -> InputError:
    return InputError(f"'{target}' runs from {lowest:g} to {highest:g}, outside --score-range.")


def not_an_estimator(name: str) -> InputError:
    return InputError(f"estimator must be a scikit-learn regressor or classifier, not {name}.")


def kernel_of_an_estimator(name: str) -> InputError:
    return InputError(f"--kernel is for our Gaussian process, which {name} replaces. Leave one of them out.")


def classifier_for_a_score(name: str) -> InputError:
    return InputError(f"{name} is a classifier, but the target is a score.")


def levels_for_a_number(confound: str, levels: Iterable[str]) -> InputError:
    return InputError(f"'{confound}' was a number in training, but here it holds {listing(levels)}.")


def unlearnt_levels(strategy: str, confound: str, unseen: Iterable[str], seen: Iterable[str]) -> InputError:
    return InputError(
        f"{strategy} has not learnt the effect of {confound} {listing(unseen)}: it was trained on "
        f"{listing(seen, 20)}. Pass --unseen-level average to predict with wider intervals, or train again "
        "with some of these subjects. For a new site, `adapt` calibrates the model from a few of them."
    )
