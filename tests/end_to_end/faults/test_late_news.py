"""The record hears of a death by subscription, and the gateway by asking once a second."""

import signal

import pytest

from ipyray_runtime.explain.history import History
from ipyray_runtime.record import events as ev
from ipyray_runtime.record.files import read_record
from tests.harness import wait_for

NEVER_TELL_THE_GATEWAY = """
import dataclasses
from ipyray_runtime.engine import driver

def all_alive(survey=driver._survey):
    nodes, free = survey()
    return [dataclasses.replace(node, alive=True) for node in nodes], free

driver._survey = all_alive
"""


@pytest.mark.long
def test_a_value_is_known_to_be_lost_as_soon_as_its_node_is(open_with_patched_gateway):
    notebook = open_with_patched_gateway(NEVER_TELL_THE_GATEWAY)
    notebook.run("%cluster start --nodes 2 --cpus 1")
    notebook.run("%%remote --node worker-1 --keep replay\nreplay = bytes(1_000_000)")
    cluster = notebook.cluster()
    cluster.nodes[1].raylet.signal(signal.SIGKILL)
    wait_for(lambda: History(read_record(cluster.record_dir)).has(ev.NodeDied))
    assert "its raylet was killed by SIGKILL" in notebook.run("%why replay").stdout
