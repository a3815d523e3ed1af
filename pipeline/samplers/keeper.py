"""All that a sampler knows of checkpoints."""

from typing import Any, Protocol

from numpy.typing import NDArray

State = dict[str, NDArray[Any]]


class Keeper(Protocol):
    @property
    def is_long(self) -> bool:
        """Whether the fit has run for long enough that its state is worth keeping."""

    @property
    def is_due(self) -> bool:
        """Whether it is time to save again."""

    def load(self) -> State | None: ...

    def save(self, state: State) -> None: ...
