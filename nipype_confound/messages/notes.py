"""Facts about a design or a measurement that a reader should know. `str` gives each one's sentence."""

from dataclasses import dataclass

from nipype_confound.errors import listing


@dataclass(frozen=True)
class ModelForEachSite:
    site: str

    def __str__(self) -> str:
        return f"Each {self.site} has its own model, so reliance on {self.site} cannot be tested."


@dataclass(frozen=True)
class RelativesUntrained:
    subjects: tuple[str, ...]

    def __str__(self) -> str:
        return (
            f"Marked 'train' but not trained on, being in a test subject's group: {listing(self.subjects)}."
        )


@dataclass(frozen=True)
class BiasAchieved:
    n_population: int
    n_subjects: int
    train_size: int
    aim: float
    biased: float
    unbiased: float

    def __str__(self) -> str:
        text = (
            f"The population is {self.n_population} of the {self.n_subjects} subjects. In training samples "
            f"of {self.train_size}, the target-confound correlation is {self.biased:.2f} when biased and "
            f"{self.unbiased:z.2f} when not."
        )
        if abs(self.biased - self.aim) > 0.03:
            text += f" That falls short of --bias {self.aim:g}; a smaller --train-size allows more."
        return text


@dataclass(frozen=True)
class TestsThinned:
    n_kept: int
    n_tested: int

    def __str__(self) -> str:
        kept = f"{self.n_kept} of {self.n_tested} test subjects were kept"
        return f"{kept}, so that target and confounds are unrelated."


@dataclass(frozen=True)
class RepeatedConfound:
    name: str
    earlier: str

    def __str__(self) -> str:
        return f"'{self.name}' repeats '{self.earlier}' and was dropped."


@dataclass(frozen=True)
class SmallCells:
    """The four cells that a confounding power compares are too small."""

    confound: str
    target: str
    counts: dict[str, dict[str, int]]
    """By class, then by level or interval."""
    least: int
    by_group: bool
    balanced_on: tuple[str, ...]
    balanced_size: int

    def __str__(self) -> str:
        by_class = "; ".join(
            f"{self.target} {name} has " + " and ".join(f"{n} at {band}" for band, n in row.items())
            for name, row in self.counts.items()
        )
        grouped = ", counting one subject from each group" if self.by_group else ""
        balanced = f" Balancing on {listing(self.balanced_on)} leaves {self.balanced_size} in each."
        return (
            f"The confounding power of '{self.confound}' cannot be measured, because each of four cells "
            f"needs {self.least} subjects: {by_class}{grouped}.{balanced if self.balanced_on else ''}"
        )


@dataclass(frozen=True)
class PowerNotTraced:
    confound: str

    def __str__(self) -> str:
        return (
            f"The power of '{self.confound}' could not be traced against distance, because the intervals "
            "hold too few subjects. Choose wider ones with --intervals."
        )


@dataclass(frozen=True)
class PowerOfPairs:
    """A confound of many levels is ranked by one pair of them."""

    confound: str
    n_levels: int
    n_compared: int
    ranked_by: tuple[str, str]
    powers: dict[tuple[str, str], float]

    def __str__(self) -> str:
        ranked_by = " against ".join(self.ranked_by)
        text = f"'{self.confound}' has {self.n_levels} levels and is ranked by {ranked_by}."
        if len(self.powers) > 1:
            pair, most = max(self.powers.items(), key=lambda item: item[1])
            text += (
                f" Over {len(self.powers)} pairs of its {self.n_compared} largest levels, the power runs "
                f"from {min(self.powers.values()):.2f} to {most:.2f} ({' against '.join(pair)})."
            )
        return text
