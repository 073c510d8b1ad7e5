import pytest

from ipyray_runtime.errors import ClusterLost, ErrorCode, IpyrayError
from ipyray_runtime.protocol import actions
from ipyray_runtime.protocol import gateway_pb2 as pb
from ipyray_runtime.registry import LocalNode


@pytest.mark.parametrize(
    ("name", "arguments", "words"),
    [
        ("job.fly", "{}", "no action 'job.fly'"),
        ("job.cancel", "", "bad arguments"),
        ("job.cancel", "{", "bad arguments"),
        ("job.cancel", "[]", "bad arguments"),
        ("job.cancel", '{"job": "x", "more": 1}', "bad arguments"),
    ],
)
def test_a_malformed_action_gets_a_clear_error(cluster, name, arguments, words):
    with pytest.raises(IpyrayError, match=words):
        cluster.run(cluster.service.act(pb.Action(name=name, arguments=arguments)))


def test_a_ping_fails_while_ray_stays_silent(cluster, engine):
    engine.freeze()
    cluster.advance(3)
    with pytest.raises(ClusterLost):
        cluster.act(actions.ping())


def test_a_job_can_be_cancelled(cluster, kernel):
    job = kernel.background("sleep 60").running()
    cluster.act(actions.cancel_job(job=job.id))
    assert job.wait().state == "cancelled"


@pytest.mark.parametrize(
    "fields", [{"script": "keep v"}, {"script": "return x"}, {"inputs": ["x"]}]
)
def test_an_object_can_be_released_by_the_key_of_its_row(cluster, engine, kernel, fields):
    kernel.background(**fields).wait()
    (key,) = cluster.table("objects")
    cluster.act(actions.release_object(object=key))
    assert not engine.store


def test_the_list_of_actors_is_the_notebooks_own(cluster, kernel):
    kernel.define("g", replicas=2).wait()
    cluster.join("other").define("theirs").wait()
    assert cluster.act(actions.list_actors(notebook=kernel.notebook)) == [
        {"name": "g", "state": "alive", "replicas": 2, "node": "head", "restarts": 0, "cell": 1}
    ]


def test_rays_id_of_one_rank_kills_the_whole_group(cluster, engine, kernel):
    kernel.define("g", replicas=2).wait()
    cluster.act(actions.kill_actor(actor=engine.actors[1].id))
    assert not engine.living_actors()


def test_a_plain_ray_actor_is_not_killed(cluster):
    with pytest.raises(IpyrayError, match="only actors that `%%actor` made"):
        cluster.act(actions.kill_actor(actor="someone's id"))


def test_a_stop_is_refused_over_the_work_of_other_notebooks(cluster, kernel):
    for name in "abcdefg":
        kernel.define(name).wait()
    with pytest.raises(IpyrayError, match="other notebooks have work") as refusal:
        cluster.act(actions.prepare_stop(force=False, notebook="other"))
    listed = str(refusal.value).splitlines()[1:]
    assert listed == [f"  notebook: the actor `{name}`" for name in "abcdefg"]
    assert refusal.value._code == ErrorCode.OTHERS_HAVE_WORK


@pytest.mark.parametrize(("force", "notebook"), [(True, "other"), (False, "notebook")])
def test_a_stop_that_is_forced_or_the_owners_ends_the_actors(start_cluster, force, notebook):
    cluster = start_cluster(kind="attached")
    cluster.join().define("a").wait()
    cluster.act(actions.prepare_stop(force=force, notebook=notebook))
    assert not cluster.engine.living_actors()


def test_killing_a_node_returns_once_it_is_known_to_be_dead(cluster):
    cluster.add_node("other")
    [added] = [id for id, node in cluster.engine.nodes.items() if node.name == "other"]
    with pytest.raises(IpyrayError, match="on another machine"):
        cluster.act(actions.kill_node(node="other"))
    cluster.record.nodes.append(LocalNode("other", added, raylet=None, log=""))
    cluster.act(actions.kill_node(node="other"))
    assert cluster.table("cluster")["cluster"]["nodes"] == 1


def test_the_head_is_not_killed(cluster):
    with pytest.raises(IpyrayError, match="head node"):
        cluster.act(actions.kill_node(node="head"))


def test_a_node_that_does_not_start_says_why(cluster):
    with pytest.raises(IpyrayError, match="did not start: this supervisor cannot add-node"):
        cluster.act(actions.add_node(options={}))


@pytest.mark.parametrize("call", [actions.add_node(options={}), actions.kill_node(node="x")])
def test_the_nodes_of_an_attached_cluster_are_left_alone(start_cluster, call):
    with pytest.raises(IpyrayError, match="only on a cluster that it started"):
        start_cluster(kind="attached").act(call)


def test_a_nodes_logs_come_from_the_monitor(cluster):
    assert cluster.act(actions.cluster_logs(name="head", lines=5)) == "5 lines of head"


def test_the_notebook_chooses_among_the_logs_of_actors_of_one_name(cluster, kernel):
    kernel.define("a", "print early; print ours").wait()
    cluster.join("other").define("a", "print theirs").wait()
    assert cluster.act(actions.cluster_logs(name="a", lines=1, notebook="notebook")) == "ours\n"
    with pytest.raises(IpyrayError, match="2 notebooks have an actor `a`"):
        cluster.act(actions.cluster_logs(name="a", lines=1))


def test_a_survey_sorts_the_nodes_by_whether_they_share_the_disk(cluster, kernel):
    cluster.add_node("other", CPU=4)
    assert cluster.act(actions.survey_nodes(kernel=kernel.id, marker="file")) == {
        "seeing": ["head"],
        "blind": ["other"],
        "silent": [],
        "may_grow": False,
        "libraries": {"numpy": {"2.0": ["head", "other"]}},
    }


def test_a_survey_names_the_nodes_that_do_not_answer(cluster, engine, kernel):
    engine.freeze()
    assert cluster.act(actions.survey_nodes(kernel=kernel.id, marker=""))["silent"] == ["head"]
