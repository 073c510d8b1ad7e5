"""From what ssh or a host's programs say, to a message that names the cause.

ssh ends with 255 whatever went wrong, so its words are all there is to go by.
"""

import re
import textwrap

from ipyray_runtime.errors import ErrorCode, IpyrayError

_REFUSED, _DOWN = ErrorCode.LOGIN_REFUSED, ErrorCode.LINK_DOWN
_OF_LOGIN = (
    (
        r"IDENTIFICATION HAS CHANGED",
        _REFUSED,
        "the host key of {host} has changed, so ssh did not log in. If the machine was "
        "reinstalled, run `ssh` to it in a terminal, which says how to forget the old key. If "
        "not, someone may be listening in",
    ),
    (
        r"Host key verification failed",
        _REFUSED,
        "the host key of {host} is not known, and was not accepted. `%cluster start --ssh` in a "
        "notebook asks about it, and so does `ssh` in a terminal",
    ),
    (
        r"Permission denied \(.*(password|keyboard-interactive)",
        _REFUSED,
        "{host} refused the login, for which it wants a key that it knows, or the right password "
        "or code",
    ),
    (
        r"Permission denied \(|Too many authentication failures",
        _REFUSED,
        "{host} refused your ssh key. Check the user's name, that `ssh-add -l` lists the key, and "
        "that the host has it (`ssh-copy-id`)",
    ),
    (
        r"contains invalid characters|Bad port|^usage:",
        _REFUSED,
        "ssh does not take `{host}` as a host",
    ),
    (
        r"Could not resolve hostname|Name or service not known",
        _DOWN,
        "the host `{host}` is unknown. Check its spelling, your ~/.ssh/config and your VPN",
    ),
    (r"Connection refused", _DOWN, "{host} refused the connection. Check that its sshd is running"),
    (
        r"timed out|No route to host|unreachable",
        _DOWN,
        "{host} cannot be reached. Check that it is on, and your network or VPN",
    ),
    (r"", _DOWN, "ssh could not log in to {host}"),
)
_ELSEWHERE = "set IPYRAY_HOME, in that account's login script, to a folder on another disk"
_OF_DISK = (
    (r"No space left on device|Disk quota exceeded", f"is full. Free some, or {_ELSEWHERE}"),
    (r"Read-only file system", f"is read-only. Make it writable, or {_ELSEWHERE}"),
    (r"(mkdir|cannot create).*Permission denied", f"cannot be written. Allow it, or {_ELSEWHERE}"),
)


def of_login(host: str, said: str) -> IpyrayError:
    code, text = next((code, text) for sign, code, text in _OF_LOGIN if re.search(sign, said))
    return IpyrayError(f"{text.format(host=host)}.{_quoted('ssh said', said, 2)}")._with_code(code)


def of_login_script(host: str, said: str, waited: float | None) -> IpyrayError:
    fault = f"has not run ipyray's command after {waited:.0f} s" if waited else "ended the login"
    return IpyrayError(
        f"a login script on {host} {fault}. It may wait for input, start another shell or exit: "
        "make ~/.bashrc, or its like, do so only in an interactive shell."
        f"{_quoted('It printed', said, 5)}"
    )


def on_host(host: str, said: str) -> IpyrayError:
    for sign, text in _OF_DISK:
        if line := re.search(rf".*({sign}).*", said):
            return IpyrayError(f"the disk for ipyray's files on {host} {text}.\n{line[0].strip()}")
    return IpyrayError(f"on {host}: {said}")


def _quoted(who: str, said: str, count: int) -> str:
    lines = [textwrap.shorten(line, 300) for line in said.splitlines() if line.strip()][-count:]
    return f"\n{who}: {' '.join(lines)}" if lines else ""
