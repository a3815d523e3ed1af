"""Resident memory over many fits in one process, each with a new seed and another number of rows.

python -m benchmarks.memory [--fits 200]
"""

import argparse
import contextlib
import gc
import io
import multiprocessing
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import psutil

FLAT = 0.1  # MB a fit: 20 MB in 200 fits, beside the 500 or so of the imports


def from_python(index: int) -> None:
    import pipeline
    from pipeline.data.synthetic import linear_rows
    from pipeline.models.linear import linreg

    data = linear_rows(rows=50 + index % 97).train
    assert pipeline.fit(linreg, data, method=("svi", "nuts")[index % 2], seed=index).report


def as_a_sweep(index: int) -> None:
    from pipeline.cli import main

    method = ("svi", "nuts")[index % 2]
    with contextlib.redirect_stdout(io.StringIO()):
        overrides = [f"methods=[{method}]", f"seed={index}", f"data.rows={50 + index % 97}"]
        main(["+experiment=linreg", "tracking.uri=mlflow.db", *overrides])


WAYS = {"python": from_python, "jobs": as_a_sweep}


def megabytes(way: str, fits: int) -> list[float]:
    sizes = []
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        for index in range(fits):
            WAYS[way](index)
            gc.collect()
            sizes.append(psutil.Process().memory_info().rss / 1e6)
    return sizes


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--fits", type=int, default=200)
    parser.add_argument("--ways", nargs="+", choices=WAYS, default=list(WAYS))
    options = parser.parse_args()
    growths = []
    for way in options.ways:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as fresh:
            sizes = fresh.submit(megabytes, way, options.fits).result()
        settled = sizes[len(sizes) // 4 :]  # the first fits import modules and fill caches
        growths.append(np.polyfit(range(len(settled)), settled, 1)[0])
        course = " ".join(f"{np.median(part):.0f}" for part in np.array_split(sizes, 8))
        print(f"{way:<7} MB by eighths: {course}; then {growths[-1]:+.3f} MB a fit", flush=True)
    return int(max(growths) > FLAT)


if __name__ == "__main__":
    sys.exit(main())
