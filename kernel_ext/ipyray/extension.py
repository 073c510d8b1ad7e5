"""What `%load_ext ipyray` does to a shell."""

from IPython.core.interactiveshell import ExecutionInfo, ExecutionResult, InteractiveShell

from ipyray import session
from ipyray.cells import raised, transcripts
from ipyray.cells.warm_imports import warming
from ipyray.magics import autoremote, completion, grammar
from ipyray.magics.actor import ActorMagics
from ipyray.magics.cluster import ClusterMagics
from ipyray.magics.remote import RemoteMagics
from ipyray.magics.tune import TuneMagics
from ipyray.magics.why import WhyMagics
from ipyray.session import lifetime, plain_ray
from ipyray_runtime import process_state

_MAGICS = (
    ClusterMagics,
    RemoteMagics,
    ActorMagics,
    TuneMagics,
    WhyMagics,
    autoremote.AutoremoteMagics,
)
_TRANSFORMERS = (grammar.allow_help_alone, autoremote.drop_local_line)
_redirector = autoremote.Redirector()


def load(shell: InteractiveShell) -> None:
    unload(shell)
    settings = session.current().settings
    settings.update_config(shell.config)
    shell.configurables.append(settings)  # type: ignore[arg-type]
    shell.register_magics(*_MAGICS)
    shell.events.register("pre_run_cell", _before_cell)
    shell.events.register("post_run_cell", _after_cell)
    shell.Completer.custom_matchers.append(completion.complete)
    shell.input_transformers_cleanup.extend(_TRANSFORMERS)
    raised.install(shell)
    process_state.remember_start()
    # After the transformer that the line above adds, which must see the user's own code.
    shell.ast_transformers.append(_redirector)
    session.current().identities.look_at(shell)


def unload(shell: InteractiveShell) -> None:
    """Handles that exist go on working."""
    if _after_cell not in shell.events.callbacks["post_run_cell"]:
        return
    shell.configurables.remove(session.current().settings)  # type: ignore[arg-type]
    for kind, table in shell.magics_manager.magics.items():
        for magics in _MAGICS:
            for name in magics.magics[kind]:
                table.pop(name, None)
    shell.events.unregister("pre_run_cell", _before_cell)
    shell.events.unregister("post_run_cell", _after_cell)
    shell.Completer.custom_matchers.remove(completion.complete)
    for transformer in _TRANSFORMERS:
        shell.input_transformers_cleanup.remove(transformer)
    shell.ast_transformers[:] = [it for it in shell.ast_transformers if it is not _redirector]
    raised.uninstall(shell)
    if session.current().autoremote is not None:
        from ipyray.api.autoremote import switch

        switch(None)


def _before_cell(info: ExecutionInfo) -> None:
    warming.before_cell()
    current = session.current()
    current.cell_id = info.cell_id or ""
    if current.shell:  # a profile loads the extension before VS Code names the file
        current.identities.look_at(current.shell)
    transcripts.forget(info.cell_id or "")
    _redirector.expect(info)


def _after_cell(result: ExecutionResult | None) -> None:
    current = session.current()
    _redirector.expect(None)
    current.note_error(result.error_in_exec if result else None)
    if current.shell:
        lifetime.after_cell(current.shell)
    plain_ray.warn_once()
    warming.after_cell()
