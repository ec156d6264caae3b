"""The page in Chromium: on a desk, on a phone, in the dark and on paper. The data are simulated."""

import csv
import io
import re
from xml.etree import ElementTree

import numpy as np
import pytest
from PIL import Image
from support.report_cohorts import tables

from nipype_confound import run_analysis
from nipype_confound.report.html import write_page, write_report
from nipype_confound.report.notebook import confound_report
from nipype_confound.report.parts import TextTable
from nipype_confound.report.sections import Section

pytestmark = pytest.mark.system
A4_LESS_MARGINS = 680
"""180 mm, in pixels."""
UNFOLD = "document.querySelectorAll('details').forEach(fold => fold.open = true)"
CLASHES = """[...document.querySelectorAll('.entire svg')].flatMap(svg => {
    const frame = svg.getBoundingClientRect(), name = svg.closest('figure').dataset.name;
    const texts = [...svg.querySelectorAll('text')].map(text => ({text, box: text.getBoundingClientRect()}));
    const outside = texts.filter(({box}) => box.left < frame.left - 1 || box.right > frame.right + 1
        || box.top < frame.top - 1 || box.bottom > frame.bottom + 1);
    const square = texts.filter(({text}) => Math.abs(text.getCTM().a * text.getCTM().b) < 1e-6);
    const touch = (a, b) => Math.min(a.right, b.right) - Math.max(a.left, b.left) > 0
        && Math.min(a.bottom, b.bottom) - Math.max(a.top, b.top) > 3;
    const touching = square.filter(a => square.some(b => a !== b && touch(a.box, b.box)));
    return [...outside, ...touching].map(({text}) => `${name}: ${text.textContent}`);
})"""
SMALLEST_TEXT = """Object.fromEntries([...document.querySelectorAll('figure')].map(figure => {
    const sizes = [...figure.querySelectorAll('.entire text')]
        .map(t => parseFloat(getComputedStyle(t).fontSize));
    const scales = [...figure.querySelectorAll('svg')]
        .map(svg => svg.getBoundingClientRect().width / svg.viewBox.baseVal.width).filter(scale => scale > 0);
    return [figure.dataset.name, Math.min(...sizes) * Math.min(...scales)];
}))"""
OVERFLOWING = """selector => [...document.querySelectorAll(selector)]
    .filter(each => each.scrollWidth > each.clientWidth + 1)
    .map(each => each.closest('[data-name]')?.dataset.name ?? each.tagName)"""


@pytest.fixture(scope="module")
def crowded():
    """Many sites with long names, and a target in the millions."""
    data = tables(n=240, n_sites=8)
    people = data["participants"]
    people["site"] = "University Hospital of " + people["site"]
    people["intracranial volume in mm3"] = 1.5e6 + 1e4 * people.pop("y")
    options = {"folds": 3, "permutations": 20, "nprocs": 1, "quiet": True}
    return run_analysis(**data, **options, target="intracranial volume in mm3")


@pytest.fixture(scope="module", params=["validated", "experiment", "crowded"])
def folder(request, tmp_path_factory):
    write_report(request.getfixturevalue(request.param), folder := tmp_path_factory.mktemp("report"))
    return folder


@pytest.fixture(scope="module")
def visit(program):
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program("chromium"))

        def opened(folder, width=1280, **options):
            for context in browser.contexts:
                context.close()
            page = browser.new_page(viewport={"width": width, "height": 800}, **options)
            page.goto((folder / "report.html").as_uri())
            return page

        yield opened


def pixels(locator):
    return np.asarray(Image.open(io.BytesIO(locator.screenshot())).convert("L"), float)


def downloaded(page, holder, kind):
    with page.expect_download() as download:
        page.click(f"{holder} button[value={kind}]")
    return download.value.suggested_filename, download.value.path().read_bytes()


def test_the_first_screen_has_the_answers_and_the_contents(visit, folder):
    page = visit(folder, 1366)
    for selector in (".lead", "nav"):
        box = page.locator(selector).bounding_box()
        assert 0 <= box["y"] < box["y"] + box["height"] <= 768
    page.click("nav >> text=Methods")
    assert 0 <= page.locator("#methods").bounding_box()["y"] < 768
    assert not page.locator("details table").first.is_visible()
    page.click("#unfold")
    assert page.locator("details:not([open])").count() == 0


def test_no_text_in_a_figure_touches_other_text_or_is_cut_off(visit, folder):
    page = visit(folder)
    page.evaluate(UNFOLD)
    assert page.evaluate(CLASHES) == []
    page.evaluate(
        "document.querySelector('.entire text').after(document.querySelector('.entire text').cloneNode(true))"
    )
    assert page.evaluate(CLASHES)  # the check can fail


def test_on_a_phone_figures_are_legible_and_whole(visit, folder):
    page = visit(folder, 390)
    page.evaluate(UNFOLD)
    assert page.evaluate(OVERFLOWING, "html, .art") == []
    assert {name: size for name, size in page.evaluate(SMALLEST_TEXT).items() if size < 8.4} == {}
    first, second = (page.locator("#figure-1 .panel").nth(index) for index in (0, 1))
    assert second.bounding_box()["y"] > first.bounding_box()["y"]
    assert pixels(second)[:, :60].min() < 100  # it has the row labels, which only the first was drawn with


def test_in_the_dark_the_page_and_its_figures_are_light_on_dark(visit, folder):
    page = visit(folder, color_scheme="dark")
    for selector in ("h1", "#figure-1 .art", "#table-1"):
        shot = pixels(page.locator(selector))
        assert np.median(shot) < 40
        assert shot.max() > 200
    paints = "[...document.querySelectorAll('.art:not(.on-paper) text')].map(t => getComputedStyle(t).fill)"
    assert "rgb(0, 0, 0)" not in page.evaluate(paints)
    png = Image.open(io.BytesIO(downloaded(page, "#figure-1", "PNG")[1]))
    assert np.median(png.convert("L")) == 255


def test_on_a4_nothing_is_cut_off_or_folded_away(visit, folder):
    page = visit(folder, A4_LESS_MARGINS, color_scheme="dark")
    size = re.search(rb"/MediaBox \[0 0 ([\d.]+) ([\d.]+)", page.pdf(prefer_css_page_size=True)).groups()
    assert np.allclose(list(map(float, size)), [595, 842], atol=2)
    page.emulate_media(media="print")
    page.evaluate("dispatchEvent(new Event('beforeprint'))")
    assert page.evaluate("[...document.querySelectorAll('table, figure')].every(e => e.checkVisibility())")
    assert page.evaluate(OVERFLOWING, "html, .scrolls, .art") == []
    assert page.evaluate("[...document.querySelectorAll('figure')].every(f => f.offsetHeight < 1009)")
    assert np.median(pixels(page.locator("#figure-1 .art"))) == 255


def test_a_figure_downloads_as_its_svg_and_as_a_png_of_300_dpi(visit, folder):
    page = visit(folder)
    name, svg = downloaded(page, "#figure-1", "SVG")
    stored = (folder / "figures" / name).read_bytes()
    unfolded = (
        svg.decode().replace("&#xA;", " ").replace("&#10;", " ")
    )  # a path's line breaks are only spaces
    assert ElementTree.canonicalize(unfolded) == ElementTree.canonicalize(stored.decode())
    name, png = downloaded(page, "#figure-1", "PNG")
    image, inches = Image.open(io.BytesIO(png)), float(ElementTree.fromstring(svg).get("width")[:-2]) / 72
    assert name == "scores.png"
    assert image.info["dpi"] == pytest.approx((300, 300), abs=0.01)
    assert image.width == round(300 * inches)
    assert np.asarray(image.convert("L")).min() < 50
    page.evaluate(UNFOLD)
    assert b"We analysed" in downloaded(page, ".quotable", "Text")[1]
    assert page.locator("figure, .table").count() == page.locator("[value=PNG], [value=CSV]").count()


def test_a_wide_table_fits_on_a4_and_downloads_whole_with_no_formula_even_from_a_notebook(visit, tmp_path):
    header = ["name", *(f"a_long_heading_{number}" for number in range(12))]
    row = ['say "R²", twice', "=1+1", "-0.5", *["1.0 [0.5, 1.5]"] * 10]
    write_page(tmp_path, "Title", "", [Section("A", [lambda _: [TextTable("Wide", header, [row])]])], None)
    page = visit(tmp_path, A4_LESS_MARGINS)
    page.emulate_media(media="print")
    assert page.evaluate(OVERFLOWING, "html, .scrolls") == []
    page.emulate_media(media="screen")
    name, content = downloaded(page, "#table-1", "CSV")
    assert name == "table_1.csv"
    _, cells = csv.reader(io.StringIO(content.decode("utf-8-sig")))
    assert cells == [row[0], "'=1+1", "-0.5", *["1.0", "0.5", "1.5"] * 10]

    page.goto("about:blank")
    page.set_content(confound_report(str(tmp_path)).data)
    with page.expect_download() as download:
        page.frame_locator("iframe").locator("[value=CSV]").click()
    assert download.value.path().read_bytes() == content
