"""Questions in the notebook, the user's own ssh settings, and logins that nobody attends."""

import queue
import time

import pytest

from tests.end_to_end.ssh.machines import PASSWORD, make_key
from tests.end_to_end.ssh.test_one_host import WHERE
from tests.end_to_end.ssh.test_several_hosts import nothing_is_left
from tests.harness import Cell, wait_for

VISIT = """
from ipyray.session.asking import PresentUser
from ipyray_runtime.ssh.login import logged_in
with logged_in("odd", PresentUser()) as shell:
    print(shell.run(["whoami"]), shell.run(["hostname"]), sep="", end="")
"""


@pytest.fixture(scope="module")
def notebook(machines):
    return machines.laptop.open_notebook()


def answering(notebook, code, *answers, timeout=300):
    """As a front end that takes input. The cell's `asked` has each prompt, and if it is hidden."""
    cell, left = Cell(notebook.client.execute(code, stop_on_error=False)), list(answers)
    notebook._cells[cell.id], cell.asked = cell, []

    def answer():
        try:
            request = notebook.client.get_stdin_msg(timeout=0)["content"]
        except queue.Empty:
            return cell.idle
        cell.asked.append((request["prompt"], request["password"]))
        assert left, cell.asked
        notebook.client.input(left.pop(0))
        return False

    notebook.wait_until(answer, timeout)
    return cell


def test_a_host_key_a_passphrase_and_a_password_are_each_asked_once(machines, notebook, odd):
    folder = machines.laptop.folder
    (odd.home / ".ssh/authorized_keys").write_text(make_key(folder / "locked", "let me in"))
    machines.laptop.configure_ssh(f"IdentityFile {folder}/locked\nUserKnownHostsFile {folder}/new")
    odd.start_sshd("PasswordAuthentication yes\nAuthenticationMethods publickey,password")
    declined = answering(notebook, VISIT, "no")
    assert "was not accepted" in declined.message
    cell = answering(notebook, VISIT, "yes", "let me in", PASSWORD)
    assert cell.stdout == "ada\nodd\n"
    assert [hidden for _, hidden in cell.asked] == [False, True, True]
    assert "fingerprint" in cell.asked[0][0]
    assert machines.laptop.shell(f"grep -rlsF '{PASSWORD}' {folder}/ipyray || :") == ""


def test_a_wrong_password_is_not_asked_again(machines, notebook, odd):
    (odd.home / ".ssh/authorized_keys").write_text("")
    odd.start_sshd("PasswordAuthentication yes")
    assert "odd refused the login" in answering(notebook, VISIT, "wrong").message
    assert "odd refused the login" in notebook.fails(VISIT, "IpyrayError").message
    assert odd.logged("Failed password") == 1


def test_a_jump_host_an_agent_and_settings_for_a_terminal(machines, notebook, odd):
    laptop, box = machines.laptop, machines["box"]
    (odd.home / ".ssh/authorized_keys").write_text(make_key(laptop.folder / "in_agent"))
    agent = laptop.folder / "agent"
    laptop.run("ssh-agent", "-a", agent)
    laptop.run("ssh-add", laptop.folder / "in_agent", env={"SSH_AUTH_SOCK": str(agent)})
    laptop.configure_ssh(
        f"Host odd\n ProxyJump box\n IdentityAgent {agent}\n RemoteCommand tmux\n RequestTTY force"
    )
    assert notebook.run(VISIT).stdout == "ada\nodd\n"
    assert odd.logged(f"Accepted publickey for ada from {box.ip}") == 1
    laptop.kill(lambda line: line.startswith("ssh-agent"))


def test_a_jump_host_gets_no_empty_password_when_nobody_is_there(machines, notebook, odd):
    (odd.home / ".ssh/authorized_keys").write_text("")
    odd.start_sshd("PasswordAuthentication yes")
    machines.laptop.configure_ssh("Host box\n ProxyJump odd")
    cell = notebook.fails("%cluster start --ssh box", "IpyrayError")
    assert "there is nobody to ask" in cell.message
    assert odd.logged("Failed password") + odd.logged("Failed none") == 0


def test_the_users_shared_connection_is_used_and_left_open(machines, notebook, odd):
    laptop = machines.laptop
    laptop.configure_ssh("ControlPath ~/.ssh/%h")
    laptop.run("ssh", "-MfN", "odd")
    (odd.home / ".ssh/authorized_keys").write_text("")
    assert notebook.run(VISIT).stdout == "ada\nodd\n"
    laptop.run("ssh", "-O", "exit", "odd")  # which fails if it has gone
    assert odd.logged("Connection from") == 1


@pytest.mark.long
def test_after_an_outage_the_next_cell_asks_and_a_refusal_is_final(machines, notebook, odd):
    (odd.home / ".ssh/authorized_keys").write_text("")
    odd.start_sshd("PasswordAuthentication yes")
    assert answering(notebook, "%cluster start --ssh odd --cpus 1", PASSWORD).error is None
    assert answering(notebook, WHERE).result == "'odd'"

    machines.laptop.kill_ssh()
    wait_for(lambda: odd.logged("Connection from") == 2)
    time.sleep(12)  # two of the tunnel's longest pauses
    assert (odd.logged("Connection from"), odd.logged("Failed password")) == (2, 0)
    assert answering(notebook, WHERE, PASSWORD).result == "'odd'"

    machines.laptop.kill_ssh()
    refused = answering(notebook, WHERE, "wrong")
    assert (refused.error, "the ssh link to cluster `odd`" in refused.message) == (
        "ClusterLost",
        True,
    )
    attempts = odd.logged("Connection from")
    assert answering(notebook, WHERE).error == "ClusterLost"
    assert odd.logged("Connection from") == attempts

    assert "Rejoined" in answering(notebook, "%cluster start odd", PASSWORD).stdout
    assert answering(notebook, WHERE).result == "'odd'"
    notebook.run("%cluster stop")
    wait_for(lambda: nothing_is_left(machines, ["odd"]), 10)
