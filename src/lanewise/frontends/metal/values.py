"""What an expression gives: a value, or a place that holds one."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TypeAlias

from lanewise.frontends.metal.types import VOID, MetalType, Scalar, Vector
from lanewise.ir.builder import zero
from lanewise.ir.nodes import Region, Value, Variable
from lanewise.ir.types import Type


@dataclass(slots=True)
class Held:
    """A value, split into scalars. A fresh product keeps its `factors`, for a sum to fuse with."""

    type: MetalType
    parts: tuple[Value, ...]
    factors: tuple[tuple[Value, ...], tuple[Value, ...]] | None = None


@dataclass(slots=True, eq=False)
class Cell:
    """One scalar of an object that is not in memory. A read-only one has no variable.

    `known` is its last value, which can be used without a `get` by code in the same `region`, or, if it has
    not been written since it was declared, by any code in the same number of `loops`.
    """

    variable: Variable | None
    known: Value
    loops: int
    region: Region | None = None


@dataclass(slots=True)
class Cells:
    """An object in variables, or a part of one. `owner` is the key of the node that made the object."""

    type: MetalType
    cells: list[Cell]
    owner: int


@dataclass(slots=True)
class Stored:
    """An object in memory. It is `inside` if it is sure to lie within that memory.

    A part of a packed struct is sure of no more than `alignment`, whatever its own type asks for.
    """

    type: MetalType
    memory: Value
    offset: Value
    inside: bool = False
    alignment: int = 64


@dataclass(slots=True)
class Swizzle:
    """Some components of a vector. `refusal` says why they cannot be assigned to."""

    type: Scalar | Vector
    vector: Place
    indices: tuple[int, ...]
    refusal: str | None


@dataclass(slots=True)
class BitField:
    type: Scalar
    word: Place
    first: int
    width: int


Place: TypeAlias = Cells | Stored | Swizzle | BitField
Operand: TypeAlias = Held | Place

NOTHING = Held(VOID, ())


def zeros(type: MetalType) -> Held:
    return Held(type, tuple(map(zero, type.parts)))


def scalar(value: Value) -> Held:
    return Held(Scalar(value.type), (value,))


def element_of(type: MetalType) -> Type:
    """The type of each scalar of a number, vector or matrix."""
    return type.parts[0]
