"""A script that parses its standard input, and gives up after some seconds of CPU time.

Its arguments are the path of libclang, the seconds, and clang's flags. It imports nothing of Lanewise, so
that it starts quickly.
"""

import ctypes
import os
import sys
import threading
import time

TOO_SLOW = 3


def _watch(seconds: float) -> None:
    while time.process_time() < seconds:
        time.sleep(0.05)
    os._exit(TOO_SLOW)


def _parse(path: str, seconds: str, *flags: str) -> None:
    text = sys.stdin.buffer.read()
    library = ctypes.CDLL(path)
    library.clang_createIndex.restype = ctypes.c_void_p
    index = ctypes.c_void_p(library.clang_createIndex(1, 0))
    options = (ctypes.c_char_p * len(flags))(*(flag.encode() for flag in flags))
    # A CXUnsavedFile is three words: the name, the contents and their length.
    unsaved = (ctypes.c_char_p * 3)(b"trial.cpp", text, ctypes.c_char_p(len(text)))
    threading.Thread(target=_watch, args=(float(seconds),), daemon=True).start()
    library.clang_parseTranslationUnit(index, b"trial.cpp", options, len(flags), unsaved, 1, 0)
    os._exit(0)


if __name__ == "__main__":
    _parse(*sys.argv[1:])
