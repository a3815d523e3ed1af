"""Times the dashboard in Chromium, on a store of 2,000 fits and on a fit of 10,000 parameters.

python -m benchmarks.dashboard [--store DIR] [--remote]
"""

import argparse
import json
import os
import re
import shutil
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from playwright.sync_api import Browser, Page, sync_playwright

from pipeline.tracking.reader import Store
from pipeline.tracking.store import local_path
from pipeline.tracking.writer import Tracker

FITS = 2000
PARAMETERS = 10_000
REPEATS = 5
LAPTOP = {"width": 1366, "height": 800}
OFFLINE = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]
WIDE_MODEL = """
import pyro
import pyro.distributions as dist

def model(y):
    with pyro.plate("unit", len(y)):
        effect = pyro.sample("effect", dist.Normal(0.0, 1.0))
        pyro.sample("y", dist.Normal(effect, 1.0), obs=y)
"""
_PLOTS_DRAWN = """() => {
    const plots = [...document.querySelectorAll('.stPlotlyChart, .figure')];
    return !document.querySelector('[data-test-script-state=running], [data-stale=true], .stSkeleton')
        && plots.every(plot => plot.querySelector('.cartesianlayer .subplot'));
}"""


def find_chromium() -> str | None:
    return next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)


@contextmanager
def chromium() -> Iterator[Browser]:
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=find_chromium(), args=OFFLINE)


@contextmanager
def serving(command: str, uri: str) -> Iterator[str]:
    """Start `pyrometer dashboard` or `pyrometer ui`, and yield its address once it listens."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    program = [sys.executable, "-c", "from pipeline.commands import main; main()"]
    server = subprocess.Popen(
        [*program, command, f"--port={port}", f"--tracking-uri={uri}"],
        env=os.environ | {"STREAMLIT_SERVER_HEADLESS": "true"},
        stdout=subprocess.DEVNULL,
    )
    try:
        while server.poll() is None:
            with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
                break
            time.sleep(0.05)
        yield f"http://127.0.0.1:{port}"
    finally:
        server.terminate()
        server.wait()


def settle(page: Page, selector: str = ".pm-card") -> None:
    """Wait until `selector` is on the page, the script has ended and every plot is drawn."""
    page.wait_for_selector(selector, state="attached")
    page.wait_for_function(_PLOTS_DRAWN)


def tick(page: Page, row: int) -> None:
    """Click a row's box in the table of runs, which is painted on a canvas."""
    page.locator(".stDataFrame .dvn-scroller").first.click(position={"x": 16, "y": 35 + 30 * row + 15})


def fill(folder: Path) -> None:
    """Two real experiments, and copies of the second one's runs that link to its files."""
    (folder / "wide.py").write_text(WIDE_MODEL)
    (folder / "wide.json").write_text(json.dumps({"y": [index % 7 - 3.5 for index in range(PARAMETERS)]}))
    uri = str(folder / "mlflow.db")
    for arguments in (
        [
            "+experiment=custom",
            "name=wide",
            "model.path=wide.py:model",
            "data.path=wide.json",
            "svi.steps=2000",
        ],
        ["+experiment=linreg"],
    ):
        command = [sys.executable, "-m", "pipeline", *arguments, f"tracking.uri={uri}"]
        subprocess.run(command, cwd=folder, check=True, stdout=subprocess.DEVNULL)
    store = Store(uri)
    nuts, svi, original = store.runs(experiment="linreg")
    tracker = Tracker(uri, "linreg", {})
    for seed in range(1, FITS // 2 - 1):
        with tracker.run("linreg", _own(original.tags), original.params | {"seed": seed}) as parent:
            for fit in (svi, nuts):
                with tracker.run(fit.name, _own(fit.tags), fit.params | {"seed": seed}, parent) as copy:
                    copy.log(fit.metrics)
                files = local_path(store.run(copy.id).artifact_uri)
                files.parent.mkdir(exist_ok=True)
                files.symlink_to(local_path(fit.artifact_uri))


def _own(tags: dict[str, str]) -> dict[str, str]:
    return {key: value for key, value in tags.items() if not key.startswith("mlflow.")}


def timed(action: Callable[..., object], *arguments: object) -> float:
    began = time.perf_counter()
    action(*arguments)
    return time.perf_counter() - began


def report(what: str, *seconds: float) -> None:
    spread = f"  (median of {len(seconds)}; slowest {max(seconds):.2f})" if len(seconds) > 1 else ""
    print(f"{what:<66}{statistics.median(seconds):6.2f} s{spread}", flush=True)


def measure(browser: Browser, uri: str, wide_ids: list[str]) -> None:
    def first_plot(address: str, page: Page | None = None) -> Page:
        page = page or browser.new_page(viewport=LAPTOP)  # a new profile, with nothing cached
        page.set_default_timeout(120_000)
        page.goto(address, wait_until="commit")
        page.wait_for_function("() => document.querySelector('.stPlotlyChart .scatterlayer .trace')")
        return page

    def toggle(row: int, fits: int) -> None:
        tick(page, row)
        page.wait_for_function(
            "fits => new Set(document.querySelector('.st-key-panel_posteriors .js-plotly-plot')?._fullData"
            "?.filter(trace => trace.fill === 'tozeroy').map(trace => trace.name)).size === fits",
            arg=fits,
        )
        settle(page)

    def open_tab(name: str, panel: str) -> None:
        page.get_by_role("tab", name=name, exact=True).click()
        settle(page, f".st-key-panel_{panel}")

    began = time.perf_counter()
    with serving("dashboard", uri) as address:
        listening = time.perf_counter()
        page = first_plot(address)
        report("from the command to a listening server", listening - began)
        report("first plot, opened the moment that the server listens", time.perf_counter() - listening)
        listed = page.get_by_text(re.compile(r"selected of [\d,]+ runs$")).inner_text()
        page.close()
        if f"of {FITS:,} runs" not in listed:
            sys.exit(f"The page says {listed!r}, but the store has {FITS:,} fits.")

        opened = []
        for _ in range(REPEATS):
            began = time.perf_counter()
            page = first_plot(address)
            opened.append(time.perf_counter() - began)
            page.close()
        report(f"first plot, new browser profile, all {FITS:,} fits listed", *opened)

        page = first_plot(address)
        settle(page)
        again = []
        for _ in range(REPEATS):
            page.goto("about:blank")
            again.append(timed(first_plot, address, page))
            settle(page)
        report("first plot, with Streamlit's scripts in the browser's cache", *again)
        changes = [timed(toggle, row, fits) for row in (2, 3, 4) for fits in (3, 2)]
        report("a changed selection, until all its plots are redrawn", *changes)
        page.close()

        began = time.perf_counter()
        page = first_plot(f"{address}/?runs={','.join(wide_ids)}")
        report(f"two fits of {PARAMETERS:,} parameters: first plot", time.perf_counter() - began)
        settle(page)
        for name, panel in {
            "Posteriors": "pairs",
            "Intervals": "parameters",
            "SVI against MCMC": "svi_against_mcmc",
            "Optimisation": "the_guide_s_path",
            "Scores": "accuracy_against_time",
        }.items():
            report(f"  its tab {name}", timed(open_tab, name, panel))
        page.get_by_role("link", name="Diagnostics").last.click()
        report("  the chains of one of them", timed(settle, page, ".st-key-panel_energy"))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--store", type=Path, help="a folder in which to keep the store for the next time")
    parser.add_argument("--remote", action="store_true", help="read through an MLflow server on loopback")
    options = parser.parse_args()
    if not find_chromium():
        sys.exit("This benchmark needs chromium on PATH.")
    with ExitStack() as stack:
        folder = (options.store or Path(stack.enter_context(tempfile.TemporaryDirectory()))).resolve()
        folder.mkdir(parents=True, exist_ok=True)
        if not (folder / "mlflow.db").exists():
            print("Filling the store, which takes a few minutes.", flush=True)
            fill(folder)
        uri = str(folder / "mlflow.db")
        wide = [run.id for run in reversed(Store(uri).runs(experiment="wide", kind="fit"))]
        if options.remote:
            uri = stack.enter_context(serving("ui", uri))
            Store(uri).experiments()  # the server listens before it answers
        measure(stack.enter_context(chromium()), uri, wide)


if __name__ == "__main__":
    main()
