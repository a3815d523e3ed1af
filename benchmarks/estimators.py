"""The noise in one particle's ELBO gradient under each `svi.estimator`, at one and the same guide.

python -m benchmarks.estimators
"""

import time

import numpy as np
import torch

from pipeline.data.synthetic import linear_rows
from pipeline.inference.densities import Densities
from pipeline.inference.engine import Engine
from pipeline.inference.model.bound import BoundModel
from pipeline.inference.model.program import open_program
from pipeline.inference.settings import ESTIMATORS, SVI, Execution, Model
from pipeline.inference.variational.ascent import Ascent
from pipeline.inference.variational.guides import AutomaticGuide, Frame
from pipeline.inference.variational.minibatch import Minibatches
from pipeline.models.linear import linreg
from pipeline.models.network import network
from pipeline.records.dataset import Arguments
from pipeline.records.posterior import Array
from pipeline.records.progress import silent
from pipeline.samplers.batch import evaluate_many


def make_guide(bound: BoundModel, method: SVI, *, compiled: bool = True) -> AutomaticGuide:
    """A diagonal guide at the same start for every estimator."""
    start = 0.5 * torch.sin(torch.arange(1.0, bound.size + 1))
    densities = Densities(bound, Engine(Execution(cores=1), compiled=compiled))
    frame = Frame(torch.zeros(bound.size), torch.ones(bound.size))
    return AutomaticGuide(densities, Minibatches(bound, method.batch_size, start), method, start, frame)


def particles(guide: AutomaticGuide, vector: Array, count: int) -> tuple[Array, float]:
    """The ELBO and its gradient of each particle, [particle, 1 + parameter]; and CPU seconds."""
    objective = guide.engine.compile(guide.elbo_and_gradient, torch.tensor(vector))
    objective.check(vector[None])
    began = time.process_time()
    values = evaluate_many(objective, vector, np.arange(count, dtype=np.uint64), 1 + len(vector), cores=1)
    return values, time.process_time() - began


def compare(name: str, model: Model, data: Arguments, batch_size: int | None, count: int = 4000) -> None:
    vector, cells = None, []
    for estimator in ESTIMATORS:
        with open_program(model, data, seed=0, device="cpu") as program:
            guide = make_guide(BoundModel(program), SVI(estimator=estimator, batch_size=batch_size))
            if vector is None:
                ascent = Ascent(guide, particles=1, total=None, seed=0, progress=silent)
                ascent.run(4000, 0.01)
                vector, _ = ascent.run(1000, 0.01)
            values, seconds = particles(guide, vector, count)
        cells.append(f"{values[:, 1:].var(axis=0).sum():,.0f} ({1e6 * seconds / count:.0f} µs)")
    print("|", " | ".join([name, str(batch_size or "all"), *cells]), "|", flush=True)


def main() -> None:
    print("| model | rows a step |", " | ".join(ESTIMATORS), "|\n|---|---|---|---|---|")
    rows = linear_rows(rows=1000, features=8, noise=0.3).train
    curved = {**rows, "y": np.sin(rows["y"] / 2) + 0.1 * np.random.default_rng(0).normal(size=1000)}
    for batch_size in (None, 100):
        compare("linreg", linreg, rows, batch_size)
        compare("bnn", network, curved, batch_size)


if __name__ == "__main__":
    main()
