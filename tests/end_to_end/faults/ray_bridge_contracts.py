"""One contract for each private API of Ray's outside the probes; run by test_ray_contracts.py."""

import json
import os
import platform
import subprocess
import sys
import tempfile
from pathlib import Path
from types import SimpleNamespace

import cloudpickle
import psutil
import pytest
import ray
from ray import tune
from ray.rllib.connectors.env_to_module import MeanStdFilter

from ipyray_runtime.engine import (
    private_exports,
    private_preflight,
    private_rllib,
    private_setup_worker,
    private_tune_registry,
    private_tune_session,
    private_tuner,
)
from ipyray_runtime.engine.private_autoscaler import Growth, find_growth
from ipyray_runtime.engine.private_nodes import LocalRay
from ipyray_runtime.errors import IpyrayError
from ipyray_runtime.registry import ClusterOptions


def test_registered_environments_wait_in_the_registry_until_there_is_a_cluster():
    assert not ray.is_initialized()
    private_rllib.forget_registrations()
    tune.register_env("maze", lambda config: "a maze")
    pickled = private_tune_registry.unsent()["env_creator", "maze"]
    assert cloudpickle.loads(pickled)({}) == "a maze"
    assert private_rllib.env_creators(None) == {"maze": pickled}
    private_tune_registry.register(("env_creator", "copy"), pickled)
    assert tune.registry._global_registry.get("env_creator", "copy")({}) == "a maze"


def test_tunes_functions_read_the_session_that_stands_in():
    reports = []
    session = SimpleNamespace(
        report=lambda metrics, checkpoint=None: reports.append(metrics),
        loaded_checkpoint="the checkpoint",
        trial_id="7",
        world_rank=None,
    )
    with private_tune_session.standing_in(session):
        tune.report({"loss": 1})
        assert (tune.get_checkpoint(), tune.get_context().get_trial_id()) == ("the checkpoint", "7")
    assert reports == [{"loss": 1}]
    assert private_tune_session.installed() is None


@pytest.mark.parametrize(
    "context",
    [
        {"env_vars": {"A": "it's $HOME", "B": "$A, $ABSENT"}, "py_executable": sys.executable},
        {"env_vars": {"A": "${ABSENT}:${HOME}"}},
        {"command_prefix": ["export A=prefixed", "&&"]},
    ],
)
def test_a_worker_gets_the_variables_and_arguments_that_rays_script_gives(context):
    def started_by(script):
        show = "import os, sys; print(sys.argv, os.getenv('A'), os.getenv('B'))"
        given = "--language=PYTHON", f"--serialized-runtime-env-context={json.dumps(context)}"
        command = sys.executable, script, "-c", show, "--name=two words", *given
        return subprocess.check_output(command, text=True)

    rays = Path(ray.__file__).parent / "_private/workers/setup_worker.py"
    assert started_by(private_setup_worker.__file__) == started_by(rays)


@pytest.fixture(scope="module")
def local():
    scratch = Path(tempfile.mkdtemp(dir=os.environ["RAY_TMPDIR"], prefix=""))
    options = ClusterOptions(cpus=1, object_store=100 * 2**20, resources={"token": 1})
    local = LocalRay(scratch, scratch / "spilled", options)
    local.head = local.add_node("head", options)
    ray.init(address=local.address, log_to_driver=False, _temp_dir=str(scratch))
    return local


def test_a_node_starts_with_no_dashboard_and_no_agent(local):
    node, raylet, log = local.head
    [listed] = ray.nodes()
    assert (listed["NodeID"], listed["NodeName"], listed["Resources"]["token"]) == (node, "head", 1)
    assert raylet.poll() is None and local.gcs.poll() is None and log.stat().st_size
    programs = [" ".join(one.cmdline()[:3]) for one in psutil.Process().children(recursive=True)]
    assert not [program for program in programs if "/ray/dashboard/" in program]


def test_the_gcs_tells_who_it_is_and_which_versions_it_runs(local, monkeypatch):
    identity = ray._private.worker.global_worker.gcs_client.cluster_id.hex()
    assert private_preflight.examine(local.address) == identity
    ours = platform.python_version()
    monkeypatch.setattr(platform, "python_version", lambda: "3.99.0")
    with pytest.raises(IpyrayError, match=f"runs Python {ours}"):
        private_preflight.examine(local.address)


def test_nodes_that_no_autoscaler_launched_have_no_type(local):
    assert find_growth(local.address) == Growth([], open_ended=False)


def test_functions_and_actor_classes_are_exported_through_the_hook(local):
    exported = []
    private_exports.wrap_exports(lambda pickled: exported.append(pickled) or pickled)

    @ray.remote(num_cpus=0)
    class Echo:
        def say(self):
            return "from the class"

    assert ray.get(ray.remote(lambda: "from the function").remote()) == "from the function"
    assert ray.get(Echo.remote().say.remote()) == "from the class"
    assert any(b"from the function" in pickled for pickled in exported)
    assert any(b"from the class" in pickled for pickled in exported)


def test_a_trainable_makes_its_folder_where_it_is_told(local, tmp_path):
    with private_rllib.logging_in(str(tmp_path)):
        assert Path(tune.Trainable().logdir).parent == tmp_path


def test_an_observation_filter_can_be_frozen():
    connector = MeanStdFilter()
    assert connector._update_stats
    private_rllib.freeze_filters(SimpleNamespace(connectors=[connector]))
    assert not connector._update_stats


def test_a_tuners_parts_are_what_it_runs_and_its_controller_is_watched(local, tmp_path):
    private_tuner.store_by_default_in(tmp_path)
    tuner = tune.Tuner(lambda config: {"share": 1 / config["n"]}, param_space={"n": 4})
    private_tuner.parts_of(tuner).param_space["n"] = 0
    watched = []
    private_tuner.fit(tuner, SimpleNamespace(began=watched.append, stepped=lambda: None))
    [controls] = watched
    [trial] = controls.trials
    assert controls.total == 1 and isinstance(controls.error_of(trial), ZeroDivisionError)
    assert Path(trial.path).is_relative_to(tmp_path)
