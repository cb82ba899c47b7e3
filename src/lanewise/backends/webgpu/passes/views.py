"""Chooses the WGSL array that each memory object is declared as."""

from __future__ import annotations

from dataclasses import dataclass

from lanewise.backends.webgpu.abi import WORD, Capabilities
from lanewise.ir.algebra import trailing_zeros
from lanewise.ir.analysis import accesses, alignments, writes
from lanewise.ir.guard import Step
from lanewise.ir.nodes import Function, Memory, Op, Parameter, Value, reachable
from lanewise.ir.signature import Array
from lanewise.ir.speculation import Speculation
from lanewise.ir.types import F32, F64, I32, I64, U32, U64, Type

_WIDEST = 16
FLOAT_ATOMICS = frozenset({"", "load", "add", "sub", "exchange"})


@dataclass(frozen=True, slots=True)
class View:
    """An array whose items are `width` numbers each, or one atomic number."""

    scalar: Type = U32
    width: int = 1
    atomic: bool = False

    @property
    def size(self) -> int:
        return self.scalar.size * self.width


class Views:
    """`of` has each object's view, and `alignment` the bytes to which each access is sure to be aligned.

    `zeros` are the low zero bits of the offsets, and `addresses` those of the arrays that may lie further on
    than their bindings do. With `coherent`, whatever the kernel writes in device memory is atomic.
    """

    def __init__(
        self, function: Function, speculation: Speculation, capabilities: Capabilities, *, coherent: bool
    ) -> None:
        self._speculation = speculation
        self._capabilities = capabilities
        self._coherent = coherent
        self.ops: dict[Memory, list[Op]] = {}
        for each in reachable(function):
            for memory, ops in accesses(each.body).items():
                self.ops.setdefault(memory, []).extend(ops)
        self.zeros: dict[Value, int] = {}
        self.addresses: dict[Memory, Parameter] = {}
        bases = {memory: self._study_array(memory) for memory in self.ops if memory.argument is not None}
        for each in reachable(function):
            self.zeros = alignments(each, self.zeros)
        self.alignment: dict[Op, int] = {}
        for memory, ops in self.ops.items():
            base, regular = bases.get(memory, (_WIDEST, True))
            for op in ops:
                claimed = min(op.attribute.align, op.attribute.element.size) if regular else 1
                self.alignment[op] = min(base, max(claimed, 1 << trailing_zeros(op.operands[1], self.zeros)))
        self.of = {memory: self._choose(memory, ops) for memory, ops in self.ops.items()}

    def unit(self, op: Op) -> int:
        """The size of the aligned pieces that an access is made of."""
        return min(self.alignment[op], _lowest_bit(op.attribute.size))

    def _study_array(self, memory: Memory) -> tuple[int, bool]:
        """The alignment of an argument's first byte, and whether its strides keep its elements aligned."""
        signature, index = self._speculation.signature, memory.argument or 0
        array = signature.arguments[index]
        assert isinstance(array, Array)
        sizes = [_lowest_bit(op.attribute.size) for op in self.ops[memory]]
        useful = min(max(min(sizes), min(max(sizes), WORD)), _WIDEST)
        if useful > max(WORD, array.dtype.itemsize):
            # A binding has to hold at least one item.
            assert isinstance(memory.size, Parameter)
            useful = (
                useful if self._speculation.decide(useful, self._speculation.parameter(memory.size)) else WORD
            )
        strides = {signature.stride(index, axis) for axis in range(array.ndim)}
        found = {
            stride: self._divisor(stride, useful) for stride in sorted(strides, key=lambda each: each.offset)
        }
        # The origin is a sum of strides.
        found[signature.origin(index)] = least = min(found.values(), default=useful)
        for parameter, divisor in found.items():
            for type in (I64, I32, U32):
                self.zeros[Parameter(type, parameter.offset, parameter.name)] = divisor.bit_length() - 1
        address = Parameter(U32, signature.offsets[index], f"{memory.name}.address")
        if not self._starts_binding(address):
            self.addresses[memory] = address
        base = self._divisor(address, useful) if memory in self.addresses else useful
        return base, least >= min(array.dtype.alignment, useful)

    def _starts_binding(self, address: Parameter) -> bool:
        """Assume so if it is true now, unless the code is to be general."""
        speculation, alignment = self._speculation, self._capabilities.offset_alignment
        bound = speculation.parameter(address)
        start = speculation.combine(
            Step.MULTIPLY, speculation.combine(Step.DIVIDE, bound, alignment), alignment
        )
        conditions = speculation.at_most(bound, start)
        speculation.assume(conditions or ())
        return conditions is not None

    def _divisor(self, parameter: Parameter, most: int) -> int:
        while most > 1 and not self._speculation.is_multiple(parameter, most):
            most //= 2
        return most

    def _choose(self, memory: Memory, ops: list[Op]) -> View:
        if memory.space in ("launch", "constant"):
            return View()
        unit = min(map(self.unit, ops))
        elements = {op.attribute.element for op in ops}
        shared = memory.space != "thread" and any(map(writes, ops))
        atomic = shared and (
            (self._coherent and memory.space == "device")
            or any(op.name == "atomic" or (op.name == "store" and self.unit(op) < WORD) for op in ops)
        )
        if unit < WORD:
            return View(atomic=atomic)
        scalar = elements.pop() if len(elements) == 1 else U32
        if atomic:
            return View(self._atomic_scalar(memory, scalar, unit, ops), atomic=True)
        if not WORD <= scalar.size <= unit or not self._has(scalar):
            scalar = U32
        return View(scalar, min(unit, _WIDEST) // scalar.size)

    def _has(self, type: Type) -> bool:
        return type.size < 8 or (self._capabilities.float64 if type is F64 else self._capabilities.int64)

    def _atomic_scalar(self, memory: Memory, scalar: Type, unit: int, ops: list[Op]) -> Type:
        if unit >= 8 and self._capabilities.int64_atomics:
            return I64 if scalar is I64 else U64
        if scalar is F32 and self._capabilities.float32_atomics and memory.space == "device":
            return F32 if all(op.attribute.operator in FLOAT_ATOMICS for op in ops) else U32
        return I32 if scalar is I32 else U32


def _lowest_bit(number: int) -> int:
    return number & -number
