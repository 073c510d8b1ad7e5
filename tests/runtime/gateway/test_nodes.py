from unittest.mock import AsyncMock

import pytest

from ipyray_runtime.engine.interface import EngineError, RayFailure
from ipyray_runtime.errors import ClusterLost, IpyrayError
from ipyray_runtime.protocol import SILENCE_SECONDS


def check_health(cluster):
    async def check():
        cluster.gateway.nodes.check_health()

    cluster.run(check())


def test_a_silent_ray_is_lost_only_after_the_limit(cluster, engine):
    engine.freeze()
    cluster.advance(SILENCE_SECONDS - 1)
    check_health(cluster)
    cluster.advance(2)
    with pytest.raises(ClusterLost, match="has not answered for 11 s"):
        check_health(cluster)


def test_a_ray_that_answers_again_is_healthy_again(cluster, engine):
    engine.freeze()
    cluster.advance(60)
    engine.thaw()
    cluster.advance(1)
    assert cluster.table("cluster")["cluster"]["state"] == "running"


def test_an_outage_of_ray_is_one_line_in_the_log(cluster, engine):
    engine.survey = AsyncMock(side_effect=EngineError(RayFailure("other", "refused")))
    cluster.advance(30)
    assert len(cluster.log) == 1


@pytest.mark.parametrize("wanted", ["other", "127.0.0.2", "ID-OT"])
def test_a_node_is_found_by_its_name_its_address_or_the_start_of_its_id(cluster, wanted):
    cluster.add_node("other")
    assert cluster.gateway.nodes.find(wanted).name == "other"


@pytest.mark.parametrize(
    ("wanted", "problem"), [("gone", "is dead"), ("id-", "fits several"), ("x", "is no node")]
)
def test_a_node_that_is_not_found_is_answered_with_the_live_ones(cluster, engine, wanted, problem):
    engine.add_node("gone")
    engine.kill_node("gone")
    cluster.add_node("other")
    with pytest.raises(IpyrayError, match=f"{problem}.*the live nodes are head, other$"):
        cluster.gateway.nodes.find(wanted)
