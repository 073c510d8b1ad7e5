"""What MLflow's and TensorBoard's own readers, and W&B's offline files, give back of a sweep."""

import json
import signal
import socket
import struct
import subprocess
import sys

import psutil
import pytest

from tests.harness import wait_for

pytestmark = pytest.mark.long

OFFLINE = {"WANDB_MODE": "offline", "WANDB_ERROR_REPORTING": "false", "DO_NOT_TRACK": "true"}
START = "%cluster start --cpus 2"
# Trial 2 waits, with values that the trackers must give up when it starts over.
CELL = """%%tune fit --metric loss --mode min --concurrency 1 --track mlflow,tensorboard=logs,wandb
import os, time
x = tune.grid_search([1, 2, 3, 4])
waits = x == 3 and not os.path.exists("go")
for epoch in range(3):
    tune.report(loss=x + epoch / 4 + 100 * waits, note="text")
time.sleep(600 * waits)
assert x != 2"""
EXPECTED = [
    (x, "failed" if x == 2 else "done", [(step + 1, x + step / 4) for step in range(3)])
    for x in (1, 2, 3, 4)
]


def from_mlflow(uri):
    from mlflow import MlflowClient

    client = MlflowClient(uri)
    experiment = client.get_experiment_by_name("fit")
    return sorted(
        (
            int(run.data.params.get("x", 0)),
            run.data.tags.get("ipyray.state", ""),
            [(it.step, it.value) for it in client.get_metric_history(run.info.run_id, "loss")],
        )
        for run in (client.search_runs([experiment.experiment_id]) if experiment else [])
    )


def from_tensorboard(folder):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
    from tensorboard.plugins.hparams import metadata

    found = []
    for run in folder.glob("*/trial-*"):
        events = EventAccumulator(str(run)).Reload()
        start = events.PluginTagToContent("hparams")[metadata.SESSION_START_INFO_TAG]
        x = metadata.parse_session_start_info_plugin_data(start).hparams["x"].number_value
        [state] = events.Tensors("ipyray/state")
        losses = [(it.step, it.value) for it in events.Scalars("loss")]
        found.append((x, state.tensor_proto.string_val[0].decode(), losses))
    return sorted(found)


def wandb_records(file):
    """The file is a LevelDB log, after a header of 7 bytes."""
    from wandb.proto.wandb_internal_pb2 import Record

    data, at, record = file.read_bytes(), 7, b""
    while at + 7 <= len(data):
        if (left := 32768 - at % 32768) < 7:
            at += left
            continue
        _, size, kind = struct.unpack_from("<IHB", data, at)
        record, at = record + data[at + 7 : at + 7 + size], at + 7 + size
        if kind in (1, 4):
            yield Record.FromString(record)
            record = b""


def from_wandb(folder):
    def values(items):
        return {it.key or "/".join(it.nested_key): json.loads(it.value_json) for it in items}

    found = []
    for file in folder.glob("offline-run-*/*.wandb"):
        facts, rows = {}, []
        for record in wandb_records(file):
            facts |= values(record.config.update) | values(record.summary.update)
            rows += filter(None, [values(record.history.item)])
        found.append((facts["x"], facts["ipyray/state"], [(r["_step"], r["loss"]) for r in rows]))
    return sorted(found)


def copiers(notebook):
    children = psutil.Process(notebook.pid).children()
    alive = (child for child in children if child.status() != psutil.STATUS_ZOMBIE)
    return [child for child in alive if "ipyray_runtime.sweeps.tracking" in child.cmdline()]


def test_each_value_is_there_once_after_a_crash_and_a_resume(open_notebook, home):
    notebook = open_notebook(env=OFFLINE)
    uri = f"sqlite:///{notebook.folder}/tracked.db"
    setup = f"{START}\nimport mlflow\nmlflow.set_tracking_uri({uri!r})"
    notebook.run(setup)
    notebook.run(CELL.replace("\n", " --bg\n", 1))
    notebook.eventually("len(fit) == 3 and fit[2].metrics.get('loss') == 103.5")
    notebook.run("""
from ipyray_runtime.sweeps import tracking
def behind():
    size = fit.journal.stat().st_size
    return [it for it in tracking.TOOLS if tracking.progress(fit._source.run, it)["through"] < size]
""")
    notebook.eventually("not behind()", timeout=240)
    assert from_mlflow(uri)[2] == (3, "", [(1, 103), (2, 103.25), (3, 103.5)])
    for process in copiers(notebook):
        process.kill()
    notebook.cluster().supervisor.signal(signal.SIGKILL)
    notebook.restart(kill=True)
    (notebook.folder / "go").touch()
    notebook.run(setup)
    assert notebook.run(CELL).stderr == ""
    wait_for(lambda: not copiers(notebook), timeout=240)
    for _ in range(2):
        assert from_mlflow(uri) == EXPECTED
        assert from_tensorboard(notebook.folder / "logs") == EXPECTED
        assert from_wandb(notebook.folder / "wandb") == EXPECTED
        notebook.run("fit.export('mlflow'), fit.export('tensorboard', 'logs'), fit.export('wandb')")


def test_a_server_that_is_down_holds_nothing_up_and_catches_up(open_notebook, tmp_path):
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
    uri = f"http://127.0.0.1:{port}"
    settings = {"MLFLOW_TRACKING_URI": uri, "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "0"}
    notebook = open_notebook(env=OFFLINE | settings)
    (notebook.folder / "go").touch()
    notebook.run(START)
    notebook.run(CELL.replace(",tensorboard=logs,wandb", ""))
    assert notebook.value("fit.state") == "done"
    assert str(port) in notebook.fails("fit.export('mlflow')", "IpyrayError", timeout=200).message
    store = f"--backend-store-uri=sqlite:///{tmp_path}/server.db"
    command = [sys.executable, "-m", "mlflow", "server", store, f"--port={port}", "--workers=1"]
    alone = OFFLINE | {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false", "HOME": str(tmp_path)}
    server = psutil.Popen(command, cwd=tmp_path, env=alone, stdout=subprocess.DEVNULL)
    try:
        wait_for(lambda: not copiers(notebook), timeout=300)
        assert from_mlflow(uri) == EXPECTED
    finally:
        for process in [*server.children(recursive=True), server]:
            process.kill()
