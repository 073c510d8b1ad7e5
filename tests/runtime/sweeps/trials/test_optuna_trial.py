"""`tune.trial()`, against Optuna itself."""

import pickle

import optuna
import pytest

from ipyray.sweeps.study import study_of
from ipyray_runtime.errors import IpyrayError
from ipyray_runtime.sweeps import tune
from tests.runtime.sweeps import objectives

CELL = "objective(tune.trial())"


@pytest.mark.parametrize(("objective", "modes", "sampler", "pruner"), objectives.LIGHT)
def test_it_tries_what_study_optimize_tries(rig, objective, modes, sampler, pruner):
    own = {"sampler": eval(sampler), "search": "object"}
    own |= {"pruner": eval(pruner), "scheduler": "object"} if pruner != "None" else {}
    goal = {"mode": modes[0], "others": dict(zip(["other"], modes[1:], strict=False))}
    variables = {"objective": objective}
    swept = rig(CELL, samples=objectives.TRIALS, variables=variables, **own, **goal).finish()
    theirs = objectives.optimized(objective, modes, sampler, pruner)
    assert objectives.outline(study_of(swept.run)) == objectives.outline(theirs)
    assert swept.configs == [trial.params for trial in theirs.trials]
    assert set(swept.run_state.front.points()) == {trial.number for trial in theirs.best_trials}
    assert ("pruned" in swept.states) == (objective.__name__ in ("descent", "without_repeats"))


def test_seeds_share_their_values_and_are_pruned_together_after_their_grace(rig):
    variables = {"objective": objectives.descent}
    swept = rig(CELL, samples=14, seeds=2, grace=3, search="tpe", variables=variables)
    for _ in range(9):
        swept.step()
    swept.crash_and_reopen()
    pairs = [swept.finish().run_state.trials_of(config) for config in range(14)]
    assert all((a.state, a.config) == (b.state, b.config) for a, b in pairs)
    assert min(b.reports for _, b in pairs if b.state == "pruned") == 3


def test_unique_counts_optunas_steps(rig):
    source = "t = tune.trial()\nt.suggest_int('n', 1, 7, step=3)\n"
    source += "t.suggest_float('x', 0.05, 0.25, step=0.1)"
    configs = rig(source, unlimited=True, unique=True, slots=3).finish().configs
    found = sorted((config["n"], round(config["x"], 9)) for config in configs)
    assert found == [(n, x) for n in (1, 4, 7) for x in (0.05, 0.15, 0.25)]


def test_an_attribute_that_json_lacks_becomes_text_and_the_trial_can_be_pickled(rig):
    source = "import numpy\nt = tune.trial()\nt.set_user_attr('a', [numpy.ones(2), range(3)])\n"
    seen = []
    swept = rig(f"{source}seen.append(t)\n0", variables={"seen": seen}).finish()
    assert swept.from_disk().trials[0].user_attrs == {"a": [[1, 1], "range(0, 3)"]}
    copied = pickle.loads(pickle.dumps(seen[0]))
    assert isinstance(copied, optuna.Trial) and copied.number == 0
    for outside in (tune.trial, copied.should_prune):
        with pytest.raises(IpyrayError, match="works"):
            outside()
