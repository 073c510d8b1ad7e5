"""A worker that stays: it keeps its cell's namespace, and serves calls and further cells."""

import asyncio
import concurrent.futures
import functools
import inspect
import os
import threading
import time
from collections.abc import Awaitable, Iterator
from typing import Any

from ipyray_runtime import shipping
from ipyray_runtime.protocol import CALL_ARGUMENTS, STAY_SECONDS, plain
from ipyray_runtime.protocol import gateway_pb2 as pb
from ipyray_runtime.protocol.faults import never_began
from ipyray_runtime.worker import actor_target, calls, gpus, setups, shell
from ipyray_runtime.worker.actor_variables import ActorVariables
from ipyray_runtime.worker.attachments import Attached, Attachments
from ipyray_runtime.worker.capture.routing import set_idle_sink
from ipyray_runtime.worker.link import current_link
from ipyray_runtime.worker.locks import refusing_locks_of
from ipyray_runtime.worker.runner import CellRun, serve

# A task that stays keeps workers' calls waiting. So it stays no longer than this in all, and not
# at all for a while after such a call.
_TASK_SECONDS, _SHARED_SECONDS = 0.1, 5.0


class ActorHost:
    """What each of ipyray's Ray actors holds."""

    def __init__(self) -> None:
        self._target: object = None
        self._variables = ActorVariables({}, concurrent=False)
        self._concurrency = 1
        self._name = ""
        self._stay_from = 0.0
        self._starting_loop = threading.Lock()

    def run(self, assignment: bytes, work: bytes, attached: Attached) -> Iterator[object]:
        """See gateway/work/actor_tasks.py. A task that stays would hold its inputs in the store."""
        last = 0 if attached or self._concurrency > 1 else time.monotonic() + _TASK_SECONDS
        while assignment:
            assigned = pb.Assignment.FromString(assignment)
            stay = self._stay_from <= time.monotonic() < last and not assigned.define_actor
            yield from serve(assigned, work, attached, self._dispatch, may_stay=stay)
            link = current_link()
            offer = (link and link.next_run(STAY_SECONDS)) or pb.NextRun()
            assignment, work = offer.assignment, offer.work

    def call(self, run_id: str, work: bytes, attached: Attached) -> tuple[bytes, Attached]:
        """Serve another worker, which gets the output with the ending."""
        self._stay_from = time.monotonic() + _SHARED_SECONDS
        link = current_link()
        assert link, "the gateway's run of the cell comes before any call"
        outputs: list[pb.Output] = []
        with link.channel(run_id) as channel:
            if channel is None:
                return never_began().SerializeToString(), {}
            run = CellRun(pb.Assignment(), pb.Work.FromString(work), Attachments(attached), channel)
            ending = run.take(self._dispatch, outputs.append)
        ending.outputs.extend(outputs)
        for output in outputs:
            _log(output)
        return ending.SerializeToString(), run.attachments.to_pass()

    def _dispatch(self, run: CellRun) -> None:
        if run.assignment.define_actor:
            self._concurrency, self._name = run.assignment.concurrency, run.assignment.ray_name
        blocked = [*run.work.call.waiting, calls.OCCUPIED + self._name]
        if blocked.count(blocked[-1]) >= self._concurrency:
            blocked.append(self._name)
        with run.serving(blocked):
            if setups.is_due(run.work) and not self._set_up(run):
                return
            if run.assignment.define_actor:
                self._define(run)
            elif run.work.call.attribute or run.work.call.operation:
                self._answer(run)
            else:
                self._run_cell(run)

    def _set_up(self, run: CellRun) -> bool:
        is_new = run.assignment.define_actor and not run.assignment.keep_state
        if is_new:
            gpus.reserve(run.assignment)
            os.environ.update(run.assignment.environment)  # a setup may read its rank
        return run.set_up(in_living_actor=not is_new)

    def _define(self, run: CellRun) -> None:
        namespace = run.namespace
        if not run.assignment.keep_state:
            shell.reset_namespace()
            set_idle_sink(_log)
            self._variables = ActorVariables(namespace, concurrent=self._concurrency > 1)
        owned = set(self._variables.owned)
        earlier, state = dict(namespace), actor_target.state_of(self._target)

        def build() -> object:
            with refusing_locks_of(run.assignment.predecessors):
                return actor_target.target_of(run.work.source, run.run_cell(), namespace)

        gpus.reserve(run.assignment)
        # Twice: CUDA may start while the state is entered, and the notebook's variables must lose.
        os.environ.update(run.assignment.environment)
        with run.enter_process_state(lasting=True):
            os.environ.update(run.assignment.environment)
            with self._variables.bound(run, is_cell=True):
                target = run.attempt(build)
        if run.ending.kind != pb.Ending.DONE:
            namespace.clear()
            namespace.update(earlier)
            self._variables.owned &= owned
            return
        if run.assignment.keep_state:
            actor_target.restore_state(target, state)
            for name in shipping.rebind_instances(state, namespace):
                run.ending.notes.append(f"Instances of `{name}` keep their old class.")
        self._target = target
        run.ending.interface = actor_target.interface_of(target, self._variables.owned)

    def _run_cell(self, run: CellRun) -> None:
        with (
            run.enter_process_state(lasting=True),
            self._variables.bound(run, is_cell=True) as loaded,
        ):
            run.collect(loaded, run.attempt(run.run_cell))
        run.ending.interface = actor_target.interface_of(self._target, self._variables.owned)

    def _answer(self, run: CellRun) -> None:
        call = run.work.call
        if call.operation == pb.Call.DESCRIBE:
            run.ending.interface = actor_target.interface_of(self._target, self._variables.owned)
            return
        with self._variables.bound(run, is_cell=False) as loaded:
            args, kwargs = loaded.call.get(CALL_ARGUMENTS) or plain.load(call.arguments)
            value = run.attempt(functools.partial(self._operate, call, args, kwargs))
            shell.flush_figures()
            if call.operation == pb.Call.GET and actor_target.is_method(value):
                run.ending.is_method = True
            elif run.ending.kind == pb.Ending.DONE:
                run.collect(loaded, value)

    def _operate(self, call: pb.Call, args: tuple[Any, ...], kwargs: dict[str, Any]) -> object:
        target = self._target
        if call.operation == pb.Call.SET:
            if isinstance(target, actor_target.Variables):
                self._variables.owned.add(call.attribute)
            setattr(target, call.attribute, *args)
            return None
        member = self._member(call.attribute)
        if call.operation == pb.Call.GET:
            return member
        value = member(*args, **kwargs)
        return self._await(value) if inspect.isawaitable(value) else value

    def _member(self, name: str) -> Any:
        if not isinstance(self._target, actor_target.Variables):
            return getattr(self._target, name)
        variables = self._variables.shared()
        if name not in variables:
            raise AttributeError(f"the actor's cell has no variable {name!r}")
        return variables[name]

    def _await(self, awaitable: Awaitable[object]) -> object:
        async def outcome() -> object:
            return await awaitable

        if self._concurrency == 1:
            return shell.wait_for(outcome())
        future = asyncio.run_coroutine_threadsafe(outcome(), self._shared_loop())
        try:
            # In slices, since an interrupt cannot end another thread's wait.
            while concurrent.futures.wait([future], timeout=0.05).not_done:
                pass
            return future.result()
        finally:
            future.cancel()

    def _shared_loop(self) -> asyncio.AbstractEventLoop:
        with self._starting_loop:
            if not hasattr(self, "_loop"):
                self._loop = asyncio.new_event_loop()
                threading.Thread(target=self._loop.run_forever, daemon=True).start()
            return self._loop


def _log(output: pb.Output) -> None:
    if link := current_link():
        link.send(pb.FromWorker(event=pb.Event(output=output)))
