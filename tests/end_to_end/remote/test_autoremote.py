"""`%autoremote` and `%%local`."""

import pytest

from tests.harness import ROOT, packages_in

HERE = "os.getpid() == kernel"


@pytest.fixture
def auto(notebook):
    notebook.run("import os\nkernel = os.getpid()\n%autoremote on --cpus 0.5")
    yield notebook
    notebook.interrupt()
    notebook.run("%autoremote off")


def test_cells_run_on_the_cluster_with_the_flags_until_off(auto):
    auto.run("import ray\ncpus = ray.get_runtime_context().get_assigned_resources()\ndel ray")
    assert auto.run(HERE).result == "False"
    assert auto.run(f"%%local\ncpus, {HERE}").result == "({'CPU': 0.5}, True)"
    assert auto.run(f"there = %remote 1\n{HERE}").result == "True"
    assert "is on" in auto.run("%autoremote").stdout
    assert [auto.run(cell).outputs for cell in ("", "# nothing", "1;")] == [[], [], []]
    assert "env=['TOKEN']." in auto.run("%autoremote on --env TOKEN=secret").stdout
    auto.run("%autoremote off")
    assert auto.run(HERE).result == "True"


def test_the_kernels_lines_stay_there_and_the_rest_of_the_cell_goes(auto, tmp_path):
    cell = f"""\
first = {HERE}
%cd -q {tmp_path}
with ipyray.local():
    second = {HERE}
first, second, {HERE}, os.getcwd()"""
    assert auto.run(cell).result.replace("\n", "") == repr((False, True, False, str(tmp_path)))
    held = auto.run(f"if True:\n    %cd -q ..\n    print({HERE})").stdout
    assert "line 1 runs in the kernel, since it has %cd" in held
    assert held.endswith("True\n")


def test_magics_that_run_code_go_along_and_leave_the_last_result_alone(auto):
    timed = auto.run(f"%%time\nlines = !echo {{kernel}}\n{HERE}")
    assert (timed.result, "Wall time" in timed.stdout) == ("False", True)
    auto.run("'last'")
    assert auto.run("_, int(lines[0]) == kernel").result == "('last', True)"
    assert auto.run(f"%%local\n%%time\n{HERE}").result == "True"


@pytest.mark.parametrize(
    "cell", ["\n%cd -q .\nx = 1\n\ndef fail():\n    return x / 0\nfail()", "x = 1\nreturn x"]
)
def test_a_traceback_has_the_cells_own_lines(auto, cell):
    def marked(shown):
        lines = shown.traceback.splitlines()
        places = [line.partition("], ")[2] for line in lines if "Cell In[" in line]
        return shown.error, places, [line for line in lines if line.startswith("---->")]

    remote = auto.attempt(cell)
    auto.run("%autoremote off")
    assert remote.error
    assert marked(remote) == marked(auto.attempt(cell))
    assert packages_in(remote.traceback) == []


def test_a_local_cell_keeps_its_line_numbers(auto):
    assert "----> 3 1 / 0" in auto.fails("%%local\nx = 1\n1 / 0", "ZeroDivisionError").traceback


def test_the_history_has_the_users_code_and_a_front_ends_own_stays_here(auto):
    auto.run("x = 6 * 7")
    for options in ({"silent": True}, {"store_history": False}):
        auto.attempt("not python at all")
        auto.client.execute(f"hidden = {HERE}", reply=True, timeout=60, **options)
        assert auto.run("%%local\nglobals().pop('hidden')").result == "True"
    assert auto.run("%%local\n'x = 6 * 7' in In").result == "True"


def test_a_cell_that_awaits_is_interrupted(auto):
    cell = auto.submit("import asyncio\nprint('begun', flush=True)\nawait asyncio.sleep(600)")
    auto.wait_until(lambda: "begun" in cell.stdout)
    auto.interrupt()
    assert auto.finish(cell).error == "KeyboardInterrupt"


def test_an_input_that_cannot_travel_names_the_way_out(auto):
    auto.run("%%local\nimport threading\nlock = threading.Lock()")
    assert "%%local" in auto.fails("lock.locked()", "NotSerializable").traceback


@pytest.mark.parametrize(
    ("line", "said"),
    [
        ("--gpus 1", "did you mean `%autoremote on --gpus 1`?"),
        ("of", "did you mean `off`?"),
        ("off --cpus 1", "takes no flags"),
        ("on --map x=[1]", "--map is for one cell"),
        ("on --cpu 1", "did you mean --cpus?"),
        ("on --on a --cpus 1", "does not go with --on"),
    ],
)
def test_a_wrong_line_changes_nothing(notebook, line, said):
    assert said in notebook.attempt(f"%autoremote {line}").stderr
    assert "is off" in notebook.run("%autoremote").stdout


def test_completion_and_the_expression_minus_h(notebook):
    assert notebook.complete("%autoremote o") == ["off", "on"]
    assert notebook.complete("%autoremote on --gpu") == ["--gpu-type", "--gpus"]
    assert notebook.complete("%%local --") == ["--help"]
    assert "%%local" in notebook.complete("%%loc")
    assert notebook.run("h = 3\n%remote -h").result == "-3"


@pytest.mark.long
def test_it_is_off_after_a_restart_or_a_reload(open_notebook, shared_home):
    notebook = open_notebook(shared_home)
    assert "Rejoined" in notebook.run("%autoremote on").stdout
    assert "is off" in notebook.run("%reload_ext ipyray").stdout
    notebook.run("%autoremote on")
    notebook.restart()
    assert notebook.value("__import__('os').getpid()") == notebook.pid


def plain_cells(name):
    """An example notebook as it would be written without ipyray."""
    import nbformat

    document = nbformat.read(ROOT / "notebooks" / name, as_version=4)
    for cell in (cell.source for cell in document.cells if cell.cell_type == "code"):
        lines = cell.replace("%remote cross", "cross").splitlines()
        kept = [it for it in lines if not it.startswith(("%%remote", "%cluster", "%load_ext"))]
        yield "gpus = 0" if "ipyray" in "".join(kept) else "\n".join(kept)


def shown(cell):
    """A progress bar's text has its speed, and a status line that was cleared shows nothing."""
    widget = "application/vnd.jupyter.widget-view+json"
    drawn = (it for it in cell.displays if widget not in it and any(it.values()))
    displays = [it.get("image/png", it["text/plain"]) for it in drawn]
    bars = sum(widget in it for it in cell.displays)
    return cell.stdout, cell.stderr, cell.result, displays, bars


@pytest.mark.long
@pytest.mark.parametrize("name", ["01-quickstart.ipynb", "06-gpu-training.ipynb"])
def test_an_example_notebook_gives_the_outputs_that_it_gives_locally(
    open_notebook, shared_home, name
):
    threads = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}  # as a cell of one CPU has
    local = open_notebook(shared_home, load=False, env=threads)
    expected = [shown(local.run(cell, 300)) for cell in plain_cells(name)]
    assert sum(len(displays) for *_, displays, _ in expected) >= 1

    remote = open_notebook(shared_home, load=False, env=threads)
    remote.run("%load_ext ipyray\n%autoremote on")
    assert [shown(remote.run(cell, 300)) for cell in plain_cells(name)] == expected
    assert remote.value("__import__('os').getpid()") != remote.pid
