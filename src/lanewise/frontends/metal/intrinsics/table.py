"""The table that the modules beside this one fill in."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TypeAlias, TypeVar

from lanewise.frontends.metal import arithmetic, places
from lanewise.frontends.metal.context import Context
from lanewise.frontends.metal.types import MetalType
from lanewise.frontends.metal.values import Held, Operand, element_of
from lanewise.ir.nodes import Value
from lanewise.ir.types import F32

# Takes the result's type and the arguments, of which those passed by reference are places.
Intrinsic: TypeAlias = Callable[[Context, MetalType, Sequence[Operand]], Held]
# Takes the builder and one scalar of each argument.
Scalarwise: TypeAlias = Callable[..., Value]
_Function = TypeVar("_Function", bound=Intrinsic)

INTRINSICS: dict[str, Intrinsic] = {}
# C++ for the `metal` namespace. NAME is the function, and SPACE each address space that an atomic can be in.
DECLARATIONS: dict[str, str] = {}


def intrinsic(names: str, declaration: str) -> Callable[[_Function], _Function]:
    def register(function: _Function) -> _Function:
        for name in names.split():
            INTRINSICS[name] = function
            if declaration:
                DECLARATIONS[name] = declaration
        return function

    return register


def generic(arity: int, domain: str, result: str = "{}") -> str:
    """One template for every mix of numbers and vectors. `domain` is the prelude's name for their type."""
    names = "ABC"[:arity]
    listed = ", ".join(names)
    declaration = (
        f"template <class {', class '.join(names)}> {result.format(f'{domain}<{listed}>')} NAME({listed});"
    )
    if domain == "__whole":
        return declaration
    # This serves a class that converts to float. As a template, it gives way to the user's own function.
    return f"{declaration} template <int = 0> {result.format('float')} NAME({', '.join(['float'] * arity)});"


def widened(context: Context, operands: Sequence[Operand], type: MetalType) -> list[tuple[Value, ...]]:
    """The scalars of each operand as `type`, and then as float32 if that is narrower, to round only once."""
    builder = context.builder
    values = [arithmetic.convert(builder, places.load(context, each), type).parts for each in operands]
    if element_of(type).is_half:
        return [tuple(builder.cast(part, F32) for part in parts) for parts in values]
    return values


def narrowed(context: Context, parts: Sequence[Value], type: MetalType) -> Held:
    return Held(type, tuple(context.builder.cast(part, element_of(type)) for part in parts))


def elementwise(names: str, arity: int, domain: str, compute: Scalarwise) -> None:
    """Define a function whose arguments and result have one type."""

    @intrinsic(names, generic(arity, domain))
    def lower(context: Context, type: MetalType, operands: Sequence[Operand]) -> Held:
        columns = zip(*widened(context, operands[:arity], type), strict=True)
        return narrowed(context, [compute(context.builder, *each) for each in columns], type)


def operation(name: str) -> Scalarwise:
    return lambda builder, *operands: builder.apply(name, *operands)
