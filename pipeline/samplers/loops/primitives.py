"""What Numba lacks: C structures, pointer arithmetic, SIMD values, atomics, indirect calls."""

import ctypes
import operator
from collections.abc import Callable
from typing import Any

import numba
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.typing.templates import AttributeTemplate
from numba.extending import (
    infer_getattr,
    intrinsic,
    lower_builtin,
    lower_getattr_generic,
    lower_setattr_generic,
    models,
    register_model,
    type_callable,
)

from pipeline.samplers import layout

# Inside a loop these are the Numba types below, which mypy cannot follow.
Pointer = Any
Struct = Any

RUNTIME_FREE: Any = {"_nrt": False, "error_model": "numpy"}
_OPTIONS = RUNTIME_FREE | {"no_cpython_wrapper": True, "no_cfunc_wrapper": True}
loop: Callable[..., Any] = numba.njit(**_OPTIONS)
inlined: Callable[..., Any] = numba.njit(forceinline=True, **_OPTIONS)

_BYTE, _INT32, _INT64, _DOUBLE = ir.IntType(8), ir.IntType(32), ir.IntType(64), ir.DoubleType()
_VECTOR = ir.VectorType(_DOUBLE, layout.LANES)


class PointerType(types.Type):
    """Supports pointer[i] and pointer + i."""

    def __init__(self, element: types.Type) -> None:
        self.element = element
        super().__init__(f"Pointer_{element}")


class StructType(types.Type):
    """A pointer to a ctypes structure, whose fields are its attributes."""

    def __init__(self, structure: Any) -> None:
        self.structure = structure
        super().__init__(f"Struct_{structure.__name__}")

    def field(self, name: str) -> types.Type:
        kind = dict(self.structure._fields_)[name]
        return StructType(kind) if issubclass(kind, ctypes.Structure) else _FIELD_TYPES[kind]


class LanesType(types.Type):
    """LANES doubles in one register. Supports +, - and *, also with a float on the left of *."""

    def __init__(self) -> None:
        super().__init__("Lanes")


_LANES = LanesType()
_FIELD_TYPES = {
    ctypes.c_int64: types.int64,
    ctypes.c_uint64: types.uint64,
    ctypes.c_double: types.float64,
    layout.Doubles: PointerType(types.float64),
    layout.Words: PointerType(types.uint64),
}


@register_model(PointerType)
@register_model(StructType)
@register_model(LanesType)
class _Model(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: types.Type) -> None:
        if isinstance(kind, PointerType):
            native = manager.lookup(kind.element).get_value_type().as_pointer()
        else:
            native = _VECTOR if kind == _LANES else _BYTE.as_pointer()
        super().__init__(manager, kind, native)


@infer_getattr
class _Fields(AttributeTemplate):
    key = StructType

    def generic_resolve(self, struct: StructType, name: str) -> types.Type:  # type: ignore[override]
        return struct.field(name)


def _field_address(context: Any, builder: Any, struct: StructType, base: Any, name: str) -> Any:
    address = builder.gep(base, [_INT64(getattr(struct.structure, name).offset)], inbounds=True)
    kind = struct.field(name)
    if isinstance(kind, StructType):
        return address
    return builder.bitcast(address, context.get_value_type(kind).as_pointer())


@lower_getattr_generic(StructType)
def _get_field(context: Any, builder: Any, struct: StructType, base: Any, name: str) -> Any:
    address = _field_address(context, builder, struct, base, name)
    return address if isinstance(struct.field(name), StructType) else builder.load(address)


@lower_setattr_generic(StructType)
def _set_field(context: Any, builder: Any, signature: Any, arguments: Any, name: str) -> None:
    struct, given = signature.args
    value = context.cast(builder, arguments[1], given, struct.field(name))
    builder.store(value, _field_address(context, builder, struct, arguments[0], name))


def _define(
    function: Any, operands: tuple[Any, ...], result: Callable[..., Any], emit: Callable[..., Any]
) -> None:
    """Give an operator a meaning on operands of these classes."""

    def resolve(*given: types.Type) -> Any:
        return result(*given) if all(map(isinstance, given, operands)) else None

    def typer(context: Any) -> Any:
        # Numba reads the typer's signature, so it cannot be variadic.
        return (lambda a, b: resolve(a, b)) if len(operands) == 2 else (lambda a, b, c: resolve(a, b, c))

    type_callable(function)(typer)
    lower_builtin(function, *operands)(lambda context, builder, signature, values: emit(builder, *values))


def _offset(builder: Any, pointer: Any, index: Any) -> Any:
    return builder.gep(pointer, [index], inbounds=True)


def _set_item(builder: Any, pointer: Any, index: Any, value: Any) -> Any:
    builder.store(value, _offset(builder, pointer, index))
    return cgutils.voidptr_t(None)


def _broadcast(builder: Any, value: Any) -> Any:
    first = builder.insert_element(_VECTOR(None), value, _INT32(0))
    return builder.shuffle_vector(first, first, ir.VectorType(_INT32, layout.LANES)(None))


def _arithmetic(instruction: str) -> Callable[..., Any]:
    def emit(builder: Any, left: Any, right: Any) -> Any:
        left = left if left.type == _VECTOR else _broadcast(builder, left)
        return getattr(builder, instruction)(left, right, flags=["contract"])

    return emit


_INDEXED = PointerType, types.Integer
_define(operator.add, _INDEXED, lambda pointer, _: pointer, _offset)
_define(
    operator.getitem, _INDEXED, lambda pointer, _: pointer.element, lambda b, *at: b.load(_offset(b, *at))
)
_define(operator.setitem, (*_INDEXED, types.Number), lambda *_: types.none, _set_item)
_define(operator.add, (LanesType, LanesType), lambda *_: _LANES, _arithmetic("fadd"))
_define(operator.iadd, (LanesType, LanesType), lambda *_: _LANES, _arithmetic("fadd"))
_define(operator.sub, (LanesType, LanesType), lambda *_: _LANES, _arithmetic("fsub"))
_define(operator.mul, (LanesType, LanesType), lambda *_: _LANES, _arithmetic("fmul"))
_define(operator.mul, (types.Float, LanesType), lambda *_: _LANES, _arithmetic("fmul"))


def _primitive(result: types.Type, *operands: types.Type) -> Callable[..., Any]:
    """Turn emit(builder, *values) into a function that the loops can call."""

    def decorate(emit: Callable[..., Any]) -> Any:
        def typer(context: Any, *given: types.Type) -> Any:
            def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
                value = emit(builder, *cgutils.unpack_tuple(builder, values[0]))
                return context.get_dummy_value() if result == types.none else value

            return result(types.StarArgTuple(operands)), generate

        return intrinsic(typer)

    return decorate


_DOUBLES, _WORDS = _FIELD_TYPES[layout.Doubles], _FIELD_TYPES[layout.Words]


@_primitive(_LANES, _DOUBLES, types.int64)
def load(builder: Any, pointer: Any, index: Any) -> Any:
    return builder.load(builder.bitcast(_offset(builder, pointer, index), _VECTOR.as_pointer()), align=8)


@_primitive(types.none, _DOUBLES, types.int64, _LANES)
def store(builder: Any, pointer: Any, index: Any, value: Any) -> None:
    builder.store(value, builder.bitcast(_offset(builder, pointer, index), _VECTOR.as_pointer()), align=8)


@_primitive(_LANES, types.float64)
def lanes(builder: Any, value: Any) -> Any:
    return _broadcast(builder, value)


@_primitive(types.float64, _LANES)
def total(builder: Any, value: Any) -> Any:
    a, b, c, d = (builder.extract_element(value, _INT32(lane)) for lane in range(layout.LANES))
    return builder.fadd(builder.fadd(a, c), builder.fadd(b, d))


@_primitive(types.int64, _WORDS)
def atomic_load(builder: Any, word: Any) -> Any:
    return builder.load_atomic(word, "acquire", 8)


@_primitive(types.none, _WORDS, types.int64)
def atomic_store(builder: Any, word: Any, value: Any) -> None:
    builder.store_atomic(value, word, "release", 8)


@_primitive(types.int64, _WORDS)
def atomic_increment(builder: Any, word: Any) -> Any:
    """Returns the value before."""
    return builder.atomic_rmw("add", word, _INT64(1), "acq_rel")


@_primitive(types.int32, types.int64, types.int64, _DOUBLES, _DOUBLES, types.uint64)
def _call_density(builder: Any, address: Any, context: Any, point: Any, result: Any, seed: Any) -> Any:
    arguments = builder.inttoptr(context, cgutils.voidptr_t), point, result, seed
    function = ir.FunctionType(_INT32, [argument.type for argument in arguments])
    return builder.call(builder.inttoptr(address, function.as_pointer()), arguments)


@_primitive(types.none, types.int64)
def call(builder: Any, address: Any) -> None:
    builder.call(builder.inttoptr(address, ir.FunctionType(_INT32, []).as_pointer()), [])


@inlined
def stopped(target: Struct) -> bool:
    return atomic_load(target.stop) != 0


@inlined
def evaluate(target: Struct, point: Pointer, result: Pointer, seed: int) -> bool:
    """Call the density. False means that the run is over, and `result` is not to be used."""
    if stopped(target):
        return False
    status = _call_density(target.address, target.context, point, result, seed)
    if status != 0:
        target.status = status
        atomic_store(target.stop, 1)
    return status == 0
