"""All that a sampler or an optimiser knows of a model."""

from typing import NoReturn, Protocol


class Density(Protocol):
    """A native function, safe to call from several threads at once:

        int32 evaluate(void *context, const double *point, double *result, uint64 seed)

    It writes the value to result[0] and its gradient to result[1 : 1 + size]. A value or gradient that is
    not finite is a rejected point. A status other than 0 is a real error, and ends the run.
    A stochastic objective is a pure function of `seed`; a log density ignores it.
    """

    @property
    def size(self) -> int: ...

    @property
    def address(self) -> int: ...

    @property
    def context(self) -> int: ...

    @property
    def cost(self) -> float:
        """Roughly the nanoseconds a call takes: counted, never timed, so that choices made on it repeat."""

    @property
    def callers(self) -> int:
        """How many calls at once it gains from, however few the cores. Results do not depend on it."""

    def raise_failure(self, status: int) -> NoReturn:
        """Raise the error behind a status other than 0."""
