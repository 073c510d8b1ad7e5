"""What a cell says as its sweep starts: which run it is, and flags that the user may want."""

import ast

from ipyray.sweeps import stored
from ipyray.sweeps.options import Options
from ipyray.sweeps.source import Source
from ipyray_runtime.client.gateway import Client
from ipyray_runtime.errors import IpyrayError
from ipyray_runtime.log import suppress
from ipyray_runtime.protocol import sweeps_pb2 as spb
from ipyray_runtime.sweeps.search_space import sites
from ipyray_runtime.sweeps.store.runs import Manifest

ONE_SAMPLE = (
    "This sweep draws its ranges once, as it has no --samples. Add --samples 20, or "
    "--samples unlimited with --budget or --patience."
)
NOT_LEARNING = "Random search takes no notice of inherited trials. --search tpe learns from them."


def describe(client: Client, plan: spb.SweepPlan, source: Source, options: Options) -> str:
    name = options.name
    if not plan.is_new:
        return _continuing(plan, source, options)
    if plan.previous_failed:
        return f"Starting a new run of `{name}`, as the last one failed."
    if not plan.previous:
        return ""
    listed = ", ".join(plan.changed[:8]) + (" and more" if len(plan.changed) > 8 else "")
    why = f": {listed} changed" if listed else ""
    note = f"Starting a new run of `{name}`{why}. The last one is kept; `%tune` lists the runs."
    if options.from_ is None and not options.tuner:
        with suppress(IpyrayError):  # A damaged journal must not stand in a new run's way.
            last = Source.at(client, plan.previous)
            alike = _differ_in_ranges(last.run.manifest, source.run.manifest, set(plan.changed))
            if alike and last.run_state().ranking(1):
                flag = f"--from {name}:{stored.number_of(last.run)}"
                note += f" Only its ranges differ, so {flag} would go on from its trials."
    return note


def _continuing(plan: spb.SweepPlan, source: Source, options: Options) -> str:
    run_state, which = source.run_state(), f"`{options.name}`"
    if plan.run != plan.previous:
        which = f"run {stored.number_of(source.run)} of {which}"
    samples = options.samples or 1
    unlimited = options.resume and not options.samples and run_state.status.unlimited
    wants_more = samples == "unlimited" or unlimited or samples > run_state.status.samples
    if run_state.ended == run_state.total and not wants_more:
        return f"{which} has run already. A higher --samples extends it; --fresh starts anew."
    verb = "Rejoining" if plan.live else "Resuming"
    as_was = " with the code and inputs that it had" if options.resume else ""
    return f"{verb} {which}{as_was}: {run_state.ended} of its trials have ended."


def _differ_in_ranges(old: Manifest, new: Manifest, changed: set[str]) -> bool:
    """In the bounds and choices that the cell or `--space` has, or in variables that hold them."""
    (before, _), (after, in_ranges) = _without_ranges(old.source), _without_ranges(new.source)
    allowed = {"the cell", "--space", *(f"`{name}`" for name in in_ranges)}
    same = (before, old.names, old.constants) == (after, new.names, new.constants)
    return same and bool(changed - {"--from"}) and changed - {"--from"} <= allowed


def _without_ranges(source: str) -> tuple[str, set[str]]:
    """The cell with its ranges blanked, and the variables that only they read."""
    tree = ast.parse(source)
    every = _variables(tree)
    sites.rewrite(tree)
    for call in (node for node in ast.walk(tree) if isinstance(node, ast.Call)):
        callee = ast.unparse(call.func)
        if callee == sites.HOOK or callee.rpartition(".")[2].startswith("suggest_"):
            call.args, call.keywords = call.args[:1], []
    return ast.unparse(tree), every - _variables(tree)


def _variables(tree: ast.Module) -> set[str]:
    return {node.id for node in ast.walk(tree) if isinstance(node, ast.Name)}
