"""Seeds for work that does not take the notebook's own random state."""

import hashlib
import itertools
import random

_drawn = itertools.count()


def derive() -> int:
    """A seed that no other job has, and that is the same in each kernel after `random.seed`.

    It draws nothing, so the notebook's generator is where it was.
    """
    state = f"{hash(random.getstate()[1])} {next(_drawn)}"
    return int.from_bytes(hashlib.blake2b(state.encode(), digest_size=7).digest())
