"""`--unique`: draws a config that differs from every other, and knows when none is left.

Which dimensions a config has can depend on its values. So the configs are taken as a tree: those
that agree so far are split by the next dimension that all of them have. A new config follows the
tree until it takes a value that none of its group has, and then differs whatever else it draws.
"""

import itertools
import math
from collections.abc import Iterator

from ipyray_runtime.sweeps.loop.search import Search
from ipyray_runtime.sweeps.search_space import entries
from ipyray_runtime.sweeps.search_space.domains import Domain
from ipyray_runtime.sweeps.store.run_state import RunState

_RANDOM_ATTEMPTS = 30


class UniqueConfigs:
    def __init__(self, run_state: RunState, search: Search) -> None:
        self._run_state = run_state
        self._search = search
        self._values: dict[int, dict[str, float]] = {}  # by config; a choice by its place
        self._having: dict[str, set[int]] = {}
        self._holders: dict[tuple[str, float], set[int]] = {}
        self._known = 0  # dimensions, when the run's configs were last read
        self._catch_up()

    def take(self, config: int, name: str, domain: Domain, raw: float) -> None:
        values, value = self._values.setdefault(config, {}), _value(domain, raw)
        if name in values:
            self._holders[name, values[name]].discard(config)
        values[name] = value
        self._having.setdefault(name, set()).add(config)
        self._holders.setdefault((name, value), set()).add(config)

    def used_up(self) -> bool:
        """For now: a trial that runs may yet reach another dimension."""
        self._catch_up()
        if not self._run_state.dimensions:
            return len(self._run_state.configs) > self._run_state.inherited
        return self._is_full(set(self._values), frozenset())

    def path(self, config: int) -> Iterator[tuple[str, Domain]]:
        """The dimensions to draw, one after another, for a new config to differ from the rest."""
        while group := self._agreeing(config):
            if not (split := self._split(group, frozenset(self._values.get(config, ())))):
                return
            yield split

    def amend(self, config: int, name: str, domain: Domain, raw: float) -> float:
        """`raw`, or another value if every config that it leads to has been drawn."""
        self._catch_up()
        group = self._agreeing(config, but=name)
        settled = frozenset({name, *self._values.get(config, ())})

        def holders(raw: float) -> set[int]:
            return group & self._holders.get((name, _value(domain, raw)), set())

        draw = self._search.draw_at_random
        others = (draw(config, name, domain, attempt) for attempt in range(_RANDOM_ATTEMPTS))
        every = domain.raws() if domain.count < math.inf else ()
        full = []
        for candidate in itertools.chain([raw], others, every):
            if not self._is_full(holders(candidate), settled):
                return candidate
            full.append(candidate)
        # Inherited configs seem to fill the space while some of its dimensions are not known.
        return min(full, key=lambda candidate: len(holders(candidate)))

    def _agreeing(self, config: int, but: str = "") -> set[int]:
        """The other configs that have the values that this one has so far."""
        own = self._values.get(config, {}).items()
        groups = sorted((self._holders[pair] for pair in own if pair[0] != but), key=len)
        return set.intersection(*groups or [set(self._values)]) - {config}

    def _split(self, group: set[int], settled: frozenset[str]) -> tuple[str, Domain] | None:
        for name, dimension in self._run_state.dimensions.items():
            if name not in settled and group <= self._having.get(name, set()):
                own = (config for config in group if config >= self._run_state.inherited)
                ranges = self._run_state.configs[min(own, default=min(group))].ranges
                return name, ranges.get(name, dimension.domain)
        return None

    def _is_full(self, group: set[int], settled: frozenset[str]) -> bool:
        if not group or not (split := self._split(group, settled)):
            return bool(group)
        name, domain = split
        if len(group) < domain.count and not domain.listed:
            return False
        return all(
            self._is_full(group & self._holders.get((name, value), set()), settled | {name})
            for value in (_value(domain, raw) for raw in domain.raws())
        )

    def _catch_up(self) -> None:
        """Inherited values can be placed only in the ranges that are known."""
        run_state = self._run_state
        if self._known == len(run_state.dimensions):
            return
        last = run_state.inherited if self._known else len(run_state.configs)
        self._known = len(run_state.dimensions)
        certain = {name for name, dimension in run_state.dimensions.items() if dimension.certain}
        for config in range(last):
            self._values.pop(config, None)
            had = {n: e for trial in run_state.trials_of(config) for n, e in trial.config.items()}
            domains = {n: d.domain for n, d in run_state.dimensions.items() if n in had}
            domains |= run_state.configs[config].ranges
            raws = {n: domain.encode_described(had.get(n)) for n, domain in domains.items()}
            found = {name: raw for name, raw in raws.items() if raw is not None}
            if config >= run_state.inherited or certain | raws.keys() == found.keys():
                for name, raw in found.items():
                    self.take(config, name, domains[name], raw)
            else:  # It is no config of this space.
                for holders in (*self._having.values(), *self._holders.values()):
                    holders.discard(config)


def _value(domain: Domain, raw: float) -> float:
    value = domain.decode(raw)
    if not domain.listed:
        return float(f"{value:.12g}") if isinstance(value, float) else value
    # Objects may share a label, but a plain value that is listed twice is one value.
    return raw if entries.is_opaque(value) else domain.encode_described(value) or 0
