"""What a model asks of a table, by the names of its arguments."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from pipeline.data.grid import Cells, fold_name
from pipeline.data.scales import SUMMARIES
from pipeline.errors import PyrometerError

OFFERED = ("x", "y", "group", "groups", "classes", *SUMMARIES)
MEANINGS = {"x": "the features", "y": "the target"}


@dataclass(frozen=True)
class Needs:
    target_type: str = "number"
    arguments: tuple[str, ...] = ("x", "y")  # those that have no value yet, in order


def named_columns(cells: Cells, arguments: Sequence[str]) -> dict[str, str]:
    """The column `Dose (mg)` goes to an argument `dose_mg`."""
    named = {}
    for argument in (name for name in arguments if fold_name(name) not in OFFERED):
        key = fold_name(argument)
        matches = [name for name in cells.columns if "_".join(re.findall(r"\w+", fold_name(name))) == key]
        if len(matches) > 1 and argument not in matches:
            raise PyrometerError(
                f"{cells.path}: the columns {' and '.join(map(repr, matches))} each match the model's "
                f"argument {argument!r}. Rename one."
            )
        if matches:
            named[argument] = argument if argument in matches else matches[0]
    return named


def aliases_of(
    arguments: Sequence[str], named: dict[str, str], target: str, *, takes_columns: bool
) -> dict[str, str]:
    """`model(inputs, labels)` means `model(x, y)`, if it has just as many arguments left as it lacks."""
    left = [name for name in arguments if name not in (*OFFERED, *named)]
    has = {"x": takes_columns, "y": target in named.values()}
    lacking = [usual for usual in MEANINGS if not (usual in arguments or has[usual])]
    left.sort(key=lambda name: {"X": -1, "Y": 1}.get(name, 0))
    return dict(zip(left, lacking, strict=True)) if len(left) == len(lacking) else {}
