from unittest import mock

import pytest

from ipyray_runtime.errors import IpyrayError
from ipyray_runtime.protocol import actions
from tests.runtime.gateway.rig.monitor import FakeMonitor


def state_of(kernel, name="a"):
    return kernel.find(name)[0].state


def test_an_actor_is_starting_until_its_cell_ends(kernel):
    made = kernel.define("a", "sleep 5").running()
    assert state_of(kernel) == "starting"
    made.wait()
    assert state_of(kernel) == "alive"


def test_a_cell_that_fails_leaves_no_process(cluster, engine, kernel):
    kernel.define("a", "raise x", restarts=1).wait()
    cluster.advance(1)
    assert (state_of(kernel), engine.living_actors()) == ("dead", [])


def test_a_cell_that_is_cancelled_in_the_queue_leaves_no_process(cluster, engine, kernel):
    kernel.submit("sleep 5", cpus=2).running()
    kernel.define("a", cpus=1).cancel().wait()
    cluster.advance(10)
    assert not engine.living_actors()


def test_a_group_that_cannot_fit_is_refused_and_the_old_actor_stays(kernel):
    kernel.define("a").wait()
    assert kernel.define("a", cpus=1, replicas=3).finished.fault.error == "Unschedulable"
    assert state_of(kernel) == "alive"


def test_a_disk_that_refuses_the_actors_file_does_not_hold_up_its_cell(kernel, tmp_path):
    (tmp_path / "actors").touch()
    assert kernel.define("a").wait().state == "done"


def test_running_the_cell_again_replaces_the_process_within_its_resources(kernel):
    old = kernel.define("a", cpus=2).wait().worker
    new = kernel.define("a", cpus=2).wait().worker
    assert (old.alive, kernel.call("a").wait().worker) == (False, new)


def test_the_inputs_of_a_replaced_actor_are_freed(cluster, engine, kernel):
    kernel.define("a", inputs=["large"]).wait()
    kernel.define("a").wait()
    kernel.close()
    cluster.advance(1)
    assert not engine.store


def test_a_call_to_a_replaced_actor_says_so(kernel):
    kernel.define("a").wait()
    call = kernel.call("a", "sleep 60").running()
    kernel.define("a").wait()
    assert call.wait().ending.fault.message == "`a` was replaced by a new run of its cell"


def test_keep_state_runs_the_cell_in_the_same_process(kernel):
    old = kernel.define("a").wait().worker
    (run,) = kernel.define("a", keep_state=True).wait().runs
    assert run.worker is old and run.assignment.keep_state


def test_keep_state_refuses_other_resources(kernel):
    kernel.define("a").wait()
    assert "must be the same" in kernel.define("a", cpus=1, keep_state=True).finished.fault.message


def test_a_keep_state_cell_that_fails_leaves_the_actor_alive(kernel):
    kernel.define("a").wait()
    kernel.define("a", "raise x", keep_state=True).wait()
    assert kernel.call("a").wait().state == "done"


def test_keep_state_on_a_dead_actor_says_that_there_was_none(kernel):
    kernel.define("a", "raise x").wait()
    made = kernel.define("a", keep_state=True).wait()
    assert made.events("notice") == ["`a` was not alive, so there was no state to keep."]


def test_a_restart_runs_the_latest_cell_with_its_inputs(cluster, engine, kernel):
    kernel.define("a", inputs=["old"]).wait()
    latest = kernel.define("a", inputs=["new"], keep_state=True).wait()
    cluster.act(actions.restart_actor(actor="a", notebook=kernel.notebook))
    kernel.call("a").wait()
    first, again = latest.runs
    assert again.beside == first.beside != engine.runs[0].beside
    assert not again.assignment.keep_state


def test_a_crash_in_a_call_says_that_the_actor_was_restarted(kernel):
    kernel.define("a", restarts=1).wait()
    message = kernel.call("a", "crash").wait().ending.fault.message
    assert message == "worker died. It was restarted (1 of 1), and its state was reset."


def test_a_crash_between_calls_is_told_to_the_next_call_only(cluster, kernel):
    kernel.define("a", restarts=1).wait().worker.kill()
    cluster.advance(1)
    first, second = kernel.call("a").wait(), kernel.call("a").wait()
    assert first.events("notice")[0].startswith("`a` crashed. It was restarted")
    assert (first.state, second.events("notice")) == ("done", [])


def test_restarts_run_out(kernel):
    made = kernel.define("a", restarts=2).wait()
    for _ in range(4):
        kernel.call("a", "crash").wait()
    assert (len(made.runs), state_of(kernel)) == (3, "dead")


def test_an_actor_that_is_killed_while_its_crash_is_examined_stays_dead(cluster, engine, kernel):
    kernel.define("a", restarts=1).wait()
    kernel.call("a", "crash")
    cluster.advance(0.1)
    cluster.act(actions.kill_actor(actor="a", notebook=kernel.notebook))
    cluster.advance(5)
    assert not engine.living_actors()


def test_a_killed_actor_that_is_restarted_on_request_has_its_restarts_again(cluster, kernel):
    kernel.define("a", restarts=1).wait()
    cluster.act(actions.kill_actor(actor="a", notebook=kernel.notebook))
    cluster.act(actions.restart_actor(actor="a", notebook=kernel.notebook))
    kernel.call("a", "crash").wait()
    assert kernel.call("a").wait().state == "done"


def test_the_ranks_of_a_group_are_told_where_to_meet(kernel):
    made = kernel.define("g", replicas=2).wait()
    names = ("RANK", "WORLD_SIZE", "MASTER_ADDR", "MASTER_PORT")
    told = sorted([run.assignment.environment[name] for name in names] for run in made.runs)
    assert told == [["0", "2", "127.0.0.1", "29500"], ["1", "2", "127.0.0.1", "29500"]]


def test_a_rank_is_restarted_alone_and_keeps_its_place(cluster, engine, kernel):
    made = kernel.define("g", replicas=2, restarts=1).wait()
    engine.runs_of(made.id, 1)[0].worker.kill()
    cluster.advance(2)
    first, again = engine.runs_of(made.id, 1)
    assert again.assignment.environment == first.assignment.environment
    assert len(engine.runs_of(made.id, 0)) == 1


def test_a_new_gateway_adopts_the_living_actors(cluster, kernel):
    worker = kernel.define("a").wait().worker
    cluster.replace_gateway()
    assert cluster.join().call("a").wait().worker is worker


def test_a_new_gateway_notices_the_death_of_an_actor_that_nobody_has_called(cluster, kernel):
    worker = kernel.define("a").wait().worker
    cluster.replace_gateway()
    cluster.advance(1)
    worker.kill()
    cluster.advance(1)
    assert state_of(cluster.join()) == "dead"


def test_an_actor_that_died_with_the_old_gateway_is_dead_in_the_new(cluster, kernel):
    kernel.define("a").wait().worker.kill()
    cluster.replace_gateway()
    assert cluster.join().call("a").wait().ending.fault.error == "ActorDied"


def test_a_new_gateway_does_not_know_a_killed_actor(cluster, kernel):
    kernel.define("a").wait()
    cluster.act(actions.kill_actor(actor="a", notebook=kernel.notebook))
    cluster.replace_gateway()
    assert cluster.join().find() == []


def test_an_adopted_actor_can_be_restarted(cluster, kernel):
    worker = kernel.define("a").wait().worker
    cluster.replace_gateway()
    cluster.act(actions.restart_actor(actor="a", notebook=kernel.notebook))
    assert cluster.join().call("a").wait().worker is not worker


def test_an_adopted_actor_whose_inputs_were_lost_cannot_be_restarted(cluster, kernel):
    kernel.define("a", inputs=["large"]).wait()
    cluster.replace_gateway()
    with pytest.raises(IpyrayError, match="lost with a gateway"):
        cluster.act(actions.restart_actor(actor="a", notebook=kernel.notebook))


def test_a_new_gateway_makes_no_call_to_a_dead_actor(cluster, kernel):
    kernel.define("a").wait().worker.kill()
    with mock.patch.object(FakeMonitor, "run_ended") as run_ended:
        cluster.replace_gateway()
        cluster.advance(1)
    run_ended.assert_not_called()
