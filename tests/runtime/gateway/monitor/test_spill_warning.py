"""A spill is noticed seconds late. Its warning goes to the cell that caused it, or to none."""

import asyncio
import os
from types import SimpleNamespace
from unittest import mock

import pytest

from ipyray_runtime.engine.private_probes import RayletStats
from ipyray_runtime.gateway.monitor import early_warnings, node_watch
from ipyray_runtime.gateway.monitor.recorder import Recorder
from ipyray_runtime.protocol import gateway_pb2 as pb


class Node:
    """A real watch and real warnings, over a made-up raylet and clock."""

    def __init__(self, folder, clock, files_seen):
        self.folder, self.clock, self.spilled, self.runs = folder, clock, 0, []
        recorder = Recorder(folder / "record")
        self.watch = node_watch.NodeWatch(mock.Mock(id="n"), "head", recorder)
        self.watch._spill_folders = [folder] if files_seen else []
        self.watch.machine.read = mock.AsyncMock(return_value=b"")
        cluster = SimpleNamespace(nodes={"n": self.watch})
        self.warnings = early_warnings.EarlyWarnings(cluster, recorder, None, None)
        self.look()

    def look(self):
        self.clock.now += 0.1
        self.watch.raylet.stats = mock.AsyncMock(
            return_value=RayletStats(90, 100, self.spilled, 0, [])
        )
        asyncio.run(self.watch._read_stats())
        self.warnings.check(self.watch, self.runs)

    def spill(self):
        self.clock.now += 0.1
        self.spilled += 1
        file = self.folder / str(self.spilled)
        file.write_bytes(b"x")
        os.utime(file, (self.clock.now, self.clock.now))

    def next_cell(self):
        """Ends the running cell, and returns the notices of a new one."""
        self.clock.now += 0.1
        if self.runs:
            self.warnings.run_ended()
        notices = []
        self.runs = [mock.Mock(started=pb.Started(node="n"), job=mock.Mock(notify=notices.append))]
        self.warnings.run_started(self.runs[0])
        return notices


@pytest.fixture(params=[True, False], ids=["here", "elsewhere"])
def node(request, tmp_path, monkeypatch):
    clock = SimpleNamespace(now=1000.0)
    clock.time = clock.monotonic = lambda: clock.now
    monkeypatch.setattr(early_warnings, "time", clock)
    monkeypatch.setattr(node_watch, "time", clock)
    monkeypatch.setattr(node_watch, "Raylet", mock.Mock())
    monkeypatch.setattr(node_watch, "AgentMachine", mock.Mock())
    return Node(tmp_path, clock, request.param)


def test_the_cell_that_spills_is_told_once(node):
    told = node.next_cell()
    for _ in range(3):
        node.spill()
        node.look()
    assert len(told) == 1 and "is spilling to disk" in told[0]


def test_no_later_cell_is_told_of_the_spill_of_one_that_has_ended(node):
    node.next_cell()
    node.spill()
    later = []
    for _ in range(3):
        later.append(node.next_cell())
        node.look()
    assert later == [[], [], []]


def test_a_later_cell_that_spills_too_is_told(node):
    node.next_cell()
    node.spill()
    told = node.next_cell()
    node.look()
    node.look()
    assert not told
    node.spill()
    node.look()
    assert len(told) == 1


@pytest.mark.parametrize("node", [True], indirect=True)
def test_the_files_times_tell_apart_two_cells_between_two_looks(node):
    node.next_cell()
    told = node.next_cell()
    node.spill()
    node.look()
    assert len(told) == 1
