"""Running an actor's cell again while the actor lives."""

import pytest

TALLY = """%%actor tally
n = 0
def add(k):
    global n
    n += k
    return n"""
PORT = "import socket\nheld = socket.create_server(('127.0.0.1', port))"
LOCK = "import filelock\nheld = filelock.FileLock('held.lock', thread_local=False)\nheld.acquire()"


@pytest.mark.long
def test_a_typo_leaves_the_actor_and_its_state(notebook):
    notebook.run(TALLY)
    notebook.run("tally.add(41)")
    cell = notebook.fails("%%actor tally\nclass Tally(Misspelt): pass", "NameError")
    assert "lives on" in cell.stdout
    assert notebook.run("%%remote\ntally.add(1)").result == "42"


@pytest.mark.long
def test_workers_and_why_know_only_the_successor(notebook):
    for _ in range(2):
        notebook.run(TALLY)
        assert notebook.run("%%remote\ntally.add(1)").result == "1"
    assert notebook.value("ipyray.why('tally').cause") == "none"


@pytest.mark.long
@pytest.mark.parametrize(
    ("code", "what"), [(PORT, "a port"), (LOCK, "a lock")], ids=["port", "lock"]
)
def test_the_old_actor_gives_up_what_the_new_one_needs(notebook, code, what):
    notebook.run("import socket\nwith socket.create_server(('127.0.0.1', 0)) as probe:\n"
                 "    port = probe.getsockname()[1]")  # fmt: skip
    notebook.run(f"%%actor holder\n{code}\nversion = 1")
    assert f"needs {what}" in notebook.run(f"%%actor holder\n{code}\nversion = 2").stdout
    assert notebook.value("holder.version") == 2
