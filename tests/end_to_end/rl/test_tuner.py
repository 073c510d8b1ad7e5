"""`%%tune --tuner`, with trainables written as Ray's documentation teaches."""

import pytest

PBT = """%%tune pbt --tuner --bg
import json, os, tempfile
from ray import tune
from ray.tune.schedulers import PopulationBasedTraining

def train(config):
    step, height = 0, 0.0
    if checkpoint := tune.get_checkpoint():
        with checkpoint.as_directory() as folder, open(os.path.join(folder, "state.json")) as file:
            step, height = json.load(file)
    print("climbing from step", step)
    while True:
        step, height = step + 1, height + config["rate"]
        with tempfile.TemporaryDirectory() as folder:
            with open(os.path.join(folder, "state.json"), "w") as file:
                json.dump([step, height], file)
            tune.report({"height": height}, checkpoint=tune.Checkpoint.from_directory(folder))

scheduler = PopulationBasedTraining(
    time_attr="training_iteration",
    perturbation_interval=3,
    synch=True,
    hyperparam_mutations={"rate": tune.uniform(0.9, 1.0)},
)
tune.Tuner(
    tune.with_resources(train, {"cpu": 0.5}),
    param_space={"rate": tune.grid_search([0.001, 1.0]), "net": {"width": 3}},
    tune_config=tune.TuneConfig(
        metric="height", mode="max", scheduler=scheduler, reuse_actors=True
    ),
    run_config=tune.RunConfig(name="shared", stop={"training_iteration": 5}),
)
"""
# The same names as above, for other code.
NAMESAKE = """%%tune namesake --tuner --bg --metric depth --mode min
def train(config):
    if config["x"] == "raises":
        tune.report({"depth": -100})
        raise KeyError("no such ledge")
    for _ in range(4):
        tune.report({"depth": float("nan") if config["x"] == "nan" else offset + config["x"]})

tuner = tune.Tuner(
    tune.with_resources(train, {"cpu": 0.5}),
    param_space=space,
    tune_config=tune.TuneConfig(
        scheduler=tune.schedulers.ASHAScheduler(max_t=4, reduction_factor=2),
        max_concurrent_trials=1,
        reuse_actors=True,
    ),
    run_config=tune.RunConfig(name="shared"),
)
results = tuner.fit()
print("Tune found", len(results))
"""
CLASS = """%%tune counter --tuner --bg
import os, time
from ray import tune

class Counter(tune.Trainable):
    def setup(self, config):
        self.count, self.restored_at = 0, 0

    def step(self):
        time.sleep(900 if self.config["silent"] else 0.05)
        self.count += 1
        return {"count": self.count, "restored_at": self.restored_at, "done": enough.exists()}

    def save_checkpoint(self, folder):
        with open(os.path.join(folder, "count"), "w") as file:
            file.write(str(self.count))

    def load_checkpoint(self, folder):
        with open(os.path.join(folder, "count")) as file:
            self.count = self.restored_at = int(file.read())

tune.Tuner(
    Counter,
    param_space={"silent": tune.grid_search([False, True])},
    tune_config=tune.TuneConfig(metric="count", mode="max"),
    run_config=tune.RunConfig(checkpoint_config=tune.CheckpointConfig(checkpoint_frequency=4)),
)
"""


def test_a_tuners_trials_become_a_sweep(notebook):
    notebook.run(
        """%%tune small --tuner --metric depth --mode min
from ray import tune
tune.Tuner(
    lambda config: {"depth": 10 + config["x"]},
    param_space={"x": tune.grid_search([2, 1])},
    tune_config=tune.TuneConfig(max_concurrent_trials=1, reuse_actors=True),
)
""",
        timeout=280,
    )
    assert notebook.value("list(small.trials.state)") == ["done", "done"]
    assert notebook.value("[small.best.config, small.best.score]") == [{"x": 1}, 11]


@pytest.mark.long
def test_two_tuners_at_once_keep_their_own_code(notebook):
    notebook.run("from ipyray import tune\noffset = 10")
    notebook.run(
        "space = {'x': tune.grid_search([1, 5, 'nan', 'raises']), 'y': tune.randint(3, 4)}"
    )
    notebook.run(PBT)
    notebook.run(NAMESAKE)
    notebook.run("pbt.wait(); namesake.wait()", timeout=280)

    assert notebook.value("list(pbt.trials.state)") == ["done", "done"]
    # The slow climber took over the other's checkpoint at step 3, and a rate close to its own.
    rate = notebook.value("pbt[0].config['rate']")
    assert rate >= 0.8
    assert notebook.value("pbt[0].score") == pytest.approx(3 + 2 * rate)
    assert notebook.value("pbt[1].config") == {"rate": 1.0, "net": {"width": 3}}
    assert "climbing from step 3" in notebook.value("pbt[0].output")
    state = notebook.value("open(pbt[1].checkpoint.path + '/state.json').read()")
    assert state == "[5, 5.0]"

    assert notebook.value("list(namesake.trials.state)") == ["done", "pruned", "diverged", "failed"]
    assert notebook.value("namesake.best.metrics") == {"depth": 11}
    assert notebook.value("namesake.best.config") == {"x": 1, "y": 3}
    assert notebook.value("namesake.study.best_value") == 11
    assert notebook.value("namesake.trials.error[3]") == "KeyError: 'no such ledge'"
    assert 'raise KeyError("no such ledge")' in notebook.value("namesake[3].error")


@pytest.mark.long
def test_a_trainable_class_is_steered_across_a_kernel_restart(notebook):
    notebook.run("import pathlib\nenough = pathlib.Path('enough').absolute()")
    notebook.run(CLASS)
    notebook.eventually("list(counter.trials.state) == ['running'] * 2", timeout=200)
    notebook.restart(kill=True)
    notebook.run("%cluster start")
    notebook.run("counter = ipyray.get('counter')")
    seen = notebook.value("counter[0].score or 0")
    notebook.eventually(f"(counter[0].score or 0) > {seen} + 5")

    assert "num_samples" in notebook.fails("counter.add(2)", "IpyrayError").message
    assert "cannot enqueue" in notebook.fails("counter.enqueue({})", "IpyrayError").message
    assert "cannot replay" in notebook.fails("counter[0].replay()", "IpyrayError").message
    notebook.run("counter[1].stop()\ncounter.pause()")
    assert notebook.value("[counter.state, *counter.trials.state]") == [
        *("paused", "paused", "stopped")
    ]
    notebook.run("%%remote --cpus 2 --timeout 60\nfree = True")

    notebook.run("counter.resume()")
    notebook.eventually("counter[0].metrics.get('restored_at', 0) >= 4", timeout=200)
    (notebook.folder / "enough").touch()
    notebook.run("counter.wait()")
    assert notebook.value("[counter.state, *counter.trials.state]") == ["done", "done", "stopped"]
    counts = notebook.value("list(counter.history['count'])")
    assert counts == list(range(1, len(counts) + 1))
    assert notebook.value("open(counter.best.checkpoint.path + '/count').read()") == str(counts[-1])


@pytest.mark.long
def test_what_tune_cannot_do_is_refused(notebook):
    assert "num_samples" in notebook.attempt("%%tune no --tuner --samples 3\nNone").stderr
    cell = "tune.Tuner(tune.with_resources(lambda config: {'a': 1}, {'cpu': 3}))"
    refused = notebook.fails(f"%%tune no --tuner --metric a --mode max\n{cell}", "Unschedulable")
    assert "needs 3 CPUs, and the largest node has 2" in refused.message
    unranked = notebook.fails(f"%%tune no --tuner --metric a\n{cell}", "SweepFailed")
    assert "names no mode" in unranked.message
