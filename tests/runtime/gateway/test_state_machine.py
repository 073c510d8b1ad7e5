"""Random histories of jobs, calls and faults, and what must hold in all of them."""

import collections
import tempfile

from hypothesis import Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule

from ipyray_runtime.gateway.work.jobs import LINGER_SECONDS
from ipyray_runtime.protocol import actions
from ipyray_runtime.protocol import gateway_pb2 as pb
from tests.runtime.gateway.rig.cluster import FakeCluster

STEPS = [
    *("sleep 2", "block 3", "print x", "raise x", "crash", "crash 1", "@1 crash"),
    *("unwind 3; sleep 2", "overflow"),
]
scripts = st.builds(
    "{}; {}; {}".format,
    st.sampled_from(["sleep 2", ""]),
    st.sampled_from(STEPS),
    st.sampled_from(["", "return r", "keep v", "reference abc"]),
)
names = st.sampled_from("ab")
inputs = st.sampled_from([(), ("x",)])
picks = st.integers(0, 20)


class GatewayMachine(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.folder = tempfile.TemporaryDirectory()
        self.cluster = FakeCluster(self.folder.name)
        self.engine = self.cluster.engine
        self.kernel = self.cluster.join()
        self.cluster.add_node("node-1")
        self.jobs = []
        self.cancelled_unbegun = []

    @initialize(concurrency=st.integers(1, 2), restarts=st.integers(0, 2))
    def begin_with_an_actor(self, concurrency, restarts):
        self.jobs.append(self.kernel.define("a", concurrency=concurrency, restarts=restarts).wait())

    @rule(
        script=scripts,
        kind=st.sampled_from([pb.JobSpec.WAITED, pb.JobSpec.BACKGROUND]),
        shape=st.sampled_from([{}, {"parts": 7, "mapped": True}, {"each_node": True}, {"cpus": 2}]),
        retries=st.integers(0, 2),
        timeout=st.sampled_from([0, 1]),
        inputs=inputs,
    )
    def submit(self, script, shape, **fields):
        self.jobs.append(self.kernel.submit(script, **shape, **fields))

    @rule(retries=st.integers(1, 2))
    def submit_what_always_crashes(self, retries):
        self.jobs.append(self.kernel.submit("crash", retries=retries))

    @rule(
        name=names,
        script=st.sampled_from(["", "sleep 2", "raise x", "crash 1"]),
        replicas=st.sampled_from([0, 2]),
        restarts=st.integers(0, 1),
        keep_state=st.booleans(),
        cpus=st.integers(0, 1),
        inputs=inputs,
    )
    def define_actor(self, name, script, **fields):
        self.jobs.append(self.kernel.define(name, script, **fields))

    @rule(name=names, scripts=st.lists(scripts, min_size=1, max_size=3))
    def call_actor(self, name, scripts):
        self.jobs += [self.kernel.call(name, script) for script in scripts]

    @rule(action=st.sampled_from([actions.kill_actor, actions.restart_actor]))
    def kill_or_restart_actor(self, action):
        self.cluster.act(action(actor="a", notebook=self.kernel.notebook))

    @precondition(lambda self: self.unfinished())
    @rule(pick=picks)
    def submit_again(self, pick):
        self.jobs.append(self.kernel.send(choose(self.unfinished(), pick).spec))

    @precondition(lambda self: self.unfinished())
    @rule(pick=picks)
    def cancel(self, pick):
        job = choose(self.unfinished(), pick)
        if not job.cancel().runs and runs_are_its_own(job):
            self.cancelled_unbegun.append(job)

    @precondition(lambda self: self.workers())
    @rule(pick=picks)
    def kill_worker(self, pick):
        choose(self.workers(), pick).kill()

    @precondition(lambda self: self.workers())
    @rule(pick=picks)
    def cut_link(self, pick):
        choose(self.workers(), pick).connection.reset()

    @rule(frozen=st.booleans())
    def replace_node(self, frozen):
        count = len(self.engine.nodes)
        self.engine.kill_node(f"node-{count - 1}", frozen=frozen)
        self.engine.add_node(f"node-{count}")

    @rule()
    def restart_kernel(self):
        self.kernel.close()
        self.kernel = self.cluster.join()

    @rule(seconds=st.sampled_from([0.05, 0.15, 1, 3]))
    def advance(self, seconds):
        self.cluster.advance(seconds)

    @invariant()
    def a_part_runs_at_most_once_and_once_for_each_retry(self):
        for job in self.jobs:
            if runs_are_its_own(job):
                counts = collections.Counter(run.index for run in job.runs)
                assert max(counts.values(), default=0) <= 1 + job.spec.retries

    @invariant()
    def what_was_cancelled_in_a_queue_never_runs(self):
        assert [job.id for job in self.cancelled_unbegun if job.runs] == []

    @invariant()
    def an_actor_runs_no_more_calls_at_once_than_it_may(self):
        running = [run for run in self.engine.runs if run.assignment.replica and not run.ended]
        for run in running:
            beside = [other for other in running if other.worker is run.worker]
            assert len(beside) <= run.assignment.concurrency

    def teardown(self):
        try:
            self.end_everything()
            self.every_job_has_ended_once()
            self.nothing_is_left()
        finally:
            self.cluster.close()
            self.folder.cleanup()

    def end_everything(self):
        """Only actors that hold resources are killed first, so jobs must end by themselves."""
        cluster, kernel = self.cluster, self.kernel
        actors = cluster.gateway.lifetime.actors.by_name.values()
        self.kill([actor for actor in actors if actor.demand])
        cluster.until(lambda: not cluster.service.jobs.active, 300)
        self.kill(actors)
        kernel.release(*(job.id for job in self.jobs), *(held.key for held in kernel.find()))
        # A Ray reference that a job leaves after its kernel has gone stays until it is released.
        kernel.release("abc")
        kernel.close()
        cluster.advance(5)
        cluster.jump(LINGER_SECONDS)
        # So does a cached input that a kernel has used after the one that sent it had gone.
        for key, row in cluster.table("objects").items():
            if row["kind"] == "cached" and kernel.id not in key:
                cluster.act(actions.release_object(object=key))

    def every_job_has_ended_once(self):
        for job in self.jobs:
            assert job.closed and len(job.events("finished")) == 1
            assert job.batch.events[-1].HasField("finished")
            assert len(job.endings) == len(job.events("ending"))
            if runs_are_its_own(job):
                assert {run.index for run in job.runs} <= set(job.endings)

    def nothing_is_left(self):
        service, actors = self.cluster.service, self.cluster.gateway.lifetime.actors
        assert [job.id for job in self.jobs if service.jobs.find(job.id)] == []
        assert not (service.jobs.active or service.jobs.held or service.jobs._runs)
        assert not (service.kernels.by_id or self.cluster.gateway.lifetime.held())
        assert not (self.engine.scheduler.claims or self.engine.living_actors())
        # A dead actor keeps its cell's inputs, for `%actor restart`.
        for_restarts = any(actor.spec.work.inputs.pieces for actor in actors.by_name.values())
        assert len(self.engine.store) == for_restarts

    def kill(self, actors):
        for actor in list(actors):
            self.cluster.act(actions.kill_actor(actor=actor.name, notebook=actor.notebook))

    def unfinished(self):
        return [job for job in self.jobs if not job.closed]

    def workers(self):
        return list(dict.fromkeys(run.worker for run in self.engine.runs if run.worker.alive))


def runs_are_its_own(job):
    """A restart is another job, which runs the same cell."""
    return not job.spec.HasField("define_actor")


def choose(things, pick):
    """Counted from the newest."""
    return things[-1 - pick % len(things)]


TestGateway = GatewayMachine.TestCase
# Shrinking a failure takes minutes: add Phase.shrink when the history is too long to read.
TestGateway.settings = settings(max_examples=60, stateful_step_count=25, phases=[Phase.generate])
