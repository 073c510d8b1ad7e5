"""One gesture does one thing, and what is under the pointer stays there."""

import time

import pytest

from tests.end_to_end.browser import made_up
from tests.end_to_end.browser.lab import expect, wait_until

PAUSE_MS = 600  # after which a press is a new one


def job(name, submitted, notebook="/work/a.ipynb", **fields):
    return {
        "id": name,
        "name": "fit",
        "background": True,
        "state": "running",
        "detail": "",
        "submitted": submitted,
        "ended": None,
        "parts": 1,
        "parts_ended": 0,
        "owner": {**made_up.OWNER, "notebook": notebook},
        **fields,
    }


def replica(rank):
    return made_up.actor(rank, name=f"team[{rank}]", class_name="%%actor")


@pytest.fixture
def gateway(lab, stand_in):
    """A stand-in that the panel shows."""
    lab.show_panel()
    lab.section("Clusters").get_by_text(stand_in.record.name, exact=True).click()
    expect(lab.panel.locator("h2")).to_have_text(stand_in.record.name)
    lab.page.mouse.move(700, 5)
    return stand_in


def centre(locator):
    box = locator.bounding_box()
    return box["x"] + box["width"] / 2, box["y"] + box["height"] / 2


def test_a_job_stays_under_the_pointer_and_is_the_only_one_cancelled(lab, gateway):
    now = time.time()
    gateway.put("jobs", [job("old", now - 9), job("new", now, "/work/b.ipynb")])
    rows = lab.section("Jobs").get_by_role("row")
    expect(rows).to_contain_text(["b.ipynb, cell", "a.ipynb, cell"])

    lab.page.mouse.move(*centre(rows.first.get_by_label("Cancel job fit")))
    lab.page.mouse.down()
    lab.page.mouse.up()
    gateway.put("jobs", [job("new", now, "/work/b.ipynb", state="cancelled")])
    expect(rows).to_contain_text(["cancelled", "running"])
    lab.page.mouse.move(700, 5)
    expect(rows).to_contain_text(["running", "cancelled"])
    assert gateway.actions == [("job.cancel", {"job": "new"})]


@pytest.mark.parametrize("gesture", ["double-click", "Enter", "Space"])
def test_a_repeated_press_does_not_pass_the_warning_of_a_groups_end(lab, gateway, gesture):
    gateway.put("actors", [replica(rank) for rank in range(3)])
    row = lab.section("Actors").get_by_role("row").filter(has_text="team[1]")
    button = row.get_by_label("Kill all 3 replicas of team")
    if gesture == "double-click":
        button.dblclick()
    else:
        button.evaluate("button => button.focus()")
        # Not one after the other: on a busy machine, a round trip outlasts the gesture.
        lab.page.keyboard.down(gesture)
        lab.page.keyboard.down(gesture)
        lab.page.keyboard.up(gesture)
    lab.page.wait_for_timeout(PAUSE_MS)
    expect(button).to_have_text("All 3?")
    assert not gateway.actions
    button.press("Enter")
    wait_until(lambda: gateway.actions == [("actor.kill", {"actor": "actor-1"})], "the kill")


def test_a_button_stays_put_while_the_sections_above_it_change(lab, gateway):
    gateway.put("actors", [replica(rank) for rank in range(2)])
    button = lab.section("Actors").get_by_label("Kill all").first
    button.hover()
    place, jobs = centre(button), lab.section("Jobs").get_by_role("row")
    gateway.put("jobs", [job(name, time.time()) for name in "abc"])
    expect(jobs).to_have_count(3)
    assert centre(button) == pytest.approx(place, abs=1)
    gateway.put("jobs", [], drop="abc")
    expect(jobs).to_have_count(0)
    assert centre(button) == pytest.approx(place, abs=1)


def test_a_dialog_outlasts_a_double_click_and_enter_cancels_it(lab, gateway):
    lab.panel.get_by_label(f"Detach cluster {gateway.record.name}").dblclick()
    dialog = lab.page.locator(".jp-Dialog")
    lab.page.wait_for_timeout(PAUSE_MS)
    expect(dialog.locator(".jp-mod-reject")).to_be_focused()
    lab.page.keyboard.press("Enter")
    expect(dialog).to_have_count(0)
    assert gateway.record.reloaded()


@pytest.mark.long
def test_word_of_an_absent_server_goes_when_it_is_back(lab, gateway):
    gateway.put("jobs", [job("one", time.time())])
    cancel = lab.section("Jobs").get_by_label("Cancel job fit")
    expect(cancel).to_be_visible()
    lab.page.route("**/ipyray/**", lambda route: route.abort())
    try:
        cancel.click()
        notices = lab.panel.get_by_role("alert").filter(has_text="server is not answering")
        expect(notices).to_have_count(2)  # the press's, and the rows'
    finally:
        lab.page.unroute("**/ipyray/**")
    expect(notices).to_have_count(0)
    lab.complaints.clear()  # the browser logs each failed request
