"""Describes a varying integer as `base + lane * stride`, with a uniform base, where that is likely."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial, reduce

from lanewise.ir.algebra import holds
from lanewise.ir.builder import Builder
from lanewise.ir.builtins import EXACT
from lanewise.ir.nodes import TRUE, Constant, Op, Value
from lanewise.ir.types import BOOL, I64, U64, Type

_MAX_STRIDE = 1 << 16


@dataclass(frozen=True, slots=True)
class Form:
    """The base is `constant` plus each of `terms` times its factor, in wrapping int64 arithmetic.

    The form is right for the active lanes if all of `guards`, which are uniform, hold. If it is not `exact`,
    only as many low bits are right as the value's type has.
    """

    terms: Mapping[Value, int] = field(default_factory=dict)
    constant: int = 0
    stride: int = 0
    guards: tuple[Value, ...] = ()
    exact: bool = True

    def plus(self, other: Form) -> Form:
        terms = {
            term: self.terms.get(term, 0) + other.terms.get(term, 0) for term in {**self.terms, **other.terms}
        }
        return Form(
            {term: factor for term, factor in terms.items() if factor},
            self.constant + other.constant,
            self.stride + other.stride,
            self.guards + other.guards,
        )

    def times(self, factor: int) -> Form:
        terms = {term: I64.wrap(own * factor) for term, own in self.terms.items()}
        return Form(terms, I64.wrap(self.constant * factor), I64.wrap(self.stride * factor), self.guards)

    def given(self, *guards: Value) -> Form:
        return replace(self, guards=tuple(dict.fromkeys(g for g in self.guards + guards if g != TRUE)))


def uniform(value: Value) -> Form:
    return Form(constant=int(value.value)) if isinstance(value, Constant) else Form({value: 1})


class Forms:
    """The rules that give an operation's form from its operands'. Guards are written with `builder`."""

    def __init__(self, builder: Builder, width: int) -> None:
        self.builder = builder
        self.apply = builder.apply
        self.width = width

    def base(self, form: Form, type: Type = I64, lane: int = 0) -> Value:
        # Older terms first, so that the part of the sum that a loop does not change can be hoisted.
        ordered = sorted(form.terms.items(), key=lambda item: item[0].serial)
        parts = [self.apply("mul", self.builder.cast(term, I64), factor) for term, factor in ordered]
        parts.append(Constant(I64, form.constant + lane * form.stride))
        return self.builder.cast(reduce(lambda a, b: self.apply("add", a, b), parts), type)

    def guard(self, form: Form) -> Value:
        return reduce(partial(self.apply, "and"), (TRUE, *form.given().guards))

    def exactly(self, form: Form, type: Type) -> Form:
        """The form made exact, by a guard that no lane wraps."""
        if form.exact:
            return form
        first = self.base(form, type)
        found = replace(uniform(first), stride=form.stride, guards=form.guards)
        return found.given(self._stays_in_range(first, form.stride))

    def _stays_in_range(self, first: Value, stride: int) -> Value:
        span, type = stride * (self.width - 1), first.type
        if abs(span) > type.highest:
            return Constant(BOOL, False)
        if span > 0:
            return self.apply("le", first, type.highest - span)
        return self.apply("ge", first, type.lowest - span) if span else TRUE

    def of(self, op: Op, operands: Sequence[Form]) -> Form | None:
        type = op.results[0].type
        found = self._linear(op, operands, type)
        if found is None:
            exact = [
                self.exactly(form, value.type) for form, value in zip(operands, op.operands, strict=True)
            ]
            found = self._piecewise(op, exact, op.operands[-1].type)
            found = found and found.given(*(guard for form in exact for guard in form.guards))
        return found.given() if found and abs(found.stride) <= _MAX_STRIDE else None

    def _linear(self, op: Op, operands: Sequence[Form], type: Type) -> Form | None:
        """For arithmetic that is linear however it wraps."""
        source, last = op.operands[0].type, op.operands[-1]
        if op.name == "cast" and type.is_integer:
            exact = op.attribute == EXACT or holds(type, source)
            form = self.exactly(operands[0], source) if exact or type.size > source.size else operands[0]
            return replace(form, exact=exact or type.size == 8)
        if op.name not in ("add", "sub", "neg") and not (
            op.name in ("mul", "shl") and isinstance(last, Constant)
        ):
            return None
        if op.attribute == EXACT:
            operands = [self.exactly(form, type) for form in operands]
        if op.name in ("add", "sub"):
            form = operands[0].plus(operands[1].times(1 if op.name == "add" else -1))
        else:
            number = operands[-1].constant
            factor = {"neg": -1, "mul": number}.get(op.name, 1 << number if 0 <= number < type.bits else 0)
            form = operands[0].times(factor)
        exact = op.attribute == EXACT or type.size == 8
        return replace(form, stride=form.stride if exact else type.signed.wrap(form.stride), exact=exact)

    def _piecewise(self, op: Op, operands: Sequence[Form], type: Type) -> Form | None:
        """For operations that are linear as long as the whole gang is on one piece. Operands are exact."""
        a, b = operands[0], operands[-1]
        if not any(form.stride for form in operands):
            scalars = tuple(
                self.base(form, value.type) for form, value in zip(operands, op.operands, strict=True)
            )
            return uniform(self.builder.pure(op.name, scalars, op.results[0].type))
        match op.name:
            case "lt" | "le":
                return self._comparison(op.name, a, b, type)
            case "eq" | "ne":
                below, above = self._comparison("lt", a, b, type), self._comparison("lt", b, a, type)
                apart = self.apply("or", self.base(below, BOOL), self.base(above, BOOL))
                return Form(constant=op.name == "ne").given(*below.guards, *above.guards, apart)
            case "min" | "max":
                order = self._comparison(
                    "le", *((a, b) if (op.name == "min") == bool(a.stride) else (b, a)), type
                )
                return self._choice(order, *((a, b) if a.stride else (b, a)))
            case "select":
                return self._choice(*operands)
            case "and" | "shr" if not b.terms and not b.stride:
                size = b.constant + 1 if op.name == "and" else 1 << (b.constant % 64)
                if (
                    size > 0
                    and size & (size - 1) == 0
                    and (op.name == "and" or 0 <= b.constant < min(type.bits, 62))
                ):
                    return self._division(op.name == "shr", a, Form(constant=size), type, floor=True)
            case "div" | "rem" if not b.stride and (op.attribute == EXACT or not type.is_signed):
                return self._division(op.name == "div", a, b, type, floor=False)
        return None

    def _ends(self, form: Form, type: Type) -> tuple[Value, Value, Value]:
        """The first and last lanes' numbers, and whether the numbers between them do not wrap."""
        wide = U64 if type is U64 else I64
        first, last = self.base(form, wide), self.base(form, wide, self.width - 1)
        return first, last, self._stays_in_range(first, form.stride) if type.size == 8 else TRUE

    def _comparison(self, name: str, a: Form, b: Form, type: Type) -> Form:
        (a_first, a_last, a_steady), (b_first, b_last, b_steady) = self._ends(a, type), self._ends(b, type)
        first = self.apply(name, a_first, b_first)
        return uniform(first).given(
            a_steady, b_steady, self.apply("eq", first, self.apply(name, a_last, b_last))
        )

    def _choice(self, condition: Form, a: Form, b: Form) -> Form:
        chosen = self.base(condition, BOOL)
        if a.stride == b.stride:
            found = replace(uniform(self.builder.select(chosen, self.base(a), self.base(b))), stride=a.stride)
        else:
            # A clamp seldom bites: expect the arm that moves with the lane.
            found = a.given(chosen) if a.stride else b.given(self.apply("not", chosen))
        return found.given(*condition.guards)

    def _division(self, quotient: bool, a: Form, b: Form, type: Type, *, floor: bool) -> Form | None:
        first, last, steady = self._ends(a, type)
        divisor, name = self.base(b, first.type), "floor_div" if floor else "div"
        whole = self.apply(name, first, divisor)
        guards = [steady] if floor else [steady, self.apply("ge", first, 0), self.apply("gt", divisor, 0)]
        step = 0
        if isinstance(divisor, Constant) and divisor.value > 0 and a.stride % divisor.value == 0:
            step = a.stride // divisor.value
        elif isinstance(divisor, Constant) and divisor.value < abs(a.stride) * self.width:
            return None
        else:
            guards += [self.apply("eq", whole, self.apply(name, last, divisor))]
            guards += [] if floor else [self.apply("ge", last, 0)]
        if quotient:
            return replace(uniform(whole), stride=step).given(*guards)
        rest = (
            self.apply("floor_mod", first, divisor)
            if floor
            else self.apply("sub", first, self.apply("mul", whole, divisor))
        )
        return replace(uniform(rest), stride=0 if step else a.stride).given(*guards)
