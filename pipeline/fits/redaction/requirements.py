"""Refuses the predictions for which a redacted fit lacks something, so that no placeholder affects one."""

from typing import Any

import numpy as np

from pipeline.errors import PyrometerError
from pipeline.fits.recipe import EAGER, Redaction, hash_argument
from pipeline.fits.redaction.placeholders import to_numeric_array
from pipeline.fits.result import Fit
from pipeline.inference.settings import Data

HOW_TO_GET_ROWS = "Load the fit from the run's out directory, or fit again with tracking.log_data=true."


def require_model(redaction: Redaction | None) -> None:
    if redaction and redaction.failure:
        raise PyrometerError(
            f"The tracking store has no training rows of this fit, and it cannot predict without them: "
            f"{redaction.failure}. {HOW_TO_GET_ROWS}"
        )


def check_arguments(fit: Fit, redaction: Redaction, data: Data) -> None:
    """`data` holds the model's arguments for new rows, in which placeholders may have been carried over."""
    from pipeline.inference.predictive.replay import replaying

    def find_missing(names: tuple[str, ...]) -> list[str]:
        return [name for name in names if data.get(name, fit.data[name]) is fit.data[name]]

    model = fit.runnable_model()
    missing, missing_priors = map(find_missing, (redaction.required_arguments, redaction.prior_arguments))
    if missing_priors and not missing:
        with replaying(model, data, fit.posterior, EAGER) as replay:
            missing = missing_priors if replay.changed else []
    if missing:
        raise PyrometerError(
            f"The tracking store lacks the values of {', '.join(missing)}, which this prediction needs. "
            f"Give them with the new rows, as a dict or JSON. Or: {HOW_TO_GET_ROWS}"
        )
    if any(_may_be_training_rows(data.get(name), digest) for name, digest in redaction.row_hashes.items()):
        raise PyrometerError(
            f"These are the training rows, whose fitted values of {', '.join(redaction.local_latents)} the "
            f"tracking store lacks. {HOW_TO_GET_ROWS}"
        )


def _may_be_training_rows(value: Any, training_hash: str) -> bool:
    """An absent or all-NaN argument is a target to predict, and so does not tell the rows apart."""
    array = to_numeric_array(value)
    is_unobserved = value is None or (array is not None and bool(np.isnan(array).all()))
    return is_unobserved or hash_argument(value) == training_hash
