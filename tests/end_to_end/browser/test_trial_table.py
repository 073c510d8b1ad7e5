"""The trial table, on made-up rows."""

import csv
import re
import time

import pytest

from tests.end_to_end.browser import made_up
from tests.end_to_end.browser.lab import expect, wait_until

pytestmark = pytest.mark.long

MARKUP = "<img src=x onerror=alert(1)> $$x$$"
NAMES = ["leaky_relu_with_bias", "tanh"]


def show(lab, stand_in, trials, **fields):
    stand_in.put_sweep(trials, **fields)
    cell = lab.run("sweep_view(LiveSweep(client, 'sweep'))")
    expect(cell.widget.locator(".ir-plot[aria-busy=false]")).to_have_count(2)
    return cell


@pytest.fixture
def mixed(lab, stand_in):
    def trial(number, state, score, lr, activation, **fields):
        config = {"lr": lr, "activation": activation}
        return made_up.trial(number, state, score=score, config=config, **fields)

    trials = [
        trial(0, "done", 0.5, 0.001, "relu"),
        trial(1, "failed", 0.99, 0.01, "tanh", error="ValueError: no such column"),
        trial(2, "done", 0.9, 0.0123456, "leaky relu"),
        trial(3, "diverged", "nan", 0.1, "tanh", curve=[(1, 0.2), (2, "nan")]),
        trial(4, "running", 0.7, 0.0001, "relu"),
        trial(5, "pending", None, 0.5, "relu", reports=0),
    ]
    return show(lab, stand_in, trials)


def test_the_filter_box_hides_rows_and_says_what_is_wrong(mixed):
    box = mixed.widget.get_by_label("Filter trials")
    box.fill("RELU")
    assert mixed.trials == [2, 4, 0]
    box.fill("rate < 1")
    expect(mixed.widget.get_by_role("status")).to_contain_text("No column is called rate")
    box.fill("sigmoid")
    expect(mixed.widget).to_contain_text("No trial matches. Clear the filter")


def test_pending_trials_are_folded_until_their_count_is_pressed(mixed):
    assert mixed.trials == [2, 4, 0, 3, 1]
    mixed.button("1 pending").click()
    assert mixed.trials == [5]


def test_keys_move_the_selection_and_not_the_active_cell(lab, stand_in, mixed):
    stand_in.detail = {"output": "\x1b[31m10%\r100%\x1b[0m\n", "error": "Traceback: no such column"}
    mixed.widget.get_by_label("Filter trials").focus()
    for key in ("Tab", "ArrowDown", "ArrowDown"):
        lab.page.keyboard.press(key)
    expect(mixed.row(4)).to_have_attribute("aria-selected", "true")
    assert lab.active_cell() == mixed.id

    lab.page.keyboard.press("End")
    details = mixed.widget.get_by_label("Details of trial 1")
    expect(details.locator("pre")).to_have_text(["Traceback: no such column", "100%"])
    lab.page.keyboard.press("Escape")
    expect(details).to_have_count(0)


def test_headings_and_buttons_work_by_keyboard(stand_in, mixed):
    mixed.button("lr").press("Enter")
    assert mixed.trials == [4, 0, 1, 2, 3]
    mixed.button("Stop trial 4").press("Space")
    wait_until(lambda: ("trial.stop", {"sweep": "sweep", "trial": 4}) in stand_in.actions, "a stop")


def test_keys_and_clicks_that_come_faster_than_the_drawing_all_count(mixed):
    mixed.widget.get_by_role("grid").evaluate(
        """grid => {
            const down = {key: "ArrowDown", bubbles: true};
            for (const _ of [1, 2, 3]) grid.dispatchEvent(new KeyboardEvent("keydown", down));
            for (const _ of [1, 2]) grid.querySelector("[title=trial] button").click();
        }"""
    )
    assert mixed.trials == [4, 3, 2, 1, 0]
    assert mixed.row(0).get_attribute("aria-selected") == "true"


def test_seeds_are_ranked_by_their_mean_with_an_interval(lab, stand_in):
    scores = [0.99, 0.2, 0.31, 0.6, 0.7, 0.8]
    trials = [made_up.trial(n, group=n // 3, score=score) for n, score in enumerate(scores)]
    cell = show(lab, stand_in, trials, seeds=3, best=5)

    assert cell.trials == [1, 0]
    # 4.303 * 0.1 / sqrt(3)
    expect(cell.widget.locator("header")).to_contain_text("best accuracy 0.7000 ± 0.25 config 1")
    expect(cell.widget).to_contain_text("mean and range of seeds")
    cell.widget.locator("[data-key=c1]").click()
    cell.button("trial 4, done: 0.7000").click()
    expect(cell.row(4)).to_have_attribute("aria-selected", "true")


def test_importance_is_listed_from_the_greatest(mixed):
    mixed.button("Importance").click()
    expect(mixed.widget.get_by_role("listitem").first).to_have_text("lr78%")


def test_users_text_stays_text_in_the_page_and_the_export(lab, stand_in):
    values = [MARKUP, "=cmd|' /C calc'!A0", 'a,"b"\nc', -1.5]
    trials = [
        made_up.trial(number, config={MARKUP: value, "constructor": 1}, error=MARKUP)
        for number, value in enumerate(values)
    ]
    names = (MARKUP, "constructor", "toString")
    dimensions = [{"name": name, "scale": "category"} for name in names]
    stand_in.detail = {"output": MARKUP, "error": ""}
    cell = show(lab, stand_in, trials, dimensions=dimensions, metric=MARKUP, detail=MARKUP)

    cell.row(0).click()
    expect(cell.widget.locator("pre")).to_have_text([MARKUP, MARKUP])
    expect(cell.row(0)).to_contain_text(MARKUP)
    expect(cell.node.locator("img[src=x], mjx-container")).to_have_count(0)

    with lab.page.expect_download() as download:
        cell.button("Export as CSV").click()
    with download.value.path().open(encoding="utf-8-sig", newline="") as file:
        rows = list(csv.DictReader(file))
    assert [row[MARKUP] for row in rows] == [MARKUP, f"'{values[1]}", values[2], "-1.5"]
    assert [float(row["accuracy"]) for row in rows] == [trial["score"] for trial in trials]
    assert rows[0]["toString"] == ""


def test_a_long_table_draws_only_what_is_in_sight(lab, stand_in):
    trials = [made_up.trial(number, reports=5, score=number) for number in range(2000)]
    cell = show(lab, stand_in, trials)

    assert cell.trials == list(range(1999, 1983, -1))
    cell.widget.get_by_role("grid").press("End")
    expect(cell.row(0)).to_be_in_viewport()
    assert len(cell.trials) < 20


def test_a_curve_that_was_not_sent_is_fetched_when_its_row_comes_into_sight(lab, stand_in):
    cell = show(lab, stand_in, [made_up.trial(n, reports=5, score=n) for n in range(2000)])
    cell.widget.get_by_label("Filter trials").fill("trial > 999 trial < 1003")
    expect(cell.row(1001).locator(".ir-spark path")).to_have_attribute("d", re.compile("L"))
    fetched = [n for name, asked in stand_in.actions for n in asked["trials"]]
    assert 1001 in fetched and len(fetched) < 60


def test_a_hidden_view_fetches_nothing_and_then_only_what_changed(lab, stand_in):
    cell = show(lab, stand_in, [made_up.trial(number) for number in range(5)])
    lab.command("launcher:create")
    expect(cell.widget).to_be_hidden()
    read = [time.monotonic()]

    def at_rest():  # for longer than the pause between two polls
        lab.page.wait_for_timeout(1)  # or Playwright would report the last poll's response later
        if any("trials/sweep" in tables for tables in stand_in.readers):
            read.append(time.monotonic())
        return time.monotonic() - read[-1] > 1.5

    wait_until(at_rest, "rest")

    stand_in.put("trials/sweep", [made_up.trial(3, score=2)])
    its_trials = re.compile(f"{stand_in.record.id}/changes.*trials")
    with lab.page.expect_response(its_trials) as caught:
        lab.command("application:close")
        lab.open_notebook("shared.ipynb")
    assert list(caught.value.json()["tables"]["trials/sweep"]["put"]) == ["3"]
    expect(cell.widget.locator("[data-key]").first).to_have_attribute("data-key", "t3")


def test_a_view_says_when_it_is_stale_and_recovers(lab, stand_in, mixed):
    row = made_up.cluster(stand_in.record.name, 1)
    stand_in.put("cluster", {"cluster": {**row, "state": "not answering"}})
    expect(mixed.widget.get_by_role("status")).to_contain_text("Stale. Ray is not answering")
    stand_in.put("cluster", {"cluster": row})
    expect(mixed.widget.get_by_role("status")).to_have_count(0)


def test_the_static_view_shows_once_the_cluster_has_gone(stand_in, mixed):
    stand_in.stop()
    expect(mixed.widget.get_by_role("status")).to_contain_text("Stale since")
    expect(mixed.saved_view).to_be_visible()


def test_nothing_moves_under_the_pointer_until_it_leaves(lab, stand_in):
    cell = show(lab, stand_in, [made_up.trial(n, "running", score=0.6 - n / 10) for n in (0, 1)])
    stop = cell.button("Stop trial 0")
    stop.hover()
    place = stop.bounding_box()

    news = [made_up.trial(n, "running", score=0.7 + n / 10) for n in (0, 1, 2)]
    stand_in.put_sweep(news, detail="waiting for\na node")
    expect(cell.row(1)).to_contain_text("0.8000")
    expect(cell.widget).to_contain_text("a node")
    assert (cell.trials, stop.bounding_box()) == ([0, 1, 2], place)

    lab.page.mouse.move(0, 0)
    wait_until(lambda: cell.trials == [2, 1, 0], "the new order")


def test_a_double_click_neither_confirms_a_stop_nor_adds_twice(stand_in, mixed):
    mixed.button("Stop sweep sweep").dblclick()
    expect(mixed.button("Confirm: Stop sweep sweep")).to_be_visible()
    mixed.button("Add samples to sweep sweep").dblclick()
    mixed.button("Pause sweep sweep").click()
    wait_until(lambda: "sweep.pause" in dict(stand_in.actions), "the last press")
    assert sorted(name for name, _ in stand_in.actions) == ["sweep.add", "sweep.pause"]


def test_a_config_that_lost_a_seed_and_the_bands_left_out_are_named(lab, stand_in):
    trials = [made_up.trial(n, "done" if n else "failed", group=n // 2) for n in range(16)]
    cell = show(lab, stand_in, trials, seeds=2)
    expect(cell.widget.locator("[data-key]").last).to_contain_text("1 of 2 seeds")
    expect(cell.widget).to_contain_text("their range for the top 6")


def test_a_stopped_sweep_counts_what_it_never_started_apart(lab, stand_in):
    cell = show(lab, stand_in, [made_up.trial(n) for n in range(3)], state="stopped", total=10)
    expect(cell.widget).to_contain_text("3 trials · 7 more never started")


def test_importance_says_why_it_has_nothing_to_show(lab, stand_in):
    trials = [made_up.trial(number) for number in range(3)]
    cell = show(lab, stand_in, trials, state="done", importance={})
    cell.button("Importance").click()
    expect(cell.widget).to_contain_text("8 configs that are done or pruned. This sweep has 3.")
    stand_in.put_sweep(trials, importance={}, dimensions=[{"name": "lr", "scale": "log"}])
    expect(cell.widget).to_contain_text("lr is the only dimension")


def test_a_narrow_view_keeps_its_columns_and_its_axes_labels(lab, stand_in):
    trials = [made_up.trial(n, config={"activation": name}) for n, name in enumerate(NAMES)]
    dimensions = [{"name": name, "scale": "category"} for name in ("activation", "lr")]
    cell = show(lab, stand_in, trials, dimensions=dimensions)
    cell.widget.evaluate("node => node.style.width = '420px'")
    expect(cell.widget).to_have_class(re.compile("ir-narrow"))
    expect(cell.row(0)).to_contain_text(NAMES[0])

    cell.button("Parallel").click()
    label = cell.widget.locator(".ir-tick", has_text=NAMES[0])
    assert label.evaluate("node => node.scrollWidth <= node.clientWidth")
    expect(cell.widget.locator(".ir-tick", has_text="unused")).to_be_visible()
