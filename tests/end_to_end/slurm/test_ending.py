import re

import pytest

from tests.harness import wait_for

pytestmark = pytest.mark.long
START = "%cluster start --slurm --ssh login --cpus 1 --memory 2GB"
# Each trial notes that it has ended. From the third on, they last until there is a gate.
SWEEP = """%%tune sweep --mode max {flags}
import os, time
number = tune.grid_search([0, 1, 2, 3])
while number > 1 and not ({gate}):
    time.sleep(0.2)
with open({log!r}, "a") as log:
    print(number, os.getenv("SLURM_RESTART_COUNT", 0), file=log)
number
"""


def test_a_sweep_that_meets_the_time_limit_goes_on_in_a_second_allocation(site, laptop):
    laptop.run(f"{START} --name limit --time 1m --requeue 1", 300)
    log = site.login.home / "limit.log"
    laptop.run("%%remote --bg early\nbytes(3_000_000)")
    laptop.run("%%actor counter --cpus 0\ntotal = 0")
    gate = "os.getenv('SLURM_RESTART_COUNT')"
    cell = laptop.run(SWEEP.format(flags="", gate=gate, log=str(log)), 240)
    assert log.read_text().splitlines() == [f"{n} {n // 2}" for n in range(4)]
    assert laptop.value("sorted(sweep.trials.score.tolist())") == [0, 1, 2, 3]
    assert "Fetched the unread result of `early`" in cell.stdout
    [warning] = re.findall("reaches its time limit.*", cell.stdout)
    assert warning.endswith("Lost with it: the actor `counter`."), warning
    assert laptop.value("len(early.result())") == 3_000_000

    lost = laptop.fails("%%remote\nimport time\ntime.sleep(600)", "ClusterLost", 180)
    assert "reached its time limit" in lost.message and "%cluster restart" in lost.message
    assert "DUE TO TIME LIMIT" in laptop.run("%why").stdout
    site.wait_until_clear()


def test_a_preempted_sweep_goes_on_by_restart_or_requeue_but_not_after_scancel(site, laptop):
    laptop.run(f"{START} --name preempted --time 1h", 300)
    log, gate = site.login.home / "preempted.log", site.login.home / "gate"
    sweep = SWEEP.format(flags="--bg", gate=f"os.path.exists({str(gate)!r})", log=str(log))
    laptop.run(sweep)
    laptop.eventually("sweep.trials.state.tolist()[2:3] == ['running']")
    urgent = site.fill("-p urgent")
    assert "was preempted" in laptop.fails("%remote 1", "ClusterLost").message
    site.run(f"scancel {urgent}")

    laptop.run("%cluster restart --requeue 3")
    laptop.eventually("sweep.trials.state.tolist()[2:3] == ['running']")
    gate.touch()
    laptop.run("sweep.wait()")
    assert [line.split()[0] for line in log.read_text().splitlines()] == ["0", "1", "2", "3"]

    gate.unlink()
    laptop.run(sweep.replace("--bg", "--bg --fresh"))
    laptop.eventually("sweep.trials.state.tolist()[2:3] == ['running']")
    job, first = site.queue("%i"), laptop.cluster("preempted").id
    site.run(f"scancel {site.fill('-p urgent')}")
    wait_for(lambda: not laptop.cluster("preempted"))
    assert "Joined" in laptop.run("%remote --cpus 0 1").stdout
    assert site.queue("%i") == job and laptop.cluster("preempted").id != first
    laptop.eventually("sweep.trials.state.tolist()[2:3] == ['running']")
    site.run("scancel -u ada")
    site.wait_until_clear()
    assert "was cancelled" in laptop.fails("%remote 1", "ClusterLost").message


def test_a_job_that_slurm_requeues_with_no_sweep_gives_its_allocation_back(site, laptop):
    laptop.run(f"{START} --name requeued --time 1h --requeue 1", 300)
    site.run(f"scontrol requeue {site.queue('%i')[0]}")
    wait_for(lambda: not laptop.cluster("requeued"))
    assert "no sweep has work left" in laptop.fails("%remote 1", "ClusterLost").message
    site.wait_until_clear()


def test_a_nodes_failure_is_named(site, laptop):
    laptop.run(f"{START} --name failing --time 1h", 300)
    [node] = site.queue("%N")
    site.run(f"scontrol update nodename={node} state=down reason=test")
    wait_for(lambda: not laptop.cluster("failing"))
    assert "node failure" in laptop.fails("%remote 1", "ClusterLost").message


def test_no_process_outlives_a_job_that_is_killed(site, laptop):
    laptop.run(f"{START} --name killed --time 1h", 300)
    for node in site.nodes:
        node.kill(lambda line: "slurm.job head" in line)
    site.wait_until_clear()
    laptop.fails("%remote 1", "ClusterLost")


def test_an_idle_allocation_is_given_back_after_a_warning_though_a_notebook_is_there(site, laptop):
    laptop.run(f"{START} --name idle --time 1h --idle-timeout 20s", 300)
    cell = laptop.run("%%actor model\nweights = 1")
    laptop.wait_until(lambda: "Lost with it: the actor `model`" in cell.stdout)
    assert site.queue() == ["RUNNING"]
    site.wait_until_clear()
    assert "no work ran for 20 seconds" in laptop.fails("%remote 1", "ClusterLost").message
