import os
import shutil
from contextlib import chdir
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from filelock import FileLock

from benchmarks.dashboard import LAPTOP, chromium, find_chromium, serving
from pipeline.cli import main
from pipeline.tracking.reader import Store

MARKUP = '<img src=x onerror="window.attacked=1"> **b** $x$ </script>'
FORMULA = "=1+1"
SMALL = ["svi.steps=300", "svi.draws=400", "svi.particles=4", "nuts.warmup=100", "nuts.draws=100"]
MODELS = f"""
import pyro
import pyro.distributions as dist

def named():
    pyro.sample({FORMULA!r}, dist.Normal(0.0, 1.0))
    pyro.sample({MARKUP!r}, dist.Normal(0.0, 1.0))

def broken():
    raise ValueError({MARKUP!r})
"""


@dataclass(frozen=True)
class Filled:
    folder: Path
    markup: str = MARKUP
    formula: str = FORMULA

    @property
    def uri(self):
        return str(self.folder / "mlflow.db")

    def fits(self, experiment):
        """In the order in which they ran."""
        return Store(self.uri).runs(experiment=experiment, kind="fit")[::-1]

    def ids(self, *experiments):
        return ",".join(run.id for experiment in experiments for run in self.fits(experiment))


def run_the_pipeline():
    Path("models.py").write_text(MODELS)
    x = np.linspace(-1, 1, 40)
    pd.DataFrame({MARKUP: x, FORMULA: 2 * x + np.cos(40 * x)}).to_csv("table.csv", index=False)
    quoted = MARKUP.replace("/", "")
    main(["+experiment=funnel", *SMALL])
    main(["+experiment=bnn", "model.hidden=[4]", "nuts.max_depth=4", "data.test_rows=20", *SMALL])
    main(["+experiment=table", "data.path=table.csv", f"data.target='{FORMULA}'", *SMALL])
    main(["+experiment=custom", "model.path=models.py:named", f"name='{quoted}'", "out=named", *SMALL])
    with pytest.raises(SystemExit):
        main(["+experiment=custom", "model.path=models.py:broken", "name=broken"])
    few_rows = ["data.test_rows=50", "data.features=2"]
    main(["+experiment=calibration", "calibration.datasets=20", "methods=[nuts]", *few_rows, *SMALL])
    sweep = ["name=sweep", "methods=[svi]", "svi.steps=100,400", "seed=0,1", "svi.draws=400"]
    main(["-m", "+experiment=linreg", *few_rows, *sweep])
    main(["+experiment=linreg", "data.test_rows=100", "svi.draws=1000"])


@pytest.fixture(scope="session")
def filled(tmp_path_factory, empty_store):
    """A store that the real pipeline filled, once for all workers. Tests only read it."""
    root = tmp_path_factory.getbasetemp()
    folder = (root.parent if "PYTEST_XDIST_WORKER" in os.environ else root) / "filled"
    with FileLock(f"{folder}.lock"):
        if not (folder / "done").exists():
            folder.mkdir()
            shutil.copy(empty_store, folder)
            with chdir(folder):
                run_the_pipeline()
            (folder / "done").touch()
    return Filled(folder)


@pytest.fixture
def copied(filled, tmp_path):
    """The same store, for a test to damage."""
    shutil.copy(filled.uri, tmp_path)
    shutil.copytree(filled.folder / "mlruns", tmp_path / "mlruns")
    return Filled(tmp_path)


@pytest.fixture(scope="module")
def browser():
    if not find_chromium():
        pytest.skip("the browser tests need chromium or google-chrome on PATH")
    with chromium() as started:
        yield started


@pytest.fixture(scope="module")
def address(browser, filled):
    with serving("dashboard", filled.uri) as served:
        yield served


@pytest.fixture
def page(browser):
    """A page that must end with no script error, no traceback and no request beyond this machine."""
    opened = browser.new_page(viewport=LAPTOP)
    opened.set_default_timeout(40_000)
    faults = []
    local = ("http://127.0.0.1:", "file:", "data:", "blob:")
    opened.on("pageerror", faults.append)
    opened.on("request", lambda request: request.url.startswith(local) or faults.append(request.url))
    yield opened
    faults += opened.locator(".stException").all_inner_texts()
    opened.close()
    assert not faults
