"""Binds the functions that a config names to their settings, and matches the data to the model."""

import dataclasses
import difflib
import inspect
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

from pipeline.data.scales import SUMMARIES
from pipeline.errors import PyrometerError
from pipeline.fits.importing import find_function, parameters_of
from pipeline.jobs.job import Call, unknown_key
from pipeline.records.dataset import Arguments, Dataset
from pipeline.records.encoding import Encoding


def load_function(call: Call, group: str, folders: Sequence[Path] = ()) -> partial[Any]:
    function = find_function(call.path, folders)
    known, takes_any = parameters_of(function)
    for key in call.arguments:
        if key not in known and not takes_any:
            raise unknown_key(f"{group}.{key}", [f"{group}.{name}" for name in known])
    return partial(function, **call.arguments)


def match_arguments(dataset: Dataset, model: partial[Any], name: str) -> Dataset:
    """Keep the data that the model takes. Published data files often hold more."""
    known, takes_any = parameters_of(model.func)
    given = {**dataset.train, **model.keywords}
    if both := sorted(dataset.train.keys() & model.keywords.keys()):
        raise PyrometerError(f"{both[0]} is given twice: in the data, and as model.{both[0]}.")
    if table := dataset.encoding:
        _require_suited(table, model, name)
    offered = {*SUMMARIES, "groups", "classes"}  # a model need not want these
    if table and (table.named or table.aliases):
        offered |= {"x", "y", "group"}
    unused = [key for key in dataset.train if not (key in known or takes_any or key in offered)]
    absent = {key: parameter for key, parameter in known.items() if key not in given}
    for key, parameter in absent.items():
        # A misspelt `y=None` would otherwise fit the prior without a word.
        near = [
            other
            for other in unused
            if difflib.SequenceMatcher(None, key.lower(), other.lower()).ratio() > 0.8
        ]
        if parameter.default is parameter.empty or (near and parameter.default is None):
            hint = f" Is {near[0]!r} meant for it?" if near else ""
            held = ", ".join(dataset.train) or "nothing: set data.path"
            if table:
                held = "x, y, and each column under its own name"
            raise PyrometerError(f"The model {name} takes {key!r}, and the data hold {held}.{hint}")
    required = [
        key for key in dataset.train if key in known and known[key].default is inspect.Parameter.empty
    ]
    for rows, arguments in dataset.held_out.items():
        if lacking := [key for key in required if key not in arguments]:
            raise PyrometerError(f"The {rows} data lack {', '.join(lacking)}, which the model {name} takes.")

    def taken(arguments: Arguments) -> Arguments:
        return {key: value for key, value in arguments.items() if key in known or takes_any}

    notes = dataset.notes
    if table and table.group and unused == ["group"]:
        notes += (f"The model does not use the groups of {table.group.name!r}; model=hierarchical does.",)
    elif unused:
        defaults = f" It is given no {', '.join(absent)}." if absent else ""
        notes += (f"The model does not take {', '.join(unused)} from the data.{defaults}",)
    held_out = {rows: taken(arguments) for rows, arguments in dataset.held_out.items()}
    return dataclasses.replace(dataset, train=taken(dataset.train), held_out=held_out, notes=notes)


def _require_suited(table: Encoding, model: partial[Any], name: str) -> None:
    known, takes_any = parameters_of(model)
    required = {key for key, parameter in known.items() if parameter.default is parameter.empty}
    if "group" in required and not table.group:
        raise PyrometerError(f"The model {name} needs a group. Name its column: data.group=<column>.")
    if "x" in required and "group" not in required and not table.feature_names:
        raise PyrometerError(f"The model {name} needs at least one feature, and the table gives none.")
    if not (takes_any or known.keys() & table.target_arguments):  # it would fit the prior
        raise PyrometerError(
            f"The model {name} has no argument for the target. Call one y, or after {table.target.name!r}."
        )
