"""%%tune in a real kernel, on the shared cluster."""

import re

import pytest

from ipyray_runtime.client.gateway import Client
from ipyray_runtime.protocol import actions
from tests.harness import packages_in

LOSS = "--metric loss --mode min"
NUMBER = "n = int(tune.get_context().get_trial_id())"


def states(notebook, name):
    return notebook.value(f"list({name}.trials.state)")


def test_a_sweep_is_one_cell(notebook):
    notebook.run("goal, seen = 0.3, []\nopen('goal.txt', 'w').write('0.3')")
    cell = notebook.run(f"""%%tune fit {LOSS} --num_samples 6 --keep model
x = tune.loguniform(0.1, 1)
shape = tune.choice([(1, 2), (3,)])
kind = tune.choice([dict, list])
seen.append(x)
model = {{"x": x, "seen": len(seen)}}
print("trying", shape)
tune.report(loss=abs(x - float(open("goal.txt").read())), epoch=1)
""")
    assert cell.stderr == ""
    assert any("6 done" in shown.get("text/plain", "") for shown in cell.displays)
    notebook.run("""
assert seen == [] and "x" not in globals()
assert list(fit.trials)[:6] == ["state", "x", "shape", "kind", "loss", "epoch"]
best = fit.best
assert best.score == best.metrics["loss"] == fit.trials.loss.min() == abs(best.config["x"] - goal)
assert best.get("model") == {"x": best.config["x"], "seen": 1}
assert best.config["kind"] in (dict, list) and best.output == f"trying {best.config['shape']}\\n"
assert best.error is None and best == fit[best.number] and fit.state == "done"
assert len(fit.history) == len(fit) == 6 and fit.study.best_value == best.score
assert ipyray.get("fit").best == ipyray.load_sweep("fit").best == best
""")
    worst = notebook.fails("fit[fit.trials.loss.idxmax()].get('modle')", "ObjectLost")
    assert "the sweep keeps model" in worst.message
    assert "6/6" in notebook.run("%tune fit").result


def test_nan_does_not_win(notebook):
    cell = f"""%%tune wild {LOSS} --samples 8 --seed 1
lr = tune.loguniform(1e-4, 1)
tune.report(loss=float("nan"))
tune.report(loss=float("nan") if lr > LIMIT else lr)
"""
    notebook.run("LIMIT = 0.01")
    notebook.run(cell)
    assert set(states(notebook, "wild")) == {"done", "diverged"}
    notebook.run("assert wild.best.config['lr'] == wild.trials.lr.min()")
    notebook.run("LIMIT = 0")
    shown = notebook.run(cell)
    assert "`LIMIT` changed" in shown.stdout
    assert any("No best trial" in display.get("text/plain", "") for display in shown.displays)
    assert "has no best trial" in notebook.fails("wild.best", "IpyrayError").message


def test_a_missing_metric_is_one_error(notebook):
    source = f"""%%tune typo {LOSS} --samples 50
lr = tune.loguniform(1e-4, 1e-1)
tune.report(epoch=0)
tune.report(val_loss=lr)
"""
    failed = notebook.fails(source, "SweepFailed")
    assert "`epoch`, `val_loss`. Did you mean --metric val_loss?" in failed.message
    assert notebook.value("len(typo)") < 20


def test_each_way_to_end(notebook):
    notebook.run(f"""%%tune ends {LOSS} --timeout 8s --retries 0
import os, time, numpy
how = tune.grid_search(["fine", "raises", "silent", "dies", "infinite"])
tune.report(loss=numpy.float32(1 if how == "fine" else 0))
if how == "raises":
    raise KeyError("after its report")
if how == "silent":
    time.sleep(600)
if how == "dies":
    os._exit(7)
if how == "infinite":
    tune.report(loss=-numpy.inf)
""")
    assert states(notebook, "ends") == ["done", "failed", "failed", "failed", "diverged"]
    errors = notebook.value("[trial.error for trial in ends]")
    assert 'raise KeyError("after its report")' in errors[1]
    assert packages_in(errors[1]) == []
    assert "RemoteTimeout" in errors[2] and "exit code 7" in errors[3]
    assert notebook.value("ends.best.number") == 0


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("s --metric loss", "--mode min or --mode max"),
        ("--mode min", "needs a name"),
        ("s --mode minn", "did you mean `min`"),
        ("s --mode min --sampels 3", "did you mean --samples"),
        ("s --mode min --samples 0", "1 or more"),
        ("s --mode min --scheduler ashaa", "did you mean `asha`"),
        ("s --mode min --search $ipyray", "not one of optuna.samplers"),
        ("s --mode min --space nowhere", "no variable `nowhere`"),
        ("s --mode min --stop loss", "key=number"),
        ("s --mode min --keep modle", "did you mean `model`"),
        ("s --mode min --resume --fresh", "does not go with"),
    ],
)
def test_a_bad_line_runs_nothing(notebook, line, words):
    cell = notebook.attempt(f"%%tune {line}\nmodel = 1\nmodel")
    assert cell.stderr.startswith("UsageError") and words in cell.stderr
    assert notebook.value("'s' in globals()") is False


def test_what_cannot_fit_is_refused_and_loses_nothing(notebook):
    cell = f"%%tune big {LOSS} --samples 2 --cpus {{}}\ntune.uniform(0, 1)"
    assert "3 CPUs" in notebook.fails(cell.format(3), "Unschedulable").message
    notebook.run(cell.format(2))
    assert states(notebook, "big") == ["done", "done"]


@pytest.mark.long
def test_a_function_for_ray_tune_runs_unchanged(notebook):
    (notebook.folder / "for_ray.py").write_text("""
import os, pathlib, tempfile
from ray import tune

space = {"net": {"width": tune.grid_search([1, 2]), "depth": 3}, "lr": tune.loguniform(0.1, 1),
         "double": tune.sample_from(lambda config: 2 * config["lr"])}

def train(config):
    first = 0
    if checkpoint := tune.get_checkpoint():
        with checkpoint.as_directory() as folder:
            first = int(pathlib.Path(folder, "epoch").read_text()) + 1
    for epoch in range(first, 3):
        with tempfile.TemporaryDirectory() as folder:
            pathlib.Path(folder, "epoch").write_text(str(epoch))
            pathlib.Path(folder, "weights").write_bytes(bytes([epoch]) * 9_000_000)
            tune.report({"loss": config["net"]["width"] - epoch, "first": first},
                        checkpoint=tune.Checkpoint.from_directory(folder))
        if epoch == 1 and config["net"]["width"] == 1:
            pathlib.Path(tune.get_context().get_trial_dir(), "note").touch()
            raise OSError("a passing fault")
""")
    notebook.run("from for_ray import space, train\nfrom ray import tune")
    notebook.run(f"%%tune rays --space space {LOSS} --retries 1 --concurrency 1\ntrain(config)")
    notebook.run("""
import pathlib
assert list(rays.trials["first"]) == [2, 0] and list(rays.history.loss) == [1, 0, -1, 2, 1, 0]
config = rays.best.config
assert config == {"net": {"width": 1, "depth": 3}, "lr": config["lr"], "double": 2 * config["lr"]}
with rays.best.checkpoint.as_directory() as folder:
    assert pathlib.Path(folder, "weights").read_bytes() == bytes([2]) * 9_000_000
again = rays.enqueue({**config, "net": {"width": 5, "depth": 3}})
rays.wait()
assert (again.score, again.config["lr"]) == (3, config["lr"])
""")


def test_running_the_cell_again(notebook):
    cell = (
        "%%tune twice "
        + LOSS
        + " {}\nx = tune.uniform(0, 1)  # {}\nopen('ran', 'a').write('.')\nx + shift()"
    )

    def run(flags, comment=""):
        said = notebook.run(cell.format(flags, comment)).stdout
        return (
            said,
            len((notebook.folder / "ran").read_text()),
            notebook.value("list(twice.trials.x)"),
        )

    notebook.run("import numpy as np\nbig = np.zeros(100_000)\ndef shift(): return big[0]")
    _, _, first = run("--samples 3 --seed 4 --concurrency 1")
    said, ran, drawn = run("--samples 3 --seed 4 --cpus 0.5", "a comment")
    assert ("has run already" in said, ran, drawn) == (True, 3, first)
    _, ran, drawn = run("--samples 5 --seed 4")
    assert (ran, drawn[:3]) == (5, first)
    notebook.run("big[0] = 10")
    said, ran, _ = run("--samples 6 --resume")
    assert (ran, notebook.value("twice.trials.loss.max()") < 1) == (6, True)
    said, ran, anew = run("--samples 5 --seed 4")
    assert ("`big` changed" in said, ran, anew) == (True, 11, drawn)
    assert notebook.value("[twice.best.score > 10, len(ipyray.load_sweep('twice', 1))]") == [
        True,
        6,
    ]
    assert run("--samples 5 --seed 4 --fresh")[1] == 16


def test_an_edited_module_is_a_new_run(notebook):
    cell = f"%%tune edited {LOSS}\nfees.fee()"
    (notebook.folder / "fees.py").write_text("def fee(): return 1")
    notebook.run("import fees, importlib")
    notebook.run(cell)
    (notebook.folder / "fees.py").write_text("def fee(): return 250")
    notebook.run("importlib.reload(fees)")
    assert "the module `fees` changed" in notebook.run(cell).stdout
    assert notebook.value("edited.best.score") == 250


def test_steering_while_it_runs(notebook):
    notebook.run(f"""%%tune live {LOSS} --samples 3 --bg
import os, time
x = tune.uniform(0, 1)
while not os.path.exists("go"):
    tune.report(loss=x)
    time.sleep(0.05)
tune.report(loss=x)
""")
    notebook.eventually("live.trials.loss.count() == 2")
    assert states(notebook, "live") == ["running", "running"]
    notebook.fails("live.wait(0.1)", "RemoteTimeout")
    notebook.run("live[0].stop()\nlive.add(2)\nby_hand = live.enqueue({'x': -1})")
    assert notebook.value("live[0].state") == "stopped"
    notebook.eventually("live.trials.state.eq('running').sum() == 2")
    notebook.run("live.pause()")
    assert sorted(set(states(notebook, "live")) - {"pending"}) == ["paused", "stopped"]
    notebook.run("%%remote --cpus 2 --timeout 60\nopen('go', 'w').close()")
    notebook.run("live.resume()\nlive.wait()\nassert live.best == by_hand and by_hand.score == -1")
    assert states(notebook, "live") == ["stopped"] + ["done"] * 5
    assert "did you mean `x`" in notebook.fails("live.enqueue({'xx': 1})", "IpyrayError").message
    notebook.fails("live.add(-1)", "IpyrayError")


def test_an_interrupt_pauses_and_frees_the_cluster(notebook):
    source = f"""%%tune long {LOSS} --samples 2
import os, time
{NUMBER}
open(f"began-{{n}}", "w").close()
while not os.path.exists("end"):
    try:
        time.sleep(0.05)
    except KeyboardInterrupt:
        if n: break
os.path.exists("end")
"""
    cell = notebook.submit(source)
    notebook.wait_until(lambda: len(list(notebook.folder.glob("began-*"))) == 2)
    notebook.interrupt()
    assert notebook.finish(cell).error == "KeyboardInterrupt"
    assert (notebook.value("long.state"), states(notebook, "long")) == ("paused", ["paused"] * 2)
    notebook.run("%%remote --cpus 2 --timeout 60\nopen('end', 'w').close()")
    assert "Resuming `long`" in notebook.run(source).stdout
    assert notebook.value("list(long.trials.loss)") == [True, True]


def test_buttons_work_while_the_cell_waits(notebook):
    cell = notebook.submit(f"""%%tune pressed {LOSS} --samples 9
import time
print("hello")
tune.report(loss=float("nan"))
time.sleep(600)
""")
    with Client(notebook.cluster()) as client:

        def row():
            return next((r for r in client.rows("sweeps") if r["name"] == "pressed"), {})

        notebook.wait_until(row)
        sweep = row()["id"]
        trials = f"trials/{sweep}"
        notebook.wait_until(lambda: [t["score"] for t in client.rows(trials)] == ["nan", "nan"])
        assert client.act(actions.trial_detail(sweep=sweep, trial=0))["output"] == "hello\n"
        client.act(actions.add_trials(sweep=sweep, count=1))
        client.act(actions.pause_sweep(sweep=sweep))
        notebook.wait_until(lambda: row()["state"] == "paused")
        client.act(actions.resume_sweep(sweep=sweep))
        notebook.wait_until(lambda: row()["counts"] == {"running": 2, "pending": 8})
        assert not cell.idle
        client.act(actions.stop_sweep(sweep=sweep))
        assert notebook.finish(cell).error is None
    assert states(notebook, "pressed") == ["stopped"] * 2


def test_a_budget_and_a_stop(notebook):
    endless = "import time\nwhile True:\n    tune.report(loss=1)\n    time.sleep(0.01)"
    notebook.run(f"%%tune short {LOSS} --samples 99 --budget 1 s\n{endless}")
    assert set(states(notebook, "short")) == {"stopped"}
    notebook.run(f"%%tune capped {LOSS} --stop training_iteration=4\n{endless}")
    assert notebook.value("[capped.best.state, len(capped.history)]") == ["done", 4]


def test_seeds_and_replay(notebook):
    notebook.run("import numpy as np")
    notebook.run("""%%tune lucky --mode max --seeds 3
shift = tune.grid_search([0, 10])
noise = np.random.rand()
shift + noise
""")
    notebook.run("""
noises = [np.random.RandomState(seed).rand() for seed in range(3)]
assert list(lucky.trials.score[:3]) == noises and list(lucky.trials.seed) == [0, 1, 2] * 2
top = lucky.configs.iloc[0]
assert top["shift"] == 10 and np.isclose(top["mean"], 10 + np.mean(noises))
assert np.isclose(top.high - top["mean"], 4.303 * np.std(noises, ddof=1) / 3**0.5)
state = np.random.get_state()[1].copy()
assert lucky[4].replay() == lucky[4].score and (shift, noise) == (10, noises[1])
assert (np.random.get_state()[1] == state).all()
""")


def test_a_slow_sampler_of_the_users_holds_up_nothing_else(notebook):
    notebook.run("""
import optuna, os, time
class Gated(optuna.samplers.RandomSampler):
    def sample_independent(self, study, trial, name, distribution):
        print("not for the gateway's ears")
        open("sampling", "w").close()
        while not os.path.exists("gate"):
            sum(range(10_000))
        return [0.25, 0.5][trial.number]
sampler, pruner = Gated(), optuna.pruners.ThresholdPruner(upper=0.3)
""")
    flags = "--samples 3 --concurrency 1 --search $sampler --scheduler $pruner --bg"
    notebook.run(f"%%tune own {LOSS} {flags}\ntune.report(loss=tune.uniform(0, 1))")
    notebook.wait_until((notebook.folder / "sampling").exists)
    assert notebook.run("%remote 1 + 1").result == "2"
    (notebook.folder / "gate").touch()
    failed = notebook.fails("own.wait()", "SweepFailed")
    assert re.search("sampler or pruner failed with IndexError", failed.message)
    assert states(notebook, "own")[0] == "done"


@pytest.mark.long
def test_the_function_from_a_script(shared_home, run_script):
    script = """
from ipyray import sweep, tune

def train(config):
    return {"loss": (config["x"] - 1) ** 2, "model": [config["x"]]}

result = sweep(train, {"x": tune.grid_search([0, 1, 2])}, metric="loss", mode="min", keep=["model"])
print(result.name, result.best.config, result.best.get("model"), result[0].replay())
"""
    assert run_script(shared_home, script).endswith(
        "train {'x': 1} [1] {'loss': 1, 'model': [0]}\n"
    )
