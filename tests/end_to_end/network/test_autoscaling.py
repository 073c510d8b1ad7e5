"""A head with no CPUs, whose autoscaler adds nodes through Ray's fake multi-node provider."""

import json

import pytest

from tests.end_to_end.network.site import shown

pytestmark = pytest.mark.long

_HEAD_ID = "f" * 51 + "00000"  # the provider's name for the head
_CONFIG = {
    "cluster_name": "growing",
    "max_workers": 3,
    "provider": {
        "type": "fake_multinode",
        "use_node_id_as_ip": True,
        "disable_node_updaters": True,
        "disable_launch_config_check": True,
    },
    "head_node_type": "ray.head.default",
    "available_node_types": {
        "ray.head.default": {"resources": {"CPU": 0}, "node_config": {}, "max_workers": 0},
        "small": {
            "resources": {"CPU": 1, "small": 1, "object_store_memory": 100_000_000},
            "node_config": {},
            "min_workers": 0,
            "max_workers": 2,
        },
        "gpu": {
            "resources": {"CPU": 1, "GPU": 1, "object_store_memory": 100_000_000},
            "node_config": {},
            "min_workers": 0,
            "max_workers": 1,
        },
    },
    "auth": {},
    "idle_timeout_minutes": 10,
    "upscaling_speed": 1.0,
    "file_mounts": {},
    "cluster_synced_files": [],
    "file_mounts_sync_continuously": False,
    "rsync_exclude": [],
    "rsync_filter": [],
    **{
        f"{stage}_commands": []
        for stage in (
            *("initialization", "setup", "head_setup", "worker_setup"),
            *("head_start_ray", "worker_start_ray"),
        )
    },
}


@pytest.fixture(scope="module")
def growing(get_site):
    site = get_site(needs=())
    host = site.network.boot("spare")
    config = host.folder / "autoscaling.json"
    provider = _CONFIG["provider"] | {"gcs_address": f"{host.ip}:6379", "head_node_id": _HEAD_ID}
    config.write_text(json.dumps(_CONFIG | {"provider": provider}))
    env = {
        "RAY_FAKE_CLUSTER": "1",
        "AUTOSCALER_UPDATE_INTERVAL_S": "1",
        "RAY_CLOUD_INSTANCE_ID": _HEAD_ID,
        "RAY_OVERRIDE_NODE_ID_FOR_TESTING": _HEAD_ID,
    }
    site.start_head(host, f"--autoscaling-config={config}", env=env)
    notebook = site.open_notebook(host)
    assert "1 node, 0 CPUs" in notebook.run("%cluster attach auto").stdout
    yield notebook
    host.power_off()


def test_a_request_that_no_node_type_fits_is_refused_at_once(growing):
    nodes = growing.value("len(ipyray.cluster().nodes())")
    refused = growing.fails("%%remote --gpus 2\n1", "Unschedulable")
    assert "it needs 2 GPUs, and the largest node has 1" in refused.message
    assert growing.value("len(ipyray.cluster().nodes())") == nodes


def test_a_request_waits_for_a_node_and_says_so(growing):
    growing.run("%config Ipyray.status_after = 0\nbefore = len(ipyray.cluster().nodes())")
    cell = growing.submit("%%remote --gpus 1\n__import__('os').environ['CUDA_VISIBLE_DEVICES']")
    waiting = "waiting for the autoscaler to add a node with 1 CPU and 1 GPU"
    growing.wait_until(lambda: cell.idle or waiting in shown(cell))
    assert not cell.idle, cell.outputs
    assert (growing.finish(cell).result, cell.stderr) == ("'0'", ""), cell.traceback
    assert growing.value("len(ipyray.cluster().nodes()) - before") == 1


def test_a_sweep_with_tpe_gets_nodes_up_to_its_concurrency(growing):
    growing.run("""%%tune wide --mode min --search tpe --samples 9 --concurrency 2 \
--resources small=1 --bg
import time
x = tune.uniform(0, 1)
time.sleep(600)""")
    growing.eventually("list(wide.trials.state) == ['running'] * 2", timeout=120)
    growing.run("wide.stop()")
