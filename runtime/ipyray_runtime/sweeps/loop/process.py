"""The process in which a sweep's loop runs, one run after another.

The gateway starts it, and the two exchange lines of JSON:

    in    {request, run, name, arguments, job, search}
    out   {request, result} or {request, error}       one for each line in
          {sweep, trials}  rows to publish            {notice}
          {closed, fault, reusable}                   the run's journal is free again

A manifest's `engine` names the module of this package whose `drive(run, link)` takes commands
from `link.inbox` until the run is at rest.
"""

import collections
import gc
import importlib
import json
import os
import queue
import sys
import threading
import uuid
import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import optuna

from ipyray_runtime import registry
from ipyray_runtime.client.gateway import Client
from ipyray_runtime.client.presence import Presence, hello
from ipyray_runtime.errors import IpyrayError
from ipyray_runtime.sweeps.store import runs

ENGINES = {"trials": "loop.driver", "tuner": "tuner.driver"}


@dataclass(frozen=True)
class Command:
    request: str
    run: str
    name: str
    arguments: dict[str, Any]
    job: str = ""  # base64, as is `search`
    search: str = ""


class GatewayPipe:
    """A loop's end of the pipes. Other threads only put things in `inbox`."""

    def __init__(self, client: Client, identity: str) -> None:
        self.client = client
        self.identity = identity
        self.inbox: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self.reusable = True  # until the process has run code of the user's
        self._put_back: collections.deque[Command] = collections.deque()
        self._unanswered: list[Command] = []
        # What a user's sampler prints must not be taken for a message.
        self._out = os.fdopen(os.dup(1), "w")
        os.dup2(2, 1)

    def take(self, timeout: float | None) -> Any:
        """A command, whatever the engine has put in the inbox, or None."""
        try:
            item = self._put_back.popleft() if self._put_back else self.inbox.get(timeout=timeout)
        except queue.Empty:
            return None
        if isinstance(item, Command) and item not in self._unanswered:
            self._unanswered.append(item)
        return item

    def answer(self, command: Command, result: Any) -> None:
        """`result` may be an IpyrayError."""
        self._unanswered.remove(command)
        if isinstance(result, IpyrayError):
            self.send(request=command.request, error=[type(result).__name__, str(result)])
        else:
            self.send(request=command.request, result=result)

    def send(self, **message: Any) -> None:
        self._out.write(json.dumps(message, allow_nan=False) + "\n")
        self._out.flush()

    def serve(self, home: Path) -> None:
        while True:
            command = self.take(None)
            if not isinstance(command, Command):
                continue  # a late event of the last run
            self._put_back.append(command)
            fault = None
            try:
                run = runs.by_id(home, command.run)
                if run is None:
                    raise IpyrayError(f"the folder of sweep {command.run} has been deleted")
                engine = importlib.import_module(
                    f"ipyray_runtime.sweeps.{ENGINES[run.manifest.engine]}"
                )
                engine.drive(run, self)
            except (IpyrayError, OSError) as error:
                failure = error if isinstance(error, IpyrayError) else _cannot_write(command, error)
                fault = [type(failure).__name__, str(failure)]
                self._put_back.clear()
                for unanswered in self._unanswered.copy():
                    self.answer(unanswered, failure)
            self.send(closed=True, fault=fault, reusable=self.reusable)


def _cannot_write(command: Command, error: OSError) -> IpyrayError:
    return IpyrayError(
        f"sweep `{command.run.rpartition('-')[0]}` is paused, because its results cannot be "
        f"written to the disk that holds {registry.home()}: {error.strerror}. What was shown is "
        "safe. Make room, then run the cell again or call resume()."
    )


def _read_commands(inbox: "queue.SimpleQueue[Any]") -> None:
    for line in sys.stdin.buffer:
        inbox.put(Command(**json.loads(line)))
    # The gateway has gone. The journal is whole at every moment, and its successor wants the lock.
    os._exit(0)


def main(cluster_folder: str) -> None:
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    warnings.simplefilter("ignore", optuna.exceptions.ExperimentalWarning)
    cluster = registry.read(Path(cluster_folder))
    if cluster is None:
        sys.exit("the cluster has stopped")
    link = GatewayPipe(Client(cluster), f"sweep-{uuid.uuid4().hex}")
    threading.Thread(target=_read_commands, args=[link.inbox], daemon=True).start()
    Presence(link.client, hello(link.identity))
    gc.freeze()  # Collections need not walk Optuna's and NumPy's modules again.
    link.serve(Path(cluster.home))


if __name__ == "__main__":
    # Engines import this module by name, and must see the same `Command`.
    importlib.import_module("ipyray_runtime.sweeps.loop.process").main(sys.argv[1])
