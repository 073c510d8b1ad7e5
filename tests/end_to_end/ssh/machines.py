"""A laptop, and hosts that it reaches only through a real OpenSSH server.

A host has a bare Python, and homes for the users ada and bob. It cannot see the laptop's folder,
this checkout or its environment, and gets packages only from two local folders.
"""

import functools
import os
import re
import secrets
import shlex
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from importlib import metadata
from pathlib import Path
from unittest import mock

import psutil

from tests import harness
from tests.end_to_end.network import hosts
from tests.end_to_end.ssh import wheels
from tests.harness import ROOT, Notebook, wait_for

USERS = {"ada": 2001, "bob": 2002}
PASSWORD = "open sesame"
_HASH = (  # of PASSWORD
    "$6$ipyray$iE67.waDy1EJP8uLf.usD.8IzdugqiUNsfCYeZo6"
    "fTvjaKMqYLoD0YzZWIPRs1osju8IFIMdvK9oTN3Y7bJrF."
)
SSHD = "/usr/sbin/sshd"


def why_not():
    """Empty if this process can make such machines."""
    return hosts.why_not() or ("" if Path(SSHD).exists() else "they need OpenSSH's server")


def make_key(path, passphrase=""):
    subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", passphrase, "-f", path], check=True)
    return Path(f"{path}.pub").read_text()


class Machines:
    """`ssh NAME` logs in as ada, with a key. Hosts boot on first use, as `machines[NAME]`.

    With `whole_environment`, the laptop has this Python as it is, and the hosts all its packages.
    """

    def __init__(self, names=("box", "worker1", "worker2"), *, whole_environment=False):
        self.root = Path(tempfile.mkdtemp(prefix="ipyray-hosts-", dir=wheels.CACHE.parent))
        self.root.chmod(0o755)
        everything = [distribution.name for distribution in metadata.distributions()]
        self.wheels = wheels.wheel_folder(
            everything if whole_environment else wheels.KERNEL_PACKAGES
        )
        self.more_wheels = self.root / "wheels"  # for a test's own
        self.more_wheels.mkdir()
        self.network = hosts.Network(self.root, ["laptop", *names])
        self.laptop = self.network.hosts["laptop"] = Laptop(self, whole_environment)

    def __getitem__(self, name):
        return self.network.hosts.get(name) or self.boot(name)

    def boot(self, name, **options):
        self.network.hosts[name] = SshHost(self, name, **options)
        return self.network.hosts[name]

    def discard(self, name):
        """With its disk. It boots as new, with another host key."""
        host = self.network.hosts.pop(name)
        host.power_off()
        for entry in host.folder.iterdir():  # The folder itself is a mount point on the others.
            shutil.rmtree(entry) if entry.is_dir() else entry.unlink()
        known = self.laptop.ssh_folder / "known_hosts"
        known.write_text(re.sub(rf"(?m)^{name},.*\n", "", known.read_text()))

    def close(self):
        for notebook in self.laptop.notebooks:
            notebook.close()
        self.network.close()
        shutil.rmtree(self.root, ignore_errors=True)


class _Machine(hosts.Host):
    def __init__(self, machines, name):
        super().__init__(machines.network, name)
        names = enumerate(machines.network.names, 1)
        self.put(
            "/etc/hosts",
            "127.0.0.1 localhost\n" + "".join(f"192.0.2.{n} {it}\n" for n, it in names),
        )
        # An unknown name is not asked of any name server.
        self.put("/etc/nsswitch.conf", "passwd: files\ngroup: files\nshadow: files\nhosts: files\n")

    def put(self, path, text):
        """Replaces a file of the system's, on this machine alone."""
        copy = self.folder / f"{Path(path).name}-{secrets.token_hex(4)}"
        copy.write_text(text)
        self.shell(shlex.join(["mount", "--bind", str(copy), path]))

    def commands(self):
        return [" ".join(process.info["cmdline"] or ()) for process in self.processes()]


class Laptop(_Machine):
    """`ssh_folder` is its ~/.ssh, and `interpreter` has `wheels.KERNEL_PACKAGES`."""

    def __init__(self, machines, whole_environment):
        super().__init__(machines, "laptop")
        self.notebooks = []
        self.interpreter = (
            Path(sys.executable) if whole_environment else wheels.small_python(self.folder / "venv")
        )
        (self.folder / "ipyray").mkdir()
        self.ssh_folder = self.folder / ".ssh"
        self.ssh_folder.mkdir(mode=0o700)
        self.public_key = make_key(self.ssh_folder / "id_ed25519")
        self.configure_ssh("")
        self.put("/etc/passwd", f"root:x:0:0::{self.folder}:/bin/bash\n")  # ssh ignores HOME
        self.env |= {
            "PIP_NO_INDEX": "1",
            "PIP_FIND_LINKS": str(machines.more_wheels),
            "PIP_DISABLE_PIP_VERSION_CHECK": "1",
            "UV_OFFLINE": "1",
            "SSH_AUTH_SOCK": "",
        }

    def configure_ssh(self, text):
        (self.ssh_folder / "config").write_text(f"{text}\nHost *\n  User ada\n")

    def ipyray(self, *words, **options):
        return self.run(self.interpreter, "-m", "ipyray", *words, **options)

    def open_notebook(self, name=None, env=None, *, load=True):
        """Its kernel runs here, and the test reaches it through Unix sockets."""
        sockets = str(self.folder / f"kernel-{secrets.token_hex(4)}")
        manager = functools.partial(harness.KernelManager, transport="ipc", ip=sockets)
        folder, env = (
            self.folder / (name or f"project{len(self.notebooks)}"),
            self.env | (env or {}),
        )
        with (
            mock.patch.object(harness, "KernelManager", manager),
            mock.patch.object(sys, "executable", str(self.interpreter)),
        ):
            python = self.python()
            self.notebooks.append(
                Notebook(env["IPYRAY_HOME"], folder, env=env, python=python, load=load)
            )
        return self.notebooks[-1]

    def kill_ssh(self):
        """Every ssh on the laptop."""
        self.kill(lambda line: line.startswith(("ssh ", "ssh: ", "/usr/bin/ssh ")))


class SshHost(_Machine):
    """With `homes`, a folder in `machines.root`, hosts share their homes as over NFS."""

    def __init__(self, machines, name, *, sshd=True, homes=None):
        super().__init__(machines, name)
        self.homes = homes or self.folder / "home"
        self.home = self.homes / "ada"
        self.log = self.folder / "sshd.log"
        self._make_users(machines)
        self._hide_the_laptop()
        cache = wheels.CACHE / "uv"  # Shared by all of ada's homes, which link to its files.
        cache.mkdir(exist_ok=True)
        os.chown(cache, USERS["ada"], USERS["ada"])
        self.login_env = {
            "PATH": f"{sys.base_prefix}/bin:/usr/bin:/bin",
            "UV_CACHE_DIR": str(cache),
        }
        self.key = self.folder / "host_key"
        if not self.key.exists():
            with (machines.laptop.ssh_folder / "known_hosts").open("a") as known:
                known.write(f"{name},{self.ip} {make_key(self.key)}")
        if sshd:
            self.start_sshd()

    def start_sshd(self, settings=""):
        """Again, if it runs. Open connections stay. `settings` come before the usual ones."""
        self.kill(lambda line: "[listener]" in line)
        variables = " ".join(f'"{key}={value}"' for key, value in self.login_env.items())
        config = self.folder / "sshd_config"
        config.write_text(
            f"{settings}\nHostKey {self.key}\nPidFile none\nStrictModes no\nLogLevel VERBOSE\n"
            "PasswordAuthentication no\nKbdInteractiveAuthentication no\n"
            f"Match User ada\nSetEnv {variables}\n"
            f'Match User bob\nSetEnv "PATH={self.login_env["PATH"]}"\n'
        )
        started = self.logged("Server listening on 0.0.0.0")
        with self.log.open("a") as log:
            self.start(SSHD, "-D", "-e", "-f", config, stdout=log, stderr=log)
        wait_for(lambda: self.logged("Server listening on 0.0.0.0") > started)

    def logged(self, text):
        """How often sshd has, such as "Accepted publickey" or "Failed password"."""
        return self.log.read_text().count(text) if self.log.exists() else 0

    def as_user(self, user, script):
        number = USERS[user]
        become = ["setpriv", f"--reuid={number}", f"--regid={number}", "--clear-groups"]
        return self.shell(shlex.join([*become, "sh", "-ec", script]))

    def left_running(self):
        """The users' processes, which include sshd's own for each open connection."""
        found = []
        for process in self.processes():
            try:
                if process.uids().real in USERS.values() and process.status() != "zombie":
                    found.append(" ".join(process.info["cmdline"] or ()))
            except psutil.Error:
                continue
        return found

    def _make_users(self, machines):
        added = {"/etc/passwd": "", "/etc/group": ""}
        for user, number in USERS.items():
            home = self.homes / user
            files = {
                ".ssh/authorized_keys": machines.laptop.public_key,
                ".config/uv/uv.toml": 'no-index = true\npython-downloads = "never"\n'
                f'find-links = ["{machines.wheels}", "{machines.more_wheels}"]\n',
            }
            if not home.exists():
                for name, text in files.items():
                    (home / name).parent.mkdir(parents=True)
                    (home / name).write_text(text)
                subprocess.run(["chown", "-R", f"{number}:{number}", home], check=True)
            added["/etc/passwd"] += f"{user}:{_HASH}:{number}:{number}::{home}:/bin/bash\n"
            added["/etc/group"] += f"{user}:x:{number}:\n"
        for path, lines in added.items():
            self.put(path, Path(path).read_text() + lines)

    def _hide_the_laptop(self):
        python, kept = shlex.quote(sys.base_prefix), shlex.quote(str(self.folder / "python"))
        hidden = shlex.join(map(str, [sys.prefix, ROOT, Path.home()]))
        own_packages = sysconfig.get_path("purelib", vars={"base": sys.base_prefix})
        self.shell(
            f"""mkdir -p {kept}; mount --bind {python} {kept}
            for folder in {hidden}; do
                [ ! -d "$folder" ] || mount -t tmpfs -o mode=755 none "$folder"
            done
            [ -x {python}/bin/python3 ] || {{ mkdir -p {python}; mount --bind {kept} {python}; }}
            umount {kept}
            [ ! -d {shlex.quote(own_packages)} ] || mount -t tmpfs none {shlex.quote(own_packages)}
            chmod 1777 /mnt; mount --bind /mnt /tmp
            mount -t tmpfs none /dev/shm; mount -t tmpfs -o mode=755 none /run; mkdir /run/sshd"""
        )
