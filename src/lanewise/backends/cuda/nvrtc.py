"""CUDA C++ to machine code, through NVRTC, which needs no GPU."""

from __future__ import annotations

from typing import Any

from cuda.bindings import nvrtc

from lanewise.errors import CompileError, DeviceError

# Results must be NumPy's, bit for bit: nothing fuses unasked, and subnormals are kept.
OPTIONS = ("--std=c++17", "--fmad=false", "--ftz=false", "--prec-div=true", "--prec-sqrt=true")
_LOG_CHARACTERS = 2000


def version() -> tuple[int, int]:
    try:
        _, major, minor = nvrtc.nvrtcVersion()
    except RuntimeError:
        raise DeviceError(
            "NVRTC could not be loaded. Install it with: pip install 'lanewise[cuda]'"
        ) from None
    return major, minor


def architecture(capability: int) -> str:
    """What to compile for, given a compute capability such as 90. A GPU newer than NVRTC gets PTX."""
    supported = _call(nvrtc.nvrtcGetSupportedArchs)
    if capability < min(supported):
        raise DeviceError(
            f"This GPU has compute capability {capability / 10}, but CUDA {version()[0]} needs at least "
            f'{min(supported) / 10}. Use it through lw.device("webgpu").'
        )
    if capability in supported:
        return f"sm_{capability}"
    return f"compute_{max(each for each in supported if each < capability)}"


def compile_text(text: str, name: str, target: str) -> bytes:
    """An image for cuModuleLoadData. `name` is the kernel's, for errors."""
    program = _call(nvrtc.nvrtcCreateProgram, text.encode(), b"kernel.cu", 0, [], [])
    try:
        options = [each.encode() for each in (*OPTIONS, f"--gpu-architecture={target}")]
        if nvrtc.nvrtcCompileProgram(program, len(options), options)[0]:
            log = _output(program, "ProgramLog").rstrip(b"\0").decode(errors="replace")
            raise CompileError(
                f'NVRTC could not compile kernel {name!r}, whose text emit("cuda") gives:\n'
                f"{log[:_LOG_CHARACTERS]}"
            )
        return _output(program, "CUBIN" if target.startswith("sm_") else "PTX")
    finally:
        nvrtc.nvrtcDestroyProgram(program)


def _output(program: Any, kind: str) -> bytes:
    # The bindings write into a bytes object.
    output = b" " * _call(getattr(nvrtc, f"nvrtcGet{kind}Size"), program)
    if len(output) <= 1:  # Python shares these, so they must not be written.
        return b""
    _call(getattr(nvrtc, f"nvrtcGet{kind}"), program, output)
    return bytes(output)


def _call(function: Any, *arguments: Any) -> Any:
    status, *results = function(*arguments)
    if status:
        raise DeviceError(f"NVRTC failed: {function.__name__} gave {status.name}.")
    return results[0] if results else None
