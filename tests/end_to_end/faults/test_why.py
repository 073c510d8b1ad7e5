"""`%why`, the early warnings, the tables and the commands, on a real cluster."""

import os
import signal
import subprocess
import sys

import pytest

from benchmarks.faults.ours import ON_TARGET, shown
from ipyray_runtime import registry
from ipyray_runtime.registry import processes
from tests.harness import command, wait_for


def test_before_any_cluster_it_starts_none(open_notebook):
    notebook = open_notebook()
    assert "Nothing has failed" in notebook.run("%why").stdout
    assert "nothing named `x`" in notebook.attempt("%why x").stderr
    assert "did you mean --report" in notebook.attempt("%why --reprot a.html").stderr
    assert notebook.cluster() is None
    assert "no record" in command(notebook.home, "why", check=False).stderr


def test_a_crash_in_a_notebook_function_quotes_its_cell_and_last_output(bench):
    notebook = bench.notebook
    notebook.run("import ctypes\ndef peek():\n    return ctypes.string_at(0)")
    notebook.fails("%%remote\nimport time\nprint('epoch 4'); time.sleep(0.3)\npeek()", "WorkerDied")
    why = notebook.run("%why").stdout
    assert "line 3, in peek: return ctypes.string_at(0)" in why
    assert "line 4: peek()" in why and "epoch 4" in why


def test_the_last_failure_is_the_one_just_seen(bench):
    notebook = bench.notebook
    notebook.run("%%remote doomed --bg\nimport os; os._exit(7)")
    notebook.eventually("doomed.done()")
    notebook.fails("%%remote\n1 / 0", "ZeroDivisionError")
    assert "ZeroDivisionError" in notebook.run("%why").stdout
    notebook.fails("%%remote --cpus 99\npass", "Unschedulable")
    assert notebook.value("ipyray.why().cause") == "unschedulable"
    notebook.fails("doomed.result()", "WorkerDied")
    assert "exit code 7" in notebook.run("%why").stdout


@pytest.mark.long
def test_work_that_an_idle_actor_blocks_is_warned_once_and_explained(bench):
    notebook = bench.notebook
    notebook.run("%%actor tally --resources licence=1\ntotal = 0")
    cell = notebook.run("%%remote fit --bg --resources licence=1\n41 + 1")
    notebook.wait_until(lambda: "%actor kill tally" in shown(cell))
    assert "`tally`" in notebook.run("%why fit").stdout
    assert "is alive" in notebook.run("%why tally").stdout
    notebook.run("%actor kill tally")
    assert notebook.value("fit.result(60)") == 42
    assert shown(cell).count("never gives way") == 1
    assert "finished" in notebook.run("%why fit").stdout
    assert "killed on request" in notebook.run("%why tally").stdout


@pytest.mark.skipif(os.geteuid() and sys.platform != "linux", reason="py-spy needs root here")
def test_a_running_job_shows_its_live_stack(bench):
    notebook = bench.notebook
    notebook.run("%%remote slow --bg\nimport time\ndef dawdle():\n    time.sleep(900)\ndawdle()")
    notebook.eventually("'line 4, in dawdle: time.sleep(900)' in str(ipyray.why('slow'))")
    notebook.run("slow.cancel()")
    assert "cancelled" in notebook.run("%why slow").stdout


@pytest.mark.long
def test_an_idle_actor_short_of_files_warns_its_next_caller_once(bench):
    notebook = bench.notebook
    defined = notebook.run(
        f"%%actor leaky {ON_TARGET}\nimport os, resource as r\n"
        "r.setrlimit(r.RLIMIT_NOFILE, (300, r.getrlimit(r.RLIMIT_NOFILE)[1]))\n"
        "held = [os.open(os.devnull, 0) for _ in range(270 - len(os.listdir('/dev/fd')))]\n"
        "def ping(): pass"
    )
    notebook.eventually("ipyray.cluster().events().detail.str.contains('limit: 300').any()")
    calls = [notebook.run("leaky.ping()") for _ in range(3)]
    text = "".join(cell.stdout + cell.stderr for cell in (defined, *calls))
    assert text.count("Open files are running out: `leaky`") == 1 and "limit of 300" in text
    [row] = [row for row in bench.rows("nodes") if row["name"] == bench.node]
    assert row["open_files_limit"] == 300 and row["open_files"] >= 260
    notebook.run("%actor kill leaky")


@pytest.mark.long
def test_plain_rays_actors_and_objects_are_shown_and_normal_exits_folded(bench):
    notebook = bench.notebook
    notebook.run(
        "%%actor host\nimport ray\nbig = ray.put(bytes(3_000_000))\n"
        "@ray.remote(num_cpus=0)\nclass Helper:\n    def ping(self): pass\n"
        "helpers = [Helper.remote() for _ in range(2)]\n"
        "ray.get([helper.ping.remote() for helper in helpers])\n"
        "def dismiss():\n    for helper in helpers: ray.kill(helper)"
    )

    def helpers(state):
        rows = bench.rows("actors")
        return [row for row in rows if (row["class_name"], row["state"]) == ("Helper", state)]

    wait_for(lambda: len(helpers("alive")) == 2)
    assert all(row["owner"]["notebook"] == notebook.path for row in helpers("alive"))
    wait_for(lambda: [row["size"] // 10**6 for row in bench.rows("ray_objects")].count(3) == 1)
    notebook.run("host.dismiss()")
    wait_for(lambda: len(helpers("dead")) == 2)
    keys = {row["incident"] for row in helpers("dead")}
    wait_for(lambda: {row["id"] for row in bench.rows("incidents") if row["normal"]} >= keys)
    assert bench.rows("samples")
    notebook.run("%actor kill host")


@pytest.mark.long
def test_a_fully_loaded_machine_loses_no_node_and_gets_no_false_warning(bench):
    def alive():
        return {row["name"] for row in bench.rows("nodes") if row["state"] == "alive"}

    wait_for(lambda: bench.node in alive())
    before = {"head", "worker-1", bench.node}
    spin = "import time\nend = time.time() + 6\nwhile time.time() < end: pass"
    spinners = [subprocess.Popen([sys.executable, "-Sc", spin]) for _ in range(4 * os.cpu_count())]
    cell = bench.notebook.run(f"%%remote {ON_TARGET}\n{spin}")
    assert [spinner.wait() for spinner in spinners] == [0] * len(spinners)
    assert cell.stderr == "" and alive() >= before


def test_a_value_goes_with_its_node_and_is_no_longer_listed(bench):
    notebook = bench.notebook
    notebook.run(f"%%remote --keep replay {ON_TARGET}\nreplay = bytes(2_000_000)")
    assert "replay" in notebook.value("list(ipyray.cluster().objects().name)")
    lost, bench.node = bench.node, ""
    notebook.run(f"%cluster kill-node {lost}")
    notebook.eventually("'replay' not in list(ipyray.cluster().objects().name)")
    assert lost in notebook.fails("replay.get()", "ObjectLost").message
    assert "ended on request" in notebook.run("%why replay").stdout


def test_an_actor_outlives_its_gateway_and_a_value_says_that_it_did_not(bench):
    notebook = bench.notebook
    notebook.run("%%remote --keep table\ntable = bytes(200_000)")
    notebook.run("%%actor lasting\ntotal = 0")
    notebook.run("lasting.total = 5")
    gateway = notebook.cluster().gateway
    gateway.signal(signal.SIGKILL)
    wait_for(lambda: notebook.cluster().gateway != gateway)
    assert "was replaced" in notebook.run("%cluster start").stdout
    assert notebook.value("lasting.total") == 5
    assert "the gateway, which held it" in notebook.fails("table.get()", "ObjectLost").message
    assert "`table`" in notebook.fails("%%remote\nlen(table)", "ObjectLost").message
    assert "killed by SIGKILL" in notebook.run("%why table").stdout
    notebook.run("%actor kill lasting")


def test_the_record_and_a_report_outlive_the_cluster_and_hold_no_secret(bench):
    notebook, cluster = bench.notebook, bench.notebook.cluster()
    secrets = [cluster.token, cluster.ray_token_file.read_text(), "hunter2"]
    notebook.run(f"told = {' '.join(secrets[:2])!r} + ' password=hunter2 <b>x</b>'")
    leak = "import os, time\nprint(told); time.sleep(0.3)\nos._exit(5)"
    notebook.fails(f"%%remote\n{leak}", "WorkerDied")
    assert "is running" in command(notebook.home, "doctor", check=False).stdout
    notebook.run("%cluster stop")

    assert "exit code 5" in notebook.run('%why --report "bug report.html"').stdout
    from_command = notebook.folder / "command.html"
    assert "exit code 5" in command(notebook.home, "why", "--report", str(from_command)).stdout
    for report in (notebook.folder / "bug report.html", from_command):
        html = report.read_text()
        assert "exit code 5" in html and "&lt;b&gt;x" in html and "<svg" in html
        assert not [secret for secret in secrets if secret in html]


@pytest.mark.long
def test_doctor_finds_a_stale_cluster(home):
    command(home, "start", "--cpus", "1")
    processes.end_processes_of(registry.read(home / "clusters/default").id)
    done = command(home, "doctor", check=False)
    assert done.returncode == 1 and "`default` is stale" in done.stdout
    for topic in ("versions", "open files", "memory", "panel"):
        assert topic in done.stdout
