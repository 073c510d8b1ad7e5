"""A team's cluster, as stock `ray start` makes it, and a laptop outside it."""

import functools
import re
import secrets
import subprocess
import sys
import zipfile
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

from tests import harness
from tests.end_to_end.network.hosts import Network, bare_python
from tests.harness import Notebook, wait_for

WORKERS = ("worker1", "worker2")
RAY = ("-m", "ray.scripts.scripts", "start", "--disable-usage-stats")
# By default Ray takes a minute to give a silent node up.
_IMPATIENT = {
    "RAY_health_check_period_ms": "1000",
    "RAY_health_check_timeout_ms": "3000",
    "RAY_health_check_failure_threshold": "3",
}
_LEDGER = {
    "1.0": "class Sheet: pass\nclass Scroll: pass\n",
    "2.0": "class Sheet: pass\nclass Book: pass\n",
}


def install_ledger(packages, version):
    """A library of which the nodes and the laptop have different releases."""
    info = packages / f"ledger_kit-{version}.dist-info"
    info.mkdir(parents=True)
    (info / "METADATA").write_text(f"Name: ledger-kit\nVersion: {version}\n")
    (info / "RECORD").write_text("ledger.py,,\n")
    (packages / "ledger.py").write_text(_LEDGER[version])


def shown(cell):
    return cell.stdout + "".join(display.get("text/plain", "") for display in cell.displays)


class Site:
    def __init__(self, root):
        self.network = Network(root, ["laptop", "head", *WORKERS, "spare"])
        self.node_python, packages = bare_python(root / "nodes")
        install_ledger(packages, "1.0")
        install_ledger(root / "laptop" / "site-packages", "2.0")
        self.laptop, self.head = self.network.boot("laptop"), self.network.boot("head")
        self.address = f"{self.head.ip}:6379"
        self.token_file = self.laptop.folder / "token"
        self.serve_log = self.head.folder / "serve.log"
        self.notebooks = []
        self.broken = set()  # the hosts that a test has left unfit for the next one
        self.ray_token = secrets.token_hex(32)

    def start(self):
        self.start_head(self.head)
        # Booted here, since a host is powered off when the thread that booted it ends.
        workers = [self.network.boot(name) for name in WORKERS]
        with ThreadPoolExecutor() as pool:
            joining = pool.map(self.start_worker, workers)
            self.serve()
            list(joining)

    def give_ray_token(self, host):
        (host.folder / ".ray").mkdir(exist_ok=True)
        (host.folder / ".ray" / "auth_token").write_text(self.ray_token)

    def start_head(self, host, *flags, env=None):
        usual = ["--head", "--num-cpus=0", "--include-dashboard=false"]
        self._start_node(host, [*usual, *flags], _IMPATIENT | (env or {}))

    def start_worker(self, host):
        gpus = 2 * (host.name == "worker1")
        self._start_node(host, [f"--address={self.address}", "--num-cpus=1", f"--num-gpus={gpus}"])

    def serve(self):
        with self.serve_log.open("w") as log:
            command = [sys.executable, "-m", "ipyray", "serve", "--host", "0.0.0.0"]
            self.server = self.head.start(*command, stdout=log, stderr=subprocess.STDOUT)
        wait_for(lambda: self.server.poll() is not None or "Ctrl-C" in self.said(), 150)
        assert self.server.poll() is None, self.said()
        self.line = re.search(r"%cluster attach .*", self.said())[0]
        self.served_token_file = re.search(r"the token in (\S+)\. ", self.said())[1]
        self.token = self.head.shell(f"cat {self.served_token_file}").strip()
        self.token_file.write_text(self.token)

    def said(self):
        return self.serve_log.read_text()

    def open_notebook(self, host, home="ipyray"):
        name = f"project{len(self.notebooks)}"
        # The test is on another network, and reaches the kernel through Unix sockets.
        sockets = f"ipyray-{secrets.token_hex(4)}"
        manager = functools.partial(harness.KernelManager, transport="ipc", ip=f"/tmp/{sockets}")
        env = host.env | {
            "PYTHONPATH": str(host.folder / "site-packages"),
            "IPYRAY_HOME": str(host.folder / home),
        }
        with mock.patch.object(harness, "KernelManager", manager):
            notebook = Notebook(
                env["IPYRAY_HOME"], host.folder / name, env=env, python=host.python()
            )
        self.notebooks.append(notebook)
        return notebook

    @functools.cached_property
    def on_laptop(self):
        """A notebook on a machine that is no node, attached through `ipyray serve`."""
        notebook = self.open_notebook(self.laptop)
        notebook.greeting = self.attach(notebook)
        return notebook

    @functools.cached_property
    def on_head(self):
        """A notebook on the head node, attached to Ray itself through a gateway of its own."""
        notebook = self.open_notebook(self.head, home="colleague")
        notebook.greeting = notebook.run(f"%cluster attach {self.address}")
        return notebook

    def attach(self, notebook):
        return notebook.run(f"{self.line} --token-file {self.token_file}")

    def run_script(self, notebook, code):
        """In a new process on the laptop, as that notebook."""
        shell = f"import IPython; IPython.InteractiveShell.instance()\n{code}"
        return self.laptop.run(sys.executable, "-c", shell, env={"JPY_SESSION_NAME": notebook.path})

    def build_wheel(self, name, source):
        """In a folder that every host sees."""
        path, info = self.network.root / f"{name}-1-py3-none-any.whl", f"{name}-1.dist-info"
        with zipfile.ZipFile(path, "w") as wheel:
            wheel.writestr(f"{name}.py", source)
            wheel.writestr(f"{info}/METADATA", f"Metadata-Version: 2.1\nName: {name}\nVersion: 1\n")
            wheel.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
            wheel.writestr(f"{info}/RECORD", "")
        return path

    def close_on_head(self):
        """Once its gateway has stopped. The next test that needs one gets a new notebook."""
        self.notebooks.remove(self.on_head)
        self.on_head.close()
        del self.on_head

    def close(self):
        for notebook in self.notebooks:
            notebook.close()
        self.network.close()

    def _start_node(self, host, flags, env=None):
        self.give_ray_token(host)
        place = [f"--node-ip-address={host.ip}", "--object-store-memory=1500000000"]
        host.run(self.node_python, *RAY, *place, *flags, env=env)
