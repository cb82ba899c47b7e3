"""What CUDA C++ and MSL have in common, both being C++: operators, casts, calls and pointers."""

from __future__ import annotations

import math
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from typing import ClassVar

import numpy as np

from lanewise.backends.source.addresses import Indexed, index_accesses
from lanewise.backends.source.arithmetic import define_arithmetic
from lanewise.backends.source.lowering import Lowered
from lanewise.backends.source.printer import Printer, round_up, size_of, unwrapped
from lanewise.ir import builtins
from lanewise.ir.analysis import accesses
from lanewise.ir.builtins import EXACT
from lanewise.ir.nodes import Constant, Function, Memory, Op, Parameter, Value, reachable
from lanewise.ir.types import BOOL, F32, U8, U32, U64, Type

_WRAPPING = {"add": "+", "sub": "-", "mul": "*", "shl": "<<"}
_INFIX = {**_WRAPPING, "div": "/", "rem": "%", "shr": ">>", "and": "&", "or": "|", "xor": "^"}
_COMPARISONS = {"eq": "==", "ne": "!=", "lt": "<", "le": "<="}
_LOGICAL = {"and": "&&", "or": "||", "xor": "!="}
_NUMBERS_IN_A_LINE = 8


class FamilyPrinter(Printer):
    """Prints a function whose accesses are aligned.

    Each memory object is declared as an array of its `elements`. One that is read or written as several
    types is `punned`: it is an array of bytes, and the dialect keeps the compiler from assuming more.
    """

    TYPES: ClassVar[dict[Type, str]]
    # What follows the digits of a literal.
    SUFFIXES: ClassVar[dict[Type, str]]
    REFERENCE = "{}&"

    def __init__(self, lowered: Lowered, function: Function) -> None:
        used: dict[Memory, set[Type]] = {lowered.status: {U32}}
        for each in reachable(function):
            for memory, ops in accesses(each.body).items():
                used.setdefault(memory, set()).update(op.attribute.element for op in ops)
        used.update((memory, {U8}) for memory in lowered.arrays if memory not in used)
        self.lowered = lowered
        self.elements = {memory: self._element(memory, types) for memory, types in used.items()}
        self.punned = {memory for memory, types in used.items() if types != {self.elements[memory]}}
        # Only the helpers that the kernel uses are printed, each once.
        self.helpers: dict[str, None] = {}
        super().__init__(lowered, index_accesses(define_arithmetic(function), self.elements))

    def _element(self, memory: Memory, types: set[Type]) -> Type:
        type = next(iter(types)) if len(types) == 1 else U8
        if memory.space == "constant" and type.is_float:
            # Only finite numbers have literals that can initialise a table.
            finite = not type.is_half and np.isfinite(_numbers(memory, type)).all()
            return type if finite else U8
        return type if self.can_declare(memory, type) else U8

    # What a dialect supplies

    def can_declare(self, memory: Memory, type: Type) -> bool:
        return True

    @abstractmethod
    def bitcast(self, text: str, type: Type) -> str: ...

    @abstractmethod
    def builtin(self, op: Op, operands: list[str]) -> str:
        """A position, or a pure operation that has no operator."""

    @abstractmethod
    def pointer(self, memory: Memory, pointee: str) -> str:
        """The type of a pointer into a memory object."""

    @abstractmethod
    def transfer(self, op: Op, memory: Memory) -> None:
        """Write a load or store that is of several elements, or on a punned object."""

    @abstractmethod
    def cooperate(self, op: Op) -> None:
        """Write an atomic, a barrier, a fence or a SIMD operation."""

    # Values

    def literal(self, constant: Constant) -> str:
        type, number = constant.type, constant.value
        if type is BOOL:
            return "true" if number else "false"
        if type.is_half or (type.is_float and not math.isfinite(number)):
            return self.bitcast(self.literal(Constant(type.unsigned, constant.bits)), type)
        if type.size < 4:
            return self.converted(str(number), type)
        if type.is_signed and number == type.lowest:
            return f"({self.literal(Constant(type, number + 1))} - 1)"
        digits = str(np.float32(number)) if type is F32 else repr(number)
        if type in (U32, U64) and number > 0xFFFF:
            digits = hex(number)
        return f"({digits}{self.SUFFIXES[type]})" if digits[0] == "-" else digits + self.SUFFIXES[type]

    def parameter(self, parameter: Parameter) -> str:
        return f"launch.{self.fields[parameter].name}"

    def declaration(self, name: str, type: Type, text: str, *, mutable: bool) -> str:
        return f"{'' if mutable else 'const '}{self.TYPES[type]} {name} = {text};"

    def converted(self, text: str, type: Type) -> str:
        return f"{self.TYPES[type]}({unwrapped(text)})"

    def expression(self, op: Op) -> str:
        name, texts, type = op.name, [self.text(operand) for operand in op.operands], op.results[0].type
        if name == "select":
            return "({} ? {} : {})".format(*texts)
        if name in _COMPARISONS:
            return f"({texts[0]} {_COMPARISONS[name]} {texts[1]})"
        if type is BOOL:
            return f"(!{texts[0]})" if name == "not" else f"({texts[0]} {_LOGICAL[name]} {texts[1]})"
        if name == "cast":
            return self.converted(texts[0], type)
        if name == "bitcast":
            return self.bitcast(unwrapped(texts[0]), type)
        if (name in _INFIX or name in ("neg", "not")) and not (name == "rem" and type.is_float):
            return self._operator(op, type)
        return self.builtin(op, [unwrapped(text) for text in texts])

    def _operator(self, op: Op, type: Type) -> str:
        """Arithmetic that may wrap is done unsigned, and C++ does none in fewer than 32 bits."""
        may_wrap = op.name == "shl" or (op.name in (*_WRAPPING, "neg") and op.attribute != EXACT)
        working = (U64 if type.size == 8 else U32) if type.is_integer and may_wrap else type

        def operand(value: Value) -> str:
            if working is type:
                return self.text(value)
            if isinstance(value, Constant):
                return self.literal(Constant(working, value.value))
            return self.converted(self.text(value), working)

        texts = [operand(value) for value in op.operands]
        prefix = {"neg": "-", "not": "~"}.get(op.name)
        text = f"({prefix}{texts[0]})" if prefix else f"({texts[0]} {_INFIX[op.name]} {texts[1]})"
        return text if working is type and type.size >= 4 else self.converted(text, type)

    # Effects

    def effect(self, op: Op) -> None:
        memory = op.operands[0] if op.operands else None
        if op.name == "call":
            self._call(op)
        elif op.name == "atomic" or not isinstance(memory, Memory):
            self.cooperate(op)
        elif memory in self.punned or op.attribute.width > 1:
            self.transfer(op, memory)
        else:
            self.move(op, self.element(op))

    def move(self, op: Op, place: str) -> None:
        """Write a load or store of one element."""
        if op.name == "load":
            self.define(op.results[0], place)
        else:
            self.line(f"{place} = {self.bare(op.operands[2])};")

    def array(self, memory: Memory) -> str:
        return f"launch.{self.fields[memory].name}" if memory.space == "launch" else self.name(memory)

    def element(self, op: Op) -> str:
        memory, offset = op.operands[:2]
        assert op.name in builtins.ACCESSES and isinstance(memory, Memory)
        if isinstance(op.attribute, Indexed):
            return f"{self.array(memory)}[{self.bare(offset)}]"
        if isinstance(offset, Constant):
            return f"{self.array(memory)}[{offset.value // op.attribute.element.size}]"
        return f"*{self.address(op, self.TYPES[op.attribute.element])}"

    def address(self, op: Op, pointee: str | None = None) -> str:
        """A pointer to the first element of an access, cast if there is a `pointee`."""
        memory, offset = op.operands[:2]
        assert isinstance(memory, Memory)
        base, element = self.array(memory), self.elements[memory]
        if not isinstance(op.attribute, Indexed) and element is not U8:
            base, element = f"({self.pointer(memory, self.TYPES[U8])}){base}", U8
        text = f"({base} + {self.text(offset)})"
        return (
            text
            if pointee in (None, self.TYPES[element])
            else f"({self.pointer(memory, pointee or '')}){text}"
        )

    def is_written(self, memory: Memory) -> bool:
        if memory.argument is not None:
            return memory.argument in self.lowered.written | self.lowered.atomic
        return memory.space not in ("launch", "constant")

    # Functions. One with several results gives them through references.

    def _call(self, op: Op) -> None:
        arguments = [self.bare(operand) for operand in op.operands]
        if self.lowered.status in accesses(op.attribute.body):
            arguments.insert(0, self.name(self.lowered.status))
        if len(op.results) == 1:
            self.define(op.results[0], f"{self.name(op.attribute)}({', '.join(arguments)})")
            return
        for result in op.results:
            self.line(f"{self.TYPES[result.type]} {self.text(result)};")
        self.line(f"{self.name(op.attribute)}({', '.join([*arguments, *map(self.text, op.results)])});")

    def returned(self, function: Function, results: Sequence[str]) -> str:
        if len(results) == 1:
            return f"return {results[0]};"
        pairs = zip(function.end.parameters, results, strict=True)
        return "".join(f"{self.text(result)} = {text}; " for result, text in pairs) + "return;"

    def callee(self, function: Function, qualifiers: str) -> str:
        results, status = function.end.parameters, self.lowered.status
        parameters = [f"{self.TYPES[each.type]} {self.text(each)}" for each in function.parameters]
        if status in accesses(function.body):
            parameters.insert(0, self.argument(status))
        if len(results) > 1:
            parameters += [
                f"{self.REFERENCE.format(self.TYPES[each.type])} {self.text(each)}" for each in results
            ]
        returns = self.TYPES[results[0].type] if len(results) == 1 else "void"
        return self.definition(
            f"{qualifiers} {returns} {self.name(function)}({', '.join(parameters)})", function
        )

    def definition(self, heading: str, function: Function, declarations: Sequence[str] = ()) -> str:
        # Zeros keep a read of what was never written from being undefined, which could undo a bounds check.
        own = [f"{self.declared(each)} = {{}};" for each in accesses(function.body) if each.space == "thread"]
        lines = [f"    {line}" for line in (*declarations, *own)]
        return "\n".join([f"{heading} {{", *lines, *self.body(function), "}"])

    # Declarations

    def argument(self, memory: Memory, qualifier: str = "") -> str:
        return f"{self.pointer(memory, self.TYPES[self.elements[memory]])}{qualifier} {self.name(memory)}"

    def declared(self, memory: Memory, space: str = "", name: str | None = None) -> str:
        """An array that holds a memory object, aligned for any access."""
        element = self.elements[memory]
        length = round_up(size_of(memory), 16 if memory.space == "launch" else max(element.size, 4))
        array = f"{self.TYPES[element]} {name or self.name(memory)}[{max(length // element.size, 1)}]"
        return f"{space} {array} __attribute__((aligned(16)))".lstrip()

    def tables(self, space: str) -> Iterator[str]:
        for memory in self.memories:
            if memory.space == "constant":
                type = self.elements[memory]
                numbers = [
                    str(each) if type.size < 4 else unwrapped(self.literal(Constant(type, each)))
                    for each in _numbers(memory, type).tolist()
                ]
                starts = range(0, len(numbers), _NUMBERS_IN_A_LINE)
                rows = [f"    {', '.join(numbers[at : at + _NUMBERS_IN_A_LINE])}," for at in starts]
                yield "\n".join([f"{self.declared(memory, space)} = {{", *rows, "};"])

    def launch_struct(self) -> str:
        """The parameter block, with its padding written out."""
        lines = []
        for value, field in self.fields.items():
            if isinstance(value, Memory):
                lines.append(f"{self.declared(value, name=field.name)};")
                continue
            lines.append(f"{self.TYPES[value.type]} {field.name};")
            if field.size < 4:
                lines.append(f"{self.TYPES[U8]} padding{field.offset}[{4 - field.size}];")
        end = max(
            (round_up(each.offset + each.size, 4 if each.type else 16) for each in self.fields.values()),
            default=0,
        )
        if spare := round_up(max(end, 1), 16) - end:
            lines.append(f"{self.TYPES[U8]} padding[{spare}];")
        return "\n".join(["struct Launch {", *(f"    {line}" for line in lines), "};"])


def _numbers(memory: Memory, type: Type) -> np.ndarray:
    return np.frombuffer(memory.data.ljust(round_up(size_of(memory), type.size), b"\0"), type.dtype)
