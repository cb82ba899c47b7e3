"""Splits a thread's own counter in a loop with barriers into its start and a count that the group shares.

A pointer that each thread moves on by a tile every turn then need not be saved at the barriers, and stays
linear in the lane.
"""

from __future__ import annotations

from collections.abc import Sequence

from lanewise.ir.analysis import repeats
from lanewise.ir.nodes import Constant, Function, Label, Loop, Op, Value
from lanewise.ir.passes.rewriter import Rewriter
from lanewise.ir.spine import Spine


def share_counters(function: Function) -> Function:
    """Gives the same function back if it has no such counter."""
    spine, counters = Spine(function), dict[Value, tuple[Value, Value]]()
    for loop in spine.constructs:
        if isinstance(loop, Loop):
            for counter, start, later in zip(
                loop.head.parameters, loop.initial, repeats(loop) or (), strict=False
            ):
                match later.op:
                    case Op("add", (a, b)) if counter.type.is_integer and counter in (a, b):
                        step = b if a is counter else a
                        if spine.is_shared(step) and not spine.is_shared(start):
                            counters[counter] = start, step
    return _Splitter(counters).run(function) if counters else function


class _Splitter(Rewriter):
    def __init__(self, counters: dict[Value, tuple[Value, Value]]) -> None:
        super().__init__()
        self.counters = counters
        self.counts: dict[Value, Value] = {}

    def arguments(self, label: Label, values: Sequence[Value]) -> list[Value]:
        passed = super().arguments(label, values)
        for index, parameter in enumerate(self.kept(label)):
            if parameter in self.counts:
                passed[index] = self.apply(
                    "add", self.counts[parameter], self.value(self.counters[parameter][1])
                )
            elif parameter in self.counters:
                passed[index] = Constant(parameter.type, 0)
        return passed

    def bind(self, label: Label, values: Sequence[Value]) -> None:
        super().bind(label, values)
        for parameter in self.kept(label):
            if parameter in self.counters:
                count = self.counts[parameter] = self.value(parameter)
                self.values[parameter] = self.apply("add", self.value(self.counters[parameter][0]), count)
