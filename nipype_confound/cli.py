"""The ``nipype-confound`` command. Nothing heavy is imported until the options have been accepted."""

import argparse
import importlib
import io
import os
import signal
import sys
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import fields
from typing import Any, NoReturn

from nipype_confound._version import __version__
from nipype_confound.errors import InputError, RunError
from nipype_confound.options.base import Options, flag
from nipype_confound.options.settings import Settings, groups_of, unused_by
from nipype_confound.options.table import (
    BidsOptions,
    ComparisonOptions,
    MaskOptions,
    ResourceOptions,
    SeedOptions,
)

Values = dict[str, Any]
_ALIASES = {"participant_label": ["--participant_label"], "nprocs": ["--n_cpus"], "work_dir": ["-w"]}


def main(arguments: Sequence[str] | None = None) -> int:
    """Return 0 on success, 2 for a refused input, 1 for a failed run and 130 after an interruption."""
    values = vars(_parser().parse_args(arguments))
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    if isinstance(sys.stdout, io.TextIOWrapper):  # users' names may be outside the terminal's encoding
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        values.pop("handler")(values)
    except (InputError, RunError, OSError) as error:
        print(f"nipype-confound: {error}", file=sys.stderr)
        return 2 if isinstance(error, InputError) else 1
    except KeyboardInterrupt:
        print("nipype-confound: interrupted. The same command resumes the work.", file=sys.stderr)
        return 130
    return 0


def _analyse(function: str, command: str) -> Callable[[Values], None]:
    def handler(values: Values) -> None:
        out_dir = values.pop("out_dir")
        Settings.of(command, values)
        _show(
            getattr(importlib.import_module("nipype_confound"), function)(out_dir=out_dir, **values), out_dir
        )

    return handler


def _check(values: Values) -> None:
    values.pop("out_dir")
    Settings.of("run", values)
    from nipype_confound.api.check import check
    from nipype_confound.wording import printable

    for line in check(values):
        print(printable(line), flush=True)


def _demo(values: Values) -> None:
    out_dir = values.pop("out_dir")
    Settings.of("run", {"target": "score", "confounds": ["site"], **values})
    from nipype_confound.demo import run_demo

    _show(run_demo(out_dir, **values), out_dir)


def _bids(values: Values) -> None:
    derivatives, out_dir, level = (values.pop(name) for name in ("derivatives", "out_dir", "level"))
    selection = BidsOptions.pick(values)
    values = {name: value for name, value in values.items() if name not in BidsOptions.declarations()}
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
        _analyse("run_analysis", "run")(
            {**app.bids_options(derivatives, out_dir, selection, values), "out_dir": out_dir}
        )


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


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(
        prog="nipype-confound", description="Predict a score or a diagnosis from confounded brain images."
    )
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    out = ("out_dir", {"metavar": "OUT", "help": "the folder to write, as a BIDS derivative"})

    def add(
        name: str,
        text: str,
        handler: Callable[[Values], None],
        groups: Iterable[type[Options]],
        *positionals: Any,
    ) -> None:
        usage = " ".join(["%(prog)s", *(details["metavar"] for _, details in positionals), "[options]"])
        command = commands.add_parser(name, help=text, description=text, usage=usage, allow_abbrev=False)
        command.set_defaults(handler=handler)
        for positional, details in positionals:
            command.add_argument(positional, **details)
        for group in groups:
            _add_options(command, group, unused_by(name))

    derivatives = (
        "derivatives",
        {"metavar": "DERIVATIVES", "help": "a BIDS derivative of images, or XCP-D's"},
    )
    level = (
        "level",
        {
            "metavar": "{participant,group}",
            "choices": ("participant", "group"),
            "help": "the level of analysis",
        },
    )
    model = ("model", {"metavar": "MODEL", "help": "a file from an output folder's models/"})
    add(
        "demo",
        "analyse a simulated cohort; no download",
        _demo,
        [ComparisonOptions, SeedOptions, ResourceOptions],
        out,
    )
    add(
        "run",
        "compare strategies for dealing with confounds",
        _analyse("run_analysis", "run"),
        groups_of("run"),
        out,
    )
    ignored = ("out_dir", {"metavar": "[OUT]", "nargs": "?", "help": "ignored; nothing is written"})
    add(
        "check",
        "show how the inputs of run would be read, without fitting anything",
        _check,
        groups_of("run"),
        ignored,
    )
    add(
        "bids",
        "run on a BIDS derivative, as a BIDS App",
        _bids,
        [BidsOptions, *groups_of("run")],
        derivatives,
        out,
        level,
    )
    add(
        "audit",
        "test which variables are confounds, without fitting a model",
        _analyse("run_audit", "audit"),
        groups_of("audit"),
        out,
    )
    add(
        "power",
        "rank variables by how far they could mislead a classifier",
        _analyse("run_power", "power"),
        groups_of("power"),
        out,
    )
    add(
        "evaluate",
        "score predictions made by any model; needs no images",
        _analyse("run_evaluation", "evaluate"),
        groups_of("evaluate"),
        out,
    )
    add("predict", "apply a saved model to new subjects", _predict, groups_of("predict"), model, out)
    new_model = (
        "new_model",
        {"metavar": "NEW_MODEL", "help": "the .nc file to write; its report goes beside it"},
    )
    add(
        "adapt",
        "calibrate a saved model to a new site, from a few local subjects",
        _adapt,
        groups_of("adapt"),
        model,
        new_model,
    )
    return parser


def _add_options(
    command: argparse.ArgumentParser, group: type[Options], leaving_out: Collection[str]
) -> None:
    section = command.add_argument_group(group.__doc__)
    defaults: Values = {item.name: item.default for item in fields(group)}
    for name, declared in group.declarations().items():
        if name in leaving_out:
            continue
        text, default = declared.help.replace("%", "%%"), defaults[name]
        details: Values = {"action": "store_true"}
        if declared.kind is not bool:
            details = {
                "type": declared.kind if declared.kind in (int, float) else str,
                "metavar": declared.metavar or "{" + ",".join(declared.choices) + "}",
                **({"nargs": "+", "action": "extend"} if declared.many else {"action": _Once}),
            }
            if default not in (None, ()):
                text += f" (default: {' '.join(map(str, default)) if declared.many else default})"
        section.add_argument(
            flag(name), *_ALIASES.get(name, []), dest=name, default=argparse.SUPPRESS, help=text, **details
        )
