"""Times one tool: each job in a fresh process that has imported the tool and done nothing else."""

import importlib
import json
import logging
import math
import multiprocessing
import os
import signal
import sys
import time
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks import workloads
from benchmarks.tools import Optimising, Run, Sampling, Variants

Record = dict[str, Any]
_COMPILE_SECONDS = 300


@dataclass(frozen=True)
class Job:
    method: str  # "nuts" or "svi"
    workload: str
    seeds: int
    cores: int
    limit: int  # seconds from its first run until the job is stopped; the runs that it finished count
    enough: float  # seconds of runs, after which no further seed is begun

    @property
    def plan(self) -> Sampling | Optimising:
        if self.method == "nuts":
            usual = Sampling(self.cores)
            short = replace(usual, warmup=500, draws=500, max_depth=8, tries_metrics=False)
            return short if self.workload == "bnn" else usual
        if self.workload == "bnn":  # the published fit reaches -153
            return Optimising(self.cores, 1000, 20, 0.1, math.exp(-1), least_elbo=-200)
        return Optimising(self.cores, 2000, 1, 0.02, 0.1, least_elbo=-165)  # the log evidence is -162.0


def measure_tool(tool: str, jobs: Sequence[Job], folder: Path) -> None:
    """Call this in a spawned process. Each job's records go to its file in `folder`."""
    sys.dont_write_bytecode = False  # else late imports would be timed compiling their source
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    from arviz_stats.base import array_stats  # noqa: F401  # here once, not in every job

    module = importlib.import_module(f"benchmarks.tools.with_{tool}")
    if hasattr(module, "prepare"):
        _in_fresh_process(module.prepare)
    for job in jobs:
        if job.workload not in ("bnn", "long_loop"):
            workloads.reference(job.workload)
        data, log = workloads.load_data(job.workload), results_file(folder, job)
        log.touch()
        variants = getattr(module, job.method)(job.workload, data, job.plan)
        status = _in_fresh_process(_time_variants, job, variants, log)
        if not read_records(log):
            _append(log, {"failure": f"over {job.limit} s" if status == -signal.SIGALRM else "failed"})
        outcomes = [record.get("failure") or f"{record['rate']:,.0f}/s" for record in read_records(log)]
        print(f"{tool} {job.method} {job.workload}: {' '.join(outcomes)}", file=sys.stderr)


def available_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def results_file(folder: Path, job: Job) -> Path:
    return folder / f"{job.method}-{job.workload}.jsonl"


def read_records(log: Path) -> list[Record]:
    return (
        [json.loads(line) for line in log.read_text().splitlines()]
        if log.exists()
        else [{"failure": "failed"}]
    )


def _in_fresh_process(work: Callable[..., None], *arguments: Any) -> int | None:
    process = multiprocessing.get_context("fork").Process(target=work, args=arguments)
    process.start()
    process.join()
    return process.exitcode


def _time_variants(job: Job, variants: Variants, log: Path) -> None:
    """Seed 0 for each setting, then more seeds for those within reach of the best."""
    spent, contenders = 0.0, []
    signal.alarm(_COMPILE_SECONDS)  # which ends this process, even in native code
    began, compiling = time.perf_counter(), 0.0
    for label, run in variants:
        if not contenders:
            signal.alarm(job.limit)
        prepared = time.perf_counter()
        result = run(0)
        finished = time.perf_counter()
        spent += result.seconds
        if prepared - began > 0.01 or not contenders:  # else this setting shares the last one's code
            compiling = prepared - began
        record = _score(job, result) | {"variant": label, "seed": 0}
        record |= {
            "first_call": compiling + finished - prepared,
            "compile": result.compile_seconds or compiling,
        }
        _append(log, record)
        contenders.append((label, run, 0.0 if record["mistakes"] else record["rate"]))
        began = time.perf_counter()

    best = max(rate for _, _, rate in contenders)
    for seed in range(1, job.seeds):
        for label, run, rate in contenders:
            if rate >= best / 2 and spent < job.enough:
                result = run(seed)
                spent += result.seconds
                _append(log, _score(job, result) | {"variant": label, "seed": seed})


def _score(job: Job, run: Run) -> Record:
    from arviz_stats.base import array_stats

    plan = job.plan
    if isinstance(plan, Optimising):
        elbo = float(np.mean(np.asarray(run.elbo)[-plan.steps // 10 :]))
        mistakes = [] if elbo > plan.least_elbo else [f"the ELBO ends at {elbo:.1f}"]
        return {"seconds": run.seconds, "rate": plan.steps / run.seconds, "elbo": elbo, "mistakes": mistakes}

    record: Record = {"seconds": run.seconds, "leapfrogs": run.leapfrogs}
    record["mistakes"] = [] if job.workload == "long_loop" else workloads.mistakes(job.workload, run.draws)
    if job.workload in ("bnn", "long_loop"):
        return record | {"rate": run.leapfrogs / run.seconds}
    found = workloads.scalars(run.draws)
    values = np.stack([found[parameter] for parameter in workloads.reference(job.workload)])
    ess = float(np.nan_to_num(array_stats.ess(values, method="bulk")).min())
    return record | {"ess": ess, "rate": ess / run.seconds}


def _append(log: Path, record: Record) -> None:
    with log.open("a") as file:
        file.write(json.dumps(record) + "\n")
