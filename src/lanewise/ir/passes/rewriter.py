"""The base of every pass: copies a function, and tidies it on the way."""

from __future__ import annotations

from collections.abc import Sequence

from lanewise.errors import LimitError
from lanewise.ir import builtins
from lanewise.ir.analysis import is_removable, is_visible_before, live_values, repeats
from lanewise.ir.builder import Builder
from lanewise.ir.nodes import (
    Block,
    Constant,
    Function,
    If,
    Jump,
    Label,
    Loop,
    Op,
    Region,
    Statement,
    Value,
    incoming,
)
from lanewise.ir.types import Type

MAX_STATEMENTS = 400_000
# The most operations that are run needlessly to turn an `if` into selects.
_MAX_SPECULATED = 12
_SLOW = {"div", "rem", "floor_div", "floor_mod"} | {n for n, b in builtins.ELEMENTWISE.items() if b.library}


def simplify(function: Function) -> Function:
    return Rewriter().run(function)


class Rewriter(Builder):
    """Subclasses override `operation`, or the method for a construct, to write something else.

    The copy has constants folded, repeats and dead values dropped, needless constructs flattened and small
    `if`s turned into selects. An `if` with one arm that leaves holds only that arm.
    """

    def __init__(self) -> None:
        super().__init__()
        self.values: dict[Value, Value] = {}
        self.labels: dict[Label, Label] = {}
        self.live: set[Value] = set()
        self.copies: dict[Value, Value] = {}
        self.jumps: dict[Label, list[Jump]] = {}
        self._written = 0

    def run(self, function: Function) -> Function:
        self.study(function)
        parameters = [Value(self.retype(parameter.type)) for parameter in function.parameters]
        self.values.update(zip(function.parameters, parameters, strict=True))
        self.end = self.open(function.end)
        self.body(function)
        return self.finish(function.name, parameters, cold=function.cold)

    def study(self, function: Function) -> None:
        """Find what can be left out of a function that is about to be copied."""
        sources = incoming(function.body)
        self.live |= live_values(function, sources)
        self.copies.update(_global_copies(sources, function.end))

    def body(self, function: Function) -> None:
        self.locals += function.locals
        self.rewrite(function.body)

    def retype(self, type: Type) -> Type:
        return type

    def value(self, value: Value) -> Value:
        """What stands for a value of the original."""
        return self.values.get(value, value)

    def operation(self, op: Op, operands: tuple[Value, ...]) -> Sequence[Value]:
        """Write what stands for `op`, and give what stands for its results."""
        if op.name in builtins.PURE:
            return (self.pure(op.name, operands, self.retype(op.results[0].type), op.attribute),)
        if op.name == "check":
            self.check(operands[0], op.attribute, *operands[1:])
            return ()
        if op.name == "load" and (known := self.known_contents(operands[0], operands[1], op.attribute)):
            return known
        return self.emit(op.name, operands, [self.retype(result.type) for result in op.results], op.attribute)

    def rewrite(self, region: Region) -> None:
        self._written += len(region)
        if self._written > MAX_STATEMENTS:
            raise LimitError(
                f"the kernel has more than {MAX_STATEMENTS:,} operations once its helpers are inlined; "
                f"use loops in place of repeated calls, or split it\n  at {self.location}"
            )
        for statement in region:
            if self.ended:
                return
            self.location = statement.location
            self.statement(statement)

    def statement(self, statement: Statement) -> None:
        match statement:
            case Op():
                if not (is_removable(statement) and self.live.isdisjoint(statement.results)):
                    results = self.operation(statement, tuple(map(self.value, statement.operands)))
                    self.values.update(zip(statement.results, results, strict=True))
            case Jump():
                self.jump(self.labels[statement.label], *self.arguments(statement.label, statement.values))
            case Block():
                self.copy_block(statement.body, statement.end)
            case If():
                self.copy_if(statement)
            case Loop():
                self.copy_loop(statement)

    # Labels

    def kept(self, label: Label) -> list[Value]:
        return [p for p in label.parameters if p in self.live and p not in self.copies]

    def open(self, label: Label) -> Label:
        """Make the label that stands for one of the original."""
        self.labels[label] = Label.of([self.retype(parameter.type) for parameter in self.kept(label)])
        return self.labels[label]

    def arguments(self, label: Label, values: Sequence[Value]) -> list[Value]:
        """What a jump to the new label takes, for the values of a jump to the original."""
        given = dict(zip(label.parameters, values, strict=True))
        return [self.value(given[parameter]) for parameter in self.kept(label)]

    def bind(self, label: Label, values: Sequence[Value]) -> None:
        """Go on from a label of the original, where the new label's parameters have these values."""
        self.values.update(zip(self.kept(label), values, strict=True))
        self.values.update((p, self.value(self.copies[p])) for p in label.parameters if p in self.copies)

    @property
    def ended(self) -> bool:
        last = self.current[-1] if self.current else None
        return not (
            last is None or isinstance(last, Op) or (not isinstance(last, Jump) and last.end in self.jumps)
        )

    def jump(self, label: Label, *values: Value) -> None:
        if not self.ended:
            jump = Jump(label, values, self.location)
            self.current.append(jump)
            self.jumps.setdefault(label, []).append(jump)

    def _prune(self, end: Label) -> list[Value]:
        """Remove the parameters that always get one outer value, and give what stands for each."""
        jumps = self.jumps.get(end, [])
        results = list(end.parameters)
        for index in range(len(results) if jumps else 0):
            first = jumps[0].values[index]
            if is_visible_before(first, end) and all(jump.values[index] == first for jump in jumps):
                results[index] = first
        kept = [index for index, result in enumerate(results) if result is end.parameters[index]]
        if len(kept) < len(results):
            end.parameters = tuple(results[index] for index in kept)
            for jump in jumps:
                jump.values = tuple(jump.values[index] for index in kept)
        return results

    # Constructs

    def copy_block(self, body: Region, original: Label) -> None:
        end, location = self.open(original), self.location
        with self.region() as copied:
            self.rewrite(body)
        self.bind(original, self.close_block(Block(copied, end, location)))

    def close_block(self, block: Block) -> Sequence[Value]:
        jumps = self.jumps.get(block.end, [])
        if not jumps:
            self._splice(block.body)
            return block.end.parameters
        if jumps == block.body[-1:]:
            self._splice(block.body[:-1])
            return jumps[0].values
        results = self._prune(block.end)
        self.append(block)
        return results

    def copy_if(self, branch: If) -> None:
        condition = self.value(branch.condition)
        if isinstance(condition, Constant):
            self.copy_block(branch.then if condition.value else branch.otherwise, branch.end)
            return
        end = self.open(branch.end)
        then, otherwise = self.arms(branch)
        self.location = branch.location
        self.bind(branch.end, self._close_if(If(condition, then, otherwise, end, branch.location)))

    def arms(self, branch: If) -> tuple[Region, Region]:
        with self.region() as then:
            self.rewrite(branch.then)
        with self.region() as otherwise:
            self.rewrite(branch.otherwise)
        return then, otherwise

    def _close_if(self, branch: If) -> Sequence[Value]:
        jumps = self.jumps.get(branch.end, [])
        for arm in branch.regions:
            if jumps == arm[-1:]:
                results, rest = jumps[0].values, arm[:-1]
                del arm[:-1]
                branch.end.parameters = jumps[0].values = ()
                self.append(branch)
                self._splice(rest)
                return results
        if jumps == [branch.then[-1], branch.otherwise[-1]]:
            work = branch.then[:-1] + branch.otherwise[:-1]
            if len(work) <= _MAX_SPECULATED and all(map(_is_cheap, work)):
                self._splice(work)
                pairs = zip(jumps[0].values, jumps[1].values, strict=True)
                return [self.select(branch.condition, a, b) for a, b in pairs]
        pruned = self._prune(branch.end)
        self.append(branch)
        return pruned

    def copy_loop(self, loop: Loop) -> None:
        following = repeats(loop) or loop.initial
        for parameter, first, later in zip(loop.head.parameters, loop.initial, following, strict=True):
            if later in (parameter, first):
                self.copies[parameter] = first
        initial = self.arguments(loop.head, loop.initial)
        if repeats(loop) is None:
            self.bind(loop.head, initial)
            self.copy_block(loop.body, loop.end)
            return
        end, head = self.open(loop.end), self.open(loop.head)
        with self.region() as body:
            self.bind(loop.head, head.parameters)
            self.rewrite(loop.body)
        results = self._prune(end)
        self.append(Loop(head, tuple(initial), body, end, loop.location))
        self.bind(loop.end, results)

    def _splice(self, statements: Region) -> None:
        for statement in statements:
            self.current.append(statement)
            if isinstance(statement, Op) and statement.name in builtins.PURE:
                self.remember(statement)


def _is_cheap(statement: Statement) -> bool:
    return isinstance(statement, Op) and statement.name in builtins.PURE and statement.name not in _SLOW


def _global_copies(sources: dict[Value, list[Value]], end: Label) -> dict[Value, Value]:
    """The parameters that only ever hold one global value, however it is passed round among them."""
    held: dict[Value, Value] = {result: result for result in end.parameters}
    changed = True
    while changed:
        changed = False
        for parameter, values in sources.items():
            if held.get(parameter) is not parameter:
                found = {held.get(value, value) for value in values if value in held or value not in sources}
                only = found.pop() if len(found) == 1 else parameter if found else None
                if only is not None and held.get(parameter) != (only := parameter if only.serial else only):
                    held[parameter], changed = only, True
    return {parameter: value for parameter, value in held.items() if value is not parameter}
