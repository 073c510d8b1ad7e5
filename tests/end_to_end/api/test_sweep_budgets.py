"""The keywords that score and end a sweep, and what is done with one afterwards."""

import pytest

pytestmark = pytest.mark.long


def test_the_keywords_end_a_sweep_as_the_flags_do(check):
    check("""
        import pandas as pd

        def curve(config):
            for loss in (9, config["x"], 9):
                tune.report(loss=loss)

        small = ipyray.sweep(
            curve, {"x": tune.randint(0, 4)}, metric="loss", mode="min", score="best", unique=True,
            samples="unlimited", patience=9, from_=pd.DataFrame({"x": [2], "loss": [2]}),
            scheduler="median", grace=2,
        )
        assert sorted(small.trials.x) == sorted(small.trials.loss) == [0, 1, 2, 3], small.trials
        pair = ipyray.sweep(lambda c: (1, 2), {}, mode=["min", "max"], name="pair")
        assert pair.pareto[["score_0", "score_1"]].values.tolist() == [[1, 2]]
    """)


def test_a_sweep_is_tracked_retried_replayed_and_deleted(check):
    check("""
        def objective(config):
            trial = tune.trial()
            trial.set_user_attr("reserved", reserved()["CPU"])
            assert not first_time("attempts")
            return {"score": trial.suggest_int("n", 1, 1), "cpus": reserved()["CPU"]}

        with raises(errors.SweepFailed):
            ipyray.sweep(objective, {}, mode="min", cpus=0.5, track={"tensorboard": "during"})
        past = ipyray.load_sweep("objective")
        [trial] = past.retry()
        assert past.wait().best == trial and trial.user_attrs == {"reserved": 0.5}
        assert trial.replay(remote=True) == {"score": 1, "cpus": 0.5}
        past.export(tracker="tensorboard", to=Path("after"), timeout="2m")
        assert len(list(Path("after").glob("*/trial-0/events.*"))) == 1
        until(lambda: list(Path("during").glob("*/trial-0/events.*")))
        assert ipyray.delete_sweep(name="objective", run=1) > 0
    """)
