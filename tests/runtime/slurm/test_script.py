import datetime
import subprocess

import pytest

import ipyray
from ipyray.flags.slurm import time_limit
from ipyray.magics.cluster import VERBS
from ipyray_runtime.registry import ClusterOptions
from ipyray_runtime.registry.submissions import SlurmOptions
from ipyray_runtime.slurm import resources, script


@pytest.mark.parametrize(
    ("typed", "sent"),
    [
        ("4h", "04:00:00"),
        ("1h 30 min", "01:30:00"),
        ("90s", "00:02:00"),
        ("2d", "2-00:00:00"),
        ("4:00", "00:04:00"),
        ("36:00:00", "1-12:00:00"),
        ("2-12", "2-12:00:00"),
        ("2-12:30", "2-12:30:00"),
        ("0-0:0:1", "00:01:00"),
        (datetime.timedelta(hours=1), "01:00:00"),
    ],
)
def test_a_time_takes_units_or_slurms_forms(typed, sent):
    assert script.time_limit(time_limit(typed).total_seconds()) == sent


@pytest.mark.parametrize(
    ("flags", "problem"),
    [
        ("--time 60", "write 60m or 60h"),
        ("--time {60}", "write 60m or 60h"),
        ("--time 0:00", "longer than 0"),
        ("--time 1:2:3:4", "is not a time"),
        ("--time 99999999999999-0", "a year at most"),
        ("-t 4h", "unknown flag -t"),
        ("-p gpu", "unknown flag -p"),
        ("--partition {chr(10).join('ab')}", "one line"),
        ('--sbatch "-o log"', "sets -o itself"),
        ('--sbatch "--exclusive --time=5"', "use --time"),
        ("--sbatch exclusive", "no flag of sbatch"),
    ],
)
def test_bad_flags_are_refused(flags, problem):
    with pytest.raises(Exception, match=problem):
        VERBS["start"].parse(f"--slurm {flags}", {})


def test_a_dry_run_prints_the_script_and_touches_nothing(capsys, monkeypatch, tmp_path):
    monkeypatch.setenv("IPYRAY_HOME", str(tmp_path))
    job = {"partition": "gpu", "account": "a b", "qos": "low", "sbatch": "-C 'a100|h100'"}
    sizes = {"nodes": 2, "cpus": 8, "gpus": 1, "memory": "16GiB"}
    ipyray.start(slurm=True, ssh="login", time="4h", requeue=2, dry_run=True, **job, **sizes)
    lines = capsys.readouterr().out.splitlines()
    assert [line[8:] for line in lines if line.startswith("#SBATCH")] == [
        *("--job-name=ipyray-login", "--nodes=2", "--ntasks-per-node=1", "--cpus-per-task=8"),
        *("--gres=gpu:1", "--mem=16384M", "--time=04:00:00", "--partition=gpu", "'--account=a b'"),
        *("--qos=low", "--open-mode=append", "--requeue", "-C 'a100|h100'"),
    ]
    assert not (tmp_path / "submissions").exists()
    with pytest.raises(ipyray.errors.IpyrayError, match="needs --time"):
        ipyray.start(slurm=True, dry_run=True)
    with pytest.raises(ipyray.errors.IpyrayError, match="--time goes with --slurm"):
        ipyray.start(time="4h")


def test_the_script_keeps_its_arguments_whatever_comes_before(tmp_path):
    job = SlurmOptions(time=60, before="set -- x y # a comment")
    (tmp_path / "job").write_text(script.batch_script("name", ClusterOptions(), job))
    said = subprocess.check_output(["bash", tmp_path / "job", "echo", "a $folder"], text=True)
    assert said.splitlines() == [
        "ipyray: allocation 0",
        "-P -m ipyray_runtime.slurm.job head a $folder",
    ]


@pytest.mark.parametrize(
    ("variables", "gpus", "mebibytes"),
    [
        ({"SLURM_MEM_PER_NODE": "3000", "CUDA_VISIBLE_DEVICES": "0,1"}, 0, 3000),
        ({"SLURM_MEM_PER_CPU": "500", "SLURM_GPUS_ON_NODE": "2"}, 2, 2000),
        ({"SLURM_MEM_PER_GPU": "1000", "SLURM_JOB_GPUS": "1,2,5"}, 3, 3000),
    ],
)
def test_ray_gets_what_slurm_gave_and_not_what_was_asked(variables, gpus, mebibytes):
    asked = ClusterOptions(nodes=2, cpus=3, gpus=7, memory=1)
    node = resources.allocated(asked, variables | {"SLURM_CPUS_ON_NODE": "4"})
    assert (node.nodes, node.cpus, node.gpus) == (None, 4, gpus)
    assert node.memory + node.object_store == mebibytes * 2**20
