import psutil
import pytest

from ipyray_runtime.registry import ClusterOptions, limits
from ipyray_runtime.registry.node_memory import divide

GB = 10**9


@pytest.fixture
def cgroups(monkeypatch, tmp_path):
    monkeypatch.setattr(limits, "CGROUPS", tmp_path)
    monkeypatch.setattr(limits, "MEMBERSHIP", tmp_path / "membership")
    monkeypatch.setattr(psutil.Process, "cpu_affinity", lambda _: list(range(8)))

    def write(files):
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{text}\n")

    return write


def test_with_no_cgroup_it_is_the_machine_and_the_affinity(cgroups):
    assert (limits.cpus(), limits.memory().total) == (8, psutil.virtual_memory().total)


def test_a_limit_above_its_own_cgroup_counts_as_slurm_sets_it(cgroups):
    cgroups(
        {
            "membership": "0::/job 7/step_0",
            "job 7/cpu.max": "250000 100000",
            "job 7/memory.max": 1000,
            "job 7/memory.current": 700,
            "job 7/memory.stat": "anon 500\ninactive_file 200",
            "job 7/step_0/cpu.max": "max 100000",
            "job 7/step_0/memory.max": "max",
            "job 7/step_0/memory.current": 1,
            "job 7/step_0/memory.stat": "inactive_file 0",
        }
    )
    assert (limits.cpus(), limits.memory()) == (2, (1000, 500))


def test_docker_on_version_1_mounts_its_cgroup_as_the_root(cgroups):
    cgroups(
        {
            "membership": "4:memory:/docker/ab\n2:cpu,cpuacct:/docker/ab\n1:name=systemd:/",
            "cpu/cpu.cfs_quota_us": 50000,
            "cpu/cpu.cfs_period_us": 100000,
            "memory/memory.limit_in_bytes": 1000,
            "memory/memory.usage_in_bytes": 400,
            "memory/memory.stat": "inactive_file 1\ntotal_inactive_file 100",
        }
    )
    assert (limits.cpus(), limits.memory()) == (1, (1000, 700))
    cgroups({"cpu/cpu.cfs_quota_us": -1})
    assert limits.cpus() == 8


@pytest.mark.parametrize(
    ("available", "shared", "sharers", "promised", "expected"),
    [
        (10 * GB, 50 * GB, 2, 0, (1.5 * GB, 8.5 * GB, False)),
        (500 * GB, 64 * 2**20, 2, 0, (5 * GB, 495 * GB, True)),  # Docker's default
        (500 * GB, 20 * GB, 2, 9.5 * GB, (9.5 * GB, 490.5 * GB, False)),
        (500 * GB, 20 * GB, 2, 19 * GB, (9.5 * GB, 490.5 * GB, True)),
        (GB, GB, 8, 0, (75 * 2**20, GB - 75 * 2**20, False)),
    ],
)
def test_stores_fit_the_memory_and_dev_shm(available, shared, sharers, promised, expected):
    assert divide(ClusterOptions(), available, shared, sharers, promised) == expected


def test_what_the_user_asked_for_stands():
    options = ClusterOptions(memory=7, object_store=GB)
    assert divide(options, 2 * GB, 1, 2, 0) == (GB, 7, False)
