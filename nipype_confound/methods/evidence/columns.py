"""Confounds as columns for a model that must not miss a curve or an interaction."""

from collections.abc import Sequence
from itertools import combinations

import numpy as np

from nipype_confound.methods.sample.cohort import Array, Variable
from nipype_confound.methods.sample.encoding import Coding, Encoding


class Columns:
    """Each confound's straight columns, then its curved ones, then the products of pairs while they fit."""

    def __init__(self, confounds: Sequence[Variable], spline_df: int, most_products: int) -> None:
        self._codings: Sequence[Coding] = Encoding.fit(confounds, spline_df).codings
        widths = [part.shape[1] for part in self._parts(confounds)[0]]
        self.n_straight, self._pairs = sum(widths), []
        for first, second in combinations(range(len(widths)), 2):
            if widths[first] * widths[second] <= most_products:
                most_products -= widths[first] * widths[second]
                self._pairs.append((first, second))

    def of(self, confounds: Sequence[Variable]) -> Array:
        """(subjects, columns), starting with a column of ones."""
        straight, curved = self._parts(confounds)
        products = [
            straight[first] * column[:, None]
            for first, second in self._pairs
            for column in straight[second].T
        ]
        return np.column_stack([np.ones(len(confounds[0].values)), *straight, *curved, *products])

    def _parts(self, confounds: Sequence[Variable]) -> tuple[list[Array], list[Array]]:
        pairs = [
            np.split(coding.standardised(confound), [len(confound.levels) or 1], axis=1)
            for coding, confound in zip(self._codings, confounds, strict=True)
        ]
        return [straight for straight, _ in pairs], [curved for _, curved in pairs]
