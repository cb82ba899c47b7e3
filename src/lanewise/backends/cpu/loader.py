"""Puts an object file into executable memory.

Starting LLVM takes several times as long as all else that a cached kernel needs, so x86-64 ELF objects,
which have few kinds of relocation, are linked here. LLVM links the other formats.
"""

from __future__ import annotations

import ctypes
import mmap
import os
import struct
from typing import NamedTuple, Protocol

from lanewise.errors import DeviceError

_ELF_MAGIC, _X86_64 = b"\x7fELF", b"\x3e\x00"
_SYMBOL_TABLE, _RELOCATIONS, _ZEROS = 2, 4, 8
_ALLOCATED = 2
_ABSOLUTE_64, _RELATIVE_32, _CALL_32, _RELATIVE_64 = 1, 2, 4, 24
_THROUGH_TABLE = (9, 41, 42)
# Each symbol has a slot: its address, and then an instruction that jumps to that address.
_SLOT = struct.Struct("<Q8s")
_JUMP_THROUGH_SLOT = b"\xff\x25" + struct.pack("<i", -14)

_process = ctypes.CDLL(None, use_errno=True)


class Loaded(Protocol):
    """Code in memory, which is freed with this object."""

    def address(self, symbol: str) -> int: ...


def load(code: bytes) -> Loaded:
    """Link an object file, which has no writable data, against the C library and the interpreter."""
    return _ElfImage(code) if code[:4] == _ELF_MAGIC and code[18:20] == _X86_64 else _LlvmImage(code)


class _Section(NamedTuple):
    name: int
    kind: int
    flags: int
    address: int
    offset: int
    size: int
    link: int
    info: int
    alignment: int
    entry_size: int

    def contents(self, code: bytes) -> bytes:
        return bytes(self.size) if self.kind == _ZEROS else code[self.offset : self.offset + self.size]


class _ElfImage:
    def __init__(self, code: bytes) -> None:
        start, count = struct.unpack_from("<Q12xH", code, 40)
        sections = [_Section(*struct.unpack_from("<IIQQQQIIQQ", code, start + 64 * n)) for n in range(count)]
        table = next(section for section in sections if section.kind == _SYMBOL_TABLE)
        symbols = list(struct.iter_unpack("<I2xHQ8x", table.contents(code)))
        names = sections[table.link].contents(code)

        image = bytearray(_SLOT.size * len(symbols))
        places: dict[int, int] = {}
        for index, section in enumerate(sections):
            if section.flags & _ALLOCATED:
                image += bytes(-len(image) % max(section.alignment, 1))
                places[index] = len(image)
                image += section.contents(code)
        self._memory = mmap.mmap(-1, len(image), flags=mmap.MAP_PRIVATE)
        self._base = ctypes.addressof(ctypes.c_char.from_buffer(self._memory))

        self._symbols: dict[str, int] = {}
        for number, (name_start, index, value) in enumerate(symbols):
            name = names[name_start : names.index(0, name_start)].decode()
            address = _external(name) if name and not index else self._base + places.get(index, 0) + value
            self._symbols[name] = address
            _SLOT.pack_into(image, _SLOT.size * number, address, _JUMP_THROUGH_SLOT)
        for section in sections:
            if section.kind == _RELOCATIONS and section.info in places:
                for offset, kind, number, addend in struct.iter_unpack("<QIIq", section.contents(code)):
                    self._relocate(image, places[section.info] + offset, kind, _SLOT.size * number, addend)

        self._memory[:] = image
        access = mmap.PROT_READ | mmap.PROT_EXEC
        if _process.mprotect(ctypes.c_void_p(self._base), ctypes.c_size_t(len(image)), access):
            raise DeviceError(f"Cannot make a kernel's memory executable: {os.strerror(ctypes.get_errno())}.")

    def _relocate(self, image: bytearray, place: int, kind: int, slot: int, addend: int) -> None:
        target = _SLOT.unpack_from(image, slot)[0] - self._base
        if kind in _THROUGH_TABLE:
            target = slot
        elif kind == _CALL_32 and not 0 <= target < len(image):
            target = slot + 8
        if kind == _ABSOLUTE_64:
            struct.pack_into("<Q", image, place, self._base + target + addend)
        else:
            assert kind in (_RELATIVE_32, _CALL_32, _RELATIVE_64, *_THROUGH_TABLE), kind
            struct.pack_into("<q" if kind == _RELATIVE_64 else "<i", image, place, target + addend - place)

    def address(self, symbol: str) -> int:
        return self._symbols[symbol]


def _external(name: str) -> int:
    try:
        return ctypes.cast(_process[name], ctypes.c_void_p).value or 0
    except AttributeError:
        raise DeviceError(f"Generated code calls {name!r}, which this process does not have.") from None


class _LlvmImage:
    def __init__(self, code: bytes) -> None:
        import llvmlite.binding as llvm

        llvm.initialize_native_target()
        llvm.initialize_native_asmprinter()
        machine = llvm.Target.from_triple(llvm.get_process_triple()).create_target_machine(jit=True)
        self._engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), machine)
        self._engine.add_object_file(llvm.ObjectFileRef.from_data(code))
        self._engine.finalize_object()

    def address(self, symbol: str) -> int:
        return int(self._engine.get_function_address(symbol))
