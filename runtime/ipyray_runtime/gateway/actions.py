"""What buttons and the smaller verbs of the magics ask of the gateway."""

import asyncio
from typing import Any

from ipyray_runtime.errors import Code, IpyrayError
from ipyray_runtime.gateway import lifetime, logs
from ipyray_runtime.gateway.core import Gateway
from ipyray_runtime.gateway.tables import cached_id
from ipyray_runtime.registry import LocalNode


class Actions:
    """Each method `noun_verb` is the action "noun.verb"."""

    def __init__(self, gateway: Gateway) -> None:
        self._gateway = gateway

    def install(self) -> None:
        for name in vars(Actions):
            if "_" in name and not name.startswith("_"):
                self._gateway.actions[name.replace("_", ".", 1)] = getattr(self, name)

    async def cluster_ping(self) -> str:
        """Answers only once Ray itself has."""
        while self._gateway.nodes.silent_for > 2:
            self._gateway.nodes.check_health()
            await asyncio.sleep(0.1)
        return self._gateway.id

    async def cluster_prepare_stop(self, force: bool, notebook: str) -> None:
        gateway = self._gateway
        others = [
            f"{title} of {owner}" for owner, title in lifetime.work(gateway) if owner != notebook
        ]
        others += [
            f"the actor `{actor.name}` of {actor.notebook}"
            for actor in gateway.actors.by_name.values()
            if actor.notebook != notebook and actor.state != "dead"
        ]
        others += [
            f"the kept value `{value.kept.name}` of {value.origin.notebook}"
            for value in gateway.values.by_key.values()
            if value.origin.notebook != notebook
        ]
        others += [
            f"the unread result of {job.title} of {job.spec.origin.notebook}"
            for job in gateway.jobs.held.values()
            if job.spec.origin.notebook != notebook and job.ended and job.unread
        ]
        if others and not force:
            raise IpyrayError(
                f"other notebooks have work on `{gateway.cluster.name}`: {', '.join(others[:5])}. "
                "Add -f to stop it all the same."
            )._with_code(Code.OTHERS_HAVE_WORK)
        await lifetime.leave_ray(gateway)

    async def cluster_logs(self, name: str, lines: int, notebook: str = "") -> str:
        return await logs.tail(self._gateway, name, lines, notebook)

    async def node_add(self, options: dict[str, Any]) -> str:
        self._require_local("add")
        added = await self._gateway.supervisor.ask("add-node", options)
        if not isinstance(added, LocalNode):
            raise IpyrayError(f"the node did not start: {added}")
        self._gateway.cluster.nodes.append(added)
        await self._gateway.nodes.survey()
        return added.name

    async def node_kill(self, node: str) -> str:
        self._require_local("kill")
        found = self._gateway.nodes.find(node)
        if found.id == self._gateway.engine.own_node:
            raise IpyrayError("the head node is the cluster's centre; `%cluster stop` ends it")
        await self._gateway.supervisor.ask("kill-node", found.id)
        while not self._gateway.nodes.is_dead(found.id):
            await asyncio.sleep(0.1)
        return found.name

    async def job_cancel(self, job: str) -> None:
        self._gateway.jobs.get(job).cancel()

    async def job_read(self, job: str) -> None:
        """Its result is no longer a reason to keep an idle cluster."""
        self._gateway.jobs.get(job).unread = False

    async def object_release(self, object: str) -> None:
        gateway = self._gateway
        gateway.values.release(object)
        gateway.jobs.release(object)
        for blob in list(gateway.blobs.cache.values()):
            if cached_id(blob) == object:
                del gateway.blobs.cache[blob.digest]

    async def actor_list(self, notebook: str) -> list[dict[str, object]]:
        return [
            {
                "name": actor.name,
                "state": actor.state,
                "replicas": len(actor.replicas),
                "node": ", ".join(
                    sorted({r.started.node_name for r in actor.replicas if r.started})
                ),
                "restarts": sum(replica.restarts for replica in actor.replicas),
                "cell": actor.spec.origin.cell_number,
            }
            for actor in self._gateway.actors.by_name.values()
            if actor.notebook == notebook
        ]

    async def actor_kill(self, actor: str, notebook: str | None = None) -> None:
        """`actor` is a name of `notebook`, or else Ray's id."""
        actors = self._gateway.actors
        if notebook is not None:
            await actors.kill(actors.get(notebook, actor), "killed on request")
        elif replica := actors.replica(actor):
            await actors.kill(replica.actor, "killed on request")
        else:
            raise IpyrayError("only actors that `%%actor` made can be killed from here")

    async def actor_restart(self, actor: str, notebook: str) -> str:
        """Returns the job that runs its cell again."""
        found = self._gateway.actors.get(notebook, actor)
        if not found.blobs.loaded:
            raise IpyrayError(
                f"the inputs of `{actor}` were lost with a gateway: run its cell again"
            )
        ranks = list(range(len(found.replicas)))
        return self._gateway.actors.restart(found, ranks, "restarted on request").id

    async def actor_logs(self, actor: str, notebook: str) -> str:
        return "".join(self._gateway.actors.get(notebook, actor).lines)

    def _require_local(self, verb: str) -> None:
        if self._gateway.cluster.kind != "local":
            raise IpyrayError(f"ipyray can {verb} nodes only on a cluster that it started")
