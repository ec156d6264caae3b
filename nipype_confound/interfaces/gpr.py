"""The interface that fits a strategy to the true targets."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from nipype.interfaces.base import File, TraitedSpec, traits

from nipype_confound.interfaces.modelling import ModelInputSpec, ModelStep, StrategyFitter
from nipype_confound.io.images.maps import write_map
from nipype_confound.io.tables.table import write_tsv
from nipype_confound.methods.fitting import Fitted
from nipype_confound.methods.model import Model, kept_loadings
from nipype_confound.methods.sample.cohort import Array
from nipype_confound.methods.sample.splits import Split
from nipype_confound.methods.streaming import map_duals, project, voxel_bound
from nipype_confound.store.fit import write_fit
from nipype_confound.store.model import write_model

MAP_KINDS = ("weight_map", "pattern_map")


class _WeightedGPRInputSpec(ModelInputSpec):
    save_model = traits.Bool(True, usedefault=True, desc="also fit and save a model for new subjects")


class _WeightedGPROutputSpec(TraitedSpec):
    fit_file = File(exists=True, desc="predictions, fits and maps, for StratifiedEvaluation")
    predictions_table = File(exists=True, desc="TSV of each test subject's prediction")
    model_files = traits.List(File(exists=True), desc="the saved model, if there is one")
    map_files = traits.List(File(exists=True), desc="mean weight maps and activation patterns")


@dataclass(frozen=True, eq=False)
class _SplitFit:
    """What is kept of a fit once its kernel is out of memory."""

    split: Split
    fitted: Fitted
    duals: Array | None


class WeightedGPR(ModelStep):
    """Fit Gaussian process regression to each split, by marginal likelihood (Rao Eq. 20-27, 33-34, B.2).

    `strategy` says how the confounds enter. Two classes get calibrated probabilities. The saved model uses
    the `weights_file`, and repeats what `AdjustConfounds` did, so it takes new subjects' raw features.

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
        fitter = self._fitter()
        plan, name = fitter.study.plan, fitter.strategy.name
        saves = self.inputs.save_model and fitter.estimator is None
        splits = plan.fitted(saves)
        fitter = fitter.with_kernels(splits, folder)
        fits = [_fit(fitter, split, saves and split is plan.final) for split in splits]
        maps, model = _map_back(fitter, fits, saves)
        tables = _tables(fitter, fits[: len(plan.splits)])
        write_tsv(tables["predictions"], folder / "predictions.tsv")
        space = fitter.study.features.space
        return {
            "fit_file": write_fit(folder / "fit.nc", name, tables, maps, fitter.study.cohort, space),
            "predictions_table": str(folder / "predictions.tsv"),
            "model_files": [write_model(folder / f"{name}.nc", model, space)] if model else [],
            "map_files": [
                str(path)
                for kind, values in maps.items()
                for condition, row in zip(plan.conditions, values.values, strict=True)
                for path in write_map(
                    row, space, folder / f"{name}_{condition}_{str(kind).removesuffix('_map')}"
                )
            ],
        }


def _fit(fitter: StrategyFitter, split: Split, is_saved: bool) -> _SplitFit:
    on_split = fitter.on(split)
    fitted = fitter.fit(split, on_split)
    duals = None
    if fitter.uses_kernels:
        duals = map_duals(on_split.features, fitted.learnt)
        if is_saved:
            loadings = kept_loadings(fitted.learnt, fitter.study.features.shape[1])
            duals = np.hstack([duals, on_split.features.duals(loadings)])
        fitted = replace(fitted, learnt=replace(fitted.learnt, loadings=None))
    return _SplitFit(split, fitted, duals)


def _map_back(fitter: StrategyFitter, fits: list[_SplitFit], saves: bool) -> tuple[xr.Dataset, Model | None]:
    """Each condition's mean maps, and the last fit as a model."""
    study, last = fitter.study, fits[-1].fitted
    maps, regressors, feature_map, earlier = xr.Dataset(), None, None, None
    loadings = np.empty((0 if last.learnt.loadings is None else last.learnt.loadings.shape[1], 0))
    if fitter.uses_kernels and fitter.strategy.transform:
        transforms = [study.transform(fitter.strategy.transform, fit.split) for fit in fits]
        duals = [fit.duals for fit in fits if fit.duals is not None]
        projected, feature_map = project(transforms, duals, study.blocks, study.features.shape[1])
        by_split = {fit.split: rows[: len(MAP_KINDS)] for fit, rows in zip(fits, projected, strict=True)}
        means = [
            sum(by_split[split] for split in splits) / len(splits)
            for splits in study.plan.conditions.values()
        ]
        maps = xr.Dataset(
            {kind: (("condition", "feature"), np.array(means)[:, i]) for i, kind in enumerate(MAP_KINDS)}
        )
        regressors, loadings = transforms[-1].regressors, projected[-1][len(MAP_KINDS) :]
        if earlier := study.earlier:
            feature_map = earlier.before(feature_map)
    if not saves or last.predictor is None:
        return maps, None
    nobody = study.cohort.take(np.empty(0, int))
    statistics = {**last.learnt.statistics, "n_train": len(fits[-1].split.train)}
    return maps, Model(
        fitter.strategy.name,
        nobody.target,
        nobody.confounds,
        regressors,
        feature_map,
        loadings,
        last.predictor,
        statistics,
        voxel_bound(len(fits[-1].split.train)) if study.is_bounded else None,
        earlier.confounds if earlier else (),
        earlier.encoding if earlier else None,
    )


def _tables(fitter: StrategyFitter, fits: list[_SplitFit]) -> dict[str, pd.DataFrame]:
    cohort, strategy = fitter.study.cohort, fitter.strategy.name
    predictions, statistics = [], []
    for fit in fits:
        split, fitted = fit.split, fit.fitted
        labels = {**split.labels, "strategy": strategy}
        values = {
            "observed": cohort.target.values[split.test],
            "predicted": fitted.predicted,
            "predicted_sd": fitted.predicted_sd,
        }
        predictions.append(pd.DataFrame({"participant_id": cohort.subjects[split.test], **labels, **values}))
        n_train = len(split.train) if fitted.weights is None else np.count_nonzero(fitted.weights)
        unknown = {"log_marginal_likelihood": np.nan, "noise_sd": np.nan}
        statistics.append({**labels, **unknown, **fitted.learnt.statistics, "n_train": n_train})
    return {"predictions": pd.concat(predictions), "fits": pd.DataFrame(statistics)}
