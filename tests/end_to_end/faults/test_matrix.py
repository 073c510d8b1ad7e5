"""Each fault of benchmarks/faults once, spread over cells, actor calls and sweeps."""

import pytest

from benchmarks.faults.catalog import BY_NAME

# Those that cost the cluster come last.
CASES = {
    "SIGKILL": "cell",
    "SIGSEGV": "actor call",
    "abort": "sweep",
    "os._exit": "cell",
    "open files run out": "actor call",
    "object store full": "cell",
    "owner dies": "cell",
    "deadlock": "actor call",
    "runaway unpickling": "sweep",
    "raylet killed": "actor call",
    "raylet frozen": "cell",
    "gateway killed": "cell",
    "gateway frozen": "actor call",
    "GCS frozen": "cell",
    "GCS killed": "sweep",
    "out of memory": "cell",
}
# In `make test`, a frozen gateway stands for those that wait out a time limit, and the two signals
# for the other ways to crash.
LONG = {"raylet frozen", "GCS frozen", "owner dies", "abort", "os._exit"}


@pytest.mark.long
def test_a_second_loss_of_the_gateway_is_not_taken_for_a_repeat_of_the_first(shared_bench):
    fault = BY_NAME["gateway killed"]
    for _ in range(2):
        shared_bench.ready()
        gateway = shared_bench.notebook.cluster().gateway
        answer = shared_bench.inject(fault, "cell")
        assert not answer.problems(fault) and f"process {gateway.pid} " in answer.why


def test_no_fault_is_left_out():
    assert CASES.keys() == BY_NAME.keys()


@pytest.mark.parametrize(
    ("name", "context"),
    [
        pytest.param(name, context, marks=[pytest.mark.long] * (name in LONG))
        for name, context in CASES.items()
    ],
)
def test_the_answer_names_the_root_cause_and_the_kernel_lives(shared_bench, name, context):
    answer = shared_bench.inject(BY_NAME[name], context)
    assert not answer.problems(BY_NAME[name]), f"{answer.text}\n{answer.why}"
    if name == "SIGKILL":
        assert "memory" not in answer.text.lower()
    if name == "out of memory":
        assert "others" in answer.why
