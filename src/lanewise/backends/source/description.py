"""Says in words what launches a kernel's source serves, and what goes in its parameter block."""

from __future__ import annotations

from lanewise.backends.source.abi import FOLDED_ROW, Field, Tiling
from lanewise.backends.source.host import Calculation, Operand
from lanewise.ir.guard import Guard, Step
from lanewise.ir.nodes import Constant, Parameter
from lanewise.ir.signature import Array, Signature

_FORMS = {
    Step.ADD: "({} + {})",
    Step.SUBTRACT: "({} - {})",
    Step.MULTIPLY: "({} * {})",
    Step.DIVIDE: "({} / {})",
    Step.MINIMUM: "min({}, {})",
    Step.MAXIMUM: "max({}, {})",
    Step.REQUIRE: "{} <= {}",
}
_MAX_TEXT = 90


def conditions(guard: Guard, signature: Signature) -> list[str]:
    """Each of a guard's requirements, after the definitions of the parts that are too long to repeat."""
    names = _names(signature)
    texts: list[str] = []
    lines: list[str] = []
    for step, a, b in guard.steps:
        if step not in _FORMS:
            texts.append(str(a) if step is Step.CONSTANT else names.get(a) or _by_value(signature, a))
            continue
        texts.append(_FORMS[step].format(texts[a], texts[b]).replace("+ -", "- "))
        if step is Step.REQUIRE:
            lines.append(texts[-1])
        elif len(texts[-1]) > _MAX_TEXT // 2:
            lines.append(f"let t{len(texts)} = {texts[-1]}")
            texts[-1] = f"t{len(texts)}"
    equal = {" <= ".join(reversed(line.split(" <= "))) for line in lines} & {x for x in lines if " <= " in x}
    return [
        line.replace(" <= ", " == ") if line in equal else line
        for line in lines
        if line not in equal or not line.lstrip("-")[0].isdigit()
    ]


def _names(signature: Signature) -> dict[int, str]:
    words = [word(axis) for word in (signature.grid, signature.group) for axis in range(3)]
    names = {}
    for index, argument in enumerate(signature.arguments):
        if isinstance(argument, Array):
            names[signature.offsets[index]] = f"{signature.names[index]}.address"
            size = signature.memory(index).size
            assert isinstance(size, Parameter)
            words += [size, signature.origin(index)]
            words += [
                word(index, axis)
                for word in (signature.shape, signature.stride)
                for axis in range(argument.ndim)
            ]
    return names | {word.offset: word.name for word in words}


def _by_value(signature: Signature, offset: int) -> str:
    start, index = max((start, index) for index, start in enumerate(signature.offsets) if start <= offset)
    return signature.names[index] + f"[byte {offset - start}]" * (offset > start)


def dispatch(tiling: Tiling) -> list[str]:
    """The size and the number of the hardware's groups."""
    counts = [
        f"grid.{'xyz'[axis]}" if size == 1 else f"ceil(grid.{'xyz'[axis]} / {size})"
        for axis, size in zip(tiling.axes, tiling.tile, strict=True)
    ]
    if not tiling.folded:
        return [f"Threads in a group: {tiling.group}. Groups: ({', '.join(counts)})."]
    height = tiling.limits[1]
    return [
        f"Threads in a group: {tiling.group}.",
        f"Groups: ({FOLDED_ROW}, min(rows, {height}), ceil(rows / {height})),",
        f"where rows = ceil({' * '.join(counts)} / {FOLDED_ROW}).",
    ]


def meaning(field: Field, signature: Signature, calculation: Calculation) -> str:
    """Where a field of the parameter block comes from."""
    if field.source < signature.size:
        return _names(signature).get(field.source) or _by_value(signature, field.source)
    if field.source == signature.size:
        return "any number, which is copied into each record in the status buffer"
    texts: list[str] = []

    def text(operand: Operand) -> str:
        if isinstance(operand, int):
            return texts[operand]
        return str(operand.value) if isinstance(operand, Constant) else operand.name

    for step in calculation.steps:
        name = step.type.label if step.name == "cast" else step.name
        whole = f"{name}({', '.join(map(text, step.operands))})"
        texts.append(whole if len(whole) <= _MAX_TEXT else f"{name}(...)")
    return texts[calculation.outputs[(field.source - signature.size) // 8 - 1]]
