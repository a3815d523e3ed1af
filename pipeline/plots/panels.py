"""The panels that the report and the dashboard are made of: what each shows, and which records it needs."""

import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass

from pipeline.errors import PyrometerError
from pipeline.plots import (
    chains,
    classes,
    contrasts,
    landscape,
    optimisation,
    posteriors,
    predictions,
    studies,
    tables,
)
from pipeline.plots.chart import Content
from pipeline.plots.fit import Fit
from pipeline.records.report import Calibration, Report

LISTED_SITES = 10


@dataclass(frozen=True)
class Drawn:
    title: str
    caption: str
    contents: Sequence[Content]  # empty if the panel does not apply
    problems: Sequence[str] = ()

    @property
    def file_name(self) -> str:
        return re.sub(r"\W+", "_", self.title.lower()) + ".csv"


@dataclass(frozen=True)
class Panel:
    title: str
    caption: str
    figure: Callable[..., Content | list[Content]]  # of the fits, and of the parameters if it takes them
    needs: tuple[str, ...] = ()  # the records of a fit that must be readable
    applies: Callable[[Fit], object] = lambda fit: True
    takes_parameters: bool = False
    picture: str = ""  # the field of Pictures that it draws

    def draw(self, fits: Sequence[Fit], parameters: Sequence[str] = ()) -> Drawn:
        """A fit that cannot be read is named and left out; the others are still drawn."""
        usable, problems = [], []
        for fit in fits:
            try:
                if self.picture and (reason := fit.pictures.omitted.get(self.picture)):
                    problems.append(f"Not drawn for {fit.name}: {reason}")
                elif self.applies(fit) and all(getattr(fit, record) for record in self.needs):
                    usable.append(fit)
            except PyrometerError as error:
                problems.append(f"{fit.name}: {error}")
        arguments = (usable, parameters) if self.takes_parameters else (usable,)
        try:
            made = self.figure(*arguments) if usable else None
        except Exception as error:  # records that load but make no sense must not cost the page or the run
            made = None
            problems.append(f"This panel could not be drawn. {type(error).__name__}: {error}")
        contents = [item for item in (made if isinstance(made, list) else [made]) if item is not None]
        return Drawn(self.title, self.caption, contents, problems)


def _is_svi(fit: Fit) -> bool:
    return fit.method == "svi"


def _is_mcmc(fit: Fit) -> bool:
    return fit.method != "svi"


def _own(fit: Fit, parameters: Sequence[str]) -> list[str]:
    return [name for name in parameters if name in fit.places]


def _scores(fits: Sequence[Fit], *, of_computation: bool) -> Content:
    def shown(key: str) -> bool:  # the sds are in the table of folds
        return (key in tables.COMPUTATION) == of_computation and not key.endswith("_sd")

    return tables.scores({fit.name: {k: v for k, v in fit.metrics.items() if shown(k)} for fit in fits})


def _describe_withheld(fits: Sequence[Fit]) -> list[Content]:
    reports: dict[str, Report] = {}
    for fit in fits:
        with suppress(PyrometerError):  # the panels that need the report say that it cannot be read
            reports |= {fit.name: fit.report} if fit.report.rows_withheld else {}
    if not reports:
        return []
    sites = list(dict.fromkeys(site for report in reports.values() for site in report.withheld_sites))
    listed = ", ".join(sites[:LISTED_SITES]) + (", ..." if len(sites) > LISTED_SITES else "")
    return [
        f"The tracking store has no row of the data of {', '.join(reports)}. Absent: the plots of the data, "
        "predictive bands and curves, group means, single rows, replicates, residuals and leave-one-out; "
        f"the notes on how the data were read{f'; and the draws of {listed}' if sites else ''}. "
        "The report.html in the run's out directory has them. To see them here, fit again with "
        "tracking.log_data=true.",
    ]


WITHHELD = Panel("Data rows are withheld", "", _describe_withheld)
SCORES = Panel(
    "Predictive scores",
    "Means over the test rows, in the target's units. LOO sums over the training rows.",
    lambda fits: _scores(fits, of_computation=False),
)
FOLDS = Panel(
    "Cross-validation",
    "Each fold is scored by a fit that had not seen it. The test scores pool all the folds' rows.",
    tables.folds,
    ("report",),
    lambda fit: "folds" in fit.metrics,
)
DIAGNOSTICS = Panel(
    "Computation",
    "Whether each fit found the posterior, and what it cost.",
    lambda fits: _scores(fits, of_computation=True),
)
DIFFERENCES = Panel("Settings that differ", "", lambda fits: tables.settings(fits, only_differing=True))
SETTINGS = Panel("Settings", "", lambda fits: tables.settings(fits, only_differing=False))
SUMMARY = Panel("Parameters", "", tables.parameters, ("report",))
DENSITIES = Panel(
    "Posteriors",
    "Under each density are its median and central 95% interval.",
    posteriors.densities,
    ("posterior",),
    takes_parameters=True,
)
FOREST = Panel(
    "Intervals",
    "Medians, with central 50% and 95% intervals. Parameters of very different scales get an axis each.",
    posteriors.forest,
    ("report",),
    takes_parameters=True,
)
PAIRS = Panel(
    "Pairs",
    "Up to four of the parameters. Divergences that gather in one place show where the sampler fails.",
    posteriors.pairs,
    ("posterior",),
    takes_parameters=True,
)
CONTOURS = Panel(
    "The target and the fits",
    "Grey contours lie where a Gaussian's would at 0.5 to 2.5 sds; a guide's ellipses are at 1 and 2 sds. "
    "The slider replays the optimisation, from the guide's means and sds.",
    landscape.contours,
    ("posterior",),
    lambda fit: fit.pictures.landscape,
    picture="landscape",
)
SVI_ERROR = Panel(
    "SVI against MCMC",
    "A fit is right where its points lie in the grey ranges. Bars span two Monte Carlo errors either side. "
    "The table has the correlations that differ most.",
    contrasts.svi_error,
    ("report",),
)
BANDS = Panel(
    "Predictive bands",
    "The median, with central 50% and 95% predictive intervals.",
    predictions.bands,
    picture="functions",
)
FUNCTIONS = Panel(
    "Sampled functions",
    "The model's noise-free prediction at ten draws, also beyond the data.",
    predictions.sampled_functions,
    ("pictures",),
)
CALIBRATION = Panel(
    "Calibration",
    "A calibrated model's coverage follows the diagonal, and its histogram is flat. "
    "This tests the model's predictions, not whether the fit found the posterior.",
    predictions.calibration,
    ("report",),
)
CLASS_CURVES = Panel(
    "Class probabilities",
    "The posterior's median and central 95% interval.",
    classes.curves,
    picture="class_curves",
)
RELIABILITY = Panel(
    "Reliability",
    "Rows are binned by predicted probability. A calibrated model's 95% bars mostly cross the diagonal.",
    classes.reliability,
    ("report", "pictures"),
)
CONFUSION = Panel(
    "Confusion",
    "Test rows, or training rows if there are none, by observed and likeliest class.",
    classes.confusion,
    ("report", "pictures"),
)
GROUPS = Panel(
    "Groups",
    "Each group's mean in the test rows (else the training rows), with its 95% predictive interval.",
    predictions.group_means,
    picture="group_means",
)
ROWS = Panel(
    "Predictions of single rows",
    "Rows from across the test set, or the training set if there is none.",
    predictions.row_densities,
    ("pictures",),
)
REPLICATES = Panel(
    "Replicated data",
    "Each thin line is a data set that the fitted model made.",
    predictions.replicates,
    picture="predictive",
)
RESIDUALS = Panel("Residuals", "", predictions.residuals, ("report",))
DATA = Panel("Data", "The target against each feature.", predictions.data, picture="scatter")
LOO = Panel(
    "Leave-one-out",
    "Expected log predictive density: higher is better, and a difference under 4 is small. "
    "A row above the dashed line has an unreliable estimate.",
    contrasts.leave_one_out,
    ("report",),
)
COST = Panel(
    "Accuracy against time",
    "Time includes warm-up but not compilation. Higher is better for the log-likelihood alone.",
    contrasts.accuracy_against_time,
)
ELBO = Panel(
    "ELBO",
    "Single steps are faint, and their local mean is solid. The axis is linear near the best value and "
    "logarithmic far below it.",
    optimisation.elbo,
    ("posterior",),
    _is_svi,
)
GUIDE_PATH = Panel(
    "The guide's path",
    "Its mean and sd of each latent parameter, over the steps.",
    optimisation.guide_path,
    ("posterior",),
    _is_svi,
    takes_parameters=True,
)
TRAINING_ERROR = Panel(
    "Training error",
    "At the guide's mean.",
    optimisation.training_error,
    ("posterior",),
    _is_svi,
    picture="training_error",
)
TRACES = Panel(
    "Chains",
    "Each chain beside its density; the grey range is the central 95% interval.",
    lambda fits, parameters: [chains.traces(fit, _own(fit, parameters)) for fit in fits],
    ("posterior",),
    _is_mcmc,
    takes_parameters=True,
)
RANKS = Panel(
    "Ranks",
    "Chains that have mixed have flat histograms.",
    lambda fits, parameters: [chains.ranks(fit, _own(fit, parameters)) for fit in fits],
    ("posterior",),
    _is_mcmc,
    takes_parameters=True,
)
ENERGY = Panel(
    "Energy",
    "If the changes are much narrower than the energies, the sampler explores the tails slowly.",
    lambda fits: [chains.energy(fit) for fit in fits],
    ("posterior",),
    _is_mcmc,
)

PREDICTIONS = (
    BANDS,
    CLASS_CURVES,
    FUNCTIONS,
    CALIBRATION,
    RELIABILITY,
    CONFUSION,
    GROUPS,
    ROWS,
    REPLICATES,
    RESIDUALS,
    DATA,
)
OPTIMISATION = (ELBO, GUIDE_PATH, TRAINING_ERROR)


def study_panels(found: Mapping[str, Calibration]) -> list[Drawn]:
    """Of a calibration study, by the name of each method."""
    return [
        Drawn(
            "Ranks of the true values",
            "A right method's curves all stay in the band. A peak and then a trough mean too narrow "
            "a posterior, the reverse too wide a one, and a single hump a shifted one.",
            [studies.rank_ecdfs(found)],
        ),
        Drawn(
            "Coverage",
            "The line is the mean over the quantities, and its band runs from the lowest to the highest.",
            [studies.coverage(found)],
        ),
        Drawn("Scores", "", [tables.scores({name: study.metrics for name, study in found.items()})]),
        Drawn("Quantities", "", [studies.quantities(found)]),
    ]
