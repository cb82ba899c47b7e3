"""Powers of integers."""

from __future__ import annotations

from typing import Any

from lanewise.library.common import Word


def pow(base: Word, exponent: Word, integer: Any) -> Word:
    """`integer` is the NumPy type of both operands."""
    # Only 1 and -1 have a negative power that does not truncate to 0, and for them only its parity counts.
    result = integer(exponent >= 0 or abs(base) == 1)
    exponent = exponent & 1 if exponent < 0 else exponent
    while exponent != 0:
        result = result * base if exponent & 1 else result
        base *= base
        exponent >>= 1
    return result
