from ipyray_runtime.errors import ErrorCode
from tests.runtime.gateway.rig.scripts import piece_of


def keep(kernel, name="v"):
    return kernel.submit(f"keep {name}").wait().ending.kept[0].key


def test_a_kept_value_reaches_a_later_run_without_an_upload(kernel):
    (run,) = kernel.submit(kept=[keep(kernel)]).wait().runs
    assert (run.assignment.kept[0].name, run.beside) == ("v", {piece_of("v")[0].digest})


def test_a_kept_value_outlives_its_kernel(cluster, kernel):
    key = keep(kernel)
    kernel.close()
    cluster.advance(60)
    assert [holding.key for holding in cluster.join().find("v")] == [key]


def test_another_notebook_does_not_find_it(cluster, kernel):
    keep(kernel)
    assert cluster.join("other").find("v") == []


def test_releasing_it_frees_its_bytes(engine, kernel):
    key = keep(kernel)
    assert engine.store
    kernel.release(key)
    assert not engine.store


def test_a_job_holds_a_released_input_until_it_ends(engine, kernel):
    key = keep(kernel)
    job = kernel.map("sleep 1", 10, kept=[key])
    kernel.release(key)
    assert engine.store
    assert (job.wait().state, len(engine.store)) == ("done", 0)


def test_a_released_input_is_reported_by_its_key_and_a_code(kernel):
    key = keep(kernel)
    kernel.release(key)
    fault = kernel.submit(kept=[key]).finished.fault
    assert (fault.code, fault.message) == (ErrorCode.INPUT_GONE, key)


def test_a_live_kernel_may_hold_two_values_of_one_name(kernel):
    keys = [keep(kernel), keep(kernel)]
    assert [holding.key for holding in kernel.find()] == keys


def test_a_name_that_is_taken_again_frees_the_value_of_a_kernel_that_has_gone(cluster, kernel):
    keep(kernel)
    kernel.close()
    successor = cluster.join()
    key = keep(successor)
    assert [holding.key for holding in successor.find()] == [key]


def test_a_ray_reference_reaches_a_later_run(cluster, kernel):
    kernel.release(kernel.submit("reference abc").wait().id)
    assert kernel.submit(kept=["abc"]).wait().runs[0].beside == {"abc"}


def test_a_ray_reference_goes_with_its_kernel(cluster, engine, kernel):
    kernel.release(kernel.submit("reference abc").wait().id)
    kernel.close()
    cluster.advance(1)
    assert not engine.store


def test_a_ray_reference_that_is_left_after_its_kernel_has_gone_goes_with_its_job(
    cluster, engine, kernel
):
    job = kernel.background("sleep 5; reference abc", name="job")
    kernel.close()
    cluster.advance(10)
    assert engine.store
    cluster.join().release(job.id)
    assert not engine.store
