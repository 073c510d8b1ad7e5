"""The process that owns a cluster's other processes.

It starts Ray's nodes, notes how each process ends, and replaces a gateway that has died.
Ray's processes are its children and not the gateway's, so actors survive the gateway.
"""

import json
import logging
import os
import signal
import socket
import subprocess
import sys
from dataclasses import replace
from multiprocessing.connection import Pipe, wait
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ipyray_runtime import log, registry
from ipyray_runtime.cluster.node import run_node
from ipyray_runtime.log import suppress
from ipyray_runtime.protocol.framing import frame, receive
from ipyray_runtime.registry import ClusterRecord, LocalNode
from ipyray_runtime.registry.processes import ProcessId

if TYPE_CHECKING:
    from ipyray_runtime.engine.private_nodes import LocalRay

GATEWAY_ATTEMPTS = 3


class Stop(BaseException):
    """Ends the cluster. The arguments say why, and whether that is no failure.

    A signal's handler raises it anywhere, and `logging` would swallow an `Exception`.
    """


class Supervisor:
    def __init__(self, record: ClusterRecord) -> None:
        self._record = record
        self._ray: LocalRay | None = None
        self._raylets: dict[str, subprocess.Popen[bytes]] = {}
        self._killed_on_request: set[str] = set()
        self._failed_gateways = 0
        self._gateway_pids: set[int] = set()
        self._gateway, self._pipe = self._start_gateway()

    def run(self) -> None:
        # The gateway is importing Ray meanwhile, and waits for the address.
        if self._record.kind == "local":
            self._start_ray()
        self._publish()
        while True:
            if wait([self._pipe], timeout=0.2):
                self._serve_gateway()
            self._check_ray()
            self._check_gateway()
            if self._ray:
                self._ray.forward_prints_if_wanted(self._gateway_pids)

    def _start_ray(self) -> None:
        from ipyray_runtime.engine.private_nodes import LocalRay

        record = self._record
        place = Path(record.scratch), record.disk / "spill"
        self._ray = LocalRay(*place, record.options, record.node_ip)
        for _ in range(record.options.nodes or 1):
            self._add_node({})
        record.ray_address = self._ray.address
        record.cpus_per_node = self._ray.cpus_for(record.options)
        record.gcs = ProcessId.of(self._ray.gcs.pid)

    def _add_node(self, changes: dict[str, Any]) -> None:
        assert self._ray
        nodes = self._record.nodes
        name = f"worker-{len(nodes)}" if nodes else "head"
        node_id, raylet, log_file = self._ray.add_node(
            name, replace(self._record.options, **changes)
        )
        self._raylets[node_id] = raylet
        nodes.append(LocalNode(name, node_id, ProcessId.of(raylet.pid), str(log_file)))

    def _start_gateway(self) -> "tuple[subprocess.Popen[bytes], socket.socket]":
        ours, theirs = socket.socketpair()
        Path(self._record.scratch, "gateway").unlink(missing_ok=True)
        arguments = [str(theirs.fileno()), str(self._record.folder)]
        with theirs, (self._record.record_dir / "gateway.log").open("ab") as output:
            gateway = subprocess.Popen(
                [sys.executable, "-m", "ipyray_runtime.gateway", *arguments],
                pass_fds=[theirs.fileno()],
                stdout=output,
                stderr=output,
            )
        self._gateway_pids.add(gateway.pid)
        self._record.gateway = ProcessId.of(gateway.pid)
        return gateway, ours

    def _publish(self, problem: str = "") -> None:
        self._record.save()
        with suppress(OSError):
            self._pipe.sendall(frame(problem.encode()))

    def _serve_gateway(self) -> None:
        try:
            verb, argument = json.loads(receive(self._pipe))
        except (EOFError, OSError):
            log.ignored()
            self._gateway.kill()
            self._gateway.wait()
            return
        if verb == "stop":
            raise Stop(*argument)
        problem = ""
        if verb == "ready":
            self._failed_gateways = 0
            self._record.ray_address = argument
        elif verb == "add-node":
            try:
                self._add_node(argument)
            except Exception as error:
                problem = str(error) or type(error).__name__
        elif verb == "kill-node":
            self._killed_on_request.add(argument)
            self._raylets[argument].kill()
        self._publish(problem)

    def _check_ray(self) -> None:
        if self._ray is None:
            return
        if self._ray.gcs.poll() is not None:
            self._note_end("gcs_server", self._ray.gcs, self._record.ray_logs / "gcs_server.out")
            raise Stop("Ray's control server (gcs_server) died")
        for node in self._record.nodes:
            raylet = self._raylets.get(node.id)
            if raylet and raylet.poll() is not None:
                del self._raylets[node.id]
                self._note_end("raylet", raylet, Path(node.log), node)
                if node.name == "head":
                    raise Stop("the head node's raylet died")

    def _check_gateway(self) -> None:
        if self._gateway.poll() is None:
            return
        self._note_end("gateway", self._gateway, self._record.record_dir / "gateway.log")
        self._failed_gateways += 1
        if self._failed_gateways > GATEWAY_ATTEMPTS:
            raise Stop("its gateway could not be started")
        self._pipe.close()
        self._gateway, self._pipe = self._start_gateway()
        self._publish()

    def _note_end(
        self,
        role: str,
        process: "subprocess.Popen[bytes]",
        log_file: Path,
        node: LocalNode | None = None,
    ) -> None:
        from ipyray_runtime.record.supervisor_notes import process_ended

        process_ended(
            self._record.record_dir,
            role=role,
            node_id=node.id if node else "",
            node_name=node.name if node else "",
            pid=process.pid,
            returncode=process.returncode,
            log=log_file,
            asked=node is not None and node.id in self._killed_on_request,
        )


def _stop_on_signal(number: int, _frame: object) -> None:
    raise Stop(f"its supervisor process got {signal.Signals(number).name}")


def main(folder: Path) -> None:
    record = registry.read(folder)
    assert record
    saved, tell_parent = Pipe(duplex=False)
    if os.fork():
        # Whoever started this process reads the supervisor's pid as soon as it exits.
        tell_parent.close()
        wait([saved])
        os._exit(0)
    with saved, tell_parent:
        record.supervisor = ProcessId.of(os.getpid())
        record.save()
    signal.signal(signal.SIGTERM, _stop_on_signal)
    log.send_to(logging.StreamHandler())
    reason, normal = "its supervisor process failed", False
    try:
        if record.kind == "node":
            raise Stop(run_node(record))
        Supervisor(record).run()
    except Stop as stop:
        reason, normal = stop.args[0], any(stop.args[1:])
    except Exception as error:
        log.logger.exception("the supervisor failed")
        reason = f"{type(error).__name__}: {error}"
    finally:
        from ipyray_runtime.cluster.shutdown import shut_down

        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        shut_down(record, reason, normal=normal)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
