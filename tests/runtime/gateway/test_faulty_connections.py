"""Workers' links and clients' streams are dropped, delayed and reset at random."""

import collections
import random

import pytest

from ipyray_runtime.protocol import gateway_pb2 as pb

LINES = 5
COUNTING = "; ".join(f"print {line}; sleep 0.7" for line in range(LINES))
COUNTED = "".join(f"{line}\n" for line in range(LINES))
MESSAGES = [str(number).encode() for number in range(4)]


class Reader:
    """Follows a job as a client does: after a broken stream, from the last batch that it got."""

    def __init__(self, stream, parts=1):
        self.first = self._stream = stream
        self.parts, self.events = parts, []
        self._position = self._taken = 0
        self._away_until = 0.0

    @property
    def finished(self):
        return next((e.finished for e in self.events if e.HasField("finished")), None)

    def of(self, kind, part=0):
        return [getattr(e, kind) for e in self.events if e.HasField(kind) and e.part == part]

    def take(self, kernel):
        if self._stream is None and kernel.cluster.loop.time() >= self._away_until:
            # With no batch yet, a client cannot know whether its submission has arrived.
            self._stream = (
                self.first.watch(self._position) if self._position else kernel.send(self.first.spec)
            )
        for reply in self._stream.replies[self._taken :] if self._stream else ():
            batch = pb.Batch.FromString(reply)
            self.events += batch.events
            self._position, self._taken = batch.position, self._taken + 1

    def drop(self, seconds):
        """The batches that it has not taken are lost."""
        if self._stream:
            self._stream.close()
            self._stream, self._taken = None, 0
            self._away_until = self.first.cluster.loop.time() + seconds


class History:
    def __init__(self, cluster, seed):
        self.cluster, self.kernel, self.random = cluster, cluster.join(), random.Random(seed)
        self.actor = self.kernel.define("a", concurrency=2).wait().worker
        self.counting, self.echoing, self.cancelled, self.timed = [], [], [], []
        self._told = collections.Counter()
        self._heals_at = 0.0

    @property
    def readers(self):
        return [*self.counting, *self.echoing, *self.cancelled, *self.timed]

    @property
    def unfinished(self):
        return [reader for reader in self.readers if not reader.finished]

    def submit(self, kind):
        kernel = self.kernel
        match kind:
            case "cell":
                self.counting.append(Reader(kernel.submit(COUNTING, retries=1)))
            case "isolated":
                self.counting.append(Reader(kernel.background(COUNTING, isolate=True)))
            case "map":
                self.counting.append(Reader(kernel.map(COUNTING, 3, retries=1), parts=3))
            case "call":
                self.counting.append(Reader(kernel.call("a", COUNTING)))
            case "trial":
                job = kernel.open("echo; " * len(MESSAGES)).steer(add=[pb.Part()])
                self.echoing.append(Reader(job))
            case "timed":
                self.timed.append(Reader(kernel.submit("sleep 9999", timeout=3)))
            case "cancelled cell":
                self.cancelled.append(Reader(kernel.submit("sleep 9999")))
            case "cancelled call":
                self.cancelled.append(Reader(kernel.call("a", "sleep 9999")))

    def step(self):
        cluster, chance = self.cluster, self.random
        cluster.advance(chance.choice([0.01, 0.1, 0.5, 1]))
        cluster.loop.network.blocked = cluster.loop.time() < self._heals_at
        for worker in cluster.engine.workers:
            if worker.alive and worker.link and chance.random() < 0.15:
                self._break(worker.connection)
        for reader in self.unfinished:
            if chance.random() < 0.15:
                reader.drop(chance.uniform(0, 4))
            elif chance.random() < 0.8:  # else its batches are late
                reader.take(self.kernel)
        for reader in self.echoing:
            self._talk(reader)
        for reader in self.cancelled:
            if not self._told[reader] and chance.random() < 0.2:
                self._told[reader] = 1
                reader.first.cancel()

    def _break(self, connection):
        if connection.silent or connection.peer.silent:
            return  # a reset would spare the heartbeat its work
        chance = self.random
        end = chance.choice([connection, connection.peer])
        match chance.choice(["reset", "silence", "one way", "delay", "outage"]):
            case "reset":
                connection.reset()
            case "silence":
                connection.silence()
            case "one way":
                end.silent = True
            case "delay":
                end.delay = chance.uniform(0, 6)
            case "outage":
                connection.reset()
                self._heals_at = self.cluster.loop.time() + chance.uniform(0, 2)

    def _talk(self, reader):
        told = self._told[reader]
        if reader.of("started") and told < len(MESSAGES):
            reader.first.steer(tell=[pb.Message(body=MESSAGES[told])])
        elif reader.of("ending") and told == len(MESSAGES):
            reader.first.cancel()
        else:
            return
        self._told[reader] += 1


@pytest.mark.parametrize("seed", range(12))
def test_each_piece_of_work_runs_once_is_heard_once_and_ends(cluster, seed):
    history = History(cluster, seed)
    kinds = 2 * ["cell", "call", "cancelled cell"]
    kinds += ["isolated", "map", "trial", "timed", "cancelled call"]
    for kind in history.random.sample(kinds, len(kinds)):
        history.submit(kind)
        for _ in range(history.random.randrange(8)):
            history.step()
    while history.unfinished:
        assert cluster.loop.time() < 600, "a wait has not ended"
        history.step()

    for reader in history.readers:
        assert sum(event.HasField("finished") for event in reader.events) == 1
    for reader in history.counting:
        assert sorted(run.index for run in reader.first.runs) == list(range(reader.parts))
        for part in range(reader.parts):
            assert "".join(output.text for output in reader.of("output", part)) == COUNTED
            assert [ending.kind for ending in reader.of("ending", part)] == [pb.Ending.DONE]
    for reader in history.echoing:
        assert [message.body for message in reader.of("message")] == MESSAGES
        assert len(reader.first.runs) == 1
    for reader in history.timed:
        assert reader.finished.fault.error == "RemoteTimeout"
    assert history.kernel.call("a").wait().worker is history.actor
    cluster.until(lambda: all(run.ended for run in cluster.engine.runs))
    for reader in history.cancelled:
        (ending,) = reader.of("ending")
        assert ending.kind == pb.Ending.CANCELLED
        assert len(reader.first.runs) <= ("not begun" not in ending.detail)
