import collections

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ipyray_runtime.process_state.edits import versions
from ipyray_runtime.process_state.secrets import is_credential

steps = st.lists(st.tuples(st.integers(0, 3), st.integers(0, 3), st.none() | st.integers(0, 3)))


@pytest.mark.parametrize("has_versions", sorted({False, versions.HAS_VERSIONS}))
@given(rounds=st.lists(steps, max_size=4))
def test_every_dict_that_has_changed_is_found(has_versions, rounds):
    dicts = [{}, {0: 0}, collections.OrderedDict(), collections.defaultdict(int)]
    watched = versions.Versions()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(versions, "HAS_VERSIONS", has_versions)
        for number, each in enumerate(dicts):
            watched.add(number, each)
    for changes in rounds:
        before = [dict(each) for each in dicts]
        for number, key, value in changes:
            dicts[number].pop(key, None) if value is None else dicts[number].update({key: value})
        found = set(watched.changed())
        assert found >= {number for number, each in enumerate(dicts) if each != before[number]}
        assert not has_versions or found <= {number for number, *_ in changes}


@pytest.mark.parametrize(
    ("name", "value", "expected"),
    [
        ("api_key", "abc", True),
        ("OPENAI_KEY", b"abc", True),
        ("config", {"db": {"password": "abc"}}, True),
        ("headers", {"Authorization": "abc"}, True),
        ("auth", ("me", "abc"), True),
        ("argv", ["train.py", "--api-key", "abc"], True),
        ("argv", ["train.py", "--token=abc"], True),
        ("url", "postgres://me:abc@host/db", True),
        ("api_key", None, False),
        ("max_tokens", 100, False),
        ("tokenizer", "bert", False),
        ("author", "me", False),
        ("keymap.save", ["s"], False),
        ("argv", ["ipykernel_launcher.py", "-f", "kernel-1.json"], False),
    ],
)
def test_what_counts_as_a_credential(name, value, expected):
    assert is_credential(name, value) is expected
