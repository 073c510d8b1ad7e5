"""The panel over a real gateway, which a cell tells what a Slurm job's own process would."""

from tests.end_to_end.browser.lab import expect

TELL = """import time; from ipyray import session; from ipyray_runtime.protocol import actions
call = actions.note_allocation({job!r}, time.time() + {left}, 600, None)
session.current().connection().client.act(call)"""


def test_the_panel_shows_the_time_left_and_warns_near_the_end(notebook):
    try:
        notebook.run(TELL.format(job="4711", left=2 * 3600 + 30 * 60 + 55))
        expect(notebook.panel).to_contain_text("2.5 h left")
        expect(notebook.panel).not_to_contain_text("time limit")
        notebook.run(TELL.format(job="4711", left=500))
        expect(notebook.panel).to_contain_text("reaches its time limit within 10 minutes")
    finally:
        notebook.run(TELL.format(job="", left=0))
    expect(notebook.panel).not_to_contain_text("4711")
