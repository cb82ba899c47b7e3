"""A byte offset as a sum of multiples, which shows which accesses are neighbours and how they are aligned."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

from lanewise.ir.algebra import holds, trailing_zeros
from lanewise.ir.builtins import EXACT
from lanewise.ir.nodes import Constant, Op, Value

_LOOK_BACK = 10


@dataclass(frozen=True)
class Linear:
    """`constant`, plus each of `terms` times its factor. The sum is true modulo 2**64."""

    terms: frozenset[tuple[Value, int]]
    constant: int = 0

    def plus(self, other: Linear) -> Linear:
        factors = dict(self.terms)
        for value, factor in other.terms:
            factors[value] = factors.get(value, 0) + factor
        return Linear(frozenset(each for each in factors.items() if each[1]), self.constant + other.constant)

    def times(self, number: int) -> Linear:
        terms = frozenset((value, factor * number) for value, factor in self.terms if number)
        return Linear(terms, self.constant * number)

    def alignment(self, most: int, known: Mapping[Value, int]) -> int:
        """The largest power of two up to `most` that divides the sum. `known` is as for `trailing_zeros`."""
        parts = [factor << min(trailing_zeros(value, known), 64) for value, factor in self.terms]
        return min(part & -part for part in (most, self.constant, *parts) if part)


def linear(value: Value, depth: int = _LOOK_BACK) -> Linear:
    if isinstance(value, Constant):
        return Linear(frozenset(), value.value)
    op = value.op if depth else None
    match op:
        case Op("cast", (inner,)) if inner.type.is_integer:
            if op.attribute == EXACT or holds(value.type, inner.type):
                return linear(inner, depth - 1)
        case Op("add" | "sub" | "mul" as name, (a, b)) if op.attribute == EXACT or value.type.size == 8:
            if name != "mul":
                return linear(a, depth - 1).plus(linear(b, depth - 1).times(1 if name == "add" else -1))
            if isinstance(b, Constant):
                return linear(a, depth - 1).times(b.value)
    return Linear(frozenset({(value, 1)}))
