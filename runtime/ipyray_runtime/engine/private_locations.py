"""Where the copies of stored objects are, by an experimental API of Ray's."""

from ray.experimental import get_local_object_locations

from ipyray_runtime.engine.driver import Stored


def nodes_holding(objects: list[Stored]) -> list[list[str]]:
    """The ids of the nodes, for each object that is in a store and not in its owner's memory."""
    places = get_local_object_locations(objects).values()
    return [place["node_ids"] for place in places if (place["object_size"] or 0) > 100 * 1024]
