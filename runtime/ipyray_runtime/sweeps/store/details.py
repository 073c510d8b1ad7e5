"""What views ask of a run when they want it, because it is too much to send with every row."""

import base64
import json
import re
import secrets
from typing import Any

from ipyray_runtime.errors import IpyrayError
from ipyray_runtime.protocol import actions, rows
from ipyray_runtime.protocol import gateway_pb2 as pb
from ipyray_runtime.sweeps.store import importance, runs, tables, transcripts
from ipyray_runtime.sweeps.store.run_state import RunState, TrialRecord
from ipyray_runtime.sweeps.store.runs import SweepRun

_ANSWER_CHARACTERS = 2_000_000
_SVG = "image/svg+xml"
_IMAGES = ("image/png", "image/jpeg", "image/gif", _SVG)


class RunDetails:
    """The curves of other metrics than the score need a run state with its history."""

    def __init__(self, run: SweepRun, run_state: RunState) -> None:
        self._run = run
        self._run_state = run_state

    def answer(self, call: actions.ActionCall[Any]) -> Any:
        arguments = {name: value for name, value in call.arguments.items() if name != "sweep"}
        return ANSWERS[call.name](self, **arguments)

    def detail(self, trial: int) -> actions.TrialDetail:
        record = self._trial(trial)
        run = self._run
        # An inherited trial's output is with the run that ran it, under the same IPYRAY_HOME.
        if record.origin and (origin := runs.by_id(run.folder.parents[2], record.origin[0])):
            run, trial = origin, record.origin[1]
        output, pictures = _with_pictures(transcripts.read(run, trial))
        error = "\n".join([*record.notes, record.explanation])
        return {"output": output, "pictures": pictures, "error": error}

    def curves(self, trials: list[int], metric: str) -> list[rows.Curve]:
        def values(record: TrialRecord) -> list[float]:
            if metric == self._run_state.manifest.metric:
                return record.values
            each = (report.get(metric) for report in record.history)
            return [float(value) for value in each if isinstance(value, int | float)]

        return [tables.curve(values(self._trial(number))) for number in trials]

    def metrics(self, trials: list[int], names: list[str]) -> list[dict[str, rows.Plain]]:
        found, size = [], 0
        for number in trials:
            last = dict(self._trial(number).metrics)
            found.append({n: tables.reported(last[n]) for n in names or last if n in last})
            if (size := size + len(json.dumps(found[-1]))) > _ANSWER_CHARACTERS:
                break
        return found

    def shares(self, configs: list[int]) -> dict[str, float]:
        return importance.estimate(importance.scored_configs(self._run_state, set(configs)))

    def _trial(self, number: int) -> TrialRecord:
        if not (type(number) is int and 0 <= number < len(self._run_state.trials)):
            raise IpyrayError(f"sweep {self._run.manifest.id} has no trial {number}")
        return self._run_state.trials[number]


ANSWERS: dict[str, Any] = {
    actions.trial_detail.name: RunDetails.detail,
    actions.trial_curves.name: RunDetails.curves,
    actions.trial_metrics.name: RunDetails.metrics,
    actions.sweep_importance.name: RunDetails.shares,
}


def _with_pictures(outputs: list[pb.Output]) -> tuple[str, list[actions.TrialPicture]]:
    """Each image's text is marked, so that only those that no later output replaced are left."""
    mark, sources = secrets.token_hex(8), list[str]()
    for output in outputs:
        if output.kind in (pb.Output.STDOUT, pb.Output.STDERR, pb.Output.CLEAR):
            continue
        content = json.loads(output.text)
        data = content.get("data", {})
        if kind := next((kind for kind in _IMAGES if isinstance(data.get(kind), str)), None):
            encoded = base64.b64encode(data[kind].encode()).decode() if kind == _SVG else data[kind]
            text = " ".join(str(data.get("text/plain", "")).split())
            data["text/plain"] = f"{mark}{len(sources)};{text}"
            sources.append(f"data:{kind};base64,{encoded}")
            output.text = json.dumps(content)
    lines: list[str] = []
    pictures: list[actions.TrialPicture] = []
    for line in transcripts.as_text(outputs).split("\n"):
        if found := re.fullmatch(rf"(.*){mark}(\d+);(.*)", line):
            before, index, line = found.groups()
            lines += [before] if before else []
            pictures.append({"line": len(lines), "source": sources[int(index)]})
        lines.append(line)
    return "\n".join(lines), pictures
