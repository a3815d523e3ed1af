"""Random arrays: NumPy's C samplers, fed by SplitMix64 so that any seed starts a stream at no cost.

Each routine takes the function being written, its result, a seed, its parameters' arrays and its sizes.
"""

import math
from collections.abc import Callable
from functools import partial

from pipeline.compiler.native.ir import FLOAT, INT, Function, Module, Pointer, Value
from pipeline.compiler.native.libraries import call_numpy_random

Size = Value | int
_GOLDEN = 0x9E3779B97F4A7C15
_BINOMIAL_STATE_WORDS = 32  # room for NumPy's binomial_t
_LARGEST_COUNT = 1e18


def _signed(word: int) -> int:
    return (word + 2**63) % 2**64 - 2**63


def _mixed(word: Value) -> Value:
    word = (word ^ (word >> 30)) * _signed(0xBF58476D1CE4E5B9)
    word = (word ^ (word >> 27)) * _signed(0x94D049BB133111EB)
    return word ^ (word >> 31)


def stream_seed(seed: Value, stream: Value) -> Value:
    return _mixed(_mixed(seed) + (stream + 1) * _signed(_GOLDEN))


def _next_word(state: Pointer) -> Value:
    state[0] = state[0] + _signed(_GOLDEN)
    return _mixed(state[0])


def _next_uniform(state: Pointer) -> Value:
    """In the open interval (0, 1)."""
    return ((_next_word(state) >> 12).cast("sitofp", FLOAT) + 0.5) * 2.0**-52


def _define_sources(module: Module) -> list[str]:
    sources: dict[str, tuple[str, Callable[[Pointer], Value]]] = {
        "next_word": (INT, _next_word),
        "next_half": ("i32", lambda state: (_next_word(state) >> 32).cast("trunc", "i32")),
        "next_uniform": (FLOAT, _next_uniform),
    }
    for name, (kind, draw) in sources.items():
        if not module.defines(name):
            body = module.define(name, kind, ["ptr"])
            body.finish(draw(Pointer(body, "%a0", INT)))
    return [*sources, "next_word"]


def _bit_generator(code: Function, seed: Value) -> Pointer:
    """NumPy's bitgen_t: a state, and its next_uint64, next_uint32, next_double and next_raw."""
    generator = code.array(5, "ptr")
    generator[0] = code.variable(seed)
    for slot, name in enumerate(_define_sources(code.module), 1):
        generator[slot] = Pointer(code, f"@{name}")
    return generator


def uniform(code: Function, out: Pointer, seed: Value, _: Pointer, count: Size) -> None:
    state = code.variable(seed)
    with code.loop(count) as i:
        out[i] = _next_uniform(state)


def normal(code: Function, out: Pointer, seed: Value, _: Pointer, count: Size) -> None:
    call_numpy_random(
        code, "random_standard_normal_fill", [_bit_generator(code, seed), seed.like(count), out]
    )


def _of_one_parameter(
    name: str, kind: str, code: Function, out: Pointer, seed: Value, given: Pointer, count: Size
) -> None:
    generator = _bit_generator(code, seed)
    with code.loop(count) as i:
        out[i] = math.nan
        with code.when((given[i] >= 0.0) & (given[i] < _LARGEST_COUNT)):  # NumPy's loops never end on a NaN
            draw = call_numpy_random(code, name, [generator, given[i]], kind)
            out[i] = draw if kind == FLOAT else draw.cast("sitofp", FLOAT)


def binomial(
    code: Function, out: Pointer, seed: Value, trials: Pointer, chance: Pointer, count: Size
) -> None:
    generator, state = _bit_generator(code, seed), code.array(_BINOMIAL_STATE_WORDS, INT)
    state[0] = 0
    with code.loop(count) as i:
        out[i] = math.nan
        with code.when(
            (trials[i] >= 0.0) & (trials[i] < _LARGEST_COUNT) & (chance[i] >= 0.0) & (chance[i] <= 1.0)
        ):
            args = [generator, chance[i], trials[i].cast("fptosi", INT), state]
            out[i] = call_numpy_random(code, "random_binomial", args, INT).cast("sitofp", FLOAT)


def permutation(code: Function, out: Pointer, seed: Value, _: Pointer, count: Size, size: Size) -> None:
    """The first `count` of a Fisher-Yates shuffle of `size`. A hash table holds the entries that moved."""
    spare_bits = code.call("llvm.ctlz.i64", [seed.like(count) * 2 + 1, code.constant(0, "i1")], INT)
    slots = seed.like(1) << (64 - spare_bits)
    table = Pointer(code, code.call("calloc", [slots * 2, code.constant(8, INT)], "ptr").name, INT)
    state = code.variable(seed)

    def entry(position: Value) -> Pointer:
        """Holds position + 1, then how far the value there is from the position; zeros if untouched."""
        slot = code.variable(position & (slots - 1))
        with code.repeat() as go_on_if:
            key = table[slot[0] * 2]
            go_on_if(key.ne(0) & key.ne(position + 1))
            slot[0] = (slot[0] + 1) & (slots - 1)
        return table + slot[0] * 2

    with code.loop(count) as i:
        j = i + (_next_uniform(state) * (seed.like(size) - i).cast("sitofp", FLOAT)).cast("fptosi", INT)
        j = (j < size).select(j, i)
        displaced, chosen = i + entry(i)[1], entry(j)
        out[i] = (j + chosen[1]).cast("sitofp", FLOAT)
        chosen[0], chosen[1] = j + 1, displaced - j
    code.call("free", [table])


RANDOM_ROUTINES: dict[str, Callable[..., None]] = {
    "uniform": uniform,
    "normal": normal,
    "gamma": partial(_of_one_parameter, "random_standard_gamma", FLOAT),
    "poisson": partial(_of_one_parameter, "random_poisson", INT),
    "binomial": binomial,
    "permutation": permutation,
}
