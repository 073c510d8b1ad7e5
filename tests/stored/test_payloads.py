"""A released version's digests are today's, and its payloads load. payloads.py stored them."""

import importlib
import json
import pickle
import pkgutil
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

import pytest

from ipyray_runtime import process_state, shipping, stored_names
from ipyray_runtime.process_state.pieces import restore
from tests.stored.payloads import PYTHON, SEEN, VALUES, namespace_after, variables_of

# Digests and payloads hold bytecode, so each Python has samples of its own.
SAMPLES = sorted(file.parent for file in Path(__file__).parent.glob(f"*{PYTHON}/digests.json"))
WORKER = """
import json, pickle, sys
from ipyray_runtime import process_state
from ipyray_runtime.process_state.pieces import restore
namespace = {"__name__": "__main__"}
with process_state.enter(restore(pickle.load(sys.stdin.buffer)), namespace, cpus=1, seed=None):
    exec(sys.argv[1], namespace)
print(json.dumps(namespace["seen"]))
"""


@pytest.fixture(params=SAMPLES, ids=lambda sample: sample.name)
def sample(request):
    return request.param


@pytest.mark.parametrize("library", VALUES)
def test_inputs_have_the_digests_by_which_a_stored_sweep_is_found(sample, library):
    stored = json.loads((sample / "digests.json").read_text())[library]
    if stored["version"] != version(library):
        pytest.skip(f"these digests are of the objects of {library} {stored['version']}")
    found = {
        source: shipping.stable_digests(["v"], namespace)
        for source, namespace in variables_of(library)
    }
    assert found == stored["digests"]


@pytest.mark.parametrize("library", VALUES)
def test_stored_values_and_inputs_load(sample, library):
    payloads = pickle.loads((sample / "values.pickle").read_bytes())
    setup, tests = VALUES[library]
    modules = {name: it for name, it in namespace_after(setup).items() if type(it) is type(sys)}
    for source, test in tests.items():
        value, inputs = map(restore, payloads[library, source])
        loaded = shipping.loads(value, {"__name__": "__main__"})
        assert eval(test, {**modules, "v": loaded}), source
        worker = {"__name__": "__main__"}
        shipping.unpack(inputs, worker)
        assert eval(test, {**modules, "v": worker["v"]}), source


@pytest.mark.long
def test_a_worker_takes_on_a_stored_process_state(sample, tmp_path):
    payload, seen = pickle.loads((sample / "process-state.pickle").read_bytes())
    worker = [sys.executable, "-c", WORKER, SEEN]
    done = subprocess.run(worker, input=pickle.dumps(payload), cwd=tmp_path, capture_output=True)
    assert done.returncode == 0, done.stderr.decode()
    assert json.loads(done.stdout) == seen


@pytest.mark.parametrize(
    "name",
    [
        "ipyray.handles.actor:_restore",
        "ipyray.handles.actor:ActorMethod",
        "ipyray.handles.ref:_find_or_make",
        "ipyray.sweeps.handle:_reopen",
        "ipyray.sweeps.trial:Trial",
        "ipyray_runtime.references:arrive",
        "ipyray_runtime.world.setting:Absent",
        "ipyray_runtime.shipping.outputs:LeftBehind",
        "ipyray_runtime.shipping.tensors:_on_device",
    ],
)
def test_a_name_in_stored_data_that_no_sample_has_still_resolves(name):
    assert callable(pkgutil.resolve_name(name))


def test_a_former_name_of_a_module_is_no_local_module():
    former = {name for name in stored_names.MODULES if ".shipping." in name or ".world" in name}
    for name in former:
        importlib.import_module(name)
    assert former and process_state.local_sources(former, "") == {}
