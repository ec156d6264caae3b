"""What browsers do differently, in Firefox and Chromium: swiping, wrapping, downloading and printing."""

import base64
import csv
import io
import os
import subprocess

import numpy as np
import pytest
from PIL import Image

from nipype_confound.plotting.svg import FigureSpec
from nipype_confound.report.html import write_page, write_report
from nipype_confound.report.parts import Collapsible, Prose, TextTable
from nipype_confound.report.sections import TERMS, Section

pytestmark = pytest.mark.system
LINES = """const range = document.createRange(), lines = new Map();
const nodes = document.createTreeWalker(arguments[0], NodeFilter.SHOW_TEXT);
while (nodes.nextNode()) [...nodes.currentNode.data].forEach((letter, place) => {
    range.setStart(nodes.currentNode, place), range.setEnd(nodes.currentNode, place + 1);
    const top = Math.round(range.getBoundingClientRect().top);
    lines.set(top, (lines.get(top) ?? '') + letter);
});
return [...lines.values()];"""


@pytest.fixture(scope="module")
def downloads(tmp_path_factory):
    return tmp_path_factory.mktemp("downloads")


@pytest.fixture(scope="module", params=["firefox", "chromium"])
def browser(request, program, downloads):
    from selenium import webdriver

    if request.param == "firefox":
        options = webdriver.FirefoxOptions()
        options.binary_location = program("firefox-esr")
        options.set_preference("browser.download.folderList", 2)
        options.set_preference("browser.download.dir", str(downloads))
        start, service = webdriver.Firefox, webdriver.FirefoxService(program("geckodriver"))
    else:
        options = webdriver.ChromeOptions()
        options.binary_location = program("chromium")
        options.add_experimental_option("prefs", {"download.default_directory": str(downloads)})
        options.add_argument("--disable-component-update")
        if os.geteuid() == 0:
            options.add_argument("--no-sandbox")
        start, service = webdriver.Chrome, webdriver.ChromeService(program("chromedriver"))
    options.add_argument("--headless")
    with start(options=options, service=service) as driver:
        driver.set_window_size(500, 900)  # as narrow as they go, which has a phone's layout
        yield driver


def show(browser, folder, *parts):
    write_page(folder, "Title", "", [Section("A", [lambda _: parts])], None)
    browser.get((folder / "report.html").as_uri())


def find(browser, selector):
    return browser.find_element("css selector", selector)


def pixels(element):
    return np.asarray(Image.open(io.BytesIO(element.screenshot_as_png)).convert("L"), float)


def downloaded(browser, button, path):
    from selenium.webdriver.support.wait import WebDriverWait

    path.unlink(missing_ok=True)
    find(browser, button).click()
    WebDriverWait(browser, 60, 0.1).until(lambda _: path.exists() and path.stat().st_size)
    return path.read_bytes()


def test_swiped_cells_go_under_the_pinned_column(browser, tmp_path):
    row = ["a model with a name", *["0.888 [0.888, 0.888] p = 0.888"] * 8]
    show(browser, tmp_path, TextTable("Wide", list("abcdefghi"), [row], stacked=True))
    width, height, shots = find(browser, "td").size["width"], int(find(browser, "table").size["height"]), []
    for distance in (0, 130):
        browser.execute_script(f"document.querySelector('.scrolls').scrollLeft = {distance}")
        shots.append(pixels(find(browser, ".scrolls"))[:height])  # without the scroll bar
    changed = np.flatnonzero((np.abs(shots[0] - shots[1]) > 60).any(axis=0))
    assert len(changed) and changed.min() >= width - 1


def test_a_long_name_wraps_where_its_words_meet(browser, tmp_path):
    name = "ctx_lh_caudalanteriorcingulate_thickness_<b>mean"
    show(browser, tmp_path, TextTable("Wide", list("abcdefghi"), [[name, *["0.88 [0.88, 0.88]"] * 8]]))
    lines = browser.execute_script(LINES, find(browser, "td"))
    assert "".join(lines) == name and len(lines) > 1
    assert all(line.endswith("_") for line in lines[:-1])


def test_a_csv_has_one_number_in_a_cell_and_leaves_names_as_text(browser, tmp_path, downloads):
    columns = {
        "site": ["1,5 (3)", "-2+3", "007"],
        "r": ["-0.50 [-0.70, +0.10] p = 0.002", "n/a", "-2.00e-07"],
        "share": ["-0.2% (p = 1e-05)", "12.5% (p = 0.5)", ""],
        "n": ["1,027 (15%)", "3 (0.3%)", "0 (0%)"],
        "age": ["-17.0 (8.0)", "baseline", "2.5"],
        "who": ["=HYPERLINK(1)", "-x [1, 2]", "0050, 0051"],
    }
    show(browser, tmp_path, TextTable.of("Figures", columns))
    text = downloaded(browser, "[value=CSV]", downloads / "table_1.csv").decode("utf-8-sig")
    assert {heading: cells for heading, *cells in zip(*csv.reader(io.StringIO(text)), strict=True)} == {
        "site": ["1,5 (3)", "'-2+3", "007"],
        "r": ["-0.50", "", "-2.00e-07"],
        "r low": ["-0.70", "", ""],
        "r high": ["+0.10", "", ""],
        "r p": ["0.002", "", ""],
        "share (%)": ["-0.2", "12.5", ""],
        "share p": ["1e-05", "0.5", ""],
        "n": ["1027", "3", "0"],
        "n (%)": ["15", "0.3", "0"],
        "age": ["-17.0", "baseline", "2.5"],
        "age SD": ["8.0", "", ""],
        "who": ["'=HYPERLINK(1)", "'-x [1, 2]", "0050, 0051"],
    }


def test_a_report_fits_a_narrow_screen_and_its_figures_download(browser, validated, tmp_path, downloads):
    write_report(validated, tmp_path)
    browser.get((tmp_path / "report.html").as_uri())
    find(browser, "#unfold").click()
    assert browser.execute_script(
        "const page = document.documentElement; return page.scrollWidth <= innerWidth"
    )
    assert pixels(find(browser, "#figure-1 .art")).min() < 60
    name = find(browser, "#figure-1").get_attribute("data-name")
    image = Image.open(io.BytesIO(downloaded(browser, "#figure-1 [value=PNG]", downloads / f"{name}.png")))
    assert image.info["dpi"] == pytest.approx((300, 300), abs=0.01)
    assert np.asarray(image.convert("L")).min() < 50


def test_no_printed_page_ends_in_a_heading(browser, program, tmp_path):
    """Sections of growing length put a heading at every height. A table or a figure follows it."""

    def section(number):
        table = TextTable("Table", [TERMS[number].name, "n"], [["row", "1"]] * (11, 11, 20)[number % 3])
        part = FigureSpec(f"f{number}", "Blank.", [lambda _, ax: ax], 4) if number % 4 == 3 else table
        opening = Collapsible("HEADING", [part]) if number % 2 else part
        return Section(f"HEADING {number}", [lambda _: [opening, *[Prose("Text.")] * number]])

    write_page(tmp_path, "Title", "", [section(number) for number in range(14)], None, TERMS)
    browser.get((tmp_path / "report.html").as_uri())
    pdf = base64.b64decode(browser.print_page())
    text = subprocess.run([program("pdftotext"), "-layout", "-", "-"], input=pdf, capture_output=True).stdout
    pages = [page.strip().splitlines() for page in text.decode().split("\f") if page.strip()]
    assert len(pages) > 4 and text.count(b"HEADING") == 14 + 14 + 7  # the contents, sections and folds
    assert [lines[-1] for lines in pages[1:] if "HEADING" in lines[-1] or "Table" in lines[-1]] == []
