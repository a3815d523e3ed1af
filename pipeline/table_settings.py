"""Which settings of the table reader are text."""

import ast
import re
from functools import cache
from pathlib import Path

TABLE_READER = "pipeline.data.table:read_table"


@cache
def get_text_settings() -> dict[str, bool]:
    """Return, by key, whether each text parameter of `read_table` also takes a list.

    The signature is read from the source: importing it would load pandas, which --help does without.
    """
    module = ast.parse((Path(__file__).parent / "data" / "table.py").read_bytes())
    (function,) = (node for node in module.body if getattr(node, "name", None) == "read_table")
    assert isinstance(function, ast.FunctionDef)
    annotations = {
        f"data.{parameter.arg}": ast.unparse(parameter.annotation)
        for parameter in (*function.args.args, *function.args.kwonlyargs)
        if parameter.annotation
    }
    return {
        key: not re.fullmatch(r"((str|Path|None|Literal\[.*\])( \| )?)+", annotation)
        for key, annotation in annotations.items()
        if not re.search(r"\b(int|float|bool|Callable|dict|Mapping)\b", annotation)
    }
