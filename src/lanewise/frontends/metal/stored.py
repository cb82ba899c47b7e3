"""Writes what the front end has worked out to a cache, and reads it back."""

from __future__ import annotations

import io
import pickle
from typing import Any, Protocol

from lanewise.ir.nodes import Label, Op, Value


class Cache(Protocol):
    def get(self, key: str) -> bytes | None: ...

    def put(self, key: str, data: bytes) -> None: ...


class _Pickler(pickle.Pickler):
    def reducer_override(self, each: Any) -> Any:
        # Serial numbers belong to one process, so values and labels draw new ones as they are loaded.
        if type(each) is Value:
            return Value, (each.type,)
        if type(each) is Label:
            return Label, (each.parameters,)
        if type(each) is Op:
            return Op, (each.name, each.operands, each.results, each.attribute, each.location)
        return NotImplemented


def save(cache: Cache | None, key: str, item: object) -> None:
    if cache is not None:
        data = io.BytesIO()
        _Pickler(data, pickle.HIGHEST_PROTOCOL).dump(item)
        cache.put(key, data.getvalue())


def restore(cache: Cache | None, key: str) -> Any:
    """What was saved under a key, or None."""
    data = cache.get(key) if cache is not None else None
    return None if data is None else pickle.loads(data)
