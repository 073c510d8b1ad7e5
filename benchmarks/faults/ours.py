"""Injects a fault under a real kernel, and reads ipyray's answer as a user would."""

import signal
import time
from dataclasses import dataclass
from pathlib import Path

from benchmarks.faults.catalog import STORE_BYTES, Fault, marked, memory_threshold
from ipyray_runtime.client.gateway import Client
from tests.harness import Cell, Notebook, stop_clusters, wait_for

PATIENCE = 60
_START = f"%cluster start --nodes 2 --cpus 1 --object-store {STORE_BYTES}"
# Work that asks for `target` runs on this node, which a fault may destroy.
_ADD_NODE = "%cluster add-node --cpus 2 --resources target=10,licence=1"
ON_TARGET = "--resources target=1"


@dataclass
class Answer:
    seconds: float
    text: str  # the error, or the warning, as the notebook shows it
    cause: str
    why: str

    def problems(self, fault: Fault) -> list[str]:
        found = [f"`{word}` is missing" for word in fault.words if word not in self.text]
        if fault.cause and self.cause != fault.cause:
            found.append(f"%why gives the cause `{self.cause}`")
        return found


def shown(cell: Cell) -> str:
    displays = [data.get("text/plain", "") for data in cell.displays]
    return "\n".join([cell.message, cell.traceback, cell.stderr, cell.stdout, *displays])


class Bench:
    """One kernel, which must outlive every fault, and a cluster that is mended after each."""

    def __init__(self, folder: Path) -> None:
        self._home = folder / "home"
        self._home.mkdir(exist_ok=True)
        self.notebook = Notebook(self._home, folder / "notebook")
        self.notebook.run("survivor = 'an afternoon of work'")
        self._lowered: bool | None = None
        self._attempts = 0
        self.node = ""

    def close(self) -> None:
        self.notebook.close()
        stop_clusters(self._home)

    def ready(self, *, lowered: bool = False) -> None:
        """Makes sure of a cluster with a live worker node."""
        notebook, cluster = self.notebook, self.notebook.cluster()
        if lowered != self._lowered or not (cluster and cluster.is_running()):
            stop_clusters(self._home)
            threshold = memory_threshold() if lowered else 0.95
            notebook.run(f"%env RAY_memory_usage_threshold={threshold:.4f}\n{_START}")
            self._lowered, self.node = lowered, ""
        if not self.node:
            notebook.run(_ADD_NODE)
            self.node = notebook.cluster().nodes[-1].name

    def rest(self) -> None:
        """Stops the cluster; the next fault starts another."""
        stop_clusters(self._home)

    def rows(self, table: str) -> list[dict]:
        with Client(self.notebook.cluster()) as client:
            return client.rows(table)

    def raylet(self):
        return next(one.raylet for one in self.notebook.cluster().nodes if one.name == self.node)

    def inject(self, fault: Fault, context: str) -> Answer:
        notebook = self.notebook
        self.ready(lowered=fault.lowers_threshold)
        notebook.run(fault.setup or "pass")
        self._attempts += 1
        mark = notebook.folder / f"began-{self._attempts}"
        submitted = time.time()
        cell = self._begin(context, marked(fault.code, str(mark)))
        notebook.wait_until(lambda: mark.exists() or cell.idle, PATIENCE)
        began = mark.stat().st_mtime if mark.exists() else submitted
        victim = None
        if fault.strike:
            role, number = fault.strike
            victim = self.raylet() if role == "raylet" else getattr(notebook.cluster(), role)
            began = time.time()
            victim.signal(number)
        # A sweep outlives its gateway: the next one runs the trial again, and `%why` tells of it.
        resumes = context == "sweep" and fault.name == "gateway killed"

        def answered() -> bool:
            if resumes:
                return mark.stat().st_mtime > began
            return cell.idle or (fault.needs_interrupt and fault.words[0] in shown(cell))

        try:
            notebook.wait_until(answered, PATIENCE)
            seconds = time.time() - began
            if not cell.idle:
                notebook.interrupt()
            text = shown(notebook.finish(cell, PATIENCE))
            cause, why = notebook.value("(lambda why: (why.cause, str(why)))(ipyray.why())")
            if resumes:
                text = why
            assert notebook.value("survivor") == "an afternoon of work"
        finally:
            if not cell.idle:
                notebook.interrupt()
            self._mend(fault, context, victim)
        return Answer(seconds, text, cause, why)

    def _begin(self, context: str, code: str) -> Cell:
        notebook, pin = self.notebook, ON_TARGET
        if context == "cell":
            return notebook.submit(f"%%remote {pin}\n{code}")
        if context == "actor call":
            body = code.replace("\n", "\n    ")
            takes = "wrapper" if "wrapper" in code else ""
            notebook.run(
                f"%%actor victim {pin}\ndef work({takes}):\n    global leaked, hog\n    {body}"
            )
            return notebook.submit(f"victim.work({takes})")
        flags = f"--metric x --mode max --retries 0 --fresh {pin}"
        return notebook.submit(f"%%tune sweep {flags}\ntune.report(x=tune.uniform(0, 1))\n{code}")

    def _mend(self, fault: Fault, context: str, victim) -> None:
        notebook = self.notebook
        role = fault.strike[0] if fault.strike else ""
        if role == "raylet":
            victim.signal(signal.SIGKILL)
            wait_for(lambda: not victim.is_alive())
            self.node = ""
        elif "spilling" in fault.words:  # a node warns once for each spell
            notebook.run(f"%cluster kill-node {self.node}")
            self.node = ""
        elif role == "gcs":
            stop_clusters(self._home)
            return
        elif role == "gateway":
            victim.signal(signal.SIGKILL)
            notebook.run("%cluster start")
        notebook.attempt("%actor kill victim" if context == "actor call" else "pass")
        notebook.attempt("sweep.stop()" if context == "sweep" else "pass")
        notebook.run("%reset_selective -f ^(leaked|hog|wrapper|sweep|victim)$")
