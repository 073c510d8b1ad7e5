"""An actor that died before its gateway did keeps its cause."""

import signal

import psutil
import pytest

from ipyray_runtime.explain.history import History
from ipyray_runtime.record import events as ev
from ipyray_runtime.record.files import read_record
from tests.harness import wait_for

ACTOR = "%%actor {} --cpus 0\nimport os\ndef pid(): return os.getpid()\ndef crash(): os.abort()"
GATEWAY = "ipyray.session.current().joined().presence.heartbeat.gateway"


@pytest.mark.long
def test_a_dead_actor_keeps_its_cause_and_dies_once(open_notebook):
    notebook = open_notebook()
    notebook.run("%cluster start --cpus 1")
    for name in ("early", "unseen"):
        notebook.run(ACTOR.format(name))
    unseen = psutil.Process(notebook.value("unseen.pid()"))
    first = notebook.fails("early.crash()", "ActorDied").message.splitlines()[0]
    assert "crashed with SIGABRT" in first

    notebook.run(f"gateway = {GATEWAY}")
    old = notebook.cluster().gateway
    old.signal(signal.SIGSTOP)
    unseen.kill()
    old.signal(signal.SIGKILL)
    record = notebook.cluster().record_dir
    wait_for(lambda: len(History(read_record(record)).all(ev.GatewayStarted)) == 2)
    notebook.eventually(f"{GATEWAY} != gateway")

    assert notebook.fails("early.pid()", "ActorDied").message.splitlines()[0] == first
    assert first in notebook.run("%why").stdout
    assert "killed by SIGKILL" in notebook.fails("unseen.pid()", "ActorDied").message
    assert first in notebook.run("%why early").stdout
    assert "killed by SIGKILL" in notebook.run("%why unseen").stdout
    deaths = History(read_record(record)).all(ev.ActorEnded)
    assert [death.subject.name for death in deaths] == ["early", "unseen"]
