import pytest

from ipyray.sweeps.study import study_of
from ipyray.widgets import ranking
from ipyray_runtime.sweeps.store import tables


def pruned(rig, *lengths):
    """For each pair, a config whose seeds got that far. A higher config is worse at every step."""
    swept = rig("1", seeds=2)
    for config, pair in enumerate(lengths):
        numbers = swept.scheduler.suggester.new_config(None)
        for seed, (number, length) in enumerate(zip(numbers, pair, strict=True)):
            for step in range(1, length + 1):
                swept.writer.note("report", number, {"loss": config + 0.01 * seed - step})
            swept.writer.note("trial", number, {"state": "pruned"})
        swept.search.finish(config, "pruned", [12345.0])
    swept.writer.commit()
    return swept


def test_the_study_has_the_mean_at_the_last_step_that_all_reached(rig):
    values = [trial.value for trial in study_of(pruned(rig, (1, 9), (7, 4), (3, 0)).run).trials]
    assert values == pytest.approx([-0.995, -2.995, -1])


@pytest.mark.parametrize("shorter", [1, 2, 333, 998])
def test_a_row_has_its_point_at_that_step(rig, shorter):
    run_state = pruned(rig, (shorter, 1000)).run_state
    row = tables.trial_row(run_state.trials[1], run_state, live=False)
    assert row["compared"] == (shorter, 0.01 - shorter)


def test_the_static_view_ranks_by_it(rig):
    run_state = pruned(rig, (2, 2), (1, 50)).run_state
    rows = [tables.trial_row(trial, run_state, live=False) for trial in run_state.trials]
    ranked = ranking.rank(tables.sweep_row(run_state, live=False), rows)
    assert [line.score for line in ranked] == pytest.approx([-1.995, 0.005])


def test_so_has_the_loop(rig):
    assert pruned(rig, (1, 9)).run_state.mean(0) == pytest.approx(-0.995)
