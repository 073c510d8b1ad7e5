"""Optuna's objectives in a notebook, trial for trial against `study.optimize`."""

import inspect

import pytest

from tests.runtime.sweeps import objectives

CASES = [
    pytest.param(*case, marks=[pytest.mark.long] * (case is not objectives.LIGHT[5]))
    for case in objectives.LIGHT + objectives.INTEGRATIONS
]


@pytest.mark.parametrize(("objective", "modes", "sampler", "pruner"), CASES)
def test_an_objective_runs_unchanged(notebook, objective, modes, sampler, pruner):
    notebook.run(f"import optuna\nsampler, pruner = {sampler}, {pruner}")
    notebook.run(inspect.getsource(objective) + inspect.getsource(objectives.outline))
    flags = (
        f"--mode {','.join(modes)} --search $sampler {'--scheduler $pruner' * (pruner != 'None')}"
    )
    cell = f"%%tune s {flags} --concurrency 1 --samples {objectives.TRIALS} --fresh"
    notebook.run(f"{cell}\n{objective.__name__}(tune.trial())", timeout=300)
    theirs = objectives.optimized(objective, modes, sampler, pruner)
    assert notebook.value("outline(s.study)") == objectives.outline(theirs)
    if objective.__name__.startswith("with_"):
        assert {trial.state.name for trial in theirs.trials} == {"COMPLETE", "PRUNED"}
