import ast

import numpy as np
import pytest

from ipyray_runtime.sweeps import tune
from ipyray_runtime.sweeps.search_space import sites

U = "tune.uniform(0, 1)"


@pytest.mark.parametrize(
    ("source", "names"),
    [
        (f"lr = {U}", ["lr"]),
        (f"lr: float = 10 ** -{U}", ["lr"]),
        (f"model = Net(alpha={U}, beta=float({U}))", ["alpha", "beta"]),
        (f"options = {{'lr': {U}, 'net': {{'p': {U}}}}}", ["lr", "p"]),
        (f"model.rate = {U}; options['decay'] = {U}", ["rate", "decay"]),
        (f"a, (b, c) = {U}, ({U}, {U})", ["a", "b", "c"]),
        (f"net = Net(sizes=({U}, {U}))", ["sizes/0", "sizes/1"]),
        (f"if (p := {U}) > 0.5: pass", ["p"]),
        (f"def f(x, lr={U}, *, wd={U}): pass", ["lr", "wd"]),
        (f"layers.append(Dropout({U}))", ["append"]),
        (f"a = Adam(lr={U}); b = Adam(lr={U})", ["lr", "lr_2"]),
        (f"if x:\n lr = {U}\nelif y:\n lr = {U}\nelse:\n lr = {U}", ["lr", "lr", "lr"]),
        (f"if x:\n lr = {U}\nlr = {U}", ["lr", "lr_2"]),
        ("x = np.random.uniform(0, 1); y = random.choice(a); z = tune.report()", []),
    ],
)
def test_a_dimension_is_named_after_its_receiver(source, names):
    assert [site.name for site in sites.rewrite(ast.parse(source))] == names


def test_a_loop_gets_one_value_and_a_comprehension_one_for_each_item(rig):
    source = f"""
seen = set()
for fold in range(3):
    lr = {U}
    seen.add(lr)
widths = [tune.randint(1, 1000) for _ in range(2)]
len(seen)
"""
    swept = rig(source, samples=3).finish()
    assert [trial.score for trial in swept.run_state.trials] == [1, 1, 1]
    assert all(list(config) == ["lr", "widths/0", "widths/1"] for config in swept.configs)
    assert all(config["widths/0"] != config["widths/1"] for config in swept.configs)


@pytest.mark.parametrize("search", ["random", "tpe"])
def test_a_trial_has_only_the_dimensions_that_it_reached(rig, search):
    source = """
kind = tune.choice(["tree", "net"])
if kind == "tree":
    size = tune.choice([2, 3])
else:
    size = tune.loguniform(10, 100)
    drop = tune.uniform(0, 1)
top = tune.randint(1, 4)
below = tune.randint(0, top)
tune.report(loss=below, size_used=size, top_used=top)
"""
    swept = rig(source, samples=30, search=search, slots=3).finish()
    assert set(swept.states) == {"done"}
    for trial in swept.run_state.trials:
        config = trial.config
        assert ("drop" in config) == (config["kind"] == "net") == (config["size"] >= 10)
        assert (config["size"], config["below"]) == (trial.metrics["size_used"], trial.score)
        assert config["below"] < config["top"] == trial.metrics["top_used"]
        assert swept.search.study.trials[trial.number].params["below"] == config["below"]


@pytest.mark.parametrize("slots", [1, 4])
def test_samples_repeat_a_grid_whose_size_only_the_cell_knows(rig, slots):
    source = f"""
sizes = list(range(3))
a = tune.grid_search(sizes)
b = tune.grid_search('xy')
c = {U}
c
"""
    swept = rig(source, samples=2, slots=slots).finish()
    assert [(c["a"], c["b"]) for c in swept.configs] == [(a, b) for b in "xy" for a in range(3)] * 2
    assert len({config["c"] for config in swept.configs}) == 12


def test_a_grid_of_changing_size_is_an_error_and_not_a_partial_grid(rig):
    swept = rig("n = tune.grid_search([2, 3])\nk = tune.grid_search(range(n))\nk").finish()
    assert "A grid has one size" in swept.run_state.trials[1].error


def test_choices_that_look_alike_stay_apart(rig):
    variables = {"options": [lambda: 0, lambda: 1, 1, True, 1.0, np.float32(3), (1, 2)]}
    source = "x = tune.grid_search(options)\nnext(i for i, o in enumerate(options) if o is x)"
    swept = rig(source, variables=variables).finish()
    assert [trial.score for trial in swept.run_state.trials] == list(range(7))


def test_sample_from_is_the_same_for_each_seed_of_a_config(rig):
    source = """
import numpy as np
a = tune.randint(1, 9)
b = tune.sample_from(lambda c: c['a'] + np.random.rand())
b
"""
    configs = rig(source, samples=2, seeds=2).finish().configs
    assert configs[0] == configs[1] != configs[2] == configs[3]
    assert all(int(config["b"]) == config["a"] for config in configs)


def test_a_range_outside_the_cell_says_what_it_is():
    with pytest.raises(TypeError, match="is a range, not a number"):
        2 * tune.loguniform(0.1, 1)
