"""The one client of a gateway. Every call has a deadline, and every stream a heartbeat."""

import functools
import json
import operator
import os
import threading
import uuid
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Self, TypeVar, cast

# Before gRPC loads: it would log to the notebook's stderr, and its fork handlers can hang a cell
# that starts a subprocess.
os.environ.setdefault("GRPC_VERBOSITY", "NONE")
os.environ.setdefault("GRPC_ENABLE_FORK_SUPPORT", "0")

import grpc
from google.protobuf.message import Message

from ipyray_runtime.client import observer, segments
from ipyray_runtime.client.attempts import Attempts
from ipyray_runtime.client.interrupts import sparing_locks
from ipyray_runtime.client.known_state import KnownState
from ipyray_runtime.errors import ClusterLost, ErrorCode, IpyrayError
from ipyray_runtime.log import suppress
from ipyray_runtime.protocol import (
    CLUSTER_HEADER,
    CODE_TRAILER,
    HEARTBEAT_SECONDS,
    MAX_MESSAGE_BYTES,
    SILENCE_SECONDS,
    TOKEN_HEADER,
)
from ipyray_runtime.protocol import gateway_pb2 as pb
from ipyray_runtime.protocol.actions import READS, ActionCall, R
from ipyray_runtime.protocol.clock import TICK_SECONDS, AwakeClock
from ipyray_runtime.protocol.faults import to_error
from ipyray_runtime.protocol.rows import Changes
from ipyray_runtime.protocol.segments import SEGMENTS_HEADER, WHOLE_BYTES, Segmented
from ipyray_runtime.registry import ClusterRecord
from ipyray_runtime.ssh import tunnel

Reply = TypeVar("Reply", bound=Message)

_CHANNEL_OPTIONS = (
    ("grpc.max_send_message_length", MAX_MESSAGE_BYTES),
    ("grpc.max_receive_message_length", MAX_MESSAGE_BYTES),
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 500),
    ("grpc.enable_http_proxy", 0),
    ("grpc.enable_retries", 0),
    ("grpc.use_local_subchannel_pool", 1),
    ("SingleThreadedUnaryStream", 1),  # reads on the caller's thread, which saves two hand-overs
)
# TCP waits ever longer between its attempts, so after an outage a new connection is quicker.
_NETWORK_OPTIONS = (
    ("grpc.keepalive_time_ms", 2000),
    ("grpc.keepalive_timeout_ms", 4000),
    ("grpc.keepalive_permit_without_calls", 1),
    ("grpc.http2.max_pings_without_data", 0),
    ("grpc.min_reconnect_backoff_ms", 3000),  # despite its name, the limit for one attempt
)
_RETRIED = (
    grpc.StatusCode.UNAVAILABLE,
    grpc.StatusCode.CANCELLED,
    grpc.StatusCode.DEADLINE_EXCEEDED,  # gRPC's clock goes on while this process is paused
    grpc.StatusCode.NOT_FOUND,  # the gateway has dropped a message that came or went in segments
)
_FRESH_SECONDS = 3 * HEARTBEAT_SECONDS
_ONCE_SECONDS = 1.2 * HEARTBEAT_SECONDS


class TokenRefused(IpyrayError):
    """The gateway does not take the client's token."""


class ReplyStream(Iterator[Reply]):
    """Replies of one streaming call. A broken connection is bridged by calling `reopen` again."""

    def __init__(
        self, client: "Client", reopen: Callable[[Attempts], Any], reply: type[Reply]
    ) -> None:
        self._client = client
        self._reopen = reopen
        self._reply = reply
        self._call: Any = None
        self._closed = False
        self.attempts = Attempts(client, SILENCE_SECONDS)  # at the reply that is being waited for

    @sparing_locks()
    def __next__(self) -> Reply:
        attempts = self.attempts = Attempts(self._client, SILENCE_SECONDS)
        self._client._waiting.add(self)
        try:
            while not self._closed:
                try:
                    self._call = self._call or self._reopen(attempts)
                    answer = next(self._call)
                    return self._client._whole(answer, self._reply, bytearray(), attempts)
                except grpc.RpcError as error:
                    self.break_call()
                    self._call = None
                    if not self._closed:
                        attempts.failed(error)
                except BaseException:
                    self.break_call()
                    self._call = None
                    raise
            raise StopIteration
        finally:
            self._client._waiting.discard(self)

    @property
    def is_open(self) -> bool:
        return self._call is not None

    def break_call(self) -> None:
        if call := self._call:
            call.cancel()

    def close(self) -> None:
        """End the iteration; any thread may call this."""
        self._closed = True
        self.break_call()


class Client:
    """A connection to one cluster's gateway, safe to share between threads."""

    def __init__(self, cluster: ClusterRecord) -> None:
        self.cluster = cluster
        self._metadata = [(TOKEN_HEADER, cluster.token), (CLUSTER_HEADER, cluster.id)]
        if not self.local:
            self._metadata.append((SEGMENTS_HEADER, "yes"))
        self._upward, self._downward = segments.Pace(), segments.Pace()
        self._waiting: set[ReplyStream[Any]] = set()
        self.known_state = KnownState()
        self.clock = AwakeClock()
        self.heard = self.clock() - _FRESH_SECONDS
        self._closed = threading.Event()
        options = (*_CHANNEL_OPTIONS, *(() if self.local else _NETWORK_OPTIONS))
        if cluster.certificate:
            self._channel = grpc.secure_channel(
                cluster.address,
                grpc.ssl_channel_credentials(cluster.certificate.encode()),
                (*options, ("grpc.ssl_target_name_override", cluster.tls_name)),
            )
        else:
            self._channel = grpc.insecure_channel(cluster.address, options)
        self._stub: Callable[..., Any] = functools.cache(functools.partial(_stub, self._channel))
        threading.Thread(target=self._keep_time, name="ipyray-watchdog", daemon=True).start()

    @property
    def local(self) -> bool:
        """Whether the gateway is on this machine."""
        return self.cluster.kind != "remote"

    @property
    def tunnelled(self) -> bool:
        """Whether it is reached through ssh, whose link is expected to come and go."""
        return bool(self.cluster.launch and self.cluster.launch.hosts[0].name)

    def is_heard(self) -> bool:
        """Whether the gateway has lately answered anything."""
        return self.clock() - self.heard < _FRESH_SECONDS

    def outage(self) -> str:
        """What to say while the link through ssh is down; otherwise empty."""
        tunnel.attend(self.cluster, observer.current().user)
        return tunnel.outage(self.cluster)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._closed.set()
        self._channel.close()

    @sparing_locks()
    def call(
        self, method: str, request: Message, reply: type[Reply], timeout: float = SILENCE_SECONDS
    ) -> Reply:
        """Call `method`, such as "Gateway/Find". It is sent again if the connection breaks."""
        attempts, answer, fetched = Attempts(self, timeout), None, bytearray()
        while True:
            try:
                if answer is None:
                    invoke = self._method("unary_unary", method, reply)
                    sent = self._sent(request, attempts)
                    answer = invoke(sent, timeout=attempts.left, metadata=self._metadata)
                return self._whole(answer, reply, fetched, attempts)
            except grpc.RpcError as error:
                if error.code() == grpc.StatusCode.NOT_FOUND:
                    answer, fetched = None, bytearray()
                attempts.failed(error)

    @sparing_locks()
    def try_once(self, method: str, request: Message, reply: type[Reply]) -> Reply | None:
        """None if a local gateway has not answered soon: no other thread could end this wait."""
        try:
            invoke = self._method("unary_unary", method, reply)
            answer: Reply = invoke(request, timeout=_ONCE_SECONDS, metadata=self._metadata)
        except grpc.RpcError as error:
            self.raise_if_final(error)
            return None
        self.heard = self.clock()
        return answer

    def stream(
        self, request: Callable[[], tuple[str, Message]], reply: type[Reply]
    ) -> ReplyStream[Reply]:
        """`request` gives the method and its argument, anew after each broken connection."""

        def reopen(attempts: Attempts) -> Any:
            method, message = request()
            invoke = self._method("unary_stream", method, reply)
            return invoke(self._sent(message, attempts), metadata=self._metadata)

        return ReplyStream(self, reopen, reply)

    def submit(self, job: pb.JobSpec) -> "Events":
        return Events(self, job.id, 0, job)

    def watch(self, job: str, position: int = 0) -> "Events":
        return Events(self, job, position, None)

    def steer(self, steering: pb.Steering, timeout: float = SILENCE_SECONDS) -> None:
        identified = pb.Steering(request=uuid.uuid4().hex)
        identified.MergeFrom(steering)
        self.call("Gateway/Steer", identified, pb.Empty, timeout)

    def changes(self, tables: Sequence[str], since: str = "", wait: float = 0) -> Changes:
        request = pb.ChangesRequest(tables=tables, since=since, wait=wait)
        answer = self.call("Gateway/Changes", request, pb.Json, SILENCE_SECONDS + wait)
        return cast(Changes, json.loads(answer.text))

    def rows(self, table: str) -> list[dict[str, Any]]:
        changes = self.changes([table])["tables"].get(table)
        return list(changes["put"].values()) if changes else []

    def act(self, call: ActionCall[R], timeout: float = SILENCE_SECONDS) -> R:
        action = pb.Action(name=call.name, arguments=json.dumps(call.arguments))
        if call.name not in READS:
            action.request = call.request or uuid.uuid4().hex
        return cast(R, json.loads(self.call("Gateway/Act", action, pb.Json, timeout).text))

    def lost(self, symptom: str) -> ClusterLost:
        from ipyray_runtime.client.loss import explain_loss

        return ClusterLost(explain_loss(self.cluster.reloaded() or self.cluster, symptom))

    def silent(self, seconds: float = SILENCE_SECONDS) -> ClusterLost:
        if words := tunnel.outage(self.cluster):
            return ClusterLost(
                f"{words}, and nothing has crossed it for {seconds:.0f} s. Cluster "
                f"`{self.cluster.name}` may well be running, and the next cell tries again."
            )
        return self.lost(f"its gateway has not answered for {seconds:.0f} s")

    def _sent(self, request: Message, attempts: Attempts) -> Message | Segmented:
        """What to put in the call. A large request goes ahead of it."""
        if self.local or request.ByteSize() <= WHOLE_BYTES:
            return request
        moved = functools.partial(attempts.moved, sending=True)
        return segments.send(self._begin, self._upward, request.SerializeToString(), moved)

    def _whole(
        self, answer: Reply | Segmented, reply: type[Reply], into: bytearray, attempts: Attempts
    ) -> Reply:
        if not isinstance(answer, Segmented):
            attempts.answered()
            return answer
        moved = functools.partial(attempts.moved, sending=False)
        return reply.FromString(segments.fetch(self._begin, self._downward, answer, into, moved))

    def _begin(self, method: str, segment: pb.Segment) -> Any:
        invoke = self._method("unary_unary", f"Segments/{method}", pb.Segment)
        return invoke.future(segment, timeout=SILENCE_SECONDS, metadata=self._metadata)

    def _method(self, shape: str, method: str, reply: type[Message]) -> Any:
        if self._closed.is_set():
            raise ClusterLost(f"this notebook has left cluster `{self.cluster.name}`")
        return self._stub(shape, method, reply)

    def raise_if_final(self, error: grpc.RpcError) -> None:
        """If no later attempt could succeed."""
        code, details = error.code(), error.details() or ""
        if code == grpc.StatusCode.ABORTED:
            name, _, message = details.partition(": ")
            if name == ClusterLost.__name__:
                raise self.lost(message) from None
            trailers: dict[str, Any] = dict(error.trailing_metadata() or ())  # type: ignore[arg-type]
            fault = pb.Fault(error=name, message=message, code=trailers.get(CODE_TRAILER, ""))
            raise to_error(fault) from None
        if refusal := _refusal(self.cluster, code, details):
            raise refusal from None
        if code not in _RETRIED:
            raise IpyrayError(f"cluster `{self.cluster.name}` refused: {details}") from None
        if not self.cluster.is_running():
            raise self.lost("its processes have ended") from None

    def _keep_time(self) -> None:
        """Keeps the clock going, and breaks the streams that are silent."""
        while not self._closed.wait(TICK_SECONDS):
            tunnel.keep(self.cluster)
            moment = self.clock()
            for stream in self._waiting.copy():
                if moment >= stream.attempts.deadline:
                    stream.break_call()


def _stub(channel: grpc.Channel, shape: str, method: str, reply: type[Message]) -> Any:
    serialize = operator.methodcaller("SerializeToString")

    def read(data: bytes) -> Message | Segmented:
        return Segmented.found_in(data) or reply.FromString(data)

    return getattr(channel, shape)(f"/ipyray.{method}", serialize, read)


def _refusal(cluster: ClusterRecord, code: grpc.StatusCode, details: str) -> IpyrayError | None:
    """For what no second attempt would change."""
    gateway = f"the gateway at {cluster.address}"
    if code == grpc.StatusCode.UNAUTHENTICATED:
        return TokenRefused(
            f"{gateway} refused this client: {details}. Attach again, with the token from the "
            "file that `ipyray serve` names."
        )
    if code == grpc.StatusCode.FAILED_PRECONDITION:
        return ClusterLost(
            f"cluster `{cluster.name}` has ended, and {gateway} serves a new one. "
            "`%cluster attach` joins that; the notebook's variables are safe."
        )
    if code == grpc.StatusCode.UNIMPLEMENTED:
        return IpyrayError(
            f"what listens at {cluster.address} is no gateway of this ipyray release"
        )
    if code == grpc.StatusCode.UNAVAILABLE and "CERTIFICATE_VERIFY_FAILED" in details:
        return IpyrayError(
            f"{gateway} shows another certificate than the one that was pinned, so nothing was "
            "sent. If it has a new one, attach again with the line that `ipyray serve` printed."
        )
    return None


class Events(Iterator[pb.Batch]):
    """A job's events, each exactly once, until it has finished. An empty batch is a heartbeat."""

    def __init__(self, client: Client, job: str, position: int, spec: pb.JobSpec | None) -> None:
        self.position = position
        self._client, self._job = client, job
        self._unconfirmed = spec
        self._finished = False
        self._stream = client.stream(self._request, pb.Batch)

    @property
    def is_uploading(self) -> bool:
        """Whether a large submission is still on its way."""
        return bool(self._unconfirmed and self._stream.attempts.moving and not self._stream.is_open)

    def _request(self) -> tuple[str, Message]:
        if self._unconfirmed:
            return "Gateway/Submit", self._unconfirmed
        return "Gateway/Watch", pb.Cursor(job=self._job, position=self.position)

    def __next__(self) -> pb.Batch:
        if self._finished:
            # Read the call's end: gRPC never frees a call that is only cancelled.
            if self._stream.is_open:
                with suppress(IpyrayError), observer.observed_by():
                    next(self._stream, None)
            self.close()
            raise StopIteration
        batch = self._submit(self._unconfirmed) if self._unconfirmed else next(self._stream)
        self._unconfirmed = None
        self.position = batch.position
        self._finished = bool(batch.events) and batch.events[-1].HasField("finished")
        return batch

    def _submit(self, spec: pb.JobSpec) -> pb.Batch:
        known = self._client.known_state
        whole = known.shorten(spec)
        try:
            batch = self._first_batch(spec)
        except IpyrayError as error:
            if error._code != ErrorCode.SEND_WHOLE:
                raise
            known.restore(spec, whole)
            batch = self._first_batch(spec)
        known.note_taken(spec.id, whole)
        return batch

    def _first_batch(self, spec: pb.JobSpec) -> pb.Batch:
        # A stream costs more than a plain call, but over a network a second call costs more still.
        if self._client.local and spec.kind == pb.JobSpec.WAITED and not spec.mapped:
            batch = self._client.try_once("Gateway/SubmitOnce", spec, pb.Batch)
            if batch is not None:
                return batch
        return next(self._stream)

    def close(self) -> None:
        self._stream.close()
