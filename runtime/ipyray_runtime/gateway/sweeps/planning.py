"""Decides which run a cell means. It uses the disk, so the gateway calls it on a thread."""

import functools
import json
from collections.abc import Mapping
from pathlib import Path

from ipyray_runtime.errors import IpyrayError
from ipyray_runtime.log import suppress
from ipyray_runtime.protocol import sweeps_pb2 as spb
from ipyray_runtime.sweeps.store import runs
from ipyray_runtime.sweeps.store.journal import JournalReader
from ipyray_runtime.sweeps.store.run_state import Status


def plan(home: Path, request: spb.SweepRequest, live: set[str]) -> spb.SweepPlan:
    fields = json.loads(request.manifest)
    name, identity = fields["name"], fields["identity"]
    earlier = runs.listed(home, fields["notebook"], name)
    answer = spb.SweepPlan()
    chosen = None

    @functools.cache
    def status_of(run: runs.SweepRun) -> Status:
        return JournalReader(run).catch_up().status

    def changed_variables(run: runs.SweepRun) -> list[str]:
        return _changed_variables(status_of(run), request.environment)

    if request.choice == spb.SweepRequest.LATEST:
        if not earlier:
            raise IpyrayError(f"--resume: this notebook has no sweep called `{name}` yet")
        chosen = earlier[-1]
    elif request.choice == spb.SweepRequest.SAME:
        alike = (run for run in earlier[::-1] if run.manifest.is_run_of(identity))
        chosen = next((run for run in alike if not changed_variables(run)), None)
        # The cause may have been put right outside the notebook, and there is nothing to lose.
        if chosen and status_of(chosen).state == "failed":
            chosen, answer.previous_failed = None, True
    if earlier:
        answer.previous = earlier[-1].manifest.id
        answer.changed.extend(runs.differences(earlier[-1].manifest.identity, identity))
        if chosen is None:
            with suppress(IpyrayError):  # A damaged journal must not stand in a new run's way.
                answer.changed.extend(changed_variables(earlier[-1]))
    answer.is_new = chosen is None
    try:
        chosen = chosen or runs.create(home, fields)
        chosen.mark_opened()
    except OSError as error:
        raise IpyrayError(
            f"sweep `{name}` cannot be written to the disk that holds {home}: {error.strerror}"
        ) from None
    answer.run = chosen.manifest.id
    answer.live = answer.run in live
    answer.superseded.extend({run.manifest.id for run in earlier} & live - {answer.run})
    return answer


def _changed_variables(status: Status, now: Mapping[str, str]) -> list[str]:
    """Of those that the run's trials have read."""
    then = status.environment
    return [
        f"the environment variable `{name}`"
        for name in status.variables_read
        if then is not None and then.get(name) != now.get(name)
    ]
