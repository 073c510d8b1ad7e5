"""The event loop's tasks and clock. Every deadline reads this clock, so a test can supply it."""

import asyncio
from collections.abc import Callable, Coroutine
from typing import Any, TypeVar

from ipyray_runtime.log import logger
from ipyray_runtime.protocol.clock import AwakeClock

Result = TypeVar("Result")
_tasks: set[asyncio.Task[Any]] = set()


def now() -> float:
    return asyncio.get_running_loop().time()


def leave_out_pauses() -> None:
    """From now on, no deadline on this loop counts time in which the loop did not run."""
    loop = asyncio.get_running_loop()
    loop.time = AwakeClock(loop.time)  # type: ignore[method-assign]


def later(seconds: float, callback: Callable[..., object], *args: object) -> asyncio.TimerHandle:
    return asyncio.get_running_loop().call_later(seconds, callback, *args)


def spawn(work: Coroutine[Any, Any, Result]) -> asyncio.Task[Result]:
    """A task that is not collected early, and whose failure is logged."""
    task = asyncio.create_task(work)
    _tasks.add(task)
    task.add_done_callback(_reap)
    return task


async def wait_at_most(seconds: float, event: asyncio.Event) -> bool:
    try:
        async with asyncio.timeout(seconds):
            return await event.wait()
    except TimeoutError:
        return False


def _reap(task: asyncio.Task[Any]) -> None:
    _tasks.discard(task)
    if not task.cancelled() and (error := task.exception()):
        logger.error("a task of the gateway failed", exc_info=error)
