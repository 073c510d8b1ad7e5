"""Ends a worker after its task, as Ray does at a function's `max_calls`.

Ray takes that for an intended exit: it gives the worker no further task, and waits until the
objects that it owns are no longer needed.
"""

import sys
import threading
from typing import Any

import ray

# Ray counts a function's calls only if it has a limit.
NO_LIMIT = 2**31 - 1


def retire() -> None:
    """Call it inside a task whose function has a `max_calls`."""
    manager = ray._private.worker.global_worker.function_actor_manager

    def at_the_limit(function: Any) -> Any:
        return manager._function_execution_info[function.function_id].max_calls

    manager.get_task_counter = at_the_limit


def is_idle() -> bool:
    """Whether this worker's main thread is waiting for a task."""
    return sys._current_frames()[threading.main_thread().ident or 0].f_code.co_name == "main_loop"
