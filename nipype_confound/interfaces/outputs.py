"""Interfaces that gather the results, draw them, and write the output folder."""

import json
import shutil
from pathlib import Path
from typing import Any

from nipype.interfaces.base import Directory, File, InputMultiObject, TraitedSpec, traits

from nipype_confound.analysis import collect_results
from nipype_confound.interfaces.base import InputSpec, Step
from nipype_confound.interfaces.design import PartInputSpec, share
from nipype_confound.models.predictions import StepResult, count_missing
from nipype_confound.models.study import outlying_values
from nipype_confound.options.table import EvaluationOptions
from nipype_confound.results import Results
from nipype_confound.store import netcdf
from nipype_confound.store.cohort import read_cohort, read_plan
from nipype_confound.store.features import FeatureFile
from nipype_confound.store.fits import read_fit


class _CollectResultsInputSpec(InputSpec):
    provenance = traits.Str(
        "{}", usedefault=True, hash_files=False, desc="JSON of the command, options and sources"
    )
    cohort_file = File(exists=True, mandatory=True)
    features_file = File(exists=True)
    splits_file = File(exists=True)
    shuffles_file = File(exists=True)
    weights_file = File(exists=True)
    audit_file = File(exists=True)
    power_file = File(exists=True)
    partial_file = File(exists=True)
    curve_file = File(exists=True)
    kernel_files = InputMultiObject(File(exists=True))
    fit_files = InputMultiObject(File(exists=True))
    evaluation_files = InputMultiObject(File(exists=True))


class _CollectResultsOutputSpec(TraitedSpec):
    results_file = File(exists=True, desc="what load_results reads")


class CollectResults(Step):
    """Join the strategies' tables, reach the findings, and gather the warnings."""

    input_spec = _CollectResultsInputSpec
    output_spec = _CollectResultsOutputSpec

    def _outputs_in(self, folder: Path) -> dict[str, Any]:
        cohort = read_cohort(self.inputs.cohort_file)
        features = FeatureFile(path, cohort.scans) if (path := self._given("features_file")) else None
        evaluations, provenance = self._read("evaluation"), json.loads(self.inputs.provenance)
        steps = [StepResult(notes=features.notes), count_missing(cohort, features)] if features else []
        scoring: dict[str, Any] = {}
        if evaluations:
            plan, meta = read_plan(self.inputs.splits_file, cohort), evaluations[0].meta
            steps += [read_fit(path, cohort, plan) for path in self._paths("fit")]
            scoring = {"plan": plan, "seed": meta["seed"], "options": EvaluationOptions(**meta["options"])}
            provenance["cheaper_nulls"] = [e.meta["strategy"] for e in evaluations if e.meta["has_reference"]]
        others = [stored for kind in ("weights", "audit", "power", "curve") for stored in self._read(kind)]
        steps += [
            StepResult(tables=s.tables, notes=s.meta.get("notes", ()), warnings=s.meta.get("warnings", ()))
            for s in (*evaluations, *others)
        ]
        steps += [StepResult(maps=stored.dataset) for stored in self._read("partial")]
        outliers = outlying_values(self._notes("kernel", "kernels"))
        steps.append(StepResult(warnings=[*self._notes("shuffles"), *outliers]))
        space = features.space if features else None
        results = collect_results(cohort, steps, space=space, provenance=provenance, **scoring)
        return {"results_file": results.write(folder / "results.nc")}

    def _paths(self, name: str) -> list[str]:
        if f"{name}_files" in self.inputs.trait_names():
            return self._given(f"{name}_files", [])
        return list(filter(None, [self._given(f"{name}_file")]))

    def _read(self, kind: str) -> list[netcdf.Stored]:
        return [netcdf.read(path, kind) for path in self._paths(kind)]

    def _notes(self, name: str, kind: str | None = None) -> list[str]:
        return [note for path in self._paths(name) for note in netcdf.meta_of(path, kind or name)["notes"]]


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
        from nipype_confound.report.folder import writing_folder

        results_file, out_dir = (
            self.inputs.results_file,
            Path(self.inputs.out_dir, self.inputs.subfolder).absolute(),
        )
        drawn = {Path(path).stem: Path(path).read_bytes() for path in self._given("figure_files", [])}
        copied = [results_file, *self._given("map_files", [])], self._given("model_files", [])
        with writing_folder(Results.read(results_file), out_dir, drawn) as folders:
            for paths, place in zip(copied, folders, strict=True):
                for path in paths:
                    shutil.copyfile(path, place / Path(path).name)
        return {"out_dir": str(out_dir), "report": str(out_dir / "report.html")}


_ON_A_BRAIN = ("brain", "slices")
"""How the names of the figures that need nilearn begin. Importing it takes as long as several figures."""


class _DrawFiguresInputSpec(PartInputSpec):
    results_file = File(exists=True, mandatory=True, desc="from CollectResults")


class _DrawFiguresOutputSpec(TraitedSpec):
    figure_files = traits.List(File(exists=True), desc="SVG files, for WriteDerivative")


class DrawFigures(Step):
    """The last part draws any brains, and the others share the rest.

    The last worker is the one that idles while a step runs alone, and so has had time to import nilearn.
    """

    input_spec = _DrawFiguresInputSpec
    output_spec = _DrawFiguresOutputSpec
    late_imports = (
        "matplotlib",
        "matplotlib.figure",
        "nipype_confound.report.html",
        "sklearn",
        "nilearn.plotting",
    )

    def _outputs_in(self, folder: Path) -> dict[str, Any]:
        from nipype_confound.report.sections import figures_of

        results, part, n_parts = (
            Results.read(self.inputs.results_file),
            self.inputs.part,
            self.inputs.n_parts,
        )
        every = figures_of(results)
        brains = [name for name in every if name.startswith(_ON_A_BRAIN)]
        if not brains or n_parts == 1:
            ours = share(list(every), part, n_parts, in_turn=True)
        elif part < n_parts - 1:
            ours = share([name for name in every if name not in brains], part, n_parts - 1, in_turn=True)
        else:
            ours = brains
        for name in ours:
            (folder / f"{name}.svg").write_bytes(every[name].svg(results))
        return {"figure_files": [str(folder / f"{name}.svg") for name in ours]}
