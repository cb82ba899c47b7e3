"""Replaces variables by values, with a label parameter wherever control flow joins."""

from __future__ import annotations

from collections.abc import Sequence

from lanewise.ir.builder import zero
from lanewise.ir.nodes import Function, If, Jump, Label, Loop, Op, Region, Value, Variable
from lanewise.ir.passes.rewriter import Rewriter


def promote(function: Function) -> Function:
    return _Promoter(_carried(function)).run(function)


class _Promoter(Rewriter):
    def __init__(self, carried: dict[Label, list[Variable]]) -> None:
        super().__init__()
        self.carried = carried
        self.contents: dict[Variable, Value] = {}

    def read(self, variable: Variable) -> Value:
        return self.contents.get(variable) or zero(variable.type)

    def operation(self, op: Op, operands: tuple[Value, ...]) -> Sequence[Value]:
        if op.name == "get":
            return (self.read(op.attribute),)
        if op.name == "set":
            self.contents[op.attribute] = operands[0]
            return ()
        return super().operation(op, operands)

    def open(self, label: Label) -> Label:
        opened = super().open(label)
        opened.parameters += tuple(Value(variable.type) for variable in self.carried.get(label, ()))
        return opened

    def arguments(self, label: Label, values: Sequence[Value]) -> list[Value]:
        return super().arguments(label, values) + list(map(self.read, self.carried.get(label, ())))

    def bind(self, label: Label, values: Sequence[Value]) -> None:
        variables = self.carried.get(label, ())
        own = len(values) - len(variables)
        super().bind(label, values[:own])
        self.contents.update(zip(variables, values[own:], strict=True))

    def arms(self, branch: If) -> tuple[Region, Region]:
        before = {variable: self.read(variable) for variable in self.carried.get(branch.end, ())}
        with self.region() as then:
            self.rewrite(branch.then)
        self.contents.update(before)
        with self.region() as otherwise:
            self.rewrite(branch.otherwise)
        return then, otherwise


def _carried(function: Function) -> dict[Label, list[Variable]]:
    """For each label, the variables that its construct sets and that are not private to it.

    A variable is private to a region that sets it before any other use, if all its uses are inside.
    """
    home: dict[Variable, tuple[int, ...]] = {}
    assignments: list[tuple[Variable, tuple[tuple[Label, ...], ...]]] = []

    def visit(region: Region, path: tuple[int, ...], labels: tuple[tuple[Label, ...], ...]) -> None:
        for statement in region:
            if isinstance(statement, Op):
                if statement.name in ("get", "set"):
                    first = home.setdefault(statement.attribute, path if statement.name == "set" else ())
                    if path[: len(first)] != first:
                        home[statement.attribute] = ()
                    if statement.name == "set":
                        assignments.append((statement.attribute, labels))
            elif not isinstance(statement, Jump):
                own = (statement.end, statement.head) if isinstance(statement, Loop) else (statement.end,)
                for inner in statement.regions:
                    visit(inner, (*path, id(inner)), (*labels, own))

    visit(function.body, (), ())
    carried: dict[Label, dict[Variable, None]] = {}
    for variable, labels in assignments:
        for own in labels[len(home[variable]) :]:
            for label in own:
                carried.setdefault(label, {})[variable] = None
    return {label: list(variables) for label, variables in carried.items()}
