"""Real workers and actors, whose links pass through a relay that loses or resets them."""

import contextlib
import socket
import threading
from pathlib import Path

import pytest

from tests.harness import Notebook, stop_clusters

pytestmark = pytest.mark.long
each_fault = pytest.mark.parametrize("fault", ["silence", "reset"])

COUNTING = """
import time
with open("runs", "a") as file:
    file.write("ran\\n")
for line in range(6):
    print(line, flush=True)
    time.sleep(0.5)
answer = 42
"""


class Relay:
    """Takes the place of the gateway's socket. A fault is for the connections that there are."""

    def __init__(self, path):
        self._gateway = path.rename(path.with_name("relayed"))
        self._ends, self._silent = [], set()
        self._listener = socket.create_server(str(path), family=socket.AF_UNIX)
        threading.Thread(target=self._accept, daemon=True).start()

    def silence(self):
        self._silent.update(self._ends)

    def reset(self):
        for end in list(self._ends):
            with contextlib.suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)

    def close(self):
        self._ends.append(self._listener)
        self.reset()
        for end in self._ends:
            end.close()

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                ends = [self._listener.accept()[0], socket.socket(socket.AF_UNIX)]
                self._ends += ends
                ends[1].connect(str(self._gateway))
                for pair in (ends, ends[::-1]):
                    threading.Thread(target=self._pass_on, args=pair, daemon=True).start()

    def _pass_on(self, source, target):
        with contextlib.suppress(OSError):
            while data := source.recv(65536):
                if source not in self._silent:
                    target.sendall(data)
        if source not in self._silent:
            with contextlib.suppress(OSError):
                target.shutdown(socket.SHUT_RDWR)


@pytest.fixture(scope="module")
def relayed(tmp_path_factory):
    home = tmp_path_factory.mktemp("home")
    notebook = Notebook(home, tmp_path_factory.mktemp("notebook"))
    try:
        notebook.run("%cluster start --cpus 1")
        (path,) = Path(notebook.cluster().scratch).glob("link-*")
        with contextlib.closing(Relay(path)) as relay:
            yield notebook, relay
    finally:
        notebook.close()
        stop_clusters(home)


def count_through(notebook, line, cut):
    runs = notebook.folder / "runs"
    runs.write_text("")
    cell = notebook.submit(line + COUNTING)
    notebook.wait_until(lambda: "0" in cell.stdout)
    cut()
    assert notebook.finish(cell, 60).error is None, cell.traceback
    assert (cell.stdout.split()[:7], runs.read_text()) == (list("012345"), "ran\n")


@pytest.mark.parametrize(("fault", "flag"), [("silence", "--isolate"), ("reset", "")])
def test_a_cell_runs_once_and_ends_with_its_result(relayed, fault, flag):
    notebook, relay = relayed
    count_through(notebook, f"%%remote --retries 1 {flag}", getattr(relay, fault))
    assert notebook.value("globals().pop('answer')") == 42


@each_fault
def test_an_actor_keeps_its_state_idle_and_busy(relayed, fault):
    notebook, relay = relayed
    notebook.run("%%actor holder\nimport os\npid = os.getpid()")
    pid = notebook.value("holder.pid")
    getattr(relay, fault)()
    notebook.run("import time; time.sleep(1)")
    count_through(notebook, "%%remote --on holder", getattr(relay, fault))
    assert notebook.value("holder.pid") == pid


def test_a_timeout_fires_on_a_link_that_was_silent_before_the_start(relayed):
    notebook, relay = relayed
    notebook.run("%%remote\npass")
    relay.silence()
    notebook.fails("%%remote --timeout 1\nimport time; time.sleep(600)", "RemoteTimeout", 60)


def test_a_crash_is_noticed_though_a_forked_child_holds_rays_sockets(relayed):
    notebook, _ = relayed
    crash = """%%remote
import os, time
if os.fork() == 0:
    for _ in range(900):
        time.sleep(0.1 * (not os.path.exists("over")))
os._exit(1)
"""
    try:
        notebook.fails(crash, "WorkerDied", 60)
    finally:
        (notebook.folder / "over").touch()


def test_a_trials_timeout_does_not_count_loading_its_inputs(relayed):
    notebook, _ = relayed
    notebook.run(
        "import time\nclass Slow:\n    def __reduce__(self): return time.sleep, (4,)\nslow = Slow()"
    )
    notebook.run(
        "%%tune quick --samples 1 --metric score --mode max --timeout 3\n"
        "slow\n{'score': tune.uniform(1, 2)}"
    )
    assert 1 <= notebook.value("quick.best.score") <= 2
