"""Name analysis, case by case and against what random programs really read."""

import random

import pytest
from IPython.core.inputtransformer2 import TransformerManager

from ipyray_runtime.shipping import analyse

CASES = {
    "y = x + 1": "x",
    "x = 1; x": "",
    "x = x + 1": "x",
    "x += 1": "x",
    "x[i] = v": "x i v",
    "x: T": "T",
    "(x := a) and x": "a",
    "a and (x := 1); x": "a x",
    "[(x := i) for i in a]; x": "a x",
    "[i for i in i]": "i",
    "[i + j for i in a for j in i]": "a",
    "if a:\n x = 1\nx": "a x",
    "if a:\n x = 1\nelse:\n x = 2\nx": "a",
    "for i in a:\n x = i\nx, i": "a x i",
    "try:\n x = f()\nexcept E:\n x = 0\nx": "f E",
    "try:\n x = f()\nfinally:\n x": "f x",
    "with a as f:\n x = f\nx, f": "a x",
    "del x": "x",
    "import a.b, c as d\nfrom e import f\na, d, f, c": "c",
    "from e import *\nf": "f",
    "def f(p=a):\n return p + g\ng = 1\nf()": "a",
    "def f():\n return g\nf()\ng = 1": "g",
    "def f():\n global n\n n += 1": "n",
    "@d\ndef f():\n return g\ng = 1": "d g",
    "class C(B):\n x = x\n def m(self):\n  return C, y": "B x y",
    "class C:\n n += 1": "n",
    "match a:\n case [x, *r] if x: r\n case {'k': y, **z}: y, z\n case P(q=w): w\nx": "a P x",
    "await f([await g(i) async for i in a])": "f g a",
    "f'{a!r:{b}}'": "a b",
    "lambda x, y=a: x + y + z": "a z",
    "%time y = f(x)\ny": "f x get_ipython",
    "%timeit -n 3 -r 2 f(x)": "f x get_ipython",
    "%%time\ny = a\n!echo $b {c[1:]} {y}": "a b c get_ipython",
    "out = !ls $folder.name": "folder get_ipython",
    "def f():\n  %time g(x)": "g x get_ipython",
    " + ".join(["a"] * 900): "a",
    "[" + " + ".join(["a"] * 900) + " for i in b]": "a b",
}


@pytest.mark.parametrize(("source", "reads"), CASES.items(), ids=[case[:40] for case in CASES])
def test_reads(source, reads):
    assert analyse(TransformerManager().transform_cell(source)).reads == set(reads.split())


def test_names_in_strings_are_mentioned_only_where_they_are_evaluated():
    assert analyse("eval('a + b')").mentions == {"a", "b"}
    assert analyse("df.query('size > @limit')").mentions == {"limit"}
    assert analyse("model.eval(); print('a')").mentions == set()
    assert [analyse(code).looks_up for code in ("eval(s)", "dir()", "dir(x)")] == [
        "eval",
        "dir",
        "",
    ]


EXPRESSIONS = (
    "{n}",
    "0",
    "({e} + {e})",
    "({e} and {e})",
    "({e} or {e})",
    "({e} if {e} else {e})",
    "({e} < {e} < {e})",
    "({n} := {e})",
    "sum([{e} for {n} in range({n} % 3)])",
    "sum({e} for i in range(2) if {e})",
    "(lambda {n}: {e})({e})",
    "len({{{e}: {e}}})",
    "f()",
    "(1 // {e})",
)
STATEMENTS = (
    "{n} = {e}",
    "{n} += {e}",
    "{n}, {n} = {e}, {e}",
    "del {n}",
    "from math import *",
    "from sys import maxsize as {n}",
    "if {e}:{b}",
    "if {e}:{b}\nelse:{b}",
    "for {n} in range({e} % 3):{b}\nelse:{b}",
    "while {e}:{b}\n break",
    "try:{b}\nexcept Exception:{b}",
    "try:{b}\nexcept ZeroDivisionError as {n}:\n pass\nfinally:{b}",
    "with suppress(Exception):{b}",
    "match {e}:\n case 0:\n  {n} = 1\n case {n} if {e}:\n  pass",
    "def f():{b}\n return {e}",
    "def f():\n global {n}{b}\n return {e}",
    "class C:{b}",
)


class Part:
    def __init__(self, make):
        self.make = make

    def __format__(self, _):
        return self.make()


def generate(rng, forms, depth):
    def block():
        lines = "\n".join(generate(rng, STATEMENTS, depth - 1) for _ in range(rng.randint(1, 2)))
        return ("\n" + lines).replace("\n", "\n ")

    return rng.choice(forms if depth > 0 else forms[:2]).format(
        n=Part(lambda: rng.choice("abcd")),
        e=Part(lambda: generate(rng, EXPRESSIONS, rng.randint(0, min(max(depth, 0), 2)))),
        b=Part(block),
    )


def outcome(code, variables):
    namespace = dict(variables)
    try:
        exec("from contextlib import suppress", namespace)
        exec(code, namespace)
        ending = None
    except Exception as error:
        ending = type(error)
    return ending, {name: namespace[name] for name in "abcd" if name in namespace}


def test_a_random_program_needs_no_more_than_its_reads():
    rng = random.Random(1)
    checked = spared = 0
    while checked < 1200:
        source = "\n".join(generate(rng, STATEMENTS, 2) for _ in range(rng.randint(1, 4)))
        try:
            code = compile(source, "<cell>", "exec")
        except SyntaxError:
            continue
        reads = analyse(source).reads
        notebook = {name: rng.randint(0, 2) for name in "abcd"} | {"f": lambda: 1}
        unsent = {name: notebook[name] for name in "abcd" if name not in reads}
        ending, left = outcome(code, {name: notebook[name] for name in reads & notebook.keys()})
        assert (ending, unsent | left) == outcome(code, notebook), source
        checked, spared = checked + 1, spared + len(unsent)
    assert spared > 500  # to send everything would pass the check above
