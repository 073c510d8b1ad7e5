"""Explains to a client why it lost a cluster, from what its own machine can see."""

from ipyray_runtime.cluster.processes import ProcessId
from ipyray_runtime.cluster.registry import ClusterRecord
from ipyray_runtime.diagnosis.events import ContactLost, ProcessEnded
from ipyray_runtime.diagnosis.explainer import explain_cluster
from ipyray_runtime.diagnosis.explanation import as_message
from ipyray_runtime.diagnosis.history import History
from ipyray_runtime.diagnosis.record import Journal
from ipyray_runtime.diagnosis.redaction import keep_secret

_REPEAT_SECONDS = 10.0


def explain_loss(cluster: ClusterRecord, symptom: str) -> str:
    """The message for `ClusterLost`. It leaves an event, so that `%why` knows too."""
    keep_secret(cluster.token)
    processes = {"keeper": cluster.keeper, "gateway": cluster.gateway, "gcs_server": cluster.gcs}
    contact = ContactLost(
        cluster=cluster.name,
        symptom=symptom,
        processes={role: state_of(process) for role, process in processes.items() if process},
    )
    notes = Journal(cluster.record_dir, "notes")
    history = History([*notes, *Journal(cluster.record_dir, "events")])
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
