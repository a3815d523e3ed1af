"""NUTS and HMC over a Density, one chain to a thread."""

import ctypes
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pipeline.samplers import native
from pipeline.samplers.density import Density
from pipeline.samplers.keeper import Keeper, State
from pipeline.samplers.layout import METRICS, STATISTICS, Chain, target_of, view
from pipeline.samplers.memory import allocate_chain, chain_state, restore_chain
from pipeline.samplers.threads import HaveEnded, run_loops

_PATIENCE_SECONDS = 10.0  # on Ctrl-C, for the transitions in progress to end so that they can be saved
_NEGLIGIBLE_LOG_MASS = 20.0
_STATISTIC_TYPES = {"diverging": np.bool_, "n_steps": np.int64, "tree_depth": np.int64}


@dataclass(frozen=True)
class Chains:
    positions: NDArray[np.float64]  # [chain, draw, size]
    stats: dict[str, NDArray[Any]]  # [chain, draw]
    metric: str  # what warm-up chose, in words
    leapfrogs: int  # of all chains since their start, warm-up included
    restarted: tuple[int, ...]  # chains that were run again, having ended far below the majority


class Sampler:
    """Chains that share nothing, so that their draws do not depend on how many run at once.

    With `leapfrog_steps` it is HMC, else NUTS. With `step_size` nothing adapts: the metric is a unit one.
    """

    def __init__(
        self,
        density: Density,
        starts: NDArray[np.float64],
        *,
        seed: int,
        cores: int,
        warmup: int,
        target_accept: float = 0.8,
        metric: str = "auto",
        max_depth: int = 10,
        leapfrog_steps: int | None = None,
        step_size: float | None = None,
    ) -> None:
        if np.ndim(starts) != 2 or np.shape(starts)[1] != density.size:
            raise ValueError(f"starts must be [chain, {density.size}], not {np.shape(starts)}")
        native.load()  # now, so that it is not timed as sampling
        self._density, self._starts, self._threads = density, starts, max(cores, density.callers)
        self._stop, self._pause = ctypes.c_uint64(), ctypes.c_uint64()
        self._blank = Chain(
            target=target_of(density, self._stop),
            pause=ctypes.addressof(self._pause),
            warmup=warmup,
            adapts=step_size is None,
            max_depth=max_depth,
            path_length=leapfrog_steps or 0,
        )
        self._blank.step.value = step_size or 1.0
        self._blank.step.target_accept = target_accept
        self._blank.estimator.kind = METRICS.index(metric)
        self._memory: list[NDArray[np.float64]] = []
        self._warmup_memory: list[NDArray[np.float64]] = []
        self._restarted: tuple[int, ...] = ()
        streams = np.random.SeedSequence(seed).generate_state(len(starts), np.uint64)
        self._chains = [self._new_chain(start, stream) for start, stream in zip(starts, streams, strict=True)]

    def sample(
        self, draws: int, progress: Callable[[int], None] = lambda done: None, keeper: Keeper | None = None
    ) -> Chains:
        """The next `draws` of every chain; the first call warms up first.

        `progress` gets the transitions of all chains since their start, warm-up included. With a `keeper`
        the call goes on from the state that an earlier one left there, to the same draws.
        """
        chains, is_first, done = self._chains, bool(self._warmup_memory), 0
        self._positions = positions = np.zeros((len(chains), draws, self._density.size))
        self._table = table = np.zeros((len(chains), len(STATISTICS), draws))
        for chain in chains:
            chain.drawn = 0
        if keeper and (state := keeper.load()):
            self._restore(state)

        def report() -> None:
            nonlocal done
            done = max(done, sum(chain.transitions for chain in chains))  # a restart counts from 0 again
            progress(done)

        self._advance(report, keeper)
        may_restart = is_first and draws and self._blank.adapts and not self._restarted
        if may_restart and self._restart_strays(table[:, STATISTICS.index("lp")]):
            self._advance(report, keeper)
        if keeper and keeper.is_long:
            keeper.save(self._state())

        stats: dict[str, NDArray[Any]] = {
            name: table[:, i].astype(_STATISTIC_TYPES.get(name, float)) for i, name in enumerate(STATISTICS)
        }
        if self._blank.path_length:
            del stats["tree_depth"]
        metric = ", ".join(dict.fromkeys(map(_describe_metric, chains)))
        leapfrogs = sum(chain.leapfrogs for chain in chains)
        return Chains(positions, stats, metric, leapfrogs=leapfrogs, restarted=self._restarted)

    def _advance(self, report: Callable[[], None], keeper: Keeper | None) -> None:
        """Runs the chains to their last draw, pausing them whenever a checkpoint is due."""

        def tick() -> None:
            report()
            if keeper and keeper.is_due:
                self._pause.value = 1

        def interrupted(have_ended: HaveEnded) -> None:
            if keeper and keeper.is_long:
                self._pause.value = 1
                if have_ended(_PATIENCE_SECONDS) and not self._stop.value:
                    keeper.save(self._state())

        for chain, positions, statistics in zip(self._chains, self._positions, self._table, strict=True):
            chain.draws = len(positions)
            chain.positions, chain.statistics = positions.ctypes.data, statistics.ctypes.data
        while True:
            self._pause.value = 0
            run_loops(
                "advance_chain",
                self._chains,
                self._density,
                self._stop,
                threads=self._threads,
                tick=tick,
                interrupted=interrupted,
            )
            if not (keeper and self._pause.value):
                break
            keeper.save(self._state())
        self._warmup_memory.clear()

    def _state(self) -> State:
        state: State = {"restarted": np.array(self._restarted, int)}
        for i, chain in enumerate(self._chains):
            state[f"positions {i}"] = self._positions[i, : chain.drawn]
            state |= chain_state(chain, f"chain {i}")
        return state | {"statistics": self._table}

    def _restore(self, state: State) -> None:
        self._restarted, self._table[:] = tuple(state["restarted"].tolist()), state["statistics"]
        for i, chain in enumerate(self._chains):
            restore_chain(chain, f"chain {i}", state)
            self._positions[i, : chain.drawn] = state[f"positions {i}"]

    def _new_chain(self, start: NDArray[np.float64], stream: np.uint64) -> Chain:
        chain = Chain.from_buffer_copy(self._blank)
        lasting, for_warmup = allocate_chain(chain)
        self._memory.append(lasting)
        self._warmup_memory.append(for_warmup)
        view(chain.current.position, self._density.size)[:] = start
        _stream(chain)[0] = stream
        return chain

    def _restart_strays(self, lp: NDArray[np.float64]) -> bool:
        """Give one more try to a minority of chains caught in a mode of negligible mass.

        Each takes the start of a chain that did well, not its state, so that R-hat still compares
        independent warm-ups. A mode that is low but wide enough to matter is left alone.
        """
        heights = lp.mean(axis=1)
        margin = _NEGLIGIBLE_LOG_MASS + 3 * max(lp.std(axis=1).max(), self._density.size**0.5)
        if np.ptp(heights) < margin:
            return False
        masses = heights + [_log_volume(chain) for chain in self._chains]
        middle = (len(heights) - 1) // 2
        strays = (heights < np.sort(heights)[middle] - margin) & (masses < np.sort(masses)[middle] - margin)
        self._restarted = tuple(np.flatnonzero(strays).tolist())
        for stray, donor in zip(self._restarted, np.flatnonzero(~strays), strict=False):
            old = self._chains[stray]
            self._chains[stray] = self._new_chain(self._starts[donor], _stream(old)[0])
            self._chains[stray].leapfrogs = old.leapfrogs
        return bool(self._restarted)


def _stream(chain: Chain) -> NDArray[np.uint64]:
    return view(chain.random, 1).view(np.uint64)


def _log_volume(chain: Chain) -> float:
    scale, stretch = (
        view(chain.metric.scale, chain.target.size),
        view(chain.metric.stretch, chain.metric.rank),
    )
    return np.log(scale).sum() + np.log1p(stretch).sum()


def _describe_metric(chain: Chain) -> str:
    if not chain.adapts:
        return "unit"
    if chain.metric.rank == 0:
        return "diagonal"
    return "dense" if chain.metric.is_dense and chain.metric.rank > chain.target.size // 2 else "low_rank"
