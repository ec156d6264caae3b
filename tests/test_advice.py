"""A refusal's advice, when followed, gets past that refusal. All data are simulated."""

import re
import shlex
import sys
from collections import defaultdict
from contextlib import chdir, redirect_stderr, redirect_stdout
from io import StringIO
from pathlib import Path
from types import SimpleNamespace

import nibabel as nib
import numpy as np
import pandas as pd
import pytest
from nibabel import cifti2
from scipy.io import savemat
from support.files import save_image, save_stats, volume
from support.refusals import advising_refusals, offered

from nipype_confound import adapt, cli, run_analysis
from nipype_confound.api import in_graph, in_memory, saved
from nipype_confound.errors import InputError
from nipype_confound.interfaces import AdjustConfounds, LoadCohort, LoadTables
from nipype_confound.report import html, sections

USUAL = {
    "check": "--participants p.csv --features f.csv --target score --confounds site --strategies images-only",
    "power": "out --participants p.csv --features f.csv --target dx --confounds sex",
    "evaluate": "out --participants p.csv --predictions y.csv --target score --confounds site",
    "predict": "plain.nc out --participants p.csv --features f.csv",
    "adapt": "plain.nc new.nc --participants local.csv --features f.csv --target score",
}
IMAGES = "--features - --images 'bids/sub-*/ses-1/anat/*'"
BIDS = "check bids --participants - --features -"


def numbers(start, stop):
    return " ".join(map(str, range(start, stop)))


# A command, as what it changes of the usual one; then after each bar, one way to follow its refusal's advice.
# An option's value is '?' to copy it from the refusal, and '-' to leave the option out.
CASES = f"""
check --confounds one | --confounds site
check --query 'age < 26' | --folds 3
check --folds 80 --repeats 2 | --folds 5 | --repeats -
check --design bias-experiment --gap | --design cross-validation | --gap - --query 'age > 20'
check --design leave-one-site-out --confounds place 'a place' | --site-column place
check --strategies combat --confounds place 'a place' | --site-column place
check --design leave-one-site-out --groups kin | --design ? | --groups ?
check --design leave-one-site-out --participants visits.csv --features fv.csv --repeated-scans\
 --confounds camp | --design ?
check --target dx --confounds near --strategies matched --caliper 0.001 | --caliper 3
check --target dx --strategies bias-aware --cost-factor 2 --choose-cost-factor | --cost-factor -
check --strategies weighted --estimator sklearn.neighbors:KNeighborsRegressor | --strategies adjusted
check --strategies weighted --estimator advised_models.py:Unweighted | --strategies adjusted
check --target top --gap | --query ?
check --memory-gb 0.55 --permutations 100000 | --memory-gb 2 | --permutations 10 | --query 'age < 40'
check --plugin SLURMGraph --work-dir a%b | --work-dir ab
check --features - | --features f.csv | --freesurfer fs | --matrices 'r/*' | --timeseries 't/*' | {IMAGES}
check --participants - {IMAGES} | --participants p.csv
check --features adjusted.nc | --features f.csv --strategies adjusted
check --features bids/sub-01/ses-1/anat/sub-01_ses-1_gm.nii | {IMAGES}
check --features named/sub-01_r.csv | --features - --matrices 'named/*'
check --features f.csv other.csv | --label-by-file
check --features f.csv clash.csv | --exclude-columns ?
check --features text.csv | --na-values failed | --exclude-columns ?
check --features two.xlsx | --feature-sheets first
check --participants two.xlsx --features - | --participants - --features two.xlsx --sheet first
check --features - --freesurfer fs --parcellation aparc.a2009s | --parcellation aparc
check --participants - --features waves.csv --id-column blank\
 | --id-column participant_id --query "when == 'x'"
check --id-column blank | --id-column participant_id
check --participants renamed.csv | --id-column ?
check --participants two_ids.csv | --id-column scan_id
check --features two_ids.csv | --feature-id-column scan_id
check --features counted.csv | --feature-id-column ?
check --participants visits.csv | --query ?
check --participants visits.csv --features fv.csv | --query ? | --repeated-scans
check --participants waves.csv | --query ?
check --participants - --features waves.csv --columns 'r*' | --query ? | --session-column ? --repeated-scans
check --participants visits.csv --repeated-scans | --query "visit == 1"
check --features long.csv | --session-column when --repeated-scans
check --features fv.csv | --repeated-scans
check --features fw.csv | --session-column when --repeated-scans
check --features - --images 'bids/sub-*/*/anat/*' | --repeated-scans
check --participants third.csv {IMAGES} | --session-column ?
check --features f2.csv --images 'bids/sub-*/ses-1/anat/*' | --session-column ?
check --participants p.csv runs.csv --confounds cjv | --query ?
check --participants p.csv fw.csv --confounds r0 | --session-column when --query "when == 'x'"
check --confounds alike | --categorical ?
check --confounds coded --categorical coded | --na-values ? | --outliers ?
check --confounds coded | --na-values ? | --outliers ?
check --confounds scanner | --categorical ? | --continuous ?
check --confounds fiq | --na-values ?
check --confounds gender | --na-values 3
check --confounds typo | --outliers drop | --outliers keep
check --confounds heaped | --na-values ? | --outliers drop | --outliers keep
check --confounds mixed | --na-values 61y | --categorical ?
check --target years --categorical years | --query 'years < 3' | --continuous ? --categorical -
check --target rare | --query "rare != 'C'" | --na-values C
check --target rating --categorical rating | --continuous ? --categorical -
check --target place --confounds sex --positive-class north | --target ? --positive-class -
check --target 'a place' --confounds sex --positive-class "o'er" | --target ? --positive-class -
check --strategies combat --preserve score | --preserve - --adjust-on "dx == 'control'"
check --strategies combat --preserve near_score | --preserve - --adjust-on "dx == 'control'"
check --strategies combat --preserve tied | --confounds site tied
check {IMAGES} --mask-threshold 2 | --mask-threshold 0.2 | --mask-threshold - --mask mask.nii
check {IMAGES} --mask-threshold 0.2 --mask mask.nii | --mask - | --mask-threshold -
check --features - --images 'tissues/*' --tissue 1 | --tissue 2
check --features - --images 'pconn/*' | --images - --matrices 'pconn/*'
check --features - --images 'ptseries/*' | --images - --timeseries 'ptseries/*'
check --features - --images 'dlabel/*' | --images 'dscalar/*' --atlas dlabel/sub-01.dlabel.nii
check --features - --matrices 't/*' | --matrices - --timeseries 't/*'
check --features - --timeseries 'r/*' | --timeseries - --matrices 'r/*'
check --features - --images stack.nii | --subject-ids {numbers(1, 81)}
check --features - --matrices stack.npy | --subject-ids {numbers(1, 81)}
check --features - --matrices two.npz | --feature-sheets ?
check --features - --matrices 'conn/*' --participants later.csv | --subject-ids {numbers(21, 51)}
check --features - --timeseries 'turned/*' | --regions regions.csv
check --features - --matrices 'gaps/*' --missing-edges drop-subjects | --missing-edges drop-edges
{BIDS} --participants p.csv | --session 1 | --repeated-scans
{BIDS} --session 1 | --raw raw | --participants p.csv
check flat --participants - --features - --raw raw --target mmse | --session 1
power --intervals sex=0,1,1 | --intervals - --compare sex=F,M
power --confounds level --compare level=1,2 | --categorical level
power --confounds sex level --compare level=:1.5,2.5: | --confounds sex --compare -\
 | --compare level=:1.5,1.6:
power --min-cell-size 30 | --min-cell-size 6
power --work-dir p.csv/work | --work-dir work
evaluate --predictions - | --predictions y.csv
evaluate --predictions y_named.csv | --prediction-columns std
evaluate --participants - --predictions y_all.csv | --prediction-columns network
evaluate --predictions y_many.csv | --prediction-columns m1 | check --features y_many.csv
evaluate --predictions y_copy.csv --prediction-columns copy | --prediction-columns network
evaluate --predictions y_odd.csv --target dx --prediction-columns said | --prediction-columns first
evaluate --predictions y_odd.csv --target dx --prediction-columns truth | --prediction-columns first
evaluate --predictions y_odd.csv --target dx --prediction-columns first second | --prediction-columns first
evaluate --predictions y_wrong.csv | --prediction-columns observed
evaluate --predictions y_folds.csv --external | --external - | --fold-column ?
evaluate --predictions y_folds.csv --groups kin | --groups ?
evaluate --predictions y_twice.csv --correct-offset | --prediction-columns network
evaluate --predictions dx/group/predictions.tsv --target dx --positive-class control | --positive-class ?
evaluate --predictions experiment/group/predictions.tsv --external | --external -
predict --gap | gap.nc out --gap
predict gap.nc out --gap --participants nameless.csv | --participants p.csv | --target result --confounds age
predict --participants - --target score | --participants p.csv
predict --participants nameless.csv --target result | --confounds age
predict dx.nc out --target dx --positive-class control | --positive-class ?
predict --features - --images 'bids/sub-*/ses-1/anat/*' | --images - --features f.csv\
 | stats.nc out --images - --freesurfer fs
predict --features - --matrices 'r/*' | --matrices - --features f.csv
predict images.nc out | {IMAGES}
predict edges.nc out | --features - --matrices 'r/*' | --features - --timeseries 't/*'
predict adjusted-train.nc out --participants - {IMAGES}\
 | --participants local.csv --images - --features f.csv --unseen-level average
predict adjusted-train.nc out | --unseen-level ?
predict adjusted-train.nc out --participants hands.csv --query "site == 'A'" | --unseen-level ?
predict own.nc out | --trust ?
predict unnamed.nc out --participants sites.csv | --query "site == 'E'"
predict at_d.nc out --participants sites.csv | --unseen-level ?
predict at_d.nc out --participants gaps.csv | --query 'site.notna()'
predict at_d_e.nc out --participants - | --participants local.csv
predict --features unmeasured.csv | --na-values -9999
adapt --participants few.csv | --query ? | predict --unseen-level ?
adapt --target - | --target score | adjusted-train.nc new.nc --assume-alike | predict --unseen-level average
adapt adjusted-train.nc new.nc --target - | --target score | --assume-alike | predict --unseen-level average
adapt adjusted-train.nc new.nc --participants hands.csv --query "site == 'D'"\
 | --query "site == 'D' and hand != 'A'"
adapt --adjust-on 'age > 30' | --adjust-on - --query 'age > 30'
adapt --query 'age < 30' | predict --unseen-level ?
""".strip().splitlines()

NOT_FOLLOWED = {
    "adaptation._refuse_unsuited": "it takes a model of an earlier release",
    "cells.plan_power": "every command has refused a cohort without confounds before",
    "cohort.needed_columns": "every command has asked for --target before",
    "maps.plot_connectome": "a function of finished results",
    "image_files._map_names": "it takes another tool to parcellate a dense matrix",
    "new_subjects._image_rows": "every command has asked for some features before",
    "predictions.plot_gap": "a function of finished results",
    "predictions.plot_gap_association": "a function of finished results",
    "resources.check_disk": "it takes a full disk",
}
"""The refusals that no case can reach, and why."""


def write_tables(rng):
    rows = np.arange(80)
    score, noise = rng.normal(size=(2, 80)).round(2)
    ids = pd.Index([f"sub-{row + 1:02d}" for row in rows], name="participant_id")
    site = np.where(rows < 60, np.resize(list("ABC"), 80), "D")

    def but(usual, *first):
        return [*first, *np.resize(usual, 80)[len(first) :]]

    age = rng.permutation(np.linspace(20, 80, 80).round(1))
    columns = {"score": score, "site": site, "age": age, "dx": np.where(score > 0, "patient", "control")}
    columns |= {"sex": rng.choice(["F", "M"], 80), "hand": rng.choice(["L", "R"], 80)}
    people = pd.DataFrame(columns, ids)
    odd = {
        "one": 1,
        "blank": "",
        "place": rng.choice(["north", "south", "west"], 80),
        "a place": rng.choice(["o'er", "south", "west"], 80),
        "kin": rows % 20,
        "near": noise + score,
        "near_score": score + 0.2 * noise,
        "tied": score + noise + 2 * (site == "A"),
        "top": [own if own < 75 else "75+" for own in age],
        "alike": but(["HC", "CN", "AD"]),
        "coded": but([1, 2, 3], 99, 99),
        "scanner": but([1, 2, 3, 4]),
        "level": but([1, 2], 3, 3, 3),
        "fiq": but(age + 50, -9999),
        "gender": but(["M", "F"], 3),
        "typo": but(age, 1965),
        "heaped": but(age / 4, *[99] * 9),
        "mixed": but([20, 30, 40], "61y"),
        "years": [*rows[:20] + 3, *rows[20:] % 3],
        "rare": but(["A", "B"], "C"),
        "rating": but([1, 2, 3], 4),
    }
    features = pd.DataFrame(score[:, None] + rng.normal(size=(80, 4)), ids).add_prefix("r")
    later = features + rng.normal(0, 0.5, features.shape)
    network, first = (score + noise).round(3), 1 / (1 + np.exp(-score - noise))
    predicted = pd.DataFrame({"network": network}, ids)
    long = features.melt(var_name="tract", ignore_index=False)
    scans = [f"{who}_run-{run}_T1w" for run, some in ((1, ids), (2, ids[:3])) for who in some]
    tables = {
        "p": people.assign(**odd),
        "local": people[60:],
        "twice": pd.concat([people, people[:2]]).assign(session_id="ses-1"),
        "recoded": people.assign(sex=1 + (people.sex == "F")),
        "later": people[20:50],
        "nameless": people[["score", "age"]].rename(columns={"score": "result"}),
        "hands": people.assign(hand=people.hand.mask(rows % 20 == 0, "A")),
        "sites": people.assign(site=people.site.mask(rows > 69, "E")),
        "few": people.assign(site=people.site.mask(rows > 76, "E"))[60:],
        "unmeasured": features.mask(np.eye(*features.shape, dtype=bool), -9999),
        "gaps": people.assign(site=people.site.mask(rows == 0)),
        "third": people.assign(session_id="ses-3"),
        "renamed": people.assign(participant_id=[f"x{row}y" for row in rows], twin=ids).reset_index(
            drop=True
        ),
        "two_ids": features.join(people).assign(scan_id=ids, image_id=ids[::-1]).reset_index(drop=True),
        "counted": features.set_axis(pd.Index(rows + 1, name="index")),
        "visits": pd.concat([people.assign(visit=1, camp="A"), people.assign(visit=2, camp="B")]),
        "waves": pd.concat(
            [people.join(features).assign(when="x", blank=""), people.join(later).assign(when="y")]
        ),
        "long": pd.concat(
            [long.assign(when=0.5), long.assign(when=1.5, value=long.value + rng.normal(size=320))]
        ),
        "runs": pd.DataFrame({"bids_name": scans, "cjv": rng.normal(1, 0.1, 83)}),
        "f": features,
        "fv": pd.concat([features.assign(visit=1), later.assign(visit=2)]),
        "fw": pd.concat([features.assign(when="x"), later.assign(when="y")]),
        "f2": features.assign(session_id="ses-2"),
        "other": later,
        "clash": later.rename(columns={"r1": "a", "r2": "b", "r3": "c"}),
        "text": features.assign(r0=but(features.r0, "failed")),
        "regions": pd.DataFrame({"name": [f"part{number}" for number in range(60)]}),
        "y": predicted,
        "y_named": predicted.rename(columns={"network": "std"}),
        "y_all": people.join(predicted).assign(motion=noise),
        "y_many": pd.DataFrame(score[:, None] + rng.normal(size=(80, 41)), ids).add_prefix("m"),
        "y_copy": predicted.assign(copy=score),
        "y_odd": predicted.assign(
            said=np.where(network > 0, "patient", "control"),
            truth=1 * (score > 0),
            first=first,
            second=1 - first,
        ),
        "y_wrong": predicted.assign(observed=noise),
        "y_folds": predicted.assign(fold=rows // 20),
        "y_twice": predicted.assign(**{"network-offset-corrected": network + noise}),
    }
    for name, table in tables.items():
        table.to_csv(f"{name}.csv", index=table.index.name is not None)
    with pd.ExcelWriter("two.xlsx") as workbook:
        for sheet in ("first", "second"):
            people.join(features).to_excel(workbook, sheet_name=sheet)
    Path("raw/phenotype").mkdir(parents=True)
    people.to_csv("raw/participants.tsv", sep="\t")
    tests = pd.concat([pd.DataFrame({"session_id": f"ses-{n}", "mmse": score + n}, ids) for n in (1, 2)])
    tests.to_csv("raw/phenotype/mmse.tsv", sep="\t")
    return ids


def write_scans(rng, ids):
    for folder in ("r", "t", "turned", "gaps", "named", "conn", "pconn", "ptseries", "dlabel", "dscalar"):
        Path(folder).mkdir()
    series = rng.normal(size=(80, 60, 5))
    matrices = np.array([np.corrcoef(own.T) for own in series])
    cortex = cifti2.BrainModelAxis.from_mask(np.ones(5), "cortex_left")
    parcels = cifti2.ParcelsAxis.from_brain_models(
        [(name, cortex[i : i + 1]) for i, name in enumerate("abcde")]
    )
    labels = {number: (name, (1, 1, 1, 1)) for number, name in enumerate("abcde", start=1)}
    for number, who in enumerate(ids[:30], start=1):
        for n in (1, 2):
            save_image(Path(f"bids/{who}/ses-{n}/anat/{who}_ses-{n}_gm.nii"), volume(100 * n + number))
            save_image(Path(f"tissues/mwc{n + 1}{who}.nii"), volume(100 * n + number))
        save_image(Path(f"flat/{who}/anat/{who}_gm.nii"), volume(number))
        save_stats(Path("fs", who), number)
        np.savetxt(f"t/{who}.txt", series[number])
        np.savetxt(f"turned/{who}.txt", rng.normal(size=(30, 60)).cumsum(axis=1))
        np.savetxt(f"r/{who}.txt", matrices[number])
        pd.DataFrame(matrices[number], list("abcde"), list("abcde")).to_csv(f"named/{who}_r.csv")
        savemat(f"conn/resultsROI_Subject{number:03d}_Condition001.mat", {"Z": matrices[number]})
        for kind, values, axes in (
            ("pconn", matrices[number], (parcels, parcels)),
            ("ptseries", series[number], (cifti2.SeriesAxis(0, 1, 60), parcels)),
            ("dlabel", np.arange(1.0, 6)[None], (cifti2.LabelAxis(["atlas"], labels), cortex)),
            ("dscalar", 3 + series[number, :1] / 9, (cifti2.ScalarAxis(["thickness"]), cortex)),
        ):
            nib.save(nib.Cifti2Image(values, axes), f"{kind}/{who}.{kind}.nii")
        lacking = np.arange(5) == number % 2
        np.savetxt(f"gaps/{who}.txt", np.where(lacking | lacking[:, None], np.nan, matrices[number]))
    np.save("stack.npy", matrices)
    np.savez("two.npz", rest=matrices, task=matrices[::-1], subject=ids.to_numpy(str))
    save_image(Path("mask.nii"), 1.0 * (volume(0) > 0))
    nib.save(nib.Nifti1Image(np.stack([volume(number) for number in range(80)], -1), np.eye(4)), "stack.nii")


MODELS = """
from sklearn.linear_model import Ridge

class Own(Ridge):
    pass

class Unweighted(Ridge):
    def fit(self, X, y, sample_weight=None):
        assert sample_weight is None
        return super().fit(X, y)
"""


def write_models():
    Path("advised_models.py").write_text(MODELS)
    usual = {"participants": "p.csv", "features": "f.csv", "target": "score", "confounds": "site"}
    usual |= {"strategies": "images-only", "permutations": 0, "nprocs": 1, "quiet": True}
    for name, own in {
        "plain": {},
        "adjusted-train": {"strategies": "adjusted-train", "confounds": ["site", "sex", "hand"]},
        "gap": {"gap": True},
        "dx": {"target": "dx", "draws": 10, "max_levels": 2},
        "own": {"estimator": "advised_models.py:Own"},
        "images": {"features": (), "images": "flat/*/*/*"},
        "stats": {"features": (), "freesurfer": "fs"},
        "edges": {"features": (), "matrices": "r/*"},
        "experiment": {"design": "bias-experiment", "samples": 1, "folds": 10, "query": None},
    }.items():
        run_analysis(**usual | {"folds": 2, "query": "site != 'D'"} | own, out_dir=name)
        for model in Path(name, "models").glob("*.nc"):
            model.rename(f"{name}.nc")
    local = {"features": "f.csv", "quiet": True}
    adapt("plain.nc", "unnamed.nc", participants="nameless.csv", target="result", **local)
    adapt("plain.nc", "at_d.nc", participants="local.csv", target="score", **local)
    adapt("at_d.nc", "at_d_e.nc", participants="sites.csv", query="site == 'E'", target="score", **local)
    features = LoadTables(features="f.csv").run().outputs.features_file
    cohort = LoadCohort(features_file=features, participants="p.csv", confounds="site").run().outputs
    adjusted = AdjustConfounds(features_file=features, cohort_file=cohort.cohort_file).run().outputs
    Path(adjusted.features_file).rename("adjusted.nc")


class Accepted(Exception):
    """The inputs passed, and the long work would start."""


def accept(*arguments, **keywords):
    raise Accepted


def changed(command, words, message=""):
    """A command's name, its positional arguments and its options, after some `words`."""
    name, places, options = command
    first, *parts = re.split(r"(?:^| )(?=--[a-z])", words)
    leading = shlex.split(first)
    if leading[:1] and leading[0] in USUAL:
        name = leading.pop(0)
        _, places, options = changed((name, [], {}), USUAL[name])
    options = dict(options)
    for option, *values in map(shlex.split, parts):
        if values == ["?"]:
            values = shlex.split(re.search(rf"""{option} ((?:'[^']*'|"[^"]*")+|[\w.-]*\w)""", message)[1])
        options[option] = values
    return name, leading or places, {option: own for option, own in options.items() if own != ["-"]}


@pytest.fixture(scope="module")
def attempt(tmp_path_factory):
    """Run a command as far as its long work. Give its refusal, if any, and the line that made that."""
    made = {}

    def recording(error, *arguments):
        caller = sys._getframe(1)
        while caller.f_locals.get("self") is error:
            caller = caller.f_back
        made[str(arguments[-1])] = (caller.f_code.co_filename, caller.f_lineno)
        ValueError.__init__(error, *arguments)

    def run(command):
        name, places, options = command
        words = [word for option, values in options.items() for word in (option, *values)]
        made.clear()
        with redirect_stdout(StringIO()), redirect_stderr(StringIO()) as errors:
            try:
                status = cli.main([name, *places, *words])
            except Accepted:
                status = 0
        message = errors.getvalue().partition("nipype-confound: ")[2].removesuffix("\n") if status else ""
        return SimpleNamespace(
            message=message, line=next((made[text] for text in made if text in message), None)
        )

    with chdir(tmp_path_factory.mktemp("advice")), pytest.MonkeyPatch.context() as patch:
        patch.setattr(sections, "figures_of", lambda results: {})
        patch.setattr(html, "write_report", lambda results, folder, drawn: (folder / "report.html").touch())
        patch.setattr(saved, "write_adaptation_report", lambda *arguments: None)
        patch.setattr("shutil.which", lambda program: program)
        rng = np.random.default_rng(0)
        write_scans(rng, write_tables(rng))
        write_models()
        patch.setattr(InputError, "__init__", recording)
        patch.setattr(in_graph, "execute", accept)
        patch.setattr(in_memory, "limited_threads", accept)
        patch.setattr(saved, "write_adaptation_report", accept)
        patch.setattr(saved.derivative, "publishing", accept)
        yield run


@pytest.fixture(scope="module")
def refused(attempt):
    """For each case, its command, its refusal and its ways out."""
    found = {}
    for case in CASES:
        words, *ways = case.split(" | ")
        command = changed(("", [], {}), words)
        found[case] = command, attempt(command), ways
    return found


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.partition(" | ")[0])
def test_following_the_advice_gets_the_inputs_accepted(attempt, refused, case):
    command, refusal, ways = refused[case]
    assert offered(refusal.message), (case, refusal.message)
    for way in ways:
        assert attempt(changed(command, way, refusal.message)).message == "", (case, way)


def test_every_option_that_a_refusal_offers_is_followed_by_a_case(refused):
    """A new refusal that names an option as a way out needs a line in `CASES`."""
    reached = {refusal.line for _, refusal, _ in refused.values()}
    others = {line: name for line, name in advising_refusals().items() if line not in reached}
    assert sorted(others.values()) == sorted(NOT_FOLLOWED), "\n".join(f"{file}:{n}" for file, n in others)
    unfollowed = defaultdict(set)
    for _, refusal, _ in refused.values():
        words = " ".join(case for case, (_, own, _) in refused.items() if own.line == refusal.line).split()
        for option in offered(refusal.message).difference(words):
            unfollowed[Path(refusal.line[0]).stem].add(option)
    assert unfollowed == {"resources": {"--atlas", "--columns"}}  # it takes gigabytes of features to show


@pytest.mark.parametrize(
    ("case", "expected", "absent"),
    [
        ("check --participants twice.csv", "Remove the repeated rows", "--repeated-scans"),
        ("check --participants twice.csv --repeated-scans", "Remove the repeated rows", "--repeated-scans"),
        ("check --participants visits.csv", "--query", "--repeated-scans"),
        ("predict adjusted-train.nc out --participants recoded.csv", "recode the column", "--unseen-level"),
        ("predict adjusted-train.nc out --participants recoded.csv --unseen-level average", "recode", "--"),
        (f"check --query '{'+'.join(['age'] * 3000)} > 0'", "too long a chain", "age+" * 100),
        (f"check --query '{'not ' * 3000} age > 0'", "too long a chain", "not " * 100),
    ],
    ids=range(7),
)
def test_no_way_out_is_offered_that_cannot_help(attempt, case, expected, absent):
    message = attempt(changed(("", [], {}), case)).message
    assert expected in message and absent not in message
