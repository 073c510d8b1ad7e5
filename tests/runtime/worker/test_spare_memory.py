import numpy as np

from ipyray_runtime.shipping.memory import address_of
from ipyray_runtime.worker.spare_memory import SpareMemory

SIZE = 5_000_000


def test_memory_is_used_again_only_when_its_last_view_has_gone():
    spare = SpareMemory()
    first = spare.take(SIZE)
    address, survivor = address_of(first), np.frombuffer(first, "u1")[10:20]
    survivor[:] = 7
    del first
    second = spare.take(SIZE)
    second[:] = bytes(SIZE)
    assert address_of(second) != address and survivor.tolist() == [7] * 10
    del survivor
    assert address_of(spare.take(SIZE)) == address


def test_the_oldest_goes_when_there_is_too_much():
    spare = SpareMemory(limit=2 * SIZE + 3)
    for extra in range(3):
        spare.take(SIZE + extra)
    assert [len(memory) - SIZE for memory in spare._spare] == [1, 2]
    spare.take(3 * SIZE)
    assert len(spare._spare) == 2
