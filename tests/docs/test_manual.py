"""The commands and options that the manual names are real. ``make docs`` checks its links."""

import re
import shlex
from pathlib import Path

import pytest

from nipype_confound import cli

CHECKOUT = Path(__file__).resolve().parents[2]
PAGES = ["tutorial", "choosing", "inputs", "results", "recipes", "python", "running", "glossary"]
TEXTS = {name: (CHECKOUT / "docs" / f"{name}.md").read_text(encoding="utf-8") for name in PAGES}
OF_SBATCH = {"--mem", "--mem-per-cpu", "--partition", "--time"}


@pytest.fixture(scope="module")
def parser():
    return cli._parser()


def test_every_option_that_it_names_exists(parser):
    (choice,) = (action for action in parser._actions if isinstance(action.choices, dict))
    real = {flag for command in choice.choices.values() for flag in command._option_string_actions}
    named = set(re.findall(r"(?<![\w-])--[a-z][a-z-]*", "".join(TEXTS.values())))
    assert named - real == OF_SBATCH


def test_every_command_that_it_shows_is_understood(parser):
    blocks = re.findall(r"^```sh\n(.*?)^```", "".join(TEXTS.values()), re.MULTILINE | re.DOTALL)
    text = "".join(blocks).replace("\\\n", " ").replace("$DATA", "--participants a.tsv --features b.tsv")
    commands = re.findall(r"^nipype-confound (.*)", text, re.MULTILINE)
    assert len(commands) > 10
    for command in commands:
        assert parser.parse_known_args(shlex.split(command))[1] == [], command
