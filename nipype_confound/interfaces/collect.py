"""The interface that gathers every step's files into one `ResultData`."""

import json
from pathlib import Path
from typing import Any

from nipype.interfaces.base import File, InputMultiObject, TraitedSpec, traits

from nipype_confound.analysis import collect_results
from nipype_confound.interfaces.base import InputSpec, Step
from nipype_confound.models.predictions import StepResult
from nipype_confound.models.study import outlying_values
from nipype_confound.options.analysis import EvaluationOptions
from nipype_confound.store import netcdf
from nipype_confound.store.cohort import read_cohort
from nipype_confound.store.features import FeatureFile
from nipype_confound.store.plan import read_plan
from nipype_confound.store.predictions import read_fit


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
        features = FeatureFile(self.inputs.features_file) if self._given("features_file") else None
        evaluations, provenance = self._read("evaluation"), json.loads(self.inputs.provenance)
        steps = [StepResult(notes=features.notes if features else ())]
        scoring: dict[str, Any] = {}
        if evaluations:
            plan, meta = read_plan(self.inputs.splits_file, cohort), evaluations[0].meta
            steps += [read_fit(path, cohort, plan) for path in self._paths("fit")]
            scoring = {"plan": plan, "seed": meta["seed"], "options": EvaluationOptions(**meta["options"])}
            provenance["cheaper_nulls"] = [e.meta["strategy"] for e in evaluations if e.meta["has_reference"]]
        others = [stored for kind in ("weights", "audit", "power") for stored in self._read(kind)]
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
