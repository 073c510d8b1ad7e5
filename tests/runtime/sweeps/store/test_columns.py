from ipyray_runtime.sweeps.rllib_results import ResultSummarizer
from ipyray_runtime.sweeps.store import tables
from ipyray_runtime.sweeps.store.run_state import RunState
from ipyray_runtime.sweeps.store.runs import Manifest


def columns_after(metric, report):
    run_state = RunState(Manifest("sweep", "notebook", "", metric, "max"))
    run_state.metric_names.update(dict.fromkeys(report))
    return tables.sweep_row(run_state, live=True)["columns"]


def test_the_score_comes_first_and_then_the_first_reported():
    assert columns_after("g", "abcdefg") == list("gabcd")


def test_runner_health_is_a_column_whatever_the_metric():
    report = ResultSummarizer([]).of({"env_runners": {"episode_return_mean": 9}}, runners=2)
    health = ["healthy_runners", "runner_restarts"]
    assert set(columns_after("episode_return_mean", report)) == set(report)
    assert columns_after("evaluation/return", report)[:3] == ["evaluation/return", *health]
