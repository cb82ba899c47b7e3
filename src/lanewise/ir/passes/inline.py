"""Replaces calls by the callee's body. Cold functions, and big pure ones called often, stay calls."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from copy import copy

from lanewise.ir import builtins
from lanewise.ir.analysis import size
from lanewise.ir.nodes import Function, Loop, Op, Parameter, Value, operations, reachable, uses, walk
from lanewise.ir.passes.promote import promote
from lanewise.ir.passes.rewriter import Rewriter
from lanewise.ir.types import MEMORY

# LLVM takes about a second for 10,000 vector operations, and much longer without AVX-512.
_MAX_COPIED = 1500
_MIN_CALLED_SIZE = 24
_SELF_CONTAINED = (builtins.PURE - builtins.POSITIONS) | {"call"}


def inline(function: Function) -> Function:
    """Also promotes every variable, in the functions that stay as well."""
    flat: dict[Function, Function] = {}
    for each in reachable(function):
        promoted = promote(each)
        calls = Counter(flat[op.attribute] for op in operations(promoted.body) if op.name == "call")
        staying = {callee for callee, count in calls.items() if _stays(callee, count)}
        flat[each] = _Inliner(flat, staying).run(promoted) if calls else promoted
    return flat[function]


def _stays(callee: Function, calls: int) -> bool:
    length = size(callee.body)
    if callee.cold or length < _MIN_CALLED_SIZE or length * (calls - 1) <= _MAX_COPIED:
        return callee.cold
    return not any(
        isinstance(statement, Loop)
        or (isinstance(statement, Op) and statement.name not in _SELF_CONTAINED)
        or any(isinstance(value, Parameter) or value.type is MEMORY for value in uses(statement))
        for statement in walk(callee.body)
    ) and all(parameter.type is not MEMORY for parameter in callee.parameters)


class _Inliner(Rewriter):
    def __init__(self, flat: dict[Function, Function], staying: set[Function]) -> None:
        super().__init__()
        self.flat = flat
        self.staying = staying
        self.studied: set[Function] = set()

    def operation(self, op: Op, operands: tuple[Value, ...]) -> Sequence[Value]:
        # A call inside an inlined body is one that has been chosen to stay already.
        callee = self.flat.get(op.attribute) if op.name == "call" else None
        if callee is None:
            return super().operation(op, operands)
        if callee in self.staying:
            return self.call(callee, *operands)
        if callee not in self.studied:
            self.studied.add(callee)
            self.study(callee)
        own = [copy(memory) for memory in callee.locals]
        self.locals += own
        self.values.update(zip((*callee.parameters, *callee.locals), (*operands, *own), strict=True))
        self.copy_block(callee.body, callee.end)
        return [self.value(result) for result in callee.end.parameters]
