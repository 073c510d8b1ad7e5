"""Starting, rejoining and stopping clusters, for kernels, the panel and the command line."""

import contextlib
import os
import secrets
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Literal

import psutil

from ipyray_runtime import registry
from ipyray_runtime.client.gateway import Client
from ipyray_runtime.cluster import tokens
from ipyray_runtime.cluster.shutdown import shut_down
from ipyray_runtime.errors import ClusterLost, ErrorCode, IpyrayError
from ipyray_runtime.log import suppress
from ipyray_runtime.protocol import actions
from ipyray_runtime.protocol.clock import AwakeClock
from ipyray_runtime.registry import ClusterOptions, ClusterRecord, Listener, sharing
from ipyray_runtime.registry.processes import MARKER

START_SECONDS = 120


def connect(name: str) -> Client:
    """A client of a running cluster."""
    record = registry.find(name)
    if record is None or not record.is_running():
        raise ClusterLost(f"no cluster named `{name}` is running")
    return Client(record)


def start(
    name: str,
    options: ClusterOptions,
    *,
    ray_address: str = "",
    ray_identity: str = "",
    listener: Listener | None = None,
    token: str = "",
    python: str = sys.executable,
) -> tuple[ClusterRecord, bool]:
    """Return the running cluster of this name, and whether it had to be started.

    With `ray_address`, only a gateway is started, beside that Ray cluster.
    """
    with _only_one_at_a_time(name):
        if record := registry.find(name):
            if _revive(record):
                return record.reloaded() or record, False
            if record.kind != "local" and not ray_address:
                raise _not_ours(record)
            shut_down(record, "it was lost, and a new cluster took its name")
        kind: Literal["local", "attached"] = "attached" if ray_address else "local"
        scratch = sharing.new_socket_folder()
        record = ClusterRecord(
            name=name,
            id=secrets.token_hex(8),
            kind=kind,
            address=f"unix:{scratch}/gateway",
            token=token or secrets.token_urlsafe(32),
            home=str(registry.home()),
            started=time.time(),
            python=python,
            options=options,
            scratch=scratch,
            local_disk=sharing.new_spill_folder() if sharing.is_shared(registry.home()) else "",
            ray_address=ray_address,
            ray_identity=ray_identity,
            listener=listener,
        )
        try:
            return _launch(record), True
        except BaseException:
            shut_down(record.reloaded() or record, "it did not start", normal=True)
            raise


def stop(
    record: ClusterRecord,
    *,
    force: bool = False,
    notebook: str = "",
    even_if_served: bool = False,
    before: Callable[[], None] = lambda: None,
) -> None:
    """Stop what ipyray started for a cluster. Without `force`, spare other notebooks' work.

    `before` is called once it is certain that the cluster will stop.
    """
    if record.listener and record.is_running() and not (force or even_if_served):
        raise IpyrayError(
            f"`ipyray serve` offers `{record.name}` to other notebooks at "
            f"{record.listener.address}. `%cluster detach` leaves it; a stop ends it for everyone."
        )._with_code(ErrorCode.OTHERS_HAVE_WORK)
    with _only_one_at_a_time(record.name):
        frozen = any(process.is_frozen() for process in record.processes.values())
        if record.kind != "remote" and record.is_running() and not frozen:
            with suppress(ClusterLost), Client(record) as client:
                client.act(actions.prepare_stop(force=force, notebook=notebook))
        before()
        shut_down(record.reloaded() or record, "it was stopped on request", normal=True)


@contextlib.contextmanager
def _only_one_at_a_time(name: str) -> Iterator[None]:
    import filelock  # slow to import, and only starting and stopping need it

    sharing.claim(registry.home())
    locks = registry.host_folder() / "locks"
    locks.mkdir(mode=0o700, parents=True, exist_ok=True)
    lock = filelock.FileLock(locks / registry.check_name(name), timeout=START_SECONDS + 30)
    try:
        held = lock.acquire()
    except filelock.Timeout:
        raise IpyrayError(f"another process is still starting or stopping `{name}`") from None
    with held:
        yield


def _not_ours(record: ClusterRecord) -> ClusterLost:
    """Work that was meant for a team's cluster must not run on this machine instead."""
    address = f"ipyray://{record.address}" if record.kind == "remote" else record.ray_address
    return ClusterLost(
        f"`{record.name}` is the cluster that was attached at {address}, and it does not answer. "
        f"Attach again when it is back; `%cluster stop {record.name}` forgets it, and frees the "
        "name for a local cluster."
    )


def answers(record: ClusterRecord) -> bool:
    with suppress(ClusterLost), Client(record) as client:
        client.act(actions.ping())
        return True
    return False


def _revive(record: ClusterRecord) -> bool:
    """Whether the cluster answers, if need be through a new gateway."""
    if not record.is_running():
        return False
    if answers(record):
        return True
    latest = record.reloaded()
    if not latest or not latest.gateway or not latest.supervisor or latest.supervisor.is_frozen():
        return False
    if latest.gcs and latest.gcs.is_frozen():
        return False
    latest.gateway.signal(signal.SIGKILL)  # the supervisor starts the next
    return answers(latest)


def _launch(record: ClusterRecord) -> ClusterRecord:
    record.open_record_dir()
    record.save()
    log = record.record_dir / "supervisor.log"
    with log.open("ab") as output:
        # The supervisor forks and this parent exits, so the cluster is no child of the kernel.
        subprocess.run(
            [record.python, "-m", "ipyray_runtime.cluster.supervisor", str(record.folder)],
            env=_environment(record),
            cwd=record.scratch,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            start_new_session=True,
            timeout=START_SECONDS,
        )
    clock = AwakeClock()
    deadline = clock() + START_SECONDS
    while (latest := record.reloaded()) and latest.is_running():
        if Path(record.scratch, "gateway").exists():
            return latest
        if clock() > deadline:
            raise IpyrayError(f"`{record.name}` did not start in {START_SECONDS} s; see {log}")
        time.sleep(0.01)
    failure = record.end_reason_file
    cause = failure.read_text() if failure.exists() else log.read_text(errors="replace")[-2000:]
    raise IpyrayError(f"cluster `{record.name}` did not start: {cause.strip()}")


def _environment(record: ClusterRecord) -> dict[str, str]:
    # Variables that this kernel set itself travel with its cells, and must not reach the
    # cells of other kernels. Those that configure a cluster are the exception.
    environment = {
        key: value
        for key, value in psutil.Process().environ().items()
        if not key.startswith("JPY_")
    }
    environment |= {
        key: value for key, value in os.environ.items() if key.startswith(("RAY_", "CUDA_"))
    }
    environment.pop("RAY_ADDRESS", None)
    environment.pop(tokens.VARIABLE, None)
    environment |= {
        MARKER: record.id,
        "IPYRAY_HOME": record.home,
        "SPT_NOENV": "1",  # or Ray's process titles would overwrite the marker
        "RAY_USAGE_STATS_ENABLED": "0",
        # Or, below a `uv run`, Ray uploads its directory and starts each worker through uv.
        "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
    }
    return environment | ray_access(record)


def ray_access(record: ClusterRecord) -> dict[str, str]:
    """The variables with which a process of this machine may join the cluster's Ray."""
    if record.kind != "local":
        # By default Ray refuses even another patch release.
        return {"RAY_DEFAULT_PYTHON_VERSION_MATCH_LEVEL": "minor"}
    return {
        "RAY_AUTH_MODE": "token",
        "RAY_AUTH_TOKEN_PATH": str(record.ray_token_file),
        # Despite its name, this binds every listener to loopback.
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    }
