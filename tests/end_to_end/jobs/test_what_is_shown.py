"""A job's cell, its row and its handle say the same, and so do a kept value's."""

ACT = "ipyray.session.current().connection().client.act(actions.{})"
ACTIONS = "from ipyray_runtime.protocol import actions\n"


def test_a_cancelled_map_has_one_count_everywhere(notebook):
    cell = notebook.run("%%remote m --bg --map x=range(40)\nimport time\ntime.sleep(900 * (x > 2))")

    def status():
        return cell.displays[0]["text/plain"] if cell.displays else ""

    notebook.wait_until(lambda: "3/40 items" in status())
    notebook.run("m.cancel()")
    notebook.wait_until(lambda: "`m`: cancelled, 3 of 40 items" in status())
    row = f"{notebook.own('jobs')}.query('name == \"m\"')[['state', 'parts_ended', 'parts']]"
    assert notebook.value(f"{row}.values.tolist()") == [["cancelled", 3, 40]]
    error = notebook.fails("m.result()", "CancelledError")
    assert error.message == "The map was cancelled after 3 of 40 items."


def test_a_failed_job_shows_its_error_under_its_cell(notebook):
    cell = notebook.run("%%remote job --bg\nsettings = {}\nsettings['absent']")
    notebook.wait_until(lambda: "KeyError: 'absent'" in cell.stderr)
    assert "Cell In[" in cell.stderr
    assert "line 3" in cell.stderr
    assert cell.error is None


def test_a_job_whose_worker_died_says_so_under_its_cell(notebook):
    cell = notebook.run("%%remote job --bg\nimport os\nos._exit(3)")
    notebook.wait_until(lambda: "WorkerDied" in cell.stderr)


def test_a_ref_says_when_a_button_has_released_it(notebook):
    notebook.run("%%remote --keep first,second\nfirst, second = 1, 2")
    assert "on the cluster" in notebook.run("first").result
    notebook.run(ACTIONS + ACT.format("release_object(object=first._key)"))
    assert notebook.run("first").result.endswith("released>")
    assert "on the cluster" in notebook.run("second").result
