"""Maps each function that a kernel may call to what writes its IR.

To add one, write a handler that takes the context and then the function's own arguments, and mark it
`@intrinsic(the_function)`. Or write it in the kernel language, and mark it `@defines(the_function)`.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from types import FunctionType
from typing import Any, TypeVar

from lanewise.frontends.python.context import Context
from lanewise.frontends.python.values import Refusal

Handler = Callable[..., Any]
_Marked = TypeVar("_Marked", bound=Handler)

METHODS: dict[str, Handler] = {}
# Each takes a callable that is not registered itself, such as a scalar type, and may give its handler.
FAMILIES: list[Callable[[Any], Handler | None]] = []

# By identity, because anything at all may be called. The functions belong to modules, so they stay alive.
_handlers: dict[int, Handler] = {}
_definitions: dict[int, Any] = {}


def _marker(table: dict[Any, Any], keys: Sequence[Any]) -> Callable[[_Marked], _Marked]:
    def mark(handler: _Marked) -> _Marked:
        table.update(dict.fromkeys(keys, handler))
        return handler

    return mark


def intrinsic(*functions: Any) -> Callable[[_Marked], _Marked]:
    return _marker(_handlers, [id(each) for each in functions])


def defines(*functions: Any) -> Callable[[_Marked], _Marked]:
    return _marker(_definitions, [id(each) for each in functions])


def method(*names: str) -> Callable[[_Marked], _Marked]:
    """Marks a method of arrays and numbers."""
    return _marker(METHODS, names)


def handler_for(callee: Any) -> Handler | None:
    found = _handlers.get(id(callee))
    if found or isinstance(callee, FunctionType):
        return found
    return next(filter(None, (family(callee) for family in FAMILIES)), None)


def definition_for(callee: Any) -> FunctionType | None:
    return _definitions.get(id(callee))


def invoke(
    context: Context, handler: Handler, arguments: Sequence[Any], keywords: dict[str, Any], spelling: str
) -> Any:
    try:
        return handler(context, *arguments, **keywords)
    except TypeError:
        try:
            inspect.signature(handler).bind(context, *arguments, **keywords)
        except TypeError as mismatch:
            raise Refusal(f"'{spelling}' does not take these arguments in a kernel: {mismatch}") from None
        raise
