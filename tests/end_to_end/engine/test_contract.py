"""The same clauses on real Ray and on the fake engine that the gateway's tests use."""

import multiprocessing
from concurrent.futures import ProcessPoolExecutor

import pytest

from ipyray_runtime import registry
from ipyray_runtime.protocol import gateway_pb2 as pb
from tests.end_to_end.engine import on_ray
from tests.end_to_end.engine.bench import TOKEN, EngineBench
from tests.end_to_end.engine.contract import CLAUSES
from tests.runtime.gateway.rig.clock import VirtualLoop
from tests.runtime.gateway.rig.engine import FakeEngine

every_clause = pytest.mark.parametrize("clause", CLAUSES)


@pytest.fixture(scope="module")
def driver():
    """A process for Ray, which would otherwise stay initialised in this one."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        yield process


@every_clause
def test_on_ray(clause, shared_home, driver):
    cluster = registry.read(shared_home / "clusters" / "default")
    driver.submit(on_ray.check, cluster, clause).result()


@every_clause
def test_on_the_fake_engine(clause):
    loop = VirtualLoop()
    bench = EngineBench(FakeEngine(loop, **TOKEN), lambda script: pb.Work(source=script))
    try:
        loop.run_until_complete(bench.listen())
        loop.run_until_complete(bench.check(CLAUSES[clause]))
    finally:
        loop.shut_down()
