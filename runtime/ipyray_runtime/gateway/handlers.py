"""Which coroutine answers each action of protocol/actions.py, and that a request acts once."""

import asyncio
import json
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any

from cachetools import LRUCache

from ipyray_runtime.errors import IpyrayError
from ipyray_runtime.protocol.actions import BY_NAME, Action, P, R

REMEMBERED_REQUESTS = 4096


class Requests:
    """The latest requests by id. A client that has had no reply sends its request again."""

    def __init__(self) -> None:
        self._tasks: LRUCache[str, asyncio.Task[Any]] = LRUCache(REMEMBERED_REQUESTS)

    async def once(self, request: str, work: Callable[[], Coroutine[Any, Any, R]]) -> R:
        """Each copy gets the first one's outcome, and the work goes on if its caller has gone."""
        if not request:
            return await work()
        if request not in self._tasks:
            task = self._tasks[request] = asyncio.create_task(work())
            task.add_done_callback(lambda done: done.cancelled() or done.exception())
        outcome: R = await asyncio.shield(self._tasks[request])
        return outcome


class ActionHandlers:
    def __init__(self) -> None:
        self.by_name: dict[str, Callable[..., Awaitable[object]]] = {}

    def add(self, action: Action[P, R], handler: Callable[P, Awaitable[R]]) -> None:
        self.by_name[action.name] = handler

    async def perform(self, name: str, arguments: str) -> str:
        if name not in self.by_name:
            raise IpyrayError(f"the gateway has no action {name!r}")
        try:
            call = BY_NAME[name](**json.loads(arguments or "{}"))
        except (ValueError, TypeError) as error:
            raise IpyrayError(f"bad arguments for {name}: {error}") from None
        return json.dumps(await self.by_name[name](**call.arguments))
