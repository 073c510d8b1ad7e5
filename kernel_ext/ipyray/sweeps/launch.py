"""From a cell and its options to a running sweep: a new run, or the one that it continues."""

import ast
import contextlib
import dataclasses
import hashlib
import io
import json
import re
import secrets
import uuid
from typing import Any

from ipyray import session
from ipyray.cells.output import CellOutput
from ipyray.cells.request import Code, Request, job_spec
from ipyray.flags.run import RunOptions
from ipyray.session import renaming
from ipyray.session.connection import Connection
from ipyray.sweeps import identity, inheriting, plan_notes, remote, stored, tuner_cells, waiting
from ipyray.sweeps.handle import Sweep
from ipyray.sweeps.options import Options
from ipyray.sweeps.source import Source
from ipyray_runtime import shipping
from ipyray_runtime.errors import IpyrayError
from ipyray_runtime.protocol import gateway_pb2 as pb
from ipyray_runtime.protocol import sweeps_pb2 as spb
from ipyray_runtime.sweeps.search_space import sites, space
from ipyray_runtime.sweeps.store import payload_files
from ipyray_runtime.sweeps.store.runs import Manifest
from ipyray_runtime.sweeps.trial_spec import SPACE, derived_seed

_HARNESS = "ipyray_runtime.sweeps.trials.worker_harness"
_FOR_REPLAY = ("cpus", "gpus", "gpu_type", "memory", "resources", "pip", "files")
_OPTUNAS_TRIAL = re.compile(r"\btune\.trial\(")


def launch(code: Code, options: Options, run_options: RunOptions) -> Sweep:
    connection = session.current().connection()
    fields: dict[str, Any]
    if options.resume:
        output, request = CellOutput(), None
        fields = {"name": options.name, "notebook": connection.notebook, "identity": {}}
    else:
        request, fields = _pack(connection, code, options, run_options)
        output = request.output
    search = _own_search(options) if request else b""
    inherited = _inherit(options, fields) if request and options.from_ is not None else []
    choices = spb.SweepRequest
    choice = choices.LATEST if options.resume else choices.NEW if options.fresh else choices.SAME
    meant = stored.owner_of(options.name, fields["identity"] if request else None)
    fields["notebook"] = connection.notebook if options.fresh else meant
    environment = identity.environment(run_options.env, salt=fields["notebook"])
    wanted = spb.SweepRequest(
        request=uuid.uuid4().hex,
        manifest=json.dumps(fields),
        choice=choice,
        environment=environment,
    )
    plan = _plan(connection, wanted, options.name)
    source = Source.at(connection.client, plan.run)
    with contextlib.closing(output), waiting.pausing_on_interrupt(source):
        for other in plan.superseded:
            detail = f"another run of `{options.name}` has taken its place"
            waiting.halt(Source.at(connection.client, other), "pause", detail=detail)
        note = plan_notes.describe(connection.client, plan, source, options)
        if not (plan.previous or options.fresh):
            note = renaming.about_run(options.name, fields["identity"], connection.notebook)
        if note:
            output.note(note)
        if request and plan.is_new and not options.samples and _is_random(request, code, options):
            output.note(plan_notes.ONE_SAMPLE)
        if inherited and plan.is_new and options.search == "random" and not options.unique:
            output.note(plan_notes.NOT_LEARNING)
        job = request.spec if request else _changes_to_job(connection, run_options)
        settings = _settings(options, run_options, job.origin)
        if inherited and not source.run_state().configs:
            settings["inherited"] = inherited
        was = source.run_state().status.placement
        if plan.live and settings.get("placement", was) != was:
            waiting.halt(source, "pause")  # A job's resources cannot change.
        if request:
            request.upload()
            # The journal holds no values of environment variables.
            reserved = {key: getattr(run_options, key) for key in _FOR_REPLAY}
            settings["run_options"] = reserved | {"inputs": list(code.also)}
            settings["variables_read"] = identity.read_by_imports(code, request)
        arguments = {"settings": settings, "environment": environment}
        remote.command(
            connection.client, plan.run, "start", arguments, job.SerializeToString(), search
        )
    source.run_state(changed=True)
    source.follow()
    return Sweep(source)


def _plan(connection: Connection, wanted: spb.SweepRequest, name: str) -> spb.SweepPlan:
    try:
        return connection.client.call("Sweeps/Plan", wanted, spb.SweepPlan)
    except IpyrayError as error:
        if wanted.choice == wanted.LATEST and type(error) is IpyrayError:
            raise IpyrayError(f"{error}{renaming.about(name, connection.notebook)}") from None
        raise


def _pack(
    connection: Connection, code: Code, options: Options, run_options: RunOptions
) -> tuple[Request, dict[str, Any]]:
    (metric, mode), *others = options.objectives().items()
    given = {"tune", *["seed"] * bool(options.seeds), *["config"] * (options.space is not None)}
    template = space.adopt(options.space or {})
    if options.space is not None:
        code = dataclasses.replace(code, hidden={**code.hidden, SPACE: template})
    request = Request(connection, code, run_options, without=given)
    request.modules |= {type(own).__module__ for own in (options.search, options.scheduler)}
    request.add_process_state(random=False)
    request.add_setups()
    request.note_shared_generators()
    spec = request.spec
    spec.kind, spec.name, spec.worker_pool = pb.JobSpec.OPEN, options.name, spec.origin.kernel
    spec.work.harness = tuner_cells.HARNESS if options.tuner else _HARNESS
    found = sites.rewrite(ast.parse(code.source), sites.aliases(request.namespace))
    return request, {
        "name": options.name,
        "notebook": connection.notebook,
        "source": code.source,
        "metric": metric,
        "mode": mode,
        "others": dict(others),
        "score": options.score,
        "grace": options.grace,
        "identity": identity.identify(code, request, options, given),
        "knows_edits": True,
        "search": options.search if isinstance(options.search, str) else "object",
        "scheduler": options.scheduler if isinstance(options.scheduler, str) else "object",
        "seed": secrets.randbits(32) if options.seed is None else options.seed,
        "seeds": options.seeds,
        "stop": dict(options.stop),
        "names": list(dict.fromkeys([*space.names(template), *(site.name for site in found)])),
        "constants": space.constants(template),
        "engine": "tuner" if options.tuner else "trials",
    }


def _inherit(options: Options, fields: dict[str, Any]) -> list[dict[str, Any]]:
    """The configs that the run begins with, which also become part of its `fields`."""
    named = bool(fields["names"]) and not _OPTUNAS_TRIAL.search(fields["source"])
    found = inheriting.read(options.from_, Manifest(**fields), named=named, fresh=options.fresh)
    fields["identity"]["--from"] = found.key
    # With the same --seed, it would draw over again what it has inherited.
    fields["seed"] = derived_seed(fields["seed"], len(found.configs))
    return found.configs


def _is_random(request: Request, code: Code, options: Options) -> bool:
    """Whether the cell or its space is seen to have more than grids."""
    found = sites.rewrite(ast.parse(code.source), sites.aliases(request.namespace))
    kinds: set[str] = set()
    space.substitute(options.space or {}, lambda _, domain: kinds.add(domain.kind))
    drawn = any(site.random for site in found) or _OPTUNAS_TRIAL.search(code.source)
    return not options.tuner and bool(drawn or kinds - {"grid"})


def _own_search(options: Options) -> bytes:
    both = {"sampler": options.search, "pruner": options.scheduler}
    own = {role: choice for role, choice in both.items() if not isinstance(choice, str)}
    if not own:
        return b""
    file = io.BytesIO()
    label, reducers = "the sampler or pruner", identity.NEW_LOCKS
    payload_files.write(
        shipping.dumps(own, remote.namespace(), label=label, reducers=reducers), file
    )
    return file.getvalue()


def _changes_to_job(connection: Connection, run_options: RunOptions) -> pb.JobSpec:
    """For --resume: a job without work is merged into the stored one."""
    given = job_spec(connection, run_options, default_cpus=0)
    return pb.JobSpec(
        origin=given.origin,
        worker_pool=given.origin.kernel,
        resources=given.resources,
        timeout=given.timeout,
        gpu_idle=given.gpu_idle,
    )


def _settings(options: Options, run_options: RunOptions, origin: pb.Origin) -> dict[str, Any]:
    """With --resume only those that were given; otherwise the cell says all."""
    placement = hashlib.blake2b(repr(run_options).encode(), digest_size=8).hexdigest()
    unlimited = options.samples == "unlimited"
    settings: dict[str, Any] = {
        "samples": None if unlimited else options.samples,
        "unlimited": unlimited if options.samples else None,
        "unique": options.unique or None,
        "patience": options.patience,
        "track": options.track,
        "concurrency": options.concurrency,
        "budget": options.budget,
        "retries": options.retries,
        "keep": options.keep and list(options.keep),
        "placement": None if options.resume and run_options == RunOptions() else placement,
        "owner": {"cell_id": origin.cell_id, "cell_number": origin.cell_number},
    }
    if options.resume:
        return {key: value for key, value in settings.items() if value is not None}
    defaults = {"samples": 1, "unlimited": False, "unique": False, "keep": [], "track": {}}
    return settings | {key: settings[key] or default for key, default in defaults.items()}
