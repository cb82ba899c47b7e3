"""Sends work to a wgpu queue in order, and brings back data, printed lines and faults."""

from __future__ import annotations

import math
import time
from collections.abc import Iterable
from typing import Any

import numpy as np
import wgpu

from lanewise.backends.source.abi import STATUS_HEADER_BYTES
from lanewise.backends.source.status import StatusReader
from lanewise.backends.webgpu.abi import WORD
from lanewise.backends.webgpu.commands import Clear, Command, Recording, Run, Script, memories_of
from lanewise.backends.webgpu.memory import Allocation, Heap, whole_words
from lanewise.backends.webgpu.pipelines import BindGroups, Executable
from lanewise.runtime.storage import HostArray

# A submission costs several times what a command does, so commands that come in a burst go together.
# One after a pause, or a launch of many groups, goes at once, so that the GPU works while the host does.
_MAX_BATCH = 64
_PAUSE = 0.002
_MANY_GROUPS = 256
_PARAMETER_BYTES = 1 << 18
# Data passes through host-visible memory in pieces, so that a large array does not need its size twice.
_PIECE = 8 << 20
_MAX_STAGED = 8 * _PIECE


class Queue:
    """Its device's lock guards it. Nothing is held back if it is `shared`, since others submit work too."""

    def __init__(self, heap: Heap, *, shared: bool) -> None:
        self.shared = shared
        self.reader = StatusReader()
        self._device = heap.device
        self._heap = heap
        self._alignment: int = heap.device.limits["min-uniform-buffer-offset-alignment"]
        self._bind_groups = BindGroups(heap, _PARAMETER_BYTES)
        self._parameters_held = bytearray()
        self._batch = Script(self._alignment)
        self._deadline = 0.0
        self._staged = 0
        self._idle = True
        self._landing: wgpu.GPUBuffer | None = None
        self._reads: list[Any] = []
        # A kernel in a caller's encoder may run at any time, so its tag must stay known.
        self._lent: set[Executable] = set()

    def add(self, commands: list[Command]) -> None:
        if self._heap.borrowed:
            self._require_usable({memory for each in commands for memory in memories_of(each, self._heap)})
        urgent = self.shared
        for command in commands:
            if not isinstance(command, Run):
                self._batch.add(command, None)
                continue
            if len(self._batch.parameters) + len(command.parameters) > _PARAMETER_BYTES:
                self.flush()
            self._batch.add(command, self._bind_groups.find(command.pipeline, command.bindings))
            urgent = urgent or math.prod(command.groups) >= _MANY_GROUPS
        if urgent or len(self._batch.entries) >= _MAX_BATCH or time.perf_counter() > self._deadline:
            self.flush()

    def flush(self) -> None:
        if self._batch.entries:
            self._submit(self._encoder())

    def run(self, recording: Recording) -> None:
        self._require_usable(recording.borrowed)
        encoder = self._encoder()
        recording.encode(encoder)
        self._submit(encoder)

    def lend(self, recording: Recording, encoder: wgpu.GPUCommandEncoder) -> None:
        self._require_usable(recording.borrowed)
        self._lent |= recording.executables
        recording.encode(encoder)

    def write(self, memory: Allocation, offset: int, data: HostArray) -> None:
        """`data` is followed by zeros up to a whole word."""
        self._heap.require_usable(memory)
        # A write takes effect at the start of the next submission, so it would overtake the batch.
        self.flush()
        self._idle = False
        whole = len(data) // WORD * WORD
        for start in range(0, whole, _PIECE):
            piece = data[start : min(start + _PIECE, whole)]
            self._device.queue.write_buffer(memory.buffer, offset + start, piece)
            self._staged += len(piece)
            if self._staged > _MAX_STAGED:
                self.drain()
        if whole < len(data):
            self._device.queue.write_buffer(
                memory.buffer, offset + whole, data[whole:].tobytes().ljust(WORD, b"\0")
            )

    def read(self, data: HostArray, memory: Allocation, offset: int) -> None:
        self._heap.require_usable(memory)
        for start in range(0, len(data), _PIECE):
            self._report(self._fetch(data[start : start + _PIECE], memory, offset + start))

    def wait(self) -> None:
        if self.shared or self._batch.entries or not self._idle:
            self._report(self.drain())

    def drain(self) -> bytes:
        """Wait for all work, but leave its faults for `wait`. Gives the status buffer's header."""
        return self._fetch(np.empty(0, np.uint8), self._heap.status, 0)

    def _fetch(self, data: HostArray, memory: Allocation, offset: int) -> bytes:
        """Wait, read one piece into `data`, and give the status buffer's header, all in one round trip."""
        usage = wgpu.BufferUsage.MAP_READ | wgpu.BufferUsage.COPY_DST
        landing = self._landing or self._device.create_buffer(size=STATUS_HEADER_BYTES + _PIECE, usage=usage)
        # An interrupt leaves this buffer mapped or about to be, so it is put back only at the end.
        self._landing, size = None, whole_words(len(data))
        encoder = self._encoder()
        encoder.copy_buffer_to_buffer(self._heap.status.buffer, 0, landing, 0, STATUS_HEADER_BYTES)
        if size:
            encoder.copy_buffer_to_buffer(memory.buffer, offset, landing, STATUS_HEADER_BYTES, size)
        self._submit(encoder)
        # This mode saves wgpu a submission of its own. The promise holds a callback that the driver will
        # call, so it has to outlive an interrupt.
        self._reads.append(landing.map_async("READ_NOSYNC", 0, STATUS_HEADER_BYTES + size))
        self._reads[-1].sync_wait()
        self._reads.pop()
        mapped = np.frombuffer(landing.read_mapped(copy=False), np.uint8)
        header = mapped[:STATUS_HEADER_BYTES].tobytes()
        data[:] = mapped[STATUS_HEADER_BYTES : STATUS_HEADER_BYTES + len(data)]
        del mapped
        landing.unmap()
        self._landing, self._staged = landing, 0
        return header

    def _report(self, header: bytes) -> None:
        def read(size: int) -> bytes:
            if size == len(header):
                return header
            status = np.empty(size, np.uint8)
            self._fetch(status, self._heap.status, 0)
            return status.tobytes()

        self._idle = True
        self.reader.report(read, lambda: self.add([Clear(self._heap.status, 0, STATUS_HEADER_BYTES)]))

    def _require_usable(self, memories: Iterable[Allocation]) -> None:
        for memory in memories:
            self._heap.require_usable(memory)

    def _encoder(self) -> wgpu.GPUCommandEncoder:
        """A new encoder that holds the batch, and has to be submitted next."""
        encoder, batch = self._device.create_command_encoder(), self._batch
        if batch.entries:
            self._batch = Script(self._alignment)
            if not self._parameters_held.startswith(batch.parameters):
                self._parameters_held = bytearray()
                self._device.queue.write_buffer(self._bind_groups.parameters, 0, batch.parameters)
                self._parameters_held = batch.parameters
            batch.encode(encoder)
        return encoder

    def _submit(self, encoder: wgpu.GPUCommandEncoder) -> None:
        self._idle = False
        self._device.queue.submit([encoder.finish()])
        self._deadline = time.perf_counter() + _PAUSE
