"""The values of one trial's dimensions, on its worker."""

import collections
import contextlib
import hashlib
import random
import sys
from collections.abc import Callable, Iterator
from typing import Any

from ipyray_runtime.sweeps.search_space import entries, space
from ipyray_runtime.sweeps.search_space.domains import Domain, as_domain
from ipyray_runtime.sweeps.search_space.sites import Site
from ipyray_runtime.sweeps.trial_spec import TrialSpec, derived_seed
from ipyray_runtime.sweeps.trials.channel import LoopChannel

# Sends an object to the run's folder under a file name, and says whether it could be sent.
Store = Callable[[str, Any], bool]
Load = Callable[[str], Any]


class Choices:
    def __init__(
        self, spec: TrialSpec, loop: LoopChannel, sites: list[Site], store: Store, load: Load
    ) -> None:
        self._spec = spec
        self._loop = loop
        self._sites = sites
        self._store = store
        self._load = load
        self._visits: collections.Counter[int] = collections.Counter()
        self._raw: dict[tuple[str, str], float | None] = {}
        self._names: dict[str, list[str]] = {}  # the signatures that were seen under each
        self._values: dict[str, Any] = {}
        self._entries: dict[str, entries.Entry] = {}

    def at_site(self, position: int, written: Any) -> Any:
        """What a range in the cell gives. A loop that comes by again gets the same value."""
        site, domain = self._sites[position], as_domain(written)
        if domain is None:
            return written
        name = site.name
        if site.repeats:
            name = f"{name}/{self._visits[position]}"
            self._visits[position] += 1
        if domain.function:
            if name not in self._values:
                space.draw(name, domain, self, self._values, certain=site.certain)
            return self._values[name]
        seen = self._names.setdefault(name, [])
        if domain.signature not in seen:
            seen.append(domain.signature)
        turn = seen.index(domain.signature)
        name = f"{name}/{turn}" if turn else name
        return space.draw(name, domain, self, self._values, certain=site.certain)

    def choose(self, name: str, domain: Domain, *, certain: bool) -> Any:
        key = (name, domain.signature)
        if key in self._raw:
            raw = self._raw[key]
            return self._values[name] if raw is None else domain.decode(raw)
        message: dict[str, Any] = {"name": name}
        if name in self._spec.fixed:
            known = self._spec.fixed[name]
            raw = domain.encode(known)
            message |= {"domain": domain.described(), "certain": certain, "raw": raw}
        else:
            raw, known = self._drawn(name, domain, certain)
        # A number given by hand is used to the last digit.
        as_given = raw is None or ("raw" in message and not domain.listed)
        value = self._given(name, known) if raw is None or as_given else domain.decode(raw)
        self._raw[key], self._values[name] = None if as_given else raw, value
        entry = known if raw is None else self._entry(name, value, int(raw))
        self._entries[name] = entry
        if "raw" in message or entry != known:
            self._loop.tell("chose", message | {"entry": entry})
        return value

    def derive(self, name: str, compute: Callable[[], Any]) -> Any:
        if name in self._spec.fixed:
            value = self._given(name, self._spec.fixed[name])
        else:
            with _seeded(derived_seed(self._spec.config_seed, name)):
                value = compute()
        self._values[name] = value
        entry = self._entry(name, value, -1 - self._spec.number)
        self._loop.tell("chose", {"name": name, "entry": entry})
        return value

    def settle(self, name: str, value: Any) -> None:
        """Record what a choice became once the ranges inside it were drawn."""
        self._values[name] = value
        entry = self._entries[name]
        if "drawn" not in entry or entry["drawn"] != entries.entry_of(value):
            self._entries[name] = entry | {"drawn": entries.entry_of(value)}
            self._loop.tell("chose", {"name": name, "entry": self._entries[name]})

    def _drawn(self, name: str, domain: Domain, certain: bool) -> tuple[float, entries.Entry]:
        signature, raw, entry = self._spec.offers.get(name, ("", 0.0, None))
        if signature == domain.signature:
            return raw, entry
        question = {"name": name, "domain": domain.described(), "certain": certain}
        answer = self._loop.ask("ask", question)
        if "error" in answer:
            raise ValueError(answer["error"])
        return answer["raw"], answer["entry"]

    def _given(self, name: str, entry: entries.Entry) -> Any:
        if not entries.is_opaque(entry):
            return entries.value_of(entry)
        if "file" not in entry:
            raise ValueError(f"{entry['label']} is not among the choices of `{name}`")
        return self._load(entry["file"])

    def _entry(self, name: str, value: Any, index: int) -> entries.Entry:
        entry = entries.entry_of(value)
        if entries.is_opaque(entry):
            key = hashlib.blake2b(repr((name, index, entry)).encode(), digest_size=10).hexdigest()
            file = f"value-{key}" if index >= 0 else f"derived-{key}"
            entry["index"] = index
            if file in self._spec.stored or self._store(file, value):
                entry["file"] = file
        return entry


@contextlib.contextmanager
def _seeded(seed: int) -> Iterator[None]:
    """`sample_from` draws from the global generators, yet must agree among a config's seeds."""
    numpy = sys.modules.get("numpy")
    states = random.getstate(), numpy and numpy.random.get_state()
    random.seed(seed)
    if numpy:
        numpy.random.seed(seed)
    try:
        yield
    finally:
        random.setstate(states[0])
        if numpy:
            numpy.random.set_state(states[1])
