"""A cluster's nodes, actors and memory at one moment."""

import time
from collections.abc import Callable, Mapping, Sequence
from typing import Literal, cast

from ipyray.widgets import figures
from ipyray.widgets.static_view import StaticView, Table
from ipyray_runtime.protocol.rows import (
    ActorRow,
    ClusterRow,
    IncidentRow,
    NodeRow,
    ObjectRow,
    Owner,
    Row,
)

Section = Literal["nodes", "actors", "memory"]
Rows = Mapping[str, Sequence[Row]]

TABLES: dict[Section, tuple[str, ...]] = {
    "nodes": ("nodes",),
    "actors": ("nodes", "actors", "incidents"),
    "memory": ("nodes", "objects", "ray_objects"),
}
_MAX_ROWS = 50


def cluster_static_views(rows: Rows, sections: Sequence[Section]) -> list[StaticView]:
    cluster = cast(ClusterRow, rows["cluster"][0])
    reserved = [
        f"{name} {figures.short(total - cluster['free'].get(name, 0))} of {figures.short(total)}"
        for name, total in sorted(cluster["total"].items())
        if name not in ("memory", "object_store_memory")
    ]
    title = f"Cluster {cluster['name']}: {cluster['state']}, as of {figures.moment(time.time())}"
    head = StaticView(title, [f"Reserved: {', '.join(reserved)}"] if reserved else [])
    return [
        head,
        *(static_view for section in sections for static_view in _SECTIONS[section](rows)),
    ]


def _nodes(rows: Rows) -> list[StaticView]:
    nodes = _by_name(rows)
    has_gpu = any(node["resources"].get("GPU") for node in nodes)

    def row(node: NodeRow) -> list[str]:
        def processor(name: str, percent: float | None) -> str:
            busy = None if percent is None else f"{percent:.0f}%"
            return _share(busy, figures.short(node["resources"].get(name, 0)))

        memory, files, limit = node["memory_used"], node["open_files"], node["open_files_limit"]
        gauges = [
            processor("CPU", node["cpu_percent"]),
            *([processor("GPU", node["gpu_percent"])] if has_gpu else []),
            _share(
                None if memory is None else figures.size(memory), figures.size(node["memory_total"])
            ),
            _share(
                None if files is None else f"{files:,}", f"{limit:,}" if limit else figures.NONE
            ),
        ]
        shown = [figures.NONE] * len(gauges) if node["state"] == "dead" else gauges
        heard = time.strftime("%H:%M:%S", time.localtime(node["last_heard"]))
        return [node["name"], node["state"], *shown, heard, node["cause"]]

    causes = "cause" if any(node["cause"] for node in nodes) else ""
    gpu = ["GPU"] if has_gpu else []
    header = ["node", "state", "CPU", *gpu, "memory", "open files", "last heard", causes]
    troubled_first = sorted(nodes, key=lambda node: node["state"] == "alive")
    table = Table(
        header, [row(node) for node in troubled_first[:_MAX_ROWS]], len(nodes), wordy=True
    )
    return [StaticView("Nodes", table=table)]


def _actors(rows: Rows) -> list[StaticView]:
    names = {node["id"]: node["name"] for node in rows["nodes"]}
    live = [actor for actor in cast(Sequence[ActorRow], rows["actors"]) if actor["state"] != "dead"]
    live.sort(key=lambda actor: (actor["owner"] is None, -actor["started"]))
    living = [
        [
            actor["name"] or actor["class_name"],
            actor["state"],
            actor["class_name"],
            names.get(actor["node"], actor["node"][:12]),
            str(actor["restarts"]),
            _cell(actor["owner"]),
        ]
        for actor in live[:_MAX_ROWS]
    ]
    header = ["actor", "state", "class", "node", "restarts", "from"]
    actors = StaticView(
        "Actors", [] if live else ["No actor is alive."], None, Table(header, living, len(live))
    )

    incidents = cast(Sequence[IncidentRow], rows["incidents"])
    faults = sorted((one for one in incidents if not one["normal"]), key=lambda one: -one["time"])
    exits = sum(max(1, len(one["casualties"])) for one in incidents if one["normal"])
    lines = [] if faults else ["Nothing has died unexpectedly."]
    lines += [f"{figures.counted(exits, 'normal exit')}, not listed."] if exits else []
    deaths = [
        [
            figures.moment(one["time"]),
            ", ".join(casualty["name"] for casualty in one["casualties"][:20]),
            one["title"],
        ]
        for one in faults[:_MAX_ROWS]
    ]
    table = Table(["time", "lost", "root cause"], deaths, len(faults), wordy=True)
    return [actors, StaticView("Deaths", lines, table=table)]


def _memory(rows: Rows) -> list[StaticView]:
    nodes = [node for node in _by_name(rows) if node["state"] != "dead"]
    nodes.sort(key=lambda node: -(node["store_used"] or 0))
    stores = [
        [
            node["name"],
            *map(figures.size, (node["store_used"], node["store_total"], node["spilled"])),
        ]
        for node in nodes[:_MAX_ROWS]
    ]
    values = cast(list[ObjectRow], [*rows["objects"], *rows["ray_objects"]])
    values.sort(key=lambda value: -value["size"])
    largest = [
        [
            value["name"] or value["id"][:12],
            value["type_name"],
            value["kind"],
            figures.size(value["size"]),
            _cell(value["owner"]),
        ]
        for value in values[:_MAX_ROWS]
    ]
    return [
        StaticView(
            "Object store", table=Table(["node", "used", "of", "spilled"], stores, len(nodes))
        ),
        StaticView(
            "Largest values",
            [] if values else ["The store holds no values."],
            table=Table(["variable", "type", "held as", "size", "from"], largest, len(values)),
        ),
    ]


_SECTIONS: dict[Section, Callable[[Rows], list[StaticView]]] = {
    "nodes": _nodes,
    "actors": _actors,
    "memory": _memory,
}


def _by_name(rows: Rows) -> list[NodeRow]:
    # By length first, so that worker-2 comes before worker-10.
    return sorted(cast(Sequence[NodeRow], rows["nodes"]), key=lambda n: (len(n["name"]), n["name"]))


def _share(used: str | None, total: str) -> str:
    return figures.NONE if used is None else used if total == figures.NONE else f"{used} of {total}"


def _cell(owner: Owner | None) -> str:
    return f"cell {owner['cell_number']}" if owner and owner["cell_number"] else ""
