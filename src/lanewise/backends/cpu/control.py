"""Control flow in LLVM: real branches where the gang agrees, and masks where it does not.

No code with an effect runs with an empty mask, so whatever is uniform can be done as plain scalar code.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

from lanewise.backends.cpu.linear import Fallback
from lanewise.backends.cpu.text import LIKELY, UNLIKELY, Operand, Text, literal, number, spell
from lanewise.ir import builtins
from lanewise.ir.analysis import exits
from lanewise.ir.nodes import Constant, Construct, If, Jump, Label, Loop, Op, Region, Undefined, Value
from lanewise.ir.types import BOOL
from lanewise.ir.uniformity import Uniformity

# Pure work up to this long is cheaper done for nobody than skipped by a branch that may be mispredicted.
_MAX_UNSKIPPED = 6


@dataclass
class _Target:
    """Where a label is in the LLVM function. `mask` and `slots` are variables that jumps write."""

    block: str
    slots: list[str]
    mask: str | None
    gathers: bool  # lanes arrive separately, and are collected until none is left on the way
    is_first: bool = True


class Control:
    """Subclasses write the operations. `mask` holds the lanes that are active at the point being written."""

    def __init__(self, text: Text, uniformity: Uniformity) -> None:
        self.text = text
        self.varying = uniformity.varying
        self.divergent = uniformity.divergent
        self.mask: Operand | None = None
        self.operands: dict[Value, Operand] = {}
        self._targets: dict[Label, _Target] = {}
        self._loops: list[Loop] = []

    def operation(self, op: Op) -> None:
        raise NotImplementedError

    def next_turn(self, loop: Loop) -> None:
        """Called at the end of a loop's body."""

    def operand(self, value: Value) -> Operand:
        if isinstance(value, Constant):
            return literal(value)
        return number(value.type, 0) if isinstance(value, Undefined) else self.operands[value]

    def lanes(self, value: Value) -> int:
        return self.text.width if value in self.varying else 0

    def region(self, region: Region, idle: str) -> None:
        """Write a region, and end its last block. `idle` is where to go once no lane is active."""
        for statement in region:
            if isinstance(statement, Op):
                self.operation(statement)
            elif isinstance(statement, Jump):
                self._jump(statement, idle)
            else:
                self.construct(statement, idle)
        if not isinstance(region[-1], Jump):
            self.text.do("unreachable")

    def construct(self, construct: Construct, idle: str) -> None:
        text, entry = self.text, self.mask
        # Lanes that leave for an outer label all together take the gang with them, and change no mask.
        loses = not self.divergent.isdisjoint(exits(construct))
        splits = isinstance(construct, If) and construct.condition in self.varying
        end = self._open(construct.end, loses, splits or construct.end in self.divergent)
        if end.mask and end.gathers:
            self._write(end.mask, number(BOOL, False, text.width))
        inner_idle = end.block if end.gathers else idle
        if isinstance(construct, Loop):
            self._loop(construct, loses or end.gathers, inner_idle)
        elif not isinstance(construct, If):
            self.region(construct.body, inner_idle)
        elif splits:
            self._split(construct, end.block)
        else:
            self._branch(construct, inner_idle)
        self.mask = entry
        self._arrive(construct.end)
        if end.gathers and self.mask and loses:
            onward = text.fresh("b")
            text.branch(text.any(self.mask), onward, idle)
            text.begin(onward)

    def _open(self, label: Label, has_mask: bool, gathers: bool) -> _Target:
        text = self.text
        slots = [
            text.variable(spell(parameter.type, self.lanes(parameter))) for parameter in label.parameters
        ]
        for slot, parameter in zip(slots, label.parameters, strict=True):
            self._write(slot, number(parameter.type, 0, self.lanes(parameter)))
        mask = text.variable(spell(BOOL, text.width)) if has_mask else None
        self._targets[label] = _Target(text.fresh("b"), slots, mask, gathers)
        return self._targets[label]

    def _write(self, slot: str, value: Operand) -> None:
        self.text.do(f"store {value}, ptr {slot}")

    def _read(self, slot: str, like: Value | None) -> Operand:
        """A parameter's variable, or a mask's."""
        type, lanes = (like.type, self.lanes(like)) if like else (BOOL, self.text.width)
        return self.text.value(f"load {spell(type, lanes)}, ptr {slot}", type, lanes)

    def _pass(self, label: Label, values: Sequence[Value]) -> None:
        text, target = self.text, self._targets[label]
        active = self.mask or number(BOOL, True, text.width)
        for slot, parameter, value in zip(target.slots, label.parameters, values, strict=True):
            if not isinstance(value, Undefined):
                operand = text.spread(self.operand(value)) if self.lanes(parameter) else self.operand(value)
                if operand.lanes and target.gathers and not target.is_first:
                    operand = text.select(active, operand, self._read(slot, parameter))
                self._write(slot, operand)
        target.is_first = False
        if target.mask:
            self._write(
                target.mask,
                text.instruction("or", active, self._read(target.mask, None)) if target.gathers else active,
            )

    def _arrive(self, label: Label) -> None:
        target = self._targets[label]
        self.text.begin(target.block)
        for slot, parameter in zip(target.slots, label.parameters, strict=True):
            self.operands[parameter] = self._read(slot, parameter)
        if target.mask:
            self.mask = self._read(target.mask, None)

    def _jump(self, jump: Jump, idle: str) -> None:
        target = self._targets[jump.label]
        if self._loops and jump.label is self._loops[-1].head:
            self.next_turn(self._loops[-1])
        self._pass(jump.label, jump.values)
        self.text.do(f"br label %{idle if target.gathers else target.block}")

    def _loop(self, loop: Loop, loses: bool, idle: str) -> None:
        # A jump inside a loop can run again, so it is never the first to write a label's parameters.
        for target in self._targets.values():
            target.is_first = False
        head = self._open(loop.head, loses, False)
        self._pass(loop.head, loop.initial)
        self.text.do(f"br label %{head.block}")
        self._arrive(loop.head)
        self._loops.append(loop)
        self.region(loop.body, idle)
        self._loops.pop()

    def _branch(self, branch: If, idle: str) -> None:
        text, entry = self.text, self.mask
        labels = text.fresh("b"), text.fresh("b")
        text.branch(self.operand(branch.condition), *labels, LIKELY * _is_rare(branch.otherwise))
        for label, arm in zip(labels, branch.regions, strict=True):
            text.begin(label)
            self.mask = entry
            self.region(arm, idle)

    def _split(self, branch: If, end: str) -> None:
        text, entry, condition = self.text, self.mask, self.operand(branch.condition)
        masks = text.restrict(entry, condition), text.restrict(entry, text.instruction("xor", condition, -1))
        # A rare arm goes last, so that the usual one neither waits for it nor merges with it.
        arms = sorted(zip(masks, branch.regions, strict=True), key=lambda pair: _is_rare(pair[1]))
        longest = math.inf if _is_rare(arms[1][1]) else _MAX_UNSKIPPED
        for (self.mask, arm), after in zip(arms, (text.fresh("b"), end), strict=True):
            assert self.mask
            if len(arm) > longest or not _is_harmless(arm):
                taken = text.fresh("b")
                text.branch(text.any(self.mask), taken, after, UNLIKELY * _is_rare(arm))
                text.begin(taken)
            self.region(arm, after)
            if after is not end:
                text.begin(after)


def _is_rare(arm: Region) -> bool:
    return any(
        isinstance(each, Op)
        and (isinstance(each.attribute, Fallback) or (each.name == "call" and each.attribute.cold))
        for each in arm
    )


def _is_harmless(arm: Region) -> bool:
    """Whether an arm can run with no lane active."""
    *work, last = arm
    return isinstance(last, Jump) and all(
        isinstance(each, Op) and each.name in builtins.PURE for each in work
    )
