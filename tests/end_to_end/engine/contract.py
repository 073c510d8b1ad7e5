"""What a gateway relies on from its engine. Each clause gets an EngineBench."""

import asyncio

from ipyray_runtime.protocol import gateway_pb2 as pb
from ipyray_runtime.protocol.payloads import large_pieces
from tests.end_to_end.engine.bench import SECONDS, TOKEN, WITH_TOKEN, until
from tests.runtime.gateway.rig.scripts import piece_of

CLAUSES = {}


def clause(check):
    CLAUSES[check.__name__] = check
    return check


@clause
async def a_survey_has_the_gateways_node_and_its_resources(bench):
    nodes, _ = await bench.engine.survey()
    (own,) = [node for node in nodes if node.id == bench.engine.own_node]
    assert (own.name, own.alive) == ("head", True)
    assert (own.resources["CPU"], own.resources["token"]) == (2, 1)
    assert own.resources["object_store_memory"] > 0


@clause
async def what_is_put_can_be_read_and_is_on_the_gateways_node(bench):
    engine, data = bench.engine, piece_of("x", 200_000)[1]
    stored = await engine.put(memoryview(data), SECONDS)
    assert await engine.read(stored, bytes, SECONDS) == data
    assert await engine.nodes_holding([stored]) == [[engine.own_node]]


@clause
async def a_task_reports_its_start_its_output_and_its_ending_and_then_completes(bench):
    run = await bench.submit("print hello")
    assert (await run.first("ending")).kind == pb.Ending.DONE
    assert run.events["started"][0].node == bench.engine.own_node
    assert "".join(output.text for output in run.events["output"]) == "hello\n"
    await until(lambda: run.task.completed)
    assert await run.task.hidden_failure() is None


@clause
async def a_stored_argument_reaches_the_task_as_its_value(bench):
    run = await bench.submit("raise stored", stored_work=True)
    assert (await run.first("ending")).raised.message == "stored"


@clause
async def a_large_result_is_yielded_and_outlives_its_task(bench):
    run = await bench.submit("return x")
    (piece,) = large_pieces([(await run.first("ending")).result])
    (stored,) = await run.task.yielded(1)
    await until(lambda: run.task.completed)
    data = await bench.engine.read(stored, bytes, SECONDS)
    assert len(data) == piece.size and piece_of("x")[1] in data


@clause
async def an_interrupt_over_the_link_unwinds_the_run(bench):
    run = await bench.submit("print in; sleep 600")
    await run.first("output")
    run.interrupt()
    assert (await run.first("ending")).kind == pb.Ending.CANCELLED
    assert run.events["unwinding"]


@clause
async def a_task_queues_until_its_resources_are_free(bench):
    group = await bench.engine.reserve([TOKEN])
    await group.ready()
    await bench.wait_for_free_tokens(0)
    run = await bench.submit("", WITH_TOKEN)
    await asyncio.sleep(0.5)
    assert not run.events["started"]
    group.remove()
    await run.first("ending")
    await bench.wait_for_free_tokens(1)


@clause
async def a_task_that_is_cancelled_in_the_queue_fails_as_cancelled_and_never_starts(bench):
    group = await bench.engine.reserve([TOKEN])
    await group.ready()
    run = await bench.submit("", WITH_TOKEN)
    run.task.cancel(force=False)
    assert (await run.first("failure")).kind == "cancelled"
    group.remove()
    await (await bench.submit("", WITH_TOKEN)).first("ending")
    assert not run.events["started"]


@clause
async def a_task_in_a_placement_group_uses_the_groups_resources(bench):
    group = await bench.engine.reserve([TOKEN])
    await group.ready()
    await (await bench.submit("", WITH_TOKEN, group)).first("ending")
    group.remove()


@clause
async def a_forced_cancellation_ends_the_worker_and_frees_its_resources(bench):
    run = await bench.submit("block 600", WITH_TOKEN)
    await run.first("started")
    await bench.wait_for_free_tokens(0)
    run.task.cancel(force=True)
    assert (await run.first("failure")).kind in ("cancelled", "worker died")
    await until(run.link.closed.is_set)
    await bench.wait_for_free_tokens(1)


@clause
async def a_workers_death_fails_its_task_and_closes_its_link_and_is_not_retried(bench):
    run = await bench.submit("crash")
    assert (await run.first("failure")).kind == "worker died"
    await until(lambda: run.link and run.link.closed.is_set())
    assert (len(run.events["started"]), run.task.completed) == (1, False)


@clause
async def a_node_says_whether_a_process_has_ended(bench):
    actor = await bench.create_actor("asked")
    started = await bench.call(actor, "").first("started")
    assert not await bench.engine.process_has_ended(started.node, started.pid)
    await actor.kill()
    async with asyncio.timeout(SECONDS):
        while not await bench.engine.process_has_ended(started.node, started.pid):
            await asyncio.sleep(0.05)


@clause
async def an_actor_is_found_by_its_name_until_it_is_killed_and_the_name_is_then_free(bench):
    engine = bench.engine
    assert await engine.find_actor("name") is None
    actor = await bench.create_actor("name")
    assert (await engine.find_actor("name")).id == actor.id
    await actor.kill()
    assert await engine.find_actor("name") is None
    assert (await bench.create_actor("name")).id != actor.id


@clause
async def an_actor_serves_in_one_process_until_a_kill_fails_its_calls(bench):
    actor = await bench.create_actor("served", WITH_TOKEN)
    first = bench.call(actor, "")
    await first.first("ending")
    assert (await actor.rendezvous())[0] == bench.engine.own_ip
    assert await actor.seat() == (bench.engine.own_node, [])
    second = bench.call(await bench.engine.find_actor("served"), "sleep 600")
    assert await second.first("started") == first.events["started"][0]
    await actor.kill()
    assert (await second.first("failure")).kind == "worker died"
    assert (await bench.call(actor, "").first("failure")).kind == "worker died"
    await bench.wait_for_free_tokens(1)
