"""A GPU's worker stays for the next run, and ends when it is in the way or unfit."""

import psutil
import pytest

from tests.end_to_end.gpus.machine import ON_GPU, REAL
from tests.harness import wait_for


def pid_of(notebook, flags="", source=""):
    return int(notebook.run(f"%%remote --gpus 1 {flags}\n{source}\nos.getpid()").result)


def wait_for_end(pid):
    wait_for(lambda: not psutil.pid_exists(pid), 20)


def test_a_runs_memory_is_freed_cycles_and_all(laptop):
    hold = "cycle = [torch.zeros(2**25, device=DEVICE)]\ncycle.append(cycle)\ndel cycle"
    first = pid_of(laptop, source=hold)
    cell = laptop.run(ON_GPU + "os.getpid(), getattr(torch, DEVICE).memory_allocated()")
    assert cell.result == str((first, 0))


@pytest.mark.long
def test_a_worker_that_cannot_free_its_memory_ends_and_its_results_arrive(laptop):
    keep = "__import__('gc').callbacks.append(lambda *_, held=torch.zeros(2**25, device=DEVICE): 0)"
    wait_for_end(pid_of(laptop, source=f"{keep}\nlarge = bytes(10**6)"))
    assert laptop.value("len(large)") == 10**6


def test_running_out_of_memory_says_what_was_held(laptop):
    cell = laptop.fails(
        """%%remote --gpus 1 -o DEVICE
weights = torch.zeros(25_000_000, device=DEVICE)
def step():
    batch = torch.zeros(5_000_000, device=DEVICE)
    return [torch.empty(2**30, dtype=torch.uint8, device=DEVICE) for _ in range(1000)]
step()""",
        "OutOfMemoryError",
    )
    for text in (cell.traceback, laptop.value("str(ipyray.why())")):
        assert "100 MB in `weights` and 20 MB in `batch in step`" in text.replace(", 20", " and 20")
        assert "ran out of memory" in text and "a smaller batch" in text
        assert REAL or ("GPU 0 of head (42.9 GB)" in text and "pid 4000000 1.07 GB" in text)
    assert laptop.value("ipyray.why().cause") == "gpu memory"


@pytest.mark.long
def test_running_out_of_memory_while_loading_names_the_variable(laptop):
    laptop.run(ON_GPU + "weights = torch.zeros(2**23, device=DEVICE)")
    limit = (
        "torch.cuda.set_per_process_memory_fraction({} or 2**23 / torch.cuda.mem_get_info()[1])"
        if REAL
        else "os.environ['STAND_IN_BYTES'] = str(2**30 if {} else 2**23)"
    )
    laptop.run(ON_GPU + limit.format(0.0))
    try:
        message = laptop.fails(ON_GPU + "weights.sum()", "NotSerializable").message
    finally:
        laptop.run(ON_GPU + limit.format(1.0))
    assert "`weights` could not be loaded" in message and "CUDA out of memory" in message


@pytest.mark.long
def test_a_failed_kernel_retires_its_worker_and_says_why(laptop):
    first = pid_of(laptop, source="table = torch.ones(3, device=DEVICE)")
    cell = laptop.attempt(f"{ON_GPU}reached = 1\ntable[torch.tensor([7], device=DEVICE)];")
    assert "device-side assert" in cell.message, cell.traceback
    for text in (cell.traceback, laptop.value("str(ipyray.why())")):
        assert "out of range" in text and "retired" in text and "CUDA_LAUNCH_BLOCKING=1" in text
    wait_for_end(first)
    assert laptop.run(ON_GPU + "table.sum().item() + reached").result == "4.0"


@pytest.mark.long
def test_a_second_cell_has_the_first_ones_process_until_another_kernel_needs_the_gpu(
    plain, kernels
):
    first = pid_of(plain)
    assert pid_of(plain) == first != int(plain.run("%remote os.getpid()").result)
    other = kernels("other").run(ON_GPU + "os.getpid()")
    assert int(other.result) != first and "queued" not in str(other.outputs)
    wait_for_end(first)
    assert pid_of(plain) != first
    ended = "ipyray.cluster().events().query('kind == \"KillAsked\"').to_csv()"
    assert "other work needed its GPU" in plain.value(ended)


def test_a_sweep_of_half_gpu_trials_reuses_its_workers(plain):
    plain.run("from ipyray import tune")
    plain.run(
        "%%tune halves --gpus 0.5 --samples 8 --mode max --fresh\n"
        "time.sleep(tune.uniform(0.1, 0.2))\nos.getpid()"
    )
    pids = plain.value("halves.trials.score.tolist()")
    assert len(pids) == 8 and len(set(pids)) <= 2


@pytest.mark.long
def test_what_takes_a_new_process(plain):
    warm = pid_of(plain)
    assert len({warm, pid_of(plain, "--isolate"), pid_of(plain, "--isolate")}) == 3
    warm = pid_of(plain)
    plain.run("%env PYTORCH_ALLOC_CONF=expandable_segments:False")
    assert pid_of(plain) != warm
    plain.run("del os.environ['PYTORCH_ALLOC_CONF']")


@pytest.mark.long
@pytest.mark.parametrize("idle", ["'1s'", "0"])
def test_an_idle_worker_ends(plain, idle):
    plain.run(f"%config Ipyray.gpu_idle = {idle}")
    try:
        wait_for_end(pid_of(plain))
    finally:
        plain.run("%config Ipyray.gpu_idle = '5m'")


@pytest.mark.long
@pytest.mark.parametrize(
    ("work", "name", "end"),
    [
        ("type('Learner', (), {})", "Learner", "kill(held)"),
        ("lambda: __import__('time').sleep(60)", "a Ray task", "cancel(held, force=True)"),
    ],
)
def test_an_idle_worker_gives_way_to_plain_ray_work(plain, work, name, end):
    warm = pid_of(plain)
    plain.run(f"%%remote\nimport ray\nheld = ray.remote(num_gpus=1)({work}).remote()")
    try:
        wait_for_end(warm)
        assert name in plain.value("ipyray.cluster().gpus().held_by[0]")[0]
    finally:
        plain.run(f"%remote ray.{end}")
