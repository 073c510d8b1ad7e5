"""How an actor's replicas are named in Ray, so that a worker can find one without the gateway."""

import json


def ray_namespace(cluster: str) -> str:
    return f"ipyray-{cluster}"


def replica_name(notebook: str, actor: str, rank: int) -> str:
    return json.dumps([actor, rank, notebook])
