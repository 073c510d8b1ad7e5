"""`ipyray.why()`: the record's explanation, with what only the kernel knows."""

import linecache
import os
import re
from dataclasses import replace
from pathlib import Path, PurePath

from ipyray import session
from ipyray_runtime.client.history import gather, gather_folder, last_record
from ipyray_runtime.errors import ActorDied, ClusterLost, IpyrayError, SweepFailed
from ipyray_runtime.explain.explainer import explain, explain_death
from ipyray_runtime.explain.explanation import Explanation, steps_of_message
from ipyray_runtime.explain.history import History
from ipyray_runtime.explain.report import write_report
from ipyray_runtime.explain.symptoms import CAUSE_OF_ERROR
from ipyray_runtime.log import suppress
from ipyray_runtime.record.events import RunLost

__all__ = ["Explanation", "why"]

# The attribute in which an error has its job's id, and the name of the actor that ran the job.
JOB_OF_ERROR = "_job"
# The record dates a failure, and the kernel the end of the cell that it failed.
_SAME_FAILURE_SECONDS = 5.0
_PLACE = re.compile(r"(\d+\.py|<ipython-input-[\w-]+>), line (\d+)(, in \S+)?$", re.MULTILINE)


def why(name: str = "", *, report: str | os.PathLike[str] | None = None) -> Explanation:
    """Explain the last failure, or the named job, actor, sweep, value or node.

    It starts no cluster, and works after the cluster has gone. With `report`, it also writes one
    self-contained HTML file with no secrets in it. For example:

        if ipyray.why("simulator").cause == "memory":
            ...
    """
    if not isinstance(name, str):
        raise TypeError(f'why() takes a name, as in why("simulator"), not a {type(name).__name__}')
    current = session.current()
    notebook = current.notebook
    if current.cluster:
        cluster, history = current.cluster.name, gather(current.cluster, name, notebook)
    elif folder := last_record():
        cluster, history = folder.parent.name, gather_folder(folder, name, notebook)
    else:
        cluster, history = "", History([])
    found = explain(history, name, notebook)
    if not name and current.last_error:
        found = _with_last_error(found, *current.last_error, history, notebook)
    elif not (name or cluster):
        found = Explanation("Nothing has failed: no cluster has been started yet.")
    steps = tuple(step._replace(text=with_notebook_lines(step.text)) for step in found.steps)
    found = replace(found, steps=steps)
    if report is not None:
        write_report(Path(report), cluster, found, history)
    return found


def with_notebook_lines(text: str) -> str:
    """Quotes the lines of local cells, whose functions a gateway knows only by a file's name."""
    shell = session.current().shell

    def quote(place: re.Match[str]) -> str:
        file = next((file for file in linecache.cache if PurePath(file).name == place[1]), "")
        label = shell.compile.format_code_name(file) if shell and file else None
        if label is None:
            return place[0]
        source = linecache.getline(file, int(place[2])).strip()[:160]
        return f"cell {label[1].strip('In[]')}, line {place[2]}{place[3] or ''}: {source}"

    return _PLACE.sub(quote, text)


def _with_last_error(
    recorded: Explanation, moment: float, error: IpyrayError, history: History, notebook: str
) -> Explanation:
    """Some errors never reach a gateway, and a job's old error can be raised again."""
    kind = type(error).__name__
    age = moment - (recorded.time or 0)
    if age < 0 or type(error) is IpyrayError:
        return recorded
    if (isinstance(error, SweepFailed) or recorded.error == kind) and age < _SAME_FAILURE_SECONDS:
        return recorded
    if isinstance(error, ClusterLost) and recorded.error == kind:
        return recorded
    job, actor = getattr(error, JOB_OF_ERROR, ("", ""))
    lost = history.last(RunLost, job=job) if job else None
    if lost and (death := explain_death(history, lost.key)):
        return death
    with suppress(IpyrayError):  # the record may not know the actor
        if (
            actor
            and isinstance(error, ActorDied)
            and (own := explain(history, actor, notebook)).cause != "none"
        ):
            return own
    first, steps = str(error).partition("\n")[0], steps_of_message(str(error))
    return Explanation(first, CAUSE_OF_ERROR.get(kind, "exception"), kind, steps, moment)
