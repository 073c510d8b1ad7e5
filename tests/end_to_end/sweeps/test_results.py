"""What a sweep says of its trials is what they had."""

import pytest

pytestmark = pytest.mark.long

SPACE = """
from fractions import Fraction
from ipyray import tune
deep = tune.choice([{"decay": tune.choice([tune.uniform(0, 1)])}])
space = {
    "opt": tune.grid_search([{"kind": Fraction, "rate": tune.uniform(0.5, 0.9)}, {"rate": 1, "deep": deep}]),
    "depth": tune.randint(1, 4),
    "net": tune.sample_from(lambda c: {"widths": [tune.choice([8, 16])] * c["depth"], "bias": True}),
}
"""  # noqa: E501


def test_nested_ranges_show_as_they_were_drawn(notebook):
    notebook.run(SPACE)
    notebook.run("""%%tune s --metric loss --mode min --samples 2 --seed 0 --space space
print(config, end="")
tune.report(loss=config["opt"]["rate"])""")
    notebook.run("""
again = [s.enqueue(trial.config) for trial in (s[0], s[1])]
s.wait()
assert [trial.config for trial in again] == [s[0].config, s[1].config]
assert s.best.config["opt"]["rate"] == s.best.score
assert "tune." not in s.trials.to_csv() + repr(s)
for trial in s:
    assert trial.state == "done" and repr(trial.config) == trial.output, trial.error
    trial.replay()
    assert config == trial.config
""")


def test_importance_is_what_the_view_shows(notebook):
    notebook.run("""%%tune s --metric accuracy --mode max --samples 60 --seed 1
lr = tune.loguniform(1e-5, 1e-1)
dropout = tune.uniform(0, 0.5)
unused = tune.uniform(0, 1)
tune.report(accuracy=(0.10 if lr > 1e-2 else 0.95) - 0.01 * dropout)""")
    notebook.run("""
shares = ipyray.load_sweep("s").importance
assert shares.index[0] == "lr" and shares["lr"] > 0.99 and shares["unused"] == 0, shares
from ipyray.sweeps import remote
from ipyray.widgets.sources import read_sweep
assert read_sweep(remote.client(), s._source.id).sweep["importance"] == shares.to_dict()
""")
