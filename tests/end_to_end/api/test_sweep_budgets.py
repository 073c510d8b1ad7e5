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
