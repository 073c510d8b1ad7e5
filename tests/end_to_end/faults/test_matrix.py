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


def test_a_second_loss_of_the_gateway_is_not_taken_for_a_repeat_of_the_first(module_bench):
    fault = BY_NAME["gateway killed"]
    for _ in range(2):
        module_bench.ready()
        gateway = module_bench.notebook.cluster().gateway
        answer = module_bench.inject(fault, "cell")
        assert not answer.problems(fault) and f"process {gateway.pid} " in answer.why


def test_no_fault_is_left_out():
    assert CASES.keys() == BY_NAME.keys()


@pytest.mark.parametrize(("name", "context"), CASES.items())
def test_the_answer_names_the_root_cause_and_the_kernel_lives(module_bench, name, context):
    answer = module_bench.inject(BY_NAME[name], context)
    assert not answer.problems(BY_NAME[name]), f"{answer.text}\n{answer.why}"
    if name == "SIGKILL":
        assert "memory" not in answer.text.lower()
    if name == "out of memory":
        assert "others" in answer.why
