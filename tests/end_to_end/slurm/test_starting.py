import json
import re

import pytest

from tests.end_to_end.network.site import shown
from tests.harness import ROOT, wait_for

START = "%cluster start --slurm --ssh login --time 1h"


def test_two_nodes_with_no_sshd_get_exactly_the_allocation_and_scancel_is_named(site, laptop):
    flags = "--nodes 2 --cpus 8 --gpus 1 --time 4h --partition gpu --before 'export SITE=ready'"
    started = laptop.run(f"%cluster start --slurm --ssh login {flags}", 300)
    assert "2 nodes, 16 CPUs, 2 GPUs" in started.stdout
    assert re.search(r"Slurm job \d+ has 3 hours and 5\d minutes left", started.stdout)
    assert site.queue("%P %D %l") == ["gpu 2 4:00:00"]
    for node in laptop.value("ipyray.cluster().nodes().resources.tolist()"):
        assert node["memory"] + node["object_store_memory"] == 8 * 500 * 2**20

    laptop.run("%%actor pair --replicas 2 --cpus 5\nimport os\nhere = os.uname().nodename")
    assert sorted(laptop.value("pair.here")) == ["n1", "n2"]
    assert laptop.run("%%remote\nimport os\nos.environ['SITE']").result == "'ready'"
    laptop.run("%%tune sweep --mode max --concurrency 1\ntune.grid_search([1, 2])")
    assert not any("raylet" in line for line in site.login.commands())

    cell = laptop.submit("%%remote\nprint('begun', flush=True)\nimport time\ntime.sleep(600)")
    laptop.wait_until(lambda: "begun" in cell.stdout)
    site.run("scancel -u ada")
    assert laptop.finish(cell).error == "ClusterLost" and "was cancelled" in cell.message
    site.wait_until_clear()
    wait_for(lambda: not site.login.left_running())
    assert "was cancelled" in laptop.run("%why").stdout
    assert laptop.value("ipyray.load_sweep('sweep').best.score") == 2


@pytest.mark.long
def test_a_queued_job_shows_its_reason_and_an_interrupt_cancels_it(site, laptop):
    other = site.fill()
    cell = laptop.submit(f"{START} --name queued")
    laptop.wait_until(lambda: re.search(r"\(Resources\); estimated start", shown(cell)), 300)
    assert f"Slurm job {int(other) + 1} is queued" in shown(cell)
    laptop.interrupt()
    assert laptop.finish(cell).error == "KeyboardInterrupt"
    assert site.queue("%u") == ["bob"]
    laptop.fails("%remote 1", "ClusterLost")

    refused = laptop.fails(f"{START} --name refused --partition none", "IpyrayError")
    assert "invalid partition specified: none" in refused.message
    wait_for(lambda: not site.login.left_running())


@pytest.mark.long
def test_the_quickstart_runs(site, laptop):
    laptop.run(f"{START} --name quickstart --cpus 2 --memory 4GB", 300)
    for cell in json.loads((ROOT / "notebooks/01-quickstart.ipynb").read_text())["cells"]:
        if cell["cell_type"] == "code" and "%cluster start" not in (
            code := "".join(cell["source"])
        ):
            laptop.run(code, 300)
    laptop.run("%cluster stop")
    site.wait_until_clear()


@pytest.mark.long
def test_a_job_keeps_its_place_with_bg_and_across_a_restart_though_squeue_hangs(site, laptop):
    other = site.fill()
    laptop.run('%config Ipyray.clusters = {"later": {"slurm": True, "ssh": "login", "time": "1h"}}')
    assert "is queued" in laptop.run("%cluster start later --bg", 300).stdout
    assert "is queued (" in laptop.run("%cluster").stdout
    [job] = set(site.queue("%i")) - {other}
    assert f"job {job}" in laptop.run("%cluster list").stdout

    waiting = laptop.submit("%cluster start later")
    laptop.wait_until(lambda: "is queued" in shown(waiting))
    laptop.restart()
    cell = laptop.submit("%remote 1")
    laptop.wait_until(lambda: f"Slurm job {job} is queued" in cell.stdout)
    laptop.interrupt()
    assert laptop.finish(cell).error == "KeyboardInterrupt" and len(site.queue()) == 2

    calls = site.login.home / "squeue-calls"
    with site.replaced_squeue(f"echo >> {calls}; exec sleep 600"):
        cell = laptop.submit("%%remote\nimport os\nos.environ['SLURM_JOB_ID']")
        wait_for(calls.exists)
        site.run(f"scancel {other}")
        assert laptop.finish(cell).result == repr(job)
        assert len(calls.read_text()) <= 3
    assert "Stopped" in laptop.run("%cluster stop").stdout
    site.wait_until_clear()


@pytest.mark.long
def test_add_node_submits_another_job_which_ends_with_the_first(site, laptop):
    laptop.run(f"{START} --name grown --cpus 1", 300)
    assert "Added node" in laptop.run("%cluster add-node --cpus 2 --gpus 2", 300).stdout
    assert sorted(site.queue("%C")) == ["1", "2"]
    assert "2 nodes, 3 CPUs, 2 GPUs" in laptop.run("%cluster").stdout
    devices = "%%remote {}\nimport os\nos.environ['CUDA_VISIBLE_DEVICES']"
    assert laptop.run(devices.format("--gpus 2")).result in ("'0,1'", "'1,0'")
    assert laptop.run(devices.format("--node head")).result == "''"
    laptop.run("%cluster stop")
    site.wait_until_clear()


@pytest.mark.long
def test_a_failing_before_is_quoted(site, laptop):
    cell = laptop.fails(f"{START} --name broken --before 'module load cuda'", "ClusterLost", 300)
    assert "module: command not found" in cell.message
    assert "--before failed" in laptop.run("%why").stdout


@pytest.mark.long
def test_the_command_submits_directly_where_there_is_sbatch(site, laptop):
    laptop.run(
        "ipyray.start('held', slurm=True, ssh='login', time='1h', sbatch='-H', bg=True)", 300
    )
    laptop.run("ipyray.restart(slurm=True, time='2h', partition='gpu', before='true', bg=True)")
    assert site.queue("%P %l %r") == ["gpu 2:00:00 JobHeldUser"]
    for call in (
        "ipyray.restart(account='a', qos='q', sbatch='-H', requeue=1, dry_run=True)",
        "ipyray.start(slurm=True, time='1h', account='a', qos='q', requeue=1, partition='gpu', "
        "before='true', dry_run=True)",
    ):
        assert "--partition=gpu\n#SBATCH --account=a\n#SBATCH --qos=q" in laptop.run(call).stdout
    assert "Cancelled" in laptop.run("%cluster stop").stdout and not site.queue()
    [python] = site.login.home.glob(".local/state/ipyray/environments/*/bin/python")

    def ipyray(words):
        return site.login.as_user(
            "ada", f"export HOME={site.login.home}; cd; {python} -m ipyray {words}"
        )

    started = ipyray("start --slurm --time 10:00 --cpus 2 --sbatch --comment=hello")
    assert "1 node, 2 CPUs" in started and site.queue("%k %l") == ["hello 10:00"]
    assert "minutes left" in ipyray("status")
    ipyray("stop slurm")
    site.wait_until_clear()
