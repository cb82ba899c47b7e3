"""A stand-in for NVIDIA's driver, on which unmodified cuda-bindings runs Lanewise's whole CUDA device.

The real NVRTC compiles each kernel. g++ compiles the same text, and that is what runs. The stand-in says
nothing about speed, contention, memory ordering, or the accuracy of CUDA's own math functions.
"""

import contextlib
import ctypes
import hashlib
import importlib.util
import os
import re
import shutil
import struct
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

HERE = Path(__file__).parent
MOST_THREADS = 10**7
# An invalid alignment traps. Signed integers wrap, and nothing fuses, as on the GPU.
KERNEL_FLAGS = [
    *("-std=c++17", "-O0", "-w", "-pipe", "-shared", "-fPIC", "-nostdlib", "-fno-exceptions"),
    *("-fno-asynchronous-unwind-tables", "-ffp-contract=off", "-fno-math-errno", "-fno-gnu-unique"),
    *("-fsanitize=alignment", "-fsanitize-undefined-trap-on-error", "-Wl,-Bsymbolic"),
]
ENTRY = re.compile(r"__global__ void (?:__launch_bounds__\((\d+)\) )?(\w+)\(")
DYNAMIC_SHARED = re.compile(r"extern __shared__ (\w+) (\w+)\[\][^;]*;")
HALF_CONVERSION = re.compile(r'asm\("cvt\.(?:rn\.)?(f\d\d)\.f\d\d %0, %1;" : "=."\((\w+)\) : "."\((\w+)\)\);')

_driver = None


def is_needed():
    """Whether this machine can run the stand-in, and has no real driver."""
    if _driver is not None:
        return True
    if sys.platform != "linux" or not shutil.which("g++") or not importlib.util.find_spec("cuda"):
        return False
    try:
        ctypes.CDLL("libcuda.so.1")
    except OSError:
        return True
    return False


def activate():
    """Load the stand-in unless there is a real driver. LANEWISE_CACHE_DIR must be a temporary directory."""
    global _driver
    if _driver is not None or not is_needed():
        return
    from lanewise.backends.cuda import nvrtc

    # Once a library with this name is loaded, cuda-bindings finds it. So do the kernels, for its symbols.
    _driver = ctypes.CDLL(_build_driver(), ctypes.RTLD_GLOBAL)
    _driver.stand_in_count.restype = ctypes.c_longlong
    compile_for_gpu, folder = nvrtc.compile_text, os.environ["LANEWISE_CACHE_DIR"]

    def compile_for_both(text, name, target):
        cubin = compile_for_gpu(text, name, target)
        return cubin[: _elf_size(cubin)] + _compile_for_host(text, folder).encode() + b"\0"

    nvrtc.compile_text = compile_for_both


def count(name):
    """The calls of a driver function so far, or the "refusals", or the "bytes" in use."""
    return _driver.stand_in_count(name.encode())


def require_time_for(device, threads):
    """Skip a test whose launches would take the stand-in too long."""
    if _driver is not None and device.name.startswith("cuda") and threads > MOST_THREADS:
        pytest.skip(f"The CUDA stand-in runs one thread at a time, and is given at most {MOST_THREADS:,}.")


@contextlib.contextmanager
def reversed_threads():
    """Blocks, warps and lanes take their turns from last to first."""
    _driver.stand_in_reverse(True)
    try:
        yield
    finally:
        _driver.stand_in_reverse(False)


def _build_driver():
    sources = sorted([*HERE.glob("*.cpp"), *HERE.glob("*.h")])
    digest = hashlib.sha256(b"".join(map(Path.read_bytes, sources))).hexdigest()[:16]
    library = HERE / "__pycache__" / f"libcuda-{digest}.so"
    if not library.exists():
        library.parent.mkdir(exist_ok=True)
        partial = f"{library}.{os.getpid()}"
        flags = ["-std=c++17", "-O2", "-shared", "-fPIC", "-Wl,-soname,libcuda.so.1"]
        subprocess.run(["g++", *flags, *HERE.glob("*.cpp"), "-o", partial, "-ldl", "-lm"], check=True)
        os.replace(partial, library)
    return str(library)


def _compile_for_host(text, folder):
    text = DYNAMIC_SHARED.sub(r"\1* const \2 = (\1*)stand_in::dynamic_shared;", text)
    text = HALF_CONVERSION.sub(r"\2 = stand_in::to_\1(\3);", text)
    for threads, name in ENTRY.findall(text):
        described = f"stand_in::describe<{name}>({name}, {threads or 1024})"
        text += f'\nextern "C" constexpr stand_in::Entry stand_in_entry_{name} = {described};'
    handle, path = tempfile.mkstemp(".so", dir=folder)
    os.close(handle)
    command = ["g++", *KERNEL_FLAGS, "-include", HERE / "builtins.h", "-xc++", "-", "-o", path, "-lgcc"]
    done = subprocess.run(command, input=text, capture_output=True, encoding="utf-8")
    assert not done.returncode, done.stderr[:3000]
    return path


def _elf_size(image):
    programs, sections, program_size, program_count, section_size, section_count = struct.unpack_from(
        "<32x2Q6x4H", image
    )
    return max(programs + program_size * program_count, sections + section_size * section_count)
