"""Follows kept values, so that the record can tell one that was released from one that was lost."""

import asyncio
from dataclasses import dataclass, field

from ipyray_runtime.engine.interface import Engine
from ipyray_runtime.gateway.monitor.recorder import Recorder
from ipyray_runtime.gateway.monitor.worker_index import from_origin
from ipyray_runtime.gateway.nodes import Nodes
from ipyray_runtime.gateway.values import Value, Values
from ipyray_runtime.record import events as ev


@dataclass
class ValueWatch:
    engine: Engine
    nodes: Nodes
    values: Values
    recorder: Recorder
    _held: dict[str, ev.Subject] = field(default_factory=dict)

    def kept(self, value: Value) -> None:
        subject = self._held[value.kept.key] = _subject(value)
        kept = ev.ValueKept(**self._where(value.node), key=value.kept.key, subject=subject)
        self.recorder.add(kept, routine=True)

    def note_releases(self) -> None:
        for key in self._held.keys() - self.values.by_key.keys():
            subject = self._held.pop(key)
            if subject.name in {other.name for other in self._held.values()}:
                subject = subject._replace(name="")  # `%why NAME` is about the newer value
            self.recorder.add(ev.ValueReleased(key=key, subject=subject), routine=True)

    async def note_losses_early(self, node: str) -> None:
        """For the seconds between a raylet's end and Ray's telling the gateway."""
        if not self.nodes.is_dead(node):
            await self.note_losses(node)

    async def note_losses(self, node: str) -> None:
        """A value survives its node if another had fetched a copy."""

        def is_gone(holder: str) -> bool:
            return holder == node or self.nodes.is_dead(holder)

        for value in list(self.values.by_key.values()):
            chunks = [chunk for blob in value.blobs if blob.node == node for chunk in blob.chunks]
            places = await self.engine.nodes_holding(chunks) if chunks else []
            lost = any(all(map(is_gone, holders)) for holders in places)
            value.lost |= lost
            key, where = value.kept.key, self._where(node)
            if lost and not self.recorder.history().has(ev.ValueLost, key=key, node=node):
                loss = ev.ValueLost(**where, key=key, subject=_subject(value), reason="node")
                self.recorder.add(loss)
            await asyncio.sleep(0)

    def note_what_the_last_gateway_held(self) -> None:
        history, add = self.recorder.history(), self.recorder.add
        nowhere = ev.Where(node="", node_name="")
        for key, subject in {one.key: one.subject for one in history.all(ev.ValueKept)}.items():
            if not (history.has(ev.ValueReleased, key=key) or history.has(ev.Loss, key=key)):
                add(ev.ValueLost(**nowhere, key=key, subject=subject, reason="gateway"))
        for job, subject in {one.job: one.subject for one in history.all(ev.JobStarted)}.items():
            if not (history.has(ev.JobEnded, job=job) or history.has(ev.Loss, key=job)):
                add(ev.RunLost(**nowhere, key=job, job=job, subject=subject, reason="gateway"))

    def _where(self, node: str) -> ev.Where:
        return ev.Where(node=node, node_name=self.nodes.name_of(node))


def _subject(value: Value) -> ev.Subject:
    return from_origin(ev.Subject("value", value.kept.name), value.origin)
