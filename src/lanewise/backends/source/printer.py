"""The one printer of CUDA C++, MSL and WGSL: functions, control flow and names. A dialect spells the rest.

The only jumps printed are `break` and `return`. One that leaves several loops sets a flag and breaks out of
each in turn, and a block that is left early is a loop that runs once.
"""

from __future__ import annotations

import ntpath
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

from lanewise.backends.source.abi import Field, SourceKernel
from lanewise.backends.source.lowering import Lowered
from lanewise.backends.source.names import Names, comment, identifier
from lanewise.ir import builtins
from lanewise.ir.nodes import (
    FALSE,
    TRUE,
    Constant,
    Construct,
    Function,
    If,
    Jump,
    Label,
    Location,
    Loop,
    Memory,
    Op,
    Parameter,
    Region,
    Statement,
    Undefined,
    Value,
    incoming,
    reachable,
    uses,
    walk,
)
from lanewise.ir.types import BOOL, Type

_INDENT = "    "
# A longer expression gets a name, even if it is used only once.
_MAX_NESTED = 72


@dataclass
class _Exit:
    """A loop being printed. A `break` in it `reaches` some labels, and it may be left with `flags` set."""

    reaches: frozenset[Label]
    flags: dict[str, Label] = field(default_factory=dict)


class Printer(ABC):
    """Prints `function`, which is `lowered.function` after the dialect's own passes.

    `functions` are it and its callees, callees first, and `memories` are the objects that they name.
    `fields` places each `Parameter` and by-value memory object that they read in the parameter block.
    """

    # What opens an endless loop, and what opens and closes a region that runs once and that `break` leaves.
    LOOP = "while (true) {"
    ONCE = ("do {", "} while (false);")

    def __init__(self, lowered: Lowered, function: Function) -> None:
        self.lowered = lowered
        self.function = function
        self.functions = reachable(function)
        self.entry = f"{identifier(function.name)}_kernel"
        self.names = Names()
        read = {value: None for each in self.functions for s in walk(each.body) for value in uses(s)}
        self.memories = [value for value in read if isinstance(value, Memory)]
        for memory in lowered.arrays:
            self.name(memory)
        self.fields = _lay_out(list(read))
        self.group_memory = sum(
            round_up(size_of(each), 16) for each in self.memories if each.space == "group"
        )
        self._read = read
        self.lines: list[str] = []
        self.depth = 0
        self._texts: dict[Value, str] = {}
        self._nested: set[Value] = set()
        self._exits: list[_Exit] = []
        self._flags: dict[Label, str] = {}
        self._current = function
        self._count = 0
        self._commented: tuple[str, int] | None = None
        self._location: Location | None = None

    # What a dialect supplies

    @abstractmethod
    def module(self) -> str:
        """The whole text. It gets each function's statements from `body`."""

    @abstractmethod
    def literal(self, constant: Constant) -> str: ...

    @abstractmethod
    def parameter(self, parameter: Parameter) -> str:
        """An expression that reads `fields[parameter]`."""

    @abstractmethod
    def declaration(self, name: str, type: Type, text: str, *, mutable: bool) -> str:
        """A statement that declares a variable or a constant, and gives it a value."""

    @abstractmethod
    def expression(self, op: Op) -> str:
        """A pure operation. It has to be safe as an operand, so an infix form comes in parentheses."""

    @abstractmethod
    def effect(self, op: Op) -> None:
        """Write any other operation, with `line`, and `define` its results."""

    @abstractmethod
    def returned(self, function: Function, results: Sequence[str]) -> str:
        """The statement that returns from a function."""

    def can_nest(self, op: Op) -> bool:
        """Whether a pure operation may be written inside the expression that uses it."""
        # A product in a statement of its own is not fused with a sum.
        return not (op.name == "mul" and op.results[0].type.is_float)

    # What a dialect uses

    def kernel(self) -> SourceKernel:
        lowered = self.lowered
        ends = [each.offset + each.size for each in self.fields.values()]
        return SourceKernel(
            name=self.function.name,
            text=self.module(),
            entry=self.entry,
            guard=lowered.speculation.guard(),
            tiling=lowered.tiling,
            arguments=tuple(memory.argument or 0 for memory in lowered.arrays),
            written=lowered.written,
            atomic=lowered.atomic,
            sites=lowered.sites,
            fields=tuple(self.fields.values()),
            parameter_size=round_up(max(ends, default=1), 16),
            calculation=lowered.calculation,
            group_memory=self.group_memory,
        )

    def name(self, thing: Memory | Function) -> str:
        return self.names.of(thing, thing.name)

    def text(self, value: Value) -> str:
        """An expression for a value."""
        if isinstance(value, (Constant, Undefined)):
            return self.literal(value if isinstance(value, Constant) else Constant(value.type, 0))
        if isinstance(value, Memory):
            return self.name(value)
        if isinstance(value, Parameter):
            return self.parameter(value)
        if value not in self._texts:
            self._texts[value] = self.fresh()
        return self._texts[value]

    def bare(self, value: Value) -> str:
        """The same without outer parentheses, for a place that needs none."""
        return unwrapped(self.text(value))

    def fresh(self, stem: str = "v") -> str:
        self._count += 1
        return f"{stem}{self._count}"

    def define(self, value: Value, text: str) -> None:
        """Evaluate an expression here, as the value."""
        self.line(self.declaration(self.text(value), value.type, unwrapped(text), mutable=False))

    def alias(self, value: Value, text: str) -> None:
        """Let an expression that never changes stand for a value."""
        self._texts[value] = text

    def evaluate(self, value: Value, text: str) -> None:
        """`define` for a call that has an effect, and whose result may not be wanted."""
        if value in self._read:
            self.define(value, text)
        else:
            self.line(f"{text};")

    def line(self, text: str) -> None:
        place, self._location = self._location, None
        if place and place.line and (place.file, place.line) != self._commented:
            self._commented = place.file, place.line
            self.line(comment(f"{ntpath.basename(place.file)}:{place.line}: {place.text.strip()}"))
        self.lines.append(_INDENT * self.depth + text)

    @contextmanager
    def indented(self, opening: str, closing: str = "}") -> Iterator[None]:
        self.line(opening)
        self.depth += 1
        yield
        self.depth -= 1
        self.line(closing)

    def body(self, function: Function) -> list[str]:
        """A function's statements, indented once. `text` gives the names of its parameters."""
        self.lines, self.depth, self._current, self._commented = [], 1, function, None
        self._nested = {value for value in _single_uses(function) if value.op and self.can_nest(value.op)}
        self._region(function.body, frozenset(() if function.end.parameters else (function.end,)))
        return self.lines

    # Control flow. `tail` has the labels that falling off the end of a region leads to.

    def _region(self, region: Region, tail: frozenset[Label]) -> None:
        last = region[-1]
        for index, statement in enumerate(region):
            self._location = None if isinstance(statement, Jump) else statement.location
            if isinstance(statement, Op):
                self._operation(statement)
            elif isinstance(statement, Jump):
                self._jump(statement, tail)
            else:
                is_last = statement is last or (
                    index == len(region) - 2
                    and isinstance(last, Jump)
                    and last.label in tail
                    and not last.values
                )
                self._construct(statement, (tail if is_last else frozenset()) | {statement.end})

    def _operation(self, op: Op) -> None:
        if op.name not in builtins.PURE:
            self.effect(op)
            return
        (result,), text = op.results, self.expression(op)
        if result in self._nested and len(text) <= _MAX_NESTED:
            self._texts[result] = text
        else:
            self.define(result, text)

    def _construct(self, construct: Construct, tail: frozenset[Label]) -> None:
        carried = _carried_out(construct) if isinstance(construct, Loop) else {}
        for parameter in construct.end.parameters:
            if parameter in carried:
                self._texts[parameter] = self.text(carried[parameter])
            else:
                self._variable(parameter, Undefined(parameter.type))
        if isinstance(construct, Loop):
            for parameter, value in zip(construct.head.parameters, construct.initial, strict=True):
                self._variable(parameter, value)
            with self._breakable(self.LOOP, "}", tail):
                self._region(construct.body, frozenset({construct.head}))
        elif _is_left_early(construct):
            with self._breakable(*self.ONCE, tail):
                self._arms(construct, tail)
        else:
            self._arms(construct, tail)

    def _variable(self, value: Value, initial: Value) -> None:
        self.line(self.declaration(self.text(value), value.type, self.bare(initial), mutable=True))

    def _arms(self, construct: Construct, tail: frozenset[Label]) -> None:
        if not isinstance(construct, If):
            self._region(construct.body, tail)
            return
        condition, arms = self.text(construct.condition), list(construct.regions)
        if _does_nothing(arms[0], tail):
            condition, arms = f"!{condition}", arms[::-1]
        with self.indented(f"if ({unwrapped(condition)}) {{"):
            self._region(arms[0], tail)
            if not _does_nothing(arms[1], tail):
                self.lines.append(_INDENT * (self.depth - 1) + "} else {")
                self._region(arms[1], tail)

    @contextmanager
    def _breakable(self, opening: str, closing: str, reaches: frozenset[Label]) -> Iterator[None]:
        start, own = len(self.lines), _Exit(reaches)
        self._exits.append(own)
        with self.indented(opening, closing):
            yield
        self._exits.pop()
        passing = {flag: label for flag, label in own.flags.items() if label not in reaches}
        for flag in [flag for flag in own.flags if flag not in passing]:
            declared = self.declaration(flag, BOOL, self.literal(FALSE), mutable=True)
            self.lines.insert(start, _INDENT * self.depth + declared)
            self._flags.pop(own.flags[flag], None)
        if passing:
            self._exits[-1].flags.update(passing)
            self.line(f"if ({' || '.join(passing)}) {{ break; }}")

    def _jump(self, jump: Jump, tail: frozenset[Label]) -> None:
        label = jump.label
        if label is self._current.end:
            if label not in tail:
                self.line(self.returned(self._current, [self.bare(value) for value in jump.values]))
            return
        self._assign(label, jump.values)
        if label in tail:
            return
        if label not in self._exits[-1].reaches:
            flag = self._flags[label] = self._flags.get(label) or self.fresh("leave")
            self._exits[-1].flags[flag] = label
            self.line(f"{flag} = {self.literal(TRUE)};")
        self.line("break;")

    def _assign(self, label: Label, values: Sequence[Value]) -> None:
        """Give a label's parameters their values all at once, as one may be computed from another."""
        pairs = [
            (parameter, value)
            for parameter, value in zip(label.parameters, values, strict=True)
            if self._texts.get(value) != self.text(parameter) and not isinstance(value, Undefined)
        ]
        texts, changed = [], set[Value]()
        for parameter, value in pairs:
            texts.append(self.bare(value))
            if self._reads(value, changed):
                saved = Value(value.type)
                self.define(saved, texts[-1])
                texts[-1] = self.text(saved)
            changed.add(parameter)
        for (parameter, _), text in zip(pairs, texts, strict=True):
            self.line(f"{self.text(parameter)} = {text};")

    def _reads(self, value: Value, variables: set[Value]) -> bool:
        nested = value.op.operands if value.op and value in self._nested else ()
        return value in variables or any(self._reads(operand, variables) for operand in nested)


def unwrapped(text: str) -> str:
    """An expression without the parentheses that enclose all of it, if any do."""
    depth = 0
    for index, character in enumerate(text):
        depth += (character == "(") - (character == ")")
        if depth == 0:
            return text[1:-1] if index and index == len(text) - 1 else text
    return text


def round_up(number: int, multiple: int) -> int:
    return -(-number // multiple) * multiple


def size_of(memory: Memory) -> int:
    """The bytes of a memory object that is not an array argument."""
    assert isinstance(memory.size, int)
    return memory.size


def _lay_out(values: list[Value]) -> dict[Value, Field]:
    """By-value objects come first, each at a multiple of 16, and then the numbers, widest first."""
    fields: dict[Value, Field] = {}
    names, offset = Names(), 0
    for memory in values:
        if isinstance(memory, Memory) and memory.space == "launch":
            fields[memory] = Field(names.of(memory, memory.name), None, offset, size_of(memory), memory.start)
            offset += round_up(size_of(memory), 16)
    parameters = [value for value in values if isinstance(value, Parameter)]
    for each in sorted(parameters, key=lambda each: (-each.type.size, each.offset, each.type.label)):
        fields[each] = Field(names.of(each, each.name), each.type, offset, each.type.size, each.offset)
        offset += round_up(each.type.size, 4)
    return fields


def _single_uses(function: Function) -> list[Value]:
    """The pure values that one statement uses, on the same line of source and in the same loop."""
    counts = Counter(value for statement in walk(function.body) for value in uses(statement))
    found: list[Value] = []

    def visit(region: Region, made: set[Value]) -> None:
        for statement in region:
            found.extend(v for v in uses(statement) if v in made and _is_beside(v, statement))
            if isinstance(statement, Op):
                if statement.name in builtins.PURE and counts[statement.results[0]] == 1:
                    made.add(statement.results[0])
            elif not isinstance(statement, Jump):
                for inner in statement.regions:
                    visit(inner, set() if isinstance(statement, Loop) else made)

    visit(function.body, set())
    return found


def _carried_out(loop: Loop) -> dict[Value, Value]:
    """The results that are always one of the loop's own variables. A copy would cost time in each turn."""
    sources = incoming(loop.body)
    given = {result: set(sources.get(result, ())) for result in loop.end.parameters}
    return {result: own for result in given for own in loop.head.parameters if given[result] == {own}}


def _is_beside(value: Value, user: Statement) -> bool:
    return value.op is not None and (
        value.op.location.line == user.location.line or value.op.name == "cast" or not value.op.operands
    )


def _does_nothing(region: Region, tail: frozenset[Label]) -> bool:
    first = region[0]
    return (
        isinstance(first, Jump)
        and first.label in tail
        and all(isinstance(value, Undefined) for value in first.values)
    )


def _is_left_early(construct: Construct) -> bool:
    """Whether some jump to a construct's end is not the last thing that the construct would do anyway."""

    def early(region: Region, is_tail: bool) -> bool:
        last = region[-1]
        ends = isinstance(last, Jump) and last.label is construct.end
        if ends and not is_tail:
            return True
        final = region[-2] if isinstance(last, Jump) and ends and not last.values and region[1:] else last
        return any(
            early(inner, is_tail and statement is final and not isinstance(statement, Loop))
            for statement in region
            if not isinstance(statement, (Op, Jump))
            for inner in statement.regions
        )

    return any(early(region, True) for region in construct.regions)
