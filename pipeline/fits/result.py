"""One fit, with everything that follows from its draws computed on first use."""

import dataclasses
import math
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from pipeline.errors import PyrometerError
from pipeline.fits.importing import attribute_of
from pipeline.inference.predictive.row_blocks import Table
from pipeline.inference.settings import Data, Execution, Method, Model, require_choice
from pipeline.records.encoding import Encoding, Style
from pipeline.records.files import save_record
from pipeline.records.netcdf import save_posterior
from pipeline.records.ownership import list_fit_files
from pipeline.records.parameters import axis_labels, sample_shape, thin
from pipeline.records.posterior import Posterior, Prediction, Sites
from pipeline.records.publication import create_staging_directory, plan_publication, publish
from pipeline.records.report import Audit, Report, Summary, Verdict

if TYPE_CHECKING:
    import pandas as pd

    from pipeline.evaluation.scoring import Scored
    from pipeline.inference.predictive.prediction import Predictor

# On large data, predictions use as many draws as keep their number of values near this, but not too few.
PREDICTED_VALUES = 8_000_000
FEWEST_SCORED_DRAWS = 400
FEWEST_STREAMED_DRAWS = 1000  # a single row's interval needs more than a mean over rows does
STORED_PREDICTED_DRAWS = 500  # of held-out rows; the scores come from all of them
JUDGED_VALUES = 1000  # neighbouring rows say much the same, so a long table is judged on its first ones


@dataclass(kw_only=True, repr=False, eq=False)
class Fit:
    posterior: Posterior
    model: Model | None = None  # None for a fit that was read from disk
    data: Data = field(default_factory=dict)
    method: Method | None = None
    execution: Execution = field(default_factory=Execution)
    seed: int = 0
    held_out: Mapping[str, Data] = field(default_factory=dict)  # the model's arguments for "test" rows, ...
    judge: str = "auto"  # "parameters", "predictions", or the model's own attribute `judge`
    encoding: Encoding | None = None  # of the table that the data came from
    withheld: tuple[str, ...] = ()  # training arguments that a saved fit could not store

    @property
    def draws(self) -> Sites:
        return self.posterior.draws

    @property
    def engine(self) -> str:
        return self.posterior.engine

    @property
    def device(self) -> str:
        return self.posterior.device

    @property
    def seconds(self) -> dict[str, float]:
        return self.posterior.seconds

    @property
    def log_likelihood(self) -> Sites:
        """Of each training observation, [chain, draw, *batch]."""
        if self.training is None:
            return {}
        if self.training.other_rows:
            raise PyrometerError(
                "On data this large only some rows' log-likelihood is kept: see .training.log_likelihood and "
                ".training.rows. For all rows, use .report.loo or go through .predictive_blocks(data)."
            )
        return self.training.log_likelihood

    @cached_property
    def summary(self) -> Summary:
        from pipeline.evaluation.summary import summarise

        return summarise(self.draws, axis_labels(self.posterior), markov=self.posterior.optimisation is None)

    @cached_property
    def judged_on(self) -> str:
        return judged_on(self.model, self.judge)

    @cached_property
    def judged_draws(self) -> Sites:
        """What the verdict is about: the parameters, or a network's noise-free predictions."""
        if self.judged_on == "parameters":
            return self.draws
        from pipeline.inference.predictive.prediction import expected_values

        judged: Sites = {}
        for rows, data in {"train": self.data, **self.held_out}.items():
            values = expected_values(
                self.runnable_model(),
                data,
                self._for_rows(data),
                most=JUDGED_VALUES,
                execution=self.execution,
            )
            judged |= {f"{rows} prediction of {site}": expected for site, expected in values.items()}
        if not judged:
            raise PyrometerError("judge=predictions needs a model with an observed site.")
        return judged

    @cached_property
    def judged_summary(self) -> Summary:
        from pipeline.evaluation.summary import summarise

        if self.judged_on == "parameters":
            return self.summary
        return summarise(self.judged_draws, markov=self.posterior.optimisation is None)

    @cached_property
    def verdict(self) -> Verdict:
        from pipeline.evaluation.verdict import judge, judge_predictions

        settings = vars(self.method) if self.method else {}
        if self.judged_on == "parameters":
            return judge(self.posterior, self.summary, settings, self._audit())
        return judge_predictions(self.posterior, self.judged_summary, settings)

    @cached_property
    def training(self) -> Prediction | None:
        """Replicates and log-likelihood of the training rows, or of a subset; None if nothing is observed."""
        return self._scored["train"].kept if self.posterior.observed_sites else None

    @cached_property
    def predictions(self) -> dict[str, Prediction]:
        """On each set of held-out rows, or on a subset of a large one."""
        return {rows: self._scored[rows].kept for rows in self.held_out}

    @cached_property
    def report(self) -> Report:
        from pipeline.evaluation.report import make_report

        predicted = self.judged_summary if self.judged_on == "predictions" else None
        return make_report(self.posterior, self.summary, self.verdict, self._scored, predicted=predicted)

    def predict(
        self,
        rows: Any,
        *,
        levels: Sequence[float] = (0.5, 0.95),
        decimal: str | None = None,
        date_order: str | None = None,
        sheet: str | None = None,
        encoding: str | None = None,
    ) -> "pd.DataFrame":
        """Mean, sd and central intervals, or class probabilities, for each new row."""
        from pipeline.fits.forecast import forecast, read_rows

        if isinstance(rows, str | os.PathLike):
            rows = read_rows(self, Path(rows).expanduser(), sheet, encoding)
        return forecast(self, rows, levels, Style(decimal=decimal, date_order=date_order))

    def predictive(self, data: Data) -> Prediction:
        """Run the model on other keyword arguments, once for each draw. All the results are held at once."""
        data = self._with_summaries(data)
        return self._predictor(data).predict(data, self.seed)

    def predictive_blocks(self, data: Data) -> Iterator[Prediction]:
        """The same in consecutive blocks of rows, whose size is bounded."""
        from pipeline.inference.predictive.streaming import predict_blocks

        data = self._with_summaries(data)
        return predict_blocks(self._predictor(data, FEWEST_STREAMED_DRAWS), data, self.seed)

    def save(self, folder: str | Path) -> None:
        """Write posterior.nc, report.npz, model.npz and a predictive_<rows>.npz for each held-out set.

        They replace an earlier fit's files as a whole, and no other file.
        """
        directory = Path(folder).expanduser()
        with create_staging_directory(directory) as staging:
            self.write_files(staging)
            publish(
                staging, directory, lambda: plan_publication(staging, directory, list_fit_files(directory))
            )

    def write_files(self, directory: Path) -> None:
        from pipeline.fits.recipe import make_recipe

        report, recipe = self.report, make_recipe(self) if self.model is not None else None
        save_posterior(self.posterior, directory / "posterior.nc", self.training)
        save_record(report, directory / "report.npz")
        if recipe:
            save_record(recipe, directory / "model.npz")
        keep = max(STORED_PREDICTED_DRAWS // sample_shape(self.draws)[0], 1)
        for rows, kept in self.predictions.items():
            thinned = {
                name: thin(getattr(kept, name), keep) for name in ("draws", "log_likelihood", "other_rows")
            }
            save_record(dataclasses.replace(kept, **thinned), directory / f"predictive_{rows}.npz")  # type: ignore[arg-type]

    def __repr__(self) -> str:
        chains, draws = sample_shape(self.draws)
        sites = ", ".join(self.draws)
        return f"<Fit by {self.posterior.method} ({self.engine}): {chains} x {draws} draws of {sites}>"

    def _audit(self) -> Audit | None:
        if self.model is None:
            return None
        from pipeline.inference.audit import audit

        return audit(self.model, self.data, self.posterior, seed=self.seed, execution=self.execution)

    def runnable_model(self) -> Model:
        if self.model is None:
            raise PyrometerError("This fit has no model to run. Set its .model first.")
        return self.model

    @cached_property
    def _scored(self) -> dict[str, "Scored"]:
        from pipeline.evaluation.scoring import score
        from pipeline.inference.predictive.prediction import SCORED
        from pipeline.inference.predictive.streaming import predict_blocks

        training = {"train": self.data} if self.posterior.observed_sites else {}
        scored = {}
        for rows, data in {**training, **self.held_out}.items():
            predictor = dataclasses.replace(self._predictor(data), fields=SCORED)
            relative_ess = self._relative_ess(predictor.posterior) if rows in training else None
            scored[rows] = score(predict_blocks(predictor, data, self.seed), relative_ess=relative_ess)
        return scored

    def _relative_ess(self, used: Posterior) -> float:
        if self.posterior.optimisation or not np.isfinite(ess := self.judged_summary.ess_bulk).any():
            return 1.0
        return float(np.clip(np.nanmean(ess) / math.prod(sample_shape(used.draws)), 0.1, 1))

    def _predictor(self, data: Data, fewest_draws: int = FEWEST_SCORED_DRAWS) -> "Predictor":
        model, posterior = self.runnable_model(), self._for_rows(data)
        from pipeline.inference.predictive.prediction import EVERYTHING, Predictor

        values = count_rows(data, posterior.observed_sites)
        if data is self.data or not Table(data).rows:  # the model may hold its observations itself
            values = max(values, sum(map(math.prod, posterior.observed_shapes.values())))
        total = max(PREDICTED_VALUES // values, fewest_draws)
        draws = thin(self.draws, max(total // sample_shape(self.draws)[0], 4))
        return Predictor(model, dataclasses.replace(posterior, draws=draws), EVERYTHING, self.execution)

    def _with_summaries(self, data: Data) -> Data:
        """A model's defaults must not stand in for the training rows' means and sds."""
        from pipeline.data.scales import SUMMARIES

        return {**{key: self.data[key] for key in SUMMARIES if key in self.data}, **data}

    def _for_rows(self, data: Data) -> Posterior:
        from pipeline.inference.predictive.row_latents import posterior_for

        return posterior_for(data, self.runnable_model(), self.posterior, self.data)


def count_rows(data: Data, observed_sites: Sequence[str] = ()) -> int:
    """About how many values a model observes in these arguments."""
    sizes = [math.prod(getattr(data[site], "shape", ())) for site in observed_sites if site in data]
    return max(1, Table(data).rows, sum(sizes))


def judged_on(model: Model | None, judge: str) -> str:
    require_choice("judge", judge, ("auto", "parameters", "predictions"))
    if judge != "auto":
        return judge
    return "predictions" if attribute_of(model, "judge", None) == "predictions" else "parameters"
