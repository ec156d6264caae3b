"""Feature transforms: standardising, adjustment for confounds (Rao Eq. 4 and 6), and harmonisation.

A transform is prepared once from the subjects, and then applied to one block of features after another.
A feature is dropped unless three people differ from the rest in it: its weight would describe them alone.
A missing value takes no part in what is learnt, and is 0, the training mean, once transformed.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from copy import copy
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np
from scipy.linalg import orth

from nipype_confound.data.cohort import Array, Cohort, Variable, usual_values
from nipype_confound.data.encoding import Coding, Encoding
from nipype_confound.data.missing import filled, with_medians
from nipype_confound.data.splits import Plan, Split
from nipype_confound.errors import InputError, listing
from nipype_confound.models.base import Part
from nipype_confound.models.combat import ComBat
from nipype_confound.models.slabs import LinearForm
from nipype_confound.options.table import ModelOptions

_FEWEST_CONTROLS = 3
NO_COLUMNS = slice(0)
Blocks = Callable[[], Iterable[Array]]
"""Starts a pass over the cohort's features, in (subjects, some features) blocks."""


@dataclass(frozen=True, eq=False)
class Preserved:
    """ComBat's covariates whose effects stay in the features."""

    variables: tuple[Variable, ...]
    """Only their names and levels are kept."""
    encoding: Encoding
    confounds: tuple[int, ...]
    """The positions of the confounds that are among them."""

    @classmethod
    def of(cls, sample: Cohort, spline_df: int) -> "Preserved | None":
        """Return the codings of a sample's preserved covariates, if it has any."""
        if not sample.preserved:
            return None
        names = [covariate.name for covariate in sample.preserved]
        return cls(
            sample.take(np.empty(0, int)).preserved,
            Encoding.fit(sample.preserved, spline_df),
            tuple(index for index, confound in enumerate(sample.confounds) if confound.name in names),
        )


@dataclass(frozen=True, eq=False)
class Regressors:
    """How a subject's confounds become the columns whose effects are taken off the features."""

    confounds: tuple[Variable, ...]
    """Only their names and levels are kept."""
    encoding: Encoding
    site: int | None = None
    """Position of the confound that ComBat treats as the site."""
    on_controls: bool = False
    """Whether the effects were learnt from some of the training subjects, whom the user chose."""
    preserved: Preserved | None = None

    def of(self, variables: Sequence[Variable]) -> tuple[Array, Array | None]:
        """Return the design and, for ComBat, each subject's site, with -1 for one that was not seen.

        `variables` are the confounds, and then the preserved covariates.
        """
        if self.site is None:
            return self.encoding.design(variables), None
        codings = self.encoding.codings
        sites = variables[self.site].codes[:, None] == codings[self.site].seen
        others = [codings[index].standardised(variables[index]) for index in self._removed]
        others += [self.preserved.encoding.design(variables[len(codings) :])] if self.preserved else []
        return np.hstack([sites, *others]).astype(float), np.where(
            sites.any(axis=1), sites.argmax(axis=1), -1
        )

    @property
    def uses(self) -> list[tuple[Variable, Coding]]:
        """The variables that `of` takes, each with its coding."""
        uses = list(zip(self.confounds, self.encoding.codings, strict=True))
        if self.preserved:
            uses += zip(self.preserved.variables, self.preserved.encoding.codings, strict=True)
        return uses

    @property
    def kept_columns(self) -> slice:
        """Those of the design whose effects are put back."""
        if self.site is None or self.preserved is None:
            return NO_COLUMNS
        codings = self.encoding.codings
        start = len(codings[self.site].seen) + sum(codings[index].width for index in self._removed)
        return slice(start, start + sum(coding.width for coding in self.preserved.encoding.codings))

    @property
    def _removed(self) -> list[int]:
        apart = (self.site, *(self.preserved.confounds if self.preserved else ()))
        return [index for index in range(len(self.encoding.codings)) if index not in apart]


@dataclass(frozen=True, eq=False)
class FeatureMap:
    """What a transform learnt about some features, which are the last axis of every array."""

    mean: Array
    effects: Array
    site_scales: Array
    """The last row, of ones, serves a site that was not seen. It is the only row outside ComBat."""
    adjusted_mean: Array
    inverse_sd: Array
    """0 for a feature that was dropped."""
    pooled_sd: Array | None = None
    """ComBat's standard deviation within sites, given the covariates."""

    @classmethod
    def joined(cls, parts: Sequence["FeatureMap"]) -> "FeatureMap":
        """Join the maps of features that lie end to end."""
        return cls(
            **{
                name: np.concatenate([getattr(part, name) for part in parts], axis=-1)
                for name, values in vars(parts[0]).items()
                if values is not None
            }
        )

    def spread(self, places: Array | slice) -> "FeatureMap":
        """Return the map of a block, from that of its `Slab`'s distinct columns."""
        known = {name: values[..., places] for name, values in vars(self).items() if values is not None}
        return FeatureMap(**known)

    def take(self, columns: Array) -> "FeatureMap":
        """Return the map of some features, with nothing left in it about those that were dropped."""
        is_used, neutral = self.inverse_sd[columns] > 0, {"site_scales": 1}
        return FeatureMap(
            **{
                name: np.where(is_used, values[..., columns], neutral.get(name, 0))
                for name, values in vars(self).items()
                if values is not None
            }
        )

    def residuals(self, features: Array, design: Array) -> Array:
        """Return the features less their mean and the confounds' effects."""
        return features - self.mean - design @ self.effects

    def apply(self, features: Array, design: Array, sites: Array | None, kept: slice = NO_COLUMNS) -> Array:
        """Adjust and standardise raw features. The effects of the design's `kept` columns are put back."""
        adjusted = self.residuals(features, design) / self.site_scales[-1 if sites is None else sites]
        if kept != NO_COLUMNS:
            adjusted += design[:, kept] @ self.effects[kept]
        return np.where(np.isnan(features), 0, (adjusted - self.adjusted_mean) * self.inverse_sd)


class Transform(Part):
    """Standardise each feature on the training rows. Subclasses take the confounds' effects off first."""

    name: ClassVar[str] = "standardised"
    """Its kernels' name in a file."""
    adjusts: ClassVar[bool] = False
    regressors: Regressors | None = None

    def prepared(self, cohort: Cohort, split: Split, spline_df: int, blocks: Blocks) -> Self:
        """Return a copy that is ready to `apply` to a split.

        Parameters
        ----------
        cohort : Cohort
        split : Split
        spline_df : int
            Columns for each continuous confound.
        blocks : callable
            Starts a pass over the features, for a transform that pools them.
        """
        ready = copy(self)
        ready._prepare(cohort, split, spline_df, blocks)
        return ready

    def fitted_rows(self, cohort: Cohort, split: Split) -> Array:
        """Return the rows that it learns from."""
        return split.train

    def removal(self, cohort: Cohort, split: Split, spline_df: int) -> "Removal":
        """Return what it regresses out of a training set's features."""
        return Removal.of_nothing(len(split.train))

    def _training_design(
        self, cohort: Cohort, split: Split, spline_df: int, kept: Sequence[str] = ()
    ) -> Array:
        """The columns that it regresses on. A spline's knots are those of the rows that it learns from."""
        fitted, removed = self.fitted_rows(cohort, split), [c for c in cohort.confounds if c.name not in kept]
        encoding = Encoding.fit(
            [c.take(split.train if c.is_categorical else fitted) for c in removed], spline_df
        )
        design = encoding.design([confound.take(split.train) for confound in removed])
        return design - design.mean(axis=0)

    def check(self, cohort: Cohort, plan: Plan, options: ModelOptions, strategy: str) -> None:
        for split in plan.splits:
            self.fitted_rows(cohort, split)

    def _prepare(self, cohort: Cohort, split: Split, spline_df: int, blocks: Blocks) -> None:
        self.split, self._units = split, cohort.units[split.train]
        self._earlier: Array | None = None
        self._fitted = self.fitted_rows(cohort, split)
        self._filling: Array | None = None  # the whole cohort's design, if it adjusts

    def after(self, design: Array) -> None:
        """Say that the cohort's features are already the residuals of a regression on `design`.

        A feature that was constant in training then follows the confounds there, and is still dropped.
        """
        self._earlier = orth(design[self.split.train] - design[self.split.train].mean(axis=0), rcond=1e-9)

    def linear_form(self) -> LinearForm | None:
        """Return what it does before it scales the features, if that is the same linear map for them all."""
        is_linear = type(self) in (Transform, PooledAdjustment, TrainingAdjustment)  # a subclass need not be
        if not is_linear or self._earlier is not None:
            return None
        train, (design, solver) = self.split.train, self._regression()
        mean = np.bincount(train, minlength=len(self.split.roles)) / len(train)
        people = train[np.unique(self._units, return_index=True)[1]]
        columns = np.column_stack([np.ones(len(design)), design])
        return LinearForm.of(self.split, columns, np.vstack([mean, solver]), people)

    def _regression(self) -> tuple[Array, Array]:
        """The columns (the split's rows, k) that `_adjust` takes off, and the solver of their effects."""
        return np.empty((len(self.split.rows), 0)), np.empty((0, len(self.split.roles)))

    def apply(self, block: Array, *, with_test: bool = True) -> tuple[Array, FeatureMap]:
        """Return a block's rows in the split, transformed and training rows first, and what was learnt."""
        n_train, chosen = len(self.split.train), self.split.rows if with_test else self.split.train
        whole = filled(block, self._fitted, self._filling)
        gaps, rows = None if whole is block else np.isnan(block), whole[chosen]
        train = rows[:n_train]
        mean = np.full(n_train, 1 / n_train, rows.dtype) @ train
        rows -= mean
        raw_squares = squares = np.einsum("ij,ij->j", train, train)
        measured = train if gaps is None else with_medians(block[self.split.train])
        rare = self._rare_features(measured, np.sqrt(2 * raw_squares))
        doubtful = np.flatnonzero(raw_squares <= n_train * (1e-3 * mean) ** 2)
        constant = doubtful[(measured[:, doubtful] == measured[0, doubtful]).all(axis=0)]

        if self._earlier is not None:
            rest = train - self._earlier @ (self._earlier.T @ train)
            constant = np.union1d(
                constant, np.flatnonzero(np.einsum("ij,ij->j", rest, rest) <= 1e-9 * squares)
            )

        adjustment, n_known = self._adjust(rows, whole, mean, gaps), n_train
        if gaps is not None:
            is_known = ~gaps[chosen]
            n_known = np.maximum(is_known[:n_train].sum(axis=0), 1)
            shift = train.sum(axis=0, where=is_known[:n_train]) / n_known
            rows -= shift
            rows *= is_known
            adjustment = replace(adjustment, adjusted_mean=adjustment.adjusted_mean + shift)
        if self.regressors is not None or gaps is not None:
            squares = np.einsum("ij,ij->j", train, train)
        kept = squares > 1e-9 * raw_squares  # drops a feature that is nothing but a confound
        kept &= squares > 1e3 * n_train * np.finfo(rows.dtype).tiny  # the fringe of a smoothed map underflows
        kept[constant] = kept[rare] = False
        inverse_sd = np.sqrt(n_known / np.where(kept, squares, np.inf)).astype(rows.dtype)
        rows *= inverse_sd
        return rows, replace(adjustment, inverse_sd=inverse_sd)

    def _rare_features(self, train: Array, ranges: Array) -> Array:
        """Return the features in which only one or two people differ from the rest."""
        return usual_values(train, self._units, ranges)[0]

    def _adjust(self, rows: Array, block: Array, mean: Array, gaps: Array | None) -> FeatureMap:
        """Adjust `rows`, which have lost `mean`, in place; the training rows stay centred, but unscaled."""
        ones = np.ones((1, len(mean)))
        return FeatureMap(mean, ones[:0], ones, np.zeros(len(mean)), ones[0])


class PooledAdjustment(Transform):
    """Regress the confounds out of each feature, over training and test rows together (Rao Eq. 4)."""

    name, adjusts = "pooled", True
    options: ClassVar[tuple[str, ...]] = ("spline_df",)

    def fitted_rows(self, cohort: Cohort, split: Split) -> Array:
        return split.rows

    def removal(self, cohort: Cohort, split: Split, spline_df: int) -> "Removal":
        return Removal(self._training_design(cohort, split, spline_df), is_pooled=split.test.size > 0)

    def _prepare(self, cohort: Cohort, split: Split, spline_df: int, blocks: Blocks) -> None:
        super()._prepare(cohort, split, spline_df, blocks)
        fitted = self._fitted
        encoding = Encoding.fit(cohort.take(fitted).confounds, spline_df)
        names = cohort.take(np.empty(0, int)).confounds
        self.regressors = Regressors(names, encoding, on_controls=len(fitted) < len(split.train))
        design = self._filling = self.regressors.of(cohort.confounds)[0]
        self._centre = design[split.train].mean(axis=0)
        self._design = design[split.rows] - self._centre
        self._solver = np.zeros(design.T.shape)  # over the whole cohort, so that no rows need copying
        self._solver[:, fitted] = adjustment_solver(design[fitted])

    def _regression(self) -> tuple[Array, Array]:
        return self._design, self._solver

    def _adjust(self, rows: Array, block: Array, mean: Array, gaps: Array | None) -> FeatureMap:
        effects = self._solver.astype(rows.dtype) @ block
        rows -= np.dot(self._design[: len(rows)].astype(rows.dtype), effects)
        ones = np.ones((1, len(mean)))
        return FeatureMap(mean, effects, ones, -self._centre @ effects, ones[0])


class _OnControls(Transform):
    """A transform that learns from the training rows, or from the controls among them."""

    adjusts = True
    options: ClassVar[tuple[str, ...]] = ("spline_df", "adjust_on")

    def fitted_rows(self, cohort: Cohort, split: Split) -> Array:
        return adjustment_rows(cohort, split.train)

    def removal(self, cohort: Cohort, split: Split, spline_df: int) -> "Removal":
        return Removal(self._training_design(cohort, split, spline_df), cohort.take(split.train).controls)

    def details(self, options: Mapping[str, Any]) -> Iterator[str]:
        if options.get("adjust_on"):
            yield f"only those with {options['adjust_on']}"


class TrainingAdjustment(_OnControls, PooledAdjustment):
    """Regress the confounds out of each feature, with effects learnt from training rows (Rao Eq. 6)."""

    name = "training"


class Harmonisation(_OnControls):
    """ComBat for the site. Its covariates are the other confounds, which are removed, and the preserved.

    References
    ----------
    Johnson, Li and Rabinovic (2007), Biostatistics 8, 118-127.
    """

    name = "combat"
    options = ("spline_df", "adjust_on", "preserve")

    def check(self, cohort: Cohort, plan: Plan, options: ModelOptions, strategy: str) -> None:
        if cohort.site is None:
            raise InputError(
                f"{strategy} needs to know which confound is the site. Name it with "
                "--site-column; it must be among the --confounds."
            )
        super().check(cohort, plan, options, strategy)

    def removal(self, cohort: Cohort, split: Split, spline_df: int) -> "Removal":
        kept = [covariate.name for covariate in cohort.preserved]
        return Removal(
            self._training_design(cohort, split, spline_df, kept), cohort.take(split.train).controls
        )

    def details(self, options: Mapping[str, Any]) -> Iterator[str]:
        yield from super().details(options)
        if options.get("preserve"):
            yield f"keeping the effects of {listing(options['preserve'], 20)}"

    def _prepare(self, cohort: Cohort, split: Split, spline_df: int, blocks: Blocks) -> None:
        super()._prepare(cohort, split, spline_df, blocks)
        assert cohort.site is not None
        fitted = cohort.take(self._fitted)
        site = cohort.confounds.index(cohort.site)
        self.regressors = Regressors(
            cohort.take(np.empty(0, int)).confounds,
            Encoding.fit(fitted.confounds, spline_df),
            site,
            len(self._fitted) < len(split.train),
            Preserved.of(fitted, spline_df),
        )
        self._filling, own_sites = self.regressors.of((*cohort.confounds, *cohort.preserved))
        assert own_sites is not None
        self._design, self._sites = self._filling[split.rows], own_sites[split.rows]
        sites, covariates = np.hsplit(
            self.regressors.of((*fitted.confounds, *fitted.preserved))[0],
            [len(self.regressors.encoding.codings[site].seen)],
        )
        self._combat = ComBat(sites, covariates, (block[self._fitted] for block in blocks()))

    def _adjust(self, rows: Array, block: Array, mean: Array, gaps: Array | None) -> FeatureMap:
        assert self.regressors is not None
        fitted, design, kept = block[self._fitted], self._design[: len(rows)], self.regressors.kept_columns
        effects, scales, pooled_sd = self._combat.fit(fitted, None if gaps is None else gaps[self._fitted])
        if self.regressors.on_controls:  # the sites' shifts are from the controls' mean
            offset = fitted.mean(axis=0, dtype=float) - mean
            rows -= offset
            mean = mean + offset
        scales = np.vstack([scales, np.ones(rows.shape[1])])
        rows -= design @ effects
        rows /= scales[self._sites[: len(rows)]]
        if self.regressors.preserved:
            rows += design[:, kept] @ effects[kept]
        adjusted_mean = rows[: len(self.split.train)].mean(axis=0)
        rows -= adjusted_mean
        return FeatureMap(mean, effects, scales, adjusted_mean, np.ones(len(mean)), pooled_sd)


@dataclass(frozen=True, eq=False)
class Removal:
    """What was regressed out of a training set's features. Held-out scores must allow for it."""

    design: Array
    """(training subjects, k)"""
    controls: Array | None = None
    """The subjects who fitted the regression, where not all did."""
    is_pooled: bool = False
    """Whether the regression saw other subjects too, and treated them as it did these."""

    @classmethod
    def of_nothing(cls, n_train: int) -> "Removal":
        """Return that of raw features."""
        return cls(np.empty((n_train, 0)))

    def then(self, later: "Removal") -> "Removal":
        """Join it with a later regression, which undoes this one's choice of subjects."""
        last = later if later.design.size else self
        return Removal(np.hstack([self.design, later.design]), last.controls, last.is_pooled)

    def refitted(self, features: Array, among: Array) -> Array:
        """Return the features as if the regression had seen only the controls in the mask `among`.

        A regression's residuals do not depend on what was taken off along its design before.
        """
        assert self.controls is not None
        fitted = among & self.controls if (among & self.controls).any() else among
        residuals = features - self.design @ (adjustment_solver(self.design[fitted]) @ features[fitted])
        return residuals - residuals[among].mean(axis=0)


def adjustment_rows(cohort: Cohort, rows: Array) -> Array:
    """Return those of `rows` that may fit an adjustment: the controls, where the cohort names any."""
    chosen = rows if cohort.controls is None else rows[cohort.controls[rows]]
    if len(chosen) < _FEWEST_CONTROLS:
        raise InputError(
            f"--adjust-on leaves {len(chosen)} subjects in a training set; "
            f"at least {_FEWEST_CONTROLS} are needed."
        )
    return chosen


def adjustment_solver(design: Array) -> Array:
    """Return the (k, subjects) operator from features to the confounds' effects, with an intercept."""
    return np.linalg.pinv(design - design.mean(axis=0), rcond=1e-9)


@dataclass(frozen=True, eq=False)
class EarlierAdjustment:
    """The regression that `AdjustConfounds` took off some features, before any strategy saw them.

    ``adjusted = raw - offset - encoding.design(confounds) @ effects``
    """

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
        """Regress each block of features on the confounds, in some `rows`."""
        encoding = Encoding.fit([confound.take(rows) for confound in confounds], spline_df)
        design = encoding.design(confounds)  # centred on the fitted rows
        solver, offsets, effects = adjustment_solver(design[rows]), [], []
        for block in (filled(block, rows, design) for block in blocks):
            offsets.append(block[rows].mean(axis=0, dtype=float))
            effects.append(solver @ (block[rows] - offsets[-1]))
        fitted = np.isin(np.arange(len(design)), rows)
        return cls(
            confounds, encoding, on_controls, np.concatenate(offsets), np.hstack(effects), design, fitted
        )

    @property
    def regressors(self) -> Regressors:
        """How a new subject's confounds become its design."""
        return Regressors(self.confounds, self.encoding, on_controls=self.on_controls)

    def residuals(self, block: Array, columns: slice) -> Array:
        """Adjust a block, in its own units. A feature that is nothing but a confound becomes zero.

        So does one that differs in only one or two subjects, which its residuals would hide from a fit.
        """
        deviations = block - self.offset[columns]
        residuals = deviations - self.design @ self.effects[:, columns]
        is_left = np.nansum(residuals**2, axis=0) > 1e-9 * np.nansum(deviations**2, axis=0)
        is_left[usual_values(with_medians(block), np.arange(len(block)))[0]] = False
        return (residuals * is_left).astype(block.dtype)

    def then(self, later: "EarlierAdjustment") -> "EarlierAdjustment":
        """Join it with a further adjustment of its residuals."""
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
        """Return what it took off a training set's features."""
        if self.on_controls:
            return Removal(self.design[train], self.fitted[train])
        return Removal(self.design[train], is_pooled=self.fitted.sum() > self.fitted[train].sum())

    def before(self, later: FeatureMap) -> FeatureMap:
        """Turn a map of the adjusted features into one of the raw features, with its own effects last."""
        return replace(later, mean=later.mean + self.offset, effects=np.vstack([later.effects, self.effects]))
