"""The contract on real Ray. These functions run in a process of their own, as a second driver."""

import asyncio
import functools
import os
import uuid

from ipyray_runtime import process_state, shipping
from ipyray_runtime.cluster.control import ray_access
from ipyray_runtime.protocol import gateway_pb2 as pb
from ipyray_runtime.shipping.wire import Outgoing
from tests.end_to_end.engine.bench import EngineBench
from tests.end_to_end.engine.contract import CLAUSES
from tests.runtime.gateway.rig.scripts import piece_of, steps_of

# Python for each step of the fake workers.
_SOURCES = {
    "print": lambda text: f"print({text!r})",
    "sleep": lambda seconds: f"import time; time.sleep({seconds})",
    "block": lambda seconds: (
        f"import signal, time; signal.signal(signal.SIGINT, signal.SIG_IGN); time.sleep({seconds})"
    ),
    "raise": lambda text: f"raise ValueError({text!r})",
    "crash": lambda: "import os; os._exit(1)",
    "return": lambda label: f"{label.encode()!r}.ljust({piece_of(label)[0].size}, b'.')",
}


def work_for(script):
    source = "\n".join(_SOURCES[name](*words) for name, *words in steps_of(script, 0))
    state = process_state.capture({}, modules=set(), source=source, random=False)
    return pb.Work(
        source=source,
        filename="<contract>",
        inputs=Outgoing().add(shipping.pack([], {}).payload),
        process_state=Outgoing().add(state),
        returns=pb.Returns(max_fetch=2**30),
    )


def check(cluster, name):
    loop, bench = _join(cluster.ray_address, cluster.scratch, *ray_access(cluster).items())
    loop.run_until_complete(bench.check(CLAUSES[name]))


@functools.cache
def _join(address, scratch, *variables):
    os.environ.update(variables)  # Ray reads them when it is imported
    from ipyray_runtime.engine.launch import RayEngine

    process_state.remember_start()
    bench = EngineBench(RayEngine(address, f"contract-{uuid.uuid4().hex}", scratch), work_for)
    loop = asyncio.new_event_loop()
    loop.run_until_complete(bench.listen())
    return loop, bench
