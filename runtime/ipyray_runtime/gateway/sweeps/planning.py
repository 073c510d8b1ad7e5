"""Decides which run a cell means. It uses the disk, so the gateway calls it on a thread."""

import json
from pathlib import Path

from ipyray_runtime.errors import IpyrayError
from ipyray_runtime.protocol import sweeps_pb2 as spb
from ipyray_runtime.sweeps.store import runs
from ipyray_runtime.sweeps.store.journal import JournalReader


def plan(home: Path, request: spb.SweepRequest, live: set[str]) -> spb.SweepPlan:
    fields = json.loads(request.manifest)
    name, identity = fields["name"], fields["identity"]
    earlier = runs.listed(home, fields["notebook"], name)
    answer = spb.SweepPlan()
    chosen = None
    if request.choice == spb.SweepRequest.LATEST:
        if not earlier:
            raise IpyrayError(f"--resume: this notebook has no sweep called `{name}` yet")
        chosen = earlier[-1]
    elif request.choice == spb.SweepRequest.SAME:
        chosen = next((run for run in earlier[::-1] if run.manifest.identity == identity), None)
        # The cause may have been put right outside the notebook, and there is nothing to lose.
        if chosen and JournalReader(chosen).catch_up().status.state == "failed":
            chosen, answer.previous_failed = None, True
    if earlier:
        answer.previous = earlier[-1].manifest.id
        answer.changed.extend(runs.differences(earlier[-1].manifest.identity, identity))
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
