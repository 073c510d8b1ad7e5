"""Stand-ins for the monitor and the supervisor, which note what they are told."""

import asyncio

from ipyray_runtime.protocol import gateway_pb2 as pb

# The real monitor gathers evidence, and other things happen meanwhile.
EXPLAIN_SECONDS = 0.2


class FakeMonitor:
    """An explanation is the kind of Ray's failure, or `unknown`."""

    def __init__(self, *parts):
        self.killed_workers, self.killed_actors, self.refused, self.created = [], [], [], []

    async def run(self):
        pass

    async def node_logs(self, node, lines):
        return f"{lines} lines of {node}"

    def watch_gpu_workers(self, gpu_workers):
        pass

    def run_started(self, run):
        pass

    def run_ended(self, run, ending):
        pass

    def value_kept(self, value):
        pass

    def job_refused(self, spec, fault):
        self.refused.append(spec.id)

    def killing_worker(self, run):
        self.killed_workers.append(run.started.worker)

    def actor_created(self, replica):
        self.created.append(replica.ray.id)

    def killing_actor(self, replica, reason):
        self.killed_actors.append(reason)

    async def explain_raised(self, run, ending):
        pass

    async def explain_death(self, run, failure):
        return await _explain("WorkerDied", failure)

    async def explain_actor_death(self, replica, failure):
        return await _explain("ActorDied", failure)

    async def explain_lost_value(self, name, node, failure):
        return pb.Fault(error="ObjectLost", message=f"{name} was on {node}")


async def _explain(error, failure):
    await asyncio.sleep(EXPLAIN_SECONDS)
    return pb.Fault(error=error, message=f"{failure.kind if failure else 'unknown'}.")


class FakeSupervisor:
    def __init__(self, engine):
        self._engine = engine
        self.stopped = None  # the first reason, and whether it was a normal end

    async def ask(self, verb, argument):
        if verb != "kill-node":
            return f"this supervisor cannot {verb}"
        self._engine.kill_node(self._engine.nodes[argument].name)
        return ""

    def stop_cluster(self, reason, *, normal=False):
        self.stopped = self.stopped or (reason, normal)
