import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from IPython.core.error import UsageError

from ipyray.magics.cluster import VERBS
from ipyray.magics.remote import CELL, LINE

SCOPE = {"n": 2, "names": ["a", "b"], "tricky": "x --bg 'y", "limits": {"ssd": 1}}


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("--cpus 2", {"cpus": 2}),
        ("--cpus=2", {"cpus": 2}),
        ("--cpus = 2", {"cpus": 2}),
        ("--num_cpus 0.5", {"cpus": 0.5}),
        ("\u2014cpus\u00a02\r", {"cpus": 2}),
        ("--cpus $n  # two", {"cpus": 2}),
        ("--cpus {n + 1}", {"cpus": 3}),
        ("--memory 2GB", {"memory": 2_000_000_000}),
        ("--memory 2 gb", {"memory": 2_000_000_000}),
        ("--memory '512 MiB'", {"memory": 512 * 2**20}),
        ("--memory 1.5Gi", {"memory": 3 * 2**29}),
        ("--memory {n}G", {"memory": 2_000_000_000}),
        ("--memory 1e9", {"memory": 10**9}),
        ("--timeout 90", {"timeout": 90}),
        ("--timeout 5m", {"timeout": 300}),
        ("--timeout 1.5H", {"timeout": 5400}),
        ("--timeout 2 minutes", {"timeout": 120}),
        ("--timeout 1h 30 min", {"timeout": 5400}),
        ("--timeout 500ms", {"timeout": 0.5}),
        ("-i a,b", {"inputs": ["a", "b"]}),
        ("-i a, b -i c", {"inputs": ["a", "b", "c"]}),
        ("-o $names", {"outputs": ["a", "b"]}),
        ("--resources a=1, b=0.5", {"resources": {"a": 1, "b": 0.5}}),
        ("--resources $limits", {"resources": {"ssd": 1}}),
        ("""--resources='{"ssd": 1}'""", {"resources": {"ssd": 1}}),
        ("--map x=range(1, 9) --bg", {"map": [("x", "range(1, 9)")], "bg": True}),
        ("--map x = [1, 2] + rest -o y", {"map": [("x", "[1, 2] + rest")], "outputs": ["y"]}),
        ("--env A=$tricky", {"env": {"A": "x --bg 'y"}}),
        ("--env 'A=$HOME b' --env B=\"{n} c\"", {"env": {"A": "$HOME b", "B": "2 c"}}),
        ("--pip numpy>=1,<3, six", {"pip": ["numpy>=1,<3", "six"]}),
    ],
)
def test_flags_read_as_people_type_them(line, expected):
    assert CELL.parse(f"first {line}", SCOPE)[:2] == (["first"], expected)
    if "#" not in line:
        assert CELL.parse(f"{line} last", SCOPE)[:2] == (["last"], expected)


@pytest.mark.parametrize(
    ("line", "said"),
    [
        ("--timout 5", "did you mean --timeout?"),
        ("-cpus 2", "did you mean --cpus?"),
        ("name cpus=2", "did you mean --cpus?"),
        ("--cpus", "--cpus needs a value"),
        ("--cpus --bg", "--cpus needs a value"),
        ("--cpus two", "'two' is not a number"),
        ("--cpus 0,5", "with no comma"),
        ("--cpus -1", "0 or more"),
        ("--cpus nan", "finite"),
        ("--cpus 1 --cpus 2", "given twice"),
        ("--cpus $absent", "'absent' is not defined"),
        ("--gpus 1.5", "neither a fraction"),
        ("--memory 2gigs", "not a size"),
        ("--timeout 0", "longer than 0"),
        ("--timeout 5months", "not a duration"),
        ("--retries 1.5", "whole number"),
        ("--resources CPU=1", "--cpus"),
        ("--bg=yes", "takes no value"),
        ("--map range(3)", "x=EXPR"),
        ("-o 1st", "cannot name a variable"),
    ],
)
def test_a_bad_flag_is_one_line_that_names_the_cause(line, said):
    with pytest.raises(UsageError) as refusal:
        CELL.parse(line, SCOPE)
    assert said in str(refusal.value)
    assert "\n" not in str(refusal.value)


def test_the_line_form_leaves_its_expression_alone():
    parsed = LINE.parse("--cpus 2 f('--bg', {a: '$b'})  # why", SCOPE, leading=True)
    assert parsed[1:] == ({"cpus": 2}, "f('--bg', {a: '$b'})  # why")
    assert LINE.parse("-x + 1", SCOPE, leading=True).rest == "-x + 1"


def test_a_cluster_has_limits():
    for line, said in [("--nodes 1000", "at most 64"), ("--object-store 2", "75MiB")]:
        with pytest.raises(UsageError, match=said):
            VERBS["start"].parse(line, {})


WORDS = [name for flag in CELL.flags for name in flag.names.split()] + [
    *["1", "gb", "$n", "{", "(", "'", "=", ",", "x="]
]


@settings(max_examples=400)
@given(st.lists(st.sampled_from(WORDS) | st.text("-a1=,'{}$#. ", max_size=5), max_size=6))
def test_any_line_is_read_or_refused_in_one_line(words):
    try:
        keys = CELL.parse(" ".join(words), dict(SCOPE)).given.keys()
    except UsageError as refusal:
        assert str(refusal).startswith("%%remote: ")
        assert "\n" not in str(refusal)
    else:
        assert keys <= {flag.key for flag in CELL.flags}
