"""Holds 64-bit integers in pairs of words, for an adapter that has none."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace

from lanewise.backends.source import emulation
from lanewise.backends.source.legaliser import Legaliser, routine
from lanewise.backends.webgpu.passes.integers import IntegerLegaliser, high_product
from lanewise.ir import builtins
from lanewise.ir.nodes import Constant, Function, Label, Op, Parameter, Undefined, Value
from lanewise.ir.types import I32, I64, U32, U64, Type

WIDE = frozenset({I64, U64})
_ZERO = Constant(U32, 0)


class _Pair(Value):
    """Stands for a 64-bit value during the pass. It never enters the IR."""

    __slots__ = ("high", "low")

    def __init__(self, low: Value, high: Value) -> None:
        super().__init__(U64)
        self.low, self.high = low, high


def _flat(values: Iterable[Value]) -> list[Value]:
    return [
        part for each in values for part in ((each.low, each.high) if isinstance(each, _Pair) else (each,))
    ]


def _flat_types(originals: Iterable[Value]) -> list[Type]:
    return [part for each in originals for part in ((U32, U32) if each.type in WIDE else (each.type,))]


def _paired(originals: Iterable[Value], parts: Iterable[Value]) -> list[Value]:
    rest = iter(parts)
    return [_Pair(next(rest), next(rest)) if each.type in WIDE else next(rest) for each in originals]


class PairSplitter(Legaliser):
    """Runs after `IntegerLegaliser`, once no 64-bit integer is cast to or from a float, or is in memory."""

    def run(self, function: Function) -> Function:
        parameters = [Value(type) for type in _flat_types(function.parameters)]
        self.values.update(zip(function.parameters, _paired(function.parameters, parameters), strict=True))
        return replace(super().run(replace(function, parameters=())), parameters=tuple(parameters))

    def value(self, value: Value) -> Value:
        if value.type in WIDE:
            match value:
                case Constant():
                    return _Pair(Constant(U32, value.bits), Constant(U32, value.bits >> 32))
                case Undefined():
                    return _Pair(Undefined(U32), Undefined(U32))
                case Parameter(offset=offset, name=name):
                    return _Pair(Parameter(U32, offset, name), Parameter(U32, offset + 4, f"{name}.high"))
        return super().value(value)

    def open(self, label: Label) -> Label:
        self.labels[label] = Label.of(_flat_types(self.kept(label)))
        return self.labels[label]

    def arguments(self, label: Label, values: Sequence[Value]) -> list[Value]:
        return _flat(super().arguments(label, values))

    def bind(self, label: Label, values: Sequence[Value]) -> None:
        super().bind(label, _paired(self.kept(label), values))

    def operation(self, op: Op, operands: tuple[Value, ...]) -> Sequence[Value]:
        if op.name == "call":
            return _paired(op.results, self.call(self.callee(op.attribute), *_flat(operands)))
        return super().operation(op, operands)

    def legal(self, op: Op, operands: tuple[Value, ...]) -> Sequence[Value] | Value | None:
        if not any(value.type in WIDE for value in (*op.operands, *op.results)):
            return None
        if op.name not in builtins.PURE:
            return _paired(
                op.results, self.emit(op.name, _flat(operands), _flat_types(op.results), op.attribute)
            )
        if op.name == "cast":
            return self.converted(operands[0], op.results[0].type)
        pairs = [operand for operand in operands if isinstance(operand, _Pair)]
        if op.name == "select":
            return self.chosen(operands[0], *pairs)
        return self.computed(op.name, pairs[0], pairs[-1], op.operands[0].type.is_signed)

    def converted(self, value: Value, type: Type) -> Value:
        if isinstance(value, _Pair):
            return value if type in WIDE else self.cast(value.low, type)
        low = self.cast(value, U32)
        return _Pair(low, self.sign_word(low) if value.type.is_signed else _ZERO)

    def computed(self, name: str, a: _Pair, b: _Pair, signed: bool) -> Value:
        apply = self.apply
        match name:
            case "and" | "or" | "xor":
                return _Pair(apply(name, a.low, b.low), apply(name, a.high, b.high))
            case "not":
                return _Pair(apply(name, a.low), apply(name, a.high))
            case "add" | "sub":
                return self.summed(name, a, b)
            case "neg":
                return self.summed("sub", _Pair(_ZERO, _ZERO), a)
            case "mul":
                crossed = apply("add", apply("mul", a.low, b.high), apply("mul", a.high, b.low))
                return _Pair(
                    apply("mul", a.low, b.low), apply("add", crossed, high_product(self, a.low, b.low))
                )
            case "div" | "rem":
                return self.divided(name, a, b, signed)
            case "shl" | "shr":
                return self.shifted(name, a, b.low, signed)
            case "eq" | "ne":
                return apply(
                    "and" if name == "eq" else "or", apply(name, a.low, b.low), apply(name, a.high, b.high)
                )
            case "lt" | "le":
                return self.ordered(name, a, b, signed)
        less = self.ordered("lt", a, b, signed)
        return self.chosen(less, *{"min": (a, b), "max": (b, a)}[name])

    def sign_word(self, word: Value) -> Value:
        return self.cast(self.apply("shr", self.cast(word, I32), 31), U32)

    def chosen(self, condition: Value, a: _Pair, b: _Pair) -> _Pair:
        return _Pair(self.select(condition, a.low, b.low), self.select(condition, a.high, b.high))

    def summed(self, name: str, a: _Pair, b: _Pair) -> _Pair:
        low = self.apply(name, a.low, b.low)
        carry = self.apply("lt", low, a.low) if name == "add" else self.apply("lt", a.low, b.low)
        return _Pair(low, self.apply(name, self.apply(name, a.high, b.high), self.cast(carry, U32)))

    def negated_by(self, value: _Pair, word: Value) -> _Pair:
        """`value`, negated if the top bit of `word` is set."""
        ones = self.sign_word(word)
        flipped = _Pair(self.apply("xor", value.low, ones), self.apply("xor", value.high, ones))
        return self.summed("sub", flipped, _Pair(ones, ones))

    def ordered(self, name: str, a: _Pair, b: _Pair, signed: bool) -> Value:
        highs = (self.cast(each.high, I32 if signed else U32) for each in (a, b))
        return self.select(
            self.apply("eq", a.high, b.high), self.apply(name, a.low, b.low), self.apply("lt", *highs)
        )

    def divided(self, name: str, a: _Pair, b: _Pair, signed: bool) -> _Pair:
        sizes = [self.negated_by(each, each.high) if signed else each for each in (a, b)]
        divide = routine(emulation.divide_integers, U64, U64)
        if divide not in self.done:
            self.done[divide] = self.callee(IntegerLegaliser().run(divide))
        words = self.call(self.done[divide], *_flat(sizes))
        result = _Pair(*(words[:2] if name == "div" else words[2:]))
        if not signed:
            return result
        return self.negated_by(result, self.apply("xor", a.high, b.high) if name == "div" else a.high)

    def shifted(self, name: str, value: _Pair, count: Value, signed: bool) -> _Pair:
        """Bits move out of the `source` word into the `target` word."""
        apply, back = self.apply, "shr" if name == "shl" else "shl"
        source, target = (value.low, value.high) if name == "shl" else (value.high, value.low)
        part, fills = apply("and", count, 31), signed and name == "shr"
        type = I32 if fills else U32
        moved = self.cast(apply(name, self.cast(source, type), self.cast(part, type)), U32)
        # Two steps, because a shift by 32 would be a shift by 0.
        crossing = apply(back, apply(back, source, 1), apply("sub", 31, part))
        near = apply("lt", count, 32)
        target = self.select(near, apply("or", apply(name, target, part), crossing), moved)
        source = self.select(near, moved, self.sign_word(source) if fills else _ZERO)
        return _Pair(source, target) if name == "shl" else _Pair(target, source)
