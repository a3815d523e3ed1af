"""SplitMix64 (Steele, Lea and Flood 2014), and normal draws by the ziggurat (Marsaglia and Tsang 2000)."""

import math

import numpy as np

from pipeline.samplers.loops.primitives import Pointer, inlined, loop

_GOLDEN = np.uint64(0x9E3779B97F4A7C15)
_LAYERS = 256
_TAIL = 3.6541528853610088  # where the lowest of 256 layers of equal area meets the tail


def _layer_edges() -> np.ndarray:
    height = math.exp(-0.5 * _TAIL**2)
    area = _TAIL * height + math.sqrt(math.pi / 2) * math.erfc(_TAIL / math.sqrt(2))
    edges = [area / height, _TAIL]
    while len(edges) < _LAYERS:
        edges.append(math.sqrt(-2 * math.log(area / edges[-1] + math.exp(-0.5 * edges[-1] ** 2))))
    return np.array([*edges, 0.0])


_EDGES = _layer_edges()
_HEIGHTS = np.exp(-0.5 * _EDGES**2)


@inlined
def _mix(bits: np.uint64) -> np.uint64:
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return bits ^ (bits >> np.uint64(31))


@inlined
def substream(seed: np.uint64, index: int) -> np.uint64:
    return _mix(seed + np.uint64(index + 1) * _GOLDEN)


@inlined
def random_bits(state: Pointer) -> np.int64:
    state[0] = state[0] + _GOLDEN
    return np.int64(_mix(state[0]))


@inlined
def uniform(state: Pointer) -> float:
    """In [0, 1)."""
    return float(random_bits(state) & (2**53 - 1)) * 2.0**-53


@loop
def fill_normal(state: Pointer, out: Pointer, count: int) -> float:
    """Returns the sum of the squares."""
    filled, squares = 0, 0.0
    while filled < count:
        bits = random_bits(state)
        layer = bits & (_LAYERS - 1)
        x = float(bits >> 11) * 2.0**-52 * _EDGES[layer]
        if abs(x) >= _EDGES[layer + 1]:
            if layer == 0:
                excess = math.inf
                while excess * excess > -2 * math.log(1 - uniform(state)):
                    excess = -math.log(1 - uniform(state)) / _TAIL
                x = math.copysign(_TAIL + excess, x)
            else:
                height = _HEIGHTS[layer] + uniform(state) * (_HEIGHTS[layer + 1] - _HEIGHTS[layer])
                if height > math.exp(-0.5 * x * x):
                    continue
        out[filled] = x
        squares += x * x
        filled += 1
    return squares
