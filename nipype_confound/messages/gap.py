"""What is refused, and what is worth knowing, about the brain-age gap and training on some subjects."""

from dataclasses import dataclass

from nipype_confound.errors import InputError


def gap_of_classes(target: str, noun: str) -> InputError:
    return InputError(f"--gap is for a score such as age, and '{target}' has {noun}.")


def in_a_bias_experiment(option: str) -> InputError:
    return InputError(
        f"{option} cannot be used with --design bias-experiment, which draws training samples of its own "
        "and predicts some subjects many times. Use another design, or select subjects with --query."
    )


def too_few_trainable(n_units: int, least: int) -> InputError:
    return InputError(f"--train-on selects {n_units} subjects or groups, and at least {least} are needed.")


def no_gap_line(path: object) -> InputError:
    return InputError(
        f"{path} was trained without --gap, so it cannot correct the age bias. Train it with --gap."
    )


@dataclass(frozen=True)
class TrainedOnSome:
    n_trainable: int
    n_others: int
    n_unpredicted: int
    """Of the others: in a holdout, those with a relative who trains."""

    def __str__(self) -> str:
        text = (
            f"Models were trained only among the {self.n_trainable:,} subjects of --train-on, and never on "
            f"the other {self.n_others:,}. Those are predicted too, and enter no score."
        )
        if self.n_unpredicted:
            text += (
                f" Of the others, {self.n_unpredicted:,} have a relative in training and are not predicted."
            )
        return text
