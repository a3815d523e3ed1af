"""What each of Hydra's launchers must be told, so that its jobs share the cores and find the store."""

import math
import os
import site
import sys
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from unittest import mock

from pipeline.errors import PyrometerError
from pipeline.fingerprint import is_user_file
from pipeline.jobs.job import Job
from pipeline.sweeps.processes import Sweep
from pipeline.tracking.store import database_file, resolve_uri

THREAD_LIMITS = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "VECLIB_MAXIMUM_THREADS")


@dataclass(frozen=True, kw_only=True)
class Plan:
    cores: int | None = None  # of each job
    overrides: list[str] = field(default_factory=list)
    many_machines: bool = False
    for_launcher: dict[str, str] = field(default_factory=dict)  # environment variables
    for_jobs: dict[str, str] = field(default_factory=dict)
    uses_submitit: bool = False


@contextmanager
def prepared(
    launcher: Mapping[str, Any],
    job: Job,
    jobs: int,
    scratch: Path,
    private_environment: Mapping[str, str] | None = None,
) -> Iterator[tuple[Sweep, list[str]]]:
    """The sweep, and overrides for its launcher. `job` stands for all `jobs`.

    The jobs get the variables in `private_environment` by a way that writes them to no file.
    """
    kind = launcher["_target_"].rpartition(".")[2]
    plans = {
        "JoblibLauncher": _joblib,
        "RayLauncher": _ray,
        "SlurmLauncher": _submitit,
        "LocalLauncher": _submitit,
    }
    plan = plans[kind](launcher, job.execution.cores, jobs, scratch) if kind in plans else Plan()
    if plan.many_machines and database_file(resolve_uri(job.tracking_uri)):
        raise PyrometerError(
            "Jobs on several machines cannot share a SQLite store. "
            "Set MLFLOW_TRACKING_URI or tracking.uri to an MLflow server."
        )
    # Where this process finds modules by name, as `python -m` does in the working directory.
    folders = [os.path.abspath(folder) for folder in sys.path if is_user_file(os.path.abspath(folder))]
    environment = {"PYTHONPATH": os.pathsep.join(folders), **plan.for_jobs}
    if plan.cores:
        environment |= dict.fromkeys(THREAD_LIMITS, str(plan.cores))
    if kind in plans:
        environment["TTY_COMPATIBLE"] = "0"  # progress bars of several jobs would overwrite each other
    launcher_environment = dict(plan.for_launcher)
    # submitit pickles the Sweep to a file, and its jobs inherit this process's environment.
    (launcher_environment if plan.uses_submitit else environment).update(private_environment or {})
    sweep = Sweep(
        id=uuid.uuid4().hex[:12],
        folder=Path.cwd(),
        cores=plan.cores,
        environment=environment,
        is_preemptible=plan.uses_submitit,
    )
    with mock.patch.dict(os.environ, launcher_environment):
        try:
            yield sweep, plan.overrides
        finally:
            if (
                kind == "RayLauncher" and "ray" in sys.modules
            ):  # its jobs' last lines would follow the summary
                sys.modules["ray"].shutdown()


def _joblib(launcher: Mapping[str, Any], cores: int | None, jobs: int, scratch: Path) -> Plan:
    from joblib import cpu_count, effective_n_jobs

    total, asked = cpu_count(), launcher["n_jobs"]
    workers = effective_n_jobs(asked) if asked != -1 else max(total // (cores or 1), 1)
    workers = min(workers, jobs)
    # One at a time: after some skipped jobs, joblib would take all for brief and hand them out in batches.
    overrides = [f"hydra.launcher.n_jobs={workers}", "hydra.launcher.batch_size=1"]
    return Plan(cores=cores or max(total // workers, 1), overrides=overrides)


def _ray(launcher: Mapping[str, Any], cores: int | None, jobs: int, scratch: Path) -> Plan:
    cores = cores or math.ceil(launcher["ray"]["remote"].get("num_cpus", 1))
    overrides = [f"++hydra.launcher.ray.remote.num_cpus={cores}"]
    # A cluster's workers do not inherit this process's environment.
    for_jobs = {name: value for name, value in os.environ.items() if name.startswith("MLFLOW_")}
    quiet = {"RAY_USAGE_STATS_ENABLED": "0"}
    if (launcher["ray"]["init"].get("address") or os.environ.get("RAY_ADDRESS", "local")) != "local":
        # The launcher would set this, which Ray refuses for a cluster that is already running.
        overrides.append("++hydra.launcher.ray.init.object_store_memory=null")
        return Plan(
            cores=cores, overrides=overrides, many_machines=True, for_launcher=quiet, for_jobs=for_jobs
        )
    # Unless its home folder has this file, Ray asks three clouds' metadata services where it is.
    (scratch / "ray_bootstrap_config.yaml").write_text("{}\n")
    on_loopback = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}  # else Ray swaps it for the LAN's address
    return Plan(
        cores=cores,
        overrides=overrides,
        for_launcher={**quiet, **on_loopback, "HOME": str(scratch), "PYTHONUSERBASE": site.getuserbase()},
        for_jobs={**for_jobs, "HOME": str(Path.home())},
    )


def _submitit(launcher: Mapping[str, Any], cores: int | None, jobs: int, scratch: Path) -> Plan:
    cores = cores or launcher["cpus_per_task"] or 1
    # It will hold each job's log.
    Path(launcher["submitit_folder"].partition("%")[0]).mkdir(mode=0o700, parents=True, exist_ok=True)
    return Plan(
        cores=cores,
        overrides=[f"hydra.launcher.cpus_per_task={cores}"],
        many_machines=launcher["_target_"].endswith("SlurmLauncher"),
        uses_submitit=True,
    )
