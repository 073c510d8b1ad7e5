"""Cells and sweeps while the link through OpenSSH is cut, down or slow."""

import contextlib
import re
import signal
import time

import pytest

from tests.harness import wait_for

DOWN = "the ssh link to box is down"
NOTE = """
import os, time, zlib
def note(text):
    with open(f"{folder}/runs", "a") as file:
        file.write(f"{text} ")
def until(name):
    while not os.path.exists(f"{folder}/{name}"):
        time.sleep(0.05)
"""
CELL = """%%remote --cpus 0
note("cell")
for line in range(20):
    until("cut" if line > 4 else "runs")
    print(line, flush=True)
    time.sleep(0.05)
until("back")
"result"
"""
SWEEP = """%%tune search --metric x --mode max --concurrency 1 --fresh
x = tune.grid_search([1, 2, 3, 4])
note(x)
print("trial", x)
until(["runs", "cut", "cut", "back"][x - 1])
tune.report(x=x)
"""
ENDLESS = "%%remote\ntry:\n    note('began')\n    until('never')\nfinally:\n    note('ended')"


@pytest.fixture(scope="module")
def notebooks(machines):
    machines["box"]
    both = [machines.laptop.open_notebook() for _ in range(2)]
    for notebook in both:
        notebook.run("%cluster start link --ssh box --cpus 2\n%remote 1", timeout=300)
    yield both
    both[0].attempt("%cluster stop link -f")


@pytest.fixture
def folder(machines, notebooks, request):
    """On the host, for what the test and its cells tell each other."""
    path = machines["box"].home / re.sub(r"\W", "", request.node.name)
    machines["box"].as_user("ada", f"mkdir {path}; touch {path}/runs")
    for notebook in notebooks:
        notebook.run(f"folder = {str(path)!r}\n%config Ipyray.grace = '30m'\n{NOTE}")
    return path


def runs(folder):
    return (folder / "runs").read_text().split()


def status_of(cell):
    return "".join(display.get("text/plain", "") for display in cell.displays)


@contextlib.contextmanager
def network_down(machines):
    machines.laptop.cut_off()
    try:
        yield
    finally:
        machines.laptop.reconnect()


@contextlib.contextmanager
def ssh_killed(machines):
    machines.laptop.kill_ssh()
    yield


@pytest.mark.parametrize(
    ("outage", "seconds"),
    [(ssh_killed, 0), pytest.param(network_down, 120, marks=pytest.mark.long)],
)
def test_a_cell_and_a_sweep_lose_nothing_and_run_once(machines, notebooks, folder, outage, seconds):
    first, second = notebooks
    cell, sweep = first.submit(CELL), second.submit(SWEEP)
    first.wait_until(lambda: "4\n" in cell.stdout and "2" in runs(folder))
    with outage(machines):
        back = time.monotonic() + seconds
        (folder / "cut").touch()
        if seconds:
            first.wait_until(lambda: DOWN in status_of(cell))
            second.wait_until(lambda: DOWN in status_of(sweep))
            wait_for(lambda: "4" in runs(folder))
            time.sleep(max(0, back - time.monotonic()))
    (folder / "back").touch()
    first.finish(cell), second.finish(sweep)
    assert (cell.error, sweep.error) == (None, None), cell.traceback + sweep.traceback
    assert (cell.stdout.split(), cell.result) == ([*map(str, range(20))], "'result'")
    assert DOWN not in status_of(cell) + status_of(sweep)
    assert second.value("[it.output for it in search]") == [f"trial {x}\n" for x in (1, 2, 3, 4)]
    assert sorted(runs(folder)) == ["1", "2", "3", "4", "cell"]
    assert first.value("ipyray.why().cause") == "none"


@pytest.mark.long
def test_a_kernel_that_dies_gets_no_grace(machines, folder):
    notebook = machines.laptop.open_notebook()
    notebook.run(f"%cluster start link\nfolder = {str(folder)!r}\n{NOTE}")
    pid = notebook.value("os.getpid()")
    notebook.submit(ENDLESS)
    wait_for(lambda: runs(folder))
    machines.laptop.shell(f"kill -{signal.SIGKILL.value} {pid}")
    wait_for(lambda: runs(folder) == ["began", "ended"], 30)


@pytest.mark.long
def test_a_cell_can_be_interrupted_and_past_its_grace_names_the_link(machines, notebooks, folder):
    patient, hasty = notebooks
    hasty.run("%config Ipyray.grace = '15s'")
    interrupted, expired = patient.submit(ENDLESS), hasty.submit(ENDLESS)
    wait_for(lambda: len(runs(folder)) == 2)
    with network_down(machines):
        patient.wait_until(lambda: DOWN in status_of(interrupted))
        patient.interrupt()
        assert patient.finish(interrupted, 10).error == "KeyboardInterrupt"
        assert hasty.finish(expired).error == "ClusterLost"
        assert "link" in expired.message and "was lost" not in expired.message
        wait_for(lambda: runs(folder).count("ended") == 1)
        begun_meanwhile = patient.submit("%remote 6 * 7")
        patient.wait_until(lambda: DOWN[4:] in begun_meanwhile.stdout)
    assert patient.finish(begun_meanwhile).result == hasty.run("%remote 6 * 7").result == "42"
    wait_for(lambda: runs(folder).count("ended") == 2, 30)


@pytest.mark.long
def test_20_megabytes_cross_2_megabits_a_second(machines, notebooks, folder):
    notebook, laptop = notebooks[0], machines.laptop
    notebook.run("big = os.urandom(20_000_000)")
    laptop.shell("tc qdisc add dev eth0 root tbf rate 2mbit burst 32kb latency 2s")
    try:
        before, cell = laptop.bytes_sent(), notebook.submit("%remote zlib.crc32(big)")
        notebook.wait_until(lambda: re.search(r"2\d\d[\d.]* KB/s, \d:\d\d left", status_of(cell)))
        notebook.finish(cell, 200)
    finally:
        laptop.shell("tc qdisc del dev eth0 root")
    assert cell.result == str(notebook.value("zlib.crc32(big)")), cell.traceback
    assert 20e6 < laptop.bytes_sent() - before < 23e6
