"""How an actor's replicas are named in Ray, so that a worker can find one without the gateway."""

import json


def ray_namespace(cluster: str) -> str:
    return f"ipyray-{cluster}"


def replica_name(notebook: str, actor: str, rank: int) -> str:
    return json.dumps([actor, rank, notebook])


def registered_name(replica: str, generation: int) -> str:
    """Ray lets only one actor have a name, and a successor starts while the old one lives."""
    return f"{replica}#{generation}" if generation else replica


def current_among(replica: str, registered: list[str]) -> str:
    """The oldest generation, which is ended once its successor is ready."""
    later = [int(name.rpartition("#")[2]) for name in registered if name.startswith(f"{replica}#")]
    return registered_name(replica, min(later, default=0))
