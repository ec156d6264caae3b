"""A new format is one class and one entry, for training and for new subjects alike."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from support.files import load, people, regions, volumes

from nipype_confound import InputError, predict, run_analysis
from nipype_confound.data.spaces import TableSpace
from nipype_confound.io.sources import registry, tables
from nipype_confound.io.sources.base import FeatureSource, LoadedFeatures
from nipype_confound.io.sources.scans import find_scans
from nipype_confound.io.tables.table import Table

N = 40


def is_json(item):
    return str(item).endswith(".json")


def read_json(path):
    return json.loads(Path(path).read_text())


class JsonSource(FeatureSource):
    """A small file for each subject, with the ID in its path."""

    @classmethod
    def find(cls, request):
        paths = request.take("features", is_json)
        return [cls("measures", find_scans(paths, may_pair=False))] if paths else []

    def read(self, rows):
        frame = pd.DataFrame([read_json(self.scans[row].files[0]) for row in rows])
        return LoadedFeatures(TableSpace(frame.columns.to_numpy(object)), frame.to_numpy(float))


@pytest.fixture
def registered(monkeypatch):
    monkeypatch.setattr(registry, "SOURCES", [*registry.SOURCES, JsonSource])


def saved(folder, frame):
    for subject, row in frame.iterrows():
        (folder / subject).mkdir(parents=True)
        (folder / subject / "measures.json").write_text(json.dumps(row.to_dict()))
    return str(folder / "*" / "measures.json")


def test_a_new_source_is_trained_on_and_predicted_from_as_its_table_would_be(tmp_path, registered):
    measures = regions(N)
    cohort = people(N).assign(score=measures["insula"].to_numpy() + np.random.default_rng(1).normal(size=N))
    options = {"target": "score", "confounds": ["site"], "strategies": ["images-only"], "permutations": 0}
    options |= {"participants": cohort, "nprocs": 1, "folds": 2}
    files = saved(tmp_path / "training", measures)
    ours = run_analysis(features=files, out_dir=tmp_path / "files", **options)
    theirs = run_analysis(features=measures, out_dir=tmp_path / "table", **options)
    pd.testing.assert_frame_equal(ours.predictions, theirs.predictions)

    new = measures.iloc[:5, ::-1] + 0.1
    expected = predict(next(tmp_path.glob("table/models/*.nc")), features=new)
    found = predict(next(tmp_path.glob("files/models/*.nc")), features=saved(tmp_path / "new", new))
    assert found["predicted"].nunique() == 5
    np.testing.assert_allclose(found["predicted"], expected["predicted"])


def test_a_new_source_is_joined_to_the_others_and_loses_those_with_many_gaps(tmp_path, registered):
    measures = regions().add_prefix("new_").drop("sub-2")
    measures.loc["sub-5", ["new_insula", "new_cuneus"]] = np.nan
    images = volumes(tmp_path, 12)
    features = [saved(tmp_path / "json", measures), regions()]
    inputs = load(participants=people(), target="age", features=features, images=images)
    kept = [row for row in range(12) if row not in (1, 4)]
    assert [subject for subject, _ in inputs.cohort.excluded] == ["sub-2", "sub-5"]
    assert list(inputs.table[0].parts()) == ["features", "measures"]
    np.testing.assert_array_equal(inputs.table[1], np.tile(regions().iloc[kept], 2))
    assert inputs.images == [[images[row]] for row in kept]
    assert str(tmp_path / "json/sub-1/measures.json") in inputs.sources


def test_an_option_that_the_new_source_does_not_read_is_refused(tmp_path, registered):
    with pytest.raises(InputError, match=r"--columns has no effect.*applies to tables"):
        load(participants=people(), target="age", features=saved(tmp_path, regions()), columns=["insula"])


def test_a_new_format_of_table_has_its_columns_chosen_and_lends_confounds(tmp_path, monkeypatch):
    def read(paths, options):
        frame = pd.DataFrame(map(read_json, paths)).assign(
            participant_id=[Path(p).parent.name for p in paths]
        )
        return [Table("the JSON files", frame, ("participant_id",))]

    monkeypatch.setattr(tables, "TABLE_FORMATS", [*tables.TABLE_FORMATS, tables.TableFormat(is_json, read)])
    files = saved(tmp_path, regions())
    inputs = load(
        participants=people(), target="age", confounds=["cuneus"], features=files, exclude_columns=["insula"]
    )
    np.testing.assert_array_equal(inputs.table[1], regions()[["fusiform"]])
    np.testing.assert_array_equal(inputs.cohort.confounds[0].values, regions()["cuneus"])


def test_two_arrays_of_matrices_under_one_name_are_refused_rather_than_one_being_lost():
    rng = np.random.default_rng(0)
    arrays = [
        xr.DataArray(
            [np.corrcoef(series) for series in rng.normal(size=(12, 5, 30))],
            dims=("subject", "row", "column"),
            coords={"subject": people()["participant_id"].tolist()},
        )
        for _ in range(2)
    ]
    with pytest.raises(InputError, match="both named 'matrices'"):
        load(participants=people(), target="age", features=arrays)
