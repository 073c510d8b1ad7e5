"""A gateway on the fakes of rig/, and a kernel that has joined it."""

import pytest

from tests.runtime.gateway.rig.cluster import FakeCluster


@pytest.fixture
def start_cluster(tmp_path):
    started = []

    def start(**options):
        started.append(FakeCluster(tmp_path, **options))
        return started[-1]

    yield start
    for cluster in started:
        cluster.close()


@pytest.fixture
def cluster(start_cluster):
    return start_cluster()


@pytest.fixture
def engine(cluster):
    return cluster.engine


@pytest.fixture
def kernel(cluster):
    return cluster.join()
