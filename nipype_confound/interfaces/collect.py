"""The interface that gathers every step's files into one `ResultData`."""

import json
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from nipype.interfaces.base import File, InputMultiObject, TraitedSpec, traits

from nipype_confound.interfaces.base import InputSpec, Step
from nipype_confound.io.anatomy.peaks import peaks_table
from nipype_confound.io.bids.derivative import software_versions
from nipype_confound.methods.evidence.conclusions import conclude
from nipype_confound.methods.evidence.scorer import Scorer
from nipype_confound.methods.sample.cohort import Cohort
from nipype_confound.methods.sample.splits import Plan
from nipype_confound.options.analysis import EvaluationOptions
from nipype_confound.report import cautions
from nipype_confound.results import COLUMNS, ResultData
from nipype_confound.store import netcdf
from nipype_confound.store.cohort import read_cohort
from nipype_confound.store.features import FeatureFile
from nipype_confound.store.plan import read_plan

Tables = dict[str, pd.DataFrame]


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
        fits, evaluations = self._read("fit"), self._read("evaluation")
        others = [stored for kind in ("weights", "audit", "power") for stored in self._read(kind)]
        tables = _joined([*fits, *evaluations, *others])
        tables["excluded"] = pd.DataFrame(cohort.excluded_columns(), dtype=object)
        notes = [*cohort.notes, *(features.notes if features else ()), *self._notes("power")]
        notes += [note for fit in fits for note in fit.meta.get("notes", ())]
        cheaper_nulls = [each.meta["strategy"] for each in evaluations if each.meta["has_reference"]]
        notes += cautions.cheaper_nulls(cheaper_nulls)
        warnings = [
            *cohort.warnings,
            *self._notes("shuffles"),
            *dict.fromkeys(text for each in (*fits, *evaluations) for text in each.meta.get("warnings", ())),
            *cautions.outlying_values(self._notes("kernel", "kernels")),
        ]
        if "audit" in tables:
            warnings += cautions.poor_overlap(tables["audit"], len(cohort))
        plan, maps, scorers, seed = None, xr.Dataset(), {}, 0
        if fits:
            plan = read_plan(self.inputs.splits_file, cohort)
            tables["splits"] = _splits_table(cohort, plan)
            # The baselines are scored as the strategies were, so that their draws pair up.
            seed, options = evaluations[0].meta["seed"], EvaluationOptions(**evaluations[0].meta["options"])
            scorers = {name: Scorer(cohort, plan, name, options) for name in plan.conditions}
            notes += plan.notes
            unfitted = {"fits": pd.DataFrame(columns=COLUMNS["fits"].split())}
            warnings += cautions.about_the_fits(next(iter(scorers.values())), plan, unfitted | tables)
            maps = _maps(fits, plan)
            for partials in self._read("partial") if len(maps) else ():
                maps = maps.assign(partials.dataset.variables)
            if features and len(maps):
                tables["peaks"] = peaks_table(maps, features.space)
        described = json.loads(self.inputs.provenance)
        tables |= conclude(tables, scorers, seed, described.get("baseline"))
        tables.pop("draws", None)
        provenance = {
            "command": "run",
            "options": {},
            "sources": [],
            **described,
            "design": plan and plan.design,
            "cheaper_nulls": cheaper_nulls,
            "versions": software_versions(),
            "notes": list(dict.fromkeys(notes)),
            "warnings": warnings,
        }
        results = ResultData(tables, cohort, features.space if features else None, maps, provenance)
        return {"results_file": results.write(folder / "results.nc")}

    def _paths(self, name: str) -> list[str]:
        if f"{name}_files" in self.inputs.trait_names():
            return self._given(f"{name}_files", [])
        return list(filter(None, [self._given(f"{name}_file")]))

    def _read(self, kind: str) -> list[netcdf.Stored]:
        return [netcdf.read(path, kind) for path in self._paths(kind)]

    def _notes(self, name: str, kind: str | None = None) -> list[str]:
        return [note for path in self._paths(name) for note in netcdf.meta_of(path, kind or name)["notes"]]


def _joined(files: list[netcdf.Stored]) -> Tables:
    names = dict.fromkeys(name for stored in files for name in stored.tables)
    return {
        name: pd.concat([s.tables[name] for s in files if name in s.tables], ignore_index=True)
        for name in names
    }


def _splits_table(cohort: Cohort, plan: Plan) -> pd.DataFrame:
    parts = [
        pd.DataFrame({"participant_id": cohort.subjects[rows], **split.labels, "role": role})
        for split in plan.splits
        for role, rows in (("train", split.train), ("test", split.test))
    ]
    return pd.concat(parts, ignore_index=True)


def _maps(fits: list[netcdf.Stored], plan: Plan) -> xr.Dataset:
    mapped = [fit for fit in fits if len(fit.dataset)]
    if not mapped:
        return xr.Dataset()
    strategies = np.array([fit.meta["strategy"] for fit in mapped], dtype=object)
    maps = xr.concat([fit.dataset for fit in mapped], "strategy").transpose(
        "condition", ..., "strategy", "feature"
    )
    return maps.assign_coords(strategy=strategies, condition=np.array(list(plan.conditions), dtype=object))
