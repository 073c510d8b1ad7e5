"""Sweeps beside bare Ray tasks, Ray Tune and Optuna: `python -m benchmarks.sweeps`.

Both sides are cells of a real kernel, timed from its front end, and each has a cluster of 2 CPUs
to itself. The rounds are interleaved, and the table gives medians. Stock Ray contacts the outside
when it starts, so run this with no network.
"""

import argparse
import statistics
import tempfile
from pathlib import Path

from tests.harness import Notebook, stop_clusters

DATA = """
import itertools, warnings
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split
from sklearn.neural_network import MLPClassifier

X, y = load_digits(return_X_y=True)
data = train_test_split(X / 16, y, random_state=0)
WIDTHS, RATES = [16, 32, 48, 64], [0.001, 0.002, 0.004, 0.008, 0.016, 0.032]

def accuracy(width, rate, data):
    X_train, X_test, y_train, y_test = data
    model = MLPClassifier((width,), learning_rate_init=rate, max_iter=30, tol=0, random_state=0)
    with warnings.catch_warnings(action="ignore"):
        return model.fit(X_train, y_train).score(X_test, y_test)
"""
PEERS = """
import os, tempfile
os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"
import optuna, ray
from ray import tune

storage = tempfile.TemporaryDirectory()
ray.init("local", num_cpus=2, include_dashboard=False, log_to_driver=False)
stored, task = ray.put(data), ray.remote(accuracy)

def fit(function, space, samples=1, reuse=True):
    return tune.Tuner(
        function,
        param_space=space,
        tune_config=tune.TuneConfig(
            metric="score", mode="max", num_samples=samples, reuse_actors=reuse
        ),
        run_config=tune.RunConfig(storage_path=storage.name, verbose=0),
    ).fit()

def optimize(objective, sampler, trials, jobs):
    journal = optuna.storages.journal.JournalFileBackend(tempfile.mktemp(dir=storage.name))
    study = optuna.create_study(
        storage=optuna.storages.JournalStorage(journal), sampler=sampler, direction="maximize"
    )
    study.optimize(objective, n_trials=trials, n_jobs=jobs)
    return study

optuna.logging.set_verbosity(optuna.logging.WARNING)
"""
BARE_MLPS = """
best = max(ray.get([task.remote(w, r, stored) for w, r in itertools.product(WIDTHS, RATES)]))
"""
TUNE_MLPS = """
results = fit(
    tune.with_parameters(lambda c, data: {"score": accuracy(c["w"], c["r"], data)}, data=data),
    {"w": tune.grid_search(WIDTHS), "r": tune.grid_search(RATES)},
    reuse=REUSE,
)
best = results.get_best_result().metrics["score"]
"""
OPTUNA_MLPS = """
def objective(trial):
    width, rate = trial.suggest_categorical("w", WIDTHS), trial.suggest_categorical("r", RATES)
    return ray.get(task.remote(width, rate, stored))

best = optimize(objective, optuna.samplers.GridSampler({"w": WIDTHS, "r": RATES}), 24, 2).best_value
"""
OPTUNA_EMPTY = """
optimize(lambda trial: trial.suggest_float("x", 0, 1), optuna.samplers.RandomSampler(), {count}, 1)
"""
OUR_MLPS = """%%tune mlps --mode max --fresh
accuracy(width=tune.grid_search(WIDTHS), rate=tune.grid_search(RATES), data=data)
"""
TUNE_EMPTY = """
results = fit(lambda c: {{"score": c["x"]}}, {{"x": tune.uniform(0, 1)}}, {count}, {reuse})
assert len(results) == {count} and not results.errors
"""
OUR_EMPTY = """%%tune empty --mode max --samples {count} --fresh
x = tune.uniform(0, 1)
tune.report(score=x)
"""
TUNE_TRIALS, DEFAULT_TUNE_TRIALS, FEW, MANY = 200, 10, 1_000, 10_000


def our_empty(ours: Notebook, count: int) -> float:
    seconds = ours.run(OUR_EMPTY.format(count=count), timeout=600).seconds
    assert ours.value("int(empty.trials.state.eq('done').sum())") == count
    return seconds / count


def peers_empty(peers: Notebook, cell: str, count: int, **fields: bool) -> float:
    return peers.run(cell.format(count=count, **fields), timeout=600).seconds / count


def measure(ours: Notebook, peers: Notebook, rounds: int) -> dict[str, float]:
    times: dict[str, list[float]] = {}

    def note(name: str, seconds: float) -> None:
        times.setdefault(name, []).append(seconds)

    for round_number in range(rounds):
        # Not timed: Tune has taken Ray's warm workers for its actors.
        peers.run(BARE_MLPS)
        ours.run(OUR_MLPS)
        for _ in range(2):
            note("bare MLPs", peers.run(BARE_MLPS).seconds)
            note("our MLPs", ours.run(OUR_MLPS).seconds)
        note("Optuna MLPs", peers.run(OPTUNA_MLPS).seconds)
        note("Tune MLPs", peers.run(f"REUSE = True{TUNE_MLPS}").seconds)
        assert ours.value("mlps.best.score") == peers.value("best")
        note("our few", our_empty(ours, FEW))
        note("our as many as Tune", our_empty(ours, TUNE_TRIALS))
        note("Tune empty", peers_empty(peers, TUNE_EMPTY, TUNE_TRIALS, reuse=True))
        note("Optuna empty", peers_empty(peers, OPTUNA_EMPTY, TUNE_TRIALS))
        if round_number == rounds // 2:  # these are slow
            note("default MLPs", peers.run(f"REUSE = False{TUNE_MLPS}", timeout=600).seconds)
            note("default empty", peers_empty(peers, TUNE_EMPTY, DEFAULT_TUNE_TRIALS, reuse=False))
            note("our many", our_empty(ours, MANY))
    return {name: statistics.median(seconds) for name, seconds in times.items()}


def table(t: dict[str, float]) -> str:
    def mlps(peer: str, key: str) -> tuple[str, ...]:
        ours, theirs = t["our MLPs"], t[key]
        work = "Seconds for 24 small MLPs on digits, warm"
        return work, f"{ours:.2f}", peer, f"{theirs:.2f}", f"{ours / theirs:.2f}"

    def empty(peer: str, key: str) -> tuple[str, ...]:
        ours, theirs = 1 / t["our as many as Tune"], 1 / t[key]
        work = "Empty trials per second"
        return work, f"{ours:.0f}", peer, f"{theirs:.1f}", f"{ours / theirs:.2f}"

    many, few = 1000 * t["our many"], 1000 * t["our few"]
    growth = f"{many:.2f}", f"ipyray, of {FEW:,}", f"{few:.2f}", f"{many / few:.2f}"
    rows = [
        ("Work", "ipyray", "Peer", "Its figure", "Ratio"),
        ("---",) * 5,
        mlps("Bare Ray tasks", "bare MLPs"),
        mlps("Optuna over Ray tasks", "Optuna MLPs"),
        mlps("Tune, `reuse_actors`", "Tune MLPs"),
        mlps("Tune, defaults", "default MLPs"),
        empty("Optuna, inside the kernel", "Optuna empty"),
        empty("Tune, `reuse_actors`", "Tune empty"),
        empty("Tune, defaults", "default empty"),
        (f"Milliseconds per empty trial, of {MANY:,}", *growth),
    ]
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    rounds = parser.parse_args().rounds
    with tempfile.TemporaryDirectory() as scratch:
        home = Path(scratch, "home")
        ours, peers = Notebook(home, Path(scratch, "ours")), Notebook(home, Path(scratch, "peers"))
        try:
            ours.run(f"{DATA}\n%cluster start --cpus 2")
            peers.run(DATA + PEERS)
            print(table(measure(ours, peers, rounds)))
        finally:
            peers.attempt("ray.shutdown(); storage.cleanup()")
            ours.close()
            peers.close()
            stop_clusters(home)


if __name__ == "__main__":
    main()
