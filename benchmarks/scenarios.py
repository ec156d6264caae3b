"""Simulated studies with a known truth, for `claims.py`.

A scenario draws subjects as a biased study would recruit them, and as the population has them. Features
depend on the target and the confounds in the same way in both (Rao Eq. 13).
"""

from dataclasses import dataclass, replace

import numpy as np
from cohorts import cohort_of
from scipy.special import ndtri

from nipype_confound.data.cohort import Array, Cohort, Population, Variable
from nipype_confound.models.strategies import DEFAULT_STRATEGIES

_FEW = ("images-only", "offset-corrected", "confounds-only")


@dataclass(frozen=True)
class Scenario:
    name: str
    n: int = 160
    n_features: int = 30
    target: str = "gaussian"
    """Or ceiling, skewed, classes or three classes."""
    prevalence: float = 0.5
    cause: str = "site"
    """What the target is tied to and the features carry: site, sites, age, curved age or sex x site."""
    tie: float = 0.6
    """The cause's correlation with the target before that is bent or cut. The population's is 0."""
    signal: float = 0.2
    effect: float = 0.3
    """The sizes of the target's and the cause's patterns in the features, whose noise has a size of 1."""
    slope_by_site: float = 0.0
    noisy_scanner: bool = False
    """A scanner twice as noisy has 20% of the sample, and 80% of a population that is given as a table."""
    reliability: float = 1.0
    n_bystanders: int = 0
    """Further candidates, which are tied to the target and absent from the features."""
    adjust_on_controls: bool = False
    design: str = "cross-validation"
    folds: int = 5
    strategies: tuple[str, ...] = _FEW

    def study(self, rng: np.random.Generator, n_fresh: int) -> tuple[Cohort, Array]:
        """The cohort's `n` subjects, then `n_fresh` from the population, then as many recruited as before."""
        patterns = rng.normal(size=(4, self.n_features))
        parts = [
            self._draw(rng, size, patterns, in_population, is_fresh)
            for size, in_population, is_fresh in (
                (self.n, False, False),
                (n_fresh, True, True),
                (n_fresh, False, True),
            )
        ]
        target, *confounds = (
            replace(same[0], values=np.concatenate([variable.values for variable in same]))
            for same in zip(*(variables for variables, _ in parts), strict=True)
        )
        cohort = cohort_of(target, *confounds)
        if self.noisy_scanner:
            theirs, *their_confounds = self._draw(rng, 2000, patterns, True, True)[0]
            cohort = replace(cohort, population=Population(theirs, tuple(their_confounds)))
        if self.adjust_on_controls:
            cohort = cohort.with_roles(adjust_on=target.values == 0)
        return cohort, np.vstack([features for _, features in parts])

    @property
    def carried(self) -> set[str]:
        """The confounds that the features depend on, given the target."""
        names = {"sites": {"site"}, "curved age": {"age"}, "sex x site": {"sex", "site"}}
        has_effect = self.effect or self.slope_by_site or self.noisy_scanner
        return names.get(self.cause, {self.cause}) if has_effect else set()

    def _draw(
        self, rng: np.random.Generator, n: int, patterns: Array, in_population: bool, is_fresh: bool
    ) -> tuple[list[Variable], Array]:
        noise, offsets = np.ones(n), 0.0
        if self.cause in ("age", "curved age"):
            age = rng.uniform(-1, 1, n) * 3**0.5 if self.cause == "curved age" else rng.normal(size=n)
            cause = (1 - age**2) / 0.8**0.5 if self.cause == "curved age" else age
            measured = self.reliability**0.5 * age + (1 - self.reliability) ** 0.5 * rng.normal(size=n)
            confounds = [Variable("age", 50 + 10 * measured)]
        elif self.cause == "sites":
            site = rng.permutation(n) % 6
            cause, confounds = (site - 2.5) / (35 / 12) ** 0.5, [Variable("site", site, tuple("ABCDEF"))]
            if self.design == "leave-one-site-out":  # each site has its own pattern, and fresh sites are new
                offsets = (
                    self.effect
                    * 2
                    * rng.normal(size=(n, self.n_features))[np.arange(n) if is_fresh else site]
                )
        else:
            share = (0.8 if in_population else 0.2) if self.noisy_scanner else 0.5
            site, sex = 1.0 * (rng.permutation(n) < share * n), rng.integers(2, size=n)
            cause, confounds = 2 * site - 1, [Variable("site", site, ("A", "B"))]
            noise += site * self.noisy_scanner
            if self.cause == "sex x site":
                cause, confounds = cause * (2 * sex - 1), [*confounds, Variable("sex", sex, ("F", "M"))]

        latent = self.tie * cause + (1 - self.tie**2) ** 0.5 * rng.normal(size=n)
        for number in range(self.n_bystanders):
            confounds.append(Variable(f"bystander {number + 1}", 0.4 * latent + rng.normal(size=n)))
        if in_population:  # without even a chance correlation, the fresh subjects tell the truth more exactly
            latent = rng.permutation(latent)
            latent -= np.polyfit(cause, latent, 1)[0] * (cause - cause.mean())
        target, severity = self._target(latent)
        slope = self.signal * (1 + self.slope_by_site * cause)
        features = np.outer(slope * severity, patterns[0]) + offsets
        # Half of the cause's pattern is the target's, so that a model cannot easily tell them apart.
        features += np.outer(self.effect * cause, 0.5 * patterns[0] + 0.75**0.5 * patterns[1])
        return [target, *confounds], features + noise[:, None] * rng.normal(size=(n, self.n_features))

    def _target(self, latent: Array) -> tuple[Variable, Array]:
        """The target, and the function of it that the features carry."""
        if self.target == "classes":
            classes = 1.0 * (latent > ndtri(1 - self.prevalence))
            return Variable("y", classes, ("control", "patient")), 2 * (classes - self.prevalence)
        if self.target == "three classes":
            classes = 1.0 * np.searchsorted(ndtri([0.4, 0.75]), latent)
            return Variable("y", classes, ("control", "mild", "severe")), 1.25 * (classes - 0.85)
        if self.target == "ceiling":  # 30% of the scores are at the top, and the brain saturates with them
            score = np.minimum(np.round(28.45 + 2 * latent), 30)
            return Variable("y", score), np.where(score == 30, 1.16, (score - 28.45) / 2)
        return Variable("y", np.exp(0.5 * latent) if self.target == "skewed" else latent), latent


SCENARIOS = [
    Scenario("noise", signal=0, effect=0, strategies=DEFAULT_STRATEGIES),
    Scenario("site only", signal=0),
    Scenario("signal only", effect=0),
    Scenario("signal and site", strategies=DEFAULT_STRATEGIES),
    Scenario("weak signal and site", signal=0.09, effect=0.12, strategies=DEFAULT_STRATEGIES),
    Scenario("n = 20", n=20),
    Scenario("n = 50", n=50),
    Scenario("n = 1,000", n=1000),
    Scenario("noise, 21 in 10 folds", n=21, folds=10, signal=0, effect=0, strategies=_FEW[:1]),
    Scenario("ceiling", target="ceiling", effect=0),
    Scenario("skewed", target="skewed", effect=0),
    Scenario("slope by site", slope_by_site=0.6),
    Scenario("noisy scanner", noisy_scanner=True, tie=0, effect=0, n=240, strategies=(*_FEW, "weighted")),
    Scenario("curved age only", cause="curved age", signal=0),
    Scenario("sex x site only", cause="sex x site", signal=0),
    Scenario("poor overlap", cause="age", tie=0.85),
    Scenario("three bystanders", n_bystanders=3),
    Scenario("mismeasured age only", cause="age", signal=0, reliability=0.8),
    Scenario("new sites", cause="sites", tie=0.3, design="leave-one-site-out", n=180),
    Scenario("holdout", design="holdout", n=240),
    Scenario("experiment, inert site", design="bias-experiment", tie=0, effect=0, n=240, strategies=_FEW[:1]),
    Scenario("experiment", design="bias-experiment", tie=0, n=240, strategies=_FEW[:2]),
    Scenario("classes, site only", target="classes", signal=0),
    Scenario("classes, signal and site", target="classes", signal=0.12, strategies=DEFAULT_STRATEGIES),
    Scenario("classes, rare", target="classes", prevalence=0.15, signal=0.12, tie=0.4),
    Scenario("classes, far apart in age", target="classes", cause="age", tie=0.886, signal=0),
    Scenario(
        "classes, noise, one a fold",
        n=24,
        folds=24,
        target="classes",
        signal=0,
        effect=0,
        strategies=_FEW[:1],
    ),
    Scenario(
        "classes, adjusted on controls",
        n_features=200,
        target="classes",
        cause="sites",
        signal=0,
        effect=0,
        adjust_on_controls=True,
        strategies=("images-only", "adjusted-train"),
    ),
    Scenario("three classes, site only", target="three classes", tie=0.5, signal=0),
    Scenario("three classes, signal and site", target="three classes", tie=0.5, signal=0.15),
    Scenario("three classes, age only", target="three classes", cause="age", signal=0),
]
