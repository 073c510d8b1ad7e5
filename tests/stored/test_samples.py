"""What a released version stored opens, whole. Each folder beside this file is one IPYRAY_HOME."""

import shutil
from pathlib import Path

import pytest

import ipyray
from ipyray_runtime.record.files import read_record
from tests.harness import command
from tests.stored.sample import NOTEBOOK, PYTHON, SETUP, SWEEP

SAMPLES = sorted(folder.parent for folder in Path(__file__).parent.glob("*/sweeps"))
STATES = ["done", "done", "failed", "pruned", "pruned", "pruned", "pruned", "pruned"]


@pytest.fixture(params=SAMPLES, ids=lambda sample: sample.name)
def stored_home(request, home):
    return shutil.copytree(request.param, home)


def on_a_cluster(samples):
    """Each starts a cluster, so `make test` takes only the oldest format."""
    cases = [
        pytest.param(one, marks=[pytest.mark.long] * (one.name != f"format-1{PYTHON}"), id=one.name)
        for one in samples
    ]
    return pytest.mark.parametrize("stored_home", cases, indirect=True)


def test_a_stored_sweep_opens_with_no_cluster(stored_home, open_notebook):
    notebook = open_notebook(stored_home, path=NOTEBOOK)
    notebook.run("fit = ipyray.load_sweep('fit')\nbest = fit.best")
    assert notebook.value("list(fit.trials.state)") == STATES
    assert notebook.value("[best.number, best.config, best.score]") == [
        1,
        {"x": 0.2805838225813, "kind": "b"},
        0.2194161774187,
    ]
    notebook.run("""
assert best.get("model") == {"x": best.config["x"]}
assert best.output == f"trying {best.config['kind']}\\n"
assert list(fit.history.query("trial == @best.number").epoch) == [1, 2, 3, 4, 5]
assert "a bad config" in str(fit[2].error) and fit.study.best_value == best.score
with best.checkpoint.as_directory() as folder:
    assert open(f"{folder}/epoch").read() == "5"
""")
    assert notebook.cluster() is None


@on_a_cluster(SAMPLES)
def test_its_cell_continues_it_and_draws_what_a_new_run_draws(stored_home, open_notebook):
    notebook = open_notebook(stored_home, path=NOTEBOOK)
    notebook.run(SETUP)
    assert "changed" not in notebook.run(SWEEP.format(10)).stdout
    assert notebook.value("list(fit.trials.state)")[:8] == STATES
    assert len(list(stored_home.glob("sweeps/*/fit-*"))) == 1
    continued = notebook.value("list(fit.trials.x)")
    notebook.run(SWEEP.format("10 --fresh"))
    assert notebook.value("list(fit.trials.x)") == continued


@on_a_cluster(sample for sample in SAMPLES if sample.name.endswith(PYTHON))
def test_it_resumes_with_its_stored_code_and_inputs(stored_home, open_notebook):
    notebook = open_notebook(stored_home, path=NOTEBOOK)
    notebook.run("%%tune fit --resume --samples 10\nraise ValueError('new code')")
    assert notebook.value("list(fit.trials.state)")[:8] == STATES
    for number in (8, 9):
        x, metrics = notebook.value(f"[fit[{number}].config['x'], fit[{number}].metrics]")
        assert metrics["loss"] == pytest.approx(abs(x - 0.3) + 1 / metrics["epoch"])


@pytest.mark.parametrize(
    "sample", [one for one in SAMPLES if one.name >= "format-2"], ids=lambda one: one.name
)
def test_a_front_with_inherited_and_retried_trials_opens(sample, home, monkeypatch):
    monkeypatch.setenv("IPYRAY_HOME", str(shutil.copytree(sample, home)))
    pair = ipyray.load_sweep("pair", notebook=NOTEBOOK)
    assert [(trial.inherited, trial.state) for trial in pair] == [
        *[(True, "done")] * 2,
        *[(True, "pruned")] * 5,
        *[(False, "done")] * 3,
    ]
    assert set(pair.pareto.index) == {t.number for t in pair.study.best_trials} == {1, 7, 8, 9}
    assert (pair[9].config, pair[9].user_attrs) == ({"x": 0.75}, {"twice": 1.5})
    assert pair[1].get("model") == {"x": 0.2805838225813}


def test_a_stored_record_loses_no_event_and_still_explains(stored_home):
    [folder] = stored_home.glob("records/*/*")
    lines = [line for file in folder.glob("*.jsonl") for line in file.read_text().splitlines()]
    assert len(read_record(folder)) == len(list(filter(None, lines))) > 10
    told = command(stored_home, "why", "fragile").stdout
    assert "SIGABRT" in told and "def crash(): os.abort()" in told
    assert "ended on request" in command(stored_home, "why", "worker-1").stdout
