"""What `%cluster` and the `ipyray` command say of clusters."""

import time
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from humanfriendly import format_size, format_timespan

from ipyray_runtime import registry
from ipyray_runtime.registry import ClusterOptions, ClusterRecord, submissions
from ipyray_runtime.registry.launch import SshOptions

if TYPE_CHECKING:
    from ipyray_runtime.client.gateway import Client


def headline(verb: str, client: "Client") -> str:
    changes = client.changes(["cluster"])
    row = changes["tables"]["cluster"]["put"]["cluster"]
    total = dict(row["total"])
    parts = [_counted(row["nodes"], "node"), _counted(total.pop("CPU", 0), "CPU")]
    if gpus := total.pop("GPU", 0):
        parts.append(_counted(gpus, "GPU"))
    total.pop("memory", None)
    store = f"{format_size(total.pop('object_store_memory', 0))} object store"
    parts += [*(f"{name}={amount:g}" for name, amount in total.items()), store]
    place = f" on {launch.place}" if (launch := client.cluster.launch) else ""
    line = f"{verb} cluster `{client.cluster.name}`{place}: {', '.join(parts)}."
    if allocation := row.get("allocation"):
        left = max(0, int(allocation["ends"] - changes["now"]))
        rounded = format_timespan(left if left < 120 else left // 60 * 60, max_units=2)
        line += f" Slurm job {allocation['job']} has {rounded} left. {allocation['warning']}"
    return line.rstrip()


def stopped(record: ClusterRecord) -> str:
    if record.kind == "local" or record.launch:
        return f"Stopped cluster `{record.name}`."
    if record.kind == "attached":
        return f"Stopped ipyray's gateway and actors on `{record.name}`. Its Ray cluster goes on."
    return f"Left cluster `{record.name}`. Its gateway and its Ray cluster go on."


def differences(
    record: ClusterRecord, wanted: ClusterOptions, ssh: SshOptions | None = None
) -> str:
    """How the running cluster differs from the options that were given; empty if it does not."""
    has = {"nodes": 1, "gpus": None} | record.options.given()
    asked = wanted.given()
    for key in ("python", "workdir"):
        if record.launch and (value := getattr(ssh, key, "")):
            has[key], asked[key] = getattr(record.launch.options, key) or None, value
    if asked.get("cpus") == record.cpus_per_node:
        del asked["cpus"]
    return other_options(has, asked)


def other_options(has: Mapping[str, object], asked: Mapping[str, object]) -> str:
    different = [
        f"--{name.replace('_', '-')} is {_show(name, has.get(name))}, not {_show(name, value)}"
        for name, value in asked.items()
        if has.get(name) != value
    ]
    return f"It is running with other options: {'; '.join(different)}." if different else ""


def listing(current: ClusterRecord | None = None) -> str:
    own = registry.all_clusters()
    # A Slurm job's head has a record too, under the same id.
    others = [it for it in registry.on_other_hosts() if it.id not in {one.id for one in own}]
    rows = [
        [
            record.name + (" *" if current and current.id == record.id else ""),
            "slurm" if submissions.is_slurm(record) else "ssh" if record.launch else record.kind,
            _state(record),
            format_timespan(int(time.time() - record.started), max_units=1),
            _address(record),
        ]
        for record in (*own, *others)
        if record.kind != "node"
    ]
    rows += [
        [it.name, "slurm", f"job {it.job}", "", it.launch.place] for it in submissions.queued()
    ]
    return table(["name", "kind", "state", "age", "address"], rows) or "No cluster is running."


def table(heads: Sequence[str], rows: Sequence[Sequence[object]]) -> str:
    """Empty if there are no rows."""
    lines = [[str(cell) for cell in line] for line in (heads, *rows)] if rows else []
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return "\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines)


def _address(record: ClusterRecord) -> str:
    if record.launch:
        return record.launch.place
    return record.address if record.kind == "remote" else record.ray_address


def _state(record: ClusterRecord) -> str:
    if not record.is_here:
        return f"on {record.host}"
    return "running" if record.is_running() else "stale"


def _counted(amount: float, noun: str) -> str:
    return f"{amount:g} {noun}{'' if amount == 1 else 's'}"


def _show(option: str, value: object) -> str:
    if value is None:
        return "the default"
    if option in ("memory", "object_store"):
        return str(format_size(value))
    return str(format_timespan(value) if option in ("idle_timeout", "time") else value)
