"""The notebook's setups: code that runs here, and once in each process that works for it."""

import ast
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from ipyray.session import plain_ray
from ipyray.session.connection import Connection
from ipyray_runtime import shipping
from ipyray_runtime.errors import NotSerializable
from ipyray_runtime.protocol import gateway_pb2 as pb
from ipyray_runtime.shipping import setup_values
from ipyray_runtime.shipping.analysis.inputs import is_output
from ipyray_runtime.shipping.lookup import travels_by_value

_ABSENT = object()


@dataclass
class NotebookSetup:
    """A setup with its inputs as they were before it ran, however late a worker starts."""

    name: str
    source: str  # empty for a function, which is among the inputs
    filename: str
    inputs: shipping.Payload
    modules: set[str]
    files: Sequence[str]
    digests: Mapping[str, str]  # of the inputs
    cell_id: str
    version: int = field(default_factory=time.time_ns)
    # By cluster, since its paths depend on whether that shares the notebook's disk.
    process_states: dict[str, shipping.Payload] = field(default_factory=dict)

    def message(
        self, connection: Connection, add: Callable[[shipping.Payload], pb.Payload]
    ) -> pb.Setup:
        return pb.Setup(
            name=self.name,
            version=self.version,
            source=self.source,
            filename=self.filename,
            inputs=add(self.inputs),
            process_state=add(self.process_states[connection.cluster.id]),
            notebook=connection.notebook,
            own=setup_values.made.get(self.name, ()),
        )

    @property
    def fingerprint(self) -> bytes:
        """The same in each kernel, for a sweep's identity."""
        return ascii((ast.unparse(ast.parse(self.source)), sorted(self.digests.items()))).encode()


# In the order in which workers run them.
active: dict[str, NotebookSetup] = {}


def sort_out(name: str, before: Mapping[str, Any], namespace: dict[str, Any]) -> None:
    """Of the variables that a setup has just assigned, note those that cannot travel."""

    def travels(variable: str) -> bool:
        try:
            shipping.dumps(
                namespace[variable],
                namespace,
                label=variable,
                reducers=plain_ray.reducers(),
                with_globals=False,
            )
        except NotSerializable:
            return False
        return True

    assigned = {
        variable: value
        for variable, value in namespace.items()
        if before.get(variable, _ABSENT) is not value and is_output(variable, value)
    }
    own = {variable: value for variable, value in assigned.items() if not travels(variable)}
    # One that only holds another, as a model holds a writer, travels once that one has a name.
    for variable, value in list(own.items()):
        setup_values.replace(name, {n: it for n, it in own.items() if it is not value})
        if travels(variable):
            del own[variable]
    # Or on a worker they would be no instances of the class that its cells see.
    classes = [cls for it in own.values() for cls in type(it).__mro__ if travels_by_value(cls)]
    own |= {n: it for n, it in assigned.items() if any(it is cls for cls in classes)}
    setup_values.replace(name, own)
