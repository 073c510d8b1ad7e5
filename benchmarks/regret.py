"""How well sweeps search: `python -m benchmarks.regret`.

TPE beside Ray Tune's OptunaSearch, and a widened range with `--from` beside starting over. Both
sides run in a real kernel on a cluster of their own. The figures count trials, so they do not
depend on the machine. Stock Ray contacts the outside when it starts, so run this with no network.
"""

import argparse
import itertools
import statistics
import tempfile
from pathlib import Path

from scipy import stats

from tests.harness import Notebook, stop_clusters

CONCURRENCY, BUDGET, NARROW_TRIALS, MOST_TRIALS = 4, 40, 30, 70
# Each function gives its regret. Its narrow space has one range that stops short of every optimum.
FUNCTIONS = """
import math

def branin(c):
    x, y = c["x"], c["y"]
    valley = y - 5.1 / (4 * math.pi**2) * x**2 + 5 / math.pi * x - 6
    return valley**2 + 10 * (1 - 1 / (8 * math.pi)) * math.cos(x) + 10 - 0.397887

WELLS = [
    (1.0, [10, 3, 17, 3.5, 1.7, 8], [0.1312, 0.1696, 0.5569, 0.0124, 0.8283, 0.5886]),
    (1.2, [0.05, 10, 17, 0.1, 8, 14], [0.2329, 0.4135, 0.8307, 0.3736, 0.1004, 0.9991]),
    (3.0, [3, 3.5, 1.7, 10, 17, 8], [0.2348, 0.1451, 0.3522, 0.2883, 0.3047, 0.6650]),
    (3.2, [17, 8, 0.05, 10, 0.1, 14], [0.4047, 0.8828, 0.8732, 0.5743, 0.1091, 0.0381]),
]

def hartmann6(c):
    return 3.32237 - sum(
        depth * math.exp(-sum(a * (c[name] - p) ** 2 for name, a, p in zip("abcdef", widths, at)))
        for depth, widths, at in WELLS
    )

PROBLEMS = {
    "Branin": (branin, {"x": (-5, 10), "y": (0, 15)}, {"x": (-1, 2.5)}),
    "Hartmann 6": (hartmann6, dict.fromkeys("abcdef", (0, 1)), {"f": (0.2, 0.5)}),
}
"""
OURS = f"""
import ipyray
from ipyray import tune

def regrets(function, ranges, samples, seed, **more):
    space = {{name: tune.uniform(*bounds) for name, bounds in ranges.items()}}
    return ipyray.sweep(
        function, space, mode="min", search="tpe", concurrency={CONCURRENCY}, samples=samples,
        seed=seed, fresh=True, **more,
    )

def study(problem, seed):
    function, ranges, cut = PROBLEMS[problem]
    narrow = regrets(function, ranges | cut, {NARROW_TRIALS}, 1000 + seed)
    anew = regrets(function, ranges, {MOST_TRIALS}, seed)
    widened = regrets(function, ranges, {MOST_TRIALS}, seed, from_=narrow)
    found = [[trial.score for trial in it if not trial.inherited] for it in (anew, widened, narrow)]
    ipyray.delete_sweep(function.__name__)
    return found
"""
# One Tuner runs the studies one after another, as starting its actors for each would take longer
# than their trials.
PEERS = f"""
import os, tempfile
os.environ.update(RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0", TUNE_DISABLE_AUTO_CALLBACK_LOGGERS="1")
os.environ.update(TUNE_GLOBAL_CHECKPOINT_S="3600", TUNE_MAX_PENDING_TRIALS_PG="{CONCURRENCY}")
import optuna, ray
from ray import tune
from ray.tune.search.optuna import OptunaSearch

optuna.logging.set_verbosity(optuna.logging.WARNING)
storage = tempfile.TemporaryDirectory()
ray.init("local", num_cpus={CONCURRENCY}, include_dashboard=False, log_to_driver=False)

class InTurn(tune.search.Searcher):
    def __init__(self, ranges, seeds):
        super().__init__("regret", "min")
        space = {{name: tune.uniform(*bounds) for name, bounds in ranges.items()}}
        self.studies = [OptunaSearch(space, "regret", "min", seed=seed) for seed in range(seeds)]
        self.study_of, self.regrets = {{}}, [[] for _ in self.studies]

    def suggest(self, trial_id):
        place = self.study_of[trial_id] = len(self.study_of) // {BUDGET}
        return self.studies[place].suggest(trial_id)

    def on_trial_complete(self, trial_id, result=None, error=False):
        self.studies[self.study_of[trial_id]].on_trial_complete(trial_id, result, error)
        self.regrets[self.study_of[trial_id]].append(result["regret"])

    def save(self, path):
        open(path, "w").close()

def studies(problem, seeds):
    function, ranges, _ = PROBLEMS[problem]
    searcher = InTurn(ranges, seeds)
    tune.Tuner(
        lambda config: {{"regret": function(config)}},
        tune_config=tune.TuneConfig(
            search_alg=searcher, num_samples=seeds * {BUDGET}, reuse_actors=True,
            max_concurrent_trials={CONCURRENCY},
        ),
        run_config=tune.RunConfig(storage_path=storage.name, verbose=0),
    ).fit()
    assert all(len(each) == {BUDGET} for each in searcher.regrets)
    return searcher.regrets
"""


def evaluated(notebook: Notebook, expression: str) -> list[list[float]]:
    notebook.run(f"found = {expression}", timeout=3600)
    return notebook.value("found")


def trials_to(target: float, regrets: list[float]) -> int:
    """One that never gets there counts as its last trial."""
    return min(len(list(itertools.takewhile(target.__lt__, regrets))) + 1, len(regrets))


def row(problem: str, ours: Notebook, peers: Notebook, seeds: int) -> list[str]:
    found = [evaluated(ours, f"study({problem!r}, {seed})") for seed in range(seeds)]
    anew, widened, narrow = zip(*found, strict=True)
    own = [min(regrets[:BUDGET]) for regrets in anew]
    theirs = [min(regrets) for regrets in evaluated(peers, f"studies({problem!r}, {seeds})")]
    worse = stats.mannwhitneyu(own, theirs, alternative="greater").pvalue
    target = statistics.median(own)
    over, on = (statistics.fmean(trials_to(target, it) for it in runs) for runs in (anew, widened))
    medians = target, statistics.median(theirs), worse, statistics.median(map(min, narrow))
    counts = f"{over:.1f}", f"{on:.1f}", f"{on / over:.2f}"
    return [problem, *(f"{figure:.2f}" for figure in medians), *counts]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=20)
    seeds = parser.parse_args().seeds
    print(
        "| Function | Regret | Ray Tune's | p, that ours is worse | Regret in the narrow range "
        f"| Trials, starting over | Trials, with `--from` | Ratio |\n|{' --- |' * 8}"
    )
    with tempfile.TemporaryDirectory() as scratch:
        home = Path(scratch, "home")
        ours, peers = Notebook(home, Path(scratch, "ours")), Notebook(home, Path(scratch, "peers"))
        try:
            ours.run(f"{FUNCTIONS}{OURS}\n%cluster start --cpus {CONCURRENCY}")
            peers.run(FUNCTIONS + PEERS)
            for problem in ours.value("list(PROBLEMS)"):
                print(f"| {' | '.join(row(problem, ours, peers, seeds))} |", flush=True)
        finally:
            peers.attempt("ray.shutdown(); storage.cleanup()")
            ours.close()
            peers.close()
            stop_clusters(home)


if __name__ == "__main__":
    main()
