"""How wide a device's SIMD groups are."""

import numpy as np

import lanewise as lw


@lw.kernel
def _ask(out):
    out[()] = lw.simd_width()


def simd_width(device):
    width = np.zeros((), np.int32)
    _ask(width, grid=1, device=device)
    return int(width)
