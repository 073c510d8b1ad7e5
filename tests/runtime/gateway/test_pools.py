import json

import pytest

from ipyray_runtime.protocol import gateway_pb2 as pb


def test_a_kernel_uses_its_worker_again(kernel):
    assert kernel.submit().wait().worker is kernel.submit().wait().worker


def test_two_kernels_share_no_worker(cluster, kernel):
    assert kernel.submit().wait().worker is not cluster.join("other").submit().wait().worker


def test_the_successor_of_a_kernel_does_not_get_its_worker(cluster, kernel):
    used = kernel.submit().wait().worker
    kernel.close()
    cluster.advance(1)
    assert cluster.join().submit().wait().worker is not used


@pytest.mark.parametrize("fields", [{"isolate": True}, {"resources": pb.Resources(gpus=1)}])
def test_a_run_that_is_isolated_or_has_no_gpu_idle_time_is_alone(cluster, kernel, fields):
    cluster.add_node("other", GPU=1)
    assert kernel.submit(**fields).wait().worker is not kernel.submit(**fields).wait().worker


def test_a_jobs_variables_and_packages_are_in_its_workers_environment(kernel):
    environment = json.loads(kernel.submit(env={"A": "1"}, pip=["x"]).wait().worker.runtime_env)
    assert (environment["env_vars"]["A"], environment["pip"]["packages"]) == ("1", ["x"])
