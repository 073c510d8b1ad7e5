import pytest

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


def test_a_run_that_meets_a_worker_of_another_gpu_is_placed_again(cluster, kernel):
    long = on_gpu(cluster.join("other"), "sleep 10").running()
    worker = on_gpu(kernel).wait().worker
    long.wait()
    job = on_gpu(kernel).wait()
    assert (job.state, len(job.runs), job.worker.gpus, worker.alive) == ("done", 1, ["0"], False)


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
