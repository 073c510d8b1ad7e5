"""Optuna's own plots and dashboard read what a sweep has stored."""

import json
import socket
import subprocess
import sys
import urllib.request
from pathlib import Path

import pytest

from tests.harness import wait_for

pytestmark = pytest.mark.long

SWEEP = """%%tune bowl --metric loss --mode min --samples {} --seed 1 --scheduler asha
x, y = tune.uniform(-1, 1), tune.loguniform(0.01, 1)
kind = tune.choice([(1, 2), "plain"])
for epoch in range(1, 6):
    tune.report(loss=x * x + y / epoch)"""
PLOTS = [
    "optimization_history",
    "intermediate_values",
    "param_importances",
    "parallel_coordinate",
    "contour",
    "slice",
    "rank",
    "edf",
    "timeline",
]


def test_optunas_plots_show_the_sweep(notebook):
    notebook.run(SWEEP.format(30))
    notebook.run("import optuna.visualization as plots")
    for name in PLOTS:
        notebook.run(f"{name} = plots.plot_{name}(bowl.study)\nassert {name}.data")
    notebook.run("""
done = bowl.trials.query("state == 'done'")
assert list(optimization_history.data[0].y) == list(done.loss)
assert [len(curve.y) for curve in intermediate_values.data] == list(bowl.trials.reports)
assert set(param_importances.data[0].y) == {"x", "y", "kind"}
""")


@pytest.fixture
def dashboard():
    """Starts optuna-dashboard on a journal, and gives a function that calls its API."""
    started = []

    def start(journal):
        with socket.create_server(("127.0.0.1", 0)) as probe:
            address = probe.getsockname()
        program = Path(sys.executable).with_name("optuna-dashboard")
        started.append(subprocess.Popen([program, journal, "--quiet", "--port", str(address[1])]))

        def listens():
            with socket.socket() as client:
                return client.connect_ex(address) == 0

        def call(path, **body):
            request = urllib.request.Request(
                f"http://127.0.0.1:{address[1]}/api/{path}",
                json.dumps(body).encode() if body else None,
                {"Content-Type": "application/json"},
                method="PUT" if body else "GET",
            )
            with urllib.request.urlopen(request, timeout=60) as answer:
                return json.loads(answer.read() or "null")

        wait_for(listens)
        return call

    yield start
    for process in started:
        process.kill()
        process.wait()


def test_the_dashboard_opens_the_journal_and_its_note_outlasts_more_trials(notebook, dashboard):
    notebook.run(SWEEP.format("12 --fresh"))
    call = dashboard(notebook.value("str(bowl.journal)"))
    assert [study["study_name"] for study in call("studies")["study_summaries"]] == ["bowl"]
    shown = call("studies/0")
    names = {"done": "Complete", "pruned": "Pruned"}
    states = notebook.value("list(bowl.trials.state)")
    assert [trial["state"] for trial in shown["trials"]] == [names[state] for state in states]
    assert shown["best_trials"][0]["values"] == [notebook.value("bowl.best.score")]

    call("studies/0/note", body="try a smaller y", version=1)
    notebook.run("bowl.add(3)\nbowl.wait()")
    assert notebook.value("[len(bowl), len(bowl.study.trials)]") == [15, 15]
    wait_for(lambda: len(call("studies/0")["trials"]) == 15)
    assert call("studies/0")["note"]["body"] == "try a smaller y"
