"""The interface that fits a strategy to the true targets."""

import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr
from nipype.interfaces.base import File, TraitedSpec, traits

from nipype_confound.interfaces.base import option_traits
from nipype_confound.interfaces.modelling import ModelInputSpec, ModelStep
from nipype_confound.io.images.maps import write_map
from nipype_confound.io.tables.table import write_tsv
from nipype_confound.messages import estimators
from nipype_confound.models.cross_predict import cross_predict
from nipype_confound.models.mapping import MAP_KINDS
from nipype_confound.models.predictions import Predictions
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
        inputs, fitter = self.inputs, self._fitter()
        study = fitter.study
        fit = cross_predict(
            study.features,
            study.cohort,
            study.plan,
            self._strategy.with_estimator(inputs.own_estimator()),
            options=fitter.options,
            seed=fitter.seed,
            gap=inputs.gap,
            with_model=inputs.save_model,
            threshold=inputs.threshold,
            save_subjects=inputs.save_subjects,
            kernels=self._with_kernels(fitter, study.plan.fitted(inputs.save_model), folder).kernels,
            weights=fitter.weights,
        )
        fit, name, tables, space = (
            _savable(fit, type(inputs.own_estimator()).__name__),
            fit.strategy,
            fit.tables,
            study.features.space,
        )
        written = {kind: folder / f"{kind}.tsv" for kind in ("predictions", "group_gaps") if kind in tables}
        for kind, path in written.items():
            write_tsv(tables[kind], path)
        return {
            "fit_file": write_fit(
                folder / "fit.nc", name, tables, fit.maps, study.cohort, space, fit.notes, fit.warnings
            ),
            **{f"{kind}_table": str(path) for kind, path in written.items()},
            "model_files": [write_model(folder / f"{name}.nc", *fit.model)] if fit.model else [],
            "map_files": [
                str(path)
                for label, values in _each_map(fit.maps, list(study.plan.conditions))
                for path in write_map(values, space, folder / f"{name}_{label}")
            ],
        }


def _savable(fit: Predictions, estimator_name: str) -> Predictions:
    """Drop a user's estimator that cannot be stored, or say what opening it will need."""
    if fit.model is None or not (predictor := fit.model[0].predictor).takes_features:
        return fit
    try:
        types = types_to_trust(predictor.readouts)
    except UnsavableError as error:
        warning = estimators.not_saved(estimator_name, str(error))
        return replace(fit, model=None, warnings=[*fit.warnings, warning])
    return replace(fit, notes=[estimators.needs_trust(types)]) if types else fit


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
