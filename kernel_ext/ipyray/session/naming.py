"""Which cluster a notebook means when it names none."""

import time
from collections.abc import Callable

from ipyray.session.settings import Ipyray
from ipyray_runtime import registry
from ipyray_runtime.errors import ClusterLost
from ipyray_runtime.log import suppress
from ipyray_runtime.registry import ClusterOptions, ClusterRecord, submissions
from ipyray_runtime.registry.choices import Choice, ChoiceKeys


class DefaultNames:
    """Weighs the panel's choice, the setting and the notebook's last cluster."""

    def __init__(self, keys: Callable[[], ChoiceKeys]) -> None:
        self._keys = keys
        self._from_panel = ""  # outlasts the stop that is half of a restart

    def last(self) -> Choice | None:
        return self._keys().read()

    def remember(self, name: str) -> None:
        last = self.last()
        by_panel = last and last.cluster == name and (last.pending or last.by_panel)
        self._from_panel = name if by_panel or name == self._from_panel else ""
        self._write(Choice(name, by_panel=bool(self._from_panel)))

    def forget(self) -> None:
        self._write(None)

    def for_a_cell(self, settings: Ipyray) -> str:
        """In a kernel that has chosen none."""
        return self._name(self.last(), settings, ClusterOptions())

    def for_a_start(self, settings: Ipyray, options: ClusterOptions) -> str:
        """A cluster that the notebook's code named is not meant by code that names none."""
        last = self.last()
        if last and not (last.pending or last.by_panel):
            last = None
        return self._name(last, settings, options)

    def await_panel(self) -> Choice | None:
        """The last choice, once the panel has ended any start for this notebook."""
        choice = self.last()
        if not (choice and choice.is_starting):
            return choice
        name = choice.cluster
        print(f"Waiting for cluster `{name}`, which the side panel is starting.")
        while (choice := self.last()) and choice.is_starting:
            time.sleep(0.1)
        if not running(name):
            raise ClusterLost(f"cluster `{name}` did not start; the side panel says why")
        return choice

    @staticmethod
    def _name(choice: Choice | None, settings: Ipyray, options: ClusterOptions) -> str:
        if choice is None or (settings.names_cluster() and not choice.pending):
            return settings.cluster
        job, record = submissions.find(choice.cluster), running(choice.cluster)
        fits: object
        if options.given():  # which describe a local cluster
            fits = record and record.kind == "local"
        else:
            fits = record or (job and job.is_queued())
        return choice.cluster if fits else settings.cluster

    def _write(self, choice: Choice | None) -> None:
        with suppress(OSError):
            self._keys().write(choice)


def running(name: str) -> ClusterRecord | None:
    record = registry.find(name)
    return record if record and record.is_running() else None
