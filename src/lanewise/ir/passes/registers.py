"""Keeps thread memory in values when every access to it is at a constant offset."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise

from lanewise.ir.analysis import accesses
from lanewise.ir.nodes import Access, Constant, Function, Memory, Op, Value, Variable, uses, walk
from lanewise.ir.passes.promote import promote
from lanewise.ir.passes.rewriter import Rewriter
from lanewise.ir.types import I64, MEMORY, POINTER, U8, U16, U32, U64, Type

_UNSIGNED = {1: U8, 2: U16, 4: U32, 8: U64}
# The variables that stand for the bytes from each offset on: one, or two for a pointer.
_Slots = dict[int, tuple[Variable, ...]]


def keep_in_registers(function: Function) -> Function:
    """Gives the same function back if no memory qualifies."""
    escaped = {
        value
        for statement in walk(function.body)
        for value in uses(statement)[isinstance(statement, Op) and statement.name in ("load", "store") :]
        if isinstance(value, Memory)
    }
    slots = {
        memory: found
        for memory, ops in accesses(function.body).items()
        if memory.space == "thread" and memory not in escaped and (found := _slots(memory, ops))
    }
    return promote(_Splitter(slots).run(function)) if slots else function


def _slots(memory: Memory, ops: list[Op]) -> _Slots | None:
    assert isinstance(memory.size, int)
    elements: dict[tuple[int, Type], None] = {}
    for op in ops:
        offset, access = op.operands[1], op.attribute
        if not (isinstance(offset, Constant) and 0 <= offset.value <= memory.size - access.size):
            return None
        elements.update(((at, access.element), None) for at in _offsets(offset.value, access))
    cuts = {edge for at, type in elements for edge in (at, at + type.size)}
    if any(at % type.size for at, type in elements):
        cuts = {edge for at, type in elements for edge in range(at, at + type.size + 1)}
    slots: _Slots = {}
    for at, type in elements:
        edges = [edge for edge in range(at, at + type.size + 1) if edge in cuts]
        for start, stop in pairwise(edges):
            if stop - start not in _UNSIGNED:
                # Only pieces of 1, 2, 4 or 8 bytes have a type.
                cuts.update(range(start, stop))
    for at, type in elements:
        edges = [edge for edge in range(at, at + type.size + 1) if edge in cuts]
        for start, stop in pairwise(edges):
            whole = (MEMORY, I64) if type is POINTER else (type,)
            types = whole if len(edges) == 2 else (_UNSIGNED[stop - start],)
            slot = slots.setdefault(start, tuple(Variable(each, memory.name) for each in types))
            if (len(slot) == 2) != (type is POINTER):
                return None
    return slots


def _offsets(start: int, access: Access) -> range:
    return range(start, start + access.size, access.element.size)


class _Splitter(Rewriter):
    def __init__(self, slots: dict[Memory, _Slots]) -> None:
        super().__init__()
        self.slots = slots

    def operation(self, op: Op, operands: tuple[Value, ...]) -> Sequence[Value]:
        match op:
            case Op("load" | "store", (Memory() as memory, Constant(value=start), *_)) if (
                memory in self.slots
            ):
                slots, access = self.slots[memory], op.attribute
            case _:
                return super().operation(op, operands)
        if access.element is POINTER and op.name == "load":
            return [self.get(variable) for variable in slots[start]]
        if op.name == "load":
            return [self.read(slots, at, access.element) for at in _offsets(start, access)]
        if access.element is POINTER:
            for variable, value in zip(slots[start], operands[2:], strict=True):
                self.set(variable, value)
        else:
            for at, value in zip(_offsets(start, access), operands[2:], strict=True):
                self.write(slots, at, value)
        return ()

    def read(self, slots: _Slots, at: int, type: Type) -> Value:
        if slots[at][0].type.size == type.size:
            return self.bitcast(self.get(slots[at][0]), type)
        bits: Value = Constant(type.unsigned, 0)
        for shift, variable in _pieces(slots, at, type):
            piece = self.cast(self.bitcast(self.get(variable), variable.type.unsigned), type.unsigned)
            bits = self.apply("or", bits, self.apply("shl", piece, shift))
        return self.bitcast(bits, type)

    def write(self, slots: _Slots, at: int, value: Value) -> None:
        for shift, variable in _pieces(slots, at, value.type):
            piece = self.apply("shr", self.bitcast(value, value.type.unsigned), shift)
            self.set(variable, self.bitcast(self.cast(piece, variable.type.unsigned), variable.type))


def _pieces(slots: _Slots, at: int, type: Type) -> list[tuple[int, Variable]]:
    """The variables that make up an element, each with the number of the bit where it starts."""
    return [(8 * byte, slots[at + byte][0]) for byte in range(type.size) if at + byte in slots]
