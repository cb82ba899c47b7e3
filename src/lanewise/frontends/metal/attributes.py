"""Reads back the annotations that `dialect` makes of Metal's attributes."""

from __future__ import annotations

from lanewise.frontends.metal.kinds import Kind
from lanewise.frontends.metal.libclang import Node


def attributes(node: Node) -> dict[str, Node | None]:
    """A declaration's Metal attributes, each with its operand if it has one."""
    marks = (child for child in node.children if child.kind == Kind.ANNOTATION)
    return {mark.name: mark.operands[0] if mark.operands else None for mark in marks}
