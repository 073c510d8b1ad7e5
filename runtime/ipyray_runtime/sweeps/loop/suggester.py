"""Gives configs their values, and learns the search space from the trials that run the cell.

A range's bounds can be anything that the cell computes, so the first trial to reach a dimension
asks for its value. Later trials are offered it in their spec, and ask only if their range differs.
"""

import dataclasses
import difflib
import functools
import math
import re
from typing import Any

from ipyray_runtime.errors import IpyrayError
from ipyray_runtime.sweeps.commands import MOST_SAMPLES
from ipyray_runtime.sweeps.loop.search import Search
from ipyray_runtime.sweeps.loop.unique import UniqueConfigs
from ipyray_runtime.sweeps.search_space import entries
from ipyray_runtime.sweeps.search_space.domains import Domain
from ipyray_runtime.sweeps.store import retention
from ipyray_runtime.sweeps.store.journal import JournalWriter
from ipyray_runtime.sweeps.trial_spec import TrialSpec


class ParamSuggester:
    def __init__(self, writer: JournalWriter, search: Search) -> None:
        self.bundles: dict[int, list[dict[str, float]]] = {}  # of trials that named their own
        self._run_state = writer.run_state
        self._note = writer.note
        self._search = search
        self._unique: UniqueConfigs | None = None

    def configure(self) -> None:
        """The run's settings have changed."""
        wanted = self._run_state.status.unique
        self._unique = UniqueConfigs(self._run_state, self._search) if wanted else None

    def has_undrawn(self) -> bool:
        run_state = self._run_state
        unlimited = run_state.status.unlimited and run_state.drawn < MOST_SAMPLES
        return bool(run_state.undrawn or unlimited) and not self._search.exhausted

    def why_not_draw(self) -> str:
        """A trial that is still running can change the answer."""
        status = self._run_state.status
        if status.stop_asked:
            return "a trial called study.stop()"
        if status.patience and status.unimproved >= status.patience:
            what = "trials" if self._run_state.size == 1 else "configs"
            return f"it has not improved for {status.unimproved} {what}"
        return "it has tried every config" if self._unique and self._unique.used_up() else ""

    def inherit(self, configs: list[dict[str, Any]]) -> None:
        """Each has the fields of its `trials`, and how many `seeds` it had where it ran."""
        for config, found in enumerate(configs):
            self._note("config", config, {"draw": None, "inherited_seeds": found["seeds"]})
            for trial, fields in zip(
                self._run_state.trials_of(config), found["trials"], strict=True
            ):
                self._note("trial", trial.number, fields | {"inherited": True})
            self._search.inherit(config)

    def new_config(self, fixed: dict[str, entries.Entry] | None) -> list[int]:
        """Make the search's next config, or one given by hand, and return its trials' numbers."""
        self._check_names(fixed or {})
        config, by_hand = len(self._run_state.configs), fixed is not None
        fields = {"draw": None, "fixed": fixed} if by_hand else {"draw": self._run_state.drawn}
        self._note("config", config, fields)
        wanted = self._offered(config)
        places = {name: self._place(config, name) for name, d in wanted.items() if d.kind == "grid"}
        self._search.begin(config, dict(places), wanted)
        trials = self._run_state.trials_of(config)
        for name, domain in self._unique.path(config) if self._unique and not by_hand else ():
            self._show(trials[0].number, {name: domain.decode(self._value(config, name, domain))})
        if fixed:
            for trial in trials:
                self._note("trial", trial.number, {"config": fixed})
        return [trial.number for trial in trials]

    def trial_spec(self, number: int) -> TrialSpec:
        run_state, manifest = self._run_state, self._run_state.manifest
        trial = run_state.trials[number]
        config = number // run_state.size
        offers = {}
        for name, domain in self._offered(config).items():
            raw = self._value(config, name, domain)
            offers[name] = [domain.signature, raw, domain.decode(raw)]
        self._show(number, {name: entry for name, (_, _, entry) in offers.items()})
        saved = trial.checkpoint
        return dataclasses.replace(
            run_state.trial_spec(number),
            keep=run_state.status.keep,
            bar=retention.bar(run_state),
            pruning=bool(manifest.scheduler),
            offers=offers,
            fixed=run_state.configs[config].fixed,
            checkpoint=saved["file"] if saved else "",
            reports=saved["reports"] if saved else 0,
            score=run_state.score_of(trial.values[: saved["values"]] if saved else []),
            bundles=self.bundles.get(number, run_state.status.bundles),
        )

    def ask(self, number: int, question: dict[str, Any]) -> dict[str, Any]:
        name, domain = question["name"], Domain.from_description(question["domain"])
        if problem := self._learn(name, domain, question):
            return {"error": problem}
        raw = self._value(number // self._run_state.size, name, domain)
        self._show(number, {name: domain.decode(raw)})
        return {"raw": raw, "entry": domain.decode(raw)}

    def chose(self, number: int, choice: dict[str, Any]) -> None:
        name = choice["name"]
        if "domain" in choice:
            domain = Domain.from_description(choice["domain"])
            if not self._learn(name, domain, choice) and choice["raw"] is not None:
                self._value(number // self._run_state.size, name, domain, choice["raw"])
        self._show(number, {name: choice["entry"]})

    def _offered(self, config: int) -> dict[str, Domain]:
        if self._unique:  # It must hear of each range that a trial really has.
            return {}
        fixed = self._run_state.configs[config].fixed
        return {
            name: dimension.domain
            for name, dimension in self._run_state.dimensions.items()
            if dimension.certain and name not in fixed
        }

    def _value(self, config: int, name: str, domain: Domain, given: float | None = None) -> float:
        record, amend = self._run_state.configs[config], None
        if (
            domain.signature
            != record.ranges.get(name, self._run_state.dimensions[name].domain).signature
        ):
            self._note("range", config, name, _described(domain))
        if given is None and self._unique:
            amend = functools.partial(self._unique.amend, config, name, domain)
        if given is None and domain.kind == "grid":
            given = self._place(config, name)
        raw = self._search.value(config, name, domain, given, amend or float)
        if self._unique:
            self._unique.take(config, name, domain, raw)
        return raw

    def _place(self, config: int, name: str) -> int:
        """The first grid turns fastest, so finding another leaves earlier configs as they were."""
        grid = self._run_state.grid()
        stride = math.prod(list(grid.values())[: list(grid).index(name)])
        return (self._run_state.configs[config].draw or 0) // stride % grid[name]

    def _learn(self, name: str, domain: Domain, message: dict[str, Any]) -> str:
        known = self._run_state.dimensions.get(name)
        if known is None:
            self._note("dimension", name, {key: message[key] for key in ("domain", "certain")})
        elif known.domain.signature != domain.signature:
            if domain.kind == "grid":
                return (
                    f"`{name}` is a grid of {len(domain.choices)} here but was {known.domain!r} in "
                    "another trial. A grid has one size: give this one another name, or use choice."
                )
            if known.certain:
                self._note(
                    "dimension", name, {"domain": _described(known.domain), "certain": False}
                )
        return ""

    def _show(self, number: int, values: dict[str, entries.Entry]) -> None:
        config = self._run_state.trials[number].config
        if any(name not in config or config[name] != entry for name, entry in values.items()):
            self._note("trial", number, {"config": config | values})

    def _check_names(self, fixed: dict[str, entries.Entry]) -> None:
        manifest = self._run_state.manifest
        known = list(dict.fromkeys([*manifest.names, *self._run_state.dimensions]))
        for name in fixed:
            if name not in known and re.sub(r"/\d+$", "", name) not in known:
                near = difflib.get_close_matches(name, known, 1)
                others = f"it has {', '.join(known) or 'none'}"
                hint = f"did you mean `{near[0]}`?" if near else others
                raise IpyrayError(f"sweep `{manifest.name}` has no dimension `{name}`; {hint}")


def _described(domain: Domain) -> dict[str, Any]:
    """Here a domain's choices are entries already."""
    return {"kind": domain.kind, "choices": domain.choices} if domain.listed else domain.described()
