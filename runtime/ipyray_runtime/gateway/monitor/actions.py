"""What clients may ask of the record, through the gateway's actions."""

from dataclasses import dataclass
from typing import Any

from ipyray_runtime.cluster import logs
from ipyray_runtime.errors import IpyrayError
from ipyray_runtime.explain.explanation import as_message
from ipyray_runtime.explain.incidents import explain_loss_of
from ipyray_runtime.explain.listing import flat
from ipyray_runtime.gateway.handlers import ActionHandlers
from ipyray_runtime.gateway.monitor.cluster_watch import ClusterWatch
from ipyray_runtime.gateway.monitor.job_watch import JobWatch
from ipyray_runtime.gateway.monitor.recorder import Recorder
from ipyray_runtime.gateway.monitor.tables import MonitorTables
from ipyray_runtime.gateway.monitor.value_watch import ValueWatch
from ipyray_runtime.protocol import actions
from ipyray_runtime.record import events as ev
from ipyray_runtime.record.facts import NoAnswer
from ipyray_runtime.record.files import to_dict

_SAMPLES_SENT = 5000


@dataclass
class RecordActions:
    cluster_watch: ClusterWatch
    recorder: Recorder
    job_watch: JobWatch
    value_watch: ValueWatch
    tables: MonitorTables

    def install(self, handlers: ActionHandlers) -> None:
        handlers.add(actions.list_events, self.events)
        handlers.add(actions.update_record, self.look)
        handlers.add(actions.read_record, self.record)
        handlers.add(actions.explain_lost_value, self.lost_value)
        handlers.add(actions.refresh_objects, lambda: self.tables.list_objects(now=True))

    async def events(self) -> list[dict[str, Any]]:
        self.job_watch.note_ends()
        events = self.recorder.history().all(ev.Event)
        return [flat(one) for one in events if not isinstance(one, ev.Sample)]

    async def look(self, name: str, notebook: str) -> None:
        """Brings the record up to date for `%why`."""
        self.value_watch.note_releases()
        for node in list(self.cluster_watch.nodes.values()):
            if node.ended:
                await self.value_watch.note_losses_early(node.id)
        await self.job_watch.look(name, notebook)
        await self.recorder.settle(("worker", "actor", "values", "raylet log"))

    async def record(self) -> list[dict[str, Any]]:
        nodes = self.cluster_watch.nodes.values()
        share = max(1, _SAMPLES_SENT // max(1, len(nodes)))
        samples = [one for node in nodes for one in list(node.samples)[-share:]]
        return [to_dict(one) for one in (*self.recorder.history().all(ev.Event), *samples)]

    async def lost_value(self, name: str, notebook: str) -> str:
        history, wanted = self.recorder.history(), ("value", name, notebook)
        for event in reversed(history.all(ev.Event)):
            subject = getattr(event, "subject", None)
            if subject and (subject.kind, subject.name, subject.notebook) == wanted:
                lost = isinstance(event, ev.Loss) and explain_loss_of(event, history, [])
                return as_message(lost) if lost else ""
        return ""

    async def node_logs(self, node: str, lines: int) -> str:
        watch = next((one for one in self.cluster_watch.nodes.values() if one.name == node), None)
        if watch is None:
            raise IpyrayError(f"nothing is known of a node `{node}` yet")
        problem = "the node is dead"
        if watch.state != "dead":
            try:
                texts = [await watch.machine.tail(f"raylet*.{kind}") for kind in ("out", "err")]
                ends = [logs.last(text.splitlines(keepends=True), lines) for text in texts]
                return "\n".join(ends).strip() or "The raylet has lately logged only statistics."
            except NoAnswer as error:
                problem = str(error)
        kept = self.recorder.history().last(ev.NodeLog, node=watch.id)
        if kept is None:
            raise IpyrayError(f"the logs of {node} are only on {watch.facts.address}: {problem}")
        return "\n".join([f"The last lines of {kept.log_name} ({problem}):", *kept.log])
