import json

import pytest

from ipyray_runtime.errors import IpyrayError
from ipyray_runtime.protocol import actions
from ipyray_runtime.protocol import gateway_pb2 as pb
from ipyray_runtime.sweeps.store import details, tables, transcripts

REPORTS = """
for step in (1, 2, 3):
    tune.report(loss=step, note="é" * 300, sizes=[1, 2], **{f"m{n}": n * step for n in range(43)})
tune.report(m2=float("inf"))
"""


def ask(swept, action, **arguments):
    return details.RunDetails(swept.run, swept.from_disk()).answer(action("s", **arguments))


def test_every_metric_can_be_had_though_a_row_has_only_the_columns(rig):
    swept = rig(REPORTS).finish()
    row = tables.trial_row(swept.run_state.trials[0], swept.run_state, live=False)
    assert row["metrics"] == {
        "loss": 3,
        "note": "é" * 199 + "…",
        "sizes": "[1, 2]",
        "m0": 0,
        "m1": 3,
    }

    (every,) = ask(swept, actions.trial_metrics, trials=[0], names=[])
    assert (len(every), every["note"], every["m42"], every["m2"]) == (46, "é" * 300, 126, "inf")
    assert ask(swept, actions.trial_metrics, trials=[0], names=["m9", "no"]) == [{"m9": 27}]
    with pytest.raises(IpyrayError, match="has no trial -1"):
        ask(swept, actions.trial_metrics, trials=[-1], names=[])


def test_a_long_answer_stops_early(rig, monkeypatch):
    monkeypatch.setattr(details, "_ANSWER_CHARACTERS", 10)
    swept = rig(REPORTS, samples=3).finish()
    assert len(ask(swept, actions.trial_metrics, trials=[0, 1, 2], names=[])) == 1


@pytest.mark.parametrize(
    ("metric", "values"), [("loss", [1, 2, 3]), ("m2", [2, 4, 6, "inf"]), ("note", [])]
)
def test_any_metric_has_a_curve_of_its_numbers(rig, metric, values):
    curves = ask(rig(REPORTS).finish(), actions.trial_curves, trials=[0], metric=metric)
    assert curves == [list(enumerate(values, 1))]


def test_importance_among_some_configs_is_theirs_alone(rig):
    source = "a, b = tune.choice([0, 1]), tune.uniform(0, 1)\ntune.report(loss=100 * a + b)"
    swept = rig(source, samples=40).finish()
    every = ask(swept, actions.sweep_importance, configs=list(range(40)))
    some = [number for number, config in enumerate(swept.configs) if config["a"] == 1]
    assert every["a"] > 0.99
    assert ask(swept, actions.sweep_importance, configs=some) == {"b": 1, "a": 0}


def test_pictures_are_those_that_no_later_output_replaced(rig):
    swept = rig("1").finish()

    def picture(data, kind="image/png"):
        content = {"data": {kind: data, "text/plain": "<Figure\nhere>"}}
        return pb.Output(kind=pb.Output.DISPLAY, text=json.dumps(content))

    printed = pb.Output(kind=pb.Output.STDOUT, text="one\ntwo")
    cleared = pb.Output(kind=pb.Output.CLEAR)
    for output in (picture("AA"), cleared, printed, picture("BB"), picture("<a>", "image/svg+xml")):
        transcripts.append(swept.run, 0, output)

    detail = ask(swept, actions.trial_detail, trial=0)
    assert detail["output"] == "one\ntwo\n<Figure here>\n<Figure here>\n"
    assert detail["pictures"] == [
        {"line": 2, "source": "data:image/png;base64,BB"},
        {"line": 3, "source": "data:image/svg+xml;base64,PGE+"},
    ]
