"""Turns a workload into a call for each of its spellings."""

import os
import sys
import warnings
from functools import cache, partial
from importlib import import_module
from pathlib import Path

import numpy as np

import lanewise as lw
from benchmarks.cpu import in_numpy, in_python
from benchmarks.harness import Contender, Missing, Role

HERE = Path(__file__).parent


def of(workload):
    ours = {
        "Lanewise Python": partial(_python, checked=True),
        "Lanewise Metal": partial(_metal, checked=True),
        "Lanewise Python unchecked": partial(_python, checked=False),
    }
    peers = {"Intel OpenCL": _opencl, "Numba": _numba, "NumPy": _numpy}
    return [Contender(name, Role.LANEWISE, partial(prepare, workload)) for name, prepare in ours.items()] + [
        Contender(
            name, Role.OTHER_ALGORITHM if name in workload.unlike else Role.PEER, partial(prepare, workload)
        )
        for name, prepare in peers.items()
    ]


def require(module):
    try:
        return import_module(module)
    except ImportError as error:
        raise Missing(f"{error}; `make bench` installs the peers") from error


def _launch(kernel, workload):
    group = {"group": workload.group} if workload.group else {}
    grid = workload.grid if len(workload.grid) > 1 else workload.grid[0]
    return partial(kernel, *workload.arguments, grid=grid, **group)


def _python(workload, checked):
    # OpenCL, Metal and Numba's fastmath all fuse multiplies and adds.
    return _launch(lw.kernel(fma=True, checked=checked)(getattr(in_python, workload.kernel)), workload)


def _metal(workload, checked):
    return _launch(lw.compile_metal(HERE / "in_metal.metal", checked=checked)[workload.kernel], workload)


def _numpy(workload):
    return partial(getattr(in_numpy, workload.kernel), *workload.arguments)


def _numba(workload):
    require("numba")
    function = getattr(import_module("benchmarks.cpu.in_numba"), workload.kernel)
    return partial(function, *map(_narrowed, workload.arguments))


def _opencl(workload):
    opencl, context, queue, program = _intel_runtime()
    in_place = opencl.mem_flags.READ_WRITE | opencl.mem_flags.USE_HOST_PTR
    arguments = [
        opencl.Buffer(context, in_place, hostbuf=each) if isinstance(each, np.ndarray) else _narrowed(each)
        for each in workload.arguments
    ]
    kernel = opencl.Kernel(program, workload.kernel)
    kernel.set_args(*arguments)

    # The default argument keeps the buffers alive.
    def launch(arguments=arguments):
        opencl.enqueue_nd_range_kernel(queue, kernel, workload.grid, workload.group)
        queue.finish()

    return launch


def _narrowed(argument):
    """A Python number as 32 bits, so that a peer does not compute in float64."""
    return {float: np.float32, int: np.int32}.get(type(argument), np.asarray)(argument)


@cache
def _intel_runtime():
    # pip puts the runtime in the environment's lib/, where neither the loader nor the runtime looks.
    runtime = Path(sys.prefix) / "lib" / "libintelocl.so"
    if not runtime.exists():
        raise Missing("intel-opencl-rt is not installed; `make bench` installs it on x86-64 Linux")
    os.environ["OCL_ICD_VENDORS"] = str(runtime)
    os.environ["CL_CONFIG_TBB_DLL_PATH"] = str(runtime.parent)
    opencl = require("pyopencl")
    context = opencl.Context(opencl.get_platforms()[0].get_devices())
    with warnings.catch_warnings(action="ignore", category=opencl.CompilerWarning):
        program = opencl.Program(context, (HERE / "in_opencl.cl").read_text()).build(cache_dir=False)
    return opencl, context, opencl.CommandQueue(context), program
