"""Follows kept values, so that the record can tell one that was released from one that was lost."""

import asyncio

from ipyray_runtime.engine.interface import Engine
from ipyray_runtime.gateway.monitor.recorder import Recorder
from ipyray_runtime.gateway.monitor.worker_index import from_origin
from ipyray_runtime.gateway.nodes import Nodes
from ipyray_runtime.gateway.values import Value, Values
from ipyray_runtime.record import events as ev


class ValueWatch:
    def __init__(self, engine: Engine, nodes: Nodes, values: Values, recorder: Recorder) -> None:
        self._engine, self._nodes, self._values = engine, nodes, values
        self._recorder = recorder
        self._held: dict[str, ev.Subject] = {}

    def kept(self, value: Value) -> None:
        subject = self._held[value.kept.key] = _subject(value)
        node_name = self._nodes.name_of(value.node)
        kept = ev.ValueKept(
            node=value.node, node_name=node_name, key=value.kept.key, subject=subject
        )
        self._recorder.add(kept, routine=True)

    def note_releases(self) -> None:
        for key in self._held.keys() - self._values.by_key.keys():
            subject = self._held.pop(key)
            if subject.name not in {other.name for other in self._held.values()}:
                self._recorder.add(ev.ValueReleased(key=key, subject=subject), routine=True)
            else:  # its name has a new bearer, whose story this must not end
                self._recorder.add(
                    ev.ValueReleased(key=key, subject=subject._replace(name="")), routine=True
                )

    async def note_losses_early(self, node: str) -> None:
        """For the seconds between a raylet's end and the gateway's hearing of it from Ray."""
        if not self._nodes.is_dead(node):
            await self.note_losses(node)

    async def note_losses(self, node: str) -> None:
        """A value survives its node if another had fetched a copy."""

        def is_gone(holder: str) -> bool:
            return holder == node or self._nodes.is_dead(holder)

        for value in list(self._values.by_key.values()):
            chunks = [chunk for blob in value.blobs if blob.node == node for chunk in blob.chunks]
            places = await self._engine.nodes_holding(chunks) if chunks else []
            lost = any(all(map(is_gone, holders)) for holders in places)
            value.lost |= lost
            if lost and not self._recorder.history().has(
                ev.ValueLost, key=value.kept.key, node=node
            ):
                self._recorder.add(
                    ev.ValueLost(
                        node=node,
                        node_name=self._nodes.name_of(node),
                        key=value.kept.key,
                        subject=_subject(value),
                        reason="node",
                    )
                )
            await asyncio.sleep(0)

    def note_what_the_last_gateway_held(self) -> None:
        history = self._recorder.history()
        for kept in {one.key: one for one in history.all(ev.ValueKept)}.values():
            if not (
                history.has(ev.ValueReleased, key=kept.key) or history.has(ev.Loss, key=kept.key)
            ):
                self._recorder.add(
                    ev.ValueLost(
                        node="", node_name="", key=kept.key, subject=kept.subject, reason="gateway"
                    )
                )
        for job in list(history.all(ev.JobStarted)):
            if not (history.has(ev.JobEnded, job=job.job) or history.has(ev.Loss, key=job.job)):
                self._recorder.add(
                    ev.RunLost(
                        node="",
                        node_name="",
                        key=job.job,
                        job=job.job,
                        subject=job.subject,
                        reason="gateway",
                    )
                )


def _subject(value: Value) -> ev.Subject:
    return from_origin(ev.Subject("value", value.kept.name), value.origin)
