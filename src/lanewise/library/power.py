"""Powers, and the logarithm in extra precision that they need."""

from __future__ import annotations

import math

import numpy as np

from lanewise.language import fma
from lanewise.library.common import Form, Real, polynomial
from lanewise.library.exponential import exp, exp_extended
from lanewise.library.logarithmic import decompose, log


def pow(x: Real, y: Real, form: Form) -> Real:
    size = abs(x)
    high, low = log_extended(size, form)
    high = -math.inf if size == 0 else high if size < math.inf else size
    product = y * high
    result = exp_extended(product, fma(y, low, fma(y, high, -product)), 1.0, form)
    result = 1.0 if y == 0 or size == 1 else result
    whole = np.rint(y) == y
    result = np.copysign(result, x) if whole and np.rint(y * 0.5) != y * 0.5 else result
    return math.nan if -math.inf < x < 0 and not whole else result


def cbrt(x: Real, form: Form) -> Real:
    size = abs(x)
    guess = exp(log(size, form) * (1 / 3), form)
    # One step of Newton's method. Dividing twice keeps a subnormal size from losing digits.
    root = fma(size / guess / guess - guess, 1 / 3, guess)
    return np.copysign(root, x) if 0 < size < math.inf else x


def log_extended(x: Real, form: Form) -> tuple[Real, Real]:
    """Two floats whose sum is log(x), with the extra bits that exp will need, for a finite x above 0."""
    exponent, fraction = decompose(x, form)
    # log(1 + f) = 2 * atanh(s / 2), where s = f / (1 + f / 2) = ratio + ratio_low.
    inverse = 1 / fma(fraction, 0.5, 1.0)
    ratio = fraction * inverse
    ratio_low = fma(-0.5 * fraction, ratio, fraction - ratio) * inverse
    square = ratio * ratio
    cube = ratio * square
    high = fma(exponent, form.LN2[0], ratio)
    low = fma(exponent, form.LN2[0], -high) + ratio
    low += fma(ratio_low, fma(square, 0.25, 1.0), exponent * form.LN2[1])
    if form.WIDTH == 32:
        return _add(high, fma(cube, polynomial(square, form.LOG_EXTENDED), low))
    # float64's wider exponent magnifies errors more, so the cubic term needs extra precision too.
    cube_low = fma(fma(ratio, ratio, -square), ratio, fma(ratio, square, -cube))
    term = cube * form.TWELFTH[0]
    low += fma(cube_low, form.TWELFTH[0], fma(cube, form.TWELFTH[0], -term))
    low = fma(cube, fma(square, polynomial(square, form.LOG_EXTENDED), form.TWELFTH[1]), low)
    high, carried = _add(high, term)
    return _add(high, low + carried)


def _add(larger: Real, smaller: Real) -> tuple[Real, Real]:
    """The rounded sum, and what the rounding lost."""
    total = larger + smaller
    return total, smaller - (total - larger)
