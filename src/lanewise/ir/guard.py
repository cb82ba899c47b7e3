"""Conditions on a launch's numbers, under which a specialised kernel is right.

A guard is a short straight-line program over integers. Step `n` is `(operator, a, b)` and gives number `n`.
"""

from __future__ import annotations

import operator
from collections.abc import Callable
from dataclasses import dataclass
from enum import IntEnum


class Step(IntEnum):
    CONSTANT = 0  # a, which fits an int64
    SIGNED = 1  # the b bytes at offset a of the launch block
    UNSIGNED = 2
    # From here on, a and b are the numbers of earlier steps.
    ADD = 3
    SUBTRACT = 4
    MULTIPLY = 5
    DIVIDE = 6  # rounds down; the divisor counts as at least 1
    MINIMUM = 7
    MAXIMUM = 8
    REQUIRE = 9  # the guard fails unless a <= b


ARITHMETIC: dict[Step, Callable[[int, int], int]] = {
    Step.ADD: operator.add,
    Step.SUBTRACT: operator.sub,
    Step.MULTIPLY: operator.mul,
    Step.DIVIDE: lambda a, b: a // max(b, 1),
    Step.MINIMUM: min,
    Step.MAXIMUM: max,
}


@dataclass(frozen=True, slots=True)
class Guard:
    """The arithmetic is exact. A copy of it in 64 bits must give up when a step overflows."""

    steps: tuple[tuple[Step, int, int], ...]

    def holds(self, block: bytes) -> bool:
        numbers: list[int] = []
        # To look up a member of an enum takes longer than a step does.
        constant, signed, unsigned, require = Step.CONSTANT, Step.SIGNED, Step.UNSIGNED, Step.REQUIRE
        for step, a, b in self.steps:
            if step is require:
                if numbers[a] > numbers[b]:
                    return False
                numbers.append(0)
            elif step is constant:
                numbers.append(a)
            elif step <= unsigned:
                numbers.append(int.from_bytes(block[a : a + b], "little", signed=step is signed))
            else:
                numbers.append(ARITHMETIC[step](numbers[a], numbers[b]))
        return True
