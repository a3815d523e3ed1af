"""Calibration studies of the reference regression: two that should pass, and two that must fail.

python -m benchmarks.calibration [--datasets 1000]
"""

import argparse
import dataclasses
import sys
import time
from typing import Any

import numpy as np

from pipeline.data.synthetic import linear_rows
from pipeline.fits.simulation import run_calibration
from pipeline.inference.run import fit_posterior
from pipeline.inference.settings import NUTS, SVI, Execution
from pipeline.models.linear import linreg
from pipeline.records.posterior import Posterior

SAMPLER = NUTS(warmup=200, draws=200)  # as in +experiment=calibration


def overconfident(*arguments: Any, **settings: Any) -> Posterior:
    """NUTS, broken on purpose: its draws are pulled a fifth of the way to their mean."""
    posterior = fit_posterior(*arguments, **settings)
    draws = {site: 0.8 * values + 0.2 * values.mean(axis=(0, 1)) for site, values in posterior.draws.items()}
    return dataclasses.replace(posterior, draws=draws)


def correlated(rows: dict[str, Any]) -> dict[str, Any]:
    """The same rows with every pair of features correlated by 0.9."""
    return {**rows, "x": rows["x"] @ np.linalg.cholesky(0.1 * np.eye(4) + 0.9).T}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--datasets", type=int, default=1000)
    datasets = parser.parse_args().datasets
    rows = linear_rows()
    train, test = rows.train, rows.held_out["test"]
    studies: dict[str, tuple[dict[str, Any], bool | None]] = {  # and whether each should pass
        "NUTS": ({"data": train, "test": test, "method": SAMPLER}, True),
        "AutoNormal": ({"data": train, "test": test, "method": SVI()}, None),
        "AutoNormal, correlated features": (
            {"data": correlated(train), "test": correlated(test), "method": SVI()},
            False,
        ),
        "NUTS with sds cut to 0.8": (
            {"data": train, "test": test, "method": SAMPLER, "sampler": overconfident},
            False,
        ),
    }
    print("| method | ranks | p | true values in 95% | new rows in 95% (sd over data sets) | seconds |")
    print("|---|---|---|---|---|---|")
    surprises = 0
    for name, (arguments, should_pass) in studies.items():
        began = time.perf_counter()
        study = run_calibration(linreg, datasets=datasets, execution=Execution(), **arguments)
        metrics, passed = study.metrics, bool(study.passed.all())
        surprises += should_pass is not None and passed != should_pass
        print(
            f"| {name} | {'pass' if passed else 'fail'} | {metrics['sbc_p_value']:.3f} "
            f"| {metrics['parameter_coverage_95']:.1%} | {metrics['coverage_95']:.2%} "
            f"({metrics['coverage_95_sd']:.1%}) | {time.perf_counter() - began:.0f} |",
            flush=True,
        )
    return surprises


if __name__ == "__main__":
    sys.exit(main())
