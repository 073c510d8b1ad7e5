"""How to force a refused stop, in the words of whoever asked for it."""

import contextlib
from collections.abc import Iterator

from ipyray_runtime.errors import ErrorCode, IpyrayError


@contextlib.contextmanager
def forced_by(spelling: str) -> Iterator[None]:
    """The outermost use decides, since a magic calls the Python function."""
    try:
        yield
    except IpyrayError as error:
        if error._code == ErrorCode.OTHERS_HAVE_WORK:
            refusal = vars(error).setdefault("_refusal", str(error))
            error.args = (f"{refusal}\nAdd {spelling} to stop it all the same.",)
        raise
