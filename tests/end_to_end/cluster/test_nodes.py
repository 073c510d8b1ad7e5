"""A local cluster of two nodes, which two kernels start at the same moment."""

import re

import pytest

from tests.harness import Notebook, command, stop_clusters

WHERE = "import ray\nray.get_runtime_context().get_node_id()"


@pytest.fixture(scope="module")
def kernels(tmp_path_factory):
    home = tmp_path_factory.mktemp("home")
    env = {"RAY_health_check_period_ms": "1500"}
    both = [Notebook(home, tmp_path_factory.mktemp("notebook"), env=env) for _ in range(2)]
    yield both
    for notebook in both:
        notebook.close()
    stop_clusters(home)


@pytest.fixture(scope="module")
def greetings(kernels):
    line = "%cluster start --cpus 1 --nodes 2 --object-store 100 mib"
    cells = {notebook: notebook.submit(line) for notebook in kernels}
    return sorted(notebook.finish(cell).stdout for notebook, cell in cells.items())


@pytest.fixture
def first(kernels, greetings):
    return kernels[0]


@pytest.fixture
def second(kernels, greetings):
    kernels[1].run("%cluster start")
    return kernels[1]


def test_two_kernels_that_start_at_once_get_one_cluster(greetings):
    described = " cluster `default`: 2 nodes, 2 CPUs, 209.72 MB object store.\n"
    assert greetings == ["Rejoined" + described, "Started" + described]


def test_a_start_with_other_flags_says_how_they_differ(second):
    differing = second.run("%cluster start --cpus 2").stdout
    assert "--cpus is 1, not 2" in differing
    assert "%cluster restart" in differing


def test_list_logs_and_status_show_it(first):
    assert re.search(r"default \* +local +running", first.run("%cluster list").stdout)
    assert "raylet" in first.run("%cluster logs worker-1").stdout
    assert "worker-1" in command(first.home, "status").stdout


@pytest.mark.long
def test_the_store_frees_promptly_and_a_users_variable_is_not_overruled(first):
    first.run("%%remote settings\n__import__('ray')._private.state.state.get_system_config()")
    assert first.value("settings['free_objects_period_milliseconds']") == 50
    assert first.run("%remote __import__('ray')._config.health_check_period_ms()").result == "1500"


def test_a_cell_runs_on_each_node_or_on_a_named_one(first):
    cell = first.run(f"%%remote ids --each-node\nprint('here')\n{WHERE}")
    assert sorted(cell.stdout.splitlines()) == ["[head] here", "[worker-1] here"]
    first.run(f"%%remote pinned --node worker-1\n{WHERE}")
    assert first.value("[len(set(ids)), pinned == ids[1]]") == [2, True]


def test_an_unknown_node_is_refused_with_the_live_ones(first):
    refused = first.fails("%%remote --node worker-9\n1", "IpyrayError")
    assert "the live nodes are head, worker-1" in refused.message


def test_an_input_larger_than_the_object_store_is_refused(first):
    first.run("big = bytearray(150_000_000)")
    refusal = first.fails("%%remote\nlen(big)", "NotSerializable").message
    first.run("del big")
    assert "`big` takes 150 MB" in refusal
    assert "the limit is the size of the object store, 104.86 MB" in refusal


def test_an_added_node_takes_its_values_and_resources_with_it(first):
    first.run("%cluster add-node --resources extra=1")
    first.run("%%remote --resources extra=1 --keep far\nfar = bytearray(1_000_000)")
    first.run("%cluster kill-node worker-2")
    assert "`far`" in first.fails("%%remote\nlen(far)", "ObjectLost").message
    first.fails("%%remote --resources extra=1\n1", "Unschedulable")


@pytest.mark.long
def test_a_restart_keeps_the_other_flags_and_loses_handles_and_kernels(first, second):
    first.run("%%actor box\nx = 1")
    first.run("%cluster restart --idle-timeout 3h")
    assert first.cluster().options.cpus == 1
    first.fails("box.x", "ClusterLost")
    second.fails("%%remote\nx = 1", "ClusterLost")
