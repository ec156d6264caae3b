"""The tutorial's commands run in order, and print what it says that they print. Its study is simulated."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from bs4 import BeautifulSoup

pytestmark = pytest.mark.system
CHECKOUT = Path(__file__).resolve().parents[2]
TUTORIAL = (CHECKOUT / "docs" / "tutorial.md").read_text(encoding="utf-8")
BLOCKS = re.findall(r"^```(\w+)\n(.*?)^```", TUTORIAL, re.MULTILINE | re.DOTALL)


def words(text):
    return " ".join(text.split())


def excerpts(quotation):
    return [words(part) for part in quotation.split("...") if part.strip()]


@pytest.fixture(scope="module")
def followed(tmp_path_factory):
    """The folder in which the tutorial was followed, and each quotation with the output that it is from."""
    folder = tmp_path_factory.mktemp("tutorial")
    (folder / "examples").symlink_to(CHECKOUT / "examples")
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    programs, quoted = {"sh": ["bash", "-euc"], "python": [sys.executable, "-c"]}, []
    for (language, text), (_, following) in zip(BLOCKS, [*BLOCKS[1:], ("", "")], strict=True):
        if language in programs:
            done = subprocess.run(
                [*programs[language], text], cwd=folder, env=environment, capture_output=True, text=True
            )
            shows_a_refusal = following.startswith("nipype-confound: ")
            assert done.returncode == (2 if shows_a_refusal else 0), text + done.stderr
        else:
            quoted.append((text, done.stdout + done.stderr))
    return folder, quoted


def test_the_output_that_it_shows_is_the_real_one(followed):
    _, quoted = followed
    assert len(quoted) >= 4
    for quotation, output in quoted:
        for excerpt in excerpts(quotation):
            assert excerpt in words(output)


def test_the_methods_paragraph_is_the_report_s(followed):
    folder, _ = followed
    page = BeautifulSoup(
        (folder / "study" / "out" / "report.html").read_text(encoding="utf-8"), "html.parser"
    )
    paragraph, _ = quotations()
    for excerpt in excerpts(paragraph):
        assert excerpt in words(page.text)


def test_each_number_of_the_results_paragraph_was_printed(followed):
    _, quoted = followed
    printed = set(re.findall(r"\d+\.\d+", " ".join(output for _, output in quoted)))
    _, paragraph = quotations()
    assert set() < set(re.findall(r"\d+\.\d+", paragraph)) <= printed


def quotations():
    return [re.sub("(?m)^> ", "", lines) for lines in re.findall(r"(?:^> .*\n)+", TUTORIAL, re.MULTILINE)]
