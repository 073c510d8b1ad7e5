from ipyray_runtime.protocol import gateway_pb2 as pb


def test_a_new_kernel_finds_the_job_the_value_and_the_actor(cluster, kernel):
    kernel.background("sleep 600", name="job")
    kernel.submit("keep value").wait()
    kernel.define("actor").wait()
    kernel.close()
    cluster.advance(60)
    found = [(holding.kind, holding.name, holding.state) for holding in cluster.join().find()]
    assert found == [
        (pb.Holding.JOB, "job", "running"),
        (pb.Holding.VALUE, "value", ""),
        (pb.Holding.ACTOR, "actor", "alive"),
    ]


def test_a_found_job_has_its_source_and_not_its_inputs(kernel):
    kernel.background("print x", name="job", inputs=["x"])
    work = kernel.find("job")[0].job.work
    assert (work.source, work.HasField("inputs")) == ("print x", False)


def test_a_name_that_was_reused_means_the_living_thing(kernel):
    kernel.define("name", "raise x").wait()
    kernel.submit("keep name").wait()
    assert kernel.find("name")[-1].kind == pb.Holding.VALUE


def test_a_job_without_a_name_is_not_found(kernel):
    kernel.background()
    assert kernel.find() == []
