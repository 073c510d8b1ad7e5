"""Running an actor's cell again while the actor lives."""

import pytest

from ipyray_runtime.protocol.naming import current_among, registered_name

LIVES_ON = "The old `a` lives on, with its state."


@pytest.fixture
def old(kernel):
    return kernel.define("a", cpus=1).wait().worker


def serving(kernel):
    return kernel.call("a").wait().worker


@pytest.mark.parametrize("script", ["raise name 'lock' is not defined", "crash"])
def test_a_cell_that_fails_leaves_the_old_actor(cluster, engine, kernel, old, script):
    made = kernel.define("a", script, cpus=1).wait()
    cluster.advance(1)
    assert (made.state, made.events("notice")) == ("failed", [LIVES_ON])
    assert serving(kernel) is old and len(engine.living_actors()) == 1


def test_a_cell_that_is_cancelled_leaves_the_old_actor(kernel, old):
    kernel.define("a", "sleep 60").running().cancel().wait()
    assert serving(kernel) is old


def test_the_old_actor_serves_until_the_new_one_is_ready(kernel, old):
    made = kernel.define("a", "sleep 60", cpus=1).running()
    assert serving(kernel) is old
    made.wait()
    assert not old.alive and serving(kernel) is made.worker


def test_a_cell_can_run_again_right_after_it_failed(kernel, old):
    kernel.define("a", "raise x").wait()
    made = kernel.define("a").wait()
    assert serving(kernel) is made.worker


def test_with_no_room_for_both_the_old_one_ends_first(kernel, old):
    made = kernel.define("a", cpus=2).wait()
    assert made.events("notice") == ["There is no room for two of `a`, so the old one ends first."]
    assert serving(kernel) is made.worker


def test_other_work_counts_against_the_room(kernel, old):
    kernel.background("sleep 600").running()
    assert kernel.define("a", cpus=1).wait(30).state == "done"


@pytest.mark.parametrize(
    ("script", "what"),
    [
        ("raise [Errno 98] Address already in use", "a port"),
        ("print ERROR: address already in use", "a port"),
        ("raise database is locked", "a lock"),
        ("raise CUDA out of memory.", "memory"),
    ],
)
@pytest.mark.parametrize("replicas", [0, 2])
def test_a_cell_that_lacks_what_the_old_one_holds_runs_once_more(
    engine, kernel, old, script, what, replicas
):
    made = kernel.define("a", script, replicas=replicas).wait()
    (notice,) = made.events("notice")
    assert f"needs {what} that the old one may hold" in notice
    assert not old.alive and len(engine.runs_of(made.id, 0)) == 2


def test_a_new_gateway_adopts_the_successor(cluster, kernel, old):
    new = kernel.define("a").wait().worker
    cluster.replace_gateway()
    assert serving(cluster.join()) is new


def test_a_new_gateway_ends_a_successor_that_was_not_ready(cluster, engine, kernel, old):
    kernel.define("a", "sleep 60").running()
    cluster.replace_gateway()
    assert serving(cluster.join()) is old and len(engine.living_actors()) == 1


def test_a_worker_finds_the_oldest_generation():
    names = [registered_name("a", 10), registered_name("a", 9), registered_name("ab", 1)]
    assert current_among("a", names) == registered_name("a", 9)
