"""Builds the atomics that a language lacks from its compare-and-exchange on words."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from lanewise.ir.nodes import Constant, Function, Memory, Op, Value, Variable
from lanewise.ir.passes.promote import promote
from lanewise.ir.passes.rewriter import Rewriter
from lanewise.ir.types import I64, U32, Type

# Whether the language has an atomic operator for a type, on a memory object.
HasAtomic = Callable[[str, Type, Memory], bool]


def expand_atomics(function: Function, has: HasAtomic, skew: Callable[[Memory], Value | None]) -> Function:
    """`skew` gives the address of an object that may not start at a multiple of 4, and otherwise None."""
    return promote(_Expander(has, skew).run(function))


class _Expander(Rewriter):
    def __init__(self, has: HasAtomic, skew: Callable[[Memory], Value | None]) -> None:
        super().__init__()
        self.has = has
        self.skew = skew

    def operation(self, op: Op, operands: tuple[Value, ...]) -> Sequence[Value]:
        if op.name != "atomic":
            return super().operation(op, operands)
        (memory, offset, *values), operator, type = operands, op.attribute.operator, op.attribute.element
        assert isinstance(memory, Memory)
        if memory.space not in ("device", "group"):
            (old,) = self.load(memory, offset, type, checked=True)
            if operator != "load":
                self.store(memory, offset, [self.updated(operator, old, values)], checked=True)
            return (old,)
        if operator == "sub":
            operator, values = "add", [self.apply("neg", values[0])]
        if self.has(operator, type, memory):
            return (self.atomic(operator, memory, offset, type, *values, checked=True),)
        on_bits = operator not in ("min", "max") and not (operator == "add" and type.is_float)
        if on_bits and self.has(operator, type.unsigned, memory):
            bits = [self.bitcast(value, type.unsigned) for value in values]
            old = self.atomic(operator, memory, offset, type.unsigned, *bits, checked=True)
            return (self.bitcast(old, type),)
        return (self.retried(operator, memory, offset, type, values),)

    def updated(self, operator: str, old: Value, values: Sequence[Value]) -> Value:
        if operator == "compare_exchange":
            same = self.apply("eq", *(self.bitcast(each, old.type.unsigned) for each in (old, values[0])))
            return self.select(same, values[1], old)
        return values[0] if operator == "exchange" else self.apply(operator, old, values[0])

    def retried(
        self, operator: str, memory: Memory, offset: Value, type: Type, values: Sequence[Value]
    ) -> Value:
        """Update the word that holds the element, again and again until no other thread comes between."""
        word = U32 if type.size <= 4 else type.unsigned
        shift: Value = Constant(word, 0)
        if type.size < 4:
            address = self.cast(self.skew(memory) or Constant(I64, 0), offset.type)
            within = self.apply("and", self.apply("add", offset, address), 3)
            offset, shift = self.apply("sub", offset, within), self.apply("mul", self.cast(within, word), 8)

        def element(whole: Value) -> Value:
            return self.bitcast(self.cast(self.apply("shr", whole, shift), type.unsigned), type)

        seen = Variable(word)
        self.set(seen, self.atomic("load", memory, offset, word, checked=True))
        if operator != "load":
            with self.loop() as done:
                expected = self.get(seen)
                new = self.cast(
                    self.bitcast(self.updated(operator, element(expected), values), type.unsigned), word
                )
                others = self.apply("not", self.apply("shl", Constant(word, type.unsigned.highest), shift))
                new = self.apply("or", self.apply("and", expected, others), self.apply("shl", new, shift))
                found = self.atomic("compare_exchange", memory, offset, word, expected, new, checked=True)
                self.set(seen, found)
                with self.when(self.apply("eq", found, expected)):
                    self.jump(done)
        return element(self.get(seen))
