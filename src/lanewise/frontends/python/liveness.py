"""Which variables may still be read at each join, so that the others need no common type there."""

from __future__ import annotations

import ast
from collections.abc import Iterable, Sequence

Names = frozenset[str]
_NONE: Names = frozenset()


class Liveness:
    """Facts about one function's body.

    `locals` are the names that it assigns. `after` gives the names live after an `if` or a loop; `head`
    and `changed` give those live at the top of a loop, and those that the loop assigns. `always` are
    treated as live everywhere: nested functions read them, or `:=` assigns them.
    """

    def __init__(self, body: Sequence[ast.stmt]) -> None:
        self.after: dict[ast.AST, Names] = {}
        self.head: dict[ast.AST, Names] = {}
        self.changed: dict[ast.AST, Names] = {}
        self.always: set[str] = set()
        self._reads: dict[ast.AST, Names] = {}
        self._writes: dict[ast.AST, Names] = {}
        self._exposed: dict[ast.AST, Names] = {}
        self.locals = self._assigned(body)
        self._block(body, _NONE, _NONE, _NONE)

    def _assigned(self, body: Iterable[ast.stmt]) -> Names:
        """Note what each statement reads and writes itself, and give all that the block assigns."""
        total: set[str] = set()
        for statement in body:
            match statement:
                case ast.If(test=test) | ast.While(test=test):
                    own: list[ast.AST] = [test]
                case ast.For():
                    own = [statement.iter, statement.target]
                case _:
                    own = [statement]
            assigned = self._scan(statement, own)
            if isinstance(statement, ast.If | ast.While | ast.For):
                assigned = self.changed[statement] = assigned | self._assigned(statement.body)
                assigned |= self._assigned(statement.orelse)
            total |= assigned
        return frozenset(total)

    def _scan(self, statement: ast.stmt, pending: list[ast.AST]) -> Names:
        reads, writes, perhaps = set[str](), set[str](), set[str]()
        while pending:
            match node := pending.pop():
                case ast.Name(id=name):
                    (reads if isinstance(node.ctx, ast.Load) else writes).add(name)
                    continue
                case ast.Constant():
                    continue
                case ast.AugAssign(target=ast.Name(id=name)):
                    reads.add(name)
                case ast.AnnAssign(target=ast.Name(id=name), value=None):
                    perhaps.add(name)
                    continue
                case ast.NamedExpr():
                    self.always.add(node.target.id)
                    perhaps.add(node.target.id)
                    pending.append(node.value)
                    continue
                case ast.comprehension():
                    pending += [node.iter, *node.ifs]
                    continue
                case ast.FunctionDef() | ast.Lambda():
                    self.always |= _free_names(node)
                    if isinstance(node, ast.FunctionDef):
                        writes.add(node.name)
                    continue
            pending += ast.iter_child_nodes(node)
        self._reads[statement], self._writes[statement] = frozenset(reads), frozenset(writes)
        return frozenset(writes | perhaps)

    def _block(self, body: Sequence[ast.stmt], live: Names, broken: Names, continued: Names) -> Names:
        """The names live before a block, given those live after it and where `break` and `continue` go."""
        for statement in reversed(body):
            match statement:
                case ast.If():
                    self.after[statement] = live
                    then = self._block(statement.body, live, broken, continued)
                    live = then | self._block(statement.orelse, live, broken, continued)
                case ast.While() | ast.For():
                    self.after[statement] = live
                    live = self._loop(statement, live, self._block(statement.orelse, live, broken, continued))
                case ast.Return():
                    live = _NONE
                case ast.Break():
                    live = broken
                case ast.Continue():
                    live = continued
                case _:
                    live -= self._writes[statement]
            live |= self._reads[statement]
        return live

    def _loop(self, loop: ast.While | ast.For, after: Names, finished: Names) -> Names:
        if loop not in self._exposed:
            self._exposed[loop] = self._block(loop.body, _NONE, _NONE, _NONE)
        head = (self._exposed[loop] | after) - self._writes[loop] | finished | self._reads[loop]
        self.head[loop] = head
        self._block(loop.body, head, after, head)
        return head


def _free_names(function: ast.FunctionDef | ast.Lambda) -> set[str]:
    """At least the names that a nested function reads from outside."""
    body = function.body if isinstance(function.body, list) else [function.body]
    inside = {each.id for part in body for each in ast.walk(part) if isinstance(each, ast.Name)}
    header = [function.args, *getattr(function, "decorator_list", ())]
    outside = [each for part in header for each in ast.walk(part)]
    parameters = {each.arg for each in outside if isinstance(each, ast.arg)}
    return inside - parameters | {each.id for each in outside if isinstance(each, ast.Name)}
