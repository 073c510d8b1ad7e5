"""Raises a worker's exception in the kernel, with the traceback that a local cell would show."""

import builtins
import hashlib
import linecache
import pickle
import sys
from opcode import opmap
from pathlib import Path
from types import TracebackType
from typing import TYPE_CHECKING, Any

from ipyray.cells import debug
from ipyray_runtime import shipping
from ipyray_runtime.errors import IpyrayError
from ipyray_runtime.log import ignored, suppress
from ipyray_runtime.protocol import gateway_pb2 as pb
from ipyray_runtime.tracebacks import frames
from ipyray_runtime.tracebacks.frames import ChainedError, package_of
from ipyray_runtime.tracebacks.values import ExceptionParts

if TYPE_CHECKING:
    from IPython.core.interactiveshell import InteractiveShell

_OURS = ("ipyray", "ipyray_runtime")
_MAGIC_PLUMBING = ("IPython", "decorator")


def numbered(source: str, body: str) -> str:
    """A cell magic's transformed `body`, moved down to the lines that it has in the cell."""

    def blank_lines(text: str) -> int:
        return text.count("\n", 0, len(text) - len(text.lstrip()))

    return "\n" * (1 + max(0, blank_lines(body) - blank_lines(source))) + source


def register_cell(shell: "InteractiveShell | None", source: str, raw: str) -> str:
    """The filename under which tracebacks and `inspect` find a remote cell's source."""
    if shell is None:
        filename = f"<remote cell {hashlib.sha256(source.encode()).hexdigest()[:12]}>"
        linecache.cache[filename] = (len(source), None, source.splitlines(True), filename)
        return filename
    running = shell.displayhook.exec_result
    number = getattr(running, "execution_count", None) or shell.execution_count
    # The name is a hash of the raw code, and must not be that of a local cell with the same text.
    return shell.compile.cache(source, number, raw_code=f"%%remote\n{raw}")


def rebuild(
    raised: pb.Raised, payload: shipping.Payload, namespace: dict[str, Any]
) -> BaseException:
    """The exception that the worker described, ready to be raised."""
    try:
        links: list[ChainedError] = pickle.loads(payload[0].data)
    except Exception:
        ignored()
        error = _stand_in("", raised.type_name, raised.type_name, raised.message)
        error.add_note(raised.traceback.rstrip())
        return error

    def load(span: tuple[int, int]) -> object:
        return shipping.loads(payload[span[0] : span[1]], namespace)

    errors: dict[int, BaseException] = {}

    def build(number: int) -> BaseException:
        if number not in errors:
            link = links[number]
            errors[number] = _exception(link, load, [build(member) for member in link.members])
        return errors[number]

    for number, link in enumerate(links):
        error = build(number)
        _set(error, "__traceback__", debug.traceback_of(link.frames, load, namespace))
        _set(error, "__cause__", None if link.cause is None else build(link.cause))
        _set(error, "__context__", None if link.context is None else build(link.context))
        _set(error, "__suppress_context__", link.suppress_context)
        if notes := link.notes + ([] if link.shared_disk else missing_file_notes(error)):
            _set(error, "__notes__", notes)
    return errors[0]


# Past a frozen dataclass's `__setattr__`.
_set = object.__setattr__


def add_note(error: BaseException, note: str) -> None:
    _set(error, "__notes__", [*getattr(error, "__notes__", ()), note])


def _exception(link: ChainedError, load: debug.Load, members: list[BaseException]) -> BaseException:
    with suppress(Exception):
        loaded = None if link.pieces is None else load(link.pieces)
        if isinstance(loaded, ExceptionParts):
            loaded = (
                loaded._replace(arguments=(link.message, members)) if members else loaded
            ).assemble()
        if isinstance(loaded, BaseException):
            str(loaded)  # one that cannot be printed is no use
            return loaded
    if members:
        return BaseExceptionGroup(link.message, members)
    return _stand_in(link.module, link.type_name, link.base, link.message)


def _stand_in(module: str, qualified_name: str, base_name: str, message: str) -> BaseException:
    """For a class that cannot be loaded here: one of that name, on the same built-in base."""
    base = getattr(builtins, base_name, None)
    if not isinstance(base, type) or not issubclass(base, BaseException):
        base = Exception
    elif issubclass(base, BaseExceptionGroup | SyntaxError):
        base = Exception  # these cannot do without their fields
    name = qualified_name.rpartition(".")[2] or "Exception"
    members = {"__module__": module, "__qualname__": qualified_name, "__str__": lambda _: message}
    cls: type[BaseException] = type(name, (base,), members)
    return cls.__new__(cls, message)


def missing_file_notes(error: BaseException) -> list[str]:
    """A hint for a file that a worker did not find, if this machine has it."""
    if not isinstance(error, FileNotFoundError) or not error.args:
        return []
    # NumPy and others name the file only in their message.
    text = str(error.args[-1])
    names = (
        [error.filename] if error.filename else [text.removesuffix(" not found."), *text.split()]
    )
    for name in names:
        with suppress(OSError, TypeError, ValueError):
            path = Path(name.strip("'\":,") if isinstance(name, str) else name)
            if path.name and path.exists() and (error.filename or path.is_file()):
                where = "" if not path.is_absolute() else " and use a relative path"
                return [
                    f"{path} exists only on the notebook's machine. "
                    f"Send it with --files{where or f' {path}'}."
                ]
    return []


def install(shell: "InteractiveShell") -> None:
    """Keep ipyray's frames out of the tracebacks that this shell shows and debugs."""
    if not isinstance(shell.showtraceback, _ShowTrimmedTraceback):
        shell.showtraceback = _ShowTrimmedTraceback(shell)  # type: ignore[method-assign]


def uninstall(shell: "InteractiveShell") -> None:
    if isinstance(wrapper := shell.showtraceback, _ShowTrimmedTraceback):
        shell.showtraceback = wrapper.original  # type: ignore[method-assign]


class _ShowTrimmedTraceback:
    def __init__(self, shell: "InteractiveShell") -> None:
        self.original = shell.showtraceback

    def __call__(self, exc_tuple: Any = None, *args: Any, **kwargs: Any) -> None:
        error = (exc_tuple or sys.exc_info())[1]
        if isinstance(error, BaseException):
            for each in frames.related(error, limit=1000):
                _set(each, "__traceback__", _trim(each))
            exc_tuple = exc_tuple and (type(error), error, error.__traceback__)
        self.original(exc_tuple, *args, **kwargs)


def _is_remote(entry: TracebackType) -> bool:
    return isinstance(entry.tb_frame.f_locals, debug.RemoteLocals)


def _is_redirected(entry: TracebackType) -> bool:
    """A cell that `%autoremote` has made into one call, which the remote frame shows better."""
    return bool(entry.tb_next and entry.tb_next.tb_frame.f_code.co_name == "run_redirected")


def _trim(error: BaseException) -> TracebackType | None:
    entries = list(frames.walk(error.__traceback__))
    ours = [entry for entry in entries if package_of(entry.tb_frame) in _OURS]
    if not ours:
        return error.__traceback__
    kept = frames.users_entries(error.__traceback__)
    if entries[-1] not in kept and _is_our_bug(error, ours[-1]):
        return error.__traceback__
    remote = next((entry for entry in entries if _is_remote(entry)), None)
    # The worker has trimmed its own frames. IPython skips the first, which is its `run_code`,
    # but not for a syntax error.
    syntax = isinstance(error, SyntaxError)
    local = kept if remote is None else [entry for entry in kept if not _is_remote(entry)]
    first = entries[:1] if package_of(entries[0].tb_frame) == "IPython" and not syntax else []
    if remote is not None or syntax:
        local = [entry for entry in local if not _is_redirected(entry)]
    shown: list[TracebackType] = []
    for entry in local[len(first) :]:
        if package_of(entry.tb_frame) not in _MAGIC_PLUMBING:
            shown.append(entry)
        elif entry.tb_frame.f_code.co_name == "run_cell_magic" and (remote is not None or syntax):
            del shown[-1:]  # the whole cell as one call, which the remote frame shows better
    return frames.chain(first + shown + [entry for entry in entries if _is_remote(entry)])


def _is_our_bug(error: BaseException, innermost: TracebackType) -> bool:
    """Whether ipyray failed without meaning to. Its frames are then what a bug report needs."""
    if isinstance(error, IpyrayError) or not isinstance(error, Exception):
        return False
    return innermost.tb_frame.f_code.co_code[innermost.tb_lasti] != opmap["RAISE_VARARGS"]
