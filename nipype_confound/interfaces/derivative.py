"""The interfaces that say how results were made, and write the output folder."""

import json
import shutil
from pathlib import Path
from typing import Any

from nipype.interfaces.base import Directory, File, InputMultiObject, TraitedSpec, traits

from nipype_confound.interfaces.base import InputSpec, Step
from nipype_confound.io.bids.derivative import describe, publishing
from nipype_confound.io.images.maps import write_images, write_inference
from nipype_confound.io.tables.table import write_tsv
from nipype_confound.results import ResultData


class _DescribeRunInputSpec(InputSpec):
    command = traits.Str(mandatory=True, hash_files=False, desc="run, audit or power")
    options = traits.Str(mandatory=True, hash_files=False, desc="JSON of those that decide the results")
    record = traits.Str(mandatory=True, hash_files=False, desc="from LoadInputs")


class _DescribeRunOutputSpec(TraitedSpec):
    provenance = traits.Str(desc="JSON of the command, options and sources")


class DescribeRun(Step):
    """Join the options that a workflow was built with to the inputs that it was given as it ran."""

    input_spec = _DescribeRunInputSpec
    output_spec = _DescribeRunOutputSpec

    def _outputs_in(self, folder: Path) -> dict[str, Any]:
        record = json.loads(self.inputs.record)
        options = json.loads(self.inputs.options) | record["options"]
        return {"provenance": json.dumps({"command": self.inputs.command, **record, "options": options})}


class _WriteDerivativeInputSpec(InputSpec):
    out_dir = Directory(mandatory=True, desc="the BIDS derivative to write")
    subfolder = traits.Str("", usedefault=True, hash_files=False, desc="for one of several iterations")
    results_file = File(exists=True, mandatory=True, desc="from CollectResults")
    model_files = InputMultiObject(File(exists=True))
    map_files = InputMultiObject(File(exists=True))
    figure_files = InputMultiObject(File(exists=True), desc="any of the report's figures, from DrawFigures")


class _WriteDerivativeOutputSpec(TraitedSpec):
    out_dir = Directory(exists=True)
    report = File(exists=True)


class WriteDerivative(Step):
    """Write the tables, maps, models, figures and report, in place of any earlier ones."""

    input_spec = _WriteDerivativeInputSpec
    output_spec = _WriteDerivativeOutputSpec
    _always_run = True

    def _outputs_in(self, folder: Path) -> dict[str, Any]:
        from nipype_confound.report.html import write_report

        results, out_dir = (
            ResultData.read(self.inputs.results_file),
            Path(self.inputs.out_dir, self.inputs.subfolder).absolute(),
        )
        copies = {
            "group": [self.inputs.results_file, *self._given("map_files", [])],
            "models": self._given("model_files", []),
        }
        with publishing(out_dir, results.provenance["command"]) as staging:
            for name, paths in copies.items():
                (staging / name).mkdir()
                for path in paths:
                    shutil.copyfile(path, staging / name / Path(path).name)
            for name in dict.fromkeys([*results.table_names, "excluded"]):
                write_tsv(results.table(name), staging / "group" / f"{name}.tsv")
            if results.space is not None:
                write_images(results.space.mask_images(), staging / "group" / "mask")
                write_inference(results.maps, results.space, staging / "group")
            describe(staging, results.provenance)
            drawn = {Path(path).stem: Path(path).read_bytes() for path in self._given("figure_files", [])}
            write_report(results, staging, drawn)
        return {"out_dir": str(out_dir), "report": str(out_dir / "report.html")}
