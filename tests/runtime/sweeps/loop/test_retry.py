import pytest

from ipyray.sweeps.study import study_of

FLAKY = """x = tune.uniform(0, 1)
number = int(tune.get_context().get_trial_id())
ran.append(number)
tune.report(loss=9)
assert number not in broken
tune.report(loss=x)"""


@pytest.mark.parametrize("search", ["random", "tpe"])
@pytest.mark.parametrize("seeds", [0, 2])
def test_only_the_failed_run_again_and_the_study_takes_their_new_ends(rig, search, seeds):
    ran, broken = [], {1, 2}
    variables = {"ran": ran, "broken": broken}
    swept = rig(FLAKY, samples=4, search=search, seeds=seeds, variables=variables).finish()
    configs = swept.configs
    for mended, again in [(1, [1, 2]), (2, [2])]:
        broken.remove(mended)
        ran.clear()
        swept.scheduler.retry()
        if mended == 2:
            swept.round(), swept.crash_and_reopen()
        assert swept.finish().configs == configs and sorted(ran) == again
    assert {(t.state, t.error, t.reports) for t in swept.from_disk().trials} == {("done", "", 2)}
    for study in (swept.search.study, study_of(swept.run)):
        assert [t.value for t in study.trials] == [c["x"] for c in configs[:: seeds or 1]]


def test_a_sweep_that_had_failed_goes_on_to_its_end(rig):
    broken = set(range(5))
    swept = rig(FLAKY, samples=8, variables={"ran": [], "broken": broken}).finish()
    broken.clear()
    swept.scheduler.retry()
    assert swept.finish().states == ["done"] * 8
