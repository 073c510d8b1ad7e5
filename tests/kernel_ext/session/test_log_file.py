import os
import subprocess
import sys

import pytest

from ipyray.session import log_file
from ipyray_runtime import log
from ipyray_runtime.record.redaction import keep_secret


@pytest.fixture
def path(tmp_path, monkeypatch):
    monkeypatch.setenv("IPYRAY_HOME", str(tmp_path / "home"))
    monkeypatch.setattr(log.logger, "handlers", [])
    log_file.start()
    return tmp_path / "home" / "kernel.log"


def test_the_first_line_makes_a_private_file_and_prints_nothing(path, capfd):
    assert not path.parent.exists()
    with log.suppress(KeyError):
        raise KeyError("absent")
    assert "ignored KeyError: 'absent'" in path.read_text()
    assert path.stat().st_mode & 0o777 == 0o600
    assert capfd.readouterr() == ("", "")


def test_a_token_is_hidden(path):
    keep_secret("0123456789abcdef")
    log.logger.debug("refused 0123456789abcdef")
    assert path.read_text().endswith("refused [hidden]\n")


def test_a_home_that_cannot_be_written_is_harmless(path, capfd):
    path.parent.write_text("a file in the folder's place")
    log.logger.debug("lost")
    assert capfd.readouterr() == ("", "")


WRITER = """
from ipyray import session
from ipyray_runtime.log import logger

session.current()
for _ in range(3000):
    logger.debug("%s end", "x" * 300)
"""


def test_several_scripts_write_whole_lines_within_the_bound(path):
    writers = [subprocess.Popen([sys.executable, "-c", WRITER], env=os.environ) for _ in range(3)]
    assert [writer.wait(120) for writer in writers] == [0, 0, 0]
    files = sorted(path.parent.iterdir())
    assert path.with_suffix(".log.1") in files
    assert {file.name for file in files} <= {"kernel.log", "kernel.log.1"}
    for file in files:
        assert file.stat().st_size < log_file.MAX_BYTES + 2000
        # Threads that earlier tests left in this process may log too.
        lines = [line for line in file.read_text().splitlines() if f" {os.getpid()} " not in line]
        assert all(line.count("x") == 300 for line in lines)
