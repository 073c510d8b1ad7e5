"""What torchrun tells each process of its place among those on its node."""

from collections.abc import Mapping

from ipyray_runtime.engine.interface import Seat


def in_node_order(seats: list[Seat]) -> list[str]:
    """A node for each rank, such that a node's ranks follow each other, as torchrun's do."""
    nodes = [seat.node for seat in seats]
    return sorted(nodes, key=nodes.index)


def local_place(rank: int, seats: Mapping[int, Seat]) -> tuple[dict[str, str], list[int]]:
    """A rank's variables, and the indexes of its own GPUs among those that it then sees."""
    own = seats[rank]
    nodes = list(dict.fromkeys(seats[other].node for other in sorted(seats)))
    neighbours = [other for other in sorted(seats) if seats[other].node == own.node]
    gpus = [gpu for other in neighbours for gpu in seats[other].gpus]
    variables = {
        "LOCAL_RANK": neighbours.index(rank),
        "LOCAL_WORLD_SIZE": len(neighbours),
        "GROUP_RANK": nodes.index(own.node),
        "GROUP_WORLD_SIZE": len(nodes),
        **({"CUDA_VISIBLE_DEVICES": ",".join(gpus)} if gpus else {}),
    }
    return {name: str(value) for name, value in variables.items()}, list(map(gpus.index, own.gpus))
