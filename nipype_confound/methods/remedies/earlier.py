"""An adjustment that was made once, before any split was fitted (Rao Eq. 4 or 6 alone)."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np

from nipype_confound.methods.remedies.adjustment import FeatureMap, Removal, adjustment_solver
from nipype_confound.methods.sample.cohort import Array, Variable
from nipype_confound.methods.sample.encoding import Encoding
from nipype_confound.methods.sample.units import usual_values


@dataclass(frozen=True, eq=False)
class EarlierAdjustment:
    """``adjusted = raw - offset - encoding.design(confounds) @ effects``"""

    confounds: tuple[Variable, ...]
    """Only their names and levels count."""
    encoding: Encoding
    on_controls: bool
    """Whether the fitted rows were a subset that the user chose, perhaps by the target."""
    offset: Array
    effects: Array
    design: Array
    """(subjects, regressors)"""
    fitted: Array
    """Whether each subject took part in the regression."""

    @classmethod
    def fit(
        cls,
        confounds: tuple[Variable, ...],
        rows: Array,
        spline_df: int,
        on_controls: bool,
        blocks: Iterable[Array],
    ) -> "EarlierAdjustment":
        encoding = Encoding.fit([confound.take(rows) for confound in confounds], spline_df)
        design = encoding.design(confounds)  # centred on the fitted rows
        solver, offsets, effects = adjustment_solver(design[rows]), [], []
        for block in blocks:
            offsets.append(block[rows].mean(axis=0, dtype=float))
            effects.append(solver @ (block[rows] - offsets[-1]))
        fitted = np.isin(np.arange(len(design)), rows)
        return cls(
            confounds, encoding, on_controls, np.concatenate(offsets), np.hstack(effects), design, fitted
        )

    def residuals(self, block: Array, columns: slice) -> Array:
        """In the features' own units. A feature that is nothing but a confound becomes exactly zero.

        So does one that differs in only one or two subjects, which its residuals would hide from a fit.
        """
        deviations = block - self.offset[columns]
        residuals = deviations - self.design @ self.effects[:, columns]
        is_left = (residuals**2).sum(axis=0) > 1e-9 * (deviations**2).sum(axis=0)
        is_left[usual_values(block, np.arange(len(block)))[0]] = False
        return (residuals * is_left).astype(block.dtype)

    def then(self, later: "EarlierAdjustment") -> "EarlierAdjustment":
        """This one and a further one of its residuals, as one."""
        return EarlierAdjustment(
            (*self.confounds, *later.confounds),
            Encoding((*self.encoding.codings, *later.encoding.codings)),
            self.on_controls or later.on_controls,
            self.offset + later.offset,
            np.vstack([self.effects, later.effects]),
            np.hstack([self.design, later.design]),
            self.fitted & later.fitted,
        )

    def removal(self, train: Array) -> Removal:
        if self.on_controls:
            return Removal(self.design[train], self.fitted[train])
        return Removal(self.design[train], is_pooled=self.fitted.sum() > self.fitted[train].sum())

    def before(self, later: FeatureMap) -> FeatureMap:
        """A map of the adjusted features, as one of the raw features. Its regressors come after `later`'s."""
        return replace(later, mean=later.mean + self.offset, effects=np.vstack([later.effects, self.effects]))
