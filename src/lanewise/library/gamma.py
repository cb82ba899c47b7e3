"""The gamma function, and the logarithm of its size.

Both take a negative x through the reflection gamma(-a) = -pi / (a * gamma(a) * sinpi(a)).
"""

from __future__ import annotations

import math

from lanewise.language import fma
from lanewise.library.common import Form, Real, at_most, polynomial
from lanewise.library.exponential import exp_extended
from lanewise.library.logarithmic import log
from lanewise.library.power import log_extended
from lanewise.library.trigonometric import sinpi

# Below this, a recurrence gives every factorial that float64 can hold exactly.
_STIRLING_START = 24.0


def tgamma(x: Real, form: Form) -> Real:
    high, low, factor = _parts(at_most(abs(x), 200.0), form)
    if x < 0:
        sine = sinpi(x, form)
        high, low = -high, -low
        factor = math.nan if sine == 0 else math.pi / (sine * (factor if x > -1 else -x * factor))
    elif x < 1:
        factor = 1 / x
    # Past overflow, the tiny or infinite exponential must not meet an infinite factor.
    return factor if math.isinf(factor) else exp_extended(high, low, factor, form)


def lgamma(x: Real, form: Form) -> Real:
    size = abs(x)
    high, low, factor = _parts(size, form)
    if x < 0:
        factor = abs(sinpi(x, form)) * (1 / math.pi) * (factor if size < 1 else size * factor)
    elif x < 1:
        factor = size
    logarithm = log(factor, form)
    if high == math.inf or size == math.inf or factor == 0:
        return math.inf
    if x < 0:
        return -(high + (low + logarithm))
    return high - logarithm if x < 1 else high + (low + logarithm)


def _parts(x: Real, form: Form) -> tuple[Real, Real, Real]:
    """high, low and factor in `factor * exp(high + low)`, which is gamma(x), or gamma(x + 1) below 1."""
    if x >= _STIRLING_START:
        high, low = log_extended(x, form)
        product = (x - 0.5) * (high - 1)
        low = fma(x - 0.5, low, fma(x - 0.5, high - 1, -product))
        inverse = 1 / x
        low = fma(polynomial(inverse * inverse, form.STIRLING), inverse, low)
        return product, low, form.Real(math.sqrt(2 * math.pi / math.e))
    factor, factor_low = form.Real(1), form.Real(0)
    # The upper limit ends the loop for any x, even on a device that runs both sides of a branch.
    while 3 <= x < _STIRLING_START:
        x -= 1
        product = factor * x
        factor, factor_low = product, fma(factor_low, x, fma(factor, x, -product))
    above_one, above_two = x if x < 1 else x - 1, x - 1 if x < 1 else x - 2
    return above_one * above_two * polynomial(above_two, form.LGAMMA), form.Real(0), factor + factor_low
