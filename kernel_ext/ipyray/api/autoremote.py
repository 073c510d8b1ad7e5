"""`autoremote` and `local`: where a notebook's plain cells run."""

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from ipyray import session
from ipyray.flags import check_keywords
from ipyray.flags.run import IN_AN_ACTOR, RunOptions, check_variables
from ipyray.text import quantities
from ipyray_runtime.errors import IpyrayError

if TYPE_CHECKING:
    from ipyray.handles.actor import Actor


def autoremote(
    enabled: bool = True,
    /,
    *,
    cpus: float | None = None,
    gpus: float | None = None,
    gpu_type: str | None = None,
    memory: quantities.Size | None = None,
    resources: Mapping[str, float] | None = None,
    timeout: quantities.Duration | None = None,
    retries: int | None = None,
    node: str | None = None,
    isolate: bool = False,
    on: "Actor | str | None" = None,
    ranks: Sequence[int] = (),
    each_node: bool = False,
    bg: bool = False,
    inputs: Sequence[str] = (),
    keep: Sequence[str] = (),
    pip: Sequence[str] | None = None,
    env: Mapping[str, str] | None = None,
    files: Sequence[str] | None = None,
    force: bool = False,
) -> None:
    """The counterpart of `%autoremote`: run each following cell as `%%remote`, or stop doing so.

    It needs IPython, and loads the extension. A cell that uses `ipyray` runs in the kernel.

    >>> ipyray.autoremote(gpus=1)
    >>> ipyray.autoremote(False)
    """
    arguments = {key: value for key, value in locals().items() if value is not False}
    if not isinstance(enabled, bool):
        raise TypeError(f"ipyray.autoremote takes True or False, not {enabled!r}")
    given = check_keywords(RunOptions.flags("remote"), autoremote, arguments)
    placed = given.keys() - set(IN_AN_ACTOR)
    others = {"ranks": list(ranks), "each_node": each_node, "bg": bg}
    others |= {"inputs": check_variables("inputs", inputs), "keep": check_variables("keep", keep)}
    given |= {key: value for key, value in others.items() if value}
    given |= {} if on is None else {"on": on}
    if on is not None and (placed or each_node):
        raise ValueError("with `on`, the actor's process runs it: only timeout and files apply")
    if ranks and on is None:
        raise ValueError("ranks needs `on`")
    if each_node and node:
        raise ValueError("each_node runs it on every node, so it takes no `node`")
    if given and not enabled:
        raise ValueError("ipyray.autoremote(False) takes no keywords")
    shell = session.current().shell
    if shell is None:
        raise IpyrayError("ipyray.autoremote is for a notebook's cells; a script has ipyray.remote")
    assert shell.extension_manager
    shell.extension_manager.load_extension("ipyray")
    switch(given if enabled else None)


@contextlib.contextmanager
def local() -> Iterator[None]:
    """The counterpart of `%%local`: under `%autoremote`, this block of a cell runs in the kernel.

    The statements before and after it still run on the cluster.

    >>> with ipyray.local():
    ...     frame = pd.read_csv("only-on-this-laptop.csv")
    """
    # `magics.placement` keeps the block in the kernel. This is for where it cannot see one.
    if session.is_worker():
        raise IpyrayError("ipyray.local() is for the top level of a cell, not for remote code")
    yield


def switch(given: dict[str, Any] | None) -> None:
    """`given` has the flags of `%%remote` by their keys, or is None for off."""
    current = session.current()
    # First, so that after a start that fails no cell runs here unnoticed.
    current.autoremote = given
    if given is not None:
        current.connection()  # what a start prints belongs under this cell, not the next
    print(state())


def state() -> str:
    given = session.current().autoremote
    if given is None:
        return "%autoremote is off: cells run in the kernel."
    # A variable's value may be a secret, and this line is saved with the notebook.
    shown = ", ".join(f"{key}={list(it) if key == 'env' else it!r}" for key, it in given.items())
    return f"%autoremote is on: cells run on the cluster{f', with {shown}' if shown else ''}."
