"""The expected shares are worked out by hand: a uniform's variance is its width squared over 12."""

import math
import random

import pytest

from ipyray_runtime.sweeps import tune
from ipyray_runtime.sweeps.loop.importance import Importance
from ipyray_runtime.sweeps.store import importance, tables
from ipyray_runtime.sweeps.store.run_state import DimensionRecord

UNIFORMS = "a, b, unused = tune.uniform(0, 1), tune.uniform(0, 1), tune.uniform(0, 1)\n"
CLIFF = """
lr = tune.loguniform(1e-5, 1e-1)
dropout = tune.uniform(0, 0.5)
unused = tune.uniform(0, 1)
for epoch in range({epochs}):
    tune.report(loss=(0.9 if lr > 1e-2 else 0.05) + 0.01 * dropout + 3 / (epoch + 1))
"""


def shares(swept):
    return tables.sweep_row(swept.finish().from_disk(), live=False)["importance"]


@pytest.mark.parametrize(
    "options", [{}, {"search": "tpe"}, {"scheduler": "asha"}], ids=["random", "tpe", "pruned"]
)
def test_a_cliff_outweighs_a_slope(rig, options):
    source = CLIFF.format(epochs=5 if "scheduler" in options else 1)
    found = shares(rig(source, samples=40, seed=1, **options))
    assert next(iter(found)) == "lr" and found["lr"] > 0.99 and found["unused"] == 0


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        (UNIFORMS + "2 * a + b", {"a": 0.8, "b": 0.2, "unused": 0}),
        (UNIFORMS + "1e300 * (2 * a + b)", {"a": 0.8, "b": 0.2, "unused": 0}),
        (UNIFORMS + "(a - 0.5) * (b - 0.5)", {"a": 0.5, "b": 0.5, "unused": 0}),
        # 16/180 against 15/180
        (UNIFORMS + "4 * (a - 0.5) ** 2 + b", {"a": 16 / 31, "b": 15 / 31, "unused": 0}),
        (
            "import math\na, b = tune.loguniform(1e-3, 1), tune.uniform(0, 1)\nmath.log10(a) + b",
            {"a": 0.9, "b": 0.1},
        ),
        # 2/9 against 1/12
        (
            "a, b = tune.choice([abs, min, max]), tune.uniform(0, 1)\n(a is min) + b",
            {"a": 8 / 11, "b": 3 / 11},
        ),
        # 2/3 against 1/4
        ("a, b = tune.randint(0, 3), tune.randn(0, 0.5)\na + b", {"a": 8 / 11, "b": 3 / 11}),
        # 1/4 between the branches, and half of 9/12 within one
        (
            "a = tune.grid_search([0, 1])\nb = tune.uniform(-1.5, 1.5) if a else 0\na + b",
            {"a": 0.4, "b": 0.6},
        ),
        (
            UNIFORMS + "float('nan') if unused > 0.8 else 2 * a + b",
            {"a": 0.8, "b": 0.2, "unused": 0},
        ),
    ],
    ids=["sum", "huge", "product", "bowl", "log", "category", "whole", "conditional", "diverged"],
)
def test_shares_of_the_variance(rig, source, expected):
    assert shares(rig(source, samples=60, seed=3)) == pytest.approx(expected, abs=0.04)


@pytest.mark.long
def test_a_sampler_that_crowds_the_best_corner_changes_nothing(rig):
    found = shares(rig(UNIFORMS + "2 * a + b", samples=40, seed=1, search="tpe"))
    assert found == pytest.approx({"a": 0.8, "b": 0.2, "unused": 0}, abs=0.05)


def test_a_small_grid_is_exact(rig):
    source = "a, b = tune.grid_search([0, 2, 4]), tune.grid_search(['x', 'y', 'z'])\n"
    found = shares(rig(source + "a + 'yxz'.index(b)"))
    assert found == pytest.approx({"a": 0.8, "b": 0.2}, abs=0.001)


def test_seeds_count_as_their_mean(rig):
    found = shares(rig(UNIFORMS + "2 * a + b + 100 * seed", samples=20, seeds=2, seed=1))
    assert found == pytest.approx({"a": 0.8, "b": 0.2, "unused": 0}, abs=0.05)


@pytest.mark.parametrize(("score", "samples"), [("a", 7), ("1.0", 10)])
def test_too_few_or_equal_scores_give_none(rig, score, samples):
    assert shares(rig(UNIFORMS + score, samples=samples)) == {}


def estimated(score, count):
    draw = random.Random(0)
    configs = [{name: draw.random() for name in "abcdef"} for _ in range(count)]
    dimensions = dict.fromkeys("abcdef", DimensionRecord(tune.uniform(0, 1), True))
    scores = [score(config, draw) for config in configs]
    return importance.estimate(importance.ScoredConfigs(dimensions, configs, scores))


def test_noise_is_no_dimensions_share():
    assert sum(estimated(lambda _, draw: draw.random(), 60).values()) == 0
    found = estimated(lambda config, draw: config["c"] + draw.random(), 500)
    assert found == pytest.approx(dict.fromkeys("abdef", 0) | {"c": 0.5}, abs=0.05)


@pytest.mark.long
def test_ishigamis_function():
    def score(config, _):
        a, b, c = (math.tau * (config[name] - 0.5) for name in "abc")
        return math.sin(a) + 7 * math.sin(b) ** 2 + 0.1 * c**4 * math.sin(a)

    # Alone, a has 0.314 and b 0.442; a and c together have 0.244.
    expected = dict.fromkeys("def", 0) | {"a": 0.436, "b": 0.442, "c": 0.122}
    assert estimated(score, 300) == pytest.approx(expected, abs=0.05)


def test_a_long_run_is_sampled(rig):
    run_state = rig("1").run_state
    for number in range(10_000):
        run_state.apply(["config", number, {"draw": number}])
        run_state.apply(["report", number, {"loss": number % 10}])
        config = {"a": number % 10, "b": number // 10}
        run_state.apply(["trial", number, {"state": "done", "config": config}])
    scored = importance.scored_configs(run_state)
    assert len(scored.scores) == 1000 and importance.estimate(scored) == {"a": 1, "b": 0}


def test_the_loop_and_a_reader_agree_whatever_an_older_version_stored(rig):
    swept = rig(UNIFORMS + "2 * a + b", samples=20, seed=1).finish()
    swept.writer.note("sweep", {"importance": {"unused": 0.99}})
    swept.writer.commit()
    assert Importance(swept.run_state).final() == shares(swept)
    assert shares(swept)["unused"] == 0
