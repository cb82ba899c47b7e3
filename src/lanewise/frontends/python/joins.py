"""Where paths meet, each variable takes one form that suits the values of them all.

A form has a hole for each IR value that differs between the paths, and the holes become the parameters
of the label that the paths jump to.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from functools import reduce
from typing import Any, TypeAlias

import numpy as np

from lanewise.frontends.python import memory, scalars
from lanewise.frontends.python.context import Context
from lanewise.frontends.python.values import (
    Closure,
    Conflict,
    Maybe,
    Refusal,
    Scalar,
    Small,
    Transient,
    View,
    describe,
    dtype_of,
    is_number,
    is_static,
    numbers_in,
    rebuilt,
    scalar_type,
)
from lanewise.ir.builder import zero
from lanewise.ir.nodes import FALSE, TRUE, Global, Label, Region, Value
from lanewise.ir.types import BOOL, I64, MEMORY, Type

UNBOUND = object()
_COPIED = "on some paths it is part of another array, and on others a new value"


@dataclass(slots=True)
class Edge:
    """A path that has reached a join: the region that it ends, and its variables."""

    region: Region
    variables: dict[str, Any]


@dataclass(frozen=True, slots=True, eq=False)
class Fixed:
    """The same value on every path."""

    value: Any

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Fixed) and _same(self.value, other.value)


@dataclass(frozen=True, slots=True)
class NumberForm:
    type: Type
    weak: bool
    literal: bool


@dataclass(frozen=True, slots=True)
class TupleForm:
    kind: type[tuple[Any, ...]]
    items: tuple[Form, ...]


@dataclass(frozen=True, slots=True)
class SmallForm:
    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    read_only: str


@dataclass(frozen=True, slots=True)
class ViewForm:
    """`leaves` has, for each of `View.leaves`, the values that it can be, or None if they are not known."""

    dtype: np.dtype[Any]
    leaves: tuple[frozenset[Value] | None, ...]
    align: int
    read_only: str
    name: str = field(compare=False)

    @property
    def ndim(self) -> int:
        return len(self.leaves) // 2 - 1


@dataclass(frozen=True, slots=True)
class MaybeForm:
    inner: Form


Form: TypeAlias = Fixed | NumberForm | TupleForm | SmallForm | ViewForm | MaybeForm | Conflict


def join(context: Context, label: Label, edges: Sequence[Edge], names: Collection[str]) -> dict[str, Any]:
    """End each edge with a jump to `label`, and give the variables that come out of it."""
    result: dict[str, Any] = {}
    forms: dict[str, Form] = {}
    for name in sorted(names):
        values = [edge.variables.get(name, UNBOUND) for edge in edges]
        form = reduce(
            lambda a, b: unite(context, a, b), [form_of(context, each, label.serial) for each in values]
        )
        if not isinstance(form, Fixed):
            forms[name] = form
        elif form.value is not UNBOUND:
            result[name] = form.value
    result.update(open_label(context, label, forms))
    for edge in edges:
        with context.region(edge.region):
            context.jump(label, *arguments(context, forms, edge.variables))
    return result


def open_label(context: Context, label: Label, forms: dict[str, Form]) -> dict[str, Any]:
    """Give a label a parameter for each hole, and give the variables that those make."""
    parameters: list[Value] = []
    variables = {name: _filled(context, form, parameters) for name, form in forms.items()}
    label.parameters = tuple(parameters)
    return variables


def arguments(context: Context, forms: dict[str, Form], variables: dict[str, Any]) -> list[Value]:
    """What one path puts into the holes."""
    return [
        each for name, form in forms.items() for each in _holes(context, form, variables.get(name, UNBOUND))
    ]


def _same(a: Any, b: Any) -> bool:
    if a is b or type(a) is not type(b):
        return a is b
    if isinstance(a, Scalar):
        return (a.value, a.weak) == (b.value, b.weak)
    if isinstance(a, View):
        return bool((a.leaves, a.dtype, a.read_only) == (b.leaves, b.dtype, b.read_only))
    return isinstance(a, int | float | str | np.dtype | range) and a == b and repr(a) == repr(b)


def form_of(context: Context, value: Any, since: int) -> Form:
    """The form of a value on its own, outside a construct that started at the moment `since`."""
    match value:
        case Scalar():
            return Fixed(value) if value.value.serial < since else _loosened(context, value, since)
        case View():
            visible = all(leaf.serial < since for leaf in value.leaves)
            return Fixed(value) if visible else _loosened(context, value, since)
        case tuple():
            return TupleForm(type(value), tuple(form_of(context, item, since) for item in value))
        case Small():
            return SmallForm(value.dtype, value.shape, value.read_only)
        case Maybe():
            return MaybeForm(form_of(context, value.value, since))
        case Conflict():
            return value
        case Closure(frame=frame) if frame.is_running or frame.started < since:
            if all(isinstance(form_of(context, each, since), Fixed) for each in value.defaults.values()):
                return Fixed(value)
        case slice() if not is_static(value):
            return Conflict("it is a slice object with run-time bounds")
    if isinstance(value, Transient) and value.made > since:
        return Conflict(f"it is {describe(value)} that was made inside a branch or loop, and cannot leave it")
    return Fixed(value)


def varying(context: Context, form: Form) -> Form:
    """A form with holes for its numbers, as for a variable that a loop assigns."""
    if isinstance(form, TupleForm):
        return TupleForm(form.kind, tuple(varying(context, item) for item in form.items))
    return _loosened(context, form.value) if isinstance(form, Fixed) and is_number(form.value) else form


def is_portable(form: Form) -> bool:
    """Whether a form holds no IR, so that it can be used in another place."""
    if isinstance(form, TupleForm):
        return all(map(is_portable, form.items))
    return (
        is_portable(form.inner) if isinstance(form, MaybeForm) else isinstance(form, NumberForm | SmallForm)
    )


def is_literal(value: Any) -> bool:
    return value.weak and value.literal if isinstance(value, Scalar) else is_number(value)


def _loosened(context: Context, value: Any, since: int | None = None) -> Form:
    if is_number(value):
        return NumberForm(*scalars.kind_of(value), is_literal(value))
    if not isinstance(value, View):
        return Fixed(value)
    if value.temporary:
        try:
            return SmallForm(value.dtype, memory.static_shape(context, value), value.read_only)
        except Refusal as refusal:
            return Conflict(str(refusal))
    leaves = tuple(
        frozenset({leaf}) if since is None or leaf.serial < since else context.candidates.get(leaf)
        for leaf in value.leaves
    )
    return ViewForm(value.dtype, leaves, value.align, value.read_only, value.name)


def unite(context: Context, a: Form, b: Form) -> Form:
    if a == b or isinstance(a, Conflict):
        return a
    if isinstance(b, Conflict):
        return b
    for one, other in ((a, b), (b, a)):
        if isinstance(one, Fixed) and one.value is UNBOUND:
            return other if isinstance(other, MaybeForm) else MaybeForm(other)
    if isinstance(a, MaybeForm) or isinstance(b, MaybeForm):
        return MaybeForm(
            unite(context, *(each.inner if isinstance(each, MaybeForm) else each for each in (a, b)))
        )
    a, b = (_loosened(context, each.value) if isinstance(each, Fixed) else each for each in (a, b))
    try:
        united = _united(context, a, b) or _united(context, b, a)
    except Refusal as refusal:
        return Conflict(f"where its paths join, {refusal}")
    if united:
        return united
    first, second = (_described(context, each) for each in (a, b))
    if first == second:
        return Conflict(f"it is {first} that differs between paths, and only numbers, arrays and tuples may")
    return Conflict(f"it is {first} on one path and {second} on another. Give it one type on all of them")


def _united(context: Context, a: Form, b: Form) -> Form | None:
    match a, b:
        case Conflict(), _:
            return a
        case NumberForm(), NumberForm():
            type, weak = scalars.promote((a.type, a.weak), (b.type, b.weak))
            return NumberForm(type, weak, weak and (a.literal or b.literal))
        case NumberForm(), (ViewForm(ndim=0) | SmallForm(shape=())) if not b.dtype.names:
            return _united(context, a, NumberForm(scalar_type(b.dtype), False, False))
        case TupleForm(), TupleForm() if len(a.items) == len(b.items):
            items = tuple(unite(context, *pair) for pair in zip(a.items, b.items, strict=True))
            conflict = next((item for item in items if isinstance(item, Conflict)), None)
            return conflict or TupleForm(a.kind if a.kind is b.kind else tuple, items)
        case ViewForm(), ViewForm() if a.dtype == b.dtype and a.ndim == b.ndim:
            return _united_views(a, b)
        case SmallForm(), SmallForm() if a.shape == b.shape:
            return SmallForm(_common_dtype(a.dtype, b.dtype), a.shape, a.read_only or b.read_only)
        case SmallForm(), ViewForm() if len(a.shape) == b.ndim:
            return SmallForm(_common_dtype(a.dtype, b.dtype), a.shape, a.read_only or _COPIED)
    return None


def _united_views(a: ViewForm, b: ViewForm) -> ViewForm:
    leaves = []
    for place, (one, other) in enumerate(zip(a.leaves, b.leaves, strict=True)):
        # Extents keep their candidates, so that a row chosen from two arrays still has a static length.
        is_extent = 2 <= place < 2 + a.ndim
        both = one | other if one and other else None
        keep = both and (len(both) == 1 or (is_extent and all(isinstance(each, Global) for each in both)))
        leaves.append(both if keep else None)
    name = " or ".join(dict.fromkeys(f"{a.name} or {b.name}".split(" or ")))
    return replace(
        a, leaves=tuple(leaves), align=min(a.align, b.align), read_only=a.read_only or b.read_only, name=name
    )


def _common_dtype(a: np.dtype[Any], b: np.dtype[Any]) -> np.dtype[Any]:
    return a if a == b else dtype_of(scalars.promote((scalar_type(a), False), (scalar_type(b), False))[0])


def _described(context: Context, form: Form) -> str:
    return describe(_filled(context, form, [])) + (
        f" of shape {form.shape}" if isinstance(form, SmallForm) else ""
    )


def _filled(context: Context, form: Form, parameters: list[Value]) -> Any:
    def hole(type: Type) -> Value:
        parameters.append(Value(type))
        return parameters[-1]

    match form:
        case Fixed():
            return form.value
        case NumberForm():
            return Scalar(hole(form.type), form.weak, form.literal)
        case TupleForm():
            return rebuilt(form.kind, [_filled(context, item, parameters) for item in form.items])
        case SmallForm():
            types = [type for _, type in numbers_in(form.dtype)] * int(np.prod(form.shape))
            return Small(form.dtype, form.shape, tuple(map(hole, types)), form.read_only)
        case MaybeForm():
            return Maybe(_filled(context, form.inner, parameters), hole(BOOL))
        case ViewForm():
            leaves = []
            for place, known in enumerate(form.leaves):
                leaves.append(
                    next(iter(known)) if known and len(known) == 1 else hole(I64 if place else MEMORY)
                )
                if known and len(known) > 1:
                    context.candidates[leaves[-1]] = known
            shape, strides = tuple(leaves[2 : 2 + form.ndim]), tuple(leaves[2 + form.ndim :])
            return View(
                form.name, form.dtype, leaves[0], leaves[1], shape, strides, form.align, form.read_only
            )
    return form


def _holes(context: Context, form: Form, value: Any) -> list[Value]:
    match form:
        case NumberForm():
            return [scalars.convert(context, memory.number(context, value), form.type)]
        case TupleForm():
            return [each for pair in zip(form.items, value, strict=True) for each in _holes(context, *pair)]
        case SmallForm():
            array = memory.as_array(context, value, form.dtype)
            if array.shape != form.shape:
                raise Refusal(f"an array has the shape {array.shape} on one path and {form.shape} on another")
            return list(array.values)
        case ViewForm():
            return [
                leaf
                for leaf, known in zip(value.leaves, form.leaves, strict=True)
                if not known or len(known) > 1
            ]
        case MaybeForm() if value is UNBOUND:
            unused: list[Value] = []
            _filled(context, form.inner, unused)
            return [*(zero(each.type) for each in unused), FALSE]
        case MaybeForm():
            inner, bound = (value.value, value.bound) if isinstance(value, Maybe) else (value, TRUE)
            return [*_holes(context, form.inner, inner), bound]
    return []
