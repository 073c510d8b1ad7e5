def reason(job, after=2):
    job.cluster.advance(after)
    return job.events("waiting")[-1]


def test_it_names_the_job_that_holds_the_cpus(kernel):
    kernel.background("sleep 60", name="train", cpus=2).running()
    assert reason(kernel.submit()) == "queued for 1 CPU: `train` (cell 1) holds 2 CPUs"


def test_it_names_the_actor_that_holds_the_cpus(kernel):
    kernel.define("a", cpus=2).wait()
    assert reason(kernel.submit()) == "queued for 1 CPU: the actor `a` holds 2 CPUs"


def test_many_holders_are_counted(kernel):
    for _ in range(8):
        kernel.submit("sleep 60", cpus=0.25)
    assert reason(kernel.submit()).endswith("cell 4 holds 0.25 CPUs; 4 others hold more")


def test_it_is_queued_when_the_free_cpus_are_on_different_nodes(cluster, kernel):
    cluster.add_node("other")
    kernel.submit("sleep 60", each_node=True).running()
    assert reason(kernel.submit(cpus=2)) == "queued for 2 CPUs: cell 1 holds 2 CPUs"


def test_plain_ray_work_is_blamed_only_after_a_worker_could_have_started(cluster, engine, kernel):
    engine.scheduler.claim([{"CPU": 2}], "", lambda node: None, None)
    job = kernel.submit()
    assert reason(job) == "starting a worker"
    assert "plain Ray tasks or actors hold them" in reason(job, after=5)


def test_a_worker_that_installs_packages_says_so(engine, kernel):
    engine.freeze()
    assert reason(kernel.submit(pip=["x"])) == "starting a worker and installing its packages"


def test_a_call_names_what_its_actor_is_busy_with(kernel):
    kernel.define("a").wait()
    kernel.call("a", "sleep 60")
    assert reason(kernel.call("a")) == "queued: `a` is busy with cell 2"


def test_a_job_waits_for_a_node_that_the_autoscaler_can_add(start_cluster):
    cluster = start_cluster(kind="attached", addable=[{"CPU": 8}])
    job = cluster.join().submit(cpus=8)
    assert reason(job) == "waiting for the autoscaler to add a node with 8 CPUs"
    cluster.add_node("new", CPU=8)
    assert job.wait().state == "done"


def test_a_reason_that_does_not_change_is_told_once(cluster, kernel):
    kernel.submit("sleep 60", cpus=2).running()
    job = kernel.submit()
    cluster.advance(20)
    assert len(job.events("waiting")) == 1


def test_a_map_that_is_running_does_not_wait(kernel):
    assert kernel.map("sleep 2", 6).wait().events("waiting") == []
