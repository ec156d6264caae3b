"""The site of ``make docs``. The notebooks run only if that has not yet run them on this code."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from bs4 import BeautifulSoup

from nipype_confound import interfaces

pytestmark = pytest.mark.system
CHECKOUT = Path(__file__).resolve().parents[2]


def build(source, site):
    options = ["--quiet", "--fail-on-warning", "--conf-dir", CHECKOUT / "docs" / "site"]
    command = [sys.executable, "-m", "sphinx", *options, source, site]
    return subprocess.run(command, capture_output=True, text=True, timeout=3000)


def article(page):
    return BeautifulSoup(page.read_text(encoding="utf-8"), "html.parser").article


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    built = build(CHECKOUT, folder)
    assert built.returncode == 0, built.stderr
    return folder


@pytest.mark.parametrize("name", sorted(path.stem for path in CHECKOUT.glob("examples/*.ipynb")))
def test_a_notebook_shows_its_findings_and_figures(site, name):
    outputs = article(site / "examples" / f"{name}.html").select(".cell_output")
    assert any("images-only" in html.text for output in outputs for html in output.select(".text_html"))
    assert any(output.select('img[src$=".png"]') for output in outputs)


def test_the_notebooks_leave_no_file(site):
    left = {path.name for path in (CHECKOUT / "examples").iterdir() if path.suffix not in (".py", ".ipynb")}
    assert left <= {"__pycache__", ".ipynb_checkpoints"}


def test_every_input_and_output_of_every_interface_is_explained(site):
    page = article(site / "docs" / "site" / "reference" / "interfaces.html")
    for name in interfaces.__all__:
        interface = getattr(interfaces, name)
        tables = page.find("section", id=name.lower()).select("tbody")[-2:]
        for table, spec in zip(tables, (interface.input_spec, interface.output_spec), strict=True):
            rows = {row.code.text: " ".join(row.select("td")[1].text.split()) for row in table.select("tr")}
            assert rows == {key: trait.desc for key, trait in spec().traits(transient=None).items()}, name


def test_the_search_works_and_no_page_asks_the_network(site, program):
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=program("chromium")).new_page(offline=True)
        requests = []
        page.on("request", lambda request: requests.append(request.url))
        for path in site.rglob("*.html"):
            page.goto(path.as_uri())
        page.goto((site / "index.html").as_uri())
        page.fill("input[name=q]", "caliper")
        page.press("input[name=q]", "Enter")
        page.wait_for_selector("#search-results a[href*='commands.html']")
    assert [url for url in requests if not url.startswith(("file:", "data:", "about:"))] == []


@pytest.mark.parametrize(
    ("page", "text", "complaint"),
    [
        ("running.md", "[a](inputs.md#no-such-heading)", "no-such-heading"),
        ("running.md", "[a](../examples/no_such_script.py)", "no_such_script.py"),
        ("new.md", "# New", "| [Title](docs/new.md) |"),
    ],
)
def test_a_broken_link_or_an_unlisted_page_is_named(tmp_path, page, text, complaint):
    source = tmp_path / "source"
    shutil.copytree(CHECKOUT / "docs", source / "docs", ignore=shutil.ignore_patterns("site"))
    shutil.copy(CHECKOUT / "README.md", source)
    with open(source / "docs" / page, "a", encoding="utf-8") as file:
        file.write(f"\n{text}\n")
    built = build(source, tmp_path / "site")
    assert built.returncode and complaint in built.stderr
