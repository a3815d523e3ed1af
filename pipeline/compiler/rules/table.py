"""The table of rules. A rule takes an ATen operation's arguments, with symbols for tensors.

It is found by the operation's name, whatever the overload; the in-place and `out=` forms share it.
Views need no rule: the recorder reads their strides.
"""

from collections.abc import Callable
from typing import Any, Protocol, TypeVar

from pipeline.compiler.rules.tensor import Symbol

Rule = TypeVar("Rule", bound=Callable[..., Any])
RULES: dict[str, Callable[..., Any]] = {}
WITH_CONTEXT: set[str] = set()


class Context(Protocol):
    """The operation being recorded, for the few rules that need more than symbols."""

    @property
    def args(self) -> tuple[Any, ...]:
        """Its real arguments."""

    @property
    def result(self) -> Any:
        """Its real result."""

    def guard(self, condition: Symbol) -> None:
        """The recording holds only where this is true."""


def rule(*names: str, context: bool = False) -> Callable[[Rule], Rule]:
    """With `context`, the rule takes a Context before the operation's own arguments."""

    def register(function: Rule) -> Rule:
        RULES.update(dict.fromkeys(names, function))
        WITH_CONTEXT.update(names if context else ())
        return function

    return register
