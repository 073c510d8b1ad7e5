"""One self-contained HTML file for a bug report: no script, no request, no secret."""

import time
from collections.abc import Callable, Iterable, Sequence
from html import escape
from pathlib import Path
from typing import Any

from ipyray_runtime.errors import IpyrayError
from ipyray_runtime.explain.explanation import Explanation
from ipyray_runtime.explain.history import History
from ipyray_runtime.explain.incidents import explain_incident, incidents
from ipyray_runtime.explain.listing import flat
from ipyray_runtime.explain.phrases import clock, size
from ipyray_runtime.record import events as ev
from ipyray_runtime.record.redaction import redact

EVENTS_SHOWN = 1000
INCIDENTS_SHOWN = 100
NODES_SHOWN = 50
_POINTS = 240
_MARK = "<title>ipyray report"
_STYLE = """
:root { color-scheme: light dark; font: 14px/1.5 system-ui, sans-serif }
body { max-width: 72rem; margin: 2rem auto; padding: 0 1rem }
h1 { font-size: 1.4rem } h2 { font-size: 1.1rem; margin-top: 2rem }
pre { white-space: pre-wrap; overflow-wrap: anywhere; padding: .75rem; background: #8881;
      border-left: 3px solid #8886; font-size: 12.5px }
table { border-collapse: collapse; width: 100% }
th, td { text-align: left; vertical-align: top; padding: .25rem .75rem .25rem 0;
         border-bottom: 1px solid #8883 }
td:last-child { overflow-wrap: anywhere }
svg { display: block; background: #8881 }
polyline { fill: none; stroke: #2b7bd6; stroke-width: 1.5 }
"""
_Figure = Callable[[ev.Sample], tuple[float | None, float | None]]
_CHARTS: dict[str, tuple[_Figure, Callable[[float], str]]] = {
    "Memory": (lambda one: (one.memory_used, one.memory_total), size),
    "CPU": (lambda one: (one.cpu_percent, 100), "{:.0f}%".format),
    "Open files": (lambda one: (one.open_files, one.open_files_limit), "{:.0f}".format),
    "Object store": (lambda one: (one.store_used, one.store_total), size),
}


def write_report(file: Path, cluster: str, explanation: Explanation, history: History) -> Path:
    """Replaces an earlier report, and no other kind of file. Returns the absolute path."""
    file = file.expanduser().absolute()
    try:
        if file.is_file() and file.stat().st_size:
            with file.open("rb") as existing:
                if _MARK.encode() not in existing.read(1000):
                    raise IpyrayError(f"{file} exists and is no ipyray report: choose another name")
        file.write_text(render_report(cluster, explanation, history), "utf-8", "replace")
    except OSError as error:
        raise IpyrayError(f"cannot write {file}: {error.strerror}") from None
    return file


def render_report(cluster: str, explanation: Explanation, history: History) -> str:
    troubles = [one for one in incidents(history).values() if not one.normal][-INCIDENTS_SHOWN:]
    events = [flat(one) for one in history.all(ev.Event) if not isinstance(one, ev.Sample)]
    versions = started.versions if (started := history.last(ev.GatewayStarted)) else {}
    body = [
        f"<h1>ipyray report on the cluster {_text(cluster)}</h1>",
        f"<p>Written {time.strftime('%Y-%m-%d %H:%M:%S %Z')}. It quotes lines of code and output. "
        "Tokens and what looks like a password are hidden, but read it before you share it.</p>",
        f"<pre>{_text(explanation)}</pre>",
        f"<h2>Incidents ({len(troubles)})</h2>",
        *(f"<pre>{_text(explain_incident(one, history))}</pre>" for one in reversed(troubles)),
        "<h2>Nodes</h2>",
        _table(["Node", "Period", *_CHARTS], _node_rows(history)),
        "<h2>Logs</h2>",
        *_logs(history),
        "<h2>Versions</h2>",
        _table(["", ""], [map(_text, pair) for pair in versions.items()]),
        f"<h2>Events (the last {min(len(events), EVENTS_SHOWN)} of {len(events)})</h2>",
        _table(["Time", "Kind", "Node", "Name", "Detail"], map(_event_row, events[-EVENTS_SHOWN:])),
    ]
    return (
        '<!doctype html>\n<html lang="en"><meta charset="utf-8">\n'
        '<meta http-equiv="Content-Security-Policy" '
        "content=\"default-src 'none'; style-src 'unsafe-inline'\">\n"
        f"{_MARK}: {_text(cluster)}</title>\n<style>{_STYLE}</style>\n"
        + "\n".join(body)
        + "\n</html>\n"
    )


def _text(value: object) -> str:
    return escape(redact(str(value)))


def _table(heads: Sequence[str], rows: Iterable[Iterable[str]]) -> str:
    lines = ["".join(f"<td>{cell}</td>" for cell in row) for row in rows]
    if not lines:
        return "<p>Nothing was recorded.</p>"
    if any(heads):
        lines.insert(0, "".join(f"<th>{head}</th>" for head in heads))
    return "<table>" + "\n".join(f"<tr>{line}</tr>" for line in lines) + "</table>"


def _event_row(event: dict[str, Any]) -> list[str]:
    texts = (_text(event[key]) for key in ("kind", "node", "name", "detail"))
    return [clock(event["time"]), *texts]


def _logs(history: History) -> list[str]:
    quoted = history.all(ev.ProcessEnded) + history.all(ev.NodeLog)
    return [
        f"<p>{_text(one.node_name)} {_text(one.log_name)}, at {clock(one.time)}</p>"
        f"<pre>{_text(chr(10).join(one.log))}</pre>"
        for one in quoted[-NODES_SHOWN:]
        if one.log
    ] or ["<p>No raylet, GCS or gateway has been in trouble.</p>"]


def _node_rows(history: History) -> Iterable[list[str]]:
    nodes = dict.fromkeys(one.node for one in history.all(ev.Sample))
    troubled_first = sorted(nodes, key=lambda node: not history.all(ev.NodeDied, node=node))
    for node in troubled_first[:NODES_SHOWN]:
        samples = history.all(ev.Sample, node=node)[-_POINTS:]
        yield [
            _text(samples[-1].node_name) + " (dead)" * bool(history.all(ev.NodeDied, node=node)),
            f"{clock(samples[0].time)} to {clock(samples[-1].time)}",
            *(_chart(samples, *chart) for chart in _CHARTS.values()),
        ]


def _chart(samples: list[ev.Sample], figure: _Figure, spell: Callable[[float], str]) -> str:
    """Drawn against the limit, so that a low figure looks low."""
    figures = ((one.time, *figure(one)) for one in samples)
    known = [(moment, used, limit) for moment, used, limit in figures if used is not None]
    if not known:
        return "not known"
    start, (end, used, limit) = known[0][0], known[-1]
    highest = max(value for _, value, _ in known) or 1
    points = " ".join(
        f"{180 * (moment - start) / (end - start or 1):.1f},"
        f"{39 - 38 * min(1, value / (top or highest)):.1f}"
        for moment, value, top in known
    )
    caption = spell(used) + (f" of {spell(limit)}" if limit and limit != 100 else "")
    return f'<svg width="180" height="40" role="img"><polyline points="{points}"/></svg>{caption}'
