"""The disk cache. A file that is missing, damaged or cannot be written only costs a compilation."""

from __future__ import annotations

import functools
import hashlib
import os
import re
import sys
from collections.abc import Iterator
from contextlib import suppress
from importlib.util import find_spec

import numpy as np
import platformdirs

from lanewise.runtime.settings import whole_number

_DEFAULT_LIMIT = 256 << 20
_DIGEST_SIZE = 32
_BLOCK = 4096
# Grows by a byte for each block written, so that one call says when the directory is next worth listing.
_LEDGER = "written"


def get(key: str) -> bytes | None:
    name = _name(key)
    path = os.path.join(directory(), name)
    try:
        with open(path, "rb") as file:
            checksum, data = file.read(_DIGEST_SIZE), file.read()
    except OSError:
        return None
    if checksum != _checksum(name, data):
        return None
    with suppress(OSError):
        os.utime(path)
    return data


def put(key: str, data: bytes) -> None:
    limit = whole_number("LANEWISE_CACHE_SIZE", least=0, default=_DEFAULT_LIMIT)
    blocks = _blocks(_DIGEST_SIZE + len(data))
    if blocks * _BLOCK > limit // 2:
        return
    name, folder = _name(key), directory()
    with suppress(OSError):
        os.makedirs(folder, mode=0o700, exist_ok=True)
        with open(os.path.join(folder, _LEDGER), "ab", buffering=0) as ledger:
            ledger.write(bytes(blocks))
            _write(os.path.join(folder, name), _checksum(name, data) + data)
            if ledger.tell() * _BLOCK > limit // 4:
                ledger.truncate(0)
                _prune(folder, limit * 3 // 4)


class _Disk:
    """This module as an object that pickles, for the front ends, which may not import it."""

    get = staticmethod(get)
    put = staticmethod(put)


DISK = _Disk()


def directory() -> str:
    return os.environ.get("LANEWISE_CACHE_DIR") or platformdirs.user_cache_dir("lanewise")


def _write(path: str, contents: bytes) -> None:
    temporary = f"{path}.{os.urandom(8).hex()}"
    try:
        with open(temporary, "xb") as file:
            file.write(contents)
        os.replace(temporary, path)
    finally:
        with suppress(FileNotFoundError):
            os.unlink(temporary)


def _prune(folder: str, room: int) -> None:
    """Keep the most recently used files that fit. Files that are not the cache's own are left alone."""
    files = []
    for name in os.listdir(folder):
        if re.fullmatch(r"[0-9a-f]{64}\.lanewise(\.[0-9a-f]{16})?", name):
            with suppress(OSError):
                status = os.stat(os.path.join(folder, name))
                files.append((status.st_mtime_ns, status.st_size, name))
    for _, size, name in sorted(files, reverse=True):
        room -= _blocks(size) * _BLOCK
        if room < 0:
            with suppress(OSError):
                os.unlink(os.path.join(folder, name))


def _blocks(size: int) -> int:
    return -(-size // _BLOCK)


def _name(key: str) -> str:
    return hashlib.sha256(_version() + key.encode(errors="surrogatepass")).hexdigest() + ".lanewise"


def _checksum(name: str, data: bytes) -> bytes:
    return hashlib.sha256(name.encode() + data).digest()


@functools.cache
def _version() -> bytes:
    """Changes with any file of Lanewise and with its tools, and is found without reading or loading them."""
    paths = sorted(_sources(os.path.dirname(os.path.dirname(__file__))))
    paths += [spec.origin for spec in map(find_spec, ("llvmlite", "clang")) if spec and spec.origin]
    stamps = [(status.st_size, status.st_mtime_ns) for status in map(os.stat, paths)]
    return hashlib.sha256(repr((sys.version, np.__version__, stamps)).encode()).digest()


def _sources(folder: str) -> Iterator[str]:
    for entry in os.scandir(folder):
        if not entry.is_dir():
            yield entry.path
        elif entry.name != "__pycache__":
            yield from _sources(entry.path)
