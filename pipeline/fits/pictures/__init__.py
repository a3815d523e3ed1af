"""Runs the model where a picture needs it. A fit's pictures follow from its sites and data alone."""

from collections.abc import Callable
from typing import Any

from pipeline.fits.pictures.curves import make_curves
from pipeline.fits.pictures.landscape import make_landscape
from pipeline.fits.pictures.rows import make_group_means, make_predictive, make_scatter
from pipeline.fits.pictures.subjects import Fitted, NotDrawn, find_columns
from pipeline.inference.predictive.prediction import training_error
from pipeline.inference.settings import Execution, Model
from pipeline.records.dataset import Dataset
from pipeline.records.pictures import Pictures
from pipeline.records.posterior import Posterior, Prediction


def make_pictures(
    model: Model,
    dataset: Dataset,
    posterior: Posterior,
    prediction: Prediction | None,
    *,
    execution: Execution | None = None,
) -> Pictures:
    """`prediction` is on the test rows if the data set has them, else on the training rows."""
    fitted = Fitted(model, dataset.train, posterior, execution or Execution())
    makers: dict[str, Callable[[], Any]] = {"landscape": lambda: make_landscape(fitted)}
    if prediction:
        makers["predictive"] = lambda: make_predictive(prediction)
        if columns := find_columns(dataset, prediction):
            curves = "class_curves" if columns.classes else "functions"
            makers[curves] = lambda: make_curves(fitted, columns)
            makers["scatter"] = lambda: make_scatter(dataset, columns)
            makers["group_means"] = lambda: make_group_means(dataset, prediction, columns)
    if posterior.optimisation and posterior.observed_sites:
        makers["training_error"] = lambda: training_error(
            model, dataset.train, posterior, execution=fitted.execution
        )
    made, omitted = {}, {}
    for name, make in makers.items():
        try:
            made[name] = make()
        except NotDrawn as reason:
            omitted[name] = str(reason)
        except Exception as error:  # a model may refuse points far from its data, which must not cost the fit
            first_line = str(error).partition("\n")[0][:200]
            omitted[name] = f"making it raised {type(error).__name__}: {first_line}"
    return Pictures(**made, truth=dataset.truth, omitted=omitted)
