"""Explains to a client why it lost a cluster, from what its own machine can see."""

from ipyray_runtime.explain.explainer import explain_cluster
from ipyray_runtime.explain.explanation import as_message
from ipyray_runtime.explain.history import History
from ipyray_runtime.record.events import ContactLost, ProcessEnded
from ipyray_runtime.record.files import EventFile
from ipyray_runtime.record.redaction import keep_secret
from ipyray_runtime.registry import ClusterRecord
from ipyray_runtime.registry.processes import ProcessId

_REPEAT_SECONDS = 10.0


def explain_loss(cluster: ClusterRecord, symptom: str) -> str:
    """The message for `ClusterLost`. It leaves an event, so that `%why` knows too."""
    keep_secret(cluster.token)
    contact = ContactLost(
        cluster=cluster.name,
        symptom=symptom,
        processes={role: state_of(process) for role, process in cluster.processes.items()},
    )
    notes = EventFile(cluster.record_dir, "notes")
    history = History([*notes, *EventFile(cluster.record_dir, "events")])
    # A panel that keeps asking must not fill the record.
    last = history.last(ContactLost, symptom=symptom)
    ended = history.last(ProcessEnded)
    since = max(contact.time - _REPEAT_SECONDS, ended.time if ended else 0)
    if not (last and last.processes == contact.processes and last.time > since):
        notes.append(contact)
    explanation = explain_cluster(history, contact)
    return as_message(explanation) if explanation else symptom


def state_of(process: ProcessId) -> str:
    return "stopped" if process.is_frozen() else "running" if process.is_alive() else "gone"
