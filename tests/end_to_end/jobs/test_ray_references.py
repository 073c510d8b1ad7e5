"""What plain Ray code leaves in a cell leaves the cluster with its last variable."""

import pytest

from tests.harness import Notebook, stop_clusters

pytestmark = pytest.mark.long

PUT = '__import__("ray").put(bytes(20_000_000))'
USED = "ipyray.cluster().nodes().store_used.sum()"


@pytest.fixture(scope="module")
def notebook(tmp_path_factory):
    folder = tmp_path_factory.mktemp("references")
    notebook = Notebook(folder / "home", folder)
    try:
        notebook.run("%cluster start --cpus 1")
        yield notebook
    finally:
        notebook.close()
        stop_clusters(folder / "home")


def test_references_leave_the_store_with_their_variables(notebook):
    notebook.run(f"%%remote\nplain = {PUT}")
    notebook.run(f"%%remote\nshown = [{PUT}]\nshown")
    notebook.run(f"%%remote --keep kept\nkept = [{PUT}]")
    notebook.run(f"%%remote --bg job\nnever_pulled = {PUT}")
    notebook.run("job.result()")
    notebook.eventually(f"{USED} > 75e6", 30)
    assert notebook.run('%remote len(__import__("ray").get(kept[0]))').result == "20000000"
    notebook.run("del plain, shown, kept, job")
    notebook.eventually(f"{USED} < 15e6", 30)


def test_a_reference_outlasts_the_job_and_the_value_that_it_came_from(notebook):
    notebook.run('%%remote --keep kept\nkept = [__import__("ray").put(1)]')
    notebook.run('%%remote --bg job\n__import__("ray").put(2)')
    notebook.run("refs = [*kept.get(), job.result()]\ndel kept, job")
    assert notebook.run('%remote __import__("ray").get(refs)').result == "[1, 2]"


def test_a_result_that_had_no_variable_can_be_used_and_a_deleted_one_cannot(notebook):
    notebook.run('%remote __import__("ray").put(3)')
    notebook.run("ref = _")
    assert notebook.run('%remote __import__("ray").get(ref)').result == "3"
    notebook.run("ref")
    notebook.run("del ref")
    notebook.run("ref = _")
    assert "its last variable was deleted" in notebook.fails("%remote ref", "ObjectLost").message


def test_a_plain_actor_ends_with_its_variable(notebook):
    states = "set(ipyray.cluster().actors().state)"
    notebook.run(
        "%%remote -o tally\nimport ray\n"
        "@ray.remote(num_cpus=0)\nclass Tally: pass\ntally = Tally.remote()"
    )
    notebook.eventually(f"{states} == {{'alive'}}", 30)
    notebook.run("del tally")
    notebook.eventually(f"{states} == {{'dead'}}", 30)
