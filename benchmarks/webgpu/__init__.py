"""Generated WGSL beside hand-written WGSL, and a warm launch beside the same dispatch in wgpu-py."""

from functools import partial

from benchmarks.harness import Row
from benchmarks.webgpu import kernels, launches
from tools import lavapipe


def rows(options):
    lavapipe.activate()

    def row(name, build, size, quick_size):
        return Row(name, partial(build, quick_size if options.quick else size))

    return [
        row("WGSL copy", kernels.copy_contest, 2**23, 2**16),
        row("WGSL stencil", kernels.stencil_contest, 2048, 256),
        row("WGSL tiled matmul", kernels.matmul_contest, 512, 64),
        Row("wgpu launch", partial(launches.contest, changing=False, reading=False)),
        Row("wgpu launch, new number", partial(launches.contest, changing=True, reading=False)),
        Row("wgpu launch and read", partial(launches.contest, changing=False, reading=True)),
    ]
