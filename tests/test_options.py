"""One table gives each command its options, and an option without effect is refused."""

import inspect
import re
import shlex

import numpy as np
import pandas as pd
import pytest

from nipype_confound import InputError, adapt, predict, run_analysis, run_audit, run_evaluation, run_power
from nipype_confound.api.check import check
from nipype_confound.cli import main
from nipype_confound.demo import simulate_cohort
from nipype_confound.interfaces import AdaptModel, ApplyModel, EvaluatePredictions, LoadTables
from nipype_confound.models.strategies import STRATEGIES, strategy_options
from nipype_confound.options.base import flag
from nipype_confound.options.settings import COMMANDS, options_of
from nipype_confound.workflows import init_confound_wf, init_confounding_power_wf

FUNCTIONS = {
    run_analysis: "run",
    run_audit: "audit",
    run_power: "power",
    predict: "predict",
    adapt: "adapt",
    run_evaluation: "evaluate",
    init_confound_wf: "run",
    init_confounding_power_wf: "power",
}


@pytest.fixture(scope="module")
def study():
    rng = np.random.default_rng(0)
    people = pd.DataFrame(
        {
            "score": rng.normal(size=60),
            "age": rng.uniform(20, 60, 60),
            "site": ["A", "B", "C"] * 20,
            "dx": ["control", "patient"] * 30,
            "part": ["train"] * 42 + ["test"] * 18,
        }
    ).rename("sub-{}".format)
    features = pd.DataFrame(rng.normal(size=(60, 4)), people.index).add_prefix("region_")
    return {"participants": people, "features": features, "target": "score", "confounds": ["site"]}


def help_of(command, capsys, asked="--help"):
    with pytest.raises(SystemExit, match="0"):
        main([command, asked])
    return capsys.readouterr().out


def flags_in(text):
    return set(re.findall(r"^  (--[\w-]+)", text, re.MULTILINE)) - {"--help-all"}


def examples_of(command, capsys):
    text = help_of(command, capsys).partition("examples:")[2].replace("\\\n", "")
    return [words[1:] for line in text.splitlines() if (words := shlex.split(line, comments=True))]


@pytest.mark.parametrize("function", FUNCTIONS)
def test_a_function_shows_and_describes_the_options_of_its_command(function):
    offered, parameters = options_of(FUNCTIONS[function]), inspect.signature(function).parameters
    shown = {name: each.default for name, each in parameters.items() if name in offered}
    assert set(parameters) - set(shown) <= {"model", "new_model", "out_dir", "name"}
    assert set(offered) - set(shown) == ({"work_dir", "max_jobs"} if "name" in parameters else set())
    assert shown == {name: offered[name].default for name in shown}
    described = " ".join(re.findall(r"^([\w, ]+) : ", function.__doc__, re.MULTILINE))
    assert set(re.findall(r"\w+", described)) == set(parameters)
    assert "quiet" in parameters


@pytest.mark.parametrize("command", COMMANDS)
def test_a_command_offers_its_own_options_alone(command, capsys):
    assert flags_in(help_of(command, capsys, "--help-all")) == set(map(flag, options_of(command)))


@pytest.mark.parametrize("command", [*COMMANDS, "check"])
def test_the_help_is_short_and_explains_the_options_of_its_examples(command, capsys):
    text, examples = help_of(command, capsys), examples_of(command, capsys)
    assert "--help-all" in text
    assert len(flags_in(text)) <= (28 if command in ("bids", "check") else 22)
    assert len(examples) == (2 if command in ("run", "bids") else 1)
    for words in examples:
        assert words[0] == command
        assert {word for word in words if word.startswith("--")} <= flags_in(text)


def test_the_examples_of_run_can_be_read_as_they_are_typed(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    cohort = simulate_cohort("demo/sourcedata/simulated", n_subjects=40)
    rng, people = np.random.default_rng(0), pd.read_csv(cohort.participants, sep="\t", index_col=0)
    people.assign(age=rng.uniform(20, 60, 40)).to_csv("participants.tsv", sep="\t")
    pd.DataFrame(rng.normal(size=(40, 4)), people.index).add_prefix("region_").to_csv("thickness.csv")
    assert [main(["check", *words[1:]]) for words in examples_of("run", capsys)] == [0, 0]


def test_the_help_names_every_strategy(capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "1000")
    (line,) = re.findall(r"--strategies NAME \[NAME \.\.\.\]\s+(.*)", help_of("run", capsys))
    assert set(STRATEGIES) <= set(re.findall(r"[\w-]+", line)), "name it in options/table.py"


def test_the_parts_of_strategies_name_options_that_exist():
    assert set(strategy_options()) <= set(options_of("run"))


def test_another_commands_option_is_refused_by_name(study, capsys):
    said = "--gap-by has no effect on audit, so leave it out. It applies to run, bids, evaluate."
    with pytest.raises(SystemExit, match="2"):
        main(["audit", "out", "--target", "age", "--confounds", "site", "--gap-by", "dx"])
    assert said in capsys.readouterr().err
    with pytest.raises(InputError, match=said):
        run_audit(**study, gap_by="dx")


@pytest.mark.parametrize(
    ("interface", "absent"),
    [
        (ApplyModel, {"train_on", "adjust_on", "columns", "confounds"}),
        (AdaptModel, {"train_on", "preserve", "columns", "confounds"}),
        (EvaluatePredictions, {"train_on", "adjust_on", "split_column"}),
        (LoadTables, {"images", "matrices", "tissue", "no_fisher_z"}),
    ],
)
def test_an_interface_has_no_input_that_it_would_ignore(interface, absent):
    inputs = set(interface().inputs.copyable_trait_names())
    assert {"id_column", "na_values"} <= inputs
    assert not inputs & absent


@pytest.mark.parametrize(
    ("idle", "remedy", "named"),
    [
        ({"folds": 3, "split_column": "part"}, {"split_column": None}, "--design cross-validation"),
        ({"folds": 3, "design": "leave-one-site-out"}, {"design": None}, "--design cross-validation"),
        ({"bias": 0.3}, {"design": "bias-experiment"}, "--design bias-experiment"),
        ({"samples": 3}, {"design": "bias-experiment"}, "--design bias-experiment"),
        ({"train_size": 30}, {"design": "holdout"}, "holdout without --split-column"),
        ({"gap_by": "dx"}, {"gap": True}, "--gap"),
        ({"caliper": 0.5}, {"strategies": "matched", "target": "dx", "confounds": "age"}, "matched"),
        (
            {"adjust_on": "age < 50", "strategies": "paper"},
            {"strategies": "combat"},
            "adjusted-train, combat",
        ),
        ({"kernel": "rbf", "strategies": "confounds-only"}, {"strategies": "adjusted"}, "images-only"),
        ({"spline_df": 2}, {"confounds": "age"}, "continuous confound"),
        ({"bins": 3}, {"confounds": "age"}, "continuous confound"),
        ({"density": "flexible", "target": "dx"}, {"target": "score"}, "a score"),
        ({"threshold": 0.5}, {"target": "dx"}, "two classes"),
        ({"compare": "site=A,B"}, {"target": "dx"}, "two classes"),
        ({"parcellation": "aparc.a2009s"}, None, "FreeSurfer"),
        ({"measures": "area"}, None, "FreeSurfer"),
        ({"tissue": 2}, None, "--images"),
        ({"subject_ids": ["a", "b"]}, None, "--images"),
        ({"max_jobs": 5}, None, "SLURM"),
    ],
)
def test_an_option_without_effect_is_refused_until_it_has_one(study, idle, remedy, named):
    said = rf"{flag(next(iter(idle)))} has no effect here, so leave it out\. It applies to .*{named}"
    with pytest.raises(InputError, match=said):
        list(check(study | idle))
    with pytest.raises(InputError, match=said):
        run_analysis(**study | idle)
    if remedy:
        assert list(check(study | idle | remedy))[-1].startswith("The inputs can be analysed")


def test_a_default_may_be_spelt_out(study):
    every = {name: each.default for command in COMMANDS for name, each in options_of(command).items()}
    spelt = {
        "threshold": "prevalence",
        "cost_factor": 10,
        "measures": ["thickness", "aseg"],
        "split_column": "part",
    }
    assert list(check(every | spelt | study))[-1].startswith("The inputs can be analysed")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"target": "dx", "compare": "sight=A,B"}, "COL is one of --confounds"),
        ({"annot": "regions.txt"}, "--annot"),
        ({"plugin": "Slurp"}, "--plugin"),
        ({"strategies": "weighed"}, "not one of"),
    ],
)
def test_check_refuses_what_run_would(study, options, message):
    with pytest.raises(InputError, match=message):
        list(check(study | options))
    with pytest.raises(InputError, match=message):
        run_analysis(**study | options)


def test_check_refuses_a_run_that_would_not_fit_in_memory(study, monkeypatch):
    monkeypatch.setenv("SLURM_MEM_PER_NODE", "400")
    with pytest.raises(InputError, match=r"the budget is 0\.3 GiB"):
        list(check(study))


def test_an_adjustment_that_lacks_an_option_of_the_others_is_named(study):
    def warnings(*strategies):
        lines = check(study | {"adjust_on": "age < 50", "strategies": strategies})
        return [line for line in lines if "no effect" in line]

    assert warnings("images-only", "adjusted-train") == []
    assert warnings("images-only", "adjusted", "adjusted-train") == [
        "--adjust-on has no effect on adjusted. It applies to adjusted-train, combat."
    ]


def test_predict_refuses_options_for_scores_that_it_will_not_give():
    with pytest.raises(InputError, match=r"--confounds has no effect.*needs --target and an output folder"):
        predict("model.nc", features="new.csv", confounds="site")


def test_an_embedded_workflow_refuses_as_it_is_built_or_as_it_reads_the_cohort(study, tmp_path):
    files = {name: tmp_path / f"{name}.csv" for name in ("participants", "features")}
    for name, path in files.items():
        study[name].rename_axis("participant_id").to_csv(path)
    for option in ({"caliper": 0.5}, {"bias": 0.3}, {"work_dir": tmp_path}):
        with pytest.raises(InputError, match="has no effect"):
            init_confound_wf(**study | files | option)
    workflow = init_confound_wf(**study | files, draws=20, strategies="images-only", permutations=0, nprocs=1)
    workflow.base_dir = tmp_path
    workflow.config["execution"] = {"stop_on_first_crash": True, "crashdump_dir": tmp_path}
    with pytest.raises(Exception, match="--draws has no effect here"):
        workflow.run()
