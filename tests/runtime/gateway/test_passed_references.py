import pytest


@pytest.mark.parametrize("asked_after", [1, 10], ids=["running", "ended"])
def test_a_later_kernel_holds_the_references_of_a_job_that_it_asks_for(
    cluster, engine, kernel, asked_after
):
    job = kernel.background("sleep 5; reference abc", name="job")
    kernel.close()
    cluster.advance(asked_after)
    successor = cluster.join()
    successor.find("job")
    cluster.advance(10)
    successor.release(job.id)
    assert successor.submit(kept=["abc"]).wait().runs[0].beside == {"abc"}
    successor.release("abc")
    assert not engine.store
