"""Ranges, rounding, end points and the function API, against Ray Tune itself."""

import collections
import math

import numpy as np
import pytest
from ray import tune as ray_tune
from ray.tune.search.variant_generator import generate_variants
from scipy import stats

from ipyray_runtime.sweeps import tune
from ipyray_runtime.sweeps.search_space import space
from ipyray_runtime.sweeps.search_space.domains import as_domain
from ipyray_runtime.sweeps.search_space.entries import entry_of

DISCRETE = [
    ("quniform", (0, 1, 0.25)),
    ("quniform", (0.1, 0.3, 0.1)),
    ("quniform", (-4, 4, 2)),
    ("qloguniform", (0.5, 4, 0.5)),
    ("randint", (-2, 3)),
    ("randint", (5, 6)),
    ("qrandint", (0, 20, 5)),
    ("qrandint", (1, 22, 5)),
    ("qrandint", (-7, 7, 3)),
    ("qrandint", (1, 5, 1)),
    ("lograndint", (1, 8)),
    ("qlograndint", (2, 10, 2)),
    ("qlograndint", (3, 17, 4)),
    ("qlograndint", (1, 5, 1)),
    ("choice", (["a", None, 2.5],)),
]
CONTINUOUS = [("uniform", (-1, 3)), ("loguniform", (1e-5, 10)), ("randn", (3, 0.5))]
DRAWS = 5000


def drawn_by_both(name, arguments):
    """Ours by evenly spaced raw values, which is what uniform draws come to."""
    domain = getattr(tune, name)(*arguments)
    span, quantiles = domain.span(exact=True), (np.arange(DRAWS) + 0.5) / DRAWS
    if domain.listed:
        raws = quantiles * len(domain.choices)
    elif span.whole:
        raws = span.low + span.step * np.floor(quantiles * ((span.high - span.low) / span.step + 1))
    elif span.log:
        raws = span.low * (span.high / span.low) ** quantiles
    else:
        raws = span.low + (span.high - span.low) * quantiles
    theirs = getattr(ray_tune, name)(*arguments).sample(size=DRAWS, random_state=0)
    return [domain.decode(float(raw)) for raw in raws], list(theirs)


@pytest.mark.parametrize(("name", "arguments"), DISCRETE)
def test_a_discrete_range_has_rays_values_and_odds(name, arguments):
    ours, theirs = map(collections.Counter, drawn_by_both(name, arguments))
    assert ours.keys() == theirs.keys()
    kind = type(getattr(ray_tune, name)(*arguments).sample())
    assert name == "choice" or {type(value) for value in ours} == {kind}
    assert all(abs(ours[value] - count) < 0.02 * DRAWS for value, count in theirs.items())


@pytest.mark.parametrize(("name", "arguments"), [*CONTINUOUS, ("qrandn", (0, 2, 0.5))])
def test_an_unbounded_or_continuous_range_has_rays_distribution(name, arguments):
    ours, theirs = drawn_by_both(name, arguments)
    assert stats.ks_2samp(ours, theirs).statistic < 0.02
    if name == "qrandn":
        assert all(value % 0.5 == 0 for value in ours)
    elif name != "randn":
        assert arguments[0] <= min(ours) and max(ours) <= arguments[1]


@pytest.mark.long
def test_a_sweep_draws_with_those_odds_and_independently(rig):
    source = "a = tune.quniform(0, 1, 0.5)\nb = tune.lograndint(1, 4)\n0"
    pairs = collections.Counter(
        tuple(c.values()) for c in rig(source, samples=1000).finish().configs
    )
    odds = {
        (a, b): chance * math.log((b + 1) / b, 4)
        for a, chance in {0: 0.25, 0.5: 0.5, 1: 0.25}.items()
        for b in (1, 2, 3)
    }
    assert (
        stats.chisquare([pairs[p] for p in odds], [1000 * o for o in odds.values()]).pvalue > 0.01
    )


@pytest.mark.parametrize(("name", "arguments"), DISCRETE)
def test_other_samplers_reach_the_same_end_points(name, arguments):
    domain = getattr(tune, name)(*arguments)
    theirs = set(getattr(ray_tune, name)(*arguments).sample(size=5000, random_state=0))
    if not domain.listed:
        span = domain.span()
        assert (domain.decode(span.low), domain.decode(span.high)) == (min(theirs), max(theirs))
    assert all(domain.decode(domain.encode(entry_of(value))) == value for value in theirs)


@pytest.mark.parametrize(("name", "arguments"), DISCRETE + CONTINUOUS)
def test_rays_own_range_means_the_same(name, arguments):
    adopted = as_domain(getattr(ray_tune, name)(*arguments))
    assert adopted.described() == getattr(tune, name)(*arguments).described()


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("loguniform", (0, 1)),
        ("quniform", (0.1, 1, 0.25)),
        ("randint", (3, 3)),
        ("qrandint", (1, 3, 5)),
        ("uniform", (0, math.inf)),
        ("uniform", (2, 1)),
        ("randn", (0, 0)),
        ("choice", ([],)),
    ],
)
def test_what_ray_refuses_is_refused(name, arguments):
    with pytest.raises((ValueError, AssertionError)):
        getattr(ray_tune, name)(*arguments).sample(random_state=0)
    with pytest.raises(ValueError, match=f"tune.{name}"):
        getattr(tune, name)(*arguments)


def test_a_space_dict_gives_rays_grid(rig):
    written = {
        "a": ray_tune.grid_search([1, 2, 3]),
        "net": {"b": ray_tune.grid_search(["x", "y"]), "sizes": (8, ray_tune.choice([4]))},
        "twice": ray_tune.sample_from(lambda config: config["a"] * 2),
        "more": ray_tune.sample_from(lambda spec: spec.config.twice + 1),
        "constant": [1, 2],
    }
    seen = {}
    rig(
        "seen[tune.get_context().get_trial_id()] = config\n0",
        space=space.adopt(written),
        variables={"seen": seen},
        samples=2,
    ).finish()
    theirs = [config for _, config in generate_variants(written)]
    assert [seen[key] for key in sorted(seen)] == theirs * 2


def test_rays_functions_reach_the_trial_and_are_let_go(rig, tmp_path):
    def train(config):
        assert ray_tune.get_checkpoint() is None
        context = ray_tune.get_context()
        assert (context.get_experiment_name(), context.get_trial_name()) == ("s", "s_00000")
        assert context.get_trial_id() == "00000"
        (tmp_path / "saved").mkdir()
        (tmp_path / "saved" / "w").write_text("7")
        checkpoint = ray_tune.Checkpoint.from_directory(str(tmp_path / "saved"))
        ray_tune.report({"loss": np.float32(2)}, checkpoint=checkpoint)
        assert isinstance(ray_tune.get_checkpoint(), ray_tune.Checkpoint)
        return {"loss": 1}

    swept = rig("train({})", variables={"train": train}).finish()
    trial = swept.run_state.trials[0]
    assert (trial.error, trial.values) == ("", [2, 1])
    with pytest.warns(UserWarning, match="only be called inside"):
        ray_tune.report({"loss": 0})


@pytest.mark.parametrize(
    "source",
    [
        "from ray import tune\nx = tune.uniform(1, 2)",
        "import ray.tune\nx = ray.tune.uniform(1, 2)",
        "import ray.tune as t\nx = t.uniform(1, 2)",
        "from ray.tune import uniform as u\nx = u(1, 2)",
        "x = in_notebook.uniform(1, 2)",
        "x = flat(1, 2)",
    ],
)
def test_rays_import_changes_no_value(rig, source):
    variables = {"in_notebook": ray_tune, "flat": ray_tune.uniform, "tune": ray_tune}
    imported = rig(f"{source}\nx", samples=3, variables=variables).finish()
    assert imported.configs == rig("x = tune.uniform(1, 2)\nx", samples=3).finish().configs
