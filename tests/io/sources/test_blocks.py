"""Several sources as blocks, from reading them to predicting with them. The data are simulated."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from nipype import Node, Workflow
from support.connectomes import REGIONS, edges, matrix, relmat, relmats
from support.files import (
    SHAPE,
    inside,
    load,
    people,
    reasons,
    regions,
    run,
    save,
    save_image,
    save_stats,
    volumes,
)

from nipype_confound import InputError, interfaces, load_results, plotting, predict, run_analysis
from nipype_confound.api.check import check
from nipype_confound.store.features import FeatureFile, write_features
from nipype_confound.workflows import init_confound_wf

MODEL = {"target": "age", "confounds": ["site"]}
QUICK = {"strategies": ["images-only"], "folds": 2, "permutations": 0, "nprocs": 1, **MODEL}


def sizes(space):
    return {name: len(part.labels) for name, part in space.parts().items()}


def test_each_source_is_a_block_of_the_subjects_who_are_in_all(tmp_path):
    for number in range(1, 12):
        save_stats(tmp_path / "subjects" / f"sub-{number}", number)
    table = regions().drop("sub-2")
    inputs = load(
        participants=people(),
        features=[table[["insula"]], table[["cuneus"]]],
        freesurfer=tmp_path / "subjects",
        matrices=relmats(tmp_path, changed={5: matrix(5) * 0})[::-1],
        images=volumes(tmp_path, 12)[1:],
        **MODEL,
    )
    (space, values), kept = inputs.table, [3, 4, 6, 7, 8, 9, 10, 11]
    assert sizes(space) == {"features": 2, "freesurfer": 4, "matrices": 10} and inputs.n_blocks == 4
    assert reasons(inputs.cohort) == {
        "sub-1": "not in the images",
        "sub-2": "not in the features",
        "sub-5": "the matrix is zero or NaN everywhere",
        "sub-12": "not in the FreeSurfer stats",
    }
    np.testing.assert_allclose(values[:, :2], table.loc[inputs.cohort.subjects, ["insula", "cuneus"]], 1e-6)
    np.testing.assert_allclose(values[:, 2] - 7000, kept)
    np.testing.assert_allclose(values[:, 6:], edges(kept), atol=1e-6)
    assert inputs.images == [[str(tmp_path / f"sub-{number}_gm.nii.gz")] for number in kept]


def test_several_tables_stay_one_kernel_at_full_precision():
    space, values = load(
        participants=people(), features=[regions().iloc[:, :1], regions().iloc[:, 1:]], **MODEL
    ).table
    assert sizes(space) == {"features": 3}
    np.testing.assert_array_equal(values, regions())


def test_patterns_regroup_named_features(tmp_path):
    given = {"participants": people(), "features": regions(), "matrices": relmats(tmp_path), **MODEL}
    space, values = load(**given, blocks=["back=CUN*", "visual=*Vis* -- *Vis*", "back=fusiform"]).table
    assert sizes(space) == {"back": 2, "visual": 1, "features": 1, "matrices": 9}
    expected = np.c_[regions()[["cuneus", "fusiform"]], edges(range(1, 13))[:, 1], regions()["insula"]]
    np.testing.assert_allclose(values[:, :4], expected, atol=1e-6)
    for blocks, words in [
        (["cuneus"], "must be NAME=PATTERN"),
        (["../up=cuneus"], "must be NAME=PATTERN"),
        (["a=cunues"], "Nearest: cuneus"),
        (["a=*"], "would mix the sources features, matrices"),
        (["a=*us", "b=cuneus"], "earlier patterns take all"),
        (["a=cuneus", "A=insula"], "same name"),
        ([f"b{i}={name.partition(':')[2]}" for i, name in enumerate(space.labels[4:])], "at most 8"),
    ]:
        with pytest.raises(InputError, match=words):
            load(**given, blocks=blocks)


@pytest.mark.parametrize("on_disk", [False, True])
def test_a_datasets_variables_are_blocks(tmp_path, on_disk):
    dataset = xr.Dataset(
        {
            "thickness": (("subject", "region"), regions().to_numpy()),
            "area": (("region", "subject"), regions().to_numpy().T ** 2),
            "rest": (("subject", "row", "column"), [matrix(number) for number in range(1, 13)]),
            "age": ("subject", people()["age"]),
        },
        {"subject": list(regions().index), "region": list(regions()), "row": REGIONS, "column": REGIONS},
    )
    if on_disk:
        dataset.to_netcdf(dataset := tmp_path / "study.nc", engine="h5netcdf")
    space, values = load(participants=people(), features=dataset, **MODEL).table
    assert sizes(space) == {"thickness": 3, "area": 3, "rest": 10} and space.labels[3] == "area:area_insula"
    np.testing.assert_allclose(values, np.c_[regions(), regions() ** 2, edges(range(1, 13))], 1e-5, 1e-6)


def test_repeated_scans_are_paired_by_their_sessions(tmp_path):
    images = [path for s in "ab" for path in volumes(tmp_path, 6, f"sub-{{}}_ses-{s}_gm.nii")]
    visits = [(number, s) for number in range(1, 7) for s in "ba" if (number, s) != (2, "a")]
    matrices = [
        relmat(matrix(n + 10 * (s == "b")), tmp_path / f"sub-{n}_ses-{s}_relmat.tsv") for n, s in visits
    ]
    inputs = load(participants=people(6), images=images, matrices=matrices, repeated_scans=True, **MODEL)
    assert len(inputs.cohort) == 11 and "sub-2_ses-a" not in [path[0][-18:-7] for path in inputs.images]
    numbers = [int(path[0][-14]) + 10 * (path[0][-8] == "b") for path in inputs.images]
    np.testing.assert_allclose(inputs.table[1], edges(numbers), atol=1e-6)
    crossed = {"images": images[:6], "matrices": [m for m in matrices if "ses-b" in m], **MODEL}
    with pytest.raises(InputError, match="are of different sessions"):
        load(participants=people(6), **crossed)
    assert len(load(participants=people(6), session_column="none", **crossed).cohort) == 6


@pytest.fixture(scope="module")
def mixed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("mixed")
    places = pd.DataFrame(np.random.default_rng(0).normal(0, 30, (5, 3)), columns=list("xyz")).assign(
        name=REGIONS
    )
    sources = {
        "features": save(regions(24), folder / "regions.csv"),
        "matrices": relmats(folder, 24),
        "images": volumes(folder, 24),
        "regions": save(places, folder / "places.csv"),
    }
    participants = save(people(24), folder / "participants.csv")
    return (
        folder,
        sources,
        run_analysis(out_dir=folder / "out", participants=participants, **sources, **QUICK),
    )


def test_a_run_gives_each_blocks_maps_and_figures(mixed):
    folder, _, results = mixed
    assert sizes(results.space) == {"features": 3, "matrices": 10, "images": 175}
    assert {path.name.partition("_block")[2] for path in folder.glob("out/group/*_weight_*")} == {
        *("-features.tsv", "-matrices.tsv", "-images.nii.gz")
    }
    weights = results.dataset.weight_map.squeeze()
    written = pd.read_csv(next(folder.glob("out/group/*weight_block-matrices.tsv")), sep="\t", index_col=0)
    edge = weights.sel(feature="matrices:LH_Vis_1 -- Thalamus")
    assert written.loc["Thalamus", "LH_Vis_1"] == pytest.approx(edge.item()) and edge.network_1 == "Vis"
    patterns = results.dataset.pattern_map.squeeze()
    drawn = plotting.plot_matrix(results).images[0].get_array()
    assert drawn[0, 1] == pytest.approx(patterns.sel(feature="matrices:LH_Vis_1 -- RH_Vis_1").item())
    assert len(plotting.plot_connectome(results).collections[0].get_segments()) == 10
    assert len(plotting.plot_regions(results, block="matrices").get_yticks()) == 10
    with pytest.raises(InputError, match="did not come from matrices"):
        plotting.plot_matrix(results, block="images")


def test_a_saved_model_needs_and_finds_each_block(mixed):
    folder, sources, _ = mixed
    model = folder / "out" / "models" / "images-only.nc"
    whole = predict(model, **sources).set_index("participant_id")["predicted"]
    turned = [relmat(matrix(n).iloc[::-1, ::-1], folder / "new" / f"sub-{n}_relmat.tsv") for n in (3, 2)]
    few = predict(model, features=regions(24).iloc[:, ::-1], matrices=turned, images=sources["images"])
    np.testing.assert_allclose(few["predicted"], whole[["sub-2", "sub-3"]], 1e-6)
    assert np.corrcoef(whole, people(24)["age"])[0, 1] > 0  # they were its training subjects
    for option in ("features", "matrices", "images"):
        left_out = {option, "regions"}
        with pytest.raises(InputError, match=f"--{option}"):
            predict(model, **{name: value for name, value in sources.items() if name not in left_out})


def test_check_tells_of_each_block(mixed):
    folder, sources, _ = mixed
    lines = "\n".join(check({"participants": folder / "participants.csv", **sources, **QUICK}))
    assert "Block 'matrices': 10 edges between 5 regions (Fisher's z of the correlation)" in lines
    assert "Block 'images': 175 values" in lines and "Matched in the images" in lines


def test_the_embedded_workflow_gives_the_same_results(mixed, tmp_path):
    folder, sources, expected = mixed
    given = {name: value for name, value in sources.items() if name != "matrices"}
    workflow = init_confound_wf(
        out_dir=tmp_path / "out", participants=folder / "participants.csv", **given, **QUICK
    )
    workflow.inputs.inputnode.matrices = [[path] for path in sources["matrices"]]
    run(workflow, tmp_path)
    pd.testing.assert_frame_equal(load_results(tmp_path / "out").predictions, expected.predictions)


def test_nodes_join_files_and_the_cache_sees_a_changed_matrix(tmp_path):
    relmats(tmp_path, 11)
    table = write_features(
        tmp_path / "table.nc", [f"{n:02}" for n in range(12, 0, -1)], *load(False, features=regions()).table
    )

    def joined():
        workflow = Workflow("joining")
        matrices = Node(interfaces.LoadMatrices(matrices=str(tmp_path / "*relmat.tsv")), "matrices")
        join = Node(interfaces.JoinFeatures(blocks="deep=*Thalamus"), "join")
        workflow.connect(matrices, "features_file", join, "features_files")
        return FeatureFile(run(workflow, tmp_path)["join"].features_file)

    assert sizes(joined().space) == {"deep": 4, "matrix": 6}
    relmat(matrix(50), tmp_path / "sub-1_relmat.tsv")
    np.testing.assert_allclose(joined().read()[0, 0], edges([50])[0, 3], 1e-5)
    both = FeatureFile(
        interfaces.JoinFeatures(features_files=[joined().path, table]).run(cwd=tmp_path).outputs.features_file
    )
    assert (
        sizes(both.space) == {"deep": 4, "matrix": 6, "table": 3} and "1 subject of 'table'" in both.notes[0]
    )
    np.testing.assert_allclose(both.read()[:, 10:], regions()[:0:-1], 1e-6)


def test_a_joined_file_that_a_user_narrows_keeps_its_blocks(tmp_path):
    files = [
        interface.run(cwd=folder).outputs.features_file
        for interface in (
            interfaces.MaskImages(images=volumes(tmp_path, 12)),
            interfaces.LoadMatrices(matrices=relmats(tmp_path)),
        )
        if not (folder := tmp_path / type(interface).__name__).mkdir()
    ]
    path = interfaces.JoinFeatures(features_files=files).run(cwd=tmp_path).outputs.features_file
    xr.load_dataset(path).isel(feature=slice(5, -1)).to_netcdf(tmp_path / "own.nc", engine="h5netcdf")
    own = FeatureFile(tmp_path / "own.nc")
    assert [(part.kind, len(part.labels)) for part in own.space.parts().values()] == [
        ("volume", 170),
        ("matrix", 9),
    ]
    volume = own.space.parts()["volume"].to_volume(own.read()[0, :170]).get_fdata()
    np.testing.assert_array_equal(volume[1:].ravel()[5:], inside([1])[0, 5:])


def test_an_atlass_regions_can_be_regrouped(tmp_path):
    atlas = save_image(tmp_path / "atlas.nii", np.indices(SHAPE, np.int16)[0])
    options = {"participants": people(24), "images": volumes(tmp_path, 24), "atlas": atlas, **QUICK}
    with pytest.raises(InputError, match="no feature matches"):
        list(check(options | {"blocks": ["a=insula"]}))
    results = run_analysis(out_dir=tmp_path / "out", blocks=["even=region-[24]"], **options)
    assert sizes(results.space) == {"even": 2, "images": 3}
    assert list(results.space.parts()["even"].to_volume([7, 8]).get_fdata()[:, 0, 0]) == [0, 0, 7, 0, 8, 0]
    assert len(predict(tmp_path / "out" / "models" / "images-only.nc", images=options["images"])) == 24
