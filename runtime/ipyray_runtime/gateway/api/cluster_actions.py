"""The actions on the cluster and its nodes."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any

from ipyray_runtime.cluster import logs
from ipyray_runtime.errors import ErrorCode, IpyrayError
from ipyray_runtime.gateway.handlers import ActionHandlers
from ipyray_runtime.gateway.lifetime import Lifetime
from ipyray_runtime.gateway.nodes import Nodes
from ipyray_runtime.gateway.supervisor_pipe import SupervisorPipe
from ipyray_runtime.gateway.work.actors import Actors
from ipyray_runtime.protocol import actions
from ipyray_runtime.registry import ClusterRecord

WORK_LISTED = 200


@dataclass
class ClusterActions:
    cluster: ClusterRecord
    supervisor: SupervisorPipe
    nodes: Nodes
    actors: Actors
    lifetime: Lifetime
    node_logs: Callable[[str, int], Awaitable[str]]

    def install(self, handlers: ActionHandlers) -> None:
        handlers.add(actions.ping, self.ping)
        handlers.add(actions.prepare_stop, self.prepare_stop)
        handlers.add(actions.note_allocation, self.lifetime.allocation.note)
        handlers.add(actions.cluster_logs, self.logs)
        handlers.add(actions.add_node, self.add_node)
        handlers.add(actions.kill_node, self.kill_node)

    async def ping(self) -> None:
        while self.nodes.silent_for > 2:
            self.nodes.check_health()
            await asyncio.sleep(0.1)

    async def prepare_stop(self, force: bool, notebook: str) -> None:
        owned = self.lifetime.running() + self.lifetime.held()
        others = sorted(f"{owner}: {title}" for owner, title in owned if owner != notebook)
        if others and not force:
            more = len(others) - WORK_LISTED
            lines = others[:WORK_LISTED] + [f"and {more:,} more"] * (more > 0)
            refusal = "\n  ".join([f"other notebooks have work on `{self.cluster.name}`:", *lines])
            raise IpyrayError(refusal)._with_code(ErrorCode.OTHERS_HAVE_WORK)
        await self.lifetime.leave_ray()

    async def logs(self, name: str, lines: int, notebook: str = "") -> str:
        """Where notebooks have actors of one name, `notebook` chooses among them."""
        if (from_disk := await asyncio.to_thread(logs.tail, self.cluster, name, lines)) is not None:
            return from_disk
        nodes = [node.name for node in self.nodes.by_id.values()]
        if name in nodes:
            return await self.node_logs(name, lines)
        if named := [actor for actor in self.actors.by_name.values() if actor.name == name]:
            own = [actor for actor in named if actor.notebook == notebook] or named
            if len(own) > 1:
                raise IpyrayError(
                    f"{len(own)} notebooks have an actor `{name}`; ask in one of them"
                )
            return "".join(list(own[0].lines)[-lines:])
        known = ", ".join(["gateway", *nodes])
        raise IpyrayError(f"there are no logs of `{name}`; name an actor or one of: {known}")

    async def add_node(self, options: dict[str, Any]) -> str:
        self._require_local("add")
        if problem := await self.supervisor.ask("add-node", options):
            raise IpyrayError(f"the node did not start: {problem}")
        added = (self.cluster.reloaded() or self.cluster).nodes[len(self.cluster.nodes)]
        self.cluster.nodes.append(added)
        await self.nodes.survey()
        return added.name

    async def kill_node(self, node: str) -> str:
        self._require_local("kill")
        found = self.nodes.find(node)
        if found.id == self.nodes.own:
            raise IpyrayError("the head node is the cluster's centre; `%cluster stop` ends it")
        if found.id not in [local.id for local in self.cluster.nodes]:
            raise IpyrayError(f"{found.name} is on another machine than the head")
        await self.supervisor.ask("kill-node", found.id)
        while not self.nodes.is_dead(found.id):
            await asyncio.sleep(0.1)
        return found.name

    def _require_local(self, verb: str) -> None:
        if self.cluster.kind != "local":
            raise IpyrayError(f"ipyray can {verb} nodes only on a cluster that it started")
