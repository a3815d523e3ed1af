"""Time Pyrometer beside nutpie, NumPyro and Pyro. Run nothing else meanwhile."""

import argparse
import importlib.metadata
import importlib.util
import json
import multiprocessing
import platform
import re
import sys
import tempfile
from pathlib import Path

from benchmarks import workloads
from benchmarks.measure import Job, Record, available_cores, measure_tool, read_records, results_file
from benchmarks.results import OURS, Results, markdown
from benchmarks.tools import TOOLS

_DOCS = Path(__file__).parents[1] / "docs"
_SVI_WORKLOADS = ("linreg", "bnn")
_ENOUGH_SECONDS = 4.0


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    models = (*workloads.WORKLOADS, "long_loop")
    parser.add_argument(
        "--models", nargs="+", choices=models, default=models, metavar="NAME", help=" ".join(models)
    )
    parser.add_argument("--tools", nargs="*", choices=TOOLS, default=list(TOOLS))
    parser.add_argument("--methods", nargs="+", choices=("nuts", "svi"), default=("nuts", "svi"))
    parser.add_argument("--seeds", type=int, default=5, help="at most; a slow tool gets fewer (default 5)")
    parser.add_argument(
        "--limit", type=int, default=30, help="seconds for a tool's runs on a model (default 30)"
    )
    parser.add_argument(
        "--pyro-limit", type=int, default=8, help="the same for Pyro's NUTS, except on linreg (default 8)"
    )
    parser.add_argument("--out", type=Path, default=Path("results/benchmarks.json"))
    parser.add_argument(
        "--update", action="store_true", help="keep what --out holds and this run does not measure"
    )
    parser.add_argument(
        "--publish", action="store_true", help="rewrite the tables and plot of docs/benchmarks.md"
    )
    options = parser.parse_args()
    if missing := [tool for tool in options.tools if tool != OURS and not importlib.util.find_spec(tool)]:
        parser.error(f"{' and '.join(missing)} must be installed (the `peers` group), or left out of --tools")
    if absent := [name for name in options.models if not workloads.is_available(name)]:
        print(f"Left out, as {workloads.REFERENCE} lacks them: {', '.join(absent)}", file=sys.stderr)

    results: Results = {"format": 1, "machine": _machine(), "versions": {}, "nuts": {}, "svi": {}}
    if options.update:
        results = json.loads(options.out.read_text())
    options.out.parent.mkdir(parents=True, exist_ok=True)
    for tool in options.tools:
        jobs = _jobs(tool, [name for name in options.models if name not in absent], options)
        for job, records in zip(jobs, _measure(tool, jobs), strict=True):
            results[job.method].setdefault(job.workload, {})[tool] = records
        packages = {
            OURS: ["torch"],
            "nutpie": ["nutpie", "pymc"],
            "numpyro": ["numpyro", "jax"],
            "pyro": ["pyro-ppl"],
        }
        results["versions"] |= {name: importlib.metadata.version(name) for name in packages[tool]}
        options.out.write_text(json.dumps(results, indent=1))
    print(markdown(results))
    if options.publish:
        _publish(results)


def _jobs(tool: str, models: list[str], options: argparse.Namespace) -> list[Job]:
    wanted = [("nuts", name) for name in models if name != "long_loop" or tool == OURS]
    wanted += [("svi", name) for name in models if name in _SVI_WORKLOADS and tool != "nutpie"]
    return [
        Job(
            method,
            name,
            seeds=1 if name == "long_loop" else options.seeds,
            cores=available_cores(),
            limit=options.pyro_limit
            if (tool, method) == ("pyro", "nuts") and name != "linreg"
            else options.limit,
            enough=_ENOUGH_SECONDS,
        )
        for method, name in wanted
        if method in options.methods
    ]


def _measure(tool: str, jobs: list[Job]) -> list[list[Record]]:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        context = multiprocessing.get_context("spawn")
        process = context.Process(target=measure_tool, args=(tool, jobs, folder))
        process.start()
        process.join()
        return [read_records(results_file(folder, job)) for job in jobs]


def _publish(results: Results) -> None:
    from benchmarks.plot import write_plot

    write_plot(results, _DOCS / "benchmarks.png")
    page = _DOCS / "benchmarks.md"
    tables = r"(?s)(?<=<!-- results -->\n).*(?=<!-- end of results -->)"
    page.write_text(re.sub(tables, lambda _: markdown(results), page.read_text()))


def _machine() -> str:
    info = Path("/proc/cpuinfo")
    named = re.search(r"model name\s*: (.*)", info.read_text()) if info.exists() else None
    return f"{available_cores()} cores of {named[1] if named else platform.machine()}, {platform.system()}"


if __name__ == "__main__":
    main()
