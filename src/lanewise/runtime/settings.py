"""Numbers that come from environment variables."""

import os

from lanewise.errors import ArgumentError


def whole_number(variable: str, *, least: int, default: int) -> int:
    text = os.environ.get(variable, "").strip()
    if not text:
        return default
    if not text.isdecimal() or int(text) < least:
        raise ArgumentError(f"{variable} is {text!r}. Unset it, or give a whole number of at least {least}.")
    return int(text)
