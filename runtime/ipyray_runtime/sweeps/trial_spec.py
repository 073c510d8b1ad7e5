"""What the loop tells a trial as it starts. Afterwards the two exchange JSON messages:

ask     {name, domain, certain}        answered with {raw, entry} or {error}
chose   {name, entry, domain?, raw?}   the trial's value, where the loop could not know it
report  {metrics, checkpoint?, step?, wait, final}   with `wait`, answered with {go}
optuna  {method, arguments}            answered with {value}: see loop/optuna_calls.py
used    {read?, wrote?}                environment variables and files, by name
end     {kept?, unkept?, notes?, pruned?, bundles?}   what it leaves, or needs before it can run
put     no JSON, but a chunk: see store/files.py
get     {file, offset}                 answered with bytes; none at the end
"""

import hashlib
import json
import re
from dataclasses import dataclass, field
from typing import Any, Literal, Self

from ipyray_runtime.sweeps.search_space.entries import Entry

# Inputs that the kernel adds to the cell's own.
SPACE = "__ipyray_space__"
FUNCTION = "__ipyray_function__"
# The files in which a run keeps them, so that a config can be shown whole and a trial replayed.
HIDDEN_FILES = {SPACE: "space", FUNCTION: "function"}
DIRECTIONS: dict[str, Literal["minimize", "maximize"]] = {"min": "minimize", "max": "maximize"}
CHUNK_BYTES = 4 * 1024 * 1024


def derived_seed(*parts: object) -> int:
    return int.from_bytes(hashlib.blake2b(repr(parts).encode(), digest_size=4).digest())


def config_seed(sweep_seed: int, config: int, draw: int | None) -> int:
    """By its place in the search, which a config given by hand does not shift."""
    return derived_seed(sweep_seed, -1 - config if draw is None else draw)


def variables_named(source: str) -> list[str]:
    """The words of a cell that may name environment variables, for where reads cannot be seen."""
    return re.findall(r"\b[A-Z_][A-Z0-9_]+\b", source)


@dataclass(slots=True)
class TrialSpec:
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
    variables_read: list[str] = field(default_factory=list)  # which need not be told again
    others: dict[str, str] = field(default_factory=dict)  # further objectives, with their modes
    scores_best: bool = False

    @property
    def objectives(self) -> dict[str, str]:
        return {self.metric: self.mode, **self.others}

    @property
    def run_seed(self) -> int:
        """For the global generators."""
        return self.config_seed if self.seed is None else self.seed

    def encoded(self) -> bytes:
        return json.dumps([getattr(self, name) for name in self.__slots__]).encode()

    @classmethod
    def decoded(cls, data: bytes) -> Self:
        return cls(*json.loads(data))
