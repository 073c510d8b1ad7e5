"""Hosts that are not as the simplest: odd paths, own environments, other users, and mishaps."""

import ast
import re
import shlex
import sys
import zipfile

import pytest

from tests.end_to_end.ssh import wheels
from tests.end_to_end.ssh.test_one_host import WHERE
from tests.end_to_end.ssh.test_several_hosts import nothing_is_left
from tests.harness import wait_for

pytestmark = pytest.mark.long
ODD_NAME = """-it's a "name" $HOME"""


@pytest.fixture
def notebook(machines):
    opened = machines.laptop.open_notebook()
    yield opened
    opened.attempt("%cluster stop -f")


def test_an_existing_environment_odd_paths_and_a_script_that_prints(machines, notebook, odd):
    (odd.home / ".bashrc").write_text(
        f"echo Welcome to the lab\nexport IPYRAY_HOME=~/{shlex.quote(ODD_NAME)}2\n"
    )
    environment = odd.home / ODD_NAME
    odd.as_user(
        "ada",
        shlex.join(
            [f"{sys.base_prefix}/bin/python3", "-m", "venv", "--without-pip", str(environment)]
        ),
    )
    packages = next(environment.glob("lib/*/site-packages"))
    zipfile.ZipFile(wheels.build_wheel(odd.folder, "tqdm", "1.0", "OLD = True")).extractall(
        packages
    )
    before = sorted(environment.rglob("*.py"))
    notebook.run(f"python = {ODD_NAME!r}")
    said = notebook.run("%cluster start --ssh odd --python $python --cpus 1", 300).stdout
    assert "A login script on odd prints `Welcome to the lab`" in said
    assert "Other versions: tqdm 1.0 (" in said
    assert re.search("Only in this notebook: .*matplotlib", said)
    assert notebook.run("%%remote\nimport tqdm\ntqdm.OLD", 60).result == "True"
    assert sorted(environment.rglob("*.py")) == before
    assert (odd.home / f"{ODD_NAME}2/clusters/odd").is_dir()


def test_two_clusters_and_two_users_share_a_host(machines, notebook, odd):
    others = [
        machines.laptop.open_notebook(),
        machines.laptop.open_notebook(env={"IPYRAY_HOME": str(machines.laptop.folder / "bobs")}),
    ]
    notebook.run("%cluster start --ssh odd --cpus 1", 300)
    others[0].run("%cluster start second --ssh odd --cpus 1", 300)
    others[1].run("%cluster start --ssh bob@odd --cpus 1", 400)
    who = "%remote (lambda os: (os.getuid(), os.environ['IPYRAY_PROCESS_OF']))(__import__('os'))"
    seen = [ast.literal_eval(one.run(who).result) for one in (notebook, *others)]
    assert [user for user, _ in seen] == [2001, 2001, 2002]
    assert len({cluster for _, cluster in seen}) == 3
    for other in others:
        other.run("%cluster stop")
    assert notebook.run(WHERE).result == "'odd'"


def test_a_head_that_dies_is_explained_and_started_again(machines, notebook, odd):
    notebook.run("%cluster start --ssh odd --cpus 1", 300)
    odd.kill(lambda line: "gcs/gcs_server" in line)
    wait_for(lambda: nothing_is_left(machines, ["odd"]))
    assert "GCS" in notebook.fails(WHERE, "ClusterLost").message
    assert str(odd.home) in notebook.run("%cluster logs -n 200").stdout
    assert "Started cluster `odd` on odd: 1 node, 1 CPU" in notebook.run("%cluster start").stdout


def test_a_host_that_is_off_is_only_forgotten_by_force(machines, odd):
    laptop = machines.laptop
    assert "Started cluster `odd` on odd" in laptop.ipyray("start", "--ssh", "odd", "--cpus", "1")
    odd.kill(lambda line: line.startswith("sshd"))
    refused = laptop.ipyray("stop", "odd", check=False)
    assert "odd refused the connection" in refused and "Add -f" in refused
    assert re.search(
        "problem +clusters +`odd`: the ssh link to odd is down",
        laptop.ipyray("doctor", check=False),
    )
    assert "runs until it is idle" in laptop.ipyray("stop", "odd", "-f")
    odd.start_sshd()
    assert "Found cluster `odd`" in laptop.ipyray("start", "--ssh", "odd")
    assert "Started cluster `odd`" in laptop.ipyray("restart", "odd")
    machines.discard("odd")  # and reinstalled
    machines.boot("odd")
    assert "Started cluster `odd`" in laptop.ipyray("start", "--ssh", "odd", "--cpus", "1")
    assert "Stopped cluster `odd`" in laptop.ipyray("stop", "odd")
    wait_for(lambda: nothing_is_left(machines, ["odd"]), 10)
