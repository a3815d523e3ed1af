"""Finds a saved fit and reads it back. No stored code runs until the fit is asked to predict."""

import json
import re
import warnings
from collections.abc import Callable
from functools import cached_property
from pathlib import Path

from pipeline.errors import PyrometerError
from pipeline.fits.importing import find_function
from pipeline.fits.recipe import PredictionWarning, Recipe, bind_model
from pipeline.fits.redaction.requirements import HOW_TO_GET_ROWS, check_arguments, require_model
from pipeline.fits.result import Fit
from pipeline.fits.stored_code import authorize_code, import_model
from pipeline.inference.settings import Data, Execution, Model
from pipeline.records.dataset import unpack
from pipeline.records.files import complete_publications, load_record, readable
from pipeline.records.format import require_format
from pipeline.records.netcdf import load_posterior, load_training
from pipeline.records.posterior import Posterior, Prediction
from pipeline.records.publication import read_consistently
from pipeline.records.report import STATUSES, Report

RUN_HINT = "Give the folder of a run or of a fit, or a run id."
Files = Callable[[str], Path]  # from the name of one of a fit's files to its place


class StoredFit(Fit):
    """A fit whose log-likelihood and verdict come from its files. `name` says which fit of its run it is."""

    def __init__(
        self, name: str, files: Files, model: Model | str | None, *, trust_code: bool = False
    ) -> None:
        super().__init__(posterior=load_posterior(files("posterior.nc")))
        self.name, self._files, self._given = name, files, model
        self._trust_code, self._file_version = trust_code, _get_file_version(files("posterior.nc"))
        self.report = load_record(Report, files("report.npz"))
        self.verdict, self.summary = self.report.verdict, self.report.parameters
        self.judged_on = self.report.judged_on
        self._recipe = load_record(Recipe, files("model.npz"))
        self.data, self.withheld = unpack(self._recipe.data), self._recipe.withheld
        self.local_latents = self._recipe.redaction.local_latents if self._recipe.redaction else ()
        self.encoding, self.seed = self._recipe.encoding, self._recipe.seed
        self.execution = Execution(engine=self._recipe.engine)

    @cached_property
    def training(self) -> Prediction | None:
        if self.report.rows_withheld:
            raise PyrometerError(f"The tracking store has no training rows of this fit. {HOW_TO_GET_ROWS}")
        training = load_training(path := self._files("posterior.nc"))
        if _get_file_version(path) != self._file_version:
            raise PyrometerError(f"{path} was replaced after this fit was loaded. Load it again.")
        return training

    def runnable_model(self) -> Model:
        if self.model is not None:
            raise PyrometerError(
                "Give a saved fit its model as pipeline.load(..., model=...), which checks it."
            )
        return self._restored

    def authorize_code(self) -> str | None:
        """Raise if the code that the fit names may not run. Else return a notice of it, if one is due."""
        require_model(self._recipe.redaction)
        if self._given is not None:
            return None
        return authorize_code(self._recipe, self._files("model.npz").parent, trust_code=self._trust_code)

    @cached_property
    def _restored(self) -> Model:
        self.authorize_code()
        given = find_function(self._given) if isinstance(self._given, str) else self._given
        function = import_model(self._recipe) if given is None else given
        model, notes = bind_model(self._recipe, self.posterior, function, given=given is not None)
        for note in notes:
            warnings.warn(note, PredictionWarning, stacklevel=1)
        return model

    def _for_rows(self, data: Data) -> Posterior:
        if (redaction := self._recipe.redaction) is None:
            return super()._for_rows(data)
        check_arguments(self, redaction, data)
        return self.posterior  # it has no latent site of the training rows

    def save(self, folder: str | Path) -> None:
        raise PyrometerError("This fit is saved already. To have it elsewhere, copy its folder.")


def load(
    run: str | Path,
    model: Model | str | None = None,
    *,
    tracking_uri: str | None = None,
    trust_code: bool = False,
) -> StoredFit:
    """Read a fit, given its folder, its run's folder, or the MLflow id of either.

    Of a run, this is the fit to use, or else the least doubtful. `model` is needed to predict only where
    the fit cannot find its own, and is checked against it. `trust_code` lets code run that another user
    stored in the fit.
    """
    if not isinstance(trust_code, bool):
        raise PyrometerError(f"trust_code must be True or False, not {trust_code!r}.")
    path = Path(run).expanduser()
    if not path.exists() and re.fullmatch("[0-9a-f]{6,32}", str(run)):
        return StoredFit(*_tracked_fit(str(run), tracking_uri), model, trust_code=trust_code)
    complete_publications(path.parent)  # `path` may be a file that is still to be moved into place
    complete_publications(path)
    directory = path.parent if path.is_file() else path
    run_directory = directory.resolve().parent if (directory / "posterior.nc").exists() else directory

    def read_fit() -> StoredFit:
        found = _find_fit_directory(directory)
        return StoredFit(found.resolve().name, found.absolute().joinpath, model, trust_code=trust_code)

    return read_consistently(run_directory, lambda: read_consistently(directory, read_fit))


def _find_fit_directory(directory: Path) -> Path:
    if not (directory / "posterior.nc").exists():
        if not (directory / "summary.json").exists():
            inner = [
                file.parent
                for name in ("summary.json", "posterior.nc")
                for file in directory.glob(f"*/{name}")
            ]
            hint = f"Choose one of {', '.join(map(str, sorted(inner)[:10]))}." if inner else RUN_HINT
            raise PyrometerError(f"There is no fit in {directory}. {hint}")
        return directory / _fit_to_use(directory / "summary.json")
    return directory


def _get_file_version(path: Path) -> tuple[int, int]:
    status = path.stat()
    return status.st_size, status.st_mtime_ns


def _fit_to_use(path: Path) -> str:
    with readable(path):
        summary = json.loads(path.read_bytes())
        require_format(summary["format"], path)
        doubt = {
            name: (STATUSES.index(fit["verdict"]), name.startswith("svi"))
            for name, fit in reversed(summary["fits"].items())  # of equals, the last try
        }
        return str(summary["best"] or min(doubt, key=doubt.__getitem__))


def _tracked_fit(prefix: str, uri: str | None) -> tuple[str, Files]:
    """An id may be cut short, as `pyrometer runs` lists it."""
    from pipeline.tracking.reader import Store

    store = Store(uri)
    found = [store.run(prefix)] if len(prefix) == 32 else [r for r in store.runs() if r.id.startswith(prefix)]
    if len(found) != 1:
        raise PyrometerError(f"There is no folder {prefix}, and {len(found)} runs have an id that starts so.")
    run = found[0]
    if run.status != "finished":
        raise PyrometerError(f"The run {prefix} has not finished: its status is {run.status}.")
    if run.kind != "fit":
        name = _fit_to_use(store.artifact(run, "summary.json"))
        run = next((fit for fit in store.runs(parent=run.id) if fit.name == name), run)
    return run.name, lambda name: store.artifact(run, name)
