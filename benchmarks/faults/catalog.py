"""The faults, and the words that a right explanation of each must hold."""

import signal
from dataclasses import dataclass

import psutil

CONTEXTS = ("cell", "actor call", "sweep")
STORE_BYTES = 100 * 2**20
# More than the tests that run beside this one may take meanwhile.
_MEMORY_MARGIN = min(5e9, psutil.virtual_memory().available / 4)


@dataclass(frozen=True)
class Fault:
    name: str
    words: tuple[str, ...]
    cause: str  # of `%why`; empty where the answer is a warning, and nothing fails
    code: str = "import time; time.sleep(900)"  # what the worker does
    strike: tuple[str, signal.Signals] | None = None  # and what is done meanwhile, from outside
    setup: str = ""  # in the notebook or the driver
    lowers_threshold: bool = False
    needs_interrupt: bool = False


def memory_threshold() -> float:
    """Above what the machine uses now, and far below what it has."""
    memory = psutil.virtual_memory()
    return (memory.total - memory.available + _MEMORY_MARGIN) / memory.total


_HOG = f"""\
import time
hog = []
for _ in range({int(2 * _MEMORY_MARGIN / 100e6)}):
    hog.append(b"x" * 100_000_000)
    time.sleep(0.05)"""

_LEAK = """\
import os, resource
resource.setrlimit(resource.RLIMIT_NOFILE, (256, resource.getrlimit(resource.RLIMIT_NOFILE)[1]))
leaked = []
while True:
    leaked.append(open(os.devnull))"""

_FILL = """\
import ray, time
def fill():
    held = [ray.put(bytes(30_000_000)) for _ in range(6)]
    time.sleep(900)
fill()"""

_ORPHAN = """\
import os, ray, time
@ray.remote(num_cpus=0)
class Maker:
    def make(self):
        return [ray.put(bytes(1_000_000))]
    def die(self):
        os.kill(os.getpid(), 9)
def use():
    maker = Maker.remote()
    [made] = ray.get(maker.make.remote())
    ray.wait([maker.die.remote()])
    while True:
        ray.get(ray.remote(num_cpus=0)(lambda data: len(data)).remote(made))
        time.sleep(0.2)
use()"""

_DEADLOCK = """\
import ray
@ray.remote(num_cpus=0, resources={"licence": 1})
class Squatter:
    def ready(self):
        pass
def wait():
    squatter = Squatter.remote()
    ray.get(squatter.ready.remote())
    ray.get(ray.remote(num_cpus=0, resources={"licence": 1})(lambda: 0).remote())
wait()"""

_WRAPPER = """\
class Wrapper:
    def __init__(self, inner):
        self.inner = inner
    def __getattr__(self, name):
        return getattr(self.inner, name)
wrapper = Wrapper([1, 2])"""

KILL, FREEZE = signal.SIGKILL, signal.SIGSTOP
FAULTS = (
    Fault("SIGKILL", ("killed by SIGKILL",), "crash", "import os; os.kill(os.getpid(), 9)"),
    Fault("SIGSEGV", ("SIGSEGV", "string_at"), "crash", "import ctypes; ctypes.string_at(0)"),
    Fault("abort", ("SIGABRT", "os.abort()"), "crash", "import os; os.abort()"),
    Fault("os._exit", ("exit code 3",), "crash", "import os; os._exit(3)"),
    Fault(
        "out of memory",
        ("ran out of memory: its process used", "was using"),
        "memory",
        _HOG,
        lowers_threshold=True,
    ),
    Fault("open files run out", ("256 open, of a limit of 256",), "files", _LEAK),
    Fault("object store full", ("is full", "spilling"), "", _FILL, needs_interrupt=True),
    Fault("owner dies", ("`Maker`", "killed by SIGKILL"), "crash", _ORPHAN),
    Fault("deadlock", ("`Squatter`", "`licence`", "idle"), "", _DEADLOCK, needs_interrupt=True),
    Fault(
        "runaway unpickling",
        ("Wrapper", "__getattr__"),
        "serialization",
        "wrapper.count(1)",
        setup=_WRAPPER,
    ),
    Fault("raylet killed", ("raylet was killed by SIGKILL",), "node", strike=("raylet", KILL)),
    Fault("raylet frozen", ("was lost: its raylet is frozen",), "node", strike=("raylet", FREEZE)),
    Fault("GCS killed", ("GCS", "killed by SIGKILL"), "cluster", strike=("gcs", KILL)),
    Fault("GCS frozen", ("GCS", "is frozen"), "cluster", strike=("gcs", FREEZE)),
    Fault("gateway killed", ("gateway", "killed by SIGKILL"), "cluster", strike=("gateway", KILL)),
    Fault("gateway frozen", ("gateway is frozen",), "cluster", strike=("gateway", FREEZE)),
)
BY_NAME = {fault.name: fault for fault in FAULTS}


def marked(code: str, file: str) -> str:
    """Leaves the time at which the code began, for whoever waits to strike or to measure."""
    return f"__import__('pathlib').Path({file!r}).touch()\n{code}"
