"""Turns a module in the subset that `intrinsics` describes into LLVM text."""

from __future__ import annotations

import ast
import inspect
import itertools
import platform
from collections.abc import Sequence
from types import FunctionType, ModuleType
from typing import Any

from lanewise.backends.cpu.native import intrinsics
from lanewise.backends.cpu.native.intrinsics import CFunction, Intrinsic
from lanewise.backends.cpu.native.records import FIELDS, Record, Words

_ARITHMETIC: dict[type, str] = {
    ast.Add: "add",
    ast.Sub: "sub",
    ast.Mult: "mul",
    ast.FloorDiv: "sdiv",
    ast.Mod: "srem",
    ast.BitAnd: "and",
    ast.BitOr: "or",
    ast.BitXor: "xor",
    ast.LShift: "shl",
    ast.RShift: "ashr",
}
_COMPARISONS: dict[type, str] = {
    ast.Eq: "eq",
    ast.NotEq: "ne",
    ast.Lt: "slt",
    ast.LtE: "sle",
    ast.Gt: "sgt",
    ast.GtE: "sge",
}
_PAUSE = {"x86_64": "@llvm.x86.sse2.pause()"}.get(platform.machine(), "@llvm.donothing()")


def translate(module: ModuleType) -> str:
    """Functions whose names start with an underscore are private to the module."""
    declarations: set[str] = set()
    definitions = [
        each for each in ast.parse(inspect.getsource(module)).body if isinstance(each, ast.FunctionDef)
    ]
    bodies = [_Function(vars(module), declarations, each).text() for each in definitions]
    return "\n".join([*sorted(declarations), *bodies])


class _Function:
    """Each variable is a stack slot, which LLVM turns into registers."""

    def __init__(self, namespace: dict[str, Any], declarations: set[str], node: ast.FunctionDef) -> None:
        self.namespace = namespace
        self.declarations = declarations
        self.node = node
        self.parameters = [each.arg for each in node.args.args]
        names = [x.id for x in ast.walk(node) if isinstance(x, ast.Name) and isinstance(x.ctx, ast.Store)]
        self.variables = dict.fromkeys(self.parameters + names)
        self.slots = [f"%{name}.slot = alloca i64" for name in self.variables]
        self.lines = [f"store i64 %{name}.given, ptr %{name}.slot" for name in self.parameters]
        self.loops: list[tuple[str, str]] = []
        self.serials = itertools.count()

    def text(self) -> str:
        self.statements(self.node.body)
        linkage = "internal " if self.node.name.startswith("_") else ""
        parameters = ", ".join(f"i64 %{name}.given" for name in self.parameters)
        body = "\n".join([*self.slots, *self.lines, "ret i64 0"])
        return f"define {linkage}i64 @{self.node.name}({parameters}) nounwind {{\n{body}\n}}"

    def fresh(self) -> str:
        return f"t{next(self.serials)}"

    def emit(self, instruction: str) -> str:
        result = f"%{self.fresh()}"
        self.lines.append(f"{result} = {instruction}")
        return result

    def jump(self, target: str, following: str) -> None:
        self.lines += [f"br label %{target}", f"{following}:"]

    def statements(self, body: Sequence[ast.stmt]) -> None:
        for statement in body:
            self.statement(statement)

    def statement(self, node: ast.stmt) -> None:
        match node:
            case ast.Expr(ast.Constant()):
                pass
            case ast.Expr(value):
                self.value(value)
            case ast.Assign([target], value):
                self.store(self.value(value), target)
            case ast.AugAssign(target, operator, value):
                self.store(self.value(ast.BinOp(target, operator, value)), target)
            case ast.Return(value):
                self.lines += [f"ret i64 {self.value(value) if value else 0}", f"{self.fresh()}:"]
            case ast.If(test, body, otherwise):
                yes, no, end = self.fresh(), self.fresh(), self.fresh()
                self.branch(test, yes, no, yes)
                self.statements(body)
                self.jump(end, no)
                self.statements(otherwise)
                self.jump(end, end)
            case ast.While(test, body, []):
                self.loop(test, body, [])
            case ast.For(ast.Name() as index, ast.Call(ast.Name("range"), [*start, stop]), body, []):
                limit = ast.Constant(self.value(stop))
                self.store(self.value(start[0]) if start else "0", index)
                step = ast.AugAssign(index, ast.Add(), ast.Constant(1))
                self.loop(ast.Compare(index, [ast.Lt()], [limit]), body, [step])
            case ast.Break() | ast.Continue():
                self.jump(self.loops[-1][isinstance(node, ast.Break)], self.fresh())
            case _:
                raise SyntaxError(f"not in the native subset: {ast.unparse(node)}")

    def loop(self, test: ast.expr, body: Sequence[ast.stmt], step: Sequence[ast.stmt]) -> None:
        head, inside, again, end = (self.fresh() for _ in range(4))
        self.jump(head, head)
        self.branch(test, inside, end, inside)
        self.loops.append((again, end))
        self.statements(body)
        self.loops.pop()
        self.jump(again, again)
        self.statements(step)
        self.jump(head, end)

    def branch(self, test: ast.expr, yes: str, no: str, following: str) -> None:
        match test:
            case ast.UnaryOp(ast.Not(), operand):
                self.branch(operand, no, yes, following)
            case ast.BoolOp(operator, [*leading, last]):
                for operand in leading:
                    rest = self.fresh()
                    self.branch(
                        operand, *((rest, no) if isinstance(operator, ast.And) else (yes, rest)), rest
                    )
                self.branch(last, yes, no, following)
            case ast.Compare(left, [operator], [right]):
                bit = self.emit(
                    f"icmp {_COMPARISONS[type(operator)]} i64 {self.value(left)}, {self.value(right)}"
                )
                self.lines += [f"br i1 {bit}, label %{yes}, label %{no}", f"{following}:"]
            case ast.Compare():
                raise SyntaxError(f"not in the native subset: {ast.unparse(test)}")
            case _:
                self.branch(ast.Compare(test, [ast.NotEq()], [ast.Constant(0)]), yes, no, following)

    def store(self, value: str, target: ast.expr) -> None:
        place = self.place(target)
        self.lines.append(f"store i64 {value}, ptr {place}, align 1")

    def place(self, node: ast.expr) -> str:
        match node:
            case ast.Name(name):
                return f"%{name}.slot"
            case ast.Attribute(base, field):
                index: ast.expr = ast.Constant(FIELDS[field])
            case ast.Subscript(base, index):
                pass
            case _:
                raise SyntaxError(f"not a place in memory: {ast.unparse(node)}")
        pointer = self.emit(f"inttoptr i64 {self.value(base)} to ptr")
        return self.emit(f"getelementptr i64, ptr {pointer}, i64 {self.value(index)}")

    def is_static(self, node: ast.expr) -> bool:
        if isinstance(node, ast.Attribute):
            return self.is_static(node.value)
        return isinstance(node, ast.Name) and node.id not in self.variables

    def static(self, node: ast.expr) -> Any:
        return eval(ast.unparse(node), self.namespace)

    def value(self, node: ast.expr) -> str:
        match node:
            case ast.Constant(constant):
                # Text stands for a value that is already computed.
                return constant if isinstance(constant, str) else str(int(constant))  # type: ignore[arg-type]
            case ast.Name() | ast.Attribute() if self.is_static(node):
                return str(int(self.static(node)))
            case ast.Name() | ast.Attribute() | ast.Subscript():
                return self.emit(f"load i64, ptr {self.place(node)}, align 1")
            case ast.BinOp(left, operator, right):
                return self.emit(f"{_ARITHMETIC[type(operator)]} i64 {self.value(left)}, {self.value(right)}")
            case ast.UnaryOp(ast.USub(), operand):
                return self.emit(f"sub i64 0, {self.value(operand)}")
            case ast.Compare() | ast.BoolOp() | ast.UnaryOp(ast.Not()):
                return self.value(ast.IfExp(node, ast.Constant(1), ast.Constant(0)))
            case ast.IfExp(test, then, otherwise):
                chosen = ast.Name(self.fresh())
                self.slots.append(f"{self.place(chosen)} = alloca i64")
                self.variables[chosen.id] = None
                self.statement(ast.If(test, [ast.Assign([chosen], then)], [ast.Assign([chosen], otherwise)]))
                return self.value(chosen)
            case ast.Call(function, arguments, []):
                return self.call(self.static(function), arguments)
        raise SyntaxError(f"not in the native subset: {ast.unparse(node)}")

    def call(self, function: Any, arguments: Sequence[ast.expr]) -> str:
        if isinstance(function, Intrinsic):
            first = self.place(arguments[0]) if function.takes_place else self.value(arguments[0])
            operands, result = [first, *map(self.value, arguments[1:])], f"%{self.fresh()}"
            self.lines += [line.format(*operands, r=result) for line in function.lines]
            return result
        if function is intrinsics.stack:
            slot = f"%{self.fresh()}"
            self.slots.append(f"{slot} = alloca [{int(self.static(arguments[0]))} x i64], align 64")
            return self.emit(f"ptrtoint ptr {slot} to i64")
        if function is intrinsics.address:
            return self.emit(f"ptrtoint ptr @{self.static(arguments[0]).__name__} to i64")
        if function is intrinsics.pause:
            self.lines.append(f"call void {_PAUSE}")
            return "0"
        return self.call_with(function, [self.value(each) for each in arguments])

    def call_with(self, function: Any, values: list[str]) -> str:
        if isinstance(function, type) and issubclass(function, (Record, Words)):
            return values[0]
        if isinstance(function, CFunction):
            return self.call_c(function, values)
        if function is intrinsics.call:
            callee = self.emit(f"inttoptr i64 {values.pop(0)} to ptr")
        elif function in (min, max):
            callee = f"@llvm.s{function.__name__}.i64"
        else:
            assert isinstance(function, FunctionType) and function.__code__.co_argcount == len(values)
            callee = f"@{function.__name__}"
        return self.emit(f"call i64 {callee}({_typed(values)})")

    def call_c(self, function: CFunction, values: list[str]) -> str:
        result, parameters = function.result, ", ".join(["i64"] * len(values))
        self.declarations.add(f"declare {result} @{function.name}({parameters}) nobuiltin nounwind")
        instruction = f"call {result} @{function.name}({_typed(values)})"
        if result == "void":
            self.lines.append(instruction)
            return "0"
        returned = self.emit(instruction)
        return returned if result == "i64" else self.emit(f"sext {result} {returned} to i64")


def _typed(values: Sequence[str]) -> str:
    return ", ".join(f"i64 {each}" for each in values)
