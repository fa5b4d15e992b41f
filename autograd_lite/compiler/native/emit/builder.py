"""A small way to write LLVM's text, with operators on vectors and `with` blocks for loops."""

import struct
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from typing import TypeAlias

import numpy as np
from numpy.typing import DTypeLike

from ...program.operations import DType

BOOL, BYTE, INT, INDEX = map(np.dtype, (np.bool_, np.uint8, np.int32, np.int64))
ADDRESS = np.dtype(object)  # stands for LLVM's `ptr`
Operand: TypeAlias = "Vector | float"  # a number takes the type of the vector beside it
Size: TypeAlias = "Vector | int"  # an int if it is known when the code is emitted

_TYPES = {np.dtype(np.float32): "float", np.dtype(np.float64): "double", BOOL: "i1", ADDRESS: "ptr"}


def type_name(dtype: DType, lanes: int = 0) -> str:
    element = _TYPES.get(dtype) or f"i{8 * dtype.itemsize}"
    return f"<{lanes} x {element}>" if lanes else element


def _binary(
    floating: str, signed: str, unsigned: str = ""
) -> Callable[["Vector", Operand], "Vector"]:
    def operate(self: "Vector", other: Operand) -> "Vector":
        name = {"f": floating, "i": signed}.get(self.dtype.kind, unsigned or signed)
        dtype = BOOL if "cmp" in name else self.dtype
        return self.code.value(f"{name} {self}, {self.like(other).name}", dtype, self.lanes)

    return operate


class Vector:
    """A value in registers: `lanes` elements, or a scalar if that is 0."""

    __slots__ = ("code", "dtype", "lanes", "name")

    def __init__(self, code: "Function", name: str, dtype: DType, lanes: int) -> None:
        self.code, self.name, self.dtype, self.lanes = code, name, dtype, lanes

    @property
    def type(self) -> str:
        return type_name(self.dtype, self.lanes)

    def __str__(self) -> str:
        return f"{self.type} {self.name}"

    def like(self, other: Operand) -> "Vector":
        if isinstance(other, Vector):
            return other
        return self.code.constant(other, self.dtype, self.lanes)

    __add__ = __radd__ = _binary("fadd", "add")
    __mul__ = __rmul__ = _binary("fmul", "mul")
    __sub__ = _binary("fsub", "sub")
    _divided, __mod__ = _binary("fdiv", "sdiv", "udiv"), _binary("frem", "srem", "urem")
    __and__, __or__, __xor__ = _binary("", "and"), _binary("", "or"), _binary("", "xor")
    __lshift__, __rshift__ = _binary("", "shl"), _binary("", "ashr", "lshr")
    __lt__ = _binary("fcmp olt", "icmp slt", "icmp ult")
    __le__ = _binary("fcmp ole", "icmp sle", "icmp ule")
    __gt__ = _binary("fcmp ogt", "icmp sgt", "icmp ugt")
    __ge__ = _binary("fcmp oge", "icmp sge", "icmp uge")
    equal, not_equal = _binary("fcmp oeq", "icmp eq"), _binary("fcmp une", "icmp ne")

    def __rsub__(self, other: int) -> "Vector":
        return self.like(other) - self

    def __truediv__(self, other: Operand) -> "Vector":
        if self.dtype.kind != "f" or self.lanes < 2:
            return self._divided(other)
        return self.filled()._divided(self.like(other).filled()).shuffle(range(self.lanes))

    def __neg__(self) -> "Vector":
        if self.dtype.kind != "f":
            return self.like(0) - self
        return self.code.value(f"fneg {self}", self.dtype, self.lanes)

    def __invert__(self) -> "Vector":
        return self ^ -1

    def select(self, yes: Operand, no: Operand) -> "Vector":
        model = yes if isinstance(yes, Vector) else no
        assert isinstance(model, Vector)
        return self.code.value(
            f"select {self}, {model.like(yes)}, {model.like(no)}", model.dtype, model.lanes
        )

    def intrinsic(self, name: str, *others: Operand) -> "Vector":
        element = f"{'f' if self.dtype.kind == 'f' else 'i'}{8 * self.dtype.itemsize}"
        suffix = f"v{self.lanes}{element}" if self.lanes else element
        return self.code.call(
            f"llvm.{name}.{suffix}", [self, *map(self.like, others)], self.dtype, self.lanes
        )

    def times_plus(self, factor: Operand, term: Operand) -> "Vector":
        """In one instruction, where the processor has one."""
        return self.intrinsic("fmuladd", factor, term)

    def _convert(self, how: str, dtype: DType) -> "Vector":
        return self.code.value(f"{how} {self} to {type_name(dtype, self.lanes)}", dtype, self.lanes)

    def view(self, dtype: DTypeLike) -> "Vector":
        return self._convert("bitcast", np.dtype(dtype))

    def astype(self, dtype: DType) -> "Vector":
        old, new, wider = self.dtype.kind, dtype.kind, dtype.itemsize > self.dtype.itemsize
        if dtype == self.dtype:
            return self
        if new == "b":
            return self.not_equal(0)
        if new == "f":
            return self._convert(
                {"f": "fpext" if wider else "fptrunc", "i": "sitofp"}.get(old, "uitofp"), dtype
            )
        if old == "f":  # out of range, the result is arbitrary, as in NumPy, but it is a number
            through = dtype if dtype.itemsize == 8 or dtype == INT else INDEX
            whole = self._convert("fptosi" if through.kind == "i" else "fptoui", through)
            return self.code.value(f"freeze {whole}", through, self.lanes).astype(dtype)
        if wider or old == "b":
            return self._convert("sext" if old == "i" else "zext", dtype)
        return self._convert("bitcast" if dtype.itemsize == self.dtype.itemsize else "trunc", dtype)

    def shuffle(self, order: Sequence[int], other: Operand = 0) -> "Vector":
        """Pick lanes; those from `self.lanes` on are lanes of `other`."""
        if list(order) == list(range(self.lanes)):
            return self
        mask = f"<{len(order)} x i32> <{', '.join([f'i32 {lane}' for lane in order])}>"
        return self.code.value(
            f"shufflevector {self}, {self.like(other)}, {mask}", self.dtype, len(order)
        )

    def padded(self, lanes: int, filler: Operand = 0) -> "Vector":
        return self.shuffle([min(lane, self.lanes) for lane in range(lanes)], filler)

    def filled(self) -> "Vector":
        """Padded to whole registers with copies of its first lane.

        Left alone, LLVM pads with zeros, and 0 / 0 there would raise a floating-point flag.
        """
        full = max(1 << (self.lanes - 1).bit_length(), 16 // self.dtype.itemsize)
        order = [lane if lane < self.lanes else 0 for lane in range(full)]
        return self if self.lanes == full else self.shuffle(order).intrinsic("arithmetic.fence")

    def repeated(self, lanes: int) -> "Vector":
        """This scalar in every lane."""
        return self.code.constant(0, self.dtype, 1).inserted(0, self).shuffle([0] * lanes)

    def __getitem__(self, lane: Size) -> "Vector":
        return self.code.value(f"extractelement {self}, {self.code.index(lane)}", self.dtype)

    def inserted(self, lane: Size, element: "Vector") -> "Vector":
        text = f"insertelement {self}, {element}, {self.code.index(lane)}"
        return self.code.value(text, self.dtype, self.lanes)


def least(a: Size, b: Size) -> Size:
    if isinstance(a, Vector):
        return a.intrinsic("smin", b)
    return b.intrinsic("smin", a) if isinstance(b, Vector) else min(a, b)


class Pointer:
    """An address of elements of `dtype`. Adding to it counts elements."""

    __slots__ = ("address", "dtype")

    def __init__(self, address: Vector, dtype: DType) -> None:
        self.address, self.dtype = address, dtype

    def __add__(self, offset: Size) -> "Pointer":
        if not isinstance(offset, Vector) and offset == 0:
            return self
        code, stored = self.address.code, BYTE if self.dtype == BOOL else self.dtype
        text = f"getelementptr {type_name(stored)}, {self.address}, {code.index(offset)}"
        return Pointer(code.value(text, ADDRESS), self.dtype)

    def to(self, dtype: DType) -> "Pointer":
        return Pointer(self.address, dtype)

    def load(self, lanes: int = 0) -> Vector:
        stored = BYTE if self.dtype == BOOL else self.dtype
        text = f"load {type_name(stored, lanes)}, {self.address}, align {stored.itemsize}"
        return self.address.code.value(text, stored, lanes).astype(self.dtype)

    def store(self, value: Vector) -> None:
        value = value.astype(BYTE) if value.dtype == BOOL else value
        self.address.code.emit(f"store {value}, {self.address}, align {value.dtype.itemsize}")

    def prefetch(self) -> None:
        """Start to bring this line into the second-level cache. No address can fault."""
        code = self.address.code
        settings = [code.constant(number, INT) for number in (0, 2, 1)]  # read, level, data
        code.call("llvm.prefetch.p0", [self.address, *settings])

    def gather(self, offsets: Sequence[int]) -> Vector:
        """A lane from each offset. Nothing is read beyond the least and the greatest of them."""
        if self.dtype == BOOL:  # bytes are far quicker to shuffle
            return self.to(BYTE).gather(offsets).astype(BOOL)
        low, distinct = min(offsets), list(dict.fromkeys(offsets))
        span = max(offsets) - low + 1
        if span <= 2 * len(distinct):
            return (self + low).load(span).shuffle([offset - low for offset in offsets])
        vector = self.address.code.constant(0, self.dtype, len(distinct))
        for lane, offset in enumerate(distinct):
            vector = vector.inserted(lane, (self + offset).load())
        return vector.shuffle([distinct.index(offset) for offset in offsets])

    def scatter(self, offsets: Sequence[int], value: Vector) -> None:
        value = value.astype(BYTE) if value.dtype == BOOL else value
        if max(offsets) - min(offsets) + 1 == len(offsets):
            order = sorted(range(len(offsets)), key=offsets.__getitem__)
            (self + min(offsets)).store(value.shuffle(order))
        else:
            for lane, offset in enumerate(offsets):
                (self + offset).store(value[lane])


class Variable:
    """A value that changes in a loop. LLVM keeps it in a register."""

    def __init__(self, initial: Vector) -> None:
        self._model, self._slot = initial, initial.code.allocate(initial.type)
        self.set(initial)

    def get(self) -> Vector:
        model = self._model
        text = f"load {model.type}, {self._slot}, align 16"
        return model.code.value(text, model.dtype, model.lanes)

    def set(self, value: Vector) -> None:
        value.code.emit(f"store {value}, {self._slot}, align 16")


class Function:
    def __init__(self, module: "Module", parameters: Sequence[tuple[DType, int]]) -> None:
        self.module = module
        self.parameters = [Vector(self, f"%p{i}", *kind) for i, kind in enumerate(parameters)]
        self.calls_shared = False  # or else it gets the bodies of the `shared` functions
        self.is_cold = False  # its time goes to callees, so LLVM need not optimise it
        self._slots: list[str] = []
        self._lines: list[str] = []
        self._block = "start"
        self._returns = "void"

    def emit(self, text: str) -> None:
        self._lines.append(text)

    def value(self, text: str, dtype: DType, lanes: int = 0) -> Vector:
        name = f"%v{len(self._lines)}"
        self._lines.append(f"{name} = {text}")
        return Vector(self, name, dtype, lanes)

    def constant(self, number: float, dtype: DType, lanes: int = 0) -> Vector:
        if dtype.kind == "f":
            text = f"0x{struct.pack('>d', dtype.type(number)).hex()}"
        elif dtype == ADDRESS:
            text = "null"
        else:
            text = str(int(number) & 1 if dtype == BOOL else int(number))
        return Vector(self, f"splat ({type_name(dtype)} {text})" if lanes else text, dtype, lanes)

    def index(self, number: Size) -> Vector:
        return number if isinstance(number, Vector) else self.constant(number, INDEX)

    def symbol(self, name: str) -> Vector:
        return Vector(self, f"@{name}", ADDRESS, 0)

    def allocate(self, kind: str, count: int = 1) -> Vector:
        name = f"%s{len(self._slots)}"
        self._slots.append(f"{name} = alloca {kind}, i32 {count}, align 16")
        return Vector(self, name, ADDRESS, 0)

    def tiny_array(self, size: int) -> Vector:
        """`size` bytes that LLVM may keep in registers.

        If each part is stored once and the whole is loaded once, LLVM 22 merges the stores as if
        they came in the order of their addresses, and makes invalid code. Clearing prevents that.
        """
        size += -size % 16  # LLVM may load up to there, and stale bits could raise a flag
        memory, zero = self.allocate(f"[{size} x i8]"), self.constant(0, BYTE)
        self.call("llvm.memset.p0.i64", [memory, zero, self.index(size), self.constant(0, BOOL)])
        return memory

    def call(
        self,
        callee: str | Vector,
        args: Sequence[Vector],
        dtype: DType | None = None,
        lanes: int = 0,
    ) -> Vector:
        """Call a function by address or by name. A new name is taken to be external."""
        returns = "void" if dtype is None else type_name(dtype, lanes)
        if isinstance(callee, str):
            types = ", ".join([arg.type for arg in args])
            self.module.symbols.setdefault(callee, f"declare {returns} @{callee}({types})")
            callee = self.symbol(callee)
        text = f"call {returns} {callee.name}({', '.join(map(str, args))})"
        if dtype is None:
            self.emit(text)
            return callee
        return self.value(text, dtype, lanes)

    def ret(self, value: Vector | None = None) -> None:
        self._returns = value.type if value else "void"
        self.emit(f"ret {value or 'void'}")
        self._start(f"unreached{len(self._lines)}")

    def _start(self, block: str) -> None:
        self.emit(f"{block}:")
        self._block = block

    @contextmanager
    def when(self, condition: Vector | bool) -> Iterator[None]:
        label = f"if{len(self._lines)}"
        condition = condition if isinstance(condition, Vector) else self.constant(condition, BOOL)
        self.emit(f"br {condition}, label %{label}, label %{label}.end")
        self._start(label)
        yield
        self.emit(f"br label %{label}.end")
        self._start(f"{label}.end")

    @contextmanager
    def loop(self, stop: Size, start: Size = 0, step: int = 1) -> Iterator[Size]:
        """`for i in range(start, stop, step)`, which must not be empty."""
        if isinstance(start, int) and isinstance(stop, int) and start + step >= stop:
            yield start
            return
        label, before = f"loop{len(self._lines)}", self._block
        self.emit(f"br label %{label}")
        self._start(label)
        counter = self.value(
            f"phi i64 [{self.index(start).name}, %{before}], [%{label}.next, %{label}.again]", INDEX
        )
        yield counter
        self.emit(f"br label %{label}.again")
        self._start(f"{label}.again")
        self.emit(f"%{label}.next = add nsw {counter}, {step}")
        more = Vector(self, f"%{label}.next", INDEX, 0) < stop
        self.emit(f"br {more}, label %{label}, label %{label}.end")
        self._start(f"{label}.end")

    @contextmanager
    def exit(self) -> Iterator[Callable[[Vector], None]]:
        """Gives a function that jumps to the end of this block, if its argument is true."""
        label = f"exit{len(self._lines)}"

        def leave(condition: Vector) -> None:
            stay = f"stay{len(self._lines)}"
            self.emit(f"br {condition}, label %{label}, label %{stay}")
            self._start(stay)

        yield leave
        self.emit(f"br label %{label}")
        self._start(label)

    def spans(self, length: int, size: int) -> Iterator[tuple[Size, int]]:
        """Cover range(length): a loop over spans of `size`, then the rest. Gives (start, size)."""
        whole = length - length % size
        if whole:
            with self.loop(whole, step=size) as start:
                yield start, size
        if length % size:
            yield whole, length % size

    def define(self, name: str | None = None, inline: bool = False) -> str:
        """Add this to the module, unless its equal is there. Outside code needs a `name`."""
        ending = "ret void" if self._returns == "void" else "unreachable"
        body = "\n".join(["start:", *self._slots, *self._lines, ending])
        manner = "alwaysinline " if inline else "optnone noinline " if self.is_cold else ""
        attributes = f'{manner}nounwind "min-legal-vector-width"="512"'
        text = f"({', '.join(map(str, self.parameters))}) {attributes} {{\n{body}\n}}"
        linkage = "" if name else "internal "
        name = name or self.module.defined.setdefault(text, f"f{len(self.module.defined)}")
        self.module.symbols[name] = f"define {linkage}{self._returns} @{name}{text}"
        return name


class Module:
    def __init__(self, processor: Hashable = None) -> None:
        self.processor = processor
        self.shared: dict[str, Callable[[Module], None]] = {}  # how to define those that it calls
        self.symbols: dict[str, str] = {}
        self.defined: dict[Hashable, str] = {}  # each internal function's name, by its text
        self.inlined_calls = 0

    def function(self, *parameters: DType) -> Function:
        return Function(self, [(dtype, 0) for dtype in parameters])

    def __str__(self) -> str:
        return "\n".join(self.symbols.values())
