"""What the gateway tells the event record, and asks of it. All calls come on the event loop."""

from typing import TYPE_CHECKING, Protocol

from ipyray_runtime.engine.failures import RayFailure
from ipyray_runtime.protocol import gateway_pb2 as pb

if TYPE_CHECKING:
    from ipyray_runtime.gateway.replica import Replica
    from ipyray_runtime.gateway.run import Run
    from ipyray_runtime.gateway.values import Value


class Observer(Protocol):
    """The plain methods are on the path of every cell and call, and must be cheap."""

    async def run(self) -> None:
        """Watch the cluster for as long as the gateway lives."""

    def run_started(self, run: "Run") -> None:
        """`run.started` now names its node, worker and pid."""

    def run_ended(self, run: "Run", ending: pb.Ending) -> None:
        """However it ended. It may never have started."""

    def job_refused(self, spec: pb.JobSpec, fault: pb.Fault) -> None:
        """A job failed as a whole: unschedulable, timed out, an input lost, its actor dead."""

    def killing_worker(self, run: "Run") -> None:
        """The run ignored an interrupt or a timeout, so ipyray kills its worker."""

    def actor_created(self, replica: "Replica") -> None:
        """Also after a restart, and for an actor found by a new gateway. See `replica.ray`."""

    def killing_actor(self, replica: "Replica", reason: str) -> None:
        """The user asked for it: by a kill, a restart, or running its cell again."""

    def value_kept(self, value: "Value") -> None: ...

    async def explain_raised(self, run: "Run", ending: pb.Ending) -> None:
        """Add a note if the cell's exception is the symptom of a death or an exhausted limit."""

    async def explain_death(self, run: "Run", failure: RayFailure | None) -> pb.Fault:
        """A task's run ended with no word from its worker. Answer within a few seconds."""

    async def explain_actor_death(self, replica: "Replica", failure: RayFailure | None) -> pb.Fault:
        """Asked once for each death, busy or idle; `replica.running` holds its calls."""

    async def explain_lost_value(
        self, name: str, node: str, failure: RayFailure | None
    ) -> pb.Fault:
        """`node` is where the value was made, if that is known."""
