"""Runs a torch function once, and builds the graph of what it did with its argument.

Operations on data alone simply run, and enter the graph as constants. Where Python looked at a value that
depends on the argument, the recording gets a guard: it holds only at points where Python would see the same.
"""

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from pipeline.compiler.callbacks import IN_TORCH, TorchCallback, tensors_in
from pipeline.compiler.errors import Uncompilable, own_faults
from pipeline.compiler.escapes import Escapes
from pipeline.compiler.graph import compute
from pipeline.compiler.graph.nodes import Graph, View, squeezed
from pipeline.compiler.rules import RULES, WITH_CONTEXT
from pipeline.compiler.rules.tensor import Symbol, call, concatenate
from pipeline.compiler.seeded import Seeded, signature_of
from pipeline.compiler.storages import Storages
from pipeline.compiler.torch_hooks import decomposition, run_in_parts

TorchFunction = Callable[[Tensor], Sequence[Tensor]]

# These use only the shape and type of their tensor.
_SHAPE_ONLY = frozenset(
    {
        *("empty_like", "zeros_like", "ones_like", "full_like", "is_same_size", "sym_size", "sym_numel"),
        *("new_empty", "new_empty_strided", "new_zeros", "new_ones", "new_full"),
    }
)
_VALUE_SHAPED = frozenset(
    {"nonzero", "_unique2", "unique_dim", "unique_consecutive", "bincount", "repeat_interleave"}
)


@dataclass(frozen=True)
class Recording:
    result: View  # the function's tensors, end to end
    on_path: View  # whether every guard holds
    in_domain: View  # whether every validation passes
    is_random: bool
    expected: Tensor  # the result at the point where it was recorded


def record(function: TorchFunction, point: Tensor, seed: int) -> Recording:
    recorder, point = Recorder(seed), point.detach().clone()
    graph = recorder.graph
    if len(point):
        source = graph.node("input", (len(point),) if len(point) > 1 else ())
        recorder.storages.bind(point, Symbol(source).reshape(point.shape).view)
    try:
        with Escapes(recorder), recorder:
            outputs = [output.detach() for output in function(point)]
    finally:
        if recorder.refusal:  # also where the function caught it
            raise recorder.refusal
    result = squeezed(concatenate([recorder.symbol(x).reshape([x.numel()]) for x in outputs]).view)
    if result.node.op != "patchwork" or result != result.node.whole():
        result = graph.node("copy", result.shape, (result,))
    return Recording(
        result, recorder.on_path.view, recorder.in_domain.view, recorder.streams > 0, flat(outputs)
    )


def flat(outputs: Sequence[Tensor]) -> Tensor:
    return torch.cat([output.detach().reshape(-1).double() for output in outputs])


@dataclass(frozen=True)
class _Operation:
    args: tuple[Any, ...]
    result: Any
    guard: Callable[[Symbol], None]


class Recorder(Seeded):
    def __init__(self, seed: int) -> None:
        super().__init__(seed)
        self.graph = Graph()
        self.storages = Storages(self.graph)
        self.on_path = self.in_domain = Symbol(self.graph.literal(1))
        self.refusal: Uncompilable | None = None
        self._decomposing: tuple[Any, ...] = ()

    def symbol(self, value: Any) -> Any:
        if isinstance(value, Tensor):
            return Symbol(self.storages.read(value))
        return [self.symbol(item) for item in value] if isinstance(value, list | tuple) else value

    def guard(self, condition: Symbol) -> None:
        self.on_path &= condition

    def refuse(self, reason: str) -> Uncompilable:
        self.refusal = self.refusal or Uncompilable(reason + _in_users_code())
        return self.refusal

    def operate(self, op: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        signature = signature_of(op)
        if signature.is_composite and signature.name not in RULES:
            with self:
                return run_in_parts(op, args, kwargs)
        if signature.is_view or signature.name in _SHAPE_ONLY:
            return op(*args, **kwargs)
        try:
            if signature.is_random:
                return self.operate_randomly(op, args, kwargs)
            tensors = tensors_in([*args, *kwargs.values()])
            if any(tensor.layout != torch.strided for tensor in tensors):
                raise Uncompilable("it uses a sparse tensor")
            varies = any(map(self.storages.varies, tensors))
            written = tensors_in(
                [args[: signature.in_place], [kwargs[key] for key in signature.out_keywords]]
            )
            for tensor in written:
                self.storages.before_write(tensor, will_vary=varies)
            return self._record(op, args, kwargs, written) if varies else op(*args, **kwargs)
        except Uncompilable as reason:
            raise self.refuse(str(reason)) from reason

    def _record(self, op: Any, args: tuple[Any, ...], kwargs: dict[str, Any], written: list[Tensor]) -> Any:
        signature = signature_of(op)
        name = signature.name
        if name in _VALUE_SHAPED:
            raise Uncompilable(f"the shape of {op}'s result depends on a latent value")
        if name not in RULES and name not in IN_TORCH and name not in _OBSERVERS:
            return self._decompose(op, args, kwargs)
        symbols = self.symbol(args)
        keywords = {
            key: self.symbol(item) for key, item in kwargs.items() if key not in signature.out_keywords
        }
        result = op(*args, **kwargs)
        if name in _OBSERVERS:
            return _OBSERVERS[name](self, result, *symbols)
        with own_faults(op):
            if name in IN_TORCH:
                values = _in_torch(TorchCallback(op, args, kwargs, result), symbols, result)
            elif name in WITH_CONTEXT:
                values = RULES[name](_Operation(args, result, self.guard), *symbols, **keywords)
            else:
                values = RULES[name](*symbols, **keywords)
            keep = self.storages.write if written else self.storages.bind
            values = [values] if isinstance(values, Symbol) else values
            for tensor, value in zip(written or tensors_in(result), values, strict=True):
                if value is not None and tensor.numel():
                    fitted = (
                        value.reshape(tensor.shape)
                        if value.view.size == tensor.numel()
                        else value.expand(tensor.shape)
                    )
                    keep(tensor, fitted.view)
        return result

    def _decompose(self, op: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        missing = Uncompilable(f"the operation {op} has no rule")
        simpler = decomposition(op)
        if simpler is None or op in self._decomposing:
            raise missing
        self._decomposing += (op,)
        try:
            with self:
                result = simpler(*args, **kwargs)
        except Uncompilable:
            self.refusal = None  # name the user's operation, not a part of it
            raise missing from None
        finally:
            self._decomposing = self._decomposing[:-1]
        if result is NotImplemented:
            raise missing
        return result

    def draw(self, routine: str, shape: Any, *parameters: Tensor) -> Tensor:
        stream, result = self.streams, super().draw(routine, shape, *parameters)
        with self.paused():
            operands = [self.storages.read(parameter) for parameter in parameters] or [self.graph.literal(0)]
            sizes = [result.numel()] * (2 if routine == "permutation" else 1)
            self.storages.bind(result, compute.call(routine, operands, sizes, tuple(shape), stream))
        return result

    @contextmanager
    def paused(self) -> Iterator[None]:
        self.__exit__(None, None, None)
        try:
            yield
        finally:
            self.__enter__()

    def see_number(self, seen: Any, tensor: Tensor) -> Any:
        """For conversions that constructors such as torch.Tensor([...]) hide from the dispatcher."""
        try:
            return self._saw_scalar(seen, self.symbol(tensor))
        except Uncompilable as reason:
            raise self.refuse(str(reason)) from None

    def _saw_scalar(self, seen: Any, value: Symbol) -> Any:
        if isinstance(seen, float) and value.view.number is None:
            raise Uncompilable("it turns a latent value into a Python number, by .item(), float() or math")
        self.guard(value.reshape(()).eq(seen))
        return seen

    def _saw_validation(self, seen: Tensor, valid: Symbol) -> Tensor:
        """torch's distributions raise when this is false, so it marks a point to reject, not another path."""
        if not _only_excludes_nan(valid.view):
            self.in_domain &= valid.all()
        return seen

    def _saw_lapack_status(self, seen: None, status: Symbol, *names: Any) -> None:
        self.in_domain &= status.eq(0).all()

    def _saw_comparison(self, seen: bool, a: Symbol, b: Symbol) -> bool:
        if a.shape == b.shape:
            self.guard(a.eq(b).all().eq(seen))
        return seen


_OBSERVERS: dict[str, Callable[..., Any]] = {
    "_local_scalar_dense": Recorder._saw_scalar,
    "_is_all_true": Recorder._saw_validation,
    "_linalg_check_errors": Recorder._saw_lapack_status,
    "equal": Recorder._saw_comparison,
}


def _only_excludes_nan(view: View) -> bool:
    """Such a check is not worth a pass over the rows: a NaN goes on to the result anyway."""
    node = view.node
    if node.op in ("patchwork", "and", "min") or (node.op == "reduce" and node.detail == "min"):
        return all(map(_only_excludes_nan, node.operands()))
    return view.number == 1 or (node.op == "eq" and node.args[0] == node.args[1])


def _in_torch(callback: TorchCallback, symbols: Sequence[Any], result: Any) -> list[Symbol]:
    arguments = concatenate([arg.reshape([arg.view.size]) for arg in symbols if isinstance(arg, Symbol)])
    results, values, start = call(callback, [arguments], [], [callback.size]), [], 0
    for tensor in tensors_in(result):
        values.append(results.narrow(0, start, tensor.numel()))
        start += tensor.numel()
    return values


def _in_users_code() -> str:
    frame: Any = sys._getframe()
    while frame:
        module = frame.f_globals.get("__name__", "")
        if module.partition(".")[0] not in ("torch", "pyro", "pipeline", "contextlib", "opt_einsum"):
            return f" ({Path(frame.f_code.co_filename).name}, line {frame.f_lineno})"
        if module.startswith("pipeline.inference"):
            break
        frame = frame.f_back
    return ""
