"""The stand-in notices the mistakes that it is there for, and runs the benchmark's hand-written CUDA."""

import ctypes

import numpy as np
import pytest

from tests.backends.cuda.test_device import calls, run_script  # noqa: F401
from tests.support import stand_in


def launch(gpu, text, name, blocks, threads, *arguments):
    """Buffers and NumPy scalars go to a kernel that Lanewise did not write. Gives the driver's status."""
    from cuda.bindings import driver

    from lanewise.backends.cuda import nvrtc
    from lanewise.backends.cuda.driver import call

    values = [
        np.array(each if isinstance(each, np.generic) else each.storage().address) for each in arguments
    ]
    places = (ctypes.c_void_p * len(values))(*(each.ctypes.data for each in values))
    with gpu._context:
        module = call(driver.cuModuleLoadData, nvrtc.compile_text(text, name, gpu._target))
        function = call(driver.cuModuleGetFunction, module, name.encode())
        sizes = (*blocks, 1, 1)[:3] + (*threads, 1, 1)[:3]
        (status,) = driver.cuLaunchKernel(function, *sizes, 0, gpu.stream, ctypes.addressof(places), 0)
        return (status or driver.cuStreamSynchronize(gpu.stream)[0]).name


def kernel(body):
    return f'extern "C" __global__ void k(int* x) {{ int i = threadIdx.x;\n{body} }}'


def test_a_missing_barrier_shows_in_one_of_the_orders(cuda, calls):  # noqa: F811
    text = kernel("__shared__ int first; if (!i) first = x[0];\n%s x[i] = first;")

    def agrees(barrier):
        x = cuda.full(64, 7, np.int32)
        launch(cuda, text % barrier, "k", [1], [64], x)
        return (x.numpy() == 7).all()

    assert agrees("")
    with stand_in.reversed_threads():
        assert agrees("__syncthreads();") and not agrees("")


@pytest.mark.parametrize(
    ("body", "blocks", "status"),
    [
        ("x[i + 64] = 1;", [1], "ILLEGAL_ADDRESS"),
        ("*(int*)((char*)x + 2) = 1;", [1], "MISALIGNED_ADDRESS"),
        ("if (i < 32) __syncthreads();\nelse __syncthreads();", [1], "LAUNCH_FAILED"),
        ("if (i) __syncwarp();\n__syncthreads();", [1], "LAUNCH_FAILED"),
        ("", [1, 65536], "INVALID_VALUE"),
    ],
)
def test_what_a_gpu_would_not_survive_is_an_error(calls, tmp_path, body, blocks, status):  # noqa: F811
    text = f"""
    from tests.backends.cuda.test_stand_in import kernel, launch
    gpu = lw.device("cuda")
    print(launch(gpu, kernel({body!r}), "k", {blocks}, [64], gpu.zeros(64, np.int32)))
    """
    assert run_script(tmp_path, text) == f"CUDA_ERROR_{status}\n"


def test_the_benchmarks_cuda_gives_numpys_results(cuda):
    from benchmarks.cpu import in_numpy, workloads
    from benchmarks.gpu import libraries

    text = libraries.CUDA_SOURCE.read_text()
    sizes = {"saxpy": 999, "stencil": 40, "mandelbrot": 32, "matmul": 32, "reduction": 512}
    for name, size in sizes.items():
        work = getattr(workloads, name)(size)
        given = [cuda.array(x) if isinstance(x, np.ndarray) else libraries.narrow(x) for x in work.arguments]
        launch(cuda, text, name, *libraries.blocks(work.grid, work.group), *given, *map(np.int32, work.grid))
        getattr(in_numpy, name)(*work.arguments)
        work.check(given[-1].numpy(), work.arguments[-1])
