"""A cluster's nodes, actors and memory at one moment."""

import time
from collections.abc import Callable, Mapping, Sequence
from typing import Literal, cast

from ipyray.widgets import figures
from ipyray.widgets.static_view import StaticView, Table
from ipyray_runtime.protocol.rows import (
    NODE_GAUGES,
    ActorRow,
    ClusterRow,
    Gauge,
    IncidentRow,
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
_IN_BOTH = "A spilled value may be in memory as well, so the two figures do not add up."
_UNITS: dict[str, Callable[[float], str]] = {
    "percent": "{:.0f}%".format,
    "bytes": figures.size,
    "count": "{:,}".format,
}


def cluster_static_views(rows: Rows, sections: Sequence[Section]) -> list[StaticView]:
    cluster = cast(ClusterRow, rows["cluster"][0])
    reserved = [
        f"{name} {figures.short(total - cluster['free'].get(name, 0))} of {figures.short(total)}"
        for name, total in sorted(cluster["total"].items())
        if name not in ("memory", "object_store_memory")
    ]
    title = f"Cluster {cluster['name']}: {cluster['state']}, as of {figures.moment(time.time())}"
    head = StaticView(title, [f"Reserved: {', '.join(reserved)}"] if reserved else [])
    return [head, *(view for section in sections for view in _SECTIONS[section](rows))]


def _nodes(rows: Rows) -> list[StaticView]:
    nodes = _by_name(rows)
    has_gpu = any(node["resources"].get("GPU") for node in nodes)
    gauges = [gauge for gauge in NODE_GAUGES if gauge.title != "GPU" or has_gpu]

    def row(node: Row) -> list[str]:
        shown = (_gauge(node, gauge) for gauge in gauges)
        heard = time.strftime("%H:%M:%S", time.localtime(node["last_heard"]))
        return [node["name"], node["state"], *shown, heard, node["cause"]]

    causes = "cause" if any(node["cause"] for node in nodes) else ""
    header = ["node", "state", *(gauge.title for gauge in gauges), "last heard", causes]
    nodes.sort(key=lambda node: node["state"] == "alive")
    table = Table(header, [row(node) for node in nodes[:_MAX_ROWS]], len(nodes), wordy=True)
    return [StaticView("Nodes", table=table), *_gpus(rows)]


def _gpus(rows: Rows) -> list[StaticView]:
    lines = [
        [
            node["name"],
            gpu["id"],
            gpu["model"] or figures.NONE,
            figures.NONE if gpu["percent"] is None else _UNITS["percent"](gpu["percent"]),
            _gauge(node | gpu, Gauge("memory", "memory_used", "bytes", "memory_total")),
            ", ".join(gpu["held_by"]),
        ]
        for node in _by_name(rows)
        for gpu in node.get("gpus", ())
    ]
    header = ["node", "GPU", "model", "use", "memory", "held by"]
    table = Table(header, lines[:_MAX_ROWS], len(lines), wordy=True)
    return [StaticView("GPUs", table=table)] if lines else []


def _gauge(node: Row, gauge: Gauge) -> str:
    used, limit, spell = node.get(gauge.field), node.get(gauge.limit), _UNITS[gauge.unit]
    if used is None or node["state"] == "dead":
        return figures.NONE
    if gauge.title in ("CPU", "GPU"):
        return f"{spell(used)} of {figures.short(node['resources'].get(gauge.title, 0))}"
    return f"{spell(used)} of {spell(limit)}" if limit else spell(used)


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
        "Actors", [] if live else ["No actor is alive."], table=Table(header, living, len(live))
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
    sizes = ("store_used", "store_total", "spilled")
    used = [
        [node["name"], *(figures.size(node[key]) for key in sizes)] for node in nodes[:_MAX_ROWS]
    ]
    stores = Table(["node", "in memory", "of", "on disk"], used, len(nodes))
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
        StaticView("Object store", [_IN_BOTH] * any(n["spilled"] for n in nodes), table=stores),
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


def _by_name(rows: Rows) -> list[Row]:
    # By length first, so that worker-2 comes before worker-10.
    return sorted(rows["nodes"], key=lambda node: (len(node["name"]), node["name"]))


def _cell(owner: Owner | None) -> str:
    return f"cell {owner['cell_number']}" if owner and owner["cell_number"] else ""
