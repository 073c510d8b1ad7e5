"""The views that magics and handles show."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import partial

from ipyray.widgets.bundles import Bundle, bundle, sweep_bundle
from ipyray.widgets.outputs import Outputs, notebook_shell
from ipyray.widgets.polled import PolledTables
from ipyray.widgets.sources import (
    LiveSweep,
    SavedSweep,
    SavedTables,
    TableSource,
    read_sweep,
    snapshot,
)
from ipyray.widgets.static_cluster import TABLES, Section, cluster_static_views
from ipyray.widgets.static_sweep import progress, sweep_static_view
from ipyray.widgets.static_view import as_text, printable
from ipyray.widgets.sweep_watch import SweepWatch


class View(ABC):
    @abstractmethod
    def show(self) -> None:
        """Display it under the current cell, or print it where there is no kernel."""

    @abstractmethod
    def text(self) -> str:
        """The view as it is now, for a terminal."""

    def finalise(self, saved: SavedSweep | None = None) -> None:  # noqa: B027
        """Bring a shown sweep's static view up to date, from `saved` or else from the cluster."""

    def _ipython_display_(self) -> None:
        self.show()


def cluster_view(client: TableSource, sections: Sequence[Section]) -> View:
    return _ClusterView(client, sections)


def sweep_view(source: LiveSweep | SavedSweep) -> View:
    return _LiveSweepView(source) if isinstance(source, LiveSweep) else _SavedSweepView(source)


def comparison_view(read: Callable[[], SavedSweep]) -> View:
    return _ComparisonView(read)


class _ClusterView(View):
    def __init__(self, client: TableSource, sections: Sequence[Section]) -> None:
        self._client = client
        self._sections = list(sections)
        self._tables = ["cluster", *{table: None for name in sections for table in TABLES[name]}]

    def show(self) -> None:
        if (shell := notebook_shell()) is None:
            print(self.text())
            return
        rows = snapshot(self._client, self._tables)
        subject = {"cluster": rows["cluster"][0]["id"], "sweep": "", "sections": self._sections}
        history = [] if self._sections == ["actors"] else ["samples"]
        static = partial(bundle, cluster_static_views(rows, self._sections))
        Outputs(shell, static, self._client, [*self._tables, *history], subject)

    def text(self) -> str:
        return as_text(cluster_static_views(snapshot(self._client, self._tables), self._sections))


class _SavedSweepView(View):
    def __init__(self, saved: SavedSweep) -> None:
        self._saved = saved

    def show(self) -> None:
        if (shell := notebook_shell()) is None:
            print(self.text())
            return
        sweep = self._saved.sweep["id"]
        subject = {"cluster": "", "sweep": sweep, "sections": []}
        tables = ["sweeps", f"trials/{sweep}"]
        static = partial(bundle, [sweep_static_view(self._saved)])
        Outputs(shell, static, SavedTables(self._saved), tables, subject)

    def text(self) -> str:
        return as_text([sweep_static_view(self._saved)])


class _ComparisonView(View):
    def __init__(self, read: Callable[[], SavedSweep]) -> None:
        self._read = read

    def show(self) -> None:
        if (shell := notebook_shell()) is None:
            print(self.text())
            return

        def static(saved: SavedSweep, view: str) -> Bundle:
            return bundle([sweep_static_view(saved)], view)

        source = PolledTables(self._read)
        now, sweep = source.saved, source.saved.sweep["id"]
        subject = {"cluster": "", "sweep": sweep, "sections": []}
        tables = ["sweeps", f"trials/{sweep}"]
        outputs = Outputs(shell, partial(static, now), source, tables, subject)
        if now.sweep["state"] == "running":
            live = LiveSweep(source, sweep)
            SweepWatch(live, now, lambda saved: outputs.rewrite(partial(static, saved)))

    def text(self) -> str:
        return as_text([sweep_static_view(self._read())])


class _LiveSweepView(View):
    def __init__(self, live: LiveSweep) -> None:
        self._live = live
        self._watch: SweepWatch | None = None

    def show(self) -> None:
        client, sweep = self._live.client, self._live.sweep
        now = read_sweep(client, sweep)
        if (shell := notebook_shell()) is None:
            _print(now)
            if now is None or now.sweep["state"] == "running":
                self._watch = SweepWatch(self._live, now, _print)
            return
        cluster = snapshot(client, ["cluster"])["cluster"][0]["id"]
        subject = {"cluster": cluster, "sweep": sweep, "sections": []}
        tables = ["cluster", "sweeps", f"trials/{sweep}"]
        static = partial(sweep_bundle, cluster, sweep)
        outputs = Outputs(shell, partial(static, now), client, tables, subject)
        self._watch = SweepWatch(
            self._live, now, lambda saved: outputs.rewrite(partial(static, saved))
        )

    def text(self) -> str:
        return as_text([sweep_static_view(read_sweep(self._live.client, self._live.sweep))])

    def finalise(self, saved: SavedSweep | None = None) -> None:
        if self._watch:
            self._watch.refresh(saved)


def _print(saved: SavedSweep | None) -> None:
    """A terminal cannot redraw, so it gets a line while the sweep runs and the table at its end."""
    if saved and saved.sweep["state"] == "running":
        print(printable(f"Sweep {saved.sweep['name']}, {progress(saved.sweep)}"), flush=True)
    else:
        print(as_text([sweep_static_view(saved)]), flush=True)
