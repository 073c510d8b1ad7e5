"""Memory for a run's large inputs. New pages cost more than the copy, so it is used again."""

import collections
import ctypes
import mmap
import weakref

from ipyray_runtime.shipping.wire import fresh_memory

SPARE_BYTES = 1024**3
_SMALLEST_BYTES = 4 * 1024**2


class SpareMemory:
    def __init__(self, limit: int = SPARE_BYTES) -> None:
        self._limit = limit
        # A finalizer appends, on any thread and at any moment, so there is no lock.
        self._spare = collections.deque[mmap.mmap]()

    def take(self, size: int) -> memoryview:
        """Writable, with any contents. It comes back when its last view has gone."""
        if not (_SMALLEST_BYTES <= size <= self._limit and hasattr(mmap, "MADV_FREE")):
            return fresh_memory(size)
        fitting = (it for it in list(self._spare) if len(it) == size and self._claim(it))
        memory = next(fitting, None) or fresh_memory(size).obj
        assert isinstance(memory, mmap.mmap)
        lent = (ctypes.c_ubyte * size).from_buffer(memory)
        weakref.finalize(lent, self._give_back, memory).atexit = False
        return memoryview(lent).cast("B")

    def clear(self) -> None:
        self._spare.clear()

    def _give_back(self, memory: mmap.mmap) -> None:
        try:
            memory.madvise(mmap.MADV_FREE)  # the system takes the pages when it needs them
        except OSError:
            return  # the cell has locked them; a finalizer must not log
        self._spare.append(memory)
        excess = sum(map(len, list(self._spare))) - self._limit
        for oldest in list(self._spare):
            if excess > 0 and self._claim(oldest):
                excess -= len(oldest)

    def _claim(self, memory: mmap.mmap) -> bool:
        try:
            self._spare.remove(memory)
        except ValueError:
            return False
        return True


SPARE = SpareMemory()
