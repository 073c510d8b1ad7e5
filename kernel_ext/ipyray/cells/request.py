"""A job on its way out: its code, its inputs and the notebook's process state."""

import functools
import hashlib
import itertools
import random
import uuid
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from humanfriendly import format_size

from ipyray import session
from ipyray.cells import gpus, raised, setups
from ipyray.cells.following import follow_packages
from ipyray.cells.output import CellOutput
from ipyray.cells.progress import Transfer
from ipyray.cells.warm_imports import warming
from ipyray.flags.run import RunOptions
from ipyray.session import lifetime, plain_ray
from ipyray.session.connection import Connection
from ipyray_runtime import process_state, references, shipping
from ipyray_runtime.client.transfer import upload
from ipyray_runtime.errors import IpyrayError, NotSerializable, ObjectLost
from ipyray_runtime.process_state.sources import imports_in
from ipyray_runtime.protocol import CALL_ARGUMENTS, MAX_MESSAGE_BYTES, plain
from ipyray_runtime.protocol import gateway_pb2 as pb
from ipyray_runtime.shipping.wire import Outgoing

MAX_ITEMS = 1_000_000
_JOB_FIELDS = frozenset(pb.JobSpec.DESCRIPTOR.fields_by_name)
_seeds_derived = itertools.count()
Placing = RunOptions  # where stored sweeps look for it


@dataclass(frozen=True)
class Code:
    """A cell, or a call whose function and arguments are hidden inputs."""

    source: str = ""
    filename: str = ""
    call: pb.Call | None = None
    hidden: Mapping[str, object] = field(default_factory=dict)
    also: Sequence[str] = ()  # inputs that analysis cannot see

    @classmethod
    def of_cell(
        cls,
        body: str,
        also: Sequence[str] = (),
        *,
        below_magic: bool = True,
        automagic: bool = False,
    ) -> "Code":
        """Raises SyntaxError, as the cell would.

        IPython takes a lone line that begins with `config` or `env` for a magic unless the notebook
        has such a variable, so `automagic` is only for a cell that sees no other variables.
        """
        shell = session.current().shell
        if shell and not automagic and len(body.strip().splitlines()) == 1:
            source = shell.input_transformer_manager.transform_cell(body)
        else:
            source = shell.transform_cell(body) if shell else body
        source = raised.numbered(source, body) if below_magic else source
        filename = raised.register_cell(shell, source, body)
        try:
            shipping.analyse(source)
        except SyntaxError as error:
            error.filename = filename
            raise error.with_traceback(None) from None
        return cls(source, filename, also=also)

    @classmethod
    def of_method(cls, call: pb.Call, arguments: object) -> "Code":
        call.arguments.plain = plain.pack(arguments)
        return cls(call=call, hidden={CALL_ARGUMENTS: arguments})

    @property
    def is_method_call(self) -> bool:
        return bool(self.call and (self.call.attribute or self.call.operation))

    def pack(self, without: Collection[str] = ()) -> shipping.SentInputs:
        if self.call and self.call.arguments.plain:
            return _no_inputs()
        namespace = session.current().namespace
        if missing := [name for name in self.also if name not in namespace]:
            raise NameError(f"name {missing[0]!r}, given with -i, is not defined")
        cell = shipping.analyse(self.source) if self.source else None
        names = [name for name in (cell.reads if cell else ()) if name not in without]
        return shipping.pack(
            [*names, *self.also],
            namespace,
            extra=self.hidden,
            reducers=plain_ray.reducers(),
            cell=cell,
            **({} if self.is_method_call else process_state.edits_for(self.source)),
        )


@functools.cache
def _no_inputs() -> shipping.SentInputs:
    return shipping.pack((), session.current().namespace)


def derive_seed() -> int:
    """A seed that no other job has, and that is the same in each kernel after `random.seed`.

    It draws nothing, so the notebook's generator is where it was.
    """
    state = f"{hash(random.getstate()[1])} {next(_seeds_derived)}"
    return int.from_bytes(hashlib.blake2b(state.encode(), digest_size=7).digest())


def job_spec(connection: Connection, options: RunOptions, default_cpus: float) -> pb.JobSpec:
    """A job without work. Each option goes to the field of its name."""
    cpus = default_cpus if options.cpus is None else options.cpus
    fields = {it: value for it, value in vars(options).items() if value and it in _JOB_FIELDS}
    fields["resources"] = pb.Resources(
        cpus=cpus, gpus=options.gpus, memory=options.memory, custom=options.resources
    )
    spec = pb.JobSpec(origin=session.current().origin(connection), **fields)
    gpus.complete(spec, options.gpu_type, connection)
    return spec


def capture_for_setup(
    setup: setups.NotebookSetup, connection: Connection, output: CellOutput
) -> None:
    options = RunOptions(files=setup.files)
    _survey(connection, output)
    state = _capture(connection, options, setup.modules, setup.source, random=True)
    setup.process_states[connection.cluster.id] = state


def _survey(connection: Connection, output: CellOutput) -> None:
    for note in connection.node_survey.refresh(connection.presence.heartbeat, output.status):
        output.note(note)


def _capture(
    connection: Connection, options: RunOptions, modules: set[str], source: str, *, random: bool
) -> shipping.Payload:
    workdir = connection.workdir(force=options.force)
    return process_state.capture(
        session.current().namespace,
        modules=modules,
        source=source,
        random=random,
        shared_disk=connection.node_survey.shared_disk and not workdir,
        workdir=workdir,
        files=options.files,
        pinned=options.env,
    )


class Request:
    """Packs at once, so that an input that cannot travel is refused before anything runs."""

    def __init__(
        self,
        connection: Connection,
        code: Code,
        run_options: RunOptions,
        *,
        without: Collection[str] = (),
    ) -> None:
        lifetime.flush()
        follow_packages(connection.cluster)
        self.connection = connection
        self.namespace = session.current().namespace
        self.outgoing = Outgoing()
        self.output = CellOutput()
        self._run_options = run_options
        with references.noting_sent() as self.stand_ins:
            self.sent = code.pack(without)
        self.modules = set(self.sent.modules)
        self.spec = job_spec(connection, run_options, session.current().settings.cpus)
        self.spec.id, self.spec.gateway = uuid.uuid4().hex, connection.presence.heartbeat.gateway
        inputs = self.outgoing.add(self.sent.payload)
        self.spec.work.CopyFrom(
            pb.Work(source=code.source, filename=code.filename, call=code.call, inputs=inputs)
        )
        self._need([*self.sent.kept_keys, *self.stand_ins])
        for note in self.sent.notes:
            self.output.note(note)

    def add_process_state(self, *, random: bool) -> None:
        """With `random`, the global generators go along."""
        if self._run_options.force and not self._run_options.files:
            raise IpyrayError("--force goes with --files, which it lets replace a file")
        _survey(self.connection, self.output)
        source, modules = self.spec.work.source, self.modules | self.sent.other_modules
        if not self._run_options.pip:
            for note in self.connection.node_survey.warnings(self.modules, source):
                self.output.note(note)
        warming.wait_for(lambda: modules | imports_in(source.encode(), ""), self.output.status)
        for setup in setups.active.values():  # or the worker would unload its local modules
            modules |= setup.modules | set(imports_in(setup.source.encode(), ""))
        payload = _capture(self.connection, self._run_options, modules, source, random=random)
        self.spec.work.process_state.CopyFrom(self.outgoing.add(payload))
        self.spec.work.credentials = process_state.credentials(self.namespace)

    def add_setups(self) -> None:
        for setup in setups.active.values():
            if self.connection.cluster.id not in setup.process_states:
                capture_for_setup(setup, self.connection, self.output)
            self.spec.work.setups.append(setup.message(self.connection, self.outgoing.add))

    def add_items(self, name: str, items: Iterable[object]) -> list[object]:
        listed = list(itertools.islice(items, MAX_ITEMS + 1))
        if len(listed) > MAX_ITEMS:
            raise IpyrayError(f"a map takes at most {MAX_ITEMS:,} items: give each item a batch")
        self.spec.mapped, self.spec.work.item_name = True, name
        seed, reducers, kept = derive_seed(), plain_ray.reducers(), set()
        with references.noting_sent() as stand_ins:
            for index, item in enumerate(listed):
                if data := plain.pack(item):
                    self.spec.parts.add(index=index, seed=seed + index).item.plain = data
                    continue
                payload = shipping.dumps(
                    item, self.namespace, label=f"item {index}", reducers=reducers
                )
                kept |= shipping.kept_keys(payload)
                self.modules.add(type(item).__module__)
                self.spec.parts.add(index=index, item=self.outgoing.add(payload), seed=seed + index)
        self.stand_ins |= stand_ins
        self._need([*kept, *stand_ins])
        return listed

    def note_shared_generators(self) -> None:
        for name in self.sent.generators:
            self.output.note(
                f"Each run gets its own copy of the generator in `{name}`, so all draw the same "
                "numbers. Make the generator in the cell, or use the global ones."
            )

    def upload(self) -> None:
        if (size := self.spec.ByteSize()) > MAX_MESSAGE_BYTES:
            raise NotSerializable(
                f"the items and small inputs take {format_size(size)}, and the limit is "
                f"{format_size(MAX_MESSAGE_BYTES, binary=True)}. Map over indexes into one array."
            )
        if self.outgoing.large:
            client, spec = self.connection.client, self.spec
            try:
                with Transfer(self.output, "uploading") as progress:
                    upload(client, spec.id, spec.origin, self.outgoing, progress)
            except BaseException:
                self.connection.release([self.spec.id])
                raise
        self.outgoing = Outgoing()

    def _need(self, keys: list[str]) -> None:
        work = self.spec.work
        for key in sorted(set(keys).difference(work.input_jobs, work.kept_inputs)):
            if (ref := lifetime.find(key)) is not None:
                ref._check_usable(self.connection)
            elif key in self.stand_ins and not references.is_held(key):
                freed = "was freed when its last variable was deleted"
                raise ObjectLost(f"the {self.stand_ins[key]} {freed}")
            listed = work.input_jobs if ref is not None and ref._is_job else work.kept_inputs
            listed.append(key)
