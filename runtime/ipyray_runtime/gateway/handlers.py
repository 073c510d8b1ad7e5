"""Which coroutine answers each action of protocol/actions.py."""

import json
from collections.abc import Awaitable, Callable

from ipyray_runtime.errors import IpyrayError
from ipyray_runtime.protocol.actions import BY_NAME, Action, P, R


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
