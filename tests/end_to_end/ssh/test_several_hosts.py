"""A head and two more hosts."""

import pytest

from tests.end_to_end.ssh.test_one_host import check_the_features, run_quickstart
from tests.harness import wait_for

HOSTS = ("box", "worker1", "worker2")


def nothing_is_left(machines, names=HOSTS):
    ours = ("ssh ", "ssh: ", "tunnel_process")
    here = [line for line in machines.laptop.commands() if any(it in line for it in ours)]
    return not here and not any(machines[name].left_running() for name in names)


@pytest.mark.long
def test_three_hosts_run_everything_and_stop_leaves_nothing(machines):
    for name in HOSTS:
        # Every machine with Docker has this address, and none reaches another by it.
        machines[name].shell("ip address replace 172.17.0.1/16 dev lo")
    notebook = machines.laptop.open_notebook()
    notebook.run(
        "ipyray.start(ssh=['box', 'worker1'], python=None, allow_public=False, cpus=1)", 400
    )
    assert notebook.value("ipyray.cluster().add_node(host='worker2', cpus=2)") == "worker2"
    nodes = notebook.value("ipyray.cluster().nodes().set_index('name').address.to_dict()")
    assert nodes == {"head": "192.0.2.2", "worker1": "192.0.2.3", "worker2": "192.0.2.4"}
    assert "3 nodes, 4 CPUs" in notebook.run("%cluster").stdout
    where = notebook.run("%%remote --node worker2\nimport socket\nsocket.gethostname()")
    assert where.result == "'worker2'"
    run_quickstart(notebook)
    check_the_features(notebook, "worker1")
    assert "raylet" in notebook.run("%cluster logs worker2").stdout
    assert "another machine" in notebook.fails("%cluster kill-node worker1", "IpyrayError").message
    machines["worker2"].kill(lambda line: "raylet/raylet" in line)
    notebook.eventually("(ipyray.cluster().nodes().state == 'dead').any()")
    back = notebook.value("ipyray.cluster().add_node('worker2')")
    assert notebook.run(f"%remote --node {back} __import__('os').uname()[1]").result == "'worker2'"
    assert notebook.run("%cluster stop").stdout == "Stopped cluster `box`.\n"
    wait_for(lambda: nothing_is_left(machines), 10)


@pytest.mark.long
def test_a_second_host_restarts_one_on_loopback_and_the_idle_timeout_ends_both(machines):
    machines["box"], machines["worker1"]
    notebook = machines.laptop.open_notebook()
    notebook.run("%cluster start --ssh box --cpus 1 --idle-timeout 10", 300)
    notebook.run("%%actor held\nclass Held: pass")
    refused = notebook.fails("%cluster add-node worker1", "IpyrayError")
    assert "`%cluster restart --ssh box,worker1`" in refused.message
    notebook.run("%actor kill held")
    assert "Added node worker1." in notebook.run("%cluster add-node worker1", 300).stdout
    assert notebook.value("len(ipyray.cluster().nodes())") == 2
    notebook.run("%cluster detach")
    wait_for(lambda: nothing_is_left(machines, HOSTS[:2]))
    assert notebook.run("%cluster list").stdout == "No cluster is running.\n"
    assert "it was idle for 10 seconds" in machines.laptop.ipyray("why", "--name", "box")
