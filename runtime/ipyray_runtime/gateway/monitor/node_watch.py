"""Watches one node: whether it answers, how it fares, and its raylet's last log lines."""

import asyncio
import os
import time
from collections import deque
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Literal

from ipyray_runtime.engine.private_agent import AgentMachine
from ipyray_runtime.engine.private_machine import LocalMachine, Usage
from ipyray_runtime.engine.private_probes import Raylet, RayletStats
from ipyray_runtime.explain.causes.cause import LOOK_BACK
from ipyray_runtime.gateway.monitor import spill
from ipyray_runtime.gateway.monitor.recorder import Recorder
from ipyray_runtime.log import suppress
from ipyray_runtime.record import events as ev
from ipyray_runtime.record import logs
from ipyray_runtime.record.facts import NoAnswer, NodeFacts
from ipyray_runtime.record.probe_log import log_failure, may_fail
from ipyray_runtime.record.worker_notes import WorkerNotes

SAMPLE_SECONDS = 5.0
SAMPLES_HELD = 120
_PING_TIMEOUT = 2.0
_RAY_MEMORY_THRESHOLD = 0.95
_SAMPLED = ev.Sample.__dataclass_fields__.keys()


def on_disk(stats: RayletStats) -> int:
    return stats.spilled_ever + stats.overflow


class NodeWatch:
    def __init__(self, facts: NodeFacts, name: str, recorder: Recorder) -> None:
        self.facts = facts
        self.id, self.name = facts.id, name
        self.where = ev.Where(node=facts.id, node_name=name)
        self.state: Literal["alive", "not answering", "dead"] = "alive" if facts.alive else "dead"
        self.ended = not facts.alive  # its raylet has, though Ray may not know yet
        self.last_heard = time.time() if facts.alive else facts.ended
        self.period = 1.0
        self.usage: Usage | None = None
        self.stats: RayletStats | None = None
        # The earliest time at which it can have begun to spill; None if it is not spilling.
        self.spilling_since: float | None = None
        self.memory_threshold = _RAY_MEMORY_THRESHOLD
        self.notes = WorkerNotes(facts.id)
        self.samples = deque[ev.Sample](maxlen=SAMPLES_HELD)
        self.agent = AgentMachine(facts)
        self.machine: LocalMachine | AgentMachine = self.agent
        self.raylet = Raylet(facts)
        self.on_measured: Callable[[NodeWatch], None] = lambda _node: None
        self.log_reader: asyncio.Task[None] | None = None
        self._recorder = recorder
        self._pids: list[int] = []
        self._spill_folders: list[Path] = []
        self._spilled: int | None = None
        self._stats_asked = 0.0
        self._misses = 0
        self._refused = False
        self._pinned = 0.0
        self._task: asyncio.Task[None] | None = None

    def start(self, on_this_machine: bool) -> None:
        self._task = self._recorder.spawn("node", self._run(on_this_machine))

    async def died(self, facts: NodeFacts) -> None:
        if self.state == "dead":
            return
        if not self.ended and facts.reason == "unexpected":
            self._fell_silent(refused=False)
        self.facts, self.state, self.ended = facts, "dead", True
        self._recorder.add(self.death(time.time()))
        self.pin_samples()
        if self._task:
            self._task.cancel()
        await asyncio.sleep(10)  # for reads of its logs that are under way
        await self.close()

    def death(self, moment: float) -> ev.NodeDied:
        return ev.NodeDied(
            time=moment, **self.where, reason=self.facts.reason, detail=self.facts.detail
        )

    async def close(self) -> None:
        await self.raylet.close()
        await self.agent.close()

    async def ping(self) -> bool:
        if self.state == "dead":
            return False
        try:
            self._pids = await self.raylet.worker_pids(_PING_TIMEOUT)
        except NoAnswer as error:
            log_failure(f"a ping of {self.name}")
            self._misses += 1
            gone = error.refused or self.machine.raylet_state() == "gone"
            # One miss may be the gateway's own doing, on a busy machine.
            if gone or (self._misses > 1 and time.time() - self.last_heard > 2 * _PING_TIMEOUT):
                self._fell_silent(refused=gone)
            return False
        if self.state == "not answering":
            seconds = time.time() - self.last_heard
            self._recorder.add(ev.NodeBack(**self.where, seconds=seconds))
            self.state, self.ended = "alive", False
        self._misses, self._refused, self.last_heard = 0, False, time.time()
        return True

    async def read_notes(self) -> None:
        offset = self.notes.offset
        self.notes.feed(offset, await self.machine.read(self.notes.file_name, offset))

    def open_files(self, pid: int) -> tuple[int, int | None] | None:
        """A process's count and limit. An agent gives no limits, and reports less often."""
        use = self.usage.processes.get(pid) if self.usage else None
        noted = self.notes.open_files.get(pid)
        if use is None or use.open_files is None:
            return noted
        if use.open_files_limit or noted is None:
            return use.open_files, use.open_files_limit
        same_tenth = use.open_files * 10 // noted[1] == noted[0] * 10 // noted[1]
        return (use.open_files, noted[1]) if same_tenth else noted

    async def note_exhausted_files(self, pid: int, *, certain: bool) -> bool:
        """`certain`: the process has said so, though it may have closed them since."""
        use = self.machine.process(pid)
        count, limit = (use.open_files, use.open_files_limit) if use else (None, None)
        if limit is None:
            await asyncio.sleep(1.2)  # until its parent has looked again
            with suppress(NoAnswer):
                await self.read_notes()
            count, limit = self.notes.open_files.get(pid, (None, None))
        if not limit or not (certain or (count or 0) >= limit - 2):
            return False
        used = limit if certain else count or 0
        pressure = ev.Pressure(**self.where, resource="files", used=used, limit=limit, pid=pid)
        self._recorder.add(pressure)
        return True

    def live_pids(self) -> list[int]:
        return [*self._pids, *([self.usage.raylet_pid] if self.usage else [])]

    def sample(self) -> ev.Sample:
        counts = [found for pid in self.live_pids() if (found := self.open_files(pid))]
        count, limit = max(
            counts, key=lambda one: (one[0] / one[1] if one[1] else 0, one[0]), default=(None, None)
        )
        measured = [one._asdict() for one in (self.usage, self.stats) if one]
        devices = self.usage.devices if self.usage else {}
        return ev.Sample(
            **self.where,
            **{name: one[name] for one in measured for name in one.keys() & _SAMPLED},
            silent_for=round(time.time() - self.last_heard, 1),
            open_files=count,
            open_files_limit=limit,
            spilled=self._spilled,
            gpus={gpu: [use.percent, use.memory_used] for gpu, use in devices.items()},
        )

    def pin_samples(self) -> None:
        """Copies the state before a death among the events, which last longer than samples."""
        now = time.time()
        if now - self._pinned > (LOOK_BACK if self.ended else 1):
            recent = [one for one in self.samples if one.time > max(now - LOOK_BACK, self._pinned)]
            present = [] if self._misses > 1 else [self.sample()]
            for sample in (*recent[:1], *recent[1:][-1:], *present):
                self._recorder.add(sample)
            self._pinned = now

    async def _run(self, on_this_machine: bool) -> None:
        local = await asyncio.to_thread(LocalMachine.find, self.facts) if on_this_machine else None
        self.machine = local or self.agent
        await self.ping()
        self.memory_threshold = self.machine.memory_threshold or self.memory_threshold
        with suppress(NoAnswer):
            settings = await self.raylet.settings()
            self.memory_threshold = settings.get("memory_usage_threshold", self.memory_threshold)
            self._spill_folders = spill.spill_folders(settings, self.id) if local else []
        # Apart, because each can wait for seconds on something that the others do not need.
        await asyncio.gather(
            self._repeat("raylet", self.ping, lambda: 1),
            self._repeat("usage", self._measure, self._usage_periods),
            self._repeat("object store", self._read_stats, lambda: 2),
        )

    def _usage_periods(self) -> float:
        at_rest = self.stats and not any(one.busy or one.actor for one in self.stats.workers)
        return SAMPLE_SECONDS / 2 if at_rest else 1

    async def _repeat(
        self, probe: str, step: Callable[[], Awaitable[object]], periods: Callable[[], float]
    ) -> None:
        while True:
            try:
                await step()
            except Exception as error:
                log_failure(f"the probe of {probe} on {self.name}")
                # Trouble with the node itself is recorded as such.
                if self.state == "alive" and await self.ping():
                    self._recorder.probe_failed(probe, error, self.id)
            await asyncio.sleep(periods() * self.period)

    async def _measure(self) -> None:
        try:
            self.usage = await self.machine.usage(self._pids)
            await self.read_notes()
        except NoAnswer as error:
            log_failure(f"the probe of usage on {self.name}")
            # A node in trouble keeps its last figures; one that is well must not show stale ones.
            if await self.ping():
                self.usage = None
                if len(self.samples) > 2:  # an agent takes some seconds over its first report
                    self._recorder.probe_failed("usage", error, self.id)
        last = self.samples[-1].time if self.samples else 0
        if time.time() - last > SAMPLE_SECONDS - 0.1 and not self.ended and (self.stats or last):
            self.samples.append(self.sample())
            self._recorder.samples.append(self.samples[-1])
        self.on_measured(self)

    async def _read_stats(self) -> None:
        if self.state != "alive":
            return
        asked, stats = time.time(), await self.raylet.stats()
        files, self._spilled = await self._spilled_now() if stats.spilled_ever else ([], 0)
        if self.stats is None or on_disk(stats) <= on_disk(self.stats):
            self.spilling_since = None
        elif self.spilling_since is None:
            written = (file.st_mtime for file in files if file.st_mtime > self._stats_asked)
            self.spilling_since = min(written, default=self._stats_asked)
        self.stats, self._stats_asked = stats, asked
        if self.spilling_since:
            self.on_measured(self)

    async def _spilled_now(self) -> tuple[list[os.stat_result], int | None]:
        """Its files, where they can be seen, and their size."""
        if self._spill_folders:
            files = await asyncio.to_thread(spill.files_in, self._spill_folders)
            return files, sum(file.st_size for file in files)
        with may_fail("reading what a node has spilled", NoAnswer):
            state = (await self.machine.read(spill.STATE_LOG, 0)).decode(errors="replace")
            return [], logs.spilled_now(state, self.id)
        return [], None

    def _fell_silent(self, *, refused: bool) -> None:
        if self.state == "dead" or (self.state == "not answering" and refused <= self._refused):
            return
        self.state, self._refused, self.ended = "not answering", refused, refused
        state, since = self.machine.raylet_state(), self.last_heard
        self._recorder.add(ev.NodeSilent(**self.where, since=since, refused=refused, state=state))
        self.pin_samples()
        self.on_measured(self)
        self.log_reader = self._recorder.spawn("raylet log", self._keep_log())

    async def _keep_log(self) -> None:
        """At once, while whatever serves the node's logs is still alive."""
        with suppress(NoAnswer):
            name, lines = await self.machine.raylet_log()
            self._recorder.add(ev.NodeLog(**self.where, log_name=name, log=lines))
