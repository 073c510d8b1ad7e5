"""Runs the notebook's setups, each once in this process, before the first run that brings it."""

import threading
from typing import Any

from ipyray_runtime import shipping
from ipyray_runtime.process_state import AppliedState
from ipyray_runtime.protocol import CALL_FUNCTION
from ipyray_runtime.protocol import gateway_pb2 as pb
from ipyray_runtime.shipping import setup_values
from ipyray_runtime.worker import shell
from ipyray_runtime.worker.attachments import Attachments
from ipyray_runtime.worker.capture import routing

_lock = threading.Lock()
_versions: dict[str, int] = {}
# Their changes to modules are undone after each run, like any, and so are made anew for the next.
_edits: dict[str, list[Any]] = {}


def edits() -> list[Any]:
    return [edit for each in _edits.values() for edit in each]


def is_due(work: pb.Work) -> bool:
    return any(map(_is_new, work.setups))


def _is_new(setup: pb.Setup) -> bool:
    # An old job may call an actor that has had a later version.
    return setup.version > _versions.get(setup.name, 0)


def run_due(work: pb.Work, attachments: Attachments, cpus: float, *, in_living_actor: bool) -> None:
    """The notebook has shown their output already."""
    with _lock, routing.diverted(lambda *_: None):
        for setup in filter(_is_new, work.setups):
            namespace: dict[str, Any] = {"__name__": "__main__"}
            state = attachments.open(setup.process_state)
            with AppliedState(
                state, namespace, cpus, None, in_living_actor, work.credentials
            ) as applied:
                try:
                    _run(setup, attachments.open(setup.inputs), namespace, applied)
                    _edits[setup.name] = [it.value for it in applied.edits_to_return()(())]
                except Exception as error:
                    error.add_note(
                        f"Raised by the setup `{setup.name}`, which a worker runs before its first "
                        "work. Mend it, and run it again."
                    )
                    raise
                finally:
                    if not in_living_actor:
                        applied.undo_edits()
            _publish(setup, namespace)


def _run(
    setup: pb.Setup, inputs: shipping.Payload, namespace: dict[str, Any], applied: AppliedState
) -> None:
    loaded = shipping.unpack(inputs, namespace, track=False)
    applied.take_edits([*edits(), *loaded.edits])
    if setup.source:
        shell.run_cell(setup.source, setup.filename, namespace)
    else:
        setup_values.run_function(loaded.call[CALL_FUNCTION], namespace)


def _publish(setup: pb.Setup, namespace: dict[str, Any]) -> None:
    values = {name: namespace[name] for name in setup.own if name in namespace}
    earlier, variables = setup_values.replace(setup.name, values), shell.main_namespace()
    for name in earlier.keys() & values.keys():
        if variables.get(name) is earlier[name]:  # an actor's
            variables[name] = values[name]
    _versions[setup.name] = setup.version
