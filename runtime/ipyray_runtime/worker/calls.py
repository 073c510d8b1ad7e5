"""Calls from a worker to an actor. They go straight through Ray, not through the gateway."""

import contextlib
import json
import sys
import uuid
from collections.abc import Iterator, Sequence
from contextvars import ContextVar
from typing import Any

from ipyray_runtime import references, shipping
from ipyray_runtime.engine import inside
from ipyray_runtime.engine.interface import EngineError
from ipyray_runtime.errors import ActorDied, IpyrayError
from ipyray_runtime.protocol import CALL_ARGUMENTS, plain
from ipyray_runtime.protocol import gateway_pb2 as pb
from ipyray_runtime.protocol.naming import current_among, ray_namespace, replica_name
from ipyray_runtime.protocol.payloads import large_pieces, setup_payloads
from ipyray_runtime.worker.attachments import Attached, Attachments
from ipyray_runtime.worker.capture import routing
from ipyray_runtime.worker.link import current_link

# The replicas that can take no call until the present one has ended. With OCCUPIED before it, a
# name stands for just one of that replica's places.
OCCUPIED = "+"
_blocked: ContextVar[Sequence[str]] = ContextVar("ipyray_blocked_actors", default=())
# The run's setups, with the chunks that came with it. An actor that it calls may not have had them.
_Setups = tuple[Sequence[pb.Setup], Attached]
_setups: ContextVar[_Setups] = ContextVar("ipyray_setups")
_handles: dict[tuple[str, str], Any] = {}


@contextlib.contextmanager
def serving(blocked: Sequence[str] = (), setups: _Setups = ((), {})) -> Iterator[None]:
    """Around each run. An actor is looked up once a run, as it may have been replaced since."""
    _handles.clear()
    with (
        references.meanwhile(_blocked, blocked),
        references.meanwhile(_setups, setups),
    ):
        yield


class ActorCall:
    """One call to one replica, sent as it is made."""

    def __init__(
        self,
        cluster: str,
        target: pb.ActorTarget,
        rank: int,
        call: pb.Call,
        arguments: tuple[tuple[Any, ...], dict[str, Any]],
        *,
        waits: bool,
    ) -> None:
        self._actor = target.name
        self._replica = replica_name(target.notebook, target.name, rank)
        self._key = (ray_namespace(cluster), self._replica)
        self._id = uuid.uuid4().hex
        self._namespace = vars(sys.modules["__main__"])
        self._attachments = Attachments({})
        if waits:
            self._refuse_to_wait_on_itself()
        self._sent = shipping.pack(
            (),
            self._namespace,
            extra={CALL_ARGUMENTS: arguments},
            reducers=self._attachments.reducers,
        )
        work = pb.Work(call=call, inputs=self._attachments.outgoing.add(self._sent.payload))
        work.call.waiting.extend(_blocked.get() if waits else ())
        setups, arrived = _setups.get(((), {}))
        work.setups.extend(setup for setup in setups if setup.notebook == target.notebook)
        chunks = {it.digest: arrived[it.digest] for it in large_pieces(setup_payloads(work.setups))}
        handle = _handles.get(self._key) or _find(*self._key)
        if handle is None:
            raise self._died()
        _handles[self._key] = handle
        self._reply = handle.call.remote(
            self._id, work.SerializeToString(), self._attachments.to_pass() | chunks
        )

    def done(self) -> bool:
        return inside.first_ready([self._reply], 0) is not None

    def cancel(self) -> None:
        if link := current_link():
            link.send(pb.FromWorker(run=self._id, interrupt_on=self._replica))

    @staticmethod
    def first_of(calls: "Sequence[ActorCall]", timeout: float | None) -> "ActorCall | None":
        """The first to end, or None if none does in time."""
        for call in calls:
            call._refuse_to_wait_on_itself()
        ready = inside.first_ready([call._reply for call in calls], timeout)
        return None if ready is None else calls[ready]

    def ending(self) -> pb.Ending:
        """Also shows its output, as this run's own."""
        try:
            data, self._attachments.arrived = inside.fetch(self._reply)
        except EngineError:
            _handles.pop(self._key, None)
            raise self._died() from None
        ending = pb.Ending.FromString(data)
        for shown in ending.outputs:
            _show(shown)
        return ending

    def open(self, payload: pb.Payload) -> shipping.Payload:
        return self._attachments.open(payload)

    def value(self, ending: pb.Ending) -> Any:
        if ending.result.plain:
            return plain.load(ending.result)
        with references.resolving(self._attachments.resolve):
            applied = self._sent.apply(self.open(ending.result), lambda *_: None)
        for note in applied.notes:
            print(note)
        return applied.value

    def _refuse_to_wait_on_itself(self) -> None:
        blocked = [name for name in _blocked.get() if not name.startswith(OCCUPIED)]
        if self._replica in blocked:
            cycle = [*blocked[blocked.index(self._replica) :], self._replica]
            path = " -> ".join(f"`{json.loads(name)[0]}`" for name in cycle)
            raise IpyrayError(
                f"this call would wait on itself for ever ({path}): the actor has no room for "
                "another call. Call the method directly, or give the actor more --concurrency."
            )

    def _died(self) -> ActorDied:
        link = current_link()
        question = pb.FromWorker(explain_death_of=self._replica)
        cause = link.ask(question, timeout=8).decode() if link else ""
        return ActorDied(cause or f"`{self._actor}` is not alive; `%why {self._actor}` says why")


def _find(namespace: str, replica: str) -> Any | None:
    return inside.find_actor(replica, namespace) or inside.find_actor(
        current_among(replica, inside.actor_names(namespace)), namespace
    )


def _show(shown: pb.Output) -> None:
    if shown.kind == pb.Output.STDOUT:
        sys.stdout.write(shown.text)
    elif shown.kind == pb.Output.STDERR:
        sys.stderr.write(shown.text)
    else:
        routing.publish(shown.kind, json.loads(shown.text))
