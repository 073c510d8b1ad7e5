"""Where the copies of stored objects are, by an experimental API of Ray's."""

from pathlib import Path

import ray
from ray.experimental import get_local_object_locations

from ipyray_runtime.engine.interface import Stored


def nodes_holding(objects: list[Stored]) -> list[list[str]]:
    """The ids of the nodes, for each object that is in a store and not in its owner's memory."""
    here = ray.get_runtime_context().get_node_id()
    return [
        [] if here in place["node_ids"] and _is_error(stored) else place["node_ids"]
        for stored, place in get_local_object_locations(objects).items()
        if (place["object_size"] or 0) > 100 * 1024
    ]


def _is_error(stored: Stored) -> bool:
    """In place of a lost object, its owner stores an error, which Ray counts as a copy."""
    try:
        ray.get(stored, timeout=2)
    except ray.exceptions.RayError as error:
        return not isinstance(error, ray.exceptions.GetTimeoutError)
    return False


def node_folder() -> Path:
    """A name for a folder of this node's own, which goes with Ray's other files."""
    session = ray._private.worker._global_node.get_session_dir_path()
    return Path(session, f"ipyray-{ray.get_runtime_context().get_node_id()[:16]}")


def gpu_slots() -> list[int]:
    """This worker's GPUs by their places among its node's, as the raylet allots them."""
    held = ray._private.worker.global_worker.core_worker.resource_ids()
    gpus = (held[name] for name in held if name.partition("_group_")[0] == "GPU")
    return sorted({slot for slots in gpus for slot, _ in slots})
