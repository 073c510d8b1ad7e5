"""Machines made of Linux namespaces, on a switch of their own that has no route out."""

import contextlib
import json
import os
import shlex
import signal
import subprocess
import sys
import sysconfig
from pathlib import Path

import psutil

from tests.harness import wait_for

_IDLE = "while :; do sleep 1000 & wait; done"  # a shell, so that orphans are reaped
# What a node need not have. Python files that name paths go too, as pip rewrites them.
_NOT_ON_NODES = [
    *("ipyray", "_editable", "__editable__", "__pycache__", "cloudpickle", "humanfriendly"),
    *("ipykernel", "ipython", "optuna", "threadpoolctl", "traitlets", "xxhash"),
]


def why_not():
    """Empty if this process can make hosts."""
    try:
        trial = "ip link add one type bridge && ip link add two type veth"
        options = ["--net", "--mount", "--uts", "--pid", "--fork", "--mount-proc"]
        subprocess.run(["unshare", *options, "sh", "-c", trial], check=True, capture_output=True)
    except (OSError, subprocess.CalledProcessError):
        return "tests on separate hosts need root on Linux, with iproute2 and util-linux"
    return ""


class Namespaces:
    """Its first process holds them. Killing that ends every process inside."""

    def __init__(self):
        options = ["--net", "--mount", "--uts", "--pid", "--kill-child", "--mount-proc"]
        self._holder = subprocess.Popen(
            ["setpriv", "--pdeathsig=KILL", "unshare", *options, "bash", "-c", f"echo; {_IDLE}"],
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
        )
        with self._holder.stdout as ready:
            ready.readline()
        (first,) = psutil.Process(self._holder.pid).children()
        self.pid = first.pid
        self.enter = ["nsenter", f"--target={self.pid}", "--net", "--mount", "--uts", "--pid"]

    def shell(self, script):
        done = subprocess.run([*self.enter, "sh", "-ec", script], capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout

    @property
    def is_on(self):
        return self._holder.poll() is None

    def power_off(self):
        if self.is_on:
            os.kill(self.pid, signal.SIGKILL)
            self._holder.wait(60)


class Network:
    def __init__(self, root, names):
        self.root = root
        self.names = names
        for name in names:
            (root / name).mkdir()
        self.switch = Namespaces()
        self.switch.shell("ip link add switch type bridge; ip link set switch up")
        self.hosts = {}

    def boot(self, name):
        self.hosts[name] = Host(self, name)
        return self.hosts[name]

    def close(self):
        for machine in (*self.hosts.values(), self.switch):
            machine.power_off()


class Host(Namespaces):
    """It has its own address, name, processes and folder, and cannot see the others' folders."""

    def __init__(self, network, name):
        super().__init__()
        number = network.names.index(name) + 1
        self.name, self.ip = name, f"192.0.2.{number}"
        self.folder = network.root / name
        self._switch, self._port = network.switch, f"port{self.pid}"
        temp = self.folder / f"temp-{self.pid}"
        temp.mkdir()
        mac = f"02:00:00:00:00:{number:02x}"
        link = ["link", "add", self._port, "netns", str(self._switch.pid), "type", "veth"]
        peer = ["peer", "name", "eth0", "address", mac, "netns", str(self.pid)]
        subprocess.run(["nsenter", f"--target={self.pid}", "--net", "ip", *link, *peer], check=True)
        self._switch.shell(f"ip link set {self._port} master switch up")
        hidden = [network.root / other for other in network.names if other != name]
        self.shell(
            f"""echo {name} > /proc/sys/kernel/hostname
            ip link set lo up; ip address add {self.ip}/24 dev eth0; ip link set eth0 up
            mount --bind {shlex.quote(str(temp))} /mnt
            for other in {shlex.join(map(str, hidden))}; do mount -t tmpfs none "$other"; done"""
        )
        assert "default" not in self.shell("ip route")
        self.env = {
            "PATH": os.environ["PATH"],
            "HOME": str(self.folder),
            "IPYRAY_HOME": str(self.folder / "ipyray"),
            "TMPDIR": "/mnt",  # short, for Ray's sockets
            "RAY_TMPDIR": "/mnt",
            "RAY_USAGE_STATS_ENABLED": "0",
        }

    def start(self, *words, env=None, **options):
        command = [*self.enter, f"--wdns={self.folder}", *map(str, words)]
        # Linux shares the CPUs among sessions, and a raylet gives its agent only 15 s to start.
        options |= {"start_new_session": True, "stdin": subprocess.DEVNULL, "text": True}
        return subprocess.Popen(command, env=self.env | (env or {}), **options)

    def run(self, *words, env=None, check=True):
        """Its output goes through a file, since a pipe would wait for the daemons it starts."""
        log = self.folder / "last-command.log"
        with log.open("w") as output:
            code = self.start(*words, env=env, stdout=output, stderr=output).wait(200)
        assert not check or code == 0, log.read_text()
        return log.read_text()

    def ipyray(self, *words, **options):
        return self.run(sys.executable, "-m", "ipyray", *words, **options)

    def python(self):
        """An interpreter on this host, for a kernel. An interrupt must not end `nsenter`."""
        path = self.folder / f"python-{self.pid}"
        enter = shlex.join([*self.enter, "--wd=.", sys.executable])
        path.write_text(f"#!/bin/sh\ntrap '' INT\nunset JPY_PARENT_PID\nexec {enter} \"$@\"\n")
        path.chmod(0o755)
        return str(path)

    def processes(self):
        if not self.is_on:
            return
        namespace = Path(f"/proc/{self.pid}/ns/pid").readlink()
        for process in psutil.process_iter(["cmdline"]):
            try:
                if Path(f"/proc/{process.pid}/ns/pid").readlink() == namespace:
                    yield process
            except OSError:
                continue

    def kill(self, chosen):
        """Those of this host's processes whose command line `chosen` accepts."""
        found = [one for one in self.processes() if chosen(" ".join(one.info["cmdline"] or ()))]
        for process in found:
            with contextlib.suppress(psutil.NoSuchProcess):  # It ended with an earlier one.
                process.kill()
        wait_for(lambda: not any(process.is_running() for process in found))

    def cut_off(self):
        """Packets vanish, and the host is not told."""
        self._switch.shell(f"ip link set {self._port} nomaster")

    def reconnect(self):
        self._switch.shell(f"ip link set {self._port} master switch")

    def bytes_sent(self):
        (port,) = json.loads(self._switch.shell(f"ip -json -stats link show {self._port}"))
        return port["stats64"]["rx"]["bytes"]


def bare_python(folder):
    """An environment with Ray and the user's libraries, but no ipyray nor what only it needs."""
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", folder], check=True)
    packages = next(folder.glob("lib/*/site-packages"))
    for entry in Path(sysconfig.get_path("purelib")).iterdir():
        if entry.suffix != ".pth" and not entry.name.lower().startswith(tuple(_NOT_ON_NODES)):
            (packages / entry.name).symlink_to(entry)
    return folder / "bin" / "python", packages
