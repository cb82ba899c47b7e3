"""Install lavapipe, Mesa's Vulkan driver for CPUs, so that WebGPU can be tested without a GPU.

It comes from conda-forge and goes into .lavapipe/, where the tests and benchmarks find it.
"""

import argparse
import ctypes
import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

PREFIX = Path(__file__).resolve().parent.parent / ".lavapipe"
# The loader has a folder of its own, so that the library path does not replace the system's other libraries.
LOADER = PREFIX / "loader" / "libvulkan.so.1"


def install() -> None:
    if environment():
        return
    if sys.platform != "linux":
        sys.exit("lavapipe is for Linux. On this system, WebGPU uses the GPU's own driver.")
    micromamba = shutil.which("micromamba")
    if micromamba is None:
        sys.exit("micromamba is not on PATH, and is needed to install lavapipe. Install it, and try again.")
    channel = ["--override-channels", "--channel", "conda-forge"]
    packages = ["mesa-lavapipe>=25", "libvulkan-loader"]
    command = [micromamba, "create", "--yes", "--quiet", "--prefix", str(PREFIX), *channel, *packages]
    if subprocess.run(command, check=False).returncode:
        sys.exit("micromamba could not install lavapipe: see its message above.")
    LOADER.parent.mkdir(exist_ok=True)
    LOADER.unlink(missing_ok=True)
    LOADER.symlink_to(Path("..", "lib", LOADER.name))


def environment() -> dict[str, str]:
    """The variables that make a new process use lavapipe. There are none unless it is installed."""
    driver = next(PREFIX.glob("share/vulkan/icd.d/lvp_icd.*.json"), None)
    if driver is None or not LOADER.exists():
        return {}
    libraries = filter(None, [str(LOADER.parent), os.environ.get("LD_LIBRARY_PATH")])
    return {"VK_DRIVER_FILES": str(driver), "LD_LIBRARY_PATH": os.pathsep.join(libraries)}


def activate() -> None:
    """Use lavapipe in this process and its children, unless VK_DRIVER_FILES names another driver."""
    if "VK_DRIVER_FILES" not in os.environ and (variables := environment()):
        os.environ.update(variables)
        # This process has already read its library path, but finds a library that is loaded by its name.
        ctypes.CDLL(str(LOADER))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--env", action="store_true", help="print shell commands that select it, for eval")
    arguments = parser.parse_args()
    install()
    if arguments.env:
        print("\n".join(f"export {name}={shlex.quote(value)}" for name, value in environment().items()))
    else:
        print(f"lavapipe is installed in {PREFIX}")


if __name__ == "__main__":
    main()
