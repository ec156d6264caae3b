"""The ``nipype-confound`` command. Nothing heavy is imported until the options have been accepted."""

import argparse
import importlib
import io
import os
import signal
import sys
from collections.abc import Callable, Sequence
from functools import partial
from itertools import takewhile
from typing import Any, NoReturn

from nipype_confound._version import __version__
from nipype_confound.errors import InputError, RunError, listing
from nipype_confound.options.base import Declaration, flag, no_effect
from nipype_confound.options.settings import Settings, commands_offering, groups_of
from nipype_confound.options.table import LISTED_AS_SOURCES, BidsOptions, MaskOptions

Values = dict[str, Any]
_ALIASES = {"participant_label": ["--participant_label"], "nprocs": ["--n_cpus"], "work_dir": ["-w"]}

_FEATURES = ("features", "freesurfer", *LISTED_AS_SOURCES)
_FIRST = "Put OUT and any MODEL before the options"
_LEVELS = ("participant", "group")


def main(arguments: Sequence[str] | None = None) -> int:
    """Return 0 on success, 2 for a refused input, 1 for a failed run and 130 after an interruption."""
    values = _parse(arguments)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    if isinstance(sys.stdout, io.TextIOWrapper):  # users' names may be outside the terminal's encoding
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        values.pop("handler")(values)
    except (InputError, RunError, OSError) as error:
        print(f"nipype-confound: {error}", file=sys.stderr)
        return 2 if isinstance(error, InputError) else 1
    except KeyboardInterrupt:
        print(
            "nipype-confound: interrupted. The same command resumes from any step that was kept.",
            file=sys.stderr,
        )
        return 130
    return 0


def _analyse(function: str, command: str, values: Values) -> None:
    out_dir = values.pop("out_dir")
    Settings.of(command, values)
    _show(getattr(importlib.import_module("nipype_confound"), function)(out_dir=out_dir, **values), out_dir)


def _check(values: Values) -> None:
    """Check `run`, or `bids` if a derivative is named where `run` would have features."""
    first, out_dir, level = (values.pop(name) for name in ("first", "out_dir", "level"))
    if out_dir in _LEVELS and level is None:
        out_dir, level = None, out_dir
    is_bids = bool(
        level or out_dir or (first and os.path.isdir(first) and not any(map(values.get, _FEATURES)))
    )
    if level == "participant":
        raise InputError("The participant level is itself a check of the files. Check the group level.")
    if is_bids:
        selection, values = _selection(values)
    Settings.of("run", values)
    from nipype_confound.api.check import check
    from nipype_confound.io.bids.app import bids_options
    from nipype_confound.wording import printable

    if is_bids:
        values = bids_options(first, out_dir, selection, values)
    for line in check(values, out_dir if is_bids else first):
        print(printable(line), flush=True)


def _demo(values: Values) -> None:
    out_dir = values.pop("out_dir")
    Settings.of("demo", values)
    from nipype_confound.demo import run_demo

    _show(run_demo(out_dir, **values), out_dir)


def _bids(values: Values) -> None:
    derivatives, out_dir, level = (values.pop(name) for name in ("derivatives", "out_dir", "level"))
    selection, values = _selection(values)
    masking = Settings.of("run", values).masking if level == "group" else MaskOptions.pick(values)
    from nipype_confound.io.bids import app, derivative

    derivative.check_folder(out_dir, "run")
    if level == "participant":
        if n_checked := app.check_connectivity(derivatives, selection, values):
            print(f"Checked the connectivity of {n_checked} scans. The group level reads it where it is.")
            return
        kept = app.extract_participants(derivatives, out_dir, selection, masking)
        derivative.claim_folder(out_dir)
        print(f"Checked and extracted {len(kept)} scans into {out_dir}.")
    else:
        found = app.bids_options(derivatives, out_dir, selection, values)
        _analyse("run_analysis", "run", {**found, "out_dir": out_dir})


def _selection(values: Values) -> tuple[BidsOptions, Values]:
    """The options that select a derivative's files, and the others."""
    others = {name: value for name, value in values.items() if name not in BidsOptions.declarations()}
    return BidsOptions.pick(values), others


def _predict(values: Values) -> None:
    model, out_dir = values.pop("model"), values.pop("out_dir")
    Settings.of("predict", values)
    from nipype_confound.api.saved import predict

    table = predict(model, out_dir=out_dir, **values)
    print(table.to_string(index=False, max_rows=20, float_format="{:.3f}".format, na_rep="n/a"))
    if values.get("target"):
        from nipype_confound.results import load_results

        _show(load_results(out_dir), out_dir)
    print(f"\nPredictions: {os.path.join(out_dir, 'group', 'predictions.tsv')}")


def _adapt(values: Values) -> None:
    from nipype_confound.api.saved import adapt

    done = adapt(values.pop("model"), values.pop("new_model"), **values)
    print(f"\n{done!r}\n\nModel: {done.model_file}\nReport: {done.report_file}")


def _show(results: object, out_dir: str) -> None:
    print(f"\n{results!r}\n\nReport: {os.path.join(out_dir, 'report.html')}")


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        message += (
            f". {_FIRST}"
            if message.startswith("the following arguments") and "COMMAND" not in message
            else ""
        )
        self.exit(2, f"{self.prog}: {message}. See {self.prog} --help.\n")


class _Once(argparse.Action):
    """An option of one value. Given twice, argparse would keep the last without a word.

    A script may well override a number or a choice. Whoever names two columns or files expects both.
    """

    def __call__(self, parser: Any, namespace: Any, value: Any, option: str | None = None) -> None:
        earlier = getattr(namespace, self.dest, value)
        if earlier != value:
            twice = f"{flag(self.dest)} takes one value, and is given both '{earlier}' and '{value}'"
            if (
                self.metavar in ("COL", "EXPR", "FILE", "DIR", "LABEL", "LEVEL", "NAME")
                and self.dest != "work_dir"
            ):
                parser.error(twice)
            print(f"{twice}. The last is used.", file=sys.stderr)
        setattr(namespace, self.dest, value)


_POSITIONALS: dict[str, Values] = {
    "OUT": {"dest": "out_dir", "help": "the folder to write, as a BIDS derivative"},
    "[OUT|DERIVATIVES]": {
        "dest": "first",
        "nargs": "?",
        "help": "as for run, or for bids; nothing is written",
    },
    "[OUT]": {"dest": "out_dir", "nargs": "?", "help": "as for bids"},
    "[group]": {"dest": "level", "nargs": "?", "choices": _LEVELS, "help": "as for bids"},
    "DERIVATIVES": {"dest": "derivatives", "help": "a BIDS derivative of images, or XCP-D's"},
    "{participant,group}": {
        "dest": "level",
        "choices": _LEVELS,
        "help": "the level of analysis",
    },
    "MODEL": {
        "dest": "model",
        "help": "an output folder, for its headline model, or a file from its models/",
    },
    "NEW_MODEL": {"dest": "new_model", "help": "the .nc file to write; its report goes beside it"},
}
_COMMANDS: dict[str, tuple[str, Callable[[Values], None], str]] = {
    "demo": ("OUT", _demo, "analyse a simulated cohort; no download"),
    "run": ("OUT", partial(_analyse, "run_analysis", "run"), "compare strategies for dealing with confounds"),
    "check": (
        "[OUT|DERIVATIVES] [OUT] [group]",
        _check,
        "show how the inputs of run or bids would be read, without fitting anything",
    ),
    "bids": ("DERIVATIVES OUT {participant,group}", _bids, "run on a BIDS derivative, as a BIDS App"),
    "audit": (
        "OUT",
        partial(_analyse, "run_audit", "audit"),
        "test which variables are confounds, without fitting a model",
    ),
    "power": (
        "OUT",
        partial(_analyse, "run_power", "power"),
        "rank variables by how far they could mislead a classifier",
    ),
    "evaluate": (
        "OUT",
        partial(_analyse, "run_evaluation", "evaluate"),
        "score predictions made by any model; needs no images",
    ),
    "predict": ("MODEL OUT", _predict, "apply a saved model to new subjects"),
    "adapt": ("MODEL NEW_MODEL", _adapt, "calibrate a saved model to new sites, from a few subjects of each"),
}
"""Each command's positional arguments, its handler and its help. Its options are in `options.table`."""

_EXAMPLES = {
    "demo": """
  # Simulate 200 grey-matter maps and analyse them. Then open demo/report.html.
  nipype-confound demo demo""",
    "run": """
  # A score, from a table of regions. Then open out/report.html.
  nipype-confound run out --participants participants.tsv \\
      --features thickness.csv --target age --confounds site sex

  # A diagnosis, from the images that 'nipype-confound demo demo' simulates.
  nipype-confound run out-dx --images 'demo/sourcedata/simulated/sub-*.nii.gz' \\
      --participants demo/sourcedata/simulated/participants.tsv \\
      --target diagnosis --positive-class patient --confounds site""",
    "check": """
  # A command of run or bids, with 'check' in its place.
  nipype-confound check --participants participants.tsv \\
      --features thickness.csv --target age --confounds site sex""",
    "bids": """
  # The grey-matter maps of sMRIPrep or fMRIPrep.
  nipype-confound bids derivatives/smriprep out group \\
      --space MNI152NLin2009cAsym --target age --confounds site sex

  # XCP-D's connectivity matrices.
  nipype-confound bids derivatives/xcp_d out group --task rest \\
      --seg 4S156Parcels --target diagnosis --confounds site mean_fd""",
    "audit": """
  nipype-confound audit audit --participants participants.tsv \\
      --features thickness.csv --target age --confounds site sex""",
    "power": """
  nipype-confound power power --participants participants.tsv \\
      --features thickness.csv --target diagnosis --confounds site sex""",
    "evaluate": """
  # predictions.csv has the subjects' IDs, and a column for each model.
  nipype-confound evaluate scores --predictions predictions.csv \\
      --participants participants.tsv --target age --confounds site sex""",
    "predict": """
  # The model that run saved in out. With --target, it is scored too.
  nipype-confound predict out new --participants new.tsv --features new.csv""",
    "adapt": """
  # From a few subjects of the new site, whose ages are known.
  nipype-confound adapt out local.nc --participants local.tsv \\
      --features local.csv --target age""",
}


def _parser(is_brief: bool = False) -> argparse.ArgumentParser:
    """Build the parser. A brief one takes every option, but its help shows only the common ones."""
    parser = _Parser(
        prog="nipype-confound",
        description="Predict a score or a diagnosis from confounded brain images.",
        epilog="Begin with demo or run. 'nipype-confound COMMAND --help' has options and examples.",
    )
    parser.add_argument("--help-all", action="help", help=argparse.SUPPRESS)
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for name, (positionals, handler, text) in _COMMANDS.items():
        takes = "run" if name == "check" else name
        command = commands.add_parser(
            name,
            help=text,
            description=text,
            usage=f"%(prog)s {positionals} [options]",
            epilog=f"examples:{_EXAMPLES[name]}",
            formatter_class=partial(argparse.RawDescriptionHelpFormatter, max_help_position=34),
            add_help=False,
            allow_abbrev=False,
        )
        command.set_defaults(handler=handler, command=takes)
        for metavar in positionals.split():
            command.add_argument(metavar=metavar, **_POSITIONALS[metavar])
        offered = {group: group.offered(takes) for group in groups_of(takes)}
        if name == "check":
            offered[BidsOptions] = BidsOptions.offered("bids")
        for group, options in offered.items():
            section = command.add_argument_group(group.__doc__)
            for option, declared in options.items():
                details = _argument(declared)
                if is_brief and takes not in declared.common:
                    details["help"] = argparse.SUPPRESS
                section.add_argument(flag(option), *_ALIASES.get(option, []), dest=option, **details)
        section, count = command.add_argument_group("help"), sum(map(len, offered.values()))
        section.add_argument("-h", "--help", action="help", help="show the options that most people need")
        section.add_argument("--help-all", action="help", dest="help", help=f"show all {count} options")
    return parser


def _parse(arguments: Sequence[str] | None) -> Values:
    """Read the command line. Of another command's option, say whose it is."""
    words = list(sys.argv[1:] if arguments is None else arguments)
    parser = _parser(is_brief="--help-all" not in words)
    known, others = parser.parse_known_args(words)
    values = vars(known)
    command = values.pop("command")
    for word in others:
        name = word.partition("=")[0].removeprefix("--").replace("-", "_")
        if word.startswith("--") and (owners := commands_offering(name)) and command not in owners:
            parser.exit(2, f"{parser.prog}: {no_effect(name, listing(owners), f'on {command}')}\n")
    # In '--target age sex', argparse would take 'sex' for OUT. Those of `bids` are told by their level.
    if "--" not in words and not values.get("level"):
        leading = list(takewhile(lambda word: not word.startswith("-"), words))
        places = [values.get(name) for name in ("first", "model", "new_model", "out_dir")]
        others = [word for word in places if word is not None][len(leading) - 1 :] + others
    if others:
        advice = (
            ""
            if any(word.startswith("-") for word in others)
            else f". {_FIRST}, and quote a value that has spaces"
        )
        parser.error(f"unrecognized arguments: {' '.join(others)}{advice}")
    return values


def _argument(declared: Declaration) -> Values:
    """The keywords of ``add_argument`` for an option. One that is not given is left out of the values."""
    text, default = declared.help.replace("%", "%%"), declared.default
    details: Values = {"action": "store_true"}
    if declared.kind is not bool:
        details = {
            "type": declared.kind if declared.kind in (int, float) else str,
            "metavar": declared.metavar or "{" + ",".join(declared.choices) + "}",
            **({"nargs": "+", "action": "extend"} if declared.many else {"action": _Once}),
        }
        if default not in (None, ()):
            text += f" (default: {' '.join(map(str, default)) if declared.many else default})"
    return {"default": argparse.SUPPRESS, "help": text, **details}
