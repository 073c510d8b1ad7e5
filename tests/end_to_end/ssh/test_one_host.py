"""From a host with a bare Python to all of ipyray. The tests share one cluster."""

import json
import re

import pytest

from tests.end_to_end.ssh import wheels
from tests.harness import ROOT, wait_for

WHERE = "%remote __import__('socket').gethostname()"


@pytest.fixture(scope="module")
def notebook(machines):
    machines["box"]
    opened = machines.laptop.open_notebook()
    opened.greeting = opened.run("%cluster start --ssh ada@box --cpus 2 --resources disk=3", 300)
    yield opened
    opened.attempt("%cluster stop -f")


@pytest.mark.long
def test_the_quickstart_runs_there(notebook):
    assert notebook.greeting.stdout.startswith("Started cluster `box` on ada@box: 1 node, 2 CPUs")
    assert "disk=3" in notebook.greeting.stdout
    assert notebook.greeting.stderr == ""
    assert notebook.run(WHERE).result == "'box'"
    run_quickstart(notebook)


def run_quickstart(notebook):
    for cell in json.loads((ROOT / "notebooks/01-quickstart.ipynb").read_text())["cells"]:
        source = re.sub(r"(?m)^%cluster (start|stop).*", "", "".join(cell["source"]))
        if cell["cell_type"] == "code":
            notebook.run(source, 300)


def test_an_actor_a_sweep_the_views_and_why(notebook):
    check_the_features(notebook, "head")


def check_the_features(notebook, node):
    notebook.run(
        f"%%actor counter --node {node}\nclass Counter:\n    n = 0\n"
        "    def add(self):\n        self.n += 1\n        return self.n"
    )
    assert notebook.value("[counter.add(), counter.add()]") == [1, 2]
    notebook.run("%actor kill counter")
    notebook.run(
        "%%tune squares --metric y --mode min\nx = tune.grid_search([3, 1, 2])\ntune.report(y=x*x)"
    )
    assert notebook.value("squares.best.config") == {"x": 1}
    assert any(node in shown.get("text/plain", "") for shown in notebook.run("%cluster").displays)
    crash = f"%%remote --node {node}\nimport ctypes\nctypes.string_at(0)"
    assert "SIGSEGV" in notebook.fails(crash, "WorkerDied").message
    why = notebook.run("%why")
    assert "SIGSEGV" in why.stdout + str(why.displays)


def test_it_listens_only_on_loopback_and_no_other_user_reaches_it(notebook, machines):
    box, record = machines["box"], notebook.cluster("box")
    listening = [line.split()[3] for line in box.shell("ss -Htln").splitlines()]
    assert {it for it in listening if "127.0.0.1" not in it} <= {"0.0.0.0:22", "[::]:22"}
    connect = (
        f"import socket; print(socket.socket(socket.AF_UNIX).connect_ex('{record.launch.target}'))"
    )
    assert box.as_user("ada", f'python3 -c "{connect}"') == "0\n"
    assert box.as_user("bob", f'python3 -c "{connect}"') == "13\n"  # permission denied
    assert box.as_user("bob", f"cat {box.home}/.local/state/ipyray/clusters/*/* 2>&- || :") == ""
    tokens = [record.token, box.shell("cat /tmp/ipyray-*/ray-token")]
    arguments = "\n".join(box.commands() + machines.laptop.commands())
    assert [token for token in tokens if token in arguments] == []


@pytest.mark.long
def test_the_next_cell_has_what_pip_has_installed(notebook, machines):
    wheels.build_wheel(machines.more_wheels, "abacus", "1.0", "BEADS = 10")
    wheels.build_wheel(machines.more_wheels, "abacus", "2.0", "BEADS = 20")
    wheels.build_wheel(machines.laptop.folder / "private", "only_here", "1.0", "")
    sent = wheels.build_wheel(machines.laptop.folder / "private", "from_a_file", "1.0", "N = 7")
    notebook.run(f"%pip install -q abacus==1.0 only_here {sent} -f {sent.parent}")
    cell = notebook.run("%%remote\nimport abacus, from_a_file\nabacus.BEADS, from_a_file.N")
    assert cell.result == "(10, 7)"
    assert cell.stdout.count("Not installed on ada@box: only-here 1.0.") == 1
    notebook.run("%pip uninstall -qy abacus only_here from_a_file")
    notebook.fails("%%remote --isolate\nimport abacus", "ModuleNotFoundError")


def test_the_tunnel_comes_back_by_itself(notebook, machines):
    logins = machines["box"].logged("Accepted publickey")
    notebook.run("%%remote --bg job\nimport time\ntime.sleep(1)\n6 * 7")
    machines.laptop.kill_ssh()
    wait_for(lambda: machines["box"].logged("Accepted publickey") == logins + 1)
    assert notebook.value("job.result()") == 42
    machines.laptop.kill(lambda line: "tunnel_process" in line)
    machines.laptop.kill_ssh()
    assert notebook.run(WHERE).result == "'box'"


def test_a_restarted_kernel_rejoins_with_no_new_login(notebook, machines):
    logins = machines["box"].logged("Accepted publickey")
    notebook.restart()
    assert "Rejoined cluster `box`" in notebook.run(WHERE).stdout
    again = notebook.run("%cluster start --ssh ada@box --cpus 1").stdout
    assert "Rejoined cluster `box` on ada@box" in again
    assert "--cpus is 2, not 1" in again
    assert machines["box"].logged("Accepted publickey") == logins


def test_list_logs_and_doctor(notebook, machines):
    assert re.search(r"box \* +ssh +running .* ada@box", notebook.run("%cluster list").stdout)
    assert "/records/box/" in notebook.run("%cluster logs").stdout
    findings = machines.laptop.ipyray("doctor", check=False)
    assert re.search("ok +clusters +`box` is running on ada@box", findings)
    assert f"on ada@box: {machines['box'].home}/.local/state/ipyray has" in findings


@pytest.mark.long
def test_a_name_that_runs_elsewhere_is_an_error(notebook, machines):
    other = machines.laptop.open_notebook()
    taken = other.fails("ipyray.start('box', ssh='worker1')", "IpyrayError")
    assert "`box` is running on ada@box" in taken.message


@pytest.mark.long
def test_a_restart_reuses_the_login_and_the_environment(notebook, machines):
    box = machines["box"]
    (state,) = box.home.glob(".local/state/ipyray/environments/*/installed.json")
    notebook.run(WHERE)
    before = box.logged("Accepted publickey"), state.stat().st_mtime, notebook.cluster("box").id
    restart = "ipyray.restart(ssh='ada@box', python=None, allow_public=False, workdir=None)"
    started = notebook.run(restart).stdout
    assert "2 CPUs" in started
    assert notebook.run(WHERE).result == "'box'"
    assert (box.logged("Accepted publickey"), state.stat().st_mtime) == before[:2]
    assert notebook.cluster("box").id != before[2]
