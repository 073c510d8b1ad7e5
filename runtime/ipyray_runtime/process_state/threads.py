"""Makes a worker's thread pools follow the CPUs of its run."""

import os
import sys
from typing import Any

# Libraries read these when they are loaded.
_VARIABLES = (
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "MKL_NUM_THREADS",
    "VECLIB_MAXIMUM_THREADS",
    "NUMEXPR_NUM_THREADS",
    "RAYON_NUM_THREADS",
    "POLARS_MAX_THREADS",
    "LOKY_MAX_CPU_COUNT",
)

_count = 0
_pools: list[Any] = []
_modules_seen = 0


def follow(cpus: float) -> None:
    global _count, _pools, _modules_seen
    count = max(1, int(cpus))
    if count != _count or os.environ.get("OMP_NUM_THREADS") != str(count):
        os.environ.update(dict.fromkeys(_VARIABLES, str(count)))
    # Finding the loaded pools takes milliseconds. It matters only when the count has changed,
    # or when a cell has had the means to change it.
    if (
        (count != _count or "threadpoolctl" in sys.modules)
        and "numpy" in sys.modules
        and _modules_seen != len(sys.modules)
    ):
        from threadpoolctl import ThreadpoolController

        _pools, _modules_seen = ThreadpoolController().lib_controllers, len(sys.modules)
    _count = count
    for pool in _pools:
        if pool.get_num_threads() != count:
            pool.set_num_threads(count)
    torch = sys.modules.get("torch")
    if torch is not None and torch.get_num_threads() != count:
        torch.set_num_threads(count)
