"""Writes LLVM IR as text, which is quicker than llvmlite's builder, through values with arithmetic."""

from __future__ import annotations

import re
import struct
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

FLOAT, INT, BOOL = "double", "i64", "i1"
_LONGEST_BLOCK = 1000
_FUSABLE = ("fadd", "fsub", "fmul")  # into multiply-adds; the only liberty taken with IEEE arithmetic


def type_of(kind: str, width: int) -> str:
    return kind if width == 1 else f"<{width} x {kind}>"


def _binary(on_floats: str, on_integers: str, *, swap: bool = False) -> Callable[[Value, Any], Value]:
    def operate(self: Value, other: Any) -> Value:
        left, right = (self.like(other), self) if swap else (self, self.like(other))
        op = on_floats if self.kind == FLOAT else on_integers
        text = f"{op}{' contract' if op in _FUSABLE else ''} {left}, {right.name}"
        return self.code.value(text, BOOL if "cmp" in op else self.kind, self.width)

    return operate


class Value:
    """A scalar, or a vector of `width` lanes."""

    __slots__ = ("code", "kind", "name", "width")

    def __init__(self, code: Function, name: str, kind: str, width: int = 1) -> None:
        self.code, self.name, self.kind, self.width = code, name, kind, width

    def __str__(self) -> str:
        return f"{self.type} {self.name}"

    __add__ = __radd__ = _binary("fadd", "add")
    __mul__ = __rmul__ = _binary("fmul", "mul")
    __sub__, __rsub__ = _binary("fsub", "sub"), _binary("fsub", "sub", swap=True)
    __truediv__, __rtruediv__ = _binary("fdiv", "sdiv"), _binary("fdiv", "sdiv", swap=True)
    __lt__, __le__ = _binary("fcmp olt", "icmp slt"), _binary("fcmp ole", "icmp sle")
    __gt__, __ge__ = _binary("fcmp ogt", "icmp sgt"), _binary("fcmp oge", "icmp sge")
    eq, ne = _binary("fcmp oeq", "icmp eq"), _binary("fcmp une", "icmp ne")
    __and__, __or__, __xor__ = _binary("", "and"), _binary("", "or"), _binary("", "xor")
    __lshift__, __rshift__ = _binary("", "shl"), _binary("", "lshr")

    def __neg__(self) -> Value:
        return self.code.value(f"fneg {self}", FLOAT, self.width)

    def __abs__(self) -> Value:
        return self.intrinsic("fabs")

    @property
    def type(self) -> str:
        return self.kind if self.width == 1 else f"<{self.width} x {self.kind}>"

    @property
    def is_constant(self) -> bool:
        return self.name[0] != "%"

    def like(self, other: Any) -> Value:
        return other if isinstance(other, Value) else self.code.constant(other, self.kind, self.width)

    def intrinsic(self, name: str, *others: Any) -> Value:
        suffix = "f64" if self.width == 1 else f"v{self.width}f64"
        return self.code.call(f"llvm.{name}.{suffix}", [self, *map(self.like, others)], FLOAT, self.width)

    def select(self, if_true: Any, if_false: Any) -> Value:
        like = next((v for v in (if_true, if_false) if isinstance(v, Value)), None)
        like = like or self.code.constant(0, FLOAT, self.width)
        return self.code.value(
            f"select {self}, {like.like(if_true)}, {like.like(if_false)}", like.kind, self.width
        )

    def cast(self, instruction: str, kind: str) -> Value:
        return self.code.value(f"{instruction} {self} to {type_of(kind, self.width)}", kind, self.width)

    def bits(self) -> Value:
        return self.cast("bitcast", INT)

    def from_bits(self) -> Value:
        return self.cast("bitcast", FLOAT)

    def lane(self, index: int) -> Value:
        return self if self.width == 1 else self.code.value(f"extractelement {self}, i32 {index}", self.kind)

    def splat(self, width: int) -> Value:
        if width == self.width:
            return self
        if self.is_constant:
            return Value(self.code, f"splat ({self})", self.kind, width)
        vector = type_of(self.kind, width)
        first = self.code.value(f"insertelement {vector} poison, {self}, i32 0", self.kind, width)
        return self.code.value(
            f"shufflevector {first}, {vector} poison, <{width} x i32> zeroinitializer", self.kind, width
        )

    def lanes(self, start: int, count: int, padding: float) -> Value:
        """`count` lanes from `start`, with `padding` past the last."""
        if self.width == 1:
            return self.code.vector([self, *[self.like(padding)] * (count - 1)])
        mask = ", ".join(f"i32 {min(lane, self.width)}" for lane in range(start, start + count))
        return self.code.value(
            f"shufflevector {self}, {self.like(padding)}, <{count} x i32> <{mask}>", self.kind, count
        )

    def all(self) -> Value:
        return (
            self
            if self.width == 1
            else self.code.call(f"llvm.vector.reduce.and.v{self.width}i1", [self], BOOL)
        )


class Pointer:
    """To an array of `kind`. Indexing reads and writes one element."""

    __slots__ = ("code", "kind", "name")
    type = "ptr"

    def __init__(self, code: Function, name: str, kind: str = FLOAT) -> None:
        self.code, self.name, self.kind = code, name, kind

    def __str__(self) -> str:
        return f"ptr {self.name}"

    def __add__(self, offset: Value | int) -> Pointer:
        if isinstance(offset, int) and not offset:
            return self
        index = f"i64 {offset}" if isinstance(offset, int) else offset
        return Pointer(self.code, self.code.name(f"getelementptr {self.kind}, {self}, {index}"), self.kind)

    def __getitem__(self, offset: Value | int) -> Value:
        return (self + offset).load()

    def __setitem__(self, offset: Value | int, value: Any) -> None:
        (self + offset).store(value if hasattr(value, "name") else self.code.constant(value, self.kind))

    def load(self, width: int = 1) -> Value:
        return self.code.value(f"load {type_of(self.kind, width)}, {self}, align 4", self.kind, width)

    def store(self, value: Value) -> None:
        self.code.lines.append(f"store {value}, {self}, align 4")

    def of(self, kind: str) -> Pointer:
        return Pointer(self.code, self.name, kind)


class Function:
    def __init__(
        self, module: Module, name: str, returns: str, parameters: Sequence[str], qualifier: str
    ) -> None:
        self.module = module
        listed = ", ".join(f"{parameter} %a{index}" for index, parameter in enumerate(parameters))
        self.header = f'define {qualifier} {returns} @"{name}"({listed}) nounwind {{'
        self.allocations: list[str] = []
        self.lines: list[str] = []
        self._count = 0
        self._block, self._block_start = "entry", 0

    def text(self) -> str:
        return "\n".join([self.header, "entry:", *self.allocations, *self.lines, "}"])

    def fresh(self, prefix: str) -> str:
        self._count += 1
        return f"{prefix}{self._count}"

    def name(self, instruction: str) -> str:
        self._count += 1
        self.lines.append(f"%v{self._count} = {instruction}")
        return f"%v{self._count}"

    def value(self, instruction: str, kind: str, width: int = 1) -> Value:
        return Value(self, self.name(instruction), kind, width)

    def constant(self, number: Any, kind: str = FLOAT, width: int = 1) -> Value:
        text = f"0x{struct.pack('>d', number).hex()}" if kind == FLOAT else str(int(number))
        return Value(self, text, kind).splat(width)

    def vector(self, scalars: Sequence[Value]) -> Value:
        if len(scalars) == 1:
            return scalars[0]
        result = Value(self, "poison", scalars[0].kind, len(scalars))
        for lane, scalar in enumerate(scalars):
            result = self.value(f"insertelement {result}, {scalar}, i32 {lane}", result.kind, result.width)
        return result

    def array(self, count: int, kind: str = FLOAT) -> Pointer:
        name = self.fresh("%m")
        self.allocations.append(f"{name} = alloca [{count} x {kind}], align {32 if count >= 4 else 8}")
        return Pointer(self, name, kind)

    def variable(self, initial: Value) -> Pointer:
        place = self.array(initial.width, initial.kind)
        place.store(initial)
        return place

    def call(
        self, callee: str | Pointer, args: Sequence[Any], kind: str = "void", width: int = 1, note: str = ""
    ) -> Any:
        returns = type_of(kind, width)
        if isinstance(callee, str):
            self.module.declare(callee, returns, [arg.type for arg in args])
        target = f'@"{callee}"' if isinstance(callee, str) else callee.name
        text = f"call {returns} {target}({', '.join(map(str, args))}) {note}"
        return self.lines.append(text) if kind == "void" else self.value(text, kind, width)

    def finish(self, value: Value | None = None) -> None:
        self.lines.append(f"ret {value or 'void'}")
        self._start(self.fresh("b"))

    def outline(self, name: str, write: Callable[[Value], None]) -> Pointer:
        """Makes `void name(frame, i64)` of what `write` writes, and gives the frame of values that it takes.

        Those are doubles and pointers, which keep their names. The arrays that it makes are its own.
        """
        inner = self.module.define(name, "void", [])
        inner.header = inner.header.replace("()", "(ptr %frame, i64 %index)")
        outer, made = (self.lines, self._block, self._block_start), len(self.allocations)
        self.lines, self._block = inner.lines, "entry"
        write(Value(self, "%index", INT))
        self.finish()
        self.lines, self._block, self._block_start = outer
        inner.allocations = [line for line in self.allocations[made:] if " alloca " in line]
        text = inner.text()
        own = set(re.findall(r"^(%\w+) =", text, re.MULTILINE))
        taken = [used for used in dict.fromkeys(re.findall(r"%[achmv]\d+", text)) if used not in own]
        frame = self.array(len(taken), INT)
        for place, used in enumerate(taken):
            kind = FLOAT if used.startswith("%v") else "ptr"
            frame[place] = Value(self, used, kind)
            inner.allocations += [
                f"{used}.at = getelementptr i64, ptr %frame, i64 {place}",
                f"{used} = load {kind}, ptr {used}.at",
            ]
        return frame

    def cut_if_long(self) -> None:
        """LLVM's time grows faster than a block's length. It would undo a plain jump, but not this branch."""
        if len(self.lines) - self._block_start > _LONGEST_BLOCK:
            flag = self.variable(self.constant(0, INT))
            with self.when(self.value(f"load volatile i64, {flag}", INT).ne(0)):
                self.lines.append(f"store volatile i64 0, {flag}")

    def _start(self, label: str) -> None:
        self._block_start = len(self.lines)
        self.lines.append(f"{label}:")
        self._block = label

    @contextmanager
    def when(self, condition: Value) -> Iterator[None]:
        body, after = self.fresh("b"), self.fresh("b")
        self.lines.append(f"br {condition}, label %{body}, label %{after}")
        self._start(body)
        yield
        self.lines.append(f"br label %{after}")
        self._start(after)

    @contextmanager
    def repeat(self) -> Iterator[Callable[[Value], None]]:
        """An endless loop; yields a function that leaves it unless its argument is true."""
        head, after = self.fresh("b"), self.fresh("b")

        def go_on_if(condition: Value) -> None:
            rest = self.fresh("b")
            self.lines.append(f"br {condition}, label %{rest}, label %{after}")
            self._start(rest)

        self.lines.append(f"br label %{head}")
        self._start(head)
        yield go_on_if
        self.lines.append(f"br label %{head}")
        self._start(after)

    @contextmanager
    def loop(self, stop: Value | int, start: Value | int = 0, step: int = 1) -> Iterator[Value]:
        first = start if isinstance(start, Value) else self.constant(start, INT)
        with self.when(first < stop):
            head, after, following = self.fresh("b"), self.fresh("b"), self.fresh("%n")
            before = self._block
            self.lines.append(f"br label %{head}")
            self._start(head)
            index, phi = Value(self, self.fresh("%i"), INT), len(self.lines)
            self.lines.append("")
            yield index
            self.lines[phi] = (
                f"{index.name} = phi i64 [{first.name}, %{before}], [{following}, %{self._block}]"
            )
            self.lines.append(f"{following} = add nsw {index}, {step}")
            self.lines.append(f"br {Value(self, following, INT) < stop}, label %{head}, label %{after}")
            self._start(after)


class Module:
    def __init__(self) -> None:
        self.symbols: dict[str, int] = {}  # addresses of the library functions that it calls
        self._functions: dict[str, Function] = {}
        self._declarations: dict[str, str] = {}

    def define(
        self, name: str, returns: str, parameters: Sequence[str], qualifier: str = "internal"
    ) -> Function:
        function = self._functions[name] = Function(self, name, returns, parameters, qualifier)
        return function

    def defines(self, name: str) -> bool:
        return name in self._functions

    def declare(self, name: str, returns: str, parameters: Sequence[str]) -> None:
        if name not in self._functions and name not in self._declarations:
            self._declarations[name] = f'declare {returns} @"{name}"({", ".join(parameters)}) nounwind'

    def text(self) -> str:
        for function in self._functions.values():
            if function.lines[-1].endswith(":"):
                function.lines.append("unreachable")
        return "\n".join([*self._declarations.values(), *(f.text() for f in self._functions.values())])
