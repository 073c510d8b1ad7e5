"""Each way in which a start fails names its cause, and leaves nothing running."""

import contextlib
import sys
from pathlib import Path

import pytest

from tests.end_to_end.ssh.machines import make_key
from tests.end_to_end.ssh.test_several_hosts import nothing_is_left
from tests.harness import wait_for


@pytest.fixture(scope="module")
def notebook(machines):
    return machines.laptop.open_notebook()


def failure(machines, notebook, hosts="odd", flags=""):
    cell = notebook.fails(f"%cluster start --ssh {hosts} {flags}", "IpyrayError", 300)
    wait_for(lambda: nothing_is_left(machines, set(machines.network.hosts) - {"laptop"}), 10)
    after = notebook.fails("%remote 1", "ClusterLost")
    assert "failed: " + cell.message.splitlines()[0] in after.message
    assert notebook.run("%cluster list").stdout == "No cluster is running.\n"
    return cell.message


def test_an_unknown_host(machines, notebook):
    assert "the host `nowhere` is unknown" in failure(machines, notebook, "nowhere")


def test_a_host_without_sshd_on_that_port(machines, notebook, odd):
    assert "odd:23 refused the connection" in failure(machines, notebook, "odd:23")


@pytest.mark.parametrize(
    "name", ["-oProxyCommand=touch {}", "odd touch {}", "odd'; touch {}; '", 'odd"$(touch {})']
)
def test_a_hosts_name_stays_text(machines, notebook, name):
    trace = machines.laptop.folder / "trace"
    notebook.run(f"name = {name.format(trace)!r}")
    message = failure(machines, notebook, "$name")
    assert f"`{name.format(trace)}`" in message
    assert not trace.exists()


def test_a_changed_host_key(machines, notebook, odd):
    machines.laptop.configure_ssh("StrictHostKeyChecking no")
    make_key(other := odd.folder / "other_key")
    odd.key = other
    odd.start_sshd()
    assert "the host key of odd has changed" in failure(machines, notebook)


def test_an_unknown_host_key_is_not_accepted_unasked(machines, notebook, odd):
    known = machines.laptop.folder / "no_known_hosts"
    machines.laptop.configure_ssh(f"UserKnownHostsFile {known}")
    assert "host key of odd is not known" in failure(machines, notebook)
    assert not known.exists()


def test_a_refused_key_is_offered_once(machines, notebook, odd):
    (odd.home / ".ssh/authorized_keys").write_text("")
    assert "odd refused your ssh key" in failure(machines, notebook)
    assert odd.logged("Connection from") == 1


def test_no_suitable_python(machines, notebook, odd):
    for folder in {Path(sys.base_prefix, "bin"), Path("/usr/bin"), Path("/usr/local/bin")}:
        for python in {it.resolve() for it in folder.glob("python3*")}:
            odd.shell(f"[ ! -e {python} ] || mount --bind /dev/null {python}")
    version = "{}.{}".format(*sys.version_info)
    assert f"odd has no Python {version}" in failure(machines, notebook)
    assert "there is no Python at -x y on odd" in failure(
        machines, notebook, flags="--python='-x y'"
    )


@pytest.mark.long
@pytest.mark.parametrize(
    ("options", "cause"),
    [("ro", "is read-only"), ("size=4k", "is full"), ("size=60m", "is full")],
    ids=["read-only", "full", "filled by the install"],
)
def test_a_home_that_cannot_be_written(machines, notebook, odd, options, cause):
    folder = odd.home / ".local"
    odd.shell(f"mkdir {folder}; mount -t tmpfs -o {options} none {folder}")
    if options == "size=4k":
        odd.shell(f"head -c 4096 /dev/zero > {folder}/filler")
    assert f"the disk for ipyray's files on odd {cause}" in failure(machines, notebook)


def test_a_failed_install(machines, notebook, odd):
    (odd.home / ".config/uv/uv.toml").write_text("no-index = true\n")
    message = failure(machines, notebook)
    assert "on odd: the install of ray, which ipyray needs, failed" in message
    assert "uv said: " in message


def test_a_login_script_that_exits(machines, notebook, odd):
    (odd.home / ".bashrc").write_text("echo Your account has expired; exit\n")
    message = failure(machines, notebook)
    assert "a login script on odd ended the login" in message
    assert "Your account has expired" in message


@pytest.mark.long
def test_a_login_script_that_waits(machines, notebook, odd):
    (odd.home / ".bashrc").write_text("printf 'Update now? [y/n] '; read answer\n")
    notebook.run("import ipyray_runtime.ssh.shell as shell; shell.LOGIN_SCRIPT_SECONDS = 3")
    message = failure(machines, notebook)
    notebook.run("shell.LOGIN_SCRIPT_SECONDS = 20")
    assert "a login script on odd has not run ipyray's command after 3 s" in message
    assert "Update now? [y/n]" in message


@pytest.mark.long
def test_an_sshd_that_forwards_nothing(machines, notebook, odd):
    odd.start_sshd("DisableForwarding yes")
    assert "the sshd on odd does not forward connections" in failure(machines, notebook)


@pytest.mark.long
def test_hosts_that_cannot_reach_each_other_or_only_in_public(machines, notebook, odd):
    box = machines["box"]
    with contextlib.ExitStack() as mend:
        odd.shell(f"ip route add prohibit {box.ip}")
        assert "cannot reach" in (message := failure(machines, notebook, "box,odd"))
        assert "odd" in message and "192.0.2." in message
        # Public by its number. The switch has no way out.
        for host, address in ((machines.laptop, 1), (box, 2), (odd, 3)):
            host.shell(f"ip address add 11.0.0.{address}/24 dev eth0")
            mend.callback(host.shell, f"ip address del 11.0.0.{address}/24 dev eth0")
        odd.shell(f"ip address del {odd.ip}/24 dev eth0")
        machines.laptop.configure_ssh("Host odd\n  HostName 11.0.0.3\n  HostKeyAlias odd")
        assert "on odd: its only addresses are public" in failure(machines, notebook, "box,odd")
        notebook.run("%cluster start --ssh box,odd --cpus 1 --allow-public", 300)
        assert notebook.value("sorted(ipyray.cluster().nodes().address)") == [
            "11.0.0.2",
            "11.0.0.3",
        ]
        notebook.run("%cluster stop")


@pytest.mark.long
def test_an_interrupted_start(machines, notebook, odd):
    cell = notebook.submit("%cluster start --ssh odd")
    notebook.wait_until(lambda: any("gcs_server" in it for it in odd.left_running()), 200)
    notebook.interrupt()
    assert notebook.finish(cell).error == "KeyboardInterrupt"
    wait_for(lambda: nothing_is_left(machines, ["odd"]), 20)
    assert "it was interrupted" in notebook.fails("%remote 1", "ClusterLost").message


@pytest.mark.long
def test_after_a_failed_attach_the_next_cell_says_so_and_runs_here(machines):
    notebook = machines.laptop.open_notebook()
    notebook.fails("%cluster attach 127.0.0.1:1", "IpyrayError")
    said = notebook.run("%remote 1").stdout
    notebook.run("%cluster stop")
    assert said.startswith("The attach failed: nothing listens at 127.0.0.1:1")
    assert "Started cluster `default`" in said
