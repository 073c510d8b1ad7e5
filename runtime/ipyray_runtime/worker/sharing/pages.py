"""Which pages of a private mapping have been written, by whatever code or system call."""

import functools
import mmap
import os
import re
import sys

from ipyray_runtime.log import suppress
from ipyray_runtime.shipping.memory import address_of

_ENTRY_BYTES = 8
_ENTRIES_AT_ONCE = 1 << 18
# The highest byte of an entry of /proc/self/pagemap.
_FLAGS = 7 if sys.byteorder == "little" else 0
_PRESENT, _SWAPPED, _OF_FILE = 0x80, 0x40, 0x20
# A written page belongs to the file no longer. Only such a one is swapped from a private mapping.
_IS_WRITTEN = bytes(
    bool(flags & _SWAPPED or (flags & _PRESENT and not flags & _OF_FILE)) for flags in range(256)
)
_RUN = re.compile(b"\1+")


def read_entries(first: int, count: int) -> bytes:
    # Opened each time, since after a fork the descriptor would still describe the parent.
    with open("/proc/self/pagemap", "rb", buffering=0) as file:  # noqa: PTH123 - half the time
        return os.pread(file.fileno(), count * _ENTRY_BYTES, first * _ENTRY_BYTES)


def written_ranges(memory: mmap.mmap) -> list[range]:
    """As offsets. Where the system does not tell, that is all of it. Finalizers call this."""
    size, page = len(memory), mmap.PAGESIZE
    first, count = address_of(memory) // page, -(-size // page)
    try:
        flags = b"".join(
            read_entries(first + done, min(_ENTRIES_AT_ONCE, count - done))[_FLAGS::_ENTRY_BYTES]
            for done in range(0, count, _ENTRIES_AT_ONCE)
        )
    except OSError:
        flags = b""
    if len(flags) != count:
        return [range(size)]
    written = flags.translate(_IS_WRITTEN)
    runs = _RUN.finditer(written) if 1 in written else ()
    return [range(run.start() * page, min(run.end() * page, size)) for run in runs]


@functools.cache
def shows_writes() -> bool:
    """Tried once, since a sandbox may call itself Linux and answer otherwise."""
    page = mmap.PAGESIZE
    with (
        suppress(AttributeError, OSError),
        os.fdopen(os.memfd_create("ipyray-trial"), "wb") as file,
    ):
        file.truncate(3 * page)
        with mmap.mmap(file.fileno(), 3 * page, flags=mmap.MAP_PRIVATE) as memory:
            memory[page] = memory[0] + 1
            seen = written_ranges(memory)
            memory.madvise(mmap.MADV_DONTNEED)
            return seen == [range(page, 2 * page)] and memory[page] == 0
    return False
