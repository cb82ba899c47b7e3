"""IEEE float64 arithmetic and 64-bit division in the kernel language, for adapters that lack them.

Floats come and go as their bits. An unrounded number is a 64-bit significand with the biased exponent of its
top bit, and its last bit is set if any bits were lost below it.
"""

from __future__ import annotations

from typing import Any, TypeAlias

import numpy as np

from lanewise.language import clz, mul_hi

# A run-time uint64 unless it is said otherwise, and a run-time int32.
Bits: TypeAlias = Any
Exponent: TypeAlias = Any

_SIGN, _SIZE = 1 << 63, (1 << 63) - 1
_INFINITY, _NAN = 0x7FF << 52, 0xFFF << 51
_ONE, _WHOLE = 1023 << 52, 1075 << 52  # from 2**52 on, every float64 is a whole number


def divide_integers(dividend: Bits, divisor: Bits) -> tuple[Bits, Bits]:
    if (dividend | divisor) >> 32 == 0:
        short = np.uint32(dividend) // np.uint32(divisor)
        return np.uint64(short), np.uint64(np.uint32(dividend) - short * np.uint32(divisor))
    quotient, place = np.uint64(0), np.int32(clz(divisor)) - np.int32(clz(dividend))
    divisor <<= np.uint64(place)
    while place >= 0:
        fits = dividend >= divisor
        dividend, quotient = dividend - divisor if fits else dividend, quotient << 1 | np.uint64(fits)
        divisor, place = divisor >> 1, place - 1
    return quotient, dividend


def _shifted(bits: Bits, count: Exponent) -> Bits:
    """A shift to the right that remembers in its last bit whether anything fell off."""
    kept = bits >> np.uint64(count)
    return kept | np.uint64(kept << np.uint64(count) != bits)


def _unpacked(bits: Bits, fraction: int = 52, top: int = 2047) -> tuple[Bits, Exponent]:
    """The significand with its leading bit at `fraction`, and the biased exponent: very low for 0."""
    exponent: Exponent = np.int32(bits >> fraction) & top
    significand = bits & ((1 << fraction) - 1) | np.uint64(exponent != 0) << fraction
    shift = clz(significand) - (63 - fraction)
    return significand << shift, np.int32(-5000) if significand == 0 else max(exponent, 1) - np.int32(shift)


def _rounded(significand: Bits, exponent: Exponent, fraction: int = 52, top: int = 2047) -> Bits:
    shift = clz(significand)
    exponent -= np.int32(shift)
    kept = _shifted(significand << shift, 61 - fraction + max(1 - exponent, 0))
    kept = (kept + 1 + (kept >> 2 & 1)) >> 2
    # The leading bit, or a carry out of it, adds to the exponent.
    bits = (np.uint64(min(max(exponent - 1, 0), top)) << fraction) + kept
    return significand if significand == 0 else min(bits, top << fraction)


def add(a: Bits, b: Bits) -> Bits:
    if a & _SIZE < b & _SIZE:
        a, b = b, a
    opposed = (a ^ b) & _SIGN != 0
    if a & _SIZE >= _INFINITY:
        return np.uint64(_NAN) if opposed and b & _SIZE == _INFINITY else a
    (large, exponent), (small, lower) = _unpacked(a), _unpacked(b)
    small = _shifted(small << 10, exponent - lower)
    total = (large << 10) - small if opposed else (large << 10) + small
    return _rounded(total, exponent + 1) | (a & b if total == 0 else a) & _SIGN


def subtract(a: Bits, b: Bits) -> Bits:
    return add(a, b ^ _SIGN)


def _special_product(a: Bits, b: Bits) -> Bits:
    """The product of two floats, of which one is infinite or NaN."""
    invalid = max(a & _SIZE, b & _SIZE) > _INFINITY or min(a & _SIZE, b & _SIZE) == 0
    return np.uint64(_NAN) if invalid else (a ^ b) & _SIGN | _INFINITY


def multiply(a: Bits, b: Bits) -> Bits:
    if max(a & _SIZE, b & _SIZE) >= _INFINITY:
        return _special_product(a, b)
    (x, first), (y, second) = _unpacked(a), _unpacked(b)
    product = mul_hi(x << 11, y << 11) | np.uint64(x * y << 22 != 0)
    return _rounded(product, first + second - 1022) | (a ^ b) & _SIGN


def _shifted_long(high: Bits, low: Bits, count: Exponent) -> tuple[Bits, Bits]:
    """`_shifted` for 128 bits."""
    if count >= 64:
        return np.uint64(0), _shifted(high, count - 64) | np.uint64(low != 0)
    return high >> np.uint64(count), high << np.uint64(64 - count) | _shifted(low, count)


def fused_multiply_add(a: Bits, b: Bits, c: Bits) -> Bits:
    if max(a & _SIZE, b & _SIZE) >= _INFINITY:
        product = _special_product(a, b)
        return np.uint64(_NAN) if c & _SIZE > _INFINITY or product ^ c == _SIGN else product
    if c & _SIZE >= _INFINITY:
        return c
    (x, first), (y, second), (z, third) = _unpacked(a), _unpacked(b), _unpacked(c)
    sign, other_sign = (a ^ b) & _SIGN, c & _SIGN
    high, low, exponent = mul_hi(x << 10, y << 11), x * y << 21, first + second - 1021
    other_high, other_low, lower = z << 10, np.uint64(0), third + 1
    if exponent < lower:
        high, low, other_high, other_low = other_high, other_low, high, low
        sign, other_sign, exponent, lower = other_sign, sign, lower, exponent
    other_high, other_low = _shifted_long(other_high, other_low, exponent - lower)
    if sign == other_sign:
        high, low = high + other_high + np.uint64(low + other_low < low), low + other_low
    else:
        high, low = high - other_high - np.uint64(low < other_low), low - other_low
        if high >= _SIGN:
            high, low, sign = ~high + np.uint64(low == 0), ~low + 1, other_sign
        if high | low == 0:
            return high
    if high == 0:
        high, low, exponent = low, high, exponent - 64
    shift = clz(high)
    high = high << shift | low >> (64 - shift) | np.uint64(low << shift != 0)
    return _rounded(high, exponent - np.int32(shift)) | sign


def divide(a: Bits, b: Bits) -> Bits:
    size, by, sign = a & _SIZE, b & _SIZE, (a ^ b) & _SIGN
    if max(size, by) > _INFINITY or (size == by and (by == 0 or by == _INFINITY)):
        return np.uint64(_NAN)
    if size == _INFINITY or by == 0:
        return sign | _INFINITY
    if by == _INFINITY:
        return sign
    (rest, first), (divisor, second) = _unpacked(a), _unpacked(b)
    quotient = np.uint64(0)
    for _ in range(np.int32(56)):
        fits = rest >= divisor
        rest, quotient = (rest - divisor if fits else rest) << 1, (quotient | np.uint64(fits)) << 1
    return _rounded(quotient | np.uint64(rest != 0), first - second + 1030) | sign


def square_root(a: Bits) -> Bits:
    if a & _SIZE == 0 or a >= _INFINITY:
        return np.uint64(_NAN) if a > _SIGN else a
    rest, exponent = _unpacked(a)
    exponent -= 1023
    rest <<= np.uint64(2 + (exponent & 1))
    root, bit = np.uint64(0), np.uint64(1 << 54)
    while bit != 0:
        if rest >= 2 * root + bit:
            rest, root = rest - (2 * root + bit), root + bit
        rest, bit = rest << 1, bit >> 1
    return _rounded(root << 1 | np.uint64(rest != 0), (exponent >> 1) + 1031)


def truncate(a: Bits) -> Bits:
    if a & _SIZE < _ONE:
        return a & _SIGN
    return a & ~(np.uint64((1 << 52) - 1) >> (((a & _SIZE) - _ONE) >> 52))


def round_down(a: Bits) -> Bits:
    whole = truncate(a)
    return add(whole, np.uint64(_SIGN | _ONE)) if whole != a and a >= _SIGN else whole


def round_up(a: Bits) -> Bits:
    return round_down(a ^ _SIGN) ^ _SIGN


def round_to_even(a: Bits) -> Bits:
    if a & _SIZE >= _WHOLE:
        return a
    significand, exponent = _unpacked(a)
    kept = _shifted(significand << 2, 1075 - exponent)
    return _rounded((kept + 1 + (kept >> 2 & 1)) >> 2, np.int32(1023 + 63)) | a & _SIGN


def float64_of_float32(a: Bits) -> Bits:
    """`a` is a uint32."""
    bits = np.uint64(a)
    if a & 0x7FFFFFFF >= 0x7F800000:
        return bits >> 31 << 63 | _INFINITY | (bits & 0x7FFFFF) << 29
    significand, exponent = _unpacked(bits, 23, 255)
    return _rounded(significand, exponent + (1023 - 127 + 40)) | bits >> 31 << 63


def float32_of_float64(a: Bits) -> Bits:
    significand, exponent = _unpacked(a)
    size = np.uint32(_rounded(significand, exponent - (1023 - 127 - 11), 23, 255))
    return (np.uint32(0x7FC00000) if a & _SIZE > _INFINITY else size) | np.uint32(a >> 63) << 31


def float64_of_integer(a: Any) -> Bits:
    """`a` is an int64 or a uint64."""
    return _rounded(np.uint64(abs(a)), np.int32(1023 + 63)) | np.uint64(a < 0) << 63


def float32_of_integer(a: Any) -> Bits:
    return np.uint32(_rounded(np.uint64(abs(a)), np.int32(127 + 63), 23, 255)) | np.uint32(a < 0) << 31


def _integer(bits: Bits, fraction: int, top: int, negative: Any) -> Bits:
    """The whole part of a float, if it fits."""
    significand = bits << (63 - fraction) | _SIGN
    size = significand >> np.uint64(top // 2 + 63 - (np.int32(bits >> fraction) & top))
    return ~size + 1 if negative else size


def integer_of_float64(a: Bits) -> Bits:
    return _integer(a, 52, 2047, a >= _SIGN)


def integer_of_float32(a: Bits) -> Bits:
    return _integer(np.uint64(a), 23, 255, a >> 31 != 0)
