"""Time each feature through each interface, on a small and a large input. Run nothing else meanwhile."""

import argparse
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks import dashboard
from benchmarks.dashboard import report, timed

ROOT = Path(__file__).parents[1]
ROWS = {"small": 500, "large": 100_000}
REPEATS = 3
SWEEP = "python -m pipeline -m +experiment=linreg 'seed=range(12)'"
FROM_PYTHON = """
import sys, time
import pandas as pd, pyro, pipeline
from pipeline.models.linear import linreg
rows = pd.read_csv(sys.argv[1])
data = {"x": rows.filter(like="measure").to_numpy(), "y": rows["outcome"].to_numpy()}
for _ in range(2):
    times = [time.perf_counter()]
    fit = pipeline.fit(linreg, data)
    times.append(time.perf_counter())
    fit.report
    times.append(time.perf_counter())
    fit.predict({"x": data["x"]})
    times.append(time.perf_counter())
    print(*(after - before for before, after in zip(times, times[1:])))
"""


class Shell:
    """Runs commands in one folder, as in an activated environment."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._environment = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
        self._environment.pop("PYTHONDONTWRITEBYTECODE", None)

    def run(self, command: str, status: int = 0) -> str:
        done = subprocess.run(
            command, shell=True, cwd=self.folder, env=self._environment, capture_output=True, text=True
        )
        if bool(done.returncode) != bool(status):
            sys.exit(f"`{command}` ended with {done.returncode}:\n{done.stderr}")
        return done.stdout

    def time(self, what: str, command: str, repeats: int = 1, status: int = 0) -> None:
        report(what, *(timed(self.run, command, status) for _ in range(repeats)))


def write_table(rows: int, path: Path) -> None:
    """Ten correlated numbers, a category of six levels, and a target that depends on them all."""
    random = np.random.default_rng(rows)
    x = random.normal(size=(rows, 10)) + random.normal(size=(rows, 1))
    kind = random.integers(6, size=rows)
    table = pd.DataFrame(x.round(4)).add_prefix("measure_").assign(kind=np.array([*"abcdef"])[kind])
    table["outcome"] = x @ random.normal(size=10) + 0.3 * kind + random.normal(size=rows)
    table.to_csv(path, index=False)


def experiments(shell: Shell) -> None:
    run = "python -m pipeline +experiment="
    shell.run(f"{run}linreg")  # writes bytecode, as installing does
    shell.time(
        "importing pyro, hydra, mlflow and xarray", "python -c 'import pyro, hydra, mlflow, xarray'", 5
    )
    shell.time("--help", "python -m pipeline --help", REPEATS)
    shell.time("a config error", f"{run}linreg nuts.drows=1", REPEATS, status=1)
    shell.time("linreg, first run", f"XDG_CACHE_HOME=$PWD/cache {run}linreg tracking.uri=new.db")
    for name in ("linreg", "funnel", "bnn"):
        shell.time(name, run + name, 5 if name == "linreg" else REPEATS)
    shell.time("pyrometer runs", "pyrometer runs", REPEATS)


def tables(shell: Shell) -> None:
    for size, rows in ROWS.items():
        table, repeats = f"{size}.csv", REPEATS if size == "small" else 1
        fit = f"python -m pipeline +experiment=table data.path={table} data.target=outcome out={size}"
        shell.time(f"a table of {rows:,} rows", fit, repeats)
        shell.time("  pyrometer predict", f"pyrometer predict {size} {table} > predicted.csv", repeats)
        with dashboard.chromium() as browser:
            page = browser.new_page(viewport=dashboard.LAPTOP)
            seconds = timed(page.goto, (shell.folder / size / "report.html").as_uri())
            report(
                "  opening its report", seconds + timed(page.wait_for_selector, ".cartesianlayer .subplot")
            )
        lines = shell.run(f"python -c {shlex.quote(FROM_PYTHON)} {table}").splitlines()
        for call, line in zip(("first", "second"), lines, strict=True):
            for step, seconds in zip(("fit", "report", "predict"), map(float, line.split()), strict=True):
                report(f"  Python, {call} {step} in a process", seconds)


def sweeps(shell: Shell) -> None:
    shell.time("a sweep of 12 jobs", f"{SWEEP} out=serial")
    shell.time("  again, all skipped", f"{SWEEP} out=serial")
    shell.time("  under joblib", f"{SWEEP} out=parallel hydra/launcher=joblib")


def dvc(shell: Shell) -> None:
    shell = Shell(shell.folder / "project")
    for folder in ("pipeline", "conf", ".dvc"):
        shutil.copytree(ROOT / folder, shell.folder / folder, ignore=shutil.ignore_patterns("cache", "tmp"))
    for file in ("dvc.yaml", ".dvcignore", ".gitignore"):
        shutil.copy(ROOT / file, shell.folder)
    shell.run("git init")
    shell.time("dvc repro", "dvc repro")
    shell.time("  again, with nothing changed", "dvc repro", REPEATS)


def pages(shell: Shell) -> None:
    print(shell.run(f"cd {shlex.quote(str(ROOT))} && python -m benchmarks.dashboard"), end="")


PARTS: dict[str, Callable[[Shell], None]] = {
    part.__name__: part for part in (experiments, tables, sweeps, dvc, pages)
}


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.interfaces", description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))
    parts = parser.parse_args().parts
    with tempfile.TemporaryDirectory() as folder:
        for size, rows in ROWS.items():
            write_table(rows, Path(folder, f"{size}.csv"))
        for part in parts:
            PARTS[part](Shell(Path(folder)))


if __name__ == "__main__":
    main()
