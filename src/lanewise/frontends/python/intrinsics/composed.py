"""Functions of `math` and NumPy that are written in the kernel language."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from lanewise.frontends.python.intrinsics.registry import defines
from lanewise.language import bitcast


@defines(np.square)
def _square(x: Any) -> Any:
    return np.power(x, 2) if np.asarray(x).dtype != np.bool else np.int8(x)


@defines(np.reciprocal)
def _reciprocal(x: Any) -> Any:
    return np.divide(1, x).astype(np.add(x, 0).dtype)


@defines(np.sign)
def _sign(x: Any) -> Any:
    one = np.ones_like(x)
    return np.where(x > 0, one, np.where(x < 0, one - one - one, np.where(x == 0, one - one, x)))


@defines(np.heaviside)
def _heaviside(x: Any, at_zero: Any) -> Any:
    return np.where(x == 0, at_zero, np.maximum(np.sign(np.copysign(x, x)), 0))


@defines(np.logaddexp)
def _logaddexp(a: Any, b: Any) -> Any:
    return np.where(a == b, a + math.log(2), np.maximum(a, b) + np.log1p(np.exp(-np.abs(a - b))))


@defines(np.float_power)
def _float_power(a: Any, b: Any) -> Any:
    return np.float64(a) ** np.float64(b)


@defines(np.sinc)
def _sinc(x: Any) -> Any:
    angle = math.pi * x
    return np.where(x == 0, 1, np.sin(angle) / angle)


@defines(np.outer)
def _outer(a: Any, b: Any) -> Any:
    return np.ravel(a)[:, None] * np.ravel(b)


@defines(np.inner)
def _inner(a: Any, b: Any) -> Any:
    return np.dot(a, np.transpose(b))


@defines(np.stack)
def _stack(arrays: Any) -> Any:
    return np.array(arrays)


@defines(np.concatenate)
def _concatenate(arrays: Any) -> Any:
    return np.array([row for array in arrays for row in np.asarray(array)])


@defines(np.transpose)
def _transpose(a: Any) -> Any:
    return np.asarray(a).T


@defines(np.trace)
def _trace(a: Any) -> Any:
    return np.sum([a[k, k] for k in range(min(a.shape))])


@defines(math.dist)
def _dist(p: Any, q: Any) -> Any:
    return math.hypot(*[a - b for a, b in zip(p, q, strict=True)])


@defines(math.fsum)
def _fsum(values: Any) -> Any:
    # Shewchuk's method: `parts` add up to the exact sum, least first, and no two share a bit's place.
    parts = np.array((0.0, *[float(each) for each in values]))
    plain = parts.sum()
    for count in range(1, len(parts)):
        for index in range(count):
            a, b = parts[index], parts[count]
            parts[count] = total = a + b
            parts[index] = (a - (total - b)) if abs(b) > abs(a) else (b - (total - a))
    high = low = below = np.float64(0)
    for index in range(len(parts) - 1, -1, -1):
        if low == 0:
            high, low = high + parts[index], parts[index] - ((high + parts[index]) - high)
        elif below == 0:
            below = parts[index]
    # What looked like a tie is none if the parts below lean the same way.
    if below != 0 and (below < 0) == (low < 0) and (high + 2 * low) - high == 2 * low:
        high += 2 * low
    return float(high if math.isfinite(plain) else plain)


@defines(math.isclose)
def _isclose(a: Any, b: Any, *, rel_tol: Any = 1e-9, abs_tol: Any = 0.0) -> Any:
    x, y = float(a), float(b)
    return x == y or (math.isfinite(x - y) and abs(x - y) <= max(rel_tol * max(abs(x), abs(y)), abs_tol))


@defines(np.isclose)
def _numpy_isclose(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8) -> Any:
    x, y = a * 1.0, b * 1.0
    return np.equal(a, b) | (np.isfinite(y) & (np.abs(x - y) <= atol + rtol * abs(y)))


def _like(number: Any, model: Any) -> Any:
    """A float in the type that `math` gives for `model`."""
    return type(math.fabs(model))(number)


@defines(math.modf, np.modf)
def _modf(x: Any) -> Any:
    whole = _like(np.trunc(x), x)
    return math.copysign(0.0 if math.isinf(x) else x - whole, x), whole


def _power_of_two(exponent: Any) -> Any:
    return float(bitcast((exponent + 1023) << 52, np.float64))


@defines(math.ldexp, np.ldexp)
def _ldexp(x: Any, exponent: Any) -> Any:
    value, left = float(x), max(min(int(exponent), 3000), -3000)
    for _ in (0, 1):
        # Stopping 53 bits above the subnormals leaves all rounding to the last product.
        step = 1023 if left > 1023 else 53 - 1022 if left < -1022 else 0
        value, left = value * _power_of_two(step), left - step
    return _like(value * _power_of_two(max(min(left, 1023), -1022)), x)


@defines(math.frexp, np.frexp)
def _frexp(x: Any) -> Any:
    value = float(x)
    if value == 0 or not math.isfinite(value):
        return _like(value, x), 0
    shift = 64 if abs(value) < 2.0**-1022 else 0
    bits = int(bitcast(value * _power_of_two(shift), np.int64))
    fraction = bitcast(bits & ~(0x7FF << 52) | 1022 << 52, np.float64)
    return _like(fraction, x), (bits >> 52 & 0x7FF) - 1022 - shift


@defines(np.gcd)
def _numpy_gcd(a: Any, b: Any) -> Any:
    zero = np.bitwise_and(a, b) * 0
    x, y = zero + a, zero + b
    while y != 0:
        x, y = y, np.fmod(x, y)
    return abs(x)


@defines(math.gcd)
def _gcd(a: Any, b: Any) -> Any:
    return int(np.gcd(int(a), int(b)))


@defines(math.isqrt)
def _isqrt(number: Any) -> Any:
    assert number >= 0, "math.isqrt needs a number that is not negative"
    wide = np.uint64(number)
    root = min(np.uint64(math.sqrt(wide)), np.uint64(0xFFFFFFFF))
    return int(root) - int(root * root > wide)


@defines(np.lcm)
def _numpy_lcm(a: Any, b: Any) -> Any:
    divisor = np.gcd(a, b)
    return abs(a // divisor * b)


@defines(math.lcm)
def _lcm(*numbers: Any) -> Any:
    result = 1
    for number in numbers:
        result = int(np.lcm(result, int(number)))
    return result


@defines(math.perm)
def _perm(n: Any, k: Any = None) -> Any:
    count = int(n if k is None else k)
    assert min(int(n), count) >= 0, "a factorial needs numbers that are not negative"
    result = int(count <= n)
    # Any 66 numbers in a row hold 64 factors of two, so a longer product has wrapped to 0.
    for step in range(min(count, 66)):
        result *= int(n) - step
    return result


@defines(math.factorial)
def _factorial(n: Any) -> Any:
    return math.perm(n)


@defines(math.comb)
def _comb(n: Any, k: Any) -> Any:
    total, count = int(n), int(k)
    assert min(total, count) >= 0, "math.comb needs numbers that are not negative"
    result = int(count <= total)
    for step in range(min(count, total - count)):
        # Dividing first keeps each product within the result.
        common = math.gcd(result, step + 1)
        result, factor = result // common, (total - step) // ((step + 1) // common)
        assert result <= (2**63 - 1) // factor, "the result of math.comb does not fit 64 bits"
        result *= factor
    return result


@defines(math.remainder)
def _remainder(x: Any, y: Any) -> Any:
    size = math.fabs(y)
    # Each difference is exact. Twice `size` may be infinite, and then `x` is less than it already.
    rest = math.fmod(math.fabs(x), size + size)
    if rest > size - rest:
        rest -= size
        if rest >= size - rest:
            rest -= size
    return -rest if math.copysign(1.0, x) < 0 else rest


@defines(np.nan_to_num)
def _nan_to_num(x: Any, *, nan: Any = 0.0, posinf: Any = None, neginf: Any = None) -> Any:
    value = np.asarray(x)
    if not np.issubdtype(value.dtype, np.floating):
        return np.copy(x)
    limits, number = np.finfo(value.dtype), value.dtype.type
    finite = np.where(value == math.inf, number(limits.max if posinf is None else posinf), value)
    finite = np.where(value == -math.inf, number(limits.min if neginf is None else neginf), finite)
    return np.where(np.isnan(value), number(nan), finite)
