"""Runs examples as plain cells and with `%%remote` on each statement, and compares the two."""

import ast
import re
from dataclasses import dataclass, field

TOLD = "clear error or note"
LIMIT = "documented limit"
SILENT = "silent difference"

_CLEAR = """
for _name in [*globals()]:
    if _name not in get_ipython().user_ns_hidden:
        del globals()[_name]
for _history in (globals(), vars(get_ipython().displayhook)):
    _history.update(dict.fromkeys(["_", "__", "___"], ""))
Out.clear()
del _history
"""
_ADDRESS = re.compile(r"0x[0-9a-f]{6,}")
_NOTE = re.compile(r".*(?:was left behind|cannot be updated in place|Add others with -i).*\n")
_LEFT_BEHIND = re.compile(r"`(\w+)` was left behind")
# What an example does to meet one of the limits in docs/values.md.
_LIMITS = {
    "addresses": r"\bid\(|\.ctypes\b",
    "state that a pickle omits": r"setflags\(.*align|cache_info\(",
    "state of modules": r"\bsetcontext\(|\bseterrcall\(",
    "memory shared with pandas": r"copy=False",
}


@dataclass(frozen=True)
class Shown:
    stdout: str
    result: str | None
    error: str | None
    message: str
    notes: str = field(compare=False)


@dataclass(frozen=True)
class Difference:
    example: str
    statement: str
    local: Shown
    remote: Shown
    kind: str
    reason: str

    def __str__(self):
        local, remote = (
            f"{shown.error}: {shown.message}"
            if shown.error
            else shown.stdout + (shown.result or "")
            for shown in (self.local, self.remote)
        )
        return (
            f"{self.kind} ({self.reason}) in {self.example}: {self.statement.strip()[:100]!r}\n"
            f"    local  {local[:150]!r}\n    remote {remote[:150]!r}"
        )


@dataclass
class Report:
    repeatable: int = 0
    unrepeatable: int = 0
    differences: list[Difference] = field(default_factory=list)

    @property
    def agreement(self):
        return 1 - len(self.differences) / self.repeatable

    def count(self, kind):
        return sum(difference.kind == kind for difference in self.differences)

    def __str__(self):
        same = self.repeatable - len(self.differences)
        return "\n".join(
            [
                *map(str, self.differences),
                f"{same} of {self.repeatable} repeatable statements agree ({self.agreement:.2%}); "
                f"{self.unrepeatable} others differ between two plain kernels",
                *(f"  {kind}: {self.count(kind)}" for kind in (TOLD, LIMIT, SILENT)),
            ]
        )


def compare(examples, notebook, control):
    """`notebook` runs each example both ways. `control` shows which statements are repeatable."""
    report = Report()
    for example in examples:
        local, again = _run(notebook, example), _run(control, example)
        remote = _run(notebook, example, "%%remote\n")
        for index, statement in enumerate(example.statements):
            if local[index] != again[index]:
                report.unrepeatable += 1
                continue
            report.repeatable += 1
            if remote[index] != local[index]:
                kind = classify(example.statements[: index + 1], local[index], remote[: index + 1])
                report.differences.append(
                    Difference(example.name, statement, local[index], remote[index], *kind)
                )
    return report


def classify(statements, local, remote):
    """The kind of the difference in the last of the statements, and the reason."""
    last = remote[-1]
    if last.error == "NotSerializable":
        return TOLD, "NotSerializable"
    source = "".join(statements)
    missing = {name for shown in remote for name in _LEFT_BEHIND.findall(shown.notes)}
    # So is a variable whose assignment failed for want of one of those.
    for statement, shown in zip(statements[:-1], remote, strict=False):
        if shown.error == "NameError" and missing & set(re.findall(r"\w+", statement)):
            missing |= _assigned(statement)
    if used := missing & set(re.findall(r"\w+", statements[-1])):
        return TOLD, f"{min(used)} was left behind"
    for limit, pattern in _LIMITS.items():
        if re.search(pattern, source):
            return LIMIT, limit
    texts = [shown.stdout + (shown.result or "") for shown in (local, last)]
    if "{" in texts[0] and sorted(texts[0]) == sorted(texts[1]):
        return LIMIT, "set order"
    return SILENT, "unexplained"


def _assigned(statement):
    names = (node for node in ast.walk(ast.parse(statement)) if isinstance(node, ast.Name))
    return {name.id for name in names if isinstance(name.ctx, ast.Store)}


def _run(notebook, example, magic=""):
    setup = notebook.submit(_CLEAR + example.setup)
    cells = [notebook.submit(magic + statement) for statement in example.statements]
    notebook.finish(cells[-1], timeout=600)
    assert setup.error is None, setup.traceback
    return [
        Shown(
            _ADDRESS.sub("0x", _NOTE.sub("", cell.stdout)),
            cell.result and _ADDRESS.sub("0x", cell.result),
            cell.error,
            _ADDRESS.sub("0x", cell.message),
            "".join(_NOTE.findall(cell.stdout)),
        )
        for cell in cells
    ]
