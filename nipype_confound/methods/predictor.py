"""A fitted model, from a subject's projections and confounds to the prediction and its spread."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from nipype_confound.methods.gap import GapLine
from nipype_confound.methods.models.learners import Readout
from nipype_confound.methods.models.network import Network
from nipype_confound.methods.models.users import EstimatorReadout
from nipype_confound.methods.remedies.output import ScoreCorrection, to_score_range
from nipype_confound.methods.sample.cohort import Array, Cohort, Target, Variable
from nipype_confound.methods.sample.encoding import Encoding, Terms
from nipype_confound.models.strategies import Strategy


@dataclass(frozen=True, eq=False)
class Covariates:
    """How a strategy uses the confounds beside the transformed features; None where it does not."""

    predictors: Encoding | None
    offsets: Encoding | None
    population_mean: Array
    """Of the offsets' columns."""

    @classmethod
    def fit(cls, sample: Cohort, strategy: Strategy, spline_df: int) -> "Covariates":
        predictors = Encoding.fit(sample.confounds) if strategy.confounds_as_predictors else None
        if not strategy.correction.uses_confounds:
            return cls(predictors, None, np.empty(0))
        offsets = Encoding.fit(sample.confounds, spline_df)
        return cls(predictors, offsets, offsets.design((sample.population or sample).confounds).mean(axis=0))

    def terms(self, confounds: Sequence[Variable], n_subjects: int) -> Terms:
        return self.predictors.terms(confounds) if self.predictors else Terms.bias_only(n_subjects)

    def design(self, confounds: Sequence[Variable], n_subjects: int) -> Array:
        return (
            self.offsets.design(confounds) - self.population_mean
            if self.offsets
            else np.empty((n_subjects, 0))
        )

    def population(self, sample: Cohort) -> tuple[Array, Array] | None:
        """The targets and the design of the population's table, if there is one."""
        if (table := sample.population) is None:
            return None
        return table.target.values, self.design(table.confounds, len(table.target.values))


@dataclass(frozen=True, eq=False)
class Predictor:
    covariates: Covariates
    readouts: tuple[Readout, ...]
    """One for each of the target's outputs. Ours share the projections equally, in order."""
    output: ScoreCorrection
    target: Target
    score_range: tuple[float, ...]
    round_scores: bool
    margin: float | None
    """Half the width of a person's interval: None for classes, and NaN in a model saved without one."""
    gap_line: GapLine | None = None

    @property
    def takes_features(self) -> bool:
        """Whether it is a user's estimator, whose projections are the transformed features themselves."""
        return isinstance(self.readouts[0], EstimatorReadout)

    def predict(self, projections: Array, norms: Array, confounds: Sequence[Variable]) -> tuple[Array, Array]:
        terms = self.covariates.terms(confounds, len(norms))
        design = self.covariates.design(confounds, len(norms))
        n_outputs = len(self.readouts)
        shares = [projections] * n_outputs if self.takes_features else np.hsplit(projections, n_outputs)
        parts = zip(self.readouts, shares, strict=True)
        scores, spreads = zip(*(_read(readout, own, norms, terms) for readout, own in parts), strict=True)
        predicted = self.target.decoded(self.output.apply(np.array(scores), design))[0]
        predicted = to_score_range(predicted, self.score_range, self.round_scores)
        return predicted, self.target.spread(predicted, spreads[0])


def _read(readout: Readout, projections: Array, norms: Array, terms: Terms) -> tuple[Array, Array]:
    if isinstance(readout, EstimatorReadout):
        return readout.scores(np.hstack([projections, terms.columns[:, 1:]])), np.full(len(norms), np.nan)
    if isinstance(readout, Network):
        return readout.from_projections(projections), np.full(len(norms), np.nan)
    return readout.predict(projections, norms, terms.columns)
