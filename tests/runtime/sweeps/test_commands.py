"""Commands and files on their way to a sweep's loop."""

import json

import pytest

from ipyray_runtime.errors import IpyrayError
from ipyray_runtime.sweeps import commands
from ipyray_runtime.sweeps.store.files import chunks
from ipyray_runtime.sweeps.trial_spec import CHUNK_BYTES


def test_a_command_has_its_kind_and_fields():
    command = commands.make("run", "enqueue", config={"lr": 0.1})
    assert (command.kind, json.loads(command.config)) == (command.ENQUEUE, {"lr": 0.1})


@pytest.mark.parametrize("count", [0, -1, 1.5, True, "2", None, commands.MOST_SAMPLES + 1])
def test_add_refuses_what_is_no_count(count):
    with pytest.raises(IpyrayError, match="whole number"):
        commands.make("run", "add", count=count)


@pytest.mark.parametrize("trial", ["0", None, 2**70])
def test_stop_trial_refuses_what_is_no_number(trial):
    with pytest.raises(IpyrayError, match="by its number"):
        commands.make("run", "stop_trial", trial=trial)


@pytest.mark.parametrize(("size", "count"), [(0, 1), (CHUNK_BYTES, 1), (CHUNK_BYTES + 1, 2)])
def test_a_file_arrives_whole_with_its_last_chunk(rig, size, count):
    swept, data = rig("1"), b"x" * size
    sent = [chunk.SerializeToString() for chunk in chunks("value-1", lambda to: to.write(data))]
    assert [swept.files.put(0, body) for body in sent] == [False] * (count - 1) + [True]
    assert (swept.run.files / "value-1").read_bytes() == data
