"""Writes api.md and flags.md from the code: `make reference`.

The pages are committed, so that they can be read in a checkout, and so that a change to the public
surface shows in a diff. A test fails while they are out of date.
"""

import ast
import inspect
import re
import subprocess
import sys
from pathlib import Path

import ipyray
from ipyray import errors, tune
from ipyray.cli import command
from ipyray.magics import actor, autoremote, cluster, remote, why
from ipyray.magics import tune as tune_magic
from ipyray.session.settings import Ipyray
from ipyray.sweeps.rollout import Episode, Policy
from ipyray_runtime.explain.explanation import Step

NOTICE = "<!-- Written by docs/generate.py. Change the code, and run `make reference`. -->"
PROTOCOLS = {"__await__", "__call__", "__getitem__", "__iter__", "__len__", "__setitem__"}
# Public methods return these, although `ipyray` does not export them.
RETURNED = (Episode, Policy, Step, type(tune.get_context()))
# Each name in `ipyray.__all__` has a place here.
TOPICS = {
    ("Clusters", "cluster.md"): "start attach stop restart detach cluster clusters get Cluster",
    ("Remote functions", "remote.md#from-a-script"): """remote setup autoremote local
        RemoteFunction Job Ref""",
    ("Actors", "actor.md#from-a-script"): """actor kill_actor restart_actor actor_logs Actor
        ActorGroup ActorMethod""",
    ("Sweeps", "tune.md#from-a-script"): """sweep tuner load_sweep delete_sweep compare Sweep
        Trial Comparison""",
    ("Explanations", "why.md"): "why Explanation",
    ("Support for a library", "libraries.md#supporting-another-library"): "Library LibrarySetting",
}
API = """These are all of the public names. Everything else in `ipyray`, `ipyray_runtime` and
`ipyray_lab` may change. The functions work in a plain script as well as in a notebook, and a
keyword means what the [flag](flags.md) of the same name means. `ipyray.__version__` is the release.

A `Size` is a number of bytes, or text such as `"2GB"`. A `Duration` is a number of seconds, a
`timedelta`, or text such as `"5m"`. The attributes of the classes are for reading. ipyray makes
their instances, except for `Checkpoint`, `Library` and `LibrarySetting`. `RemoteFunction`, `Job`
and `Ref` are generic, so a type checker follows a function's parameters and result."""
TUNE = """`%load_ext ipyray` also gives the notebook this module as `tune`, unless that name is
taken. See [Dimensions](tune.md#dimensions) and [Reporting](tune.md#reporting). Names such as
`Tuner`, `TuneConfig`, `with_parameters` and `register_env` are passed on to `ray.tune`, which
imports Ray. `Checkpoint(path)` is the same as `Checkpoint.from_directory(path)`, and `path` is its
folder. Its `as_directory()` is a context manager."""
FLAGS = """These rules hold for every magic. `-h` or `--help` after a magic or a verb prints its
help, and runs nothing. The one exception is `%remote -h`, which is an expression, so write
`%remote --help`. Tab completes verbs, flags and names.

| Kind | Examples |
|---|---|
| A size, `SIZE` | `2GB` and `2 gb` are in powers of 1,000; `512MiB` and `512Mi`, of 1,024 |
| A duration, `T` | `90` (seconds), `5m`, `1.5h`, `1h 30 min` |
| A list | `-i a,b`, `-i a, b` or `-i a -i b` |
| Spelling | `--num_cpus 2` and `--cpus=2` work too. `#` starts a comment |

A value that is all `$x` or `{expr}` is that object. In a longer word it is the object's text, and
single quotes stop the expansion."""
VERBS = """[cluster.md](cluster.md#verbs) says what each verb does. These are the ones that have
flags. In the command, every verb of `%cluster` also takes `--name NAME`."""
SETTINGS = """```python
%config Ipyray.max_fetch = "200MB"
```

For every kernel, write `c.Ipyray.max_fetch = "200MB"` in `ipython_config.py`."""


def exported(module):
    things = {name: getattr(module, name) for name in module.__all__}
    return {name: thing for name, thing in things.items() if not inspect.ismodule(thing)}


def definition(thing):
    return ast.parse(inspect.getsource(thing)).body[0]


def name_of(member):
    return member.target.id if isinstance(member, ast.AnnAssign) else member.name


def public_members(node):
    members = [it for it in node.body if isinstance(it, ast.FunctionDef | ast.AnnAssign)]
    return [it for it in members if name_of(it) in PROTOCOLS or not name_of(it).startswith("_")]


def written(node):
    """With no quotes around types, and no private module before a name."""
    for part in ast.walk(node):
        for field in ("annotation", "returns"):
            if isinstance(getattr(getattr(part, field, None), "value", None), str):
                setattr(part, field, ast.parse(getattr(part, field).value, mode="eval").body)
    text = re.sub(r"\b(quantities|_current)\.|(?<=[a-z])_co\b", "", ast.unparse(node))
    return re.sub(r"(?<=[\w\]])=(?=\S)", " = ", text).replace("'", '"')


def signature(node):
    returns = written(ast.parse(f"def f() -> {ast.unparse(node.returns)}: ...").body[0])
    parameters = re.sub(r"^(self|cls)(, /)?(, |$)", "", written(node.args))
    return f"{node.name}({parameters}) -> {returns.partition(' -> ')[2].rpartition(':')[0]}"


def prose(docstring):
    """Its examples become blocks of code."""
    return re.sub(r"(?ms)^>>> .*?(?=\n\n|\Z)", r"```pycon\n\g<0>\n```", docstring or "")


def member_line(member):
    if isinstance(member, ast.AnnAssign):
        return f"- `{name_of(member)}: {written(member.annotation)}`"
    marks = {ast.unparse(decorator) for decorator in member.decorator_list}
    head = signature(member)
    if "property" in marks:
        head = head.replace("() ->", ":")
    about = [*["A class method."] * ("classmethod" in marks), ast.get_docstring(member) or ""]
    return f"- `{head}`" + (f"<br>{text}" if (text := " ".join(" ".join(about).split())) else "")


def entry(module, thing):
    node = definition(thing)
    parts = [f"### `{module}{node.name}`"]
    if isinstance(node, ast.FunctionDef):
        parts += [f"```python\ndef {signature(node)}: ...\n```", prose(ast.get_docstring(node))]
    else:
        bases = [it.__name__ for it in thing.__bases__ if it.__name__ in exported(ipyray)]
        parts += [prose(ast.get_docstring(node)), *(f"It is also an `{it}`." for it in bases)]
        parts.append("\n".join(map(member_line, public_members(node))))
    return "\n\n".join(filter(None, parts))


def table(heads, rows):
    return "\n".join(
        [f"| {' | '.join(heads)} |", "|---" * len(heads) + "|"]
        + [f"| {' | '.join(row)} |" for row in rows]
    )


def api_page():
    placed = [name for names in TOPICS.values() for name in names.split()]
    assert sorted(placed) == sorted(exported(ipyray)), set(placed) ^ exported(ipyray).keys()
    parts = ["# Python API", NOTICE, API]
    for (title, page), names in TOPICS.items():
        parts += [f"## {title}", f"See also [{page.partition('#')[0]}]({page})."]
        parts += [entry("ipyray.", getattr(ipyray, name)) for name in names.split()]
    parts += ["## `ipyray.tune`", TUNE, *(entry("tune.", it) for it in exported(tune).values())]
    rows = [
        [f"`{name}`", ", ".join(f"`{it.__name__}`" for it in kind.__bases__), kind.__doc__]
        for name, kind in exported(errors).items()
    ]
    parts += ["## `ipyray.errors`", "[errors.md](errors.md) says what to do about each."]
    parts += [table(["Error", "Derives from", "Meaning"], rows), "## Returned types"]
    parts += ["Functions above return these. They have no public import path."]
    return "\n\n".join(parts + [entry("", kind) for kind in RETURNED])


def with_code(text):
    """Help is written for a terminal, with no marks around a flag."""
    return re.sub(r"(?<![`\w-])(--[a-z-]+|\$\w+|tune\.\*)", r"`\1`", text)


def flag_table(flags, *, for_trials=False):
    rows = []
    for flag in flags:
        first, *others = (f"`{name}`" for name in flag.names.split())
        values = flag.read.metavar.split("|") if flag.read else ()
        text = with_code((for_trials and flag.trial_help) or flag.help)
        text += f" Also {' or '.join(others)}." if others else ""
        rows.append([first, " or ".join(f"`{it}`" for it in values), text])
    return table(["Flag", "Value", "Meaning"], rows)


def flags_page():
    parts = ["# Flags and settings", NOTICE, FLAGS]
    for title, page, grammar in [
        ("`%%remote` and `%remote`", "remote.md", remote.CELL),
        ("`%%actor`", "actor.md", actor.CELL),
        ("`%%tune`", "tune.md", tune_magic.CELL),
        ("`%tune`", "tune.md#runs", tune_magic.LINE),
        ("`%why`", "why.md", why.LINE),
    ]:
        flags = flag_table(grammar.flags, for_trials=grammar is tune_magic.CELL)
        parts += [f"## {title}", f"See also [{page.partition('#')[0]}]({page}).", flags]
    lacking = ", ".join(f"`{it.name}`" for it in remote.CELL.flags if it not in autoremote.ON.flags)
    parts += [
        "## `%autoremote`",
        f"`%autoremote on` takes the flags of `%%remote`, except {lacking}.",
    ]
    parts += ["## `%cluster` and the `ipyray` command"]
    parts += [VERBS]
    start = cluster.VERBS["start"].flags
    for verb, commands_flags in command._FLAGS.items():
        magic = cluster.VERBS.get(verb)
        flags = magic.flags if magic else commands_flags
        parts += [f"### `{'%cluster' if magic else 'ipyray'} {verb}`"] * bool(flags)
        if verb != "start" and all(flag in flags for flag in start):
            parts += ["It takes the flags of `start` too."]
            flags = [flag for flag in flags if flag not in start]
        parts += [flag_table(flags)] * bool(flags)
    rows = [
        [
            f"`Ipyray.{name}`",
            f"`{getattr(Ipyray(), name)!r}`".replace("'", '"'),
            with_code(trait.help),
        ]
        for name, trait in Ipyray.class_traits(config=True).items()
    ]
    parts += ["## Settings", SETTINGS, table(["Setting", "Default", "Meaning"], rows)]
    return "\n\n".join(parts)


def pages():
    """By path. Ruff lays out the code in them, as it does in every page."""
    made = {}
    for name, text in {"api.md": api_page(), "flags.md": flags_page()}.items():
        path = Path(__file__).with_name(name)
        ruff = [sys.executable, "-m", "ruff", "format", "--stdin-filename", path]
        ruff += ["--config", path.parents[1] / "pyproject.toml"]
        made[path] = subprocess.check_output(ruff, input=text + "\n", text=True)
    return made


if __name__ == "__main__":
    for path, text in pages().items():
        path.write_text(text)
