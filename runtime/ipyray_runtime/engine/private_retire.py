"""Ends a worker after its task, as Ray does at a function's `max_calls`.

Ray takes that for an intended exit: it gives the worker no further task, and waits until the
objects that it owns are no longer needed.
"""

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
