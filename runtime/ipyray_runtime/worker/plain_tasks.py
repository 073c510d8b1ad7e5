"""Sends what plain Ray tasks and actors print to the run that began them."""

import functools
from types import ModuleType

from ipyray_runtime.engine import private_exports
from ipyray_runtime.log import suppress
from ipyray_runtime.protocol import gateway_pb2 as pb
from ipyray_runtime.shipping.context import Call
from ipyray_runtime.worker.capture import routing
from ipyray_runtime.worker.link import link_for


def install(_ray: ModuleType | None = None) -> None:
    private_exports.send_origins(_origin)


def _origin() -> Call | None:
    if (run := routing.audience().origin) is None:
        return None
    return Call(_arrive, (run.run, run.link, run.link_secret))


def _arrive(*origin: str) -> tuple[str, ...]:
    private_exports.receive_origins(_begin)
    install()  # for the tasks that this one starts
    return origin


def _begin(origin: tuple[str, str, str]) -> None:
    run = pb.Assignment(run=origin[0], link=origin[1], link_secret=origin[2])
    if routing.audience().origin != run:
        routing.set_idle_sink(functools.partial(_send, run), routing.Audience(origin=run))


def _send(run: pb.Assignment, output: pb.Output) -> None:
    """The log has it too, since the run may have ended."""
    if output.kind in (pb.Output.STDOUT, pb.Output.STDERR):
        routing.write_to_log(output.text)
    with suppress(OSError):
        link = link_for(run)
        # With a receipt, it is in the gateway before the task's result can end the cell.
        message = pb.FromWorker(run=run.run, event=pb.Event(output=output), wants_receipt=True)
        link.wait_for_receipt(link.send(message))
