"""Does a biased training sample hurt, and do instance weights repair it? Appendix A of Rao et al. (2017).

All data are simulated. Grey matter g = f + 3c depends on a noiseless score f and on sex c. A model
without an intercept is right when y = f + noise, and wrong when y = f + 1 + noise. The paper writes
the noise as N(0, 0.1), which is taken here as a standard deviation of 0.1.

    python examples/appendix_a.py
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from nipype_confound.estimators import instance_weights

N_BINS = 9


@dataclass(frozen=True)
class Subjects:
    grey_matter: np.ndarray
    sex: np.ndarray
    score: np.ndarray

    @property
    def predictors(self) -> np.ndarray:
        return np.column_stack([self.grey_matter, self.sex])


def draw(rng: np.random.Generator, per_bin: int, biased: bool) -> Subjects:
    """Equal numbers in each unit range of f. Bias raises the share of men from 10% to 90% (Eq. A.13)."""
    bins = np.repeat(np.arange(N_BINS), per_bin)
    share_of_men = (bins + 1) / 10 if biased else 0.5
    sex = 1.0 * ((np.tile(np.arange(per_bin), N_BINS) + 0.5) / per_bin < share_of_men)
    noiseless = bins + rng.random(len(bins))
    return Subjects(noiseless + 3 * sex, sex, noiseless + rng.normal(0, 0.1, len(bins)))


def least_squares(predictors: np.ndarray, target: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Eq. A.15. The diagonal of W in Eq. A.16 is w, although the paper prints 1 / w."""
    return np.linalg.solve((predictors.T * weights) @ predictors, (predictors.T * weights) @ target)


def experiment(n_repetitions: int = 1000, seed: int = 0) -> tuple[dict[str, float], pd.DataFrame]:
    """The two correlations that the paper reports, and the median test MSE of each way of training."""
    rng = np.random.default_rng(seed)
    test = draw(rng, 50_000, biased=False)
    columns = np.column_stack([test.predictors, test.score, np.ones(len(test.sex))])
    moments = columns.T @ columns / len(columns)
    errors, bias = [], []
    for _ in range(n_repetitions):
        fair, biased = draw(rng, 100, biased=False), draw(rng, 100, biased=True)
        bias.append(np.corrcoef(biased.sex, biased.score)[0, 1])
        for model, intercept in (("correct", 0), ("misspecified", 1)):
            weights = instance_weights(biased.score + intercept, biased.sex[:, None], truncate_weights=1)
            ones = np.ones(len(weights))
            trainings = {
                "unbiased": (fair, ones),
                "biased": (biased, ones),
                "biased, weighted": (biased, weights),
                "biased, weighted by 1 / w": (biased, 1 / weights),
            }
            for training, (sample, used) in trainings.items():
                error = np.r_[
                    least_squares(sample.predictors, sample.score + intercept, used), -1, -intercept
                ]
                errors.append({"model": model, "training": training, "mse": error @ moments @ error})
    correlations = {
        "grey matter and sex, in the population": np.corrcoef(test.grey_matter, test.sex)[0, 1],
        "score and sex, in the biased samples": np.mean(bias),
    }
    return correlations, pd.DataFrame(errors).pivot_table("mse", "training", "model", "median", sort=False)


if __name__ == "__main__":
    correlations, medians = experiment()
    for name, value in correlations.items():
        print(f"Correlation of {name}: {value:.2f}")
    print("\nMedian MSE on the simulated test set", medians.round(3), sep="\n")
