"""Reads what C code and subprocesses write to file descriptors 1 and 2."""

import codecs
import ctypes
import faulthandler
import fcntl
import functools
import os
import re
import select
import stat
import sys
from collections.abc import Iterator
from pathlib import Path

from ipyray_runtime.log import suppress
from ipyray_runtime.protocol import gateway_pb2 as pb

_READ_BYTES = 1 << 20
_UNBUFFERED = 2  # _IONBF
_RAY_LINE = re.compile(
    r"^(?:\[\d{4}-\d\d-\d\d [\d:,]+ [DIWEC] \d+ \d+\] \S+\.(?:cc|h):\d+: "
    r"|:(?:task_name|actor_name|job_id):).*\n?",
    re.MULTILINE,
)


new_decoder = functools.partial(codecs.getincrementaldecoder("utf-8"), "replace")


class _Pipe:
    def __init__(self, descriptor: int) -> None:
        self.end, writing = os.pipe()
        if sys.platform == "linux":
            # C code that holds the GIL blocks once the pipe is full, so make it large.
            with suppress(OSError):
                fcntl.fcntl(writing, fcntl.F_SETPIPE_SZ, _READ_BYTES)
        os.dup2(writing, descriptor)
        os.close(writing)
        self._poll = select.poll()
        self._poll.register(self.end, select.POLLIN)

    def read(self) -> Iterator[bytes]:
        if self._poll.poll(0):
            yield os.read(self.end, _READ_BYTES)


class _Tail:
    """Follows a log file that the descriptor goes on writing to."""

    def __init__(self, descriptor: int) -> None:
        self._file = os.open(f"/proc/self/fd/{descriptor}", os.O_RDONLY)
        self._position = os.fstat(self._file).st_size
        self._last = b""

    def read(self) -> Iterator[bytes]:
        size = os.lseek(self._file, 0, os.SEEK_END)
        if size == self._position:
            return
        seen = os.pread(self._file, len(self._last), self._position - len(self._last))
        if size < self._position or seen != self._last:
            self._position, self._last = 0, b""  # a shell's `> /dev/stderr` began the file again
        while self._position < size:
            data = os.pread(self._file, _READ_BYTES, self._position)
            if not data:
                return
            self._position += len(data)
            self._last = data[-32:]
            yield data


class Descriptors:
    """Takes over both descriptors for the rest of the process's life.

    Where descriptor 2 is a log file it stays one, and is followed: what a dying process writes
    there (a crash dump, a failed assertion) would be lost in a pipe that nobody lives to read.
    """

    def __init__(self) -> None:
        self.stdout_log = os.dup(1)
        stdout = _Pipe(1)
        stderr: _Pipe | _Tail
        if stat.S_ISREG(os.fstat(2).st_mode) and Path("/proc/self/fd/2").exists():
            self.stderr_log = 2
            stderr = _Tail(2)
        else:
            self.stderr_log = os.dup(2)
            stderr = _Pipe(2)
            faulthandler.enable(self.stderr_log, all_threads=False)
        self._sources = (
            (pb.Output.STDOUT, stdout, new_decoder()),
            (pb.Output.STDERR, stderr, new_decoder()),
        )
        self._readable = select.poll()
        for source in (stdout, stderr):
            if isinstance(source, _Pipe):
                self._readable.register(source.end, select.POLLIN)
        _unbuffer_c_stdout()

    def wait(self, seconds: float) -> None:
        """Return when a pipe has data, or after `seconds`. For one thread only."""
        for end, event in self._readable.poll(seconds * 1000):
            if not event & select.POLLIN:
                self._readable.unregister(end)  # every writer has closed it

    def read(self) -> Iterator[tuple[pb.Output.Kind.ValueType, str]]:
        """What has been written since the last call. The caller serializes the calls."""
        for kind, source, decoder in self._sources:
            for data in source.read():
                text = decoder.decode(data)
                if kind == pb.Output.STDERR:
                    text = _RAY_LINE.sub("", text)
                if text:
                    yield kind, text


def _unbuffer_c_stdout() -> None:
    """Otherwise `printf` would show late, under some other cell, or never."""
    libc = ctypes.CDLL(None)
    stream = ctypes.c_void_p.in_dll(libc, "__stdoutp" if sys.platform == "darwin" else "stdout")
    libc.setvbuf(stream, None, _UNBUFFERED, ctypes.c_size_t(0))
