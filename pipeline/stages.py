"""data -> fit -> evaluate -> track. `stage=all` runs them in one process, and DVC runs them apart."""

import dataclasses
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from rich.console import RenderableType

from pipeline.fits.fitting import compare_fits, run_method, search
from pipeline.fits.result import Fit
from pipeline.inference.settings import Method
from pipeline.jobs import exports, output, reuse, terminal
from pipeline.jobs.crossvalidation import cross_validate, only_phases
from pipeline.jobs.job import Job
from pipeline.jobs.output import StagedResults
from pipeline.jobs.problem import Problem, make_data, pose
from pipeline.jobs.tracked import shortfall, tracked, tracked_fit
from pipeline.records.dataset import write_dataset
from pipeline.records.files import save_record
from pipeline.records.netcdf import load_posterior, save_posterior
from pipeline.records.ownership import DATASET, DRAWS, INPUTS
from pipeline.records.pictures import Pictures
from pipeline.records.progress import Progress, Update
from pipeline.records.publication import SUMMARY
from pipeline.records.report import STATUSES, Calibration
from pipeline.tracking import contents
from pipeline.tracking.writer import OpenRun, as_texts

FIT_FILES = ("posterior.nc", "report.npz", "pictures.npz", "model.npz", "parameters.csv")


def run_job(job: Job, is_logged: Callable[[str], bool] | None = None) -> str | None:
    """Run the job's stage, and publish its files.

    With `is_logged`, a job whose results are in `out`, and in the store, is skipped: their id is returned.
    """
    checkpoints = str(output.get_checkpoint_directory(job.out))
    job = dataclasses.replace(job, execution=dataclasses.replace(job.execution, checkpoints=checkpoints))
    with output.stage_results(job.out, _list_expected_files(job)) as results:
        dataset = make_data(job) if job.stage in ("all", "data") else reuse.read_stage_dataset(job)
        write_dataset(dataset, results.directory / DATASET)
        if job.stage == "data":
            reuse.write_stage_inputs(job, dataset, results.directory / INPUTS)
            results.select_kept = partial(reuse.select_current_files, job, dataset, None)
            results.publish()
            if failure := shortfall(job, results, None):
                raise failure
            return None
        with terminal.working("loading"):
            problem = pose(job, dataset)
            if is_logged and (earlier := reuse.find_finished_job(job, problem)) and is_logged(earlier):
                return earlier
        terminal.show_heading(job, problem.dataset.notes)
        results.select_kept = partial(reuse.select_current_files, job, dataset, problem)
        results.job = job.origin.id

        from pipeline.inference.checkpoints import remove_checkpoints_on_success

        with remove_checkpoints_on_success():
            if job.stage == "fit":
                for name in job.methods:
                    _store_draws(job, problem, name, results)
                results.publish()
            else:
                with tracked(
                    job, problem, results, "calibration" if job.datasets else "experiment"
                ) as parent:
                    ending = (_run_study if job.datasets else _run_experiment)(job, problem, parent, results)
    if job.stage != "fit":
        failure = shortfall(job, results, parent.tracker.failure)
        terminal.show_ending(dataclasses.replace(job, out=results.out), ending, failure)
    elif failure := shortfall(job, results, None):
        raise failure
    return None


def _list_expected_files(job: Job) -> list[str]:
    """Return the files that the job is sure to write."""
    if job.stage == "data":
        return [DATASET, INPUTS]
    if job.stage == "fit":
        return [DATASET, *(f"{DRAWS}/{name}{suffix}" for name in job.methods for suffix in (".nc", ".json"))]
    fits = ("svi",) if job.methods == ("auto",) else job.methods
    files = ("calibration.npz",) if job.datasets else FIT_FILES
    return [
        DATASET,
        SUMMARY,
        "report.html",
        "config.yaml",
        *(f"{fit}/{file}" for fit in fits for file in files),
    ]


def fit(job: Job, problem: Problem, method: Method, progress: Progress) -> Fit:
    context = _fit_context(job, problem, method)
    return run_method(**context, coords=problem.dataset.coords, progress=progress)


def evaluate(job: Job, problem: Problem, fitted: Fit, directory: Path) -> Pictures:
    """Score and judge a fit, and write its directory."""
    from pipeline.fits.pictures import make_pictures

    fitted.write_files(directory)
    prediction = fitted.predictions.get("test", fitted.training)
    pictures = make_pictures(
        problem.model, problem.dataset, fitted.posterior, prediction, execution=job.execution
    )
    save_record(pictures, directory / "pictures.npz")
    exports.write_tables(fitted.posterior, fitted.report, directory)
    return pictures


def _run_experiment(job: Job, problem: Problem, parent: OpenRun, results: StagedResults) -> RenderableType:
    from pipeline.plots.report import write_report

    pictures: dict[str, Pictures] = {}
    runs: dict[str, OpenRun] = {}

    def run(name: str, method: Method) -> Fit:
        with tracked_fit(job, parent, name, method, results) as (runs[name], progress):
            results.fingerprint = results.fingerprint or reuse.fingerprint_job(job, problem)
            fitted = (_stored_fit if job.stage == "evaluate" else fit)(job, problem, method, progress)
            if problem.dataset.folds:
                cross_validate(fitted, problem, lambda fold: fit(job, fold, method, only_phases(progress)))
            progress(Update("evaluate"))
            pictures[name] = results.write(lambda directory: evaluate(job, problem, fitted, directory / name))
            contents.log_fit(runs[name], fitted.posterior, fitted.report, pictures[name])
        return fitted

    def write_comparison(directory: Path) -> None:
        for name in changed:
            save_record(reports[name], directory / name / "report.npz")
        exports.write_summary(job.name, reports, best, problem.data_fingerprint, directory / SUMMARY)
        write_report(
            directory / "report.html",
            job.name,
            {name: (fitted.posterior, fitted.report, pictures[name]) for name, fitted in fits.items()},
            settings={name: as_texts(job.params(fitted.method)) for name, fitted in fits.items()},
            command=job.origin.command,
            notes=problem.dataset.notes,
        )

    if job.methods == ("auto",):
        fits = search(run, job.settings["svi"], job.settings["nuts"])  # type: ignore[arg-type]
    else:
        fits = {name: run(name, job.settings[name]) for name in job.methods}

    with terminal.working("comparing"):
        alone = {name: fitted.report for name, fitted in fits.items()}
        best = compare_fits(fits).best
        reports = {name: fitted.report for name, fitted in fits.items()}
        changed = [name for name in fits if reports[name] is not alone[name]]  # in verdict or advice
        results.write(write_comparison)
        for name in changed:
            contents.log_result(runs[name], reports[name])
            runs[name].log_files([results.directory / name / "report.npz"])
            runs[name].close("FINISHED")  # a new end time tells readers that it has changed
        verdict = min((report.verdict.status for report in reports.values()), key=STATUSES.index)
        parent.log(tags={"verdict": verdict, "best": best or "none"})
    return terminal.fits_ending({name: fitted.posterior for name, fitted in fits.items()}, reports, best)


def _run_study(job: Job, problem: Problem, parent: OpenRun, results: StagedResults) -> RenderableType:
    from pipeline.fits.simulation import run_calibration
    from pipeline.plots.report import write_study_report

    def run(name: str) -> Calibration:
        with tracked_fit(job, parent, name, job.settings[name], results) as (logged, progress):
            results.fingerprint = results.fingerprint or reuse.fingerprint_job(job, problem)
            study = run_calibration(
                problem.model,
                problem.dataset.train,
                job.settings[name],
                datasets=job.datasets or 0,
                seed=job.seed,
                execution=job.execution,
                test=problem.dataset.held_out.get("test"),
                progress=progress,
            )
            results.write(lambda directory: save_record(study, directory / name / "calibration.npz"))
            contents.log_result(logged, study)
        return study

    def write_comparison(directory: Path) -> None:
        exports.write_summary(job.name, studies, None, problem.data_fingerprint, directory / SUMMARY)
        write_study_report(directory / "report.html", job.name, studies, command=job.origin.command)

    studies = {name: run(name) for name in job.methods}
    results.write(write_comparison)
    verdict = min((study.verdict.status for study in studies.values()), key=STATUSES.index)
    parent.log(tags={"verdict": verdict})
    return terminal.studies_ending(studies)


def _store_draws(job: Job, problem: Problem, name: str, results: StagedResults) -> None:
    description = reuse.describe_draws(job, problem, job.settings[name])
    with terminal.progress_bar(name) as bar:
        posterior = fit(job, problem, job.settings[name], bar).posterior

    def write(directory: Path) -> None:
        save_posterior(posterior, directory / DRAWS / f"{name}.nc")
        reuse.write_metadata(description, directory / DRAWS / f"{name}.json")

    results.write(write)


def _stored_fit(job: Job, problem: Problem, method: Method, progress: Progress) -> Fit:
    if not reuse.can_reuse_draws(job, problem, method):
        fitted = fit(job, problem, method, progress)
        note = "Fitted again, as it cannot be established that the draws of stage=fit are of this model."
        fitted.posterior = dataclasses.replace(fitted.posterior, notes=(*fitted.posterior.notes, note))
        return fitted
    posterior = load_posterior(job.out / DRAWS / f"{method.name}.nc")
    if posterior.optimisation:
        trace = posterior.optimisation.elbo_trace
        progress(Update("optimise", len(trace), len(trace), trace))
    return Fit(posterior=posterior, **_fit_context(job, problem, method))


def _fit_context(job: Job, problem: Problem, method: Method) -> dict[str, Any]:
    return {
        "model": problem.model,
        "data": problem.dataset.train,
        "held_out": problem.dataset.held_out,
        "method": method,
        "seed": job.seed,
        "execution": job.execution,
        "judge": job.judge,
        "encoding": problem.dataset.encoding,
    }
