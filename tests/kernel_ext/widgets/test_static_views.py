import base64
import re
from html.parser import HTMLParser
from xml.etree import ElementTree

import pytest
from nbconvert.filters import clean_html

from ipyray.widgets import SavedSweep, canvas, cluster_view, curves, sweep_view
from ipyray.widgets.static_sweep import sweep_static_view
from ipyray.widgets.static_view import as_html
from tests.end_to_end.browser import made_up

MARKUP = '"><img src=x onerror=alert(1)>\x1b[2J</table>'


def html_of(trials, **fields):
    return as_html([sweep_static_view(SavedSweep(made_up.sweep(trials, **fields), trials))], "name")


def picture_in(html):
    return ElementTree.fromstring(base64.b64decode(re.search(r"base64,([^)]+)", html)[1]))


def test_the_text_is_best_first_and_a_failed_trial_is_never_on_top():
    trials = [
        made_up.trial(0, score=0.5),
        made_up.trial(1, "failed", score=0.99, error="ValueError: boom"),
        made_up.trial(2, score=0.75),
        made_up.trial(3, "diverged", score="nan"),
        made_up.trial(4, "pending", reports=0),
    ]
    lines = (
        sweep_view(SavedSweep(made_up.sweep(trials, state="paused"), trials)).text().splitlines()
    )

    assert lines[:2] == ["Sweep sweep: paused", "5 trials: 2 done, 1 diverged, 1 failed, 1 pending"]
    assert lines[2].startswith("Best accuracy 0.7500 in trial 2: lr=")
    assert lines[3] == "Trial 1 failed: ValueError: boom"
    assert [line.lstrip("* ").split()[:3] for line in lines[5:]] == [
        ["2", "done", "0.7500"],
        ["0", "done", "0.5000"],
        ["3", "diverged", "NaN"],
        ["1", "failed", "0.9900"],
    ]


def test_seeds_are_ranked_by_their_mean():
    scores = [0.99, 0.1, 0.6, 0.7]
    trials = [made_up.trial(n, group=n // 2, score=score) for n, score in enumerate(scores)]
    static_view = sweep_static_view(SavedSweep(made_up.sweep(trials, seeds=2, best=3), trials))

    # 12.706 * 0.05, and 12.706 * 0.445
    assert [row[:3] for row in static_view.table.rows] == [
        ["* 1", "done", "0.6500 ± 0.64"],
        ["0", "done", "0.5450 ± 5.7"],
    ]
    assert "0.6500 ± 0.64, the mean of 2 seeds of config 1" in static_view.lines[1]


@pytest.mark.parametrize("state", ["failed", "diverged"])
def test_a_config_that_lost_a_seed_says_so_and_is_not_on_top(state):
    trials = [
        made_up.trial(n, group=n // 2, score=s) for n, s in enumerate([0.99, "nan", 0.6, 0.7])
    ]
    trials[1]["state"] = state
    table = sweep_static_view(SavedSweep(made_up.sweep(trials, seeds=2, best=3), trials)).table
    assert table.rows[1][:3] == ["0", state, "0.9900 (1 of 2 seeds)"]


def test_a_stopped_sweep_counts_what_it_never_started_apart():
    trials = [made_up.trial(number) for number in range(3)]
    assert "3 trials: 3 done; 7 more never started" in html_of(trials, state="stopped", total=10)


def test_a_sanitized_export_shows_no_markup_and_says_how_to_get_the_chart():
    texts, parser = [], HTMLParser()
    parser.handle_data = texts.append
    parser.feed(cleaned := clean_html(html_of([made_up.trial(0, score=0.5)], state="done")))

    assert {"Sweep sweep: done", "accuracy", "0.5000"} <= set(texts)
    assert not re.search("[<>{}]|base64", "".join(texts))
    assert "Sanitize HTML output turned off" in cleaned and "hidden" not in cleaned


def test_a_sweep_in_which_all_diverged_says_that_none_is_best():
    trials = [made_up.trial(0, "diverged", score="nan", curve=[(1, "nan")])]
    assert "No best trial: none finished with a score" in html_of(trials, state="done")


def test_users_text_stays_text():
    trial = made_up.trial(0, config={MARKUP: MARKUP}, error=MARKUP)
    dimensions = [{"name": MARKUP, "scale": "category"}]
    fields = {"name": MARKUP, "metric": MARKUP, "detail": MARKUP, "dimensions": dimensions}
    html = html_of([trial], **fields)

    tags = []
    parser = HTMLParser()
    parser.handle_starttag = lambda tag, attributes: tags.append((tag, sorted(dict(attributes))))
    parser.feed(html)
    assert {tag for tag, _ in tags} == {"div", "b", "i", "table", "tr", "td"}
    assert {name for _, names in tags for name in names} == {
        "class",
        "style",
        "role",
        "title",
        "hidden",
    }
    assert html.count("</table>") == 1
    assert "<img src=x" in "".join(picture_in(html).itertext())
    assert "\x1b" not in sweep_view(SavedSweep(made_up.sweep([trial], **fields), [trial])).text()


def test_the_static_view_does_not_grow_with_the_sweep():
    wordy = {f"dimension_{index}": "x" * 500 for index in range(30)}
    first = made_up.trial(0, reports=100, config=wordy)
    trials = [{**first, "number": number} for number in range(1000)]
    html = html_of(trials, dimensions=[{"name": name, "scale": "category"} for name in wordy])

    assert len(html.encode()) < 200_000
    assert "and 900 more, in sweep.trials" in html
    drawn = [path for path in picture_in(html) if path.get("stroke-width")]
    assert len(drawn) == curves.MAX_CURVES


@pytest.mark.parametrize(
    "values",
    [(1, 1), (0, 5e-324), (-1.7e308, 1.7e308), (1e-300, 1e300), (1, "inf", 2), (1, 1 + 2e-16)],
)
def test_any_curve_stays_inside_the_picture(values):
    html = html_of([made_up.trial(0, curve=list(enumerate(values)))])

    (path,) = (path for path in picture_in(html) if path.get("stroke-width"))
    points = [point.split() for point in path.get("d")[1:].removesuffix("h0").split("L")]
    assert len(points) == sum(not isinstance(value, str) for value in values)
    assert all(0 <= float(x) <= 640 and 0 <= float(y) <= 220 for x, y in points)


def test_a_terminal_gets_the_cluster_as_text(capsys):
    tables = {
        "cluster": [made_up.cluster("lab", 2)],
        "nodes": [
            made_up.node(0, cpu_percent=12.4, memory_used=None, spilled=2_000_000),
            made_up.node(1, state="dead", cause="its raylet crashed"),
        ],
        "actors": [made_up.actor(0), made_up.actor(1, state="dead")],
        "incidents": [made_up.incident(1), made_up.incident(2, normal=True)],
        "objects": [made_up.value(0)],
    }

    class Client:
        def changes(self, names):
            return {
                "tables": {n: {"put": dict(enumerate(tables[n]))} for n in names if n in tables}
            }

    cluster_view(Client(), ["nodes", "actors", "memory"]).show()

    printed = capsys.readouterr().out
    for line in (
        r"Reserved: CPU 22 of 32",
        r"worker-1 +dead +- +- +- +[\d:]+ +its raylet crashed",
        r"head +alive +12% of 16 +- +\d+ of 1,024 +[\d:]+",
        r"runner_0 +alive +EnvRunner +head +0 +cell 7",
        r".* runner_1 +`runner_1` crashed with SIGSEGV",
        r"1 normal exit, not listed.",
        r"A spilled value may be in memory as well, so the two figures do not add up.",
        r"node +in memory +of +on disk",
        r"head .* 8 GB +2 MB",
        r"block_0 +ndarray +kept +80 MB +cell 7",
    ):
        assert re.search(f"^{line}$", printed, re.MULTILINE), printed
    assert "runner_2" not in printed


def dots_in(picture, colour=None):
    paths = [path for path in ElementTree.fromstring(picture.svg) if path.get("stroke-width")]
    places = (p.get("d")[1:-2].split() for p in paths if colour in (None, p.get("stroke")))
    return sorted((float(x), float(y)) for x, y in places)


def test_several_objectives_put_the_front_first_and_draw_it():
    points = [(0.9, 30), (0.8, 40), (0.5, 10)]
    trials = [made_up.trial(n, score=a, metrics={"ms": ms}) for n, (a, ms) in enumerate(points)]
    fields = {"objectives": {"accuracy": "max", "ms": "min"}, "front": [0, 2], "best": None}
    view = sweep_static_view(SavedSweep(made_up.sweep(trials, **fields), trials))

    assert view.lines[1] == "The Pareto front of max accuracy, min ms has 2 trials, marked *"
    assert [(row[0], row[3]) for row in view.table.rows] == [
        ("* 0", "30"),
        ("* 2", "10"),
        ("1", "40"),
    ]
    # The frame runs from 62 to 622, and from 180 up to 30.
    assert dots_in(view.pictures[0], canvas.ORANGE) == [(62, 180), (435.3, 30)]
    assert dots_in(view.pictures[0], canvas.BLUE) == [(622, 67.5)]


def test_a_slice_has_a_dot_for_each_value_that_a_trial_drew():
    configs = [{"lr": 1e-4, "activation": "relu"}, {"lr": 1e-2}, {"lr": 1, "activation": None}]
    trials = [made_up.trial(n, config=config) for n, config in enumerate(configs)]
    _, slices = sweep_static_view(SavedSweep(made_up.sweep(trials), trials)).pictures
    assert [x for x, _ in dots_in(slices)] == [78, 199, 320, 364, 606]


def test_inherited_trials_and_a_range_that_is_too_narrow_are_named():
    trials = [made_up.trial(0, inherited=True), made_up.trial(1)]
    html = html_of(trials, inherited=1, edges={"lr": "high"})
    assert "2 trials: 2 done; 1 of them inherited" in html and "done, inherited" in html
    assert "lie at the high end of lr. Widen the range, and add --from sweep" in html
