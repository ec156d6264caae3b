"""A learner and its strategy, added in one place. Run as a script, this is the command line with them."""

import sys

import numpy as np

from nipype_confound.models.corrections import OffsetCorrection
from nipype_confound.models.learners import Learner, Solution
from nipype_confound.models.strategies import STRATEGIES, Strategy

PENALTY = 10.0


class Ridge(Learner):
    """Ridge regression with a fixed penalty."""

    def _learn(self, data, targets, weights):
        self._data, self._targets = data, targets
        self._intercepts, self._slopes = _ridge(data.features.train_scores, targets)

    def test_scores(self):
        return self._intercepts[:, None] + self._slopes @ self._data.features.test_scores.T

    def held_out_scores(self, units=None):
        units = self._data.sample.units if units is None else units
        train, scores = self._data.features.train_scores, np.empty(self._targets.shape)
        for out in (units == unit for unit in np.unique(units)):
            intercepts, slopes = _ridge(train[~out], self._targets[:, ~out])
            scores[:, out] = intercepts[:, None] + slopes @ train[out].T
        return scores

    def solution(self):
        errors = self._targets[0] - self.held_out_scores()[0]
        return Solution.linear(self._intercepts[0], self._slopes[0], errors.var())


def _ridge(scores, targets):
    centred = scores - scores.mean(axis=0)
    slopes = np.linalg.solve(centred.T @ centred + PENALTY * np.eye(scores.shape[1]), centred.T @ targets.T).T
    return targets.mean(axis=1) - slopes @ scores.mean(axis=0), slopes


PLAIN = Strategy("ridge", "a ridge regression", learner=Ridge())
CORRECTED = Strategy("ridge-offset", "a corrected ridge", learner=Ridge(), correction=OffsetCorrection())

if __name__ == "__main__":
    STRATEGIES.update({strategy.name: strategy for strategy in (PLAIN, CORRECTED)})
    from nipype_confound.cli import main

    sys.exit(main(sys.argv[1:]))
