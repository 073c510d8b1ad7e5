import pytest

from ipyray_runtime.gateway.work.batches import MOST_BYTES
from ipyray_runtime.protocol import BATCH_SECONDS
from ipyray_runtime.protocol import gateway_pb2 as pb
from tests.runtime.gateway.rig.scripts import piece_of

QUICK = "sleep 0.001"  # which the virtual clock rounds up


def tasks_of(job):
    return len({run.assignment.run for run in job.runs})


def begun(job):
    return sorted(run.index for run in job.runs)


def not_done(job):
    return {i: it.fault.error for i, it in job.endings.items() if it.kind != pb.Ending.DONE}


def batch_at(job, index):
    """The items that were sent with that one."""
    assignment = next(run.assignment for run in job.runs if run.index == index)
    return [part.index for part in assignment.following]


def test_quick_items_share_tasks_and_each_runs_and_ends_once(kernel):
    job = kernel.map(QUICK, 1000).wait()
    assert begun(job) == sorted(job.endings) == list(range(1000))
    assert len(job.events("ending")) == 1000
    assert tasks_of(job) < 60


@pytest.mark.parametrize("how", [{"script": "sleep 0.11"}, {"script": QUICK, "isolate": True}])
def test_slow_or_isolated_items_have_a_task_each(kernel, how):
    assert tasks_of(kernel.map(items=40, **how).wait()) == 40


def test_output_belongs_to_its_item(kernel):
    job = kernel.map(f"{QUICK}; @150 print a; @151 print b", 400).wait()
    shown = {e.part: e.output.text for e in job.batch.events if e.HasField("output")}
    assert shown == {150: "a\n", 151: "b\n"} and 151 in batch_at(job, 150)


def test_slow_items_that_were_batched_are_spread_again(cluster, kernel):
    began = cluster.loop.time()
    job = kernel.map(
        f"{QUICK}; " + "; ".join(f"@{i} block 10" for i in range(150, 154)), 400
    ).wait()
    assert 153 in batch_at(job, 150)
    assert begun(job) == list(range(400))
    assert cluster.loop.time() - began < 3 * 10


def test_finished_items_are_told_while_a_slow_one_runs(cluster, kernel):
    job = kernel.map(f"{QUICK}; @150 sleep 60", 400, cpus=2)
    cluster.until(lambda: 150 in begun(job))
    cluster.advance(BATCH_SECONDS)
    assert 149 in job.endings


@pytest.mark.parametrize("delay", [0, 0.5])
def test_a_crash_fails_one_item_however_late_its_messages_are(cluster, kernel, delay):
    job = kernel.map(f"{QUICK}; @148 sleep 0.06; @150 crash", 400, cpus=2)
    cluster.until(lambda: 148 in begun(job))
    job.worker.connection.delay = delay
    job.wait()
    assert batch_at(job, 150)[-1] > 150
    assert (not_done(job), begun(job)) == ({150: "WorkerDied"}, list(range(400)))


def test_each_item_has_its_own_retries(kernel):
    job = kernel.map(f"{QUICK}; @150 crash 1; @152 crash 1", 400, retries=1).wait()
    assert (job.state, begun(job)) == ("done", sorted([*range(400), 150, 152]))


def test_an_item_that_raises_or_returns_much_costs_the_others_nothing(kernel):
    job = kernel.map(f"{QUICK}; @150 raise no; @160 return big", 400).wait()
    assert (not_done(job), begun(job)) == ({150: ""}, list(range(400)))
    assert kernel.download("big") == piece_of("big")[1]


@pytest.mark.parametrize("retries", [0, 1])
def test_items_that_a_lost_node_may_have_run_are_run_again_only_as_retries(
    cluster, engine, kernel, retries
):
    cluster.add_node("other", CPU=3)
    job = kernel.map(f"{QUICK}; @150 sleep 0.05", 400, cpus=3, retries=retries)
    cluster.until(lambda: 150 in begun(job))
    job.worker.connection.silence()
    cluster.loop.network.blocked = True
    cluster.advance(0.5)
    engine.kill_node("other", frozen=True)
    job.worker.kill(unnoticed=True)
    cluster.loop.network.blocked = False
    cluster.add_node("next", CPU=3)
    job.wait()
    assert sorted(job.endings) == list(range(400))
    if retries:
        assert job.state == "done" and begun(job).count(151) == 2
    else:
        assert begun(job) == sorted(set(begun(job)))
        assert "may have run" in job.endings[151].notes[0]


def test_a_cancellation_stops_a_batch_at_its_item(cluster, kernel):
    job = kernel.map(f"{QUICK}; @150 sleep 60", 400, cpus=2)
    cluster.until(lambda: 150 in begun(job))
    job.cancel().wait()
    done = [index for index, it in job.endings.items() if it.kind == pb.Ending.DONE]
    assert (job.state, sorted(done), begun(job)[-1]) == ("cancelled", list(range(150)), 150)


def test_a_timeout_stops_a_map_of_quick_items(kernel):
    job = kernel.map(QUICK, 5000, timeout=0.5).wait()
    assert job.finished.fault.error == "RemoteTimeout" and tasks_of(job) < len(job.runs) < 1100


def quick_trials(cluster, kernel, script):
    job = kernel.open(f"{QUICK}; {script}", cpus=2).steer(add=[pb.Part(index=0)])
    cluster.advance(1)
    return job.steer(add=[pb.Part(index=index) for index in range(1, 9)])


def test_quick_trials_that_come_together_share_a_task_and_each_has_its_start(cluster, kernel):
    job = quick_trials(cluster, kernel, "")
    cluster.advance(1)
    kinds = [(event.part, event.WhichOneof("what")) for event in job.batch.events]
    assert kinds == [(index, kind) for index in range(9) for kind in ("started", "ending")]
    assert tasks_of(job) == 2


def test_a_trial_that_waits_in_a_batch_can_be_cancelled_alone(cluster, kernel):
    job = quick_trials(cluster, kernel, "@2 sleep 0.15")
    cluster.until(lambda: 2 in begun(job))
    job.steer(cancel_parts=[5])
    cluster.advance(1)
    assert (not_done(job), begun(job)) == ({5: ""}, [0, 1, 2, 3, 4, 6, 7, 8])


def test_a_batch_has_a_bound_on_its_bytes(kernel):
    spec = kernel.spec(QUICK, parts=200, mapped=True)
    for part in spec.parts:
        part.item.pieces.add(data=bytes(MOST_BYTES // 4), size=MOST_BYTES // 4)
    job = kernel.send(spec).wait()
    assert max(len(run.assignment.following) for run in job.runs) == 3
