"""`model=bnn` at its defaults on the 20 standard splits of three UCI regression sets.

python -m benchmarks.uci [--methods nuts svi] [--sets yacht] [--splits 20] [--out FILE] [key=value ...]

Each fit is appended to the file, and a rerun does only those that it lacks. Overrides are the pipeline's.
"""

import argparse
import itertools
import json
import tempfile
import time
from pathlib import Path
from typing import Any

import pandas as pd

from benchmarks.workloads import REFERENCE
from pipeline import stages
from pipeline.cli import compose
from pipeline.jobs.problem import make_data, pose
from pipeline.records.progress import silent

SETS = ("yacht", "energy", "concrete")
KEY = ("overrides", "method", "set", "split")
SCORES = ("test_log_likelihood", "rmse", "coverage_95")


def measure(overrides: str, method: str, name: str, split: int) -> dict[str, Any]:
    """One fit, from files and through the command line's config, as a user's would be."""
    rows = pd.read_csv(REFERENCE / "uci" / f"{name}.csv")
    tested = json.loads((REFERENCE / "uci" / f"{name}.splits.json").read_text())[split]
    with tempfile.TemporaryDirectory() as folder:
        rows.drop(index=tested).to_csv(f"{folder}/train.csv", index=False)
        rows.loc[tested].to_csv(f"{folder}/test.csv", index=False)
        data = {"path": f"{folder}/train.csv", "test_path": f"{folder}/test.csv", "target": rows.columns[-1]}
        table = [f"data.{key}='{value}'" for key, value in data.items()]
        job = compose(["+experiment=table", "model=bnn", *table, *overrides.split()])
        problem = pose(job, make_data(job))
    wall, cpu = time.perf_counter(), time.process_time()
    report = stages.fit(job, problem, job.settings[method], silent).report
    return {
        **{score: report.metrics[score] for score in SCORES},
        "verdict": report.verdict.status,
        "wall": time.perf_counter() - wall,
        "cpu": time.process_time() - cpu,
    }


def print_table(results: pd.DataFrame) -> None:
    print("| method | set | splits | log-likelihood | RMSE | 95% coverage | wall s | CPU s | verdicts |")
    print("|---|---|---|---|---|---|---|---|---|")
    for labels, fits in results.groupby(["method", "set"], sort=False):
        scores = [f"{fits[score].mean():.3f} ± {fits[score].sem():.3f}" for score in SCORES]
        seconds = [f"{fits[clock].mean():.1f}" for clock in ("wall", "cpu")]
        verdicts = ", ".join(f"{count} {status}" for status, count in fits["verdict"].value_counts().items())
        print("|", " | ".join(map(str, [*labels, len(fits), *scores, *seconds, verdicts])), "|")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("overrides", nargs="*")
    parser.add_argument("--methods", nargs="+", default=["nuts", "svi"], choices=["nuts", "svi"])
    parser.add_argument("--sets", nargs="+", default=SETS, choices=SETS)
    parser.add_argument("--splits", type=int, default=20, choices=range(1, 21), metavar="1..20")
    parser.add_argument("--out", type=Path, default=Path("results/benchmarks/uci.jsonl"))
    options = parser.parse_args()
    if not (REFERENCE / "uci").is_dir():
        parser.error("set PYROMETER_REFERENCE to the folder of reference data")
    options.out.parent.mkdir(parents=True, exist_ok=True)
    options.out.touch()
    stored = map(json.loads, options.out.read_text().splitlines())
    done = {tuple(result[field] for field in KEY): result for result in stored}
    overrides = " ".join(options.overrides)
    wanted = list(itertools.product([overrides], options.methods, options.sets, range(options.splits)))
    for key in wanted:
        if key not in done:
            done[key] = dict(zip(KEY, key, strict=True)) | measure(*key)
            with options.out.open("a") as file:
                print(json.dumps(done[key]), file=file)
    print_table(pd.DataFrame([done[key] for key in wanted]))


if __name__ == "__main__":
    main()
