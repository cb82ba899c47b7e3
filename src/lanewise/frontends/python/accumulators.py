"""Refuses the sum that starts as a literal and silently takes a narrow type: `s = 0; s += image[y, x]`."""

from __future__ import annotations

import ast
from typing import Any

from lanewise.frontends.python.joins import is_literal
from lanewise.frontends.python.values import Refusal, Scalar
from lanewise.ir.nodes import Region, Value, incoming

GROWING = (ast.Add, ast.Sub, ast.Mult, ast.LShift)
_GROWING_OPERATIONS = frozenset({"add", "sub", "mul", "shl"})


def feeds(name: str, expression: ast.expr) -> bool:
    """Whether an expression is a sum or product that has a variable among its terms."""
    pending: list[ast.expr] = [expression] if isinstance(expression, ast.BinOp) else []
    for node in pending:
        if isinstance(node, ast.BinOp) and isinstance(node.op, GROWING):
            pending += [node.left, node.right]
    return any(isinstance(node, ast.Name) and node.id == name for node in pending)


def updated(name: str, old: Any, new: Any) -> Any:
    """Check a variable's new value, which is a sum or product of its old one."""
    if not is_literal(old) or not isinstance(new, Scalar):
        return new
    if _is_narrow(new):
        raise _refusal(name, new)
    return Scalar(new.value, True, True) if new.weak else new


def check_loop(name: str, initial: Any, head: Any, last: Any, body: Region) -> None:
    """Check a variable that a loop carries, however many names and helpers it passes through."""
    if isinstance(initial, tuple) and isinstance(head, tuple):
        for parts in zip(initial, head, last, strict=True):
            check_loop(name, parts[0], parts[1], parts[2], body)
    narrowed = is_literal(initial) and isinstance(head, Scalar) and _is_narrow(head)
    if narrowed and isinstance(last, Scalar) and _grows(last.value, head.value, body):
        raise _refusal(name, head)


def _is_narrow(number: Scalar) -> bool:
    return 1 < number.value.type.bits < 32


def _grows(last: Value, first: Value, body: Region) -> bool:
    sources, pending = incoming(body), [(last, False)]
    seen = set(pending)
    for value, grown in pending:
        op = value.op
        if op and (op.name in _GROWING_OPERATIONS or op.name in ("cast", "select")):
            found = {(operand, grown or op.name in _GROWING_OPERATIONS) for operand in op.operands}
        else:
            found = {(source, grown) for source in sources.get(value, ())}
        pending += found - seen
        seen |= found
    return (first, True) in seen


def _refusal(name: str, number: Scalar) -> Refusal:
    type = number.value.type
    wide, harm = ("float32", "loses precision") if type.is_float else ("int32", "wraps around")
    return Refusal(
        f"'{name}' starts as a Python number and becomes {type} here, so it silently {harm}. Start it with a "
        f"cast, as in {name} = np.{wide}(0), or with a {type} if that is meant"
    )
