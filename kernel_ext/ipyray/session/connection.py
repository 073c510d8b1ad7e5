"""This process's place on one cluster."""

import threading
from collections.abc import Callable
from pathlib import Path

from humanfriendly import format_timespan

from ipyray.session.asking import PresentUser
from ipyray.session.node_survey import NodeSurvey
from ipyray_runtime.client import observer
from ipyray_runtime.client.gateway import Client
from ipyray_runtime.client.presence import Presence
from ipyray_runtime.errors import IpyrayError
from ipyray_runtime.log import suppress
from ipyray_runtime.process_state.process import working_directory
from ipyray_runtime.process_state.workdir import Workdir
from ipyray_runtime.protocol import actions
from ipyray_runtime.protocol import gateway_pb2 as pb
from ipyray_runtime.record.redaction import keep_secret
from ipyray_runtime.registry import ClusterRecord

_FAREWELL_SECONDS = 1.5
_KINDS = {
    pb.Holding.JOB: "job",
    pb.Holding.ACTOR: "actor",
    pb.Holding.VALUE: "kept value",
    pb.Holding.SWEEP: "sweep",
}


def in_thread(call: Callable[[], object]) -> threading.Thread:
    """For a call to the gateway whose failure changes nothing in the notebook."""

    def send() -> None:
        with suppress(IpyrayError):
            call()

    sender = threading.Thread(target=send, name="ipyray-send", daemon=True)
    sender.start()
    return sender


class _Patience(observer.CallObserver):
    """For a cell that begins while the link is down, and has no status line yet."""

    def __init__(self, grace: float) -> None:
        self.grace, self.user, self._said = grace, PresentUser(), False

    def link_is_down(self, words: str) -> None:
        if not self._said:
            self._said = True
            limit = format_timespan(self.grace)
            print(f"{words[0].upper()}{words[1:]}; waiting for it, for up to {limit}.", flush=True)


class Connection:
    def __init__(self, cluster: ClusterRecord, hello: pb.Hello, grace: float) -> None:
        self.cluster = cluster
        self.asked_for, self._kernel = hello.notebook, hello.kernel
        self._first_folder = working_directory() or "/"
        keep_secret(cluster.token)
        self.client = Client(cluster)
        try:
            with observer.observed_by(_Patience(grace)):
                self.presence = Presence(self.client, hello)
        except BaseException:
            self.client.close()
            raise
        self._gateway = self.presence.heartbeat.gateway
        self.node_survey = NodeSurvey(self.client, hello.kernel)

    @property
    def notebook(self) -> str:
        return self.presence.heartbeat.notebook

    def workdir(self, *, force: bool) -> Workdir | None:
        """None where cells run in the notebook's own folder, or in a worker's private one."""
        if not (launch := self.cluster.launch):
            return None
        if not launch.options.workdir:
            return None if self.node_survey.shared_disk else Workdir(force=force)
        here = Path(working_directory() or self._first_folder)
        base = self._first_folder if here.is_relative_to(self._first_folder) else str(here)
        return Workdir(launch.options.workdir, base, force)

    def await_link(self, grace: float) -> None:
        if self.client.tunnelled and not self.presence.is_fresh():
            with observer.observed_by(_Patience(grace)):
                self.client.act(actions.ping())
            self.presence.forget_failure()

    def take_notices(self) -> list[str]:
        """What the user has not been told yet. Raises if the cluster is lost."""
        gateway, notices = self.presence.latest().gateway, self.presence.notices
        if gateway != self._gateway:
            self._gateway = gateway
            notices.append(
                f"The gateway of cluster `{self.cluster.name}` was replaced. Actors and sweeps "
                "live on; jobs and kept values were lost. `%why` says more."
            )
        return [notices.popleft() for _ in range(len(notices))]

    def describe_holdings(self) -> str:
        listed = [
            f"`{holding.name}` ({', '.join(filter(None, [_KINDS[holding.kind], holding.state]))})"
            for holding in self.find()
            if holding.state != "dead"
        ]
        if not listed:
            return ""
        more = f" and {len(listed) - 20} more" if len(listed) > 20 else ""
        return f'Still there: {", ".join(listed[:20])}{more}. ipyray.get("name") returns one.'

    def find(self, name: str = "", notebook: str = "") -> list[pb.Holding]:
        lookup = pb.Lookup(notebook=notebook or self.notebook, name=name)
        return list(self.client.call("Gateway/Find", lookup, pb.Holdings).holdings)

    def release(self, keys: list[str]) -> None:
        """Waits only briefly, so that a frozen cluster cannot hold up a local cell."""
        lookup = pb.Lookup(keys=keys)
        in_thread(lambda: self.client.call("Gateway/Release", lookup, pb.Empty, timeout=60)).join(
            0.2
        )

    def close(self) -> None:
        self.presence.close()
        if self.client.tunnelled:
            with suppress(IpyrayError):
                self.client.act(actions.note_kernel_end(kernel=self._kernel), _FAREWELL_SECONDS)
        self.client.close()
