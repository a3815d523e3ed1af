"""A job's model and data, made and matched to each other."""

import dataclasses
import uuid
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pipeline.errors import PyrometerError
from pipeline.fingerprint import compute_fingerprint
from pipeline.fits.importing import attribute_of, home_of, parameters_of, source_of
from pipeline.jobs.job import Job
from pipeline.jobs.loading import load_function, match_arguments
from pipeline.records.dataset import Dataset, pack, unpack
from pipeline.redaction import redact_text

if TYPE_CHECKING:
    from pipeline.data.needs import Needs


@dataclass(frozen=True, kw_only=True)
class Problem:
    """A model, and the data as it takes them. The fingerprints of its code predate any call of the model."""

    model: partial[Any]
    model_name: str
    dataset: Dataset
    data_hash: str  # of all that was read, so that different models share it
    data_fingerprint: str | None
    code_fingerprint: str | None
    software_fingerprint: str | None

    @property
    def hashes(self) -> dict[str, str]:
        """The MLflow tags by which runs are compared. A model that has no fingerprint equals no other."""
        return {"data_hash": self.data_hash, "model_hash": (self.code_fingerprint or uuid.uuid4().hex)[:16]}

    @cached_property
    def model_fingerprint(self) -> str | None:
        """Of the model's code and settings, and of its density, which shows what it reads as it runs."""
        from pipeline.inference.probes import probe_model

        code = self.code_fingerprint
        return code and compute_fingerprint(code, probe_model(self.model, self.dataset.train))

    def folds(self) -> Iterator[Problem]:
        for make in self.dataset.folds:
            yield dataclasses.replace(self, dataset=match_arguments(make(), self.model, self.model_name))


def load_data_function(job: Job) -> tuple[partial[Any], Callable[[], Needs] | None]:
    """Return the job's data function with its settings, and its `model_needs` argument if it takes one."""
    make = load_function(job.data, "data", _folders(job))
    return make, partial(_needs, job) if "model_needs" in parameters_of(make)[0] else None


def make_data(job: Job) -> Dataset:
    make, model_needs = load_data_function(job)
    made = make(model_needs=model_needs) if model_needs else make()
    if isinstance(made, dict):
        made = Dataset(train=made)
    elif isinstance(made, tuple) and len(made) == 2 and all(isinstance(part, dict) for part in made):
        made = Dataset(train=made[0], held_out={"test": made[1]})
    if not isinstance(made, Dataset):
        raise PyrometerError(
            f"{job.data.path} must return the model's arguments as a dict, two such dicts for the training "
            "and the test rows, or a Dataset."
        )
    if made.folds and (job.stage != "all" or job.datasets):
        raise PyrometerError("data.folds needs stage=all, and cannot be part of a calibration study.")
    try:  # as they come back from dataset.npz: tensors and pandas columns become arrays
        train, held_out = unpack(pack(made.train)), unpack(pack(made.held_out))
    except TypeError as error:
        raise PyrometerError(f"{job.data.path} must return numbers, text and arrays: {error}.") from error
    return dataclasses.replace(
        made, train=train, held_out=held_out, notes=tuple(map(redact_text, made.notes))
    )


def pose(job: Job, dataset: Dataset) -> Problem:
    model = _load_model(job)
    return Problem(
        model=model,
        model_name=job.model_name,
        dataset=match_arguments(dataset, model, job.model_name),
        data_hash=dataset.data_hash,
        data_fingerprint=dataset.fingerprint,
        code_fingerprint=compute_fingerprint(model, source_of(home_of(model.func)[0])),
        software_fingerprint=compute_fingerprint(model, include_software=True) if job.origin.sweep else None,
    )


def _load_model(job: Job) -> partial[Any]:
    import torch

    # A module that the model's file builds draws its initial weights as it is imported.
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(job.seed)
        return load_function(job.model, "model", _folders(job))


def _needs(job: Job) -> Needs:
    from pipeline.data.needs import Needs

    model = _load_model(job)
    unset = [
        name
        for name, item in parameters_of(model)[0].items()
        if item.default is None or item.default is item.empty
    ]
    return Needs(attribute_of(model, "target", "number"), tuple(n for n in unset if n not in model.keywords))


def _folders(job: Job) -> list[Path]:
    """A config folder's files may name code that is in it or beside it, so that it works from anywhere."""
    return [folder, folder.parent] if (folder := job.origin.config_dir) else []
