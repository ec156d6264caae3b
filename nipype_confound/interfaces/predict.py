"""The interfaces that take a saved model: to new subjects, and to a new site."""

import logging
from pathlib import Path
from typing import Any

from nipype.interfaces.base import File, TraitedSpec

from nipype_confound.interfaces.base import InputSpec, Step, option_traits
from nipype_confound.io.adaptation import adapt_model
from nipype_confound.io.prediction import predict_subjects
from nipype_confound.io.tables.table import write_tsv
from nipype_confound.options.base import Need
from nipype_confound.options.table import (
    AdaptOptions,
    FeatureOptions,
    GapOptions,
    NewSiteOptions,
    ParticipantOptions,
    SavedModelOptions,
)
from nipype_confound.report.adaptation import write_adaptation_report
from nipype_confound.store.model import read_model, write_model

_LOG = logging.getLogger("nipype.interface")


_READING = (ParticipantOptions, FeatureOptions, SavedModelOptions)
_ApplySpec: Any = option_traits(
    *_READING, NewSiteOptions, GapOptions, command="predict", unmet=[Need.SCORING]
)
_AdaptSpec: Any = option_traits(*_READING, AdaptOptions, command="adapt")


class _ModelInputSpec(InputSpec):
    model_file = File(exists=True, mandatory=True, desc="a file from the models folder, or from AdaptModel")


class _ApplyModelInputSpec(_ModelInputSpec, _ApplySpec):
    pass


class _ApplyModelOutputSpec(TraitedSpec):
    predictions_table = File(exists=True, desc="TSV of each subject's prediction and its standard deviation")


class ApplyModel(Step):
    """Predict new subjects, who need no target, from the kinds of features that the model had.

    Examples
    --------
    >>> from nipype_confound.interfaces.example import ExampleStudy
    >>> study = ExampleStudy()
    >>> apply = ApplyModel(model_file=study.fit.model_files[0], images=study.images[:2])
    >>> table = apply.run(cwd=study.folder).outputs.predictions_table
    >>> [line.split()[0] for line in Path(table).read_text().splitlines()]
    ['participant_id', 'sub-000', 'sub-001']
    """

    input_spec = _ApplyModelInputSpec
    output_spec = _ApplyModelOutputSpec
    _always_run = True  # a glob or a folder may hold new subjects under the same name

    def _outputs_in(self, folder: Path) -> dict[str, Any]:
        participants, features = self._options(ParticipantOptions), self._options(FeatureOptions)
        model = read_model(self.inputs.model_file, self._options(SavedModelOptions).trust)
        new_site, gap = self._options(NewSiteOptions), self._options(GapOptions).gap
        table, inputs = predict_subjects(
            model, participants, features, new_site, gap, self.inputs.num_threads
        )
        for warning in inputs.cohort.warnings:
            _LOG.warning(warning)
        write_tsv(table, folder / "predictions.tsv")
        return {"predictions_table": str(folder / "predictions.tsv")}


class _AdaptModelInputSpec(_ModelInputSpec, _AdaptSpec):
    pass


class _AdaptModelOutputSpec(TraitedSpec):
    model_file = File(exists=True, desc="the adapted model, for ApplyModel")
    report_file = File(exists=True, desc="what was learnt, and what that gained on the local subjects")


class AdaptModel(Step):
    """Calibrate a saved model to each new site, from a few local subjects and without the training data.

    Examples
    --------
    >>> from nipype_confound.interfaces.example import ExampleStudy
    >>> study = ExampleStudy()
    >>> local = {"participants": study.participants, "query": "site == 'North'", "target": "score"}
    >>> adapt = AdaptModel(model_file=study.fit.model_files[0], images=study.images, **local)
    >>> Path(adapt.run(cwd=study.folder).outputs.model_file).name
    'adapted.nc'
    """

    input_spec = _AdaptModelInputSpec
    output_spec = _AdaptModelOutputSpec
    _always_run = True

    def _outputs_in(self, folder: Path) -> dict[str, Any]:
        participants, features = self._options(ParticipantOptions), self._options(FeatureOptions)
        model = read_model(self.inputs.model_file, self._options(SavedModelOptions).trust)
        options = self._options(AdaptOptions)
        adapted = adapt_model(model, participants, features, options, self.inputs.num_threads)
        for warning in adapted.inputs.cohort.warnings:
            _LOG.warning(warning)
        report = write_adaptation_report(adapted, folder / "adapted.nc")
        return {
            "model_file": write_model(report.model_file, adapted.model),
            "report_file": report.report_file,
        }
