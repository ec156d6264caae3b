"""The interface that applies a saved model to new subjects."""

from pathlib import Path
from typing import Any

from nipype.interfaces.base import File, TraitedSpec

from nipype_confound.interfaces.base import Step, option_traits
from nipype_confound.io.prediction import predict_subjects
from nipype_confound.io.tables.table import write_tsv
from nipype_confound.options.inputs import FeatureOptions, ParticipantOptions


class _ApplyModelInputSpec(option_traits(ParticipantOptions, FeatureOptions)):  # type: ignore[misc]
    model_file = File(exists=True, mandatory=True, desc="a file from the models folder")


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
        table, _ = predict_subjects(self.inputs.model_file, participants, features, self.inputs.num_threads)
        write_tsv(table, folder / "predictions.tsv")
        return {"predictions_table": str(folder / "predictions.tsv")}
