"""What happens when a private API of Ray's stops doing what a probe relies on."""

import pytest

from ipyray_runtime.explain.history import History
from ipyray_runtime.record import events as ev
from ipyray_runtime.record.files import read_record
from tests.harness import wait_for

BREAK_THE_GATEWAYS_PROBES = """
from ipyray_runtime.engine.private_machine import LocalMachine
from ipyray_runtime.engine.private_probes import Gcs, Raylet

async def changed(*_, **__):
    raise AttributeError("Ray has changed")

Gcs.actors = Gcs.actor = Gcs.worker_exit = Gcs.unmet_demand = changed
Raylet.stats = LocalMachine.usage = LocalMachine.stacks = changed
"""


@pytest.mark.long
def test_failing_probes_empty_their_figures_and_touch_no_run(open_with_patched_gateway):
    notebook = open_with_patched_gateway(BREAK_THE_GATEWAYS_PROBES)
    notebook.run("%cluster start --cpus 1")

    def failed():
        history = History(read_record(notebook.cluster().record_dir))
        return {event.probe for event in history.all(ev.ProbeFailed)}

    wait_for(lambda: failed() >= {"usage", "object store"})
    nodes = "ipyray.cluster().nodes()"
    assert notebook.value(f"{nodes}.state.tolist()") == ["alive"]
    assert notebook.value(f"bool({nodes}[['memory_used', 'store_used']].isna().all(axis=None))")

    assert notebook.run("%%remote\n6 * 7").result == "42"
    notebook.run("%%actor tally\nimport os\ntotal = 3\ndef crash(): os._exit(4)")
    assert notebook.value("tally.total") == 3
    notebook.run("%%tune sweep --mode max\ntune.grid_search([1, 2])")
    assert notebook.value("sweep.best.score") == 2
    notebook.fails("%%remote\nimport os\nos._exit(3)", "WorkerDied")
    notebook.fails("tally.crash()", "ActorDied")
    assert "tally" in notebook.run("%why").stdout
    assert notebook.run("%%remote\n6 * 7").result == "42"
