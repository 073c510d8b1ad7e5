"""`%%actor`, `%actor` and handles."""

import pytest

COUNTER = '''%%actor counter {flags}
import asyncio, os, time
class Counter:
    """Counts."""
    def __init__(self):
        self.total = 0
    def add(self, n: int = 1):
        """Add n to the total."""
        self.total += n
        return self.total
    def nap(self, seconds):
        print("napping", flush=True)
        time.sleep(seconds)
    def crunch(self):
        print("crunching", flush=True)
        time.sleep(0.2)
        sum(range(10**13))
    def crash(self):
        os._exit(3)
    async def later(self, n):
        await asyncio.sleep(0.01)
        return n
'''


def counter(notebook, flags=""):
    notebook.run(COUNTER.format(flags=flags))


def test_a_handle_calls_reads_and_sets(notebook):
    counter(notebook)
    calls = "[counter.add(2), counter.add.remote(n=3).result(), counter.total, counter.later(9)]"
    assert notebook.value(calls) == [2, 5, 5, 9]
    notebook.run("counter.total = 10\ncounter.notes = []\ncounter.notes.append('only on a copy')")
    assert notebook.value("[counter.add(), counter.notes]") == [11, []]


def test_a_handle_raises_the_actors_errors(notebook):
    counter(notebook)
    assert "self.total += n" in notebook.fails("counter.add('x')", "TypeError").traceback
    notebook.fails("counter.absent", "AttributeError")


def test_an_actor_is_listed_and_its_prints_are_shown_and_logged(notebook):
    counter(notebook)
    assert notebook.run("counter.nap(0)").stdout == "napping\n"
    assert notebook.run("%actor logs counter").stdout == "napping\n"
    assert ["counter", "alive"] in [
        row.split()[:2] for row in notebook.run("%actor").stdout.splitlines()
    ]


def test_calls_run_in_the_order_sent(notebook):
    counter(notebook)
    notebook.run("jobs = [counter.add.remote() for _ in range(50)]")
    assert notebook.value("[job.result() for job in jobs]") == list(range(1, 51))


def test_completion_and_help_do_not_wait_for_a_busy_actor(notebook):
    counter(notebook)
    notebook.run("busy = counter.nap.remote(900)")
    assert [match.rpartition(".")[2] for match in notebook.complete("counter.to")] == ["total"]
    assert "Add n to the total" in notebook.value(
        "get_ipython().object_inspect_text('counter.add')"
    )
    assert "add(n: int = 1)" in notebook.value("get_ipython().object_inspect_text('counter')")
    assert notebook.run("counter").result == "<Actor `counter`: Counter>"


def test_an_actor_with_an_unpicklable_thing_is_called_from_everywhere(notebook):
    notebook.run(
        "%%actor store\nimport sqlite3\ndb = sqlite3.connect(':memory:')\n"
        "db.execute('create table t (who)')\n"
        "def add(who):\n    print('adding', who)\n"
        "    db.execute('insert into t values (?)', [who])\n"
        "def everyone(): return [who for who, in db.execute('select * from t')]"
    )
    notebook.run(
        "import copy, pickle\nclass Wrapper:\n"
        "    def __init__(self, inner): self.parts = {'a': [inner]}\n"
        "wrapped = copy.deepcopy(pickle.loads(pickle.dumps(Wrapper(store))))\n"
        "wrapped.parts['a'][0].add('notebook')"
    )
    assert notebook.run("%%remote\nwrapped.parts['a'][0].add('cell')").stdout == "adding cell\n"
    notebook.run("%%actor relay\ndef forward(who): return store.add.remote(who).result()")
    notebook.run("relay.forward('actor')")
    notebook.run("%%remote\nimport ray\nray.get(ray.remote(lambda s: s.add('task')).remote(store))")
    assert notebook.value("store.everyone()") == ["notebook", "cell", "actor", "task"]
    assert (
        "no such"
        in notebook.fails(
            "%%remote --on store\ndb.execute('drop table u')", "OperationalError"
        ).message
    )


def test_actors_that_wait_for_each_other_are_named(notebook):
    for name in ("store", "relay"):
        notebook.run(f"%%actor {name}\ndef bounce(other, me): return other.bounce(me, other)")
    cell = notebook.fails("store.bounce(relay, store)", "IpyrayError")
    assert "`store` -> `relay` -> `store`" in cell.message


def test_a_cell_that_calls_a_killed_actor_is_told_so(notebook):
    notebook.run("%%actor store\ndef everyone(): return []")
    notebook.run("%actor kill store")
    assert "killed on request" in notebook.fails("%%remote\nstore.everyone()", "ActorDied").message


def test_an_interrupt_keeps_the_state(notebook):
    counter(notebook)
    notebook.run("counter.add(4)")
    for call in ("counter.nap(900)", "%%remote\ncounter.nap(900)"):
        cell = notebook.submit(call)
        notebook.wait_until(lambda cell=cell: cell.displays)
        notebook.interrupt()
        assert notebook.finish(cell).error == "KeyboardInterrupt"
        assert notebook.value("counter.total") == 4


@pytest.mark.long
def test_a_queued_call_that_is_given_up_never_runs(notebook):
    counter(notebook)
    notebook.run("napping, queued = counter.nap.remote(900), counter.add.remote(100)")
    cell = notebook.submit("counter.add(1000)")
    notebook.wait_until(
        lambda: any("is busy with" in shown["text/plain"] for shown in cell.displays)
    )
    notebook.interrupt()
    notebook.finish(cell)
    assert notebook.value("[queued.cancel(), napping.cancel(), counter.total]") == [True, True, 0]


@pytest.mark.long
def test_a_call_that_ignores_an_interrupt_ends_with_a_restart(notebook):
    counter(notebook)
    notebook.run("counter.add(4)")
    cell = notebook.submit("counter.crunch()")
    notebook.wait_until(lambda: cell.displays)
    notebook.interrupt()
    assert "still running" in notebook.finish(cell).message
    assert "%actor kill counter" in cell.message
    notebook.run("%actor restart counter")
    assert notebook.value("counter.add()") == 1


def test_a_crash_is_explained_and_restarts_say_that_the_state_was_reset(notebook):
    counter(notebook, "--max-restarts 1")
    notebook.run("counter.add(4)")
    message = notebook.fails("counter.crash()", "ActorDied").message
    assert "exit code 3" in message
    assert "state was reset" in message
    assert notebook.value("counter.add()") == 1
    assert "reset" not in notebook.fails("counter.crash()", "ActorDied").message
    assert "exit code 3" in notebook.fails("counter.add()", "ActorDied").message


def test_concurrent_calls_overlap(notebook):
    notebook.run(
        "%%actor pair --concurrency 2\nimport asyncio, threading\n"
        "barrier, event = threading.Barrier(2), asyncio.Event()\n"
        "def meet(): return barrier.wait(60)\n"
        "async def listen(): return await event.wait()\n"
        "async def shout(): event.set()"
    )
    notebook.run("jobs = [pair.meet.remote(), pair.meet.remote()]")
    assert notebook.value("sorted(job.result() for job in jobs)") == [0, 1]
    notebook.run("unheard = pair.listen.remote()")
    notebook.eventually("unheard.state == 'running'")
    assert notebook.value("unheard.cancel()") is True
    notebook.run("heard = pair.listen.remote()\npair.shout()")
    assert notebook.value("heard.result()") is True


def test_a_concurrent_actor_calls_itself_until_it_has_no_thread_left(notebook):
    notebook.run(
        "%%actor nest --concurrency 2\n"
        "def descend(me, depth): return depth and 1 + me.descend(me, depth - 1)"
    )
    assert notebook.value("nest.descend(nest, 1)") == 1
    assert "`nest`" in notebook.fails("nest.descend(nest, 2)", "IpyrayError").message


def test_a_lone_line_that_begins_with_a_magics_name_is_python_on_an_actor(notebook):
    notebook.run("%%actor holder\nconfig = {'rate': 3}")
    assert notebook.run("%%remote --on holder\nconfig ['rate']").result == "3"


def test_a_cell_on_an_actor_keeps_what_it_assigns_and_refreshes_the_rest(notebook):
    notebook.run("rate, log = 1, []")
    notebook.run("%%actor box\ntotal = rate\nlog.append('defined')")
    notebook.run("import threading\nrate, total, log = 10, threading.Lock(), ['stale']")
    notebook.run("%%remote --on box\ntotal += rate\nscratch = 5")
    cell = notebook.run("%%remote --on box -o scratch\ntotal, log")
    assert cell.result == "(11, ['defined'])"
    assert notebook.value("[scratch, log, box.total, type(total).__name__]") == [
        5,
        ["stale"],
        11,
        "lock",
    ]


def test_running_the_cell_again_replaces_the_actor_unless_its_state_is_kept(notebook):
    cell = (
        "%%actor tally {}\nclass Tally:\n    def __init__(self): self.n = 0{}\n"
        "    def version(self): return {}"
    )
    for version in (1, 1, 2):
        notebook.run(cell.format("--cpus 1", "", version))
        assert notebook.value("tally.n") == 0
        notebook.run("tally.n = 7")
    notebook.eventually(
        f"{notebook.own('actors')}.query('state == \"alive\"').name.tolist() == ['tally']"
    )
    notebook.run(cell.format("--cpus 1 --keep-state", "; self.fresh = 1", 3))
    assert notebook.value("[tally.version(), tally.n, tally.fresh]") == [3, 7, 1]
    notebook.fails(cell.format("--cpus 1 --keep-state", "; 1 / 0", 4), "ZeroDivisionError")
    assert notebook.value("[tally.version(), tally.n]") == [3, 7]

    blocked = notebook.fails("%%remote --cpus 2 --timeout 2\nok = True", "RemoteTimeout")
    assert "the actor `tally` holds 1 CPU" in blocked.message
    notebook.run(cell.format("", "", 5))
    notebook.run("%%remote --cpus 2 --timeout 60\nok = True")


def test_a_cell_that_fails_leaves_no_actor(notebook):
    cell = notebook.fails(
        "%%actor needy\nclass Needy:\n    def __init__(self, size): ...", "IpyrayError"
    )
    assert "`Needy(...)`" in cell.message
    notebook.fails("%%actor huge --cpus 1 --replicas 3\nx = 1", "Unschedulable")
    assert notebook.value("{'needy', 'huge'} & globals().keys() == set()")
    notebook.eventually(f"{notebook.own('actors')}.query('state != \"dead\"').empty")


# Calls that closely follow each other share one Ray task, and behave as if they did not.
TALLY = """%%actor tally
import os, time, ray
class Tally:
    total = 0
    def add(self, n, *, pause=0):
        time.sleep(pause)
        self.total += n
        return self.total
    def task(self): return ray.get_runtime_context().get_task_id()
    def make(self, size): return bytes(size)
    def crash(self): os._exit(3)
"""


@pytest.mark.long
def test_each_call_runs_once_and_in_order_whatever_the_pause(notebook):
    notebook.run(TALLY)
    notebook.run(
        """import time
totals = [time.sleep(i % 25 / 2000) or tally.add(1) for i in range(100)]
sizes = [len(tally.make(size)) for size in [1, 200_000, 2, 2000, 300_000] * 3]
jobs = [tally.task.remote() for _ in range(50)]
tasks = {job.result() for job in jobs}"""
    )
    assert notebook.value("totals") == list(range(1, 101))
    assert notebook.value("sizes") == [1, 200_000, 2, 2000, 300_000] * 3
    assert notebook.value("len(tasks)") < 50


def test_a_call_in_a_task_that_stayed_can_be_cancelled_and_can_crash(notebook):
    notebook.run(TALLY)
    notebook.run("jobs = [tally.add.remote(1, pause=it) for it in (0.05, 60, 0)]\njobs[0].result()")
    assert notebook.value("[jobs[1].cancel(), jobs[2].result()]") == [True, 2]
    cell = notebook.fails("tally.add.remote(1, pause=0.05)\ntally.crash()", "ActorDied")
    assert "exit code 3" in cell.message
