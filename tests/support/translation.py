"""Translates a Python kernel for example arguments, with no device."""

import struct

import numpy as np

from lanewise.frontends.python import PythonSource
from lanewise.ir.signature import Array, ByValue, Signature, Static
from lanewise.ir.verifier import verify


def translate(function, *arguments, **options):
    source = function if isinstance(function, PythonSource) else PythonSource(function, **options)
    kinds, block = [], struct.pack("<6q", 8, 1, 1, 4, 1, 1)
    for parameter, argument in zip(source.parameters, arguments, strict=True):
        if parameter.kind == "static":
            kinds.append(Static(argument))
        elif isinstance(argument, np.ndarray):
            kinds.append(Array(argument.dtype, argument.ndim))
            words = (0, argument.nbytes, 0, *argument.shape, *argument.strides)
            block += struct.pack(f"<{len(words)}q", *words)
        else:
            kinds.append(ByValue(np.asarray(argument).dtype, not isinstance(argument, np.generic)))
            block += np.asarray(argument).tobytes().ljust(8, b"\0")
    translation = source.translate(
        Signature(tuple(each.name for each in source.parameters), tuple(kinds)), block
    )
    verify(translation.program.function)
    return translation
