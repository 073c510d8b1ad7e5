"""A real kernel, driven as a front end drives it, and the clusters that it starts."""

import importlib.util
import json
import os
import queue
import re
import signal
import subprocess
import sys
import time
from dataclasses import dataclass, field
from pathlib import Path

from jupyter_client.manager import KernelManager

from ipyray_runtime import registry
from ipyray_runtime.cluster.shutdown import shut_down

ROOT = Path(__file__).parent.parent
_COLOURS = re.compile(r"\x1b\[[\d;]*m")

# A cell that lists, in `moved`, each chunk that passes between the kernel and the cluster.
COUNT_CHUNKS = """
from ipyray import session
moved = []
def count_chunks(client=session.current().connection().client, moved=moved):
    def call(method, *args, **kwargs):
        moved.extend([method] * method.endswith("Chunk"))
        return type(client).call(client, method, *args, **kwargs)
    client.call = call
count_chunks()
"""


@dataclass
class Cell:
    """What a front end shows under one cell. It grows while later cells run."""

    id: str
    outputs: list[dict] = field(default_factory=list)
    idle: bool = False
    sent: float = field(default_factory=time.monotonic)
    seconds: float = 0.0

    def stream(self, name):
        return "".join(
            o["text"] for o in self.outputs if o["type"] == "stream" and o["name"] == name
        )

    @property
    def stdout(self):
        return self.stream("stdout")

    @property
    def stderr(self):
        return self.stream("stderr")

    @property
    def displays(self):
        """Each display's mime bundle, after its updates."""
        return [o["data"] for o in self.outputs if o["type"] == "display_data"]

    @property
    def result(self):
        """The text of the last expression, or None."""
        shown = (o["data"]["text/plain"] for o in self.outputs if o["type"] == "execute_result")
        return next(shown, None)

    @property
    def error(self):
        """The name of the exception, or None. A usage error has only `stderr`."""
        return next((o["ename"] for o in self.outputs if o["type"] == "error"), None)

    @property
    def message(self):
        return next((o["evalue"] for o in self.outputs if o["type"] == "error"), "")

    @property
    def traceback(self):
        lines = next((o["traceback"] for o in self.outputs if o["type"] == "error"), [])
        return _COLOURS.sub("", "\n".join(lines))


class Notebook:
    def __init__(self, home, folder, *, path=None, env=None, python=sys.executable, load=True):
        self.home, self.folder = Path(home), Path(folder)
        self.folder.mkdir(parents=True, exist_ok=True)
        self.path = path or str(self.folder / "notebook.ipynb")
        self._load = load
        self._cells = {}
        self._displays = {}
        self.manager = KernelManager()
        self.manager.kernel_spec.argv = [
            python,
            "-m",
            "ipykernel_launcher",
            "-f",
            "{connection_file}",
        ]
        self.manager.start_kernel(
            cwd=str(self.folder),
            env={
                **os.environ,
                "IPYRAY_HOME": str(home),
                "IPYTHONDIR": str(self.home / "ipython"),
                "JPY_SESSION_NAME": self.path,
                **(env or {}),
            },
        )
        self.client = self.manager.client()
        self.client.start_channels()
        self._greet()

    @property
    def pid(self):
        return self.manager.provisioner.pid

    def submit(self, code):
        """Send a cell without waiting for it."""
        cell = Cell(self.client.execute(code, stop_on_error=False, allow_stdin=False))
        self._cells[cell.id] = cell
        return cell

    def finish(self, cell, timeout=120):
        self.wait_until(lambda: cell.idle, timeout)
        return cell

    def attempt(self, code, timeout=120):
        """Run a cell that may fail."""
        return self.finish(self.submit(code), timeout)

    def run(self, code, timeout=120):
        cell = self.attempt(code, timeout)
        assert cell.error is None, cell.traceback
        assert "UsageError" not in cell.stderr, cell.stderr
        return cell

    def fails(self, code, error, timeout=120):
        cell = self.attempt(code, timeout)
        assert cell.error == error, cell.traceback or cell.outputs
        return cell

    def value(self, expression):
        """An expression's value, by way of JSON."""
        cell = self.run(f"print(__import__('json').dumps({expression}))")
        return json.loads(cell.stdout.splitlines()[-1])

    def wait_until(self, condition, timeout=60):
        """Take in the kernel's messages until `condition()` holds."""
        deadline = time.monotonic() + timeout
        while not condition():
            assert time.monotonic() < deadline, f"still waiting after {timeout} s"
            try:
                self._take(self.client.get_iopub_msg(timeout=0.05))
            except queue.Empty:
                assert self.manager.is_alive(), "the kernel has died"

    def eventually(self, expression, timeout=60):
        deadline = time.monotonic() + timeout
        while not self.value(f"bool({expression})"):
            assert time.monotonic() < deadline, f"{expression} is still false after {timeout} s"
            time.sleep(0.1)

    def own(self, table):
        """An expression for this notebook's rows of a table, which has other tests' rows too."""
        return f"ipyray.cluster().{table}().loc[lambda rows: rows.notebook == {self.path!r}]"

    def interrupt(self):
        self.manager.interrupt_kernel()

    def complete(self, code):
        return self.client.complete(code, reply=True, timeout=60)["content"]["matches"]

    def restart(self, *, kill=False):
        if kill:
            os.kill(self.pid, signal.SIGKILL)
        self.manager.restart_kernel(now=kill)
        self._greet()

    def cluster(self, name="default"):
        """The cluster's record, with the ids of its processes; None once it has stopped."""
        return registry.read(self.home / "clusters" / name)

    def close(self):
        self.client.stop_channels()
        self.manager.shutdown_kernel(now=True)

    def _greet(self):
        self.client.wait_for_ready(timeout=120)
        if self._load:
            self.run("%load_ext ipyray\nimport ipyray")

    def _take(self, message):
        kind, content = message["msg_type"], message["content"]
        cell = self._cells.get(message["parent_header"].get("msg_id"))
        display_id = content.get("transient", {}).get("display_id")
        if kind == "update_display_data":
            for output in self._displays.get(display_id, []):
                output["data"] = content["data"]
        elif cell is None:
            return
        elif kind == "status" and content["execution_state"] == "idle":
            cell.idle, cell.seconds = True, time.monotonic() - cell.sent
        elif kind == "clear_output":
            cell.outputs.clear()
        elif kind in ("stream", "display_data", "execute_result", "error"):
            cell.outputs.append({"type": kind, **content})
            if display_id:
                self._displays.setdefault(display_id, []).append(cell.outputs[-1])


def command(home, *words, check=True, timeout=150, env=None):
    """Run the `ipyray` command."""
    done = subprocess.run(
        [sys.executable, "-m", "ipyray", *words],
        env={**os.environ, "IPYRAY_HOME": str(home), **(env or {})},
        capture_output=True,
        text=True,
        timeout=timeout,
    )
    assert not check or done.returncode == 0, done.stderr
    return done


def stop_clusters(home):
    for folder in Path(home, "clusters").glob("*"):
        if record := registry.read(folder):
            shut_down(record, "its test has ended")


def packages_in(traceback, names=("ipyray", "ipyray_runtime", "IPython")):
    """Those of the packages that have a frame in the traceback, wherever they are installed."""

    def shows(name):
        folder = importlib.util.find_spec(name).submodule_search_locations[0] + os.sep
        return folder in traceback or folder.replace(str(Path.home()), "~", 1) in traceback

    return list(filter(shows, names))


def wait_for(condition, timeout=60):
    deadline = time.monotonic() + timeout
    while not condition():
        assert time.monotonic() < deadline, f"still waiting after {timeout} s"
        time.sleep(0.05)


def run_notebook_file(name, home, folder, *, env=None, timeout=600):
    """Run one of notebooks/ from top to bottom, and return it with its outputs."""
    import nbclient
    import nbformat

    document = nbformat.read(ROOT / "notebooks" / name, as_version=4)
    client = nbclient.NotebookClient(
        document, timeout=timeout, resources={"metadata": {"path": str(folder)}}
    )
    client.km = client.kernel_manager_class()
    client.km.kernel_spec.argv[0] = sys.executable
    client.execute(cleanup_kc=True, env={**os.environ, "IPYRAY_HOME": str(home), **(env or {})})
    return document
