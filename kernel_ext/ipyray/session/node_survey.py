"""How a cluster's nodes differ from the notebook's machine: in their disk and their libraries."""

import contextlib
import os
import re
import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path

from ipyray_runtime.client.gateway import Client
from ipyray_runtime.errors import ErrorCode, IpyrayError
from ipyray_runtime.log import ignored
from ipyray_runtime.protocol import SURVEY_SECONDS, actions
from ipyray_runtime.protocol import gateway_pb2 as pb

_IMPORTED = re.compile(r"(?:^|[;:])\s*(?:from\s+(\w+)[\w.]*\s+import|import\s+([\w., ]+))", re.M)


class NodeSurvey:
    """Asks again when the notebook changes its folder, or nodes join."""

    def __init__(self, client: Client, kernel: str) -> None:
        self._client = client
        self._kernel = kernel
        self._folder: str | None = None
        self._nodes_seen = 0
        self._some_lack_folder = False
        # Each library that differs, with words that give both versions.
        self._differences: dict[str, str] = {}
        self._warned: set[str] = set()
        self.shared_disk = client.cluster.kind == "local"

    def refresh(self, heartbeat: pb.Heartbeat, status: Callable[[str], None]) -> list[str]:
        """Returns what the user should be told. `status` is told of a long wait."""
        cluster = self._client.cluster
        if cluster.kind == "local":
            if self._folder is None and cluster.python != sys.executable:
                self._survey("", status)
                self._folder = ""
            return []
        folder = _working_folder()
        if folder == self._folder and (
            self._some_lack_folder or heartbeat.nodes_seen == self._nodes_seen
        ):
            return []
        with _marker_in(folder) as marker:
            answer = self._survey(marker, status)
        was_shared, first = self.shared_disk, self._folder is None
        self._folder, self._nodes_seen = folder, heartbeat.nodes_seen
        self._some_lack_folder = bool(answer["blind"])
        # That a head sees the folder says nothing of the machines that are yet to be added.
        enough = 2 if answer["may_grow"] else 1
        self.shared_disk = not self._some_lack_folder and len(answer["seeing"]) >= enough
        notes = [f"Node {name} could not start a worker: see `%why`." for name in answer["silent"]]
        launch = cluster.launch
        if not (self.shared_disk or (launch and launch.options.workdir)) and (first or was_shared):
            notes.append(
                "The cluster does not share this folder: local modules travel with each cell, "
                f"and {'`%cluster put`' if launch else '--files'} sends data."
            )
        return notes

    def warnings(self, modules: Iterable[str], source: str) -> list[str]:
        """One for each differing library, the first time that a cell's inputs or code use it."""
        if not (unmentioned := self._differences.keys() - self._warned):
            return []
        imported = [
            name.strip()
            for found in _IMPORTED.findall(source)
            for name in "".join(found).split(",")
        ]
        used = {re.split(r"[. ]", name)[0] for name in (*modules, *imported)}
        fresh = _providing(unmentioned, used)
        self._warned.update(fresh)
        return [
            f"Warning: {self._differences[library]}. Its values may fail to load, or behave "
            "differently; install one version on both sides."
            for library in fresh
        ]

    def add_likely_cause(self, error: IpyrayError) -> None:
        """If a value failed to load, add the libraries in question to the message."""
        if error._code != ErrorCode.NOT_LOADED:
            return
        message = str(error)
        named = _providing(self._differences, set(re.findall(r"\w+", message)))
        suspects = named or sorted(self._warned & self._differences.keys())
        if causes := "; ".join(self._differences[library] for library in suspects):
            error.args = (f"{message}\nThe likely cause: {causes}.",)

    def _survey(self, marker: str, status: Callable[[str], None]) -> actions.NodeAnswers:
        from ipyray_runtime.process_state import installed

        client, asker = self._client, ThreadPoolExecutor(1, "ipyray-survey")
        asking = asker.submit(
            client.act, actions.survey_nodes(self._kernel, marker), SURVEY_SECONDS + 20
        )
        asker.shutdown(wait=False)
        ours = installed.versions()
        # Its own deadline is long, so a lost cluster is noticed by asking beside it.
        while wait([asking], timeout=2).not_done:
            status("starting a worker on each node")
            client.act(actions.ping())
        answer = asking.result()
        self._differences = {
            library: f"{library} is {ours[library]} in this notebook, and {' and '.join(others)}"
            for library, nodes in answer["libraries"].items()
            if library in ours and library != "ipyray"
            if (
                others := [_on(v, names) for v, names in nodes.items() if _differ(v, ours[library])]
            )
        }
        return answer


def _differ(one: str, other: str) -> bool:
    """Two builds of one release, such as torch's `+cpu` and `+cu126`, count as the same."""
    return one.partition("+")[0] != other.partition("+")[0]


def _on(version: str, nodes: list[str]) -> str:
    return f"{version} on {', '.join(sorted(nodes)[:3])}{' and others' if len(nodes) > 3 else ''}"


def _providing(libraries: Iterable[str], modules: set[str]) -> list[str]:
    from ipyray_runtime.process_state import installed

    return sorted(library for library in libraries if installed.modules_of(library) & modules)


def _working_folder() -> str:
    try:
        return os.fspath(Path.cwd())
    except FileNotFoundError:
        ignored()
        return ""


@contextlib.contextmanager
def _marker_in(folder: str) -> Iterator[str]:
    """A new file, as a node's folder of the same name may be another. Empty if it is read-only."""
    with contextlib.ExitStack() as stack:
        try:
            marker = stack.enter_context(tempfile.NamedTemporaryFile(prefix=".ipyray-", dir=folder))
        except OSError:
            ignored()
            yield ""
        else:
            yield marker.name
