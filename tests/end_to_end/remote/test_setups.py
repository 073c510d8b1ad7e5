"""`%%remote --setup` and `ipyray.setup`."""

import pytest

DATABASE = """%%remote --setup
import os, sqlite3
print("connecting")
with open("setups.log", "a") as log:
    print(os.getpid(), file=log)
db = sqlite3.connect(":memory:", check_same_thread=False)
db.execute("create table t as select ? as x, ? as pid", [int(numbers.sum()), os.getpid()])
numbers += 1
rate = 1
"""
READ = "db.execute('select x from t').fetchone()[0]"


@pytest.fixture
def with_database(notebook):
    notebook.run("import numpy as np\nnumbers = np.ones(50_000)")
    assert notebook.run(DATABASE).stdout == "connecting\n"
    yield notebook
    notebook.run("ipyray.setup(None)")


def test_each_process_runs_it_once_and_has_its_own(with_database):
    notebook = with_database
    notebook.run("rate = 3\nholder = {'db': db}")
    cell = notebook.run(f"""%%remote
assert holder["db"] is db and db.execute("select pid from t").fetchone()[0] == os.getpid()
holder["again"] = db
rate * {READ}""")
    assert (cell.result, cell.stdout) == ("150000", "")
    assert notebook.value("holder['again'] is db")
    notebook.run(f"%%remote found --map _=range(6)\n{READ}")
    assert notebook.value("found") == [50_000] * 6
    notebook.run(f"%%actor reader\ndef read(): return {READ}")
    assert notebook.value("reader.read()") == 50_000
    pids = notebook.value("open('setups.log').read().split()")
    assert len(pids) == len(set(pids)) >= 3

    notebook.run(DATABASE)
    # The actor first hears of it through a worker's call.
    assert notebook.run(f"%%remote\n{READ}, reader.read()").result == "(100000, 100000)"
    assert notebook.value("reader.read()") == 100_000
    notebook.run("%actor kill reader")

    assert "Removed" in notebook.run("%%remote --setup\n# no more").stdout
    assert "--setup" in notebook.fails(f"%%remote\n{READ}", "NotSerializable").message


@pytest.mark.long
def test_it_is_part_of_a_sweeps_identity(with_database):
    notebook = with_database
    sweep = f"%%tune with_setup --mode max\ntune.grid_search([1, 2]) * {READ}"
    notebook.run(sweep)
    assert notebook.value("with_setup.best.score") == 100_000
    notebook.run("numbers[:] = 1")
    notebook.run(DATABASE)
    assert "changed" not in notebook.run(sweep).stdout
    notebook.run(DATABASE)
    assert "the setup `setup`" in notebook.run(sweep).stdout
    assert notebook.value("with_setup.best.score") == 200_000


@pytest.mark.long
def test_a_function_and_its_changes_to_modules(notebook):
    notebook.run("""
import colorsys, os, threading
def prepare():
    colorsys.guard = threading.Lock()
    if os.path.exists("broken"):
        raise OSError("no licence")
    return {"lock": threading.Lock()}
ipyray.setup(prepare, name="locks", files=[])
""")
    try:
        (notebook.folder / "broken").touch()
        failed = notebook.fails("%%remote\nreached = True", "OSError")
        assert "Raised by the setup `locks`" in failed.traceback
        (notebook.folder / "broken").unlink()
        for _ in range(2):
            cell = notebook.run("%%remote\nlock.locked(), colorsys.guard.locked()")
            assert (cell.result, cell.stdout) == ("(False, False)", "")
        notebook.fails("%%remote locks --setup\n1 / 0", "ZeroDivisionError")
        assert notebook.run("%remote lock.locked()").result == "False"
        notebook.fails("ipyray.setup(lambda: 3)", "TypeError")
        assert "--gpus" in notebook.attempt("%%remote --setup --gpus 1\nx = 1").stderr
    finally:
        notebook.run("ipyray.setup(None, name='locks')\ndel colorsys.guard")
