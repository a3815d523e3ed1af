"""The dashboard and the report in headless Chromium, as a user would drive them."""

import csv
import re
import subprocess
import sys
from pathlib import Path
from urllib.parse import parse_qs, urlsplit

from playwright.sync_api import expect

from benchmarks.dashboard import serving, settle, tick

expect.set_options(timeout=40_000)


def legend(page, panel):
    return page.locator(f".st-key-panel_{panel} .legendtext")


def card_colours(page):
    cards = page.locator(".pm-card").all()
    return {card.locator(".pm-name").inner_text(): card.get_attribute("style") for card in cards}


def downloaded(page, link):
    with page.expect_download() as download:
        link.click()
    return list(csv.reader(Path(download.value.path()).read_text("utf-8-sig").splitlines()))


def test_select_compare_reload_and_follow_a_link(page, address, filled):
    page.goto(address)
    expect(legend(page, "posteriors")).to_have_text(["svi", "nuts", "true value"])
    settle(page)
    blue = card_colours(page)["nuts"]

    tick(page, 2)
    expect(page.locator(".pm-card")).to_have_count(3)
    settle(page)
    tick(page, 1)
    expect(page.locator(".pm-name")).to_have_text(["linreg nuts", "sweep svi"])
    assert card_colours(page)["linreg nuts"] == blue
    page.get_by_role("tab", name="Intervals").click()
    expect(legend(page, "intervals")).to_contain_text(["linreg nuts", "sweep svi"])
    nuts, sweep = filled.fits("linreg")[1], filled.fits("sweep")[-1]
    assert parse_qs(urlsplit(page.url).query) == {"runs": [f"{nuts.id},{sweep.id}"], "view": ["Intervals"]}

    page.reload()
    expect(legend(page, "intervals")).to_contain_text(["linreg nuts", "sweep svi"])
    page.get_by_role("link", name="Diagnostics").first.click()
    expect(legend(page, "chains")).to_contain_text(["chain 0", "chain 3"])
    assert f"/run?run={nuts.id}" in page.url
    page.get_by_role("link", name="Compare with the other fits").click()
    expect(page.locator(".pm-name")).to_have_text(["svi", "nuts"])

    page.get_by_role("link", name="Sweeps").click()
    expect(page.locator(".st-key-panel_sweep .xtitle")).to_have_text("svi.steps")
    page.get_by_role("link", name="Compare one seed").click()
    expect(page.locator(".pm-name")).to_have_text(["svi steps=100", "svi steps=400"])
    page.get_by_role("link", name="Calibration").click()
    expect(legend(page, "ranks_of_the_true_values")).to_contain_text(["simultaneous band", "nuts"])
    page.get_by_role("link", name="Live").click()
    expect(page.locator(".pm-card", has=page.locator(".pm-failed"))).to_contain_text(filled.markup)


def test_markup_and_formulas_in_names_stay_text(page, address, filled):
    name = filled.markup.replace("/", "")
    page.goto(f"{address}/?runs={filled.ids(name, 'funnel')}&view=Intervals")
    expect(page.locator(".pm-name").first).to_have_text(f"{name} svi")
    table = page.locator(".st-key-panel_parameters")
    expect(table.get_by_role("cell", name=filled.markup).first).to_be_visible()
    expect(page.locator(".st-key-panel_intervals .ytick").nth(1)).to_contain_text("<img src=x")
    assert downloaded(page, table.get_by_role("button", name="CSV"))[1][0] == f"'{filled.formula}"
    assert name in {row[1] for row in downloaded(page, page.locator(".st-key-csv_runs button").first)}

    page.goto(f"{address}/?runs={filled.ids('table')}&view=Predictions")
    expect(page.locator(".st-key-panel_data .xtitle")).to_have_text(filled.markup)
    assert page.locator("img[src=x], .katex").count() == 0
    assert page.evaluate("window.attacked") is None


def test_the_report_opens_offline_and_its_slider_moves_the_guide(page, filled):
    page.context.set_offline(True)
    page.goto((filled.folder / "named" / "report.html").as_uri())
    settle(page)
    expect(page.locator("h1")).to_have_text(filled.markup.replace("/", ""))
    assert page.locator(".pm-status").all_inner_texts()[0].split()[1] in ("trust", "caution", "reject")
    assert page.locator(".pm-problem, img, [data-title*=loud]").count() == 0
    assert page.evaluate("window.attacked") is None
    rows = downloaded(page, page.locator("a[download='parameters.csv']"))
    assert [row[0] for row in rows[1::2]] == [f"'{filled.formula}", filled.markup]

    page.goto((filled.folder / "results" / "funnel" / "report.html").as_uri())
    settle(page)
    width = """() => {
        const guide = document.querySelector('.figure')._fullData.findLast(trace => trace.name === 'svi');
        const x = [...guide.x].filter(Number.isFinite);
        return Math.max(...x) - Math.min(...x);
    }"""
    assert page.evaluate(width) > 1
    page.locator(".slider-rail-touch-rect").click(position={"x": 2, "y": 5})
    expect(page.locator(".slider-label").first).to_have_text("Guide: step 0")
    page.wait_for_function(f"({width})() < 0.1")  # four sds of exp(-5)


def test_a_running_fit_appears_moves_and_is_shown_as_killed(page, project):
    endless = ["+experiment=linreg", "methods=[svi]", "engine=pyro", "svi.steps=1000000"]
    fit = None
    with serving("dashboard", str(project / "mlflow.db")) as address:
        try:
            page.goto(address)
            expect(page.locator("code")).to_contain_text("python -m pipeline")
            fit = subprocess.Popen([sys.executable, "-m", "pipeline", *endless], stdout=subprocess.DEVNULL)
            expect(page.locator(".pm-running")).to_be_visible()

            page.get_by_role("link", name="Live").click()
            expect(page.get_by_text("Running now")).to_be_visible()
            progress = page.get_by_text(re.compile(r"Optimising: [\d,]+ of 1,000,000"))
            expect(progress).not_to_have_text(progress.inner_text())
            last_step = "document.querySelector('.js-plotly-plot')?._fullData?.[0].x.at(-1)"
            page.wait_for_function(f"{last_step} > {page.wait_for_function(last_step).json_value()}")
        finally:
            if fit:
                fit.kill()
                fit.wait()
        expect(page.locator(".pm-card", has=page.locator(".pm-killed"))).to_contain_text("ended without")
