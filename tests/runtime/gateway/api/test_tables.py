from ipyray_runtime.protocol import INLINE_BYTES


def test_the_cluster_row_has_the_users_resources_and_not_rays_own(cluster, kernel):
    cluster.add_node("other", **{"node:127.0.0.2": 1, "CPU_group_abc": 1, "token": 1})
    kernel.submit("sleep 60").running()
    cluster.advance(1)
    row = cluster.table("cluster")["cluster"]
    assert set(row["total"]) == {"CPU", "object_store_memory", "token"}
    assert (row["total"]["CPU"], row["free"]["CPU"]) == (4, 3)


def test_the_cluster_row_doubts_a_silent_ray_early(cluster, engine):
    engine.freeze()
    cluster.advance(4)
    assert cluster.table("cluster")["cluster"]["state"] == "not answering"


def test_the_kernels_are_those_with_a_notebook(cluster):
    kernel = cluster.join(jupyter_kernel="j")
    cluster.join("")
    assert cluster.table("kernels") == {kernel.id: {"notebook": "notebook", "jupyter_kernel": "j"}}


def test_a_waited_job_is_shown_only_once_it_has_taken_a_second(cluster, kernel):
    job = kernel.submit("sleep 60").running()
    assert not cluster.table("jobs")
    cluster.advance(1)
    assert cluster.table("jobs")[job.id]["state"] == "running"


def test_a_failed_background_job_stays_with_its_error(cluster, kernel):
    job = kernel.background("@1 raise no good", name="train", parts=3, mapped=True).wait()
    row = cluster.table("jobs")[job.id]
    assert (row["name"], row["state"], row["parts_ended"]) == ("train", "failed", 3)
    assert row["detail"] == "ValueError: no good"


def test_an_open_job_is_not_shown(cluster, kernel):
    kernel.open("")
    cluster.advance(2)
    assert not cluster.table("jobs")


def test_each_stored_object_is_shown_once_under_what_holds_it(cluster, kernel):
    kernel.submit("keep v", inputs=["earlier"]).wait()
    kernel.background("return r", name="job").wait()
    kernel.submit("sleep 60", inputs=["x"])
    rows = cluster.table("objects").values()
    assert {(row["name"], row["kind"], row["releasable"]) for row in rows} == {
        ("v", "kept", True),
        ("job", "result", True),
        ("x", "input", False),
        ("earlier", "cached", True),
    }
    assert [row["size"] for row in rows] == [INLINE_BYTES] * 4
