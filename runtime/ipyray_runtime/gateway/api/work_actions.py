"""The actions on jobs and actors."""

from dataclasses import dataclass

from ipyray_runtime.errors import IpyrayError
from ipyray_runtime.gateway.handlers import ActionHandlers
from ipyray_runtime.gateway.work.actors import Actors
from ipyray_runtime.gateway.work.definition import ActorDefinitions
from ipyray_runtime.gateway.work.jobs import Jobs
from ipyray_runtime.protocol import actions


@dataclass
class WorkActions:
    jobs: Jobs
    actors: Actors
    definitions: ActorDefinitions

    def install(self, handlers: ActionHandlers) -> None:
        handlers.add(actions.cancel_job, self.cancel_job)
        handlers.add(actions.mark_read, self.mark_read)
        handlers.add(actions.list_actors, self.list_actors)
        handlers.add(actions.kill_actor, self.kill_actor)
        handlers.add(actions.restart_actor, self.restart_actor)
        handlers.add(actions.actor_logs, self.actor_logs)

    async def cancel_job(self, job: str) -> None:
        self.jobs.get(job).cancel()

    async def mark_read(self, job: str) -> None:
        self.jobs.get(job).unread = False

    async def list_actors(self, notebook: str) -> list[dict[str, object]]:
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
            for actor in self.actors.of_notebook(notebook)
        ]

    async def kill_actor(self, actor: str, notebook: str | None = None) -> None:
        if notebook is not None:
            await self.actors.get(notebook, actor).kill("killed on request")
        elif replica := self.actors.replica(actor):
            await replica.actor.kill("killed on request")
        else:
            raise IpyrayError("only actors that `%%actor` made can be killed from here")

    async def restart_actor(self, actor: str, notebook: str) -> str:
        found = self.actors.get(notebook, actor)
        if not found.inputs.work:
            raise IpyrayError(
                f"the inputs of `{actor}` were lost with a gateway: run its cell again"
            )
        ranks = list(range(len(found.replicas)))
        return self.definitions.restart(found, ranks, "restarted on request").id

    async def actor_logs(self, actor: str, notebook: str) -> str:
        return "".join(self.actors.get(notebook, actor).lines)
