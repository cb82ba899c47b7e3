"""What all the definitions share."""

from __future__ import annotations

from typing import Any, TypeAlias

from lanewise.language import bitcast, fma
from lanewise.library import float32, float64

# A run-time float of the type being compiled, and a run-time integer of the same width.
Real: TypeAlias = Any
Word: TypeAlias = Any
# The module `float32` or `float64`: a compile-time value that gives a definition its type's constants.
Form: TypeAlias = Any


def form_of(x: Real) -> Form:
    """For a cold helper, which takes only numbers."""
    return float32 if x.dtype.itemsize == 4 else float64


def polynomial(x: Real, coefficients: tuple[float, ...]) -> Real:
    total = coefficients[0]
    for coefficient in coefficients[1:]:
        total = fma(total, x, coefficient)
    return total


def odd_series(x: Real, coefficients: tuple[float, ...]) -> Real:
    """x + x**3 * P(x**2)."""
    square = x * x
    return fma(x * square, polynomial(square, coefficients), x)


def at_most(x: Real, limit: float) -> Real:
    """min(x, limit) for a limit that is not NaN, in the form that is one instruction."""
    return limit if x > limit else x


def at_least(x: Real, limit: float) -> Real:
    return limit if x < limit else x


def flip_sign(x: Real, sign: Word, form: Form) -> Real:
    """x, negated if `sign` is the sign bit. It has no other bit."""
    return bitcast(bitcast(x, form.Signed) ^ sign, form.Real)


def sign_bit(x: Real, form: Form) -> Word:
    return bitcast(x, form.Signed) & form.SIGN_MASK
