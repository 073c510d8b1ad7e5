"""What stock Ray says of a fault: in a task, an actor's call and a Tune trial."""

import json
import os
import re
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path

from benchmarks.faults.catalog import BY_NAME, CONTEXTS, Fault, marked, memory_threshold
from benchmarks.faults.stock_cluster import start_cluster, stock_environment

PATIENCE = 75.0  # Ray ends a driver a minute after its GCS


def ask_stock(fault: Fault) -> dict[str, tuple[float | None, str]]:
    """By context: the seconds to an answer, and the answer."""
    with stock_environment() as environment, tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", __name__, fault.name, folder]
        with Path(folder, "log").open("w") as log:
            driver = subprocess.run(command, env=environment, stdout=log, stderr=log, timeout=900)
        ended = time.time()
        answers = {}
        for context in CONTEXTS:
            answer, began = Path(folder, f"{context}.json"), Path(folder, context)
            if answer.exists():
                answers[context] = tuple(json.loads(answer.read_text()))
            elif driver.returncode and began.exists():
                said = f"no exception; the driver ends with exit code {driver.returncode}"
                answers[context] = (ended - began.stat().st_mtime, said)
            elif driver.returncode:
                raise RuntimeError(Path(folder, "log").read_text()[-3000:])
            else:
                answers[context] = (None, f"nothing in {PATIENCE:.0f} s")
        return answers


def _drive(fault: Fault, folder: Path) -> None:
    import ray
    from ray import tune

    config = {"memory_usage_threshold": memory_threshold()} if fault.lowers_threshold else {}
    cluster, worker = start_cluster(3, resources={"licence": 3}, **config)
    # Three contexts at once would share one licence each, and so not deadlock.
    code = fault.code.replace('"licence": 1', '"licence": 3')
    inputs = {"__name__": "__main__"}
    exec(fault.setup, inputs)
    inputs = {name: value for name, value in inputs.items() if name == "wrapper"}

    def work(context, inputs):
        exec(marked(code, str(folder / context)), dict(inputs))

    @ray.remote(num_cpus=1)
    class Actor:
        def call(self, inputs):
            work("actor call", inputs)

    def sweep():
        run_config = tune.RunConfig(storage_path=str(folder / "tune"), verbose=0)
        tuner = tune.Tuner(lambda _: work("sweep", inputs), run_config=run_config)
        for error in tuner.fit().errors:
            raise error

    def call():
        actor = Actor.remote()
        ray.get(actor.call.remote(inputs))

    # No retries, as in ipyray: by default a crashing task runs four times.
    task = ray.remote(max_retries=0)(work)
    actions = (lambda: ray.get(task.remote("cell", inputs)), call, sweep)
    threads = [
        threading.Thread(target=_attempt, args=(folder, *pair), daemon=True)
        for pair in zip(CONTEXTS, actions, strict=True)
    ]
    for thread, context in zip(threads, CONTEXTS, strict=True):
        thread.start()
        while thread.is_alive() and not (folder / context).exists():
            time.sleep(0.05)
        if not (fault.strike or fault.needs_interrupt):
            thread.join(PATIENCE)
    if fault.strike:
        role, number = fault.strike
        node, kind = (worker, "raylet") if role == "raylet" else (cluster.head_node, "gcs_server")
        process = node.all_processes[kind][0].process
        for context in CONTEXTS:
            (folder / context).touch()
        process.send_signal(number)
        threading.Thread(target=process.wait, daemon=True).start()
    deadline = time.monotonic() + PATIENCE
    for thread in threads if fault.strike or fault.needs_interrupt else ():
        thread.join(max(0, deadline - time.monotonic()))


def _attempt(folder: Path, context: str, action) -> None:
    submitted = time.time()
    try:
        action()
        said = "no error"
    except Exception as error:
        said = _gist(error)
    began = (folder / context).stat().st_mtime if (folder / context).exists() else submitted
    (folder / f"{context}.json").write_text(json.dumps([time.time() - began, said]))


def _gist(error: BaseException) -> str:
    while cause := getattr(error, "cause", None):
        error = cause
    text = re.sub(r"\x1b\[[0-9;]*m", "", str(error))
    return f"{type(error).__name__}: {' '.join(text.split())}"[:1500]


if __name__ == "__main__":
    _drive(BY_NAME[sys.argv[1]], Path(sys.argv[2]))
    os._exit(0)
