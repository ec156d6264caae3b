"""The interface that fits a strategy to the true targets."""

import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from nipype.interfaces.base import File, TraitedSpec, traits

from nipype_confound.interfaces.base import labelled, option_traits
from nipype_confound.interfaces.mapping import MAP_KINDS, SplitFit, for_sharing, kept_fit, mapped_back
from nipype_confound.interfaces.modelling import ModelInputSpec, ModelStep, StrategyFitter
from nipype_confound.io.images.maps import write_map
from nipype_confound.io.tables.table import write_tsv
from nipype_confound.messages import estimators
from nipype_confound.methods.checks import check_gap
from nipype_confound.methods.conformal import interval_columns
from nipype_confound.methods.disclosure import HoldsSubjectsError
from nipype_confound.methods.gap_comparison import compare_gaps, groups_of
from nipype_confound.methods.models.candidates import LINEAR
from nipype_confound.options.analysis import EvaluationOptions, GapOptions
from nipype_confound.options.estimator import EstimatorOptions
from nipype_confound.store.estimator import UnsavableError, types_to_trust
from nipype_confound.store.fit import write_fit
from nipype_confound.store.model import write_model

_Options = option_traits(
    EvaluationOptions, GapOptions, EstimatorOptions, only=["threshold", "gap", "save_subjects"]
)


class _WeightedGPRInputSpec(ModelInputSpec, _Options):  # type: ignore[misc, valid-type]
    save_model = traits.Bool(True, usedefault=True, desc="also fit and save a model for new subjects")


class _WeightedGPROutputSpec(TraitedSpec):
    fit_file = File(exists=True, desc="predictions, fits and maps, for StratifiedEvaluation")
    predictions_table = File(exists=True, desc="TSV of each test subject's prediction")
    group_gaps_table = File(desc="TSV of the gap in each group, where there are groups to compare")
    model_files = traits.List(File(exists=True), desc="the saved model, if there is one")
    map_files = traits.List(File(exists=True), desc="mean weight maps and activation patterns")


class WeightedGPR(ModelStep):
    """Fit Gaussian process regression to each split, by marginal likelihood (Rao Eq. 20-27, 33-34, B.2).

    `strategy` says how the confounds enter. Classes get calibrated probabilities. The saved model uses
    the `weights_file`, and repeats what `AdjustConfounds` did, so it takes new subjects' raw features.
    An `estimator` stands in for the Gaussian process. `gap` adds the brain-age gap to the predictions, and
    compares it between the cohort's groups.

    Examples
    --------
    >>> import xarray as xr
    >>> from nipype_confound.interfaces.example import ExampleStudy
    >>> study = ExampleStudy()
    >>> fit = WeightedGPR(**study.files("features", "cohort", "splits"), strategy="weighted")
    >>> outputs = fit.run(cwd=study.folder).outputs
    >>> xr.load_dataset(outputs.fit_file).predicted.sel(subject="sub-003").count().item()
    1
    """

    input_spec = _WeightedGPRInputSpec
    output_spec = _WeightedGPROutputSpec

    def _outputs_in(self, folder: Path) -> dict[str, Any]:
        fitter = replace(self._fitter(), gap=self.inputs.gap)
        study, name = fitter.study, fitter.name
        saves, may_hold = self.inputs.save_model, self.inputs.save_subjects
        if fitter.gap:
            check_gap(study.cohort, study.plan)
        splits = study.plan.fitted(saves)
        fitter = fitter.with_kernels(splits, folder)
        fits = [kept_fit(fitter, split, saves and split is study.plan.final, may_hold) for split in splits]
        prevalence = study.cohort.target.values[study.plan.final.train].mean()
        threshold = EvaluationOptions(threshold=self.inputs.threshold).cut(prevalence)
        maps, model = mapped_back(fitter, fits, threshold if saves else None)
        tables, space = _tables(fitter, fits[: len(study.plan.splits)]), study.features.space
        notes, warnings = [], [estimators.NOT_LINEAR] * _may_undo_adjustment(fitter, fits)
        if fitter.estimator is None and self.inputs.own_estimator() is not None:
            warnings.append(estimators.baseline_is_built_in(name))
        withheld, own_space = fits[-1].withheld, space
        if model and not may_hold:
            try:
                model, own_space = for_sharing(model, fitter)
            except HoldsSubjectsError as error:
                model, withheld = None, str(error)
        if withheld:
            warnings.append(estimators.holds_subjects(name, withheld))
        if model and model.predictor.takes_features:
            try:
                if types := types_to_trust(model.predictor.readouts):
                    notes.append(estimators.needs_trust(types))
            except UnsavableError as error:
                model = None
                warnings.append(estimators.not_saved(type(fitter.estimator).__name__, str(error)))
        written = {kind: folder / f"{kind}.tsv" for kind in ("predictions", "group_gaps") if kind in tables}
        for kind, path in written.items():
            write_tsv(tables[kind], path)
        return {
            "fit_file": write_fit(
                folder / "fit.nc", name, tables, maps, study.cohort, space, notes, warnings
            ),
            **{f"{kind}_table": str(path) for kind, path in written.items()},
            "model_files": [write_model(folder / f"{name}.nc", model, own_space)] if model else [],
            "map_files": [
                str(path)
                for label, values in _each_map(maps, list(study.plan.conditions))
                for path in write_map(values, space, folder / f"{name}_{label}")
            ],
        }


def _may_undo_adjustment(fitter: StrategyFitter, fits: list[SplitFit]) -> bool:
    strategy = fitter.strategy
    is_adjusted = strategy.adjusts_features or (strategy.uses_features and fitter.study.earlier is not None)
    return is_adjusted and not all(fit.fitted.is_linear for fit in fits)


def _each_map(maps: xr.Dataset, conditions: list[str]) -> Iterator[tuple[str, np.ndarray]]:
    """With the end of its file's name, which for several classes has the class's number and name."""
    levels = maps["level"].values if "level" in maps.dims else ()
    labels = [
        f"class-{code}-{re.sub(r'[^A-Za-z0-9]', '', level)[:30]}_" for code, level in enumerate(levels)
    ] or [""]
    for kind in (kind for kind in MAP_KINDS if kind in maps):
        for condition, rows in zip(conditions, maps[kind].values, strict=True):
            for label, values in zip(labels, np.atleast_2d(rows), strict=True):
                if not np.isnan(values).all():  # a curved kernel or a user's estimator has no weights
                    yield f"{condition}_{label}{kind.removesuffix('_map')}", values


def _tables(fitter: StrategyFitter, fits: list[SplitFit]) -> dict[str, pd.DataFrame]:
    cohort, parts = fitter.study.cohort, fitter.study.features.space.parts()
    predictions, statistics, blocks = [], [], []
    for fit in fits:
        split, fitted = fit.split, fit.fitted
        labels = {**split.labels, "strategy": fitter.name}
        values = {
            "observed": cohort.target.values[split.test],
            **cohort.target.table_columns(fitted.predicted, fitted.predicted_sd),
            **interval_columns(fitted.predicted, fitted.margin, fitter.options.score_range),
        }
        if cohort.trainable is not None:
            values["scored"] = cohort.trainable[split.test]
        if line := fitted.predictor.gap_line:
            values |= line.columns(fitted.predicted, values["observed"])
        predictions.append(pd.DataFrame({"participant_id": cohort.subjects[split.test], **labels, **values}))
        n_train = len(split.train) if fitted.weights is None else np.count_nonzero(fitted.weights)
        unknown = {"log_marginal_likelihood": np.nan, "noise_sd": np.nan}
        statistics.append({**labels, **unknown, **fitted.statistics, "n_train": n_train})
        if line:
            statistics[-1] |= {"gap_intercept": line.intercept, "gap_slope": line.slope}
        if fitter.kernel != "linear":
            statistics[-1]["kernel_width"] = np.nan if fitted.width == LINEAR else fitted.width
        if len(fitted.block_shares) > 1:
            blocks += [
                {**labels, "block": name, "n_features": len(part.labels), "share": share}
                for (name, part), share in zip(parts.items(), fitted.block_shares, strict=True)
            ]
    tables = {"predictions": pd.concat(predictions), "fits": pd.DataFrame(statistics)}
    if fitter.gap and fitter.strategy.uses_features and (groups := groups_of(cohort)):
        rows = np.concatenate([fit.split.test for fit in fits])
        gaps = (tables["predictions"][name].to_numpy() for name in ("gap", "corrected_gap"))
        compared = compare_gaps(cohort.take(rows), groups.take(rows), *gaps)
        tables["group_gaps"] = labelled(compared, condition=fits[0].split.condition, strategy=fitter.name)
    return tables | ({"blocks": pd.DataFrame(blocks)} if blocks else {})
