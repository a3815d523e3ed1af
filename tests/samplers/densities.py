"""Densities with exact answers, as native functions or Python callbacks."""

import ctypes
import functools
import math

import numba
import numpy as np
from numba import types

DOUBLES = types.CPointer(types.float64)
SIGNATURE = types.int32(DOUBLES, DOUBLES, DOUBLES, types.uint64)
CALLBACK = ctypes.CFUNCTYPE(
    ctypes.c_int32,
    ctypes.c_void_p,
    ctypes.POINTER(ctypes.c_double),
    ctypes.POINTER(ctypes.c_double),
    ctypes.c_uint64,
)


class Failure(Exception):
    pass


@functools.cache
def compiled(function):
    return numba.cfunc(SIGNATURE, error_model="numpy", fastmath={"reassoc", "contract"})(function)


class Native:
    """The function's first argument holds the size, then the constants."""

    callers = 1

    def __init__(self, function, size, *constants, cost=100.0):
        self.constants = np.concatenate([[size], *map(np.ravel, constants)]).astype(float)
        self.size, self.cost = size, cost
        self.address, self.context = compiled(function).address, self.constants.ctypes.data

    def raise_failure(self, status):
        raise Failure(status)


class Callback:
    """`function(point, seed)` returns the doubles to write, or a status."""

    callers = 1

    def __init__(self, function, size, cost=1e4):
        def evaluate(context, point, result, seed):
            values = function(np.array(point[:size]), seed)
            if isinstance(values, int):
                return values
            for i, value in enumerate(values):
                result[i] = value
            return 0

        self.function = CALLBACK(evaluate)
        self.size, self.cost, self.context = size, cost, 0
        self.address = ctypes.cast(self.function, ctypes.c_void_p).value

    def raise_failure(self, status):
        raise Failure(status)


def _normal(constants, x, result, seed):
    """The precision is diag(1 / scale) (I + sum of weight * outer(direction)) diag(1 / scale)."""
    size, rank = int(constants[0]), int(constants[1])
    mean, scale, weights, directions = 2, 2 + size, 2 + 2 * size, 2 + 2 * size + rank
    value = 0.0
    for i in range(size):
        z = (x[i] - constants[mean + i]) / constants[scale + i]
        value += z * z
        result[1 + i] = z
    for k in range(rank):
        along = 0.0
        for i in range(size):
            along += (
                constants[directions + k * size + i] * (x[i] - constants[mean + i]) / constants[scale + i]
            )
        value += constants[weights + k] * along * along
        for i in range(size):
            result[1 + i] += constants[weights + k] * along * constants[directions + k * size + i]
    for i in range(size):
        result[1 + i] /= -constants[scale + i]
    result[0] = -0.5 * value
    return 0


class Normal(Native):
    """Coordinates of the given scales, with the given variances along random orthogonal directions."""

    def __init__(self, scale, variances=(), mean=0.0, cost=None):
        self.scale, self.variances = np.asarray(scale, float), np.asarray(variances, float)
        size, rank = len(self.scale), len(self.variances)
        self.mean = np.broadcast_to(mean, size)
        self.directions = np.linalg.qr(np.random.default_rng(0).normal(size=(size, rank)))[0].T
        constants = rank, self.mean, self.scale, 1 / self.variances - 1, self.directions
        super().__init__(_normal, size, *constants, cost=cost or 20 + size * (2 + 2 * rank))

    def whiten(self, positions):
        z = (positions - self.mean) / self.scale
        return z + (z @ self.directions.T * (self.variances**-0.5 - 1)) @ self.directions


def log_gamma(constants, x, result, seed):
    """exp(x[i]) ~ Gamma(constants[1 + i], 1): skewed, a wall on one side and a long slope on the other."""
    result[0] = 0.0
    for i in range(int(constants[0])):
        result[0] += constants[1 + i] * x[i] - math.exp(x[i])
        result[1 + i] = constants[1 + i] - math.exp(x[i])
    return 0


def half_normal(constants, x, result, seed):
    """Below 0 it returns constants[1]."""
    result[0] = -0.5 * x[0] ** 2 if x[0] > 0 else constants[1]
    result[1] = -x[0]
    return 0


def two_modes(constants, x, result, seed):
    """A standard normal, and beyond 1,000 one at 10,000 with sd constants[1] and log mass constants[2]."""
    size, is_far = int(constants[0]), x[0] > 1000
    centre, sd = (10_000.0, constants[1]) if is_far else (0.0, 1.0)
    result[0] = constants[2] - size * math.log(sd) if is_far else 0.0
    for i in range(size):
        result[0] -= 0.5 * ((x[i] - centre) / sd) ** 2
        result[1 + i] = (centre - x[i]) / sd**2
    return 0


def regression(constants, x, result, seed):
    """Flat priors on the weights and on log(noise), which is last. Constants: rows, X'X, X'y and y'y."""
    count = int(constants[0]) - 1
    rows, gram, moment = constants[1], 2, 2 + count * count
    precision, squares = math.exp(-2 * x[count]), constants[moment + count]
    for i in range(count):
        fitted = 0.0
        for j in range(count):
            fitted += constants[gram + i * count + j] * x[j]
        squares += x[i] * (fitted - 2 * constants[moment + i])
        result[1 + i] = precision * (constants[moment + i] - fitted)
    result[0] = -rows * x[count] - 0.5 * precision * squares
    result[1 + count] = precision * squares - rows
    return 0


def noisy_bowl(constants, x, result, seed):
    """-|x - 3|^2 / 2, with the seed's noise in the gradient. A share constants[1] of seeds give NaN."""
    noise = (seed >> np.uint64(11)) * 2.0**-53
    result[0] = math.nan if noise < constants[1] else 0.0
    for i in range(int(constants[0])):
        result[0] -= 0.5 * (x[i] - 3) ** 2
        result[1 + i] = 3 - x[i] + noise - 0.5
    return 0
