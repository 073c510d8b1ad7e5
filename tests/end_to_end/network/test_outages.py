"""A network that fails, a host that is cut off, and a head that restarts."""

import contextlib
import time

import pytest

from tests.end_to_end.network.site import WORKERS, shown
from tests.harness import wait_for


@contextlib.contextmanager
def cut_off(host):
    host.cut_off()
    try:
        yield time.monotonic()
    finally:
        host.reconnect()


def test_a_short_partition_is_bridged(site, laptop):
    runs = site.network.root / "runs.txt"
    cell = laptop.submit(
        f"""%%remote
import os, time
with open({str(runs)!r}, "a") as file: file.write("x")
for line in range(70):
    print(line, flush=True)
    time.sleep(0.1)
del file"""
    )
    laptop.wait_until(lambda: "3\n" in cell.stdout)
    with cut_off(site.laptop):
        time.sleep(5)
    laptop.finish(cell)
    assert cell.error is None, cell.traceback
    assert cell.stdout.split() == [str(line) for line in range(70)]
    assert (runs.read_text(), laptop.value("line")) == ("x", 69)


@pytest.mark.long
def test_a_long_partition_is_an_error_that_heals_and_a_sweep_goes_on(site, laptop):
    trials = site.network.root / "trials"
    trials.mkdir()
    laptop.run(
        f"""%%tune patient --metric x --mode max --bg --concurrency 1
import pathlib, time
x = tune.grid_search([1, 2, 3])
folder = pathlib.Path({str(trials)!r})
while not (folder / "go").exists(): time.sleep(0.05)
(folder / str(x)).touch()
tune.report(x=x)"""
    )
    cell = laptop.submit(
        "%%remote --cpus 0\nimport time\nprint('began', flush=True)\ntime.sleep(900)"
    )
    laptop.wait_until(lambda: "began" in cell.stdout)
    with cut_off(site.laptop) as since:
        (trials / "go").touch()
        laptop.finish(cell)
        assert (cell.error, time.monotonic() - since < 15) == ("ClusterLost", True)
        assert "has not answered" in laptop.fails("%cluster status", "ClusterLost").message
        wait_for((trials / "3").exists)
    assert laptop.run("%remote 6 * 7").result == "42"
    laptop.run("patient.wait()")
    assert laptop.value("list(patient.trials.state)") == ["done"] * 3
    laptop.eventually("'running' not in list(ipyray.cluster().jobs().state)")


@pytest.mark.long
def test_a_gigabyte_shows_progress_can_be_interrupted_and_is_sent_once(site, laptop):
    def sent_by(code):
        before = site.laptop.bytes_sent()
        return laptop.run(code).result, site.laptop.bytes_sent() - before

    laptop.run("%config Ipyray.status_after = 0")
    laptop.run("import numpy as np\nbig = np.ones(10**9, dtype=np.uint8)")
    code, before = "%%remote --node worker1\nint(big[-1]) + len(big)", site.laptop.bytes_sent()
    cell = laptop.submit(code)
    laptop.wait_until(lambda: "uploading `big`" in shown(cell))
    assert "<progress" in cell.displays[0]["text/html"]
    laptop.interrupt()
    assert laptop.finish(cell).error == "KeyboardInterrupt"
    assert site.laptop.bytes_sent() - before < 10**9
    laptop.run("%config Ipyray.status_after = 2")
    result, first = sent_by(code)
    again, second = sent_by(code)
    assert result == again == str(10**9 + 1)
    assert second < 10**6 < first
    laptop.run("del big")


@pytest.mark.long
def test_a_host_that_is_cut_off_is_explained_and_its_trials_go_on_elsewhere(site, laptop):
    stage = site.network.root / "stage"
    stage.mkdir()
    cell = laptop.submit(
        f"""%%tune hardy --metric score --mode max --keep host
import pathlib, socket, tempfile, time
x = tune.grid_search([1, 2, 3, 4])
host, stage = socket.gethostname(), pathlib.Path({str(stage)!r})
if checkpoint := tune.get_checkpoint():
    with checkpoint.as_directory() as folder:
        print("resumed from", pathlib.Path(folder, "made-on").read_text())
elif host == "worker2" and not (stage / "first").exists():
    (stage / "first").touch()
    x = 100
elif host == "worker2":
    folder = tempfile.mkdtemp()
    pathlib.Path(folder, "made-on").write_text(host)
    tune.report(score=0, checkpoint=tune.Checkpoint.from_directory(folder))
    (stage / "second").touch()
    time.sleep(900)
while x != 100 and not (stage / "second").exists(): time.sleep(0.05)
tune.report(score=x)"""
    )
    laptop.wait_until(lambda: cell.idle or (stage / "second").exists(), 120)
    site.broken.add("worker2")
    site.network.hosts["worker2"].cut_off()
    assert laptop.finish(cell).error is None, cell.traceback
    assert laptop.value("list(hardy.trials.state)") == ["done"] * 4
    assert laptop.value("hardy.best.get('host')") == "worker2"
    assert "resumed from worker2" in laptop.value("''.join(hardy[i].output for i in range(4))")
    explained = shown(laptop.run("%why worker2"))
    assert "stopped answering" in explained and "`hardy`" in explained
    with cut_off(site.laptop):
        offline = "import ipyray; print(ipyray.load_sweep('hardy').best.get('host'))"
        assert site.run_script(laptop, offline).split() == ["worker2"]


@pytest.mark.long
def test_after_a_head_restart_the_same_kernels_attach_again(get_site):
    site = get_site(needs=("head", "worker1"))
    laptop, on_head = site.on_laptop, site.on_head
    site.broken.update(("head", *WORKERS))
    laptop.run("%%remote --keep before\nbefore = [1]")
    laptop.run("notes = 'an afternoon'")
    served = laptop.value("ipyray.cluster().name")
    for name in WORKERS:
        site.network.hosts[name].power_off()
    site.head.kill(lambda command: "/site-packages/ray/" in command or command.startswith("ray::"))
    site.start_head(site.head)
    wait_for(lambda: "Serving again" in site.said(), 120)
    assert "serves a new one" in laptop.fails("%remote 1", "ClusterLost").message
    # Its name is not given to a local cluster, and its token is not forgotten.
    assert "was attached at" in laptop.fails(f"%cluster start {served}", "ClusterLost").message
    assert "1 node" in laptop.run(site.line).stdout
    assert laptop.run("%%remote --cpus 0\nnotes.upper()").result == "'AN AFTERNOON'"
    laptop.fails("before.get()", "ClusterLost")
    assert "1 node" in on_head.run(f"%cluster attach {site.address}").stdout
    # The one node left is the notebook's own machine, so its folder is used as it is.
    (on_head.folder / "here.txt").write_text("shared")
    assert on_head.run("%%remote --cpus 0\nopen('here.txt').read()").result == "'shared'"
