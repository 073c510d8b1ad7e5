"""The tables that a gateway publishes for views, and the shape of their rows.

Times are seconds since the epoch and sizes are bytes. JSON has no NaN or infinity,
so a metric that is not finite is the string "nan", "inf" or "-inf".
"""

from typing import Any, Literal, NamedTuple, NotRequired, TypedDict

Row = dict[str, Any]


class TableChanges(TypedDict):
    put: dict[str, Row]
    drop: list[str]


class Changes(TypedDict):
    """The answer to `Changes`. With `reset`, the reader first forgets what it had."""

    cursor: str
    reset: bool
    now: float
    tables: dict[str, TableChanges]


class Owner(TypedDict):
    """The cell that a thing came from."""

    notebook: str
    cell_id: str
    cell_number: int


class AllocationRow(TypedDict):
    """A cluster's Slurm job. `warning` is empty until its end is near."""

    job: str
    ends: float
    warning: str


class ClusterRow(TypedDict):
    """Table "cluster", under the key "cluster"."""

    id: str
    name: str
    state: Literal["running", "not answering"]
    local: bool
    started: float
    ray_address: str
    ray_version: str
    nodes: int
    total: dict[str, float]
    free: dict[str, float]
    allocation: NotRequired[AllocationRow | None]


class KernelRow(TypedDict):
    """Table "kernels": the notebooks that are connected."""

    notebook: str
    jupyter_kernel: str


class GpuRow(TypedDict):
    """One device of a node, under its name in CUDA_VISIBLE_DEVICES."""

    id: str
    model: str
    percent: float | None
    memory_used: int | None
    memory_total: int | None
    held_by: list[str]  # the runs and actors that have reserved it


class NodeRow(TypedDict):
    """Table "nodes", by Ray's node id. A figure that cannot be had is None."""

    id: str
    name: str
    address: str
    state: Literal["alive", "not answering", "dead"]
    cause: str
    last_heard: float
    resources: dict[str, float]
    cpu_percent: float | None
    gpu_percent: float | None
    memory_used: int | None
    memory_total: int | None
    open_files: int | None
    open_files_limit: int | None
    store_used: int | None
    store_total: int | None
    spilled: int | None  # on disk now
    gpus: list[GpuRow]


class Gauge(NamedTuple):
    """A figure of `NodeRow` that the static view shows, and the field that holds its limit."""

    title: str
    field: str
    unit: Literal["percent", "bytes", "count"]
    limit: str = ""


NODE_GAUGES = (
    Gauge("CPU", "cpu_percent", "percent"),
    Gauge("GPU", "gpu_percent", "percent"),
    Gauge("memory", "memory_used", "bytes", "memory_total"),
    Gauge("open files", "open_files", "count", "open_files_limit"),
)


class SampleRow(TypedDict):
    """Table "samples": the last minutes of each node, under "<node>/<time>"."""

    node: str
    time: float
    cpu_percent: float | None
    gpu_percent: float | None
    memory_used: int | None
    open_files: int | None
    store_used: int | None
    spilled: int | None
    gpus: dict[str, tuple[float | None, int]]  # each one's use, and its memory used


class ActorRow(TypedDict):
    """Table "actors": every actor on the cluster, plain Ray's too, by Ray's actor id."""

    id: str
    name: str
    class_name: str
    state: Literal["starting", "alive", "restarting", "dead"]
    node: str
    pid: int
    started: float
    ended: float | None
    restarts: int
    cause: str
    incident: str
    owner: Owner | None


class Casualty(TypedDict):
    kind: Literal["node", "actor", "job", "trial", "value"]
    name: str
    time: float
    restarted: bool
    owner: Owner | None


class IncidentRow(TypedDict):
    """Table "incidents": deaths with one root cause. `normal` marks an exit that was asked for."""

    id: str
    time: float
    title: str
    normal: bool
    explanation: str
    casualties: list[Casualty]


class ObjectRow(TypedDict):
    """Table "objects": what ipyray holds in the store. Table "ray_objects": the largest others."""

    id: str
    name: str
    kind: Literal["kept", "result", "input", "cached", "ray"]
    type_name: str
    size: int
    owner: Owner | None
    releasable: bool


class JobRow(TypedDict):
    """Table "jobs": background jobs, and waiting cells that have run for a second."""

    id: str
    name: str
    background: bool
    state: Literal["queued", "running", "done", "failed", "cancelled"]
    detail: str
    submitted: float
    ended: float | None
    parts: int
    parts_ended: int  # done or failed, and not cancelled
    owner: Owner


TrialState = Literal[
    "pending", "running", "paused", "done", "pruned", "diverged", "failed", "stopped"
]
Metric = float | Literal["nan", "inf", "-inf"]
Plain = str | float | bool | None
Curve = list[tuple[float, Metric]]


class Dimension(TypedDict):
    name: str
    scale: Literal["linear", "log", "category"]


class SweepPart(TypedDict):
    """One of the sweeps in a comparison, under a name that no other of them has."""

    name: str
    state: Literal["running", "paused", "done", "stopped", "failed"]
    counts: dict[TrialState, int]
    seeds: int
    best: int | None
    front: NotRequired[list[int]]


class SweepRow(TypedDict):
    """Table "sweeps". `columns` are those of its `metrics` to show by default."""

    id: str
    name: str
    state: Literal["running", "paused", "done", "stopped", "failed"]
    detail: str
    metric: str
    mode: Literal["min", "max"]
    dimensions: list[Dimension]
    columns: list[str]
    metrics: list[str]
    total: int
    counts: dict[TrialState, int]
    best: int | None
    seeds: int
    started: float
    seconds_left: float | None
    importance: dict[str, float]
    owner: Owner
    # With several objectives `best` is None, and `metric` and `mode` are the first's.
    objectives: NotRequired[dict[str, Literal["min", "max"]]]
    front: NotRequired[list[int]]  # of several objectives: groups, by their seeds' means
    edges: NotRequired[dict[str, Literal["low", "high"]]]  # ranges whose best values lie at an end
    inherited: NotRequired[int]  # how many trials, which are the first, and are in `counts`
    unlimited: NotRequired[bool]  # `total` counts only what has been drawn
    scores_best: NotRequired[bool]  # a trial's score is its best report, not its last
    parts: NotRequired[list[SweepPart]]  # of a comparison, which has all their trials


class TrialRow(TypedDict):
    """Table "trials/<sweep id>", by trial number. Seeds of one config share a `group`.

    `curve` holds at most 100 (step, metric) points; a config value that JSON lacks is its repr.
    For a choice with ranges inside, `config` has what they drew and `choices` the one as written.
    `metrics` has the sweep's `columns`. A page asks for the others, and for a curve that it was
    not sent. `compared` is the trial's point at the last step that all its config's seeds reached.
    """

    number: int
    group: int
    state: TrialState
    config: dict[str, Plain]
    choices: NotRequired[dict[str, Plain]]
    score: Metric | None
    metrics: dict[str, Plain]
    curve: NotRequired[Curve]
    compared: NotRequired[tuple[int, Metric]]
    reports: int
    started: float | None
    seconds: float
    error: str
    inherited: NotRequired[bool]
    part: NotRequired[str]  # in a comparison, the name of its sweep
