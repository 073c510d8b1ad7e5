import pytest

from ipyray_runtime.gateway.work.gpu_workers import likely_slots
from ipyray_runtime.protocol import gateway_pb2 as pb


@pytest.fixture(autouse=True)
def two_gpus(cluster):
    cluster.add_node("box", GPU=2, CPU=8)


def on_gpu(kernel, script="", gpus=1, **fields):
    return kernel.submit(script, resources=pb.Resources(gpus=gpus), gpu_idle=300, **fields)


def group(kernel, replicas):
    made = pb.ActorSpec(replicas=replicas, torchrun=True, restarts=1)
    return kernel.submit(name="ranks", resources=pb.Resources(gpus=1), define_actor=made).wait()


def places(runs):
    names = ("LOCAL_RANK", "LOCAL_WORLD_SIZE", "GROUP_RANK", "CUDA_VISIBLE_DEVICES")
    ranks = sorted(runs, key=lambda run: run.index)
    return [[*map(one.assignment.environment.get, names), *one.assignment.devices] for one in ranks]


def test_a_worker_stays_for_the_idle_time_after_its_last_run(cluster, kernel):
    worker = on_gpu(kernel).wait().worker
    cluster.advance(200)
    assert on_gpu(kernel, "sleep 110").wait().worker is worker
    cluster.advance(290)
    assert worker.alive
    cluster.advance(20)
    assert not worker.alive


@pytest.mark.parametrize("fields", [{"isolate": True}, {"gpu_settings": "other"}, {"gpus": 2}])
def test_it_gives_way_to_a_run_that_needs_another_process(cluster, kernel, fields):
    worker = on_gpu(kernel).wait().worker
    assert on_gpu(kernel, "sleep 1", **fields).wait().worker is not worker
    assert not worker.alive


def test_it_gives_way_only_on_its_own_gpu(cluster, kernel):
    other = cluster.join("other")
    long = on_gpu(other, "sleep 10").running()
    worker = on_gpu(kernel).wait().worker
    long.wait()
    on_gpu(other, "sleep 1").wait()
    on_gpu(other, "sleep 1", gpus=0).wait()
    assert worker.alive
    group(other, 2)
    cluster.advance(0.1)
    assert not worker.alive


def test_it_ends_with_its_kernel(cluster, kernel):
    worker = on_gpu(kernel).wait().worker
    kernel.close()
    cluster.advance(1)
    assert not worker.alive


def test_a_run_that_gets_another_gpu_than_was_guessed_goes_to_that_ones_pool(engine, kernel):
    first = on_gpu(kernel).wait().worker
    plain_ray = engine.scheduler.claim([{"GPU": 1}], "", lambda node: None, None)
    jobs = [on_gpu(kernel).wait(), on_gpu(kernel).wait()]
    assert [(job.state, len(job.runs), job.worker.gpus) for job in jobs] == [("done", 1, ["1"])] * 2
    assert first is not jobs[0].worker is jobs[1].worker
    plain_ray.release()
    assert on_gpu(kernel).wait().worker is first


@pytest.mark.parametrize(("gpus", "workers"), [(1, 2), (0.5, 4), (0.25, 8), (2, 1)])
def test_a_map_needs_one_worker_for_each_share(engine, kernel, gpus, workers):
    script = "; ".join(f"@{index} sleep {index * 7 % 5 + 1}" for index in range(30))
    job = on_gpu(kernel, script, gpus, parts=30, mapped=True).wait()
    assert (len(job.runs), len({run.worker for run in job.runs})) == (30, workers)


@pytest.mark.parametrize(
    ("gpus", "held", "nodes", "slots"),
    [
        (1, [(0.5, [0])], [2], [1]),
        (0.5, [(0.5, [1])], [2], [1]),
        (0.1, [(0.1, [0])] * 9 + [(0.5, [1])], [2], [0]),
        (0.5, [(0.75, [0])], [2], [1]),
        (2, [(1, [1])], [4], [0, 2]),
        (1, [(1, [0])], [2, 2], [0]),
        (2, [], [0], [0, 1]),
    ],
)
def test_the_guess_of_which_gpus_ray_will_give(gpus, held, nodes, slots):
    assert likely_slots(gpus, held, nodes) == slots


def test_a_run_whose_worker_gives_way_under_it_is_placed_again(cluster, engine, kernel):
    worker = on_gpu(kernel).wait().worker
    start = worker.start
    worker.start = lambda task: (start(task), worker.kill())
    job = on_gpu(kernel).wait()
    assert (job.state, len(job.runs)) == ("done", 1) and job.worker is not worker


def test_a_run_that_has_begun_is_not_placed_again(kernel):
    job = on_gpu(kernel, "crash").wait()
    assert (job.ending.fault.error, len(job.runs)) == ("WorkerDied", 1)


def test_torchrun_numbers_the_ranks_of_each_node(cluster, kernel):
    cluster.add_node("small", GPU=1)
    assert places(group(kernel, 3).runs) == [
        ["0", "2", "0", "0,1", 0],
        ["1", "2", "0", "0,1", 1],
        ["0", "1", "1", "0", 0],
    ]


def test_torchrun_moves_ranks_that_ray_has_interleaved(cluster, engine, kernel):
    cluster.add_node("twin", GPU=2)
    free = engine.scheduler.free
    engine.scheduler.free = lambda: dict(sorted(free().items(), key=lambda it: -it[1]["GPU"]))
    job = group(kernel, 4)
    assert [place[:3] for place in places(job.runs)] == [
        [local, "2", node] for node in "01" for local in "01"
    ]
    assert (len(engine.actors), len(engine.living_actors())) == (6, 4)


def test_a_restarted_rank_has_its_place_again(cluster, engine, kernel):
    before = places(group(kernel, 2).runs)
    kernel.call("ranks", "crash", ranks=[1]).wait()
    cluster.advance(5)
    assert places(engine.runs[-1:]) == before[1:] and len(engine.runs) == 4
