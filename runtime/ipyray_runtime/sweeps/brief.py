"""What the loop tells a trial as it starts. Afterwards the two exchange JSON messages:

ask     {name, domain, certain}        answered with {raw, entry} or {error}
chose   {name, entry, domain?, raw?}   the trial's value, where the loop could not know it
report  {metrics, checkpoint?, wait, final}   with `wait`, answered with {go}
end     {kept?, notes?, bundles?}      what a trial leaves, or needs before it can run
put     a line {file, offset, last} and bytes; all but the last are answered
get     {file, offset}                 answered with bytes; none at the end
"""

import json
from dataclasses import dataclass, field
from typing import Any, Self

from ipyray_runtime.sweeps.entries import Entry

# Inputs that the kernel adds to the cell's own.
SPACE = "__ipyray_space__"
# The file in which a run keeps that space, so that a config can be shown whole.
SPACE_FILE = "space"
CHUNK_BYTES = 4 * 1024 * 1024


@dataclass(slots=True)
class Brief:
    sweep: str
    number: int
    metric: str
    mode: str
    config_seed: int = 0  # the same for every seed of one config
    seed: int | None = None  # under --seeds
    folder: str = ""
    stop: dict[str, float] = field(default_factory=dict)
    keep: list[str] = field(default_factory=list)
    bar: float | None = None  # a worse score has no chance of being among those that are kept
    pruning: bool = False
    offers: dict[str, list[Any]] = field(default_factory=dict)  # signature, raw value and entry
    fixed: dict[str, Entry] = field(default_factory=dict)
    stored: list[str] = field(default_factory=list)  # files that need not be sent again
    checkpoint: str = ""
    reports: int = 0
    score: float | None = None
    resources: dict[str, float] = field(default_factory=dict)
    bundles: list[dict[str, float]] = field(default_factory=list)

    def encoded(self) -> bytes:
        return json.dumps([getattr(self, name) for name in self.__slots__]).encode()

    @classmethod
    def decoded(cls, data: bytes) -> Self:
        return cls(*json.loads(data))
