"""The report of each kind of run is whole, offline and safe to open. The data are simulated."""

import re
from dataclasses import replace
from pathlib import Path
from xml.etree import ElementTree

import matplotlib
import numpy as np
import pytest
from sklearn.linear_model import Ridge
from support.report_cohorts import SCRIPT, SITE, methods_paragraph, tables

from nipype_confound import load_results, run_analysis, run_audit, run_power
from nipype_confound.plotting.style import row_label
from nipype_confound.report.html import write_report
from nipype_confound.report.notebook import confound_report

pytestmark = pytest.mark.filterwarnings("error::UserWarning", "error::RuntimeWarning:nipype_confound.report")
SAMPLE = {"target_by_confound_1", "target_by_confound_2"}


@pytest.fixture(scope="module")
def folder(validated, tmp_path_factory):
    folder = tmp_path_factory.mktemp("report")
    with matplotlib.rc_context({"text.usetex": True, "text.parse_math": False}):  # a user's own settings
        write_report(validated, folder)
    return folder


def page_of(folder):
    return (folder / "report.html").read_text(encoding="utf-8")


def figures_in(folder):
    return {path.stem for path in (folder / "figures").iterdir()}


def test_the_page_holds_the_same_figures_as_the_folder(folder):
    released = "scores balance weights predictions signed_differences_1 signed_differences_2 nulls"
    assert figures_in(folder) >= SAMPLE | {*released.split(), "regions_observed", "calibration"}
    embedded = re.findall(r'<div class="entire">(.*?)</div>', page_of(folder), re.S)
    assert sorted(embedded) == sorted(path.read_text(encoding="utf-8") for path in folder.glob("figures/*"))


def test_users_text_stays_text(folder, validated):
    for html in (page_of(folder), validated._repr_html_()):
        assert "Simulated &lt;b&gt;cohort" in html
        assert not re.search("<script>doc|<b>|<img src=x|\x1b", html)
    labels = set(ElementTree.parse(folder / "figures" / "target_by_confound_1.svg").getroot().itertext())
    assert {row_label(SCRIPT), SITE, r"\x1b[2JNorth"} <= labels


def test_only_the_cited_works_are_listed(folder):
    assert "Rao A, Monteiro JM" in page_of(folder)
    assert "Johnson" not in page_of(folder)


def test_two_classes_in_a_bias_experiment(experiment, tmp_path):
    write_report(experiment, tmp_path)
    assert {"roc", "scores_by_level_1", "regions_unbiased", "confounding_power"} <= figures_in(tmp_path)
    assert not {"nulls", "predictions"} & figures_in(tmp_path)


def test_an_audit_without_features_names_who_was_left_out(tmp_path):
    data = tables()
    data["participants"].loc["sub-007", "age"] = None
    results = run_audit(**data | {"features": ()}, target="y", out_dir=tmp_path, nprocs=1)
    assert figures_in(tmp_path) == SAMPLE
    assert "sub-007" in page_of(tmp_path)
    assert re.findall("<h2>(.*)</h2>", page_of(tmp_path)) == [
        "Who was analysed",
        "The confounds",
        "Methods",
    ]
    assert "if the features are affected too" in repr(results)


def test_confounding_power_alone(tmp_path):
    data = tables(n=200, classes=True, signal=0.1) | {"confounds": ["site"]}
    results = run_power(**data, target="y", draws=10, out_dir=tmp_path, nprocs=1)
    assert figures_in(tmp_path) == {"target_by_confound_1", "confounding_power", "auc_by_bias"}
    assert "above 0 for site" in repr(results)


def test_a_users_estimator_without_the_baseline(tmp_path):
    options = {"strategies": ["adjusted"], "design": "leave-one-site-out", "permutations": 0, "nprocs": 1}
    run_analysis(**tables(n_sites=3), target="y", estimator=Ridge(), out_dir=tmp_path, **options)
    page = page_of(tmp_path)
    assert all(words in page for words in ("Ridge", "images-only, which was not run", "left out in turn"))
    assert not re.search("Gaussian|were the weight maps", page)
    assert figures_in(tmp_path) >= SAMPLE | {
        "scores",
        "balance",
        "weights",
        "predictions",
        "calibration",
        "scores_by_level_1",
        "signed_differences_2",
    }


@pytest.mark.system
def test_in_a_browser(folder, program):
    from playwright.sync_api import sync_playwright

    address, requests, complaints = (folder / "report.html").as_uri(), [], []
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=program("chromium")).new_page()
        page.on("request", lambda request: requests.append(request.url))
        page.on("console", lambda message: complaints.append(message.text))  # such as a blocked request
        page.goto(address, wait_until="networkidle")
        assert page.title() == page.inner_text("h1") == "Simulated <b>cohort</b>"
        assert (page.locator("script").count(), page.locator("b").count()) == (1, 0)
        assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
        assert page.locator(".entire svg").count() == len(figures_in(folder))
        assert [url for url in requests if not url.startswith("data:")] == [address]
        assert complaints == []

        page.goto((folder / "figures" / "target_by_confound_1.svg").as_uri())
        assert row_label(SCRIPT) in page.locator("text").all_text_contents()
        assert page.locator("script").count() == 0

        page.goto("about:blank")
        page.set_content(confound_report(str(folder)).data)
        assert page.frame_locator("iframe").locator("h1").inner_text() == "Simulated <b>cohort</b>"


def test_a_curved_kernel_is_named(validated, altered):
    curved = altered(validated, "fits", "strategy == 'adjusted'", {"kernel": "auto"}, kernel_width=2.0)
    assert "quadratic kernel won in 3 of 9 fits" in methods_paragraph(curved)
    stored = load_results(Path(__file__).parents[1] / "formats" / "2-curved-blocks" / "results.nc")
    assert "squared-exponential" in methods_paragraph(stored) and "quadratic" not in methods_paragraph(stored)


def test_a_capped_target_is_described(validated):
    capped = replace(validated.cohort, target=replace(validated.cohort.target, limits=(-np.inf, 89)))
    assert "censored: 89 stood for 89 or more" in methods_paragraph(replace(validated, cohort=capped))
    assert "censored" not in methods_paragraph(validated)
