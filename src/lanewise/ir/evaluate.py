"""What the pure operations give for constant operands."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from lanewise.ir.nodes import Constant
from lanewise.ir.types import BOOL, Type


def _divide(a: int, b: int) -> int:
    return 0 if b == 0 else abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)


_COMPARISONS = {"eq": operator.eq, "ne": operator.ne, "lt": operator.lt, "le": operator.le}

# Each takes the type's width, then the operands. The caller wraps the result.
_INTEGER: dict[str, Callable[..., int]] = {
    "add": lambda _, a, b: a + b,
    "sub": lambda _, a, b: a - b,
    "mul": lambda _, a, b: a * b,
    "div": lambda _, a, b: _divide(a, b),
    "rem": lambda _, a, b: a - b * _divide(a, b) if b else 0,
    "floor_div": lambda _, a, b: a // b if b else 0,
    "floor_mod": lambda _, a, b: a % b if b else 0,
    "neg": lambda _, a: -a,
    "abs": lambda _, a: abs(a),
    "min": lambda _, a, b: min(a, b),
    "max": lambda _, a, b: max(a, b),
    "and": lambda _, a, b: a & b,
    "or": lambda _, a, b: a | b,
    "xor": lambda _, a, b: a ^ b,
    "not": lambda bits, a: a ^ ((1 << bits) - 1),
    "shl": lambda bits, a, b: a << b if 0 <= b < bits else 0,
    "shr": lambda bits, a, b: a >> (b if 0 <= b < bits else bits),
    "mul_hi": lambda bits, a, b: a * b >> bits,
    "popcount": lambda bits, a: (a % (1 << bits)).bit_count(),
    "clz": lambda bits, a: bits - (a % (1 << bits)).bit_length(),
    "ctz": lambda bits, a: (a & -a).bit_length() - 1 if a else bits,
    "reverse_bits": lambda bits, a: int(f"{a % (1 << bits):0{bits}b}"[::-1], 2),
}

# Only what is exactly rounded: a folded sine could differ from the one that the device computes.
_FLOAT: dict[str, Callable[..., Any]] = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": np.divide,
    "rem": np.fmod,
    "floor_div": np.floor_divide,
    "floor_mod": np.mod,
    "neg": np.negative,
    "abs": np.abs,
    "min": lambda a, b: a if a < b or a != a else b,
    "max": lambda a, b: a if a > b or a != a else b,
    "fmin": lambda a, b: a if a < b or b != b else b,
    "fmax": lambda a, b: a if a > b or b != b else b,
    "copysign": np.copysign,
    "sqrt": np.sqrt,
    "floor": np.floor,
    "ceil": np.ceil,
    "trunc": np.trunc,
    "rint": np.rint,
}


def evaluate(name: str, operands: Sequence[Constant], result: Type) -> Constant | None:
    """The result of a pure operation, or None if it has to be left to the device."""
    source = operands[0].type
    numbers = [operand.value for operand in operands]
    if name in _COMPARISONS:
        return Constant(BOOL, _COMPARISONS[name](*numbers))
    if name == "select":
        return operands[1] if numbers[0] else operands[2]
    if name == "cast":
        return _cast(operands[0], result)
    if name == "bitcast":
        return from_bits(result, operands[0].bits)
    if not source.is_float:
        return Constant(result, _INTEGER[name](source.bits, *numbers)) if name in _INTEGER else None
    if name not in _FLOAT:
        return None
    with np.errstate(all="ignore"):
        return Constant(result, _FLOAT[name](*map(source.dtype.type, numbers)))


def from_bits(type: Type, bits: int) -> Constant | None:
    """The constant with a bit pattern, or None for a NaN whose payload a constant would not keep."""
    if not type.is_float:
        return Constant(type, bits)
    with np.errstate(all="ignore"):
        constant = Constant(type, np.frombuffer(bits.to_bytes(type.size, "little"), type.dtype)[0])
    return constant if constant.bits == bits else None


def _cast(operand: Constant, result: Type) -> Constant:
    number = operand.value
    if operand.type.is_float and result.is_integer:
        return Constant(result, 0 if math.isnan(number) else min(max(number, result.lowest), result.highest))
    if operand.type.is_integer and result.is_float:
        # Going through a Python float would round a 64-bit integer twice.
        return Constant(result, np.array(number, operand.type.dtype).astype(result.dtype))
    return Constant(result, number)


def identity(operator: str, type: Type) -> Constant:
    """The operand that leaves any other unchanged, for one of the SIMD operators."""
    if type.is_float:
        floats = {"add": -0.0, "mul": 1.0, "min": math.inf, "max": -math.inf}
        return Constant(type, floats.get(operator, math.nan))
    return Constant(type, {"mul": 1, "min": type.highest, "max": type.lowest, "and": -1}.get(operator, 0))
