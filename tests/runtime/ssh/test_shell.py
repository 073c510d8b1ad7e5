import os
import shlex
import sys

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from ipyray_runtime.errors import ErrorCode, IpyrayError
from ipyray_runtime.ssh.shell import READER, Shell

WORDS = st.text(st.sampled_from(" \t\n\r'\"\\$`!*;&|#~-=(){}Nxé"), max_size=8)


class AfterALoginScript(Shell):
    """As sshd runs it."""

    def __init__(self, script):
        super().__init__("box")
        self.script_text = script

    def reader_command(self):
        return ["bash", "-c", f"{self.script_text}\nsh -c {shlex.quote(READER)}"]


@settings(max_examples=40)
@given(st.lists(WORDS, min_size=1, max_size=4))
@example(["-n", "a\n\nb\n", "$N", "'\"$N\"'", ""])
def test_words_arrive_as_they_are(words):
    said = AfterALoginScript("").script(r'printf "%s\0" "$@"', *words)
    assert said.split("\0")[:-1] == words


def test_what_a_login_script_prints_is_kept_apart():
    shell = AfterALoginScript("printf 'no newline'; echo a warning >&2")
    assert (shell.run(["echo", "hi"]), shell.printed) == ("hi\n", "no newline")
    with pytest.raises(IpyrayError, match=r"^on box: its own$"):
        shell.script("echo its own >&2; exit 3")


def test_more_than_a_pipe_holds_goes_both_ways_at_once():
    data = os.urandom(3_000_000)
    with Shell().start(["cat"]) as program:
        program.write(data)
        assert program.finish() == data


def test_a_silent_program_ends_the_wait():
    with pytest.raises(IpyrayError, match="has not answered") as caught:
        Shell().run([sys.executable, "-c", "import time; time.sleep(60)"], timeout=0.1)
    assert caught.value._code == ErrorCode.LINK_DOWN
