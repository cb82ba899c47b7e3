"""Interval arithmetic on integer operations, with ends that are expressions of launch constants."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial, reduce
from typing import TypeAlias

from lanewise.ir.guard import Step
from lanewise.ir.speculation import Bound, Condition, Speculation
from lanewise.ir.types import Type


@dataclass(eq=False)
class Hypothesis:
    """A guess about a loop's parameter. Once the body has been seen, `needs` is what makes it hold."""

    needs: Needs | None = None


Needs: TypeAlias = frozenset[Condition | Hypothesis]
NOTHING: Needs = frozenset()
# Past this, following a value further costs more compile and launch time than it is likely to save.
_MAX_NEEDS = 48


@dataclass(frozen=True, slots=True)
class Interval:
    """A value lies from `low` to `high`, provided that `needs` holds. Code that never runs may get any."""

    low: Bound
    high: Bound
    needs: Needs = NOTHING


def together(*parts: Needs | None) -> Needs | None:
    """All of some needs, or None if one of them cannot be met."""
    met = [part for part in parts if part is not None]
    return NOTHING.union(*met) if len(met) == len(parts) else None


class Intervals:
    def __init__(self, speculation: Speculation) -> None:
        self.combine = speculation.combine
        self.constant = speculation.constant
        self.at_most = speculation.at_most

    def between(self, low: int, high: int) -> Interval:
        return Interval(self.constant(low), self.constant(high))

    def whole(self, type: Type) -> Interval:
        return self.between(type.lowest, type.highest)

    def within(self, interval: Interval, low: Bound | int, high: Bound | int) -> Needs | None:
        return together(interval.needs, self.at_most(low, interval.low), self.at_most(interval.high, high))

    def fits(self, interval: Interval, type: Type) -> Needs | None:
        needs = self.within(interval, type.lowest, type.highest)
        return needs if needs is not None and len(needs) <= _MAX_NEEDS else None

    def at_least(self, interval: Interval, number: int) -> Needs | None:
        return together(interval.needs, self.at_most(number, interval.low))

    def ordered(self, a: Interval, b: Interval, gap: int) -> Needs | None:
        """What is needed for a + gap <= b."""
        return together(a.needs, b.needs, self.at_most(self.combine(Step.ADD, a.high, gap), b.low))

    def union(self, a: Interval, b: Interval) -> Interval:
        return self._ends(Step.MINIMUM, Step.MAXIMUM, a, b)

    def intersection(self, a: Interval, b: Interval) -> Interval:
        both = self._ends(Step.MAXIMUM, Step.MINIMUM, a, b)
        return next((each for each in (a, b) if (each.low, each.high) == (both.low, both.high)), both)

    def _ends(self, low: Step, high: Step, a: Interval, b: Interval) -> Interval:
        return Interval(
            self.combine(low, a.low, b.low), self.combine(high, a.high, b.high), a.needs | b.needs
        )

    def result(self, name: str, operands: Sequence[Interval], type: Type) -> Interval | None:
        """Where an operation's result would lie if it did not wrap, or None if that is not known."""
        a, b = operands[0], operands[-1]
        count = b.low.now if b.low is b.high and b.low.is_constant and 0 <= b.low.now < type.bits else None
        match name:
            case "cast":
                return a
            case "add":
                return self._ends(Step.ADD, Step.ADD, a, b)
            case "sub":
                return self._ends(Step.SUBTRACT, Step.SUBTRACT, a, Interval(b.high, b.low, b.needs))
            case "neg":
                return self.result("sub", (self.between(0, 0), a), type)
            case "abs":
                high = self.combine(Step.MAXIMUM, a.high, self.combine(Step.MULTIPLY, a.low, -1))
                return Interval(self.constant(0), high, a.needs)
            case "mul":
                return self._product(a, b)
            case "min" | "max":
                step = Step.MINIMUM if name == "min" else Step.MAXIMUM
                return self._ends(step, step, a, b)
            case "shl" | "shr" if count is not None:
                factor = Interval(self.constant(1 << count), self.constant(1 << count), b.needs)
                return (
                    self._product(a, factor)
                    if name == "shl"
                    else self._ends(Step.DIVIDE, Step.DIVIDE, a, factor)
                )
            case "shr" | "div" | "floor_div" | "rem" | "floor_mod":
                return self._division(name, a, b)
            case "and":
                masks = [(mask, needs) for mask in (b, a) if (needs := self.at_least(mask, 0)) is not None]
                least = min(
                    masks, key=lambda found: (not found[0].high.is_constant, found[0].high.now), default=None
                )
                return least and Interval(self.constant(0), least[0].high, least[1])
            case "or" | "xor":
                needs = together(self.at_least(a, 0), self.at_least(b, 0))
                return (
                    None
                    if needs is None
                    else Interval(self.constant(0), self.combine(Step.ADD, a.high, b.high), needs)
                )
            case "popcount" | "clz" | "ctz":
                return self.between(0, type.bits)
        return None

    def _product(self, a: Interval, b: Interval) -> Interval:
        positive = together(self.at_least(a, 0), self.at_least(b, 0))
        if positive is not None and not any(
            each.low is each.high and each.low.is_constant for each in (a, b)
        ):
            return Interval(
                self.combine(Step.MULTIPLY, a.low, b.low),
                self.combine(Step.MULTIPLY, a.high, b.high),
                positive,
            )
        for x, factor in ((a, b), (b, a)):
            if factor.low is factor.high and factor.low.is_constant:
                ends = [self.combine(Step.MULTIPLY, end, factor.low) for end in (x.low, x.high)]
                low, high = ends if factor.low.now >= 0 else ends[::-1]
                return Interval(low, high, a.needs | b.needs)
        corners = [self.combine(Step.MULTIPLY, x, y) for x in (a.low, a.high) for y in (b.low, b.high)]
        low, high = (reduce(partial(self.combine, step), corners) for step in (Step.MINIMUM, Step.MAXIMUM))
        return Interval(low, high, a.needs | b.needs)

    def _division(self, name: str, a: Interval, b: Interval) -> Interval | None:
        zero, natural, divisor = self.constant(0), self.at_least(a, 0), self.at_least(b, 1)
        if name in ("rem", "floor_mod") and divisor is not None:
            high = self.combine(Step.ADD, b.high, -1)
            if name == "floor_mod":
                return Interval(zero, high, divisor)
            if natural is None:
                return Interval(self.combine(Step.MULTIPLY, high, -1), high, divisor)
            return Interval(zero, high, divisor | natural)
        if natural is None or name in ("rem", "floor_mod"):
            return None
        if name == "shr":
            return Interval(zero, a.high, natural)
        if divisor is None:
            return None
        return Interval(
            self.combine(Step.DIVIDE, a.low, b.high),
            self.combine(Step.DIVIDE, a.high, b.low),
            natural | divisor,
        )
