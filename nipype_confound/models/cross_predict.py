"""Fitting a strategy across a plan's splits, to the true targets and to their permutations."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import xarray as xr

from nipype_confound.data.cohort import Array, Cohort, Variable
from nipype_confound.data.features import Features, as_features
from nipype_confound.data.permutations import (
    SHARED_TARGETS,
    PermutationReader,
    draw_all_permutations,
    permutation_reader,
    weak_permutation_warnings,
)
from nipype_confound.data.splits import Plan, Split
from nipype_confound.errors import InputError
from nipype_confound.evaluation.brain_age import compare_gaps, groups_of
from nipype_confound.models.checks import check_gap
from nipype_confound.models.disclosure import HoldsSubjectsError
from nipype_confound.models.fitting import SplitFit, SplitFitter
from nipype_confound.models.gp.curves import most_rank
from nipype_confound.models.gp.kernels import Components, Mixtures, share_grid
from nipype_confound.models.learners import GaussianProcess, Learner, PlainFeatures
from nipype_confound.models.mapping import build_model, project_fits
from nipype_confound.models.predictions import ModelTraits, Null, NullPiece, Predictions, labelled
from nipype_confound.models.strategies import Strategy, as_strategy
from nipype_confound.models.study import Kernels, Study, passes
from nipype_confound.models.transforms import PooledAdjustment, TrainingAdjustment, Transform
from nipype_confound.models.weights import GivenWeights
from nipype_confound.numerics import batches
from nipype_confound.options.table import BASELINE, EvaluationOptions, ModelOptions

_SLOW_BATCH = 125
NOT_LINEAR = (
    "A model that is not linear was fitted to adjusted features. Adjustment takes off only a confound's mean "
    "effect, and such a model can read the confound back out of what is left, as from each site's spread or "
    "its repeated values. So do not take its plain scores to be free of the confounds: read its population "
    "score, its permutation p-value and its reliance on each confound."
)


def cross_predict(
    features: Features | pd.DataFrame | xr.DataArray | Array,
    cohort: Cohort,
    plan: Plan,
    strategy: str | Strategy = BASELINE,
    *,
    options: ModelOptions | None = None,
    permutations: int = 0,
    seed: int = 0,
    gap: bool = False,
    with_model: bool = False,
    threshold: str | float = "prevalence",
    save_subjects: bool = False,
    shuffles: PermutationReader | None = None,
    kernels: Kernels | None = None,
    weights: GivenWeights | None = None,
) -> Predictions:
    """Fit a strategy to each split's training subjects, and predict its test subjects.

    Parameters
    ----------
    features : Features, DataFrame, DataArray or ndarray
        Subjects by features, in memory or streamed from disk.
    cohort : Cohort
    plan : Plan
        From `make_plan`.
    strategy : str or Strategy, default: "images-only"
    options : ModelOptions, optional
    permutations : int, default: 0
        The size of the restricted permutation test, counting the true targets. Everything that depends
        on the targets is fitted afresh for each.
    seed : int, default: 0
    gap : bool, default: False
        Add the brain-age gap to the predictions, and compare it between the cohort's groups.
    with_model : bool, default: False
        Also fit all who may train, for a model of new subjects.
    threshold : float or "prevalence", default: "prevalence"
        The probability from which that model calls a subject positive.
    save_subjects : bool, default: False
        Let that model hold its subjects' data, where it cannot do without.
    shuffles, kernels : callable, optional
        What several strategies share. They are made here if not given.
    weights : GivenWeights, optional
        Weights of the training subjects, in place of the strategy's own.

    Returns
    -------
    Predictions
        For `evaluate`, with the fits' statistics and maps.

    References
    ----------
    Rao et al. (2017), NeuroImage 150, 23-49, Sections 4.2 and 4.3.4.

    Examples
    --------
    >>> from nipype_confound.analysis import cohort_of
    >>> from nipype_confound.data.splits import make_plan
    >>> rng = np.random.default_rng(0)
    >>> people = pd.DataFrame({"score": rng.normal(size=40), "site": ["A", "B"] * 20})
    >>> features = rng.normal(size=(40, 5)) + people[["score"]].to_numpy()
    >>> cohort = cohort_of(people, "score", ["site"])
    >>> cross_predict(features, cohort, make_plan(cohort), "weighted").values().shape
    (40,)
    """
    options, asked = options or ModelOptions(), as_strategy(strategy)
    if gap:  # a limit would cut off the gaps of those at it
        options = replace(options, unbounded=True)
    study = Study(cohort, plan, as_features(features, cohort), options.spline_df)
    fitter = StrategyFitter.of(study, asked, options, seed, kernels, weights)
    if gap:
        check_gap(cohort, plan)
    splits, transform, warnings = plan.fitted(with_model), fitter.strategy.transform, list[str]()
    if kernels is None and transform and fitter.strategy.uses_kernels:
        own, outliers = study.kernels([transform], splits)
        fitter, warnings = replace(fitter, kernels=own), outliers
    fits = [
        fitter.fit(
            split,
            gap=gap,
            with_maps=True,
            for_saving=with_model and split is plan.final,
            may_hold_subjects=save_subjects,
        )
        for split in splits
    ]
    if fitter.has_adjusted_features and not all(fit.is_linear for fit in fits):
        warnings.append(NOT_LINEAR)
    if fitter.strategy.learner != asked.learner:
        warnings.append(
            f"Your estimator could not be fitted to the confounds alone, so {fitter.name} is the built-in "
            "Gaussian process. The other strategies use your estimator."
        )

    projection, saved = project_fits(study, transform, fits) if transform else None, None
    if with_model:
        try:
            model = build_model(study, fitter.strategy, fits[-1], projection, save_subjects)
            cut = EvaluationOptions(threshold=threshold).cut(model.threshold)
            saved = replace(model, strategy=fitter.saved_name, threshold=cut)
        except HoldsSubjectsError as error:
            warnings.append(
                f"models/ has no {fitter.name} model, because its file would give away training subjects: "
                f"{error}. The results are not affected. --save-subjects saves it anyway, to be shared only "
                "as the data would be."
            )

    nulls = {}
    if permutations > 1:
        if shuffles is None:
            drawn = draw_all_permutations(cohort, plan, permutations - 1, seed)
            shuffles = permutation_reader(drawn)
            warnings += weak_permutation_warnings(drawn, cohort, plan)
        nulls = _joined(list(fitter.permuted(fitter.permutation_batches(permutations - 1), shuffles)), plan)
    return Predictions(
        strategy=fitter.name,
        cohort=cohort,
        plan=plan,
        tables=_tables(fitter, fits[: len(plan.splits)], gap),
        maps=projection.maps if projection else xr.Dataset(),
        space=study.features.space,
        nulls=nulls,
        model=saved,
        warnings=warnings,
    )


@dataclass(frozen=True, eq=False)
class StrategyFitter:
    """A strategy on a study. True and permuted targets share it, so that their fits cannot differ.

    Make one with `of`.
    """

    study: Study
    strategy: Strategy
    options: ModelOptions
    seed: int
    kernels: Kernels | None
    weights: GivenWeights | None

    @classmethod
    def of(
        cls,
        study: Study,
        strategy: Strategy,
        options: ModelOptions,
        seed: int = 0,
        kernels: Kernels | None = None,
        weights: GivenWeights | None = None,
    ) -> "StrategyFitter":
        """Check the strategy against the study. The parameters are those of `cross_predict`."""
        strategy = strategy.with_density_weights() if weights else strategy
        strategy.check(study.cohort, study.plan, options)
        sample = study.cohort.take(study.plan.splits[0].train)
        if not strategy.uses_features and not strategy.learner.fits_confounds_alone(sample):
            strategy = replace(strategy, learner=GaussianProcess())
        return cls(study, strategy, options, seed, kernels, weights)

    @property
    def name(self) -> str:
        """The strategy's name, allowing for an adjustment that the features have had already."""
        return self.strategy.name_after(self._earlier) if self._earlier else self.strategy.name

    @property
    def saved_name(self) -> str:
        """The name of its model for new subjects, whose adjustment cannot have seen them."""
        is_pooled = self.traits.adjusted_with_tests
        return self.name.replace("adjusted", "adjusted-train", 1) if is_pooled else self.name

    @property
    def traits(self) -> ModelTraits:
        """The strategy's traits, with the same allowance."""
        return ModelTraits.of(self.strategy, self._earlier)

    @property
    def _earlier(self) -> Transform | None:
        """The transform that an adjustment which the features have had already amounts to."""
        if (earlier := self.study.features.adjustment) is None:
            return None
        saw_tests = any(earlier.fitted[split.test].any() for split in self.study.plan.splits)
        return PooledAdjustment() if saw_tests else TrainingAdjustment()

    @property
    def kernel(self) -> str:
        """The kernel that the strategy is fitted with."""
        return self.strategy.kernel(self.options.kernel)

    @property
    def has_adjusted_features(self) -> bool:
        """Whether the learner sees residuals, by the strategy's own transform or an earlier one."""
        was_adjusted = self.strategy.uses_features and self.study.features.adjustment is not None
        return self.strategy.adjusts_features or was_adjusted

    def fit(
        self,
        split: Split,
        *,
        gap: bool = False,
        with_maps: bool = False,
        for_saving: bool = False,
        may_hold_subjects: bool = False,
    ) -> SplitFit:
        """Fit the true targets, as `SplitFitter.fit` does.

        Given weights lack the whole cohort, which is weighed by their recipe.
        """
        given, plan = self.weights, self.study.plan
        is_given = given is not None and (given.is_changed or split in plan.splits)
        is_first = split in [splits[0] for splits in plan.conditions.values()]
        return self._on(split).fit(
            given.of_split(split, self.study.cohort.subjects) if given and is_given else None,
            gap=gap,
            with_redraws=with_maps and is_first and self.strategy.uses_features,
            for_saving=for_saving,
            may_hold_subjects=may_hold_subjects,
        )

    def on_plan(self, plan: Plan) -> Array:
        """Return the predictions of another plan's test subjects, holding few kernels at a time."""
        study, transform, predicted = replace(self.study, plan=plan), self.strategy.transform, []
        for batch in passes(plan.splits, study.features.shape[1], 0.5 / len(share_grid(len(study.parts)))):
            splits, fitter = plan.splits[batch], replace(self, study=study)
            if transform and self.strategy.uses_kernels:
                fitter = replace(fitter, kernels=study.kernels([transform], splits)[0])
            predicted += [fitter._on(split).predict(study.cohort.target.values[None])[0] for split in splits]
        return np.concatenate(predicted)

    def permutation_batches(self, n_permutations: int) -> list[tuple[Split, slice]]:
        """Divide the permutations into pieces of work, which do not depend on who shares them."""
        sizes = (1, _SLOW_BATCH) if self.strategy.is_slow else (len(self.study.cohort), 2**23)
        return [
            (split, batch) for split in self.study.plan.splits for batch in batches(n_permutations, *sizes)
        ]

    def permuted(
        self, work: Sequence[tuple[Split, slice]], shuffles: PermutationReader
    ) -> Iterator[NullPiece]:
        """Refit to some of the `permutation_batches`, and yield the test subjects' predictions.

        The controls of an adjustment may follow from the target, and the features cannot be adjusted anew
        for each permutation. There the predictions are held fixed, as those from elsewhere are.
        """
        cohort, shuffles = self.study.cohort, self._allowing_for_inputs(shuffles, work)
        is_fixed = self.traits.adjusted_on_controls and cohort.controls is not None
        spread = SHARED_TARGETS if is_fixed and self.study.plan.shares_training else 1.0
        target, stand_in = cohort.target.values, None if is_fixed else self._stand_in()
        for split in dict.fromkeys(split for split, _ in work):
            on_split = self._on(split)
            fixed = on_split.predict(target[None]) if is_fixed else None
            for batch in (batch for owner, batch in work if owner is split):
                sources = shuffles(split.condition, batch)
                if fixed is None:
                    predicted = on_split.predict(target[sources], stand_in)
                else:
                    predicted = fixed.repeat(len(sources), axis=0)
                is_first = stand_in is not None and not batch.start
                reference = on_split.predict(target[None], stand_in)[0] if is_first else None
                yield NullPiece(split.key, batch.start, sources[:, split.test], predicted, reference, spread)

    def _allowing_for_inputs(
        self, shared: PermutationReader, work: Sequence[tuple[Split, slice]]
    ) -> PermutationReader:
        """Whatever else enters a test subject's features must keep its tie to the target, as confounds do.

        That is a preserved covariate, or being a control of an adjustment that saw the test subjects.
        """
        cohort, earlier = self.study.cohort, self.study.features.adjustment
        names = [confound.name for confound in cohort.confounds]
        kept = cohort.preserved if self.strategy.uses_option("preserve") else ()
        further = [covariate for covariate in kept if covariate.name not in names]
        is_pooled = self.strategy.uses_features and self._earlier == PooledAdjustment()
        if earlier and earlier.on_controls and is_pooled:
            if not any(np.unique(cohort.target.values[earlier.fitted == side]).size > 1 for side in (0, 1)):
                raise InputError(
                    "These features were adjusted on test subjects who were chosen by "
                    f"'{cohort.target.name}', so no permutation test of them is valid. Give the raw features "
                    "to adjusted-train."
                )
            further.append(Variable("control", 1.0 * earlier.fitted, ("no", "yes")))
        if not (further and work):
            return shared
        cohort = replace(cohort, confounds=(*cohort.confounds, *further))
        n_shuffles = max(batch.stop for _, batch in work)
        return permutation_reader(draw_all_permutations(cohort, self.study.plan, n_shuffles, self.seed))

    def _stand_in(self) -> Learner | None:
        """The cheaper fit that a weighted model of the features alone has in a large cohort's test."""
        strategy = self.strategy
        if strategy.weighter is None or strategy.confounds_as_predictors:
            return None
        n_train = max(len(split.train) for split in self.study.plan.splits)
        return strategy.learner.stand_in(
            n_train, most_rank(n_train, self.study.features.shape[1], self.kernel)
        )

    def _on(self, split: Split) -> SplitFitter:
        """One split, with only its own features in memory."""
        earlier = self.study.features.adjustment if self.strategy.uses_features else None
        return SplitFitter(
            self.study.cohort,
            split,
            self.strategy,
            self._features(split),
            self.options,
            self.seed,
            n_features=self.study.features.shape[1],
            earlier=earlier.removal(split.train) if earlier else None,
            weighting=replace(self.options, **((self.weights and self.weights.recipe) or {})),
        )

    def _features(self, split: Split) -> Components | Mixtures | PlainFeatures:
        transform, takes_kernel = self.strategy.transform, self.strategy.learner.takes_kernel
        if transform is None:
            empty = Components.empty(len(split.train), len(split.test))
            return empty if takes_kernel else PlainFeatures(empty.basis, empty.test_scores)
        if not takes_kernel:
            return PlainFeatures(*self.study.transformed(transform, split))
        assert self.kernels is not None
        return self.kernels(transform, split)


def _joined(pieces: Sequence[NullPiece], plan: Plan) -> dict[str, Null]:
    """Each condition's whole test, from pieces that come split by split and batch by batch.

    It is laid out as a file gives it, so that both routes round alike.
    """
    nulls = {}
    for condition, splits in plan.conditions.items():
        by_split = [[piece for piece in pieces if piece.split_key == split.key] for split in splits]
        sources = np.hstack([np.concatenate([piece.sources for piece in own]) for own in by_split])
        predicted = np.hstack([np.concatenate([piece.predicted for piece in own]) for own in by_split])
        references = [own[0].reference for own in by_split if own[0].reference is not None]
        reference = np.concatenate(references) if references else None
        nulls[condition] = Null(sources.copy("C"), predicted.copy("C"), reference, pieces[0].spread)
    return nulls


def _tables(fitter: StrategyFitter, fits: Sequence[SplitFit], gap: bool) -> Mapping[str, pd.DataFrame]:
    cohort, parts, name = fitter.study.cohort, fitter.study.features.space.parts(), fitter.name
    predictions, statistics, blocks = [], [], []
    for fit in fits:
        split = fit.split
        repeat = {"repeat": split.repeat} if fitter.study.plan.n_repeats > 1 else {}
        labels = {**split.labels, **repeat, "strategy": name}
        values = {"observed": cohort.target.values[split.test], **fit.columns}
        if cohort.trainable is not None:
            values["scored"] = cohort.trainable[split.test]
        n_train = len(split.train) if fit.weights is None else np.count_nonzero(fit.weights)
        unknown = {"log_marginal_likelihood": np.nan, "noise_sd": np.nan}
        statistics.append({**labels, **unknown, **fit.statistics, "n_train": n_train})
        if line := fit.gap_line:
            values |= line.columns(fit.predicted, values["observed"])
            statistics[-1] |= {"gap_intercept": line.intercept, "gap_slope": line.slope}
        predictions.append(pd.DataFrame({"participant_id": cohort.subjects[split.test], **labels, **values}))
        if fitter.kernel != "linear":
            statistics[-1]["kernel_width"] = fit.width
        if len(fit.block_shares) > 1:
            blocks += [
                {**labels, "block": block, "n_features": len(part.labels), "share": share}
                for (block, part), share in zip(parts.items(), fit.block_shares, strict=True)
            ]
    tables = {
        "predictions": pd.concat(predictions),
        "fits": pd.DataFrame(statistics),
        "traits": fitter.traits.table(name),
    }
    if gap and fitter.strategy.uses_features and (groups := groups_of(cohort)):
        rows = np.concatenate([fit.split.test for fit in fits])
        means = tables["predictions"][["gap", "corrected_gap"]].groupby(rows, sort=False).mean()  # of repeats
        rows, gaps = means.index.to_numpy(), means.to_numpy().T
        compared = compare_gaps(cohort.take(rows), groups.take(rows), *gaps)
        tables["group_gaps"] = labelled(compared, condition=fits[0].split.condition, strategy=name)
    if blocks:
        tables["blocks"] = pd.DataFrame(blocks)
    return tables
