import pytest

from ipyray.sweeps import frames
from ipyray_runtime.sweeps import tune
from ipyray_runtime.sweeps.search_space import entries, nested
from ipyray_runtime.sweeps.store import tables

SEEN = "seen.append(config)\n1"
OPTIONS = [
    {"name": "sgd", "rate": tune.uniform(0.5, 0.9)},
    {"name": "adam", "betas": (tune.uniform(0.9, 0.99), tune.choice([tune.randint(1, 9), 0]))},
    {"name": "x" * 200, "rate": tune.uniform(0, 1), "twice": tune.sample_from(lambda c: 2)},
    tune.uniform(2, 3),
]


def run(rig, source=SEEN, **options):
    seen = []
    swept = rig(source, variables={"seen": seen, **options.pop("variables", {})}, **options)
    swept.order.choice = min
    assert set(swept.finish().states) == {"done"}, swept.run_state.trials[0].error
    return swept, seen


def test_tables_hold_what_was_drawn_inside_a_choice(rig):
    swept, seen = run(rig, space={"opt": tune.grid_search(OPTIONS)}, samples=3)
    run_state, had = swept.from_disk(), [config["opt"] for config in seen]
    assert list(frames.trials(run_state, live=False).opt) == had
    assert list(frames.configs(run_state).sort_index().opt) == had
    rows = [tables.trial_row(trial, run_state, live=False) for trial in run_state.trials]
    assert [str(row["config"]["opt"]) for row in rows] == list(map(str, had))
    assert len({row["choices"]["opt"] for row in rows}) == len(OPTIONS)


def test_an_older_journal_gives_the_same_from_its_labels(rig):
    swept, seen = run(rig, space={"opt": tune.grid_search(OPTIONS)}, samples=3)
    for config, had in zip(swept.configs, seen, strict=True):
        for entry in config.values():
            if isinstance(entry, dict):
                entry.pop("drawn", None)
        expected = config["opt"]["label"] if "twice" in str(had) else had["opt"]
        assert entries.value_of(nested.drawn_entries(config)["opt"]) == expected


def test_the_whole_config_is_rebuilt_from_the_choices(rig):
    space = {"opt": tune.grid_search(OPTIONS), "epochs": 3}
    swept, seen = run(rig, "own = tune.randint(4, 5)\n" + SEEN, space=space, samples=2)

    def load(entry):
        if not entries.is_opaque(entry):
            return entry
        choices = [*OPTIONS, *OPTIONS[1]["betas"][1].choices]
        return next(c for c in choices if entries.label_of(c) == entry["label"])

    rebuilt = [nested.whole(space, config, load) for config in swept.configs]
    assert rebuilt == [config | {"own": 4} for config in seen]


def test_ranges_that_sample_from_returns_are_drawn_one_by_one(rig):
    space = {
        "depth": tune.randint(2, 5),
        "widths": tune.sample_from(lambda spec: [tune.uniform(8, 16)] * spec.config.depth),
        "total": tune.sample_from(lambda config: sum(config["widths"])),
        "below": tune.sample_from(lambda config: tune.uniform(0, config["depth"])),
        "net": tune.sample_from(
            lambda: {"a": tune.randint(1, 9), "b": tune.sample_from(lambda c: -c["net"]["a"])}
        ),
    }
    swept, seen = run(rig, space=space, samples=4, seeds=2)
    assert seen[0] == seen[1] != seen[2] == seen[3]
    for config in seen:
        assert len(set(config["widths"])) == config["depth"] > config["below"]
        assert config["total"] == sum(config["widths"])
        assert config["net"]["b"] == -config["net"]["a"]
    table = frames.trials(swept.from_disk(), live=False)
    assert table[list(space)].to_dict("records") == seen


@pytest.mark.parametrize("written", ["tune.choice(options)", "tune.sample_from(first)"])
def test_a_cell_draws_the_ranges_in_a_value_from_elsewhere(rig, written):
    variables = {"options": OPTIONS[:1], "first": lambda: OPTIONS[0]}
    source = f"for _ in range(2):\n    opt = {written}\n    seen.append(opt)\n1"
    swept, seen = run(rig, source, variables=variables)
    assert seen == [{"name": "sgd", "rate": swept.configs[0]["opt/rate"]}] * 2
    assert list(frames.trials(swept.from_disk(), live=False).opt) == seen[:1]


def test_a_choice_without_ranges_is_the_object_itself(rig):
    circle = []
    circle.append(circle)
    _, seen = run(rig, "seen.append(tune.choice([circle]))\n1", variables={"circle": circle})
    assert seen[0] is circle


@pytest.mark.long
def test_ray_tune_draws_our_ranges_that_sample_from_returns():
    from ray.tune.search.variant_generator import generate_variants

    from ipyray_runtime.sweeps.tuner.experiment import _in_rays_ranges

    space = {"widths": tune.sample_from(lambda: [tune.randint(8, 9)] * 2)}
    [(_, config)] = generate_variants(_in_rays_ranges(space))
    assert config == {"widths": [8, 8]}
