"""`%why` falls back on an error's own message when the record has nothing."""

import pytest

from ipyray_runtime.explain.explanation import Explanation, Step, as_message, steps_of_message


def test_a_message_gives_back_its_steps():
    steps = (Step("because", "its GCS froze"), Step("output", "one\n  two"), Step("next", "wait"))
    assert steps_of_message(as_message(Explanation("It was lost.", steps=steps))) == steps


@pytest.mark.parametrize(
    ("message", "steps"),
    [("", ()), ("No.", ()), ("No.\n  a lock\ncannot go", (Step("because", "a lock\ncannot go"),))],
)
def test_other_lines_are_the_cause(message, steps):
    assert steps_of_message(message) == steps
