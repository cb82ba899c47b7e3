"""The time of one large kernel, from a run of several that ends with a wait. The arrays stay on the GPU."""

import time
from functools import partial

import numpy as np

from benchmarks.cpu import in_numpy
from benchmarks.cpu.workloads import Workload, uniform, zeros
from benchmarks.gpu import libraries
from benchmarks.harness import Contender, Contest, Missing, Role

LAUNCHES = 20


def copy(n):
    return Workload("copy", (uniform(n), zeros(n)), (n,), traffic=8 * n)


def contest(make, size):
    try:
        libraries.gpu()
    except Missing:
        # The row says why it is skipped, without making its large inputs.
        return Contest([Contender("Lanewise", Role.LANEWISE, libraries.gpu)], lambda call: call())
    workload = make(size)
    *inputs, out = workload.arguments
    expected = inputs[0] if workload.kernel == "copy" else out.copy()
    if workload.kernel != "copy":
        getattr(in_numpy, workload.kernel)(*inputs, expected)

    def prepare(open_library):
        library = open_library()
        given = [library.array(each) if isinstance(each, np.ndarray) else each for each in workload.arguments]
        function, arguments = library.bind(workload.kernel, given, workload.grid, workload.group)
        function(*arguments)
        workload.check(library.numpy(given[-1]), expected)
        return partial(timed, partial(function, *arguments), library.wait)

    entries = [
        ("Lanewise", Role.LANEWISE, libraries.Lanewise),
        ("Lanewise unchecked", Role.LANEWISE, partial(libraries.Lanewise, checked=False)),
        ("RawKernel", Role.PEER, libraries.RawKernel),
        ("numba-cuda", Role.PEER, libraries.Numba),
    ]
    if workload.kernel != "mandelbrot":
        entries.append(("PyTorch", Role.OTHER_ALGORITHM, libraries.PyTorch))
    contenders = [Contender(name, role, partial(prepare, each), True) for name, role, each in entries]
    if workload.traffic:
        contenders.append(
            Contender("device copy", Role.COPY, partial(device_copy, workload.traffic // 2), True)
        )
    # Each contender's result was checked as it was prepared, since only it can read its arrays.
    return Contest(contenders, lambda call: call())


def device_copy(size):
    gpu = libraries.gpu()
    source, destination = gpu.zeros(size, np.uint8).storage(), gpu.zeros(size, np.uint8).storage()
    return partial(timed, partial(gpu.copy_range, destination, source), gpu.wait)


def timed(launch, wait):
    launch()
    wait()
    start = time.perf_counter()
    for _ in range(LAUNCHES):
        launch()
    wait()
    return (time.perf_counter() - start) / LAUNCHES
