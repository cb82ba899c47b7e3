"""The only way in to libclang. It keeps the last few units, and lets one thread at a time use them."""

from __future__ import annotations

import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from lanewise.frontends.metal.entry import Kernel
from lanewise.frontends.metal.files import Inputs
from lanewise.frontends.metal.unit import Unit

__all__ = ["Kernel", "unit_of"]

_KEPT_UNITS = 8
# The lowering recurses once for each level of an expression, which `nesting` limits.
_RECURSION_LIMIT = 20_000

_lock = threading.RLock()
_units: dict[str, Unit] = {}

if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release)


@contextmanager
def unit_of(inputs: Inputs) -> Iterator[Unit]:
    """The first parse of `inputs` also fills in its `files`."""
    with _lock:
        limit = sys.getrecursionlimit()
        sys.setrecursionlimit(max(limit, _RECURSION_LIMIT))
        try:
            unit = _units.pop(inputs.key, None) or Unit(inputs)
            _units[inputs.key] = unit
            if len(_units) > _KEPT_UNITS:
                del _units[next(iter(_units))]
            yield unit
        finally:
            sys.setrecursionlimit(limit)
