"""Exact remainders of floats, and floor division with NumPy's roundings."""

from __future__ import annotations

import math

import numpy as np

from lanewise.language import cold, fma
from lanewise.library.common import Form, Real, form_of


def rem(x: Real, y: Real, form: Form) -> Real:
    size, divisor = abs(x), abs(y)
    rest = _short_remainder(size, divisor)
    if size / divisor > 1 / form.EPSILON:
        rest = _long_remainder(size, divisor)
    return np.copysign(size if size < divisor else rest, x)


def floor_mod(x: Real, y: Real, form: Form) -> Real:
    rest = rem(x, y, form)
    return np.copysign(0.0, y) if rest == 0 else rest + y if (y < 0) != (rest < 0) else rest


def floor_div(x: Real, y: Real, form: Form) -> Real:
    rest = rem(x, y, form)
    quotient = (x - rest) / y
    quotient = quotient - 1 if rest != 0 and (y < 0) != (rest < 0) else quotient
    whole = np.floor(quotient)
    whole = whole + 1 if quotient - whole > 0.5 else whole
    return x / y if y == 0 else np.copysign(0.0, x / y) if quotient == 0 else whole


def _short_remainder(size: Real, divisor: Real) -> Real:
    """The remainder, if the quotient is so small that rounding puts its whole part out by at most 1."""
    quotient = np.trunc(size / divisor)
    rest = fma(-quotient, divisor, size)
    # Only the sign is used of a negative rest, as some devices flush one that is subnormal.
    return fma(1 - quotient, divisor, size) if np.signbit(rest) else rest


@cold
def _long_remainder(size: Real, divisor: Real) -> Real:
    """Long division, with digits as large as `_short_remainder` can take."""
    form = form_of(size)
    multiple = divisor
    while 0 < multiple / form.EPSILON <= size < math.inf:
        multiple /= form.EPSILON
    while multiple > divisor:
        size = _short_remainder(size, multiple)
        multiple *= form.EPSILON
    return _short_remainder(size, divisor)
