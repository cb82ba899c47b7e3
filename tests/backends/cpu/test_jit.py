import ctypes
import platform

import pytest

import lanewise.errors as errors
from lanewise.backends.cpu import jit, loader

# A table, a call within the module and a call out of it: each needs a relocation.
TEXT = """
@table = private constant [3 x i64] [i64 10, i64 20, i64 30]
declare i64 @llabs(i64) nobuiltin
define i64 @twice(i64 %x) noinline {
  %y = add i64 %x, %x
  ret i64 %y
}
define i64 @entry(i64 %index, i64 %x) {
  %place = getelementptr i64, ptr @table, i64 %index
  %item = load i64, ptr %place
  %size = call i64 @llabs(i64 %x) nobuiltin
  %sum = add i64 %item, %size
  %result = call i64 @twice(i64 %sum)
  ret i64 %result
}
"""


@pytest.mark.parametrize("load", [jit.load, loader._LlvmImage])
def test_loaded_code_reaches_its_data_and_the_c_library(load):
    loaded = load(jit.compile_object(TEXT, jit.current_target()))
    entry = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_int64, ctypes.c_int64)(loaded.address("entry"))
    assert [entry(index, -4) for index in range(3)] == [28, 48, 68]


def test_another_architecture_compiles():
    assert "ldr" in jit.assembly(TEXT, jit.Target("aarch64-unknown-linux-gnu", "generic", "+neon"))


@pytest.mark.skipif(platform.machine() != "x86_64", reason="names an x86 processor")
def test_an_older_processor_can_be_named(monkeypatch):
    monkeypatch.setenv("LANEWISE_CPU", "nehalem")
    target = jit.current_target()
    assert target.cpu == "nehalem" and "+avx" not in target.features


def test_an_unknown_processor_is_refused(monkeypatch):
    monkeypatch.setenv("LANEWISE_CPU", "abacus")
    with pytest.raises(errors.DeviceError, match="LANEWISE_CPU is 'abacus'"):
        jit.current_target()
