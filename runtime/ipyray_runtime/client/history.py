"""Gets a cluster's record for a client: fresh if the gateway answers, and from disk if not."""

from pathlib import Path

from ipyray_runtime import registry
from ipyray_runtime.client.gateway import Client
from ipyray_runtime.client.loss import explain_loss
from ipyray_runtime.errors import ClusterLost
from ipyray_runtime.explain.history import History
from ipyray_runtime.log import suppress
from ipyray_runtime.protocol import actions
from ipyray_runtime.record.files import EventFile, from_dict, read_record
from ipyray_runtime.record.redaction import keep_environment_secret, keep_secret
from ipyray_runtime.registry import ClusterRecord


def gather(cluster: ClusterRecord, name: str = "", notebook: str = "") -> History:
    """First has the gateway look at the live work that goes by `name`, or at all that waits."""
    keep_secret(cluster.token)
    keep_environment_secret()
    latest = cluster if cluster.kind == "remote" else cluster.reloaded()
    if latest and not latest.is_running():
        explain_loss(latest, "its processes have ended")
    elif latest and any(one and one.is_frozen() for one in (latest.gateway, latest.gcs)):
        explain_loss(latest, "it is not answering")
    elif latest:
        # A lost cluster leaves its own event.
        with suppress(ClusterLost), Client(latest) as client:
            client.act(actions.update_record(name=name, notebook=notebook))
            if not client.local:
                events = filter(None, map(from_dict, client.act(actions.read_record())))
                EventFile(cluster.record_dir, "events").replace(events)
    return History(read_record(cluster.record_dir))


def last_record(name: str = "") -> Path | None:
    """The folder of the latest cluster of that name, or of any, whether it runs or not."""
    records = registry.home() / "records"
    folders = (records / registry.check_name(name)).glob("*") if name else records.glob("*/*")
    journals = [journal for folder in folders for journal in folder.glob("*.jsonl")]
    return max(journals, key=lambda file: file.stat().st_mtime).parent if journals else None


def gather_folder(folder: Path, name: str = "", notebook: str = "") -> History:
    cluster = registry.find(folder.parent.name)
    if cluster and cluster.id == folder.name:
        return gather(cluster, name, notebook)
    keep_environment_secret()
    return History(read_record(folder))
