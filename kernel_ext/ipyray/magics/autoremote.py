"""`%autoremote` and `%%local`.

A cell is redirected as a syntax tree, after IPython has stored it. So the history has the user's
own code, and only cells that enter the history are redirected: what a front end runs for its own
views, and what a magic runs within a cell, stays in the kernel.
"""

import ast
import contextlib
import re
import signal
import threading
from typing import Any

from IPython.core.interactiveshell import ExecutionInfo
from IPython.core.magic import Magics, cell_magic, line_magic, magics_class, no_var_expand

from ipyray import session
from ipyray.cells import raised
from ipyray.flags.values import one_of
from ipyray.magics import placement, remote
from ipyray.magics.grammar import Grammar, HelpWanted, described, has_help
from ipyray.magics.words import split
from ipyray_runtime import sigint
from ipyray_runtime.errors import NotSerializable

_FOR_ONE_CELL = ("outputs", "map", "trial", "setup", "dry_run")
ON = Grammar("%autoremote", [it for it in remote.CELL.flags if it.key not in _FOR_ONE_CELL])
LOCAL = Grammar("%%local", [], words=0)
_LOCAL_LINE = re.compile(r"%%local\s*(#.*)?\s*")
_LOCAL_CELL = re.compile(r"\s*(%%.*\s+)*%%local\b")


@magics_class
class AutoremoteMagics(Magics):
    @no_var_expand
    @line_magic
    @described(ON)
    def autoremote(self, line: str) -> None:
        """Run every following cell on the cluster, as if it began with %%remote.

            %autoremote on [flags]
            %autoremote off
            %autoremote              say which it is

        These still run in the kernel: a %%local cell; a cell that uses ipyray's magics, functions
        or handles; and the lines that act on the kernel, such as %pip, !pip install, %cd,
        %matplotlib, %load_ext, %debug and `name?`. %time, %run and other `!` lines go with their
        cell. A restart of the kernel turns it off. For example:

            %load_ext ipyray
            %autoremote on --gpus 1
        """
        from ipyray.api import autoremote

        if line.split()[:1] == ["help"]:
            raise HelpWanted(ON)
        typed = {word.text.partition("=")[0] for word in split(line)}
        for flag in remote.CELL.flags:
            if flag not in ON.flags and typed & {*flag.names.split()} and not has_help(line):
                ON.refuse(f"{flag.name} is for one cell: give it to that cell's %%remote")
        words, given, _ = ON.parse(line, session.current().namespace)
        if given and not words:
            ON.refuse(f"did you mean `%autoremote on {line.strip()}`?")
        if not words:
            print(autoremote.state())
        elif ON.checked(lambda word: one_of(word, "on", "off"), words[0]) == "on":
            remote.check_flags(ON, [], given)
            autoremote.switch(given)
        elif given:
            ON.refuse("`off` takes no flags")
        else:
            autoremote.switch(None)

    @no_var_expand
    @cell_magic
    @described(LOCAL)
    def local(self, line: str, cell: str) -> None:
        """Run a cell in the kernel, although %autoremote is on.

            %%local

        Otherwise it is a plain cell. For example:

            %%local
            frame = pd.read_csv("only-on-this-laptop.csv")
        """
        # Only for a wrong line, or a call from code: `drop_local_line` has seen to the others.
        LOCAL.parse(line, {})
        assert self.shell
        self.shell.run_cell(cell)


def drop_local_line(lines: list[str]) -> list[str]:
    """An input transformer, so that a `%%local` cell is a plain one, with its line numbers."""
    if not (lines and _LOCAL_LINE.fullmatch(lines[0])):
        return lines
    body = "".join(lines[1:]).strip()
    shell = session.current().shell
    alone = body and "\n" not in body and shell and shell.find_line_magic(body.split()[0])
    # IPython knows a cell magic, and a line magic without its %, only on the first line.
    if alone or body.startswith("%%"):
        return "".join(lines[1:]).lstrip().splitlines(keepends=True)
    return [f"# {lines[0]}", *lines[1:]]


class Redirector(threading.local, ast.NodeTransformer):
    """Each subshell's thread has a cell of its own."""

    _cell: str | None = None

    def expect(self, info: ExecutionInfo | None) -> None:
        """Before a cell, and with None after it, since a syntax error leaves it unvisited."""
        wanted = info and info.store_history and session.current().autoremote is not None
        self._cell = info.raw_cell if info and wanted else None

    def visit(self, tree: Any) -> Any:
        cell, self._cell = self._cell, None
        shell = session.current().shell
        if cell is None or shell is None or _LOCAL_CELL.match(cell):
            return tree
        if placement.uses_ipyray(tree, shell.user_ns):
            return tree
        # Not `splitlines`, which also splits where Python does not.
        lines = re.findall(r"[^\r\n]*(?:\r\n?|\n|$)", shell.transform_cell(cell))
        body: list[ast.stmt] = []
        for statements, in_kernel in placement.divide(tree, shell.user_ns):
            if in_kernel:
                _tell_of_held_work(statements)
                body += statements
            else:
                body.append(_call_in_place_of(statements, lines, cell))
        return ast.Module(body, [])


def _tell_of_held_work(statements: list[ast.stmt]) -> None:
    for statement in statements:
        if (magic := placement.kernel_magic(statement)) and placement.does_other_work(statement):
            print(
                f"The block at line {statement.lineno} runs in the kernel, since it has {magic}. "
                "Put that before or after the block to run the rest on the cluster."
            )


def _call_in_place_of(statements: list[ast.stmt], lines: list[str], cell: str) -> ast.stmt:
    first, last = placement.lines_of(statements[0])[0], placement.lines_of(statements[-1])[-1]
    source = "\n" * (first - 1) + "".join(lines[first - 1 : last])
    call = f"__import__('sys').modules[{__name__!r}].run_redirected({source!r}, {cell!r})"
    (statement,) = ast.parse(call).body
    for node in ast.walk(statement):
        ast.copy_location(node, statements[0])
    return statement


def run_redirected(source: str, cell: str) -> Any:
    """What a cell calls in the place of its own statements. `raised` knows it by this name."""
    from ipyray.cells.request import Code

    current = session.current()
    given = dict(current.autoremote or {})
    if "keep" in given:
        words = set(re.findall(r"\w+", source))
        given["keep"] = [name for name in given["keep"] if name in words]
    filename = raised.register_cell(current.shell, source, f"{source}\n{cell}")
    code = Code(source, filename, also=given.get("inputs", ()))
    try:
        with _interruptible():
            return remote.run_code(remote.CELL, code, "", given, current.namespace)
    except NotSerializable as error:
        error.args = (f"{error}\n%autoremote is on; a %%local cell runs in the kernel.",)
        raise


def _interruptible() -> contextlib.AbstractContextManager[None]:
    """For a cell that has an `await`, ipykernel's handler only cancels a task, which is blocked."""
    cancels = getattr(sigint.handler(), "__module__", "") == "ipykernel.ipkernel"
    return sigint.handled_by(signal.default_int_handler) if cancels else contextlib.nullcontext()
