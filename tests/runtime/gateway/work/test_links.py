import pytest

from ipyray_runtime.protocol import gateway_pb2 as pb
from ipyray_runtime.protocol.framing import frame, read


class Peer:
    """Connects to the gateway's link as `job`'s worker was told to."""

    def __init__(self, cluster, job):
        self.cluster, self.assignment = cluster, job.runs[0].assignment
        self.reader, self.writer = cluster.loop.network.connect(self.assignment.link)

    def send(self, **message):
        self.write(frame(pb.FromWorker(**message).SerializeToString()))

    def write(self, data):
        self.writer.write(data)
        self.cluster.settle()

    def greet(self):
        self.send(secret=self.assignment.link_secret)

    def receive(self):
        return pb.ToWorker.FromString(self.cluster.run(read(self.reader)))


@pytest.fixture
def job(kernel):
    return kernel.submit("sleep 600").running()


@pytest.fixture
def peer(cluster, job):
    peer = Peer(cluster, job)
    yield peer
    peer.writer.close()


@pytest.mark.parametrize(
    ("secret", "output"), [(None, "words"), ("wrong", ""), ("", ""), ("é", "")]
)
def test_only_a_peer_with_the_secret_is_heard(job, peer, secret, output):
    peer.send(secret=peer.assignment.link_secret if secret is None else secret)
    peer.send(run=peer.assignment.run, event=pb.Event(output=pb.Output(text="words")))
    assert (job.output, peer.reader.at_eof()) == (output, not output)


def test_an_oversize_greeting_is_refused_by_its_length(peer):
    peer.write(frame(bytes(1_000_000))[:100])
    assert peer.reader.at_eof()


def test_a_greeting_that_is_no_message_is_refused(peer):
    peer.write(frame(b"\xff\xff\xff"))
    assert peer.reader.at_eof()


def test_a_peer_that_never_greets_is_dropped(cluster, peer):
    cluster.advance(61)
    assert peer.reader.at_eof()


def test_a_run_that_was_given_up_on_is_interrupted_when_it_starts(peer):
    peer.greet()
    peer.send(run="forgotten", event=pb.Event(started=pb.Started()))
    assert peer.receive() == pb.ToWorker(run="forgotten", interrupt=True, number=1)


def test_a_death_that_ray_misses_is_found_by_asking_its_node(job):
    job.worker.kill(unnoticed=True)
    assert job.wait(3).ending.fault == pb.Fault(error="WorkerDied", message="unknown.")


def test_an_idle_actor_that_dies_is_soon_dead(cluster, kernel):
    kernel.define("a").wait().worker.kill(unnoticed=True)
    cluster.advance(1)
    assert kernel.find("a")[0].state == "dead"


def test_workers_that_come_and_go_leave_no_line_in_the_log(cluster, kernel):
    kernel.map("", 5, isolate=True).wait()
    cluster.advance(1)
    assert cluster.log == []


def test_a_caller_can_interrupt_its_call_in_an_actor(kernel, peer):
    kernel.define("a").wait()
    (call,) = kernel.call("a", "sleep 60").running().runs
    peer.greet()
    peer.send(run=call.assignment.run, interrupt_on=call.assignment.ray_name)
    assert call.interrupted.is_set()


def test_a_caller_is_told_why_an_actor_died(kernel, peer):
    (made,) = kernel.define("a").wait().runs
    peer.greet()
    made.worker.kill()
    peer.send(run="question", explain_death_of=made.assignment.ray_name)
    assert peer.receive().message.body == b"unknown."


def test_workers_of_an_attached_cluster_link_over_tcp(start_cluster):
    job = start_cluster(kind="attached").join().submit().wait()
    assert job.runs[0].assignment.link.startswith("127.0.0.1:")
